import copy

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callsheet.errors import UsageError
from callsheet.models.protocols.dialects import (
    anthropic_strict,
    gemini,
    kimi,
    object_root,
    openai_strict,
)
from callsheet.subschemas import nodes

TEXT, WHOLE, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
STRICT = (openai_strict, anthropic_strict)
DIALECTS = (object_root, gemini, kimi, *STRICT)


def of(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


TREE = of(top={"$ref": "#/$defs/Node"})
TREE["$defs"] = {"Node": of(name=TEXT, kids={"type": "array", "items": {"$ref": "#/$defs/Node"}})}


@pytest.mark.parametrize(
    ("dialect", "given", "sent"),
    [
        (object_root, {"type": "array"}, {"type": "array", "items": {}}),
        (
            object_root,
            {"type": "array", "items": [TEXT]},
            {"type": "array", "prefixItems": [TEXT], "items": {}},
        ),
        (
            openai_strict,
            TEXT | {"minLength": 2, "format": "uri", "description": "A link."},
            TEXT | {"description": 'A link. (minLength: 2, format: "uri")'},
        ),
        (openai_strict, WHOLE | {"minimum": 1}, WHOLE | {"minimum": 1}),
        (openai_strict, {"oneOf": [TEXT, WHOLE]}, {"anyOf": [TEXT, WHOLE]}),
        (openai_strict, {"allOf": [WHOLE, {"maximum": 3}]}, WHOLE | {"maximum": 3}),
        (openai_strict, {"enum": ["a", None]}, {"enum": ["a", None], "type": ["string", "null"]}),
        (anthropic_strict, WHOLE | {"minimum": 1}, WHOLE | {"description": "(minimum: 1)"}),
        (anthropic_strict, WHOLE | {"default": 1}, WHOLE | {"default": 1}),
        (
            anthropic_strict,
            {"type": "array", "items": TEXT, "minItems": 2},
            {"type": "array", "items": TEXT, "description": "(minItems: 2)"},
        ),
        (gemini, {"const": "猫"}, TEXT | {"enum": ["猫"]}),
        (gemini, {"const": True}, {"type": "boolean", "description": "(enum: [true])"}),
        (gemini, TEXT | {"pattern": "^a"}, TEXT | {"description": '(pattern: "^a")'}),
        (
            kimi,
            TEXT | {"anyOf": [{"const": "a"}, NULL]},
            {"anyOf": [TEXT | {"const": "a"}, NULL]},
        ),
    ],
)
def test_a_parameter_in_each_dialect(dialect, given, sent):
    assert dialect(of(x=given))["properties"]["x"] == sent


def test_optional_parameters_are_nullable_for_openai_and_optional_for_anthropic():
    schema = of(days=WHOLE | {"default": 1}, note={"anyOf": [TEXT, NULL]}) | {"required": []}
    strict = of(days={"anyOf": [WHOLE, NULL], "description": "(default: 1)"})
    strict["properties"]["note"] = {"anyOf": [TEXT, NULL]}
    closed = {"additionalProperties": False}
    assert openai_strict(schema) == strict | {"required": ["days", "note"]} | closed
    assert anthropic_strict(schema) == schema | closed


@pytest.mark.parametrize("dialect", DIALECTS)
def test_names_and_values_are_not_taken_for_keywords(dialect):
    names = ("type", "oneOf", "default", "$ref", "$defs", "properties", "minLength", "allOf")
    assert dialect(of(**dict.fromkeys(names, TEXT)))["properties"] == dict.fromkeys(names, TEXT)
    value = {"type": "array", "$ref": "#/nowhere", "oneOf": []}
    sent = dialect(of(x=TEXT | {"default": value}))["properties"]["x"]
    assert sent.get("default") == value or '"$ref":"#/nowhere","oneOf":[]' in sent["description"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_union_at_the_root_becomes_one_object(dialect):
    shapes = [{"$ref": "#/$defs/Cat"}, of(kind={"const": "dog"}, tricks=WHOLE)]
    root = dialect({"oneOf": shapes, "$defs": {"Cat": of(kind={"const": "cat"}, lives=WHOLE)}})
    assert root["type"] == "object"
    assert not root.keys() & {"anyOf", "oneOf", "allOf"}
    assert "oneOf" in root["description"]
    valid = jsonschema_rs.validator_for(root).is_valid
    absent = {"tricks": None} if dialect is openai_strict else {}
    assert valid({"kind": "cat", "lives": 9} | absent)
    assert not valid({"kind": "cow", "lives": 9} | absent)


def test_references_end_up_in_defs_with_nothing_beside_them():
    schema = of(a=TEXT, b={"$ref": "#/properties/a", "description": "B."})
    sent = openai_strict(schema | {"definitions": {"unused": {}}})
    assert sent["$defs"] == {"a": TEXT}
    assert sent["properties"]["b"] == {"description": "B.", "anyOf": [{"$ref": "#/$defs/a"}]}


def test_recursion():
    assert openai_strict(TREE)["$defs"]["Node"]["required"] == ["name", "kids"]
    assert gemini(TREE)["$defs"]["Node"]["required"] == ["name"]
    assert gemini(TREE)["required"] == ["top"]
    with pytest.raises(UsageError, match="recursive"):
        anthropic_strict(TREE)


@pytest.mark.parametrize("dialect", STRICT)
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"type": "object"}, "free-form"),
        ({"type": "object", "additionalProperties": TEXT}, "free-form"),
        (of(a=TEXT) | {"additionalProperties": True}, "free-form"),
        ({}, "no type"),
        (True, "no type"),
        ({"type": "array"}, "no type"),
        ({"$ref": "#name"}, "reference #name"),
        (of(a=TEXT) | {"required": ["b"]}, "requires 'b'"),
    ],
)
def test_what_strict_cannot_express_is_refused_with_the_cause(dialect, value, cause):
    with pytest.raises(UsageError, match=cause):
        dialect(of(x=value))


def test_recursion_through_all_of():
    def tree(*more):
        node = of(name=TEXT, kid={"allOf": [{"$ref": "#/$defs/Node"}, *more]})
        return TREE | {"$defs": {"Node": node | {"required": ["name"]}}}

    for dialect in (openai_strict, gemini):
        kid = dialect(tree({"description": "A child."}))["$defs"]["Node"]["properties"]["kid"]
        assert (kid["description"], kid["anyOf"][0]) == ("A child.", {"$ref": "#/$defs/Node"})
    assert (
        "allOf" in gemini(tree(of(age=WHOLE)))["$defs"]["Node"]["properties"]["kid"]["description"]
    )
    with pytest.raises(UsageError, match="recursive"):
        openai_strict(tree(of(age=WHOLE)))


def test_a_schema_that_doubles_at_each_step_is_refused():
    steps = {f"D{n}": {"allOf": [{"$ref": f"#/$defs/D{n + 1}"}] * 2} for n in range(40)}
    with pytest.raises(UsageError, match="too many parts"):
        object_root({"$ref": "#/$defs/D0", "$defs": steps | {"D40": of(x=TEXT)}})


def test_openai_caps():
    deep = TEXT
    for _ in range(11):
        deep = of(x=deep)
    wide = of(**{f"p{n}": TEXT for n in range(5001)})
    for schema, cause in (
        (deep, "11 levels"),
        (wide, "5001"),
        (of(x={"enum": [*range(1001)]}), "1001"),
    ):
        with pytest.raises(UsageError, match=cause):
            openai_strict(schema)


def objects(inner):
    pairs = st.dictionaries(st.sampled_from(["a", "type", "items", "$ref"]), inner, max_size=3)
    return pairs.map(
        lambda d: (of(**{k: s for k, (s, _) in d.items()}), {k: v for k, (_, v) in d.items()})
    )


def wrapped(inner):
    return st.one_of(
        objects(inner),
        inner.map(lambda p: ({"type": "array", "items": p[0], "maxItems": 4}, [p[1]])),
        inner.map(lambda p: ({"allOf": [p[0]], "description": "D."}, p[1])),
        st.tuples(inner, inner).map(lambda p: ({"anyOf": [p[0][0], p[1][0]]}, p[1][1])),
        st.tuples(inner, inner).map(
            lambda p: ({"type": "array", "prefixItems": [p[0][0], p[1][0]]}, [p[0][1], p[1][1]])
        ),
    )


LEAVES = [(TEXT | {"minLength": 1}, "x"), (WHOLE | {"minimum": 2}, 3), (NULL, None), ({}, 1)]
LEAVES += [({"const": True}, True), ({"enum": ["a", 1]}, 1), ({"type": ["string", "null"]}, None)]


@settings(max_examples=150)
@given(objects(st.recursive(st.sampled_from(LEAVES), wrapped, max_leaves=6)))
def test_no_dialect_shuts_out_a_valid_value_or_changes_its_input(case):
    schema, value = case
    before = copy.deepcopy(schema)
    for dialect in DIALECTS:
        try:
            sent = dialect(schema)
        except UsageError:
            assert dialect in STRICT
            continue
        assert jsonschema_rs.validator_for(sent).is_valid(value)
        if dialect in STRICT:
            assert not any(node.keys() & {"allOf", "oneOf", "minLength"} for node in nodes(sent))
    assert schema == before
