import dataclasses
import enum
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NotRequired, TypedDict, TypeVar

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    field_validator,
    model_validator,
)

from callsheet import ToolError, UsageError
from callsheet.tools.shape import Invalid, Parsed, Shape

T = TypeVar("T")


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Tree(TypedDict):
    name: str
    children: NotRequired[list["Tree"]]


class Box(TypedDict, Generic[T]):
    item: T


@dataclasses.dataclass
class Forest:
    trees: list[Tree]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: str = "one"


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


class Early(BaseModel):
    day: date
    level: Level
    pair: tuple[int, int]

    @model_validator(mode="before")
    @classmethod
    def unchanged(cls, data):
        return data


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


def obj(**properties):
    return {"type": "object", "properties": properties}


INT, TEXT = {"type": "integer"}, {"type": "string"}
REFERRED = obj(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": obj(b=INT)}}
MERGED = {"allOf": [obj(a=INT), obj(b=obj(c=INT))]}
EITHER = {"anyOf": [obj(a=INT) | {"required": ["a"]}, obj(b=INT, c=INT) | {"required": ["b", "c"]}]}


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (int, "123456789012345678901234567890", 123456789012345678901234567890),
        (float, "0.1", 0.1),
        (float, "0.10000000000000001", 0.1),
        (float, "5", 5.0),
        (float, "1e22", 1e22),
        (int | float, "9007199254740993", 9007199254740993),
        (Decimal, "12345678901234567.89", Decimal("12345678901234567.89")),
        (Decimal, '"19.90"', Decimal("19.90")),
        (Decimal, "9007199254740993", Decimal(9007199254740993)),
        (list[Decimal | None], "[19.90, null]", [Decimal("19.90"), None]),
        (Decimal | str, "1.5", Decimal("1.5")),
        (int | str, '"5"', "5"),
        (list[str] | str, '"[1]"', "[1]"),
        (datetime, '"2031-05-17T09:30:00"', datetime(2031, 5, 17, 9, 30)),
        (datetime, '"2031-05-17 09:30"', datetime(2031, 5, 17, 9, 30)),
        (time, '"09:30"', time(9, 30)),
        (timedelta, '"PT1.5S"', timedelta(seconds=1.5)),
        (Annotated[str, Field(pattern=r"^\w+$")], '"北京"', "北京"),
        (HttpUrl, '"https://example.com/北京"', HttpUrl("https://example.com/北京")),
        (Level, "2", Level.HIGH),
        (dict, '{"a": {"b": [1.5]}}', {"a": {"b": [1.5]}}),
        (dict[int, bool], '{"1": true}', {1: True}),
        (Loose, '{"name": "a", "more": 1}', Loose(name="a", more=1)),
        (Box[int], '{"item": 1}', {"item": 1}),
        (
            Forest,
            '{"trees": [{"name": "a", "children": [{"name": "b"}]}]}',
            Forest([{"name": "a", "children": [{"name": "b"}]}]),
        ),
        (
            Early,
            '{"day": "2031-05-17", "level": 1, "pair": [1, 2]}',
            Early(day=date(2031, 5, 17), level=Level.LOW, pair=(1, 2)),
        ),
        ({}, '[1, {"a": null}]', [1, {"a": None}]),
        ({"type": "object"}, '{"a": {"b": 1}}', {"a": {"b": 1}}),
        (obj(a=INT) | {"additionalProperties": True}, '{"z": 1}', {"z": 1}),
        (obj(a=INT) | {"patternProperties": {"^x-": INT}}, '{"x-y": 1}', {"x-y": 1}),
        (obj(a=INT) | {"required": ["z"]}, '{"z": 1}', {"z": 1}),
        (obj(a=INT) | {"if": {"required": ["a"]}, "then": obj(z=INT)}, '{"z": 1}', {"z": 1}),
        ({"anyOf": [obj(a=INT), {"type": "object"}]}, '{"z": 1}', {"z": 1}),
        (MERGED, '{"a": 1, "b": {"c": 2}}', {"a": 1, "b": {"c": 2}}),
        (EITHER, '{"b": 1, "c": 2}', {"b": 1, "c": 2}),
        ({"type": "number"}, "9007199254740993", 9007199254740993),
        ({"type": "string", "nullable": True}, "null", None),
        ({"type": "dict", "properties": {"a": {"type": "any"}}}, '{"a": 1}', {"a": 1}),
        ({"type": "tuple", "items": [INT, TEXT]}, '[1, "a"]', [1, "a"]),
    ],
)
def test_valid_text_is_left_alone(kind, text, value):
    parsed = Shape.of(kind).check(text)
    assert parsed == Parsed(text, value, ())
    assert repr(parsed.value) == repr(value)


@pytest.mark.parametrize(
    ("kind", "text", "value", "repair"),
    [
        (dict, '```json\n{"a": "```"}\n```', {"a": "```"}, "code fence"),
        (dict, '```{"a": 1}```', {"a": 1}, "code fence"),
        (dict, json.dumps(json.dumps('{"a": 1}')), {"a": 1}, "double encoding"),
        (dict, '{"a": [",]",],}', {"a": [",]"]}, "trailing comma"),
        (dict, "{'a': (None, True), 'b': ()}", {"a": [None, True], "b": []}, "Python literal"),
        (dict, r"""{'a': 'it\'s "x"\x07\n'}""", {"a": 'it\'s "x"\x07\n'}, "Python literal"),
        (dict, '{"a": "x\r\n\ty"}', {"a": "x\r\n\ty"}, "raw newline"),
        (dict, '｛“a”：【1，"，“x”"】｝', {"a": [1, "，“x”"]}, "full-width punctuation"),
        (dict, '{"a": 1, "b": 2}\n{"b":2,"a":1}', {"a": 1, "b": 2}, "same object twice"),
        (dict, '{}{"a": 1}', {"a": 1}, "empty object first"),
        (dict, '\ufeff{"a":\u30001}', {"a": 1}, "stray white space"),
        (int, "5.0", 5, "whole number with a fraction"),
        (int, "9007199254740993.0", 9007199254740993, "whole number with a fraction"),
        (list[int | None], '["5"]', [5], "integer as text"),
        (list[float], '["1.5"]', [1.5], "number as text"),
        (list[bool], '["false"]', [False], "boolean as text"),
        (list[Level], '["2"]', [Level.HIGH], "integer as text"),
        (Box[list[str]], '{"item": "[\\"a\\"]"}', {"item": ["a"]}, "array as text"),
        (Pet, '{"kind": "cat", "lives": "3"}', Cat(kind="cat", lives=3), "integer as text"),
        (REFERRED, '{"a": "{\\"b\\": \\"1\\"}"}', {"a": {"b": 1}}, "object as text"),
        (MERGED, '{"b": {"c": 2.0}}', {"b": {"c": 2}}, "whole number with a fraction"),
    ],
)
def test_what_has_one_reading_is_repaired(kind, text, value, repair):
    shape = Shape.of(kind)
    parsed = shape.check(text)
    assert repr(parsed.value) == repr(value)
    assert repair in parsed.repairs
    assert shape.check(parsed.json) == Parsed(parsed.json, value, ())


@pytest.mark.parametrize(
    ("kind", "text", "says"),
    [
        (dict, "", "empty"),
        (dict, "null", "must be object, not null"),
        (dict, "the older ones", "not JSON"),
        (dict, 'Here: {"a": 1}', "not JSON"),
        (dict, '{"a": 1} but not really', "not JSON"),
        (dict, '{"a": 1', "ends before"),
        (dict, '```json\n{"a": 1}', "not JSON"),
        (dict, '{"a": 1, "a": 1}', "given twice"),
        (dict, "{'a': {'b': 1, \"b\": 2}}", "given twice"),
        (dict, json.dumps('{"a": 1, "a": 2}'), "given twice"),
        (dict, '{"a": 1}{"a": true}', "disagree"),
        (dict, '{"a": 1}{}', "disagree"),
        (dict, '{"a": "say "hi" now"}', "not escaped"),
        (dict, '{"a": 1 2}', "missing"),
        (dict, '{"a": [,]}', "missing"),
        (dict, "{'a': (1)}", "may or may not"),
        (dict, r'{"a": "C:\new\dir"}', "invalid escape"),
        (dict, '{"a": NaN}', "not JSON"),
        (dict, '{"a": -Infinity}', "not JSON"),
        (dict, '{"a": "\ud800"}', "surrogate"),
        (dict, '{"a": 1e999}', "out of range"),
        (dict, '{"a": 1e99999999999999999999}', "out of range"),
        (list, "[" * 100_000, "nested"),
        (int, "true", "must be integer, not true"),
        (int, '"true"', "must be integer"),
        (int, "5.5", "must be integer"),
        (int, '"5.5"', "must be integer"),
        (int, '"007"', "must be integer"),
        (int, '"1,000"', "must be integer"),
        (int, "5.0000000000000000001", "must be integer"),
        (int, "1.2345678901234568e18", "lost digits"),
        (int, "1e999999999", "out of range"),
        (str, "5", "must be string"),
        (bool, "1", "must be boolean"),
        (Level, "true", "must be integer"),
        (Literal[1, "a"], "true", "is not one of"),
        (float, '"NaN"', "must be number"),
        (float, "9007199254740993", "would lose digits"),
        (float, "12345678901234567.89", "would lose digits"),
        (float, "1" + "0" * 400, "out of range"),
        (float, "1e-999", "out of range"),
        (Any, "[12345678901234567.89]", "would lose digits"),
        (Decimal, '"NaN"', "finite"),
        (Decimal, "true", "must be number or string"),
        (Annotated[Decimal, Field(decimal_places=2)], "1.0000000000000000001", "decimal places"),
        (datetime, '"2026"', "date-time"),
        (datetime, '"2031-05-17"', "date-time"),
        (datetime, "1700000000", "must be string"),
        (AwareDatetime, '"2031-05-17T09:30:00"', "timezone"),
        (date, '"2031-02-30"', "real date"),
        (Annotated[int, Field(le=10)], "11", "maximum of 10"),
        (Forest, '{"trees": [{"name": "a", "age": 1}]}', '"trees[0].age" is not a known key'),
        (Pet, '{"kind": "dog", "lives": 1}', '"lives" must be string'),
        (Cat | None, '{"lives": 1}', '"kind" is required'),
        (obj(), '{"z": 1}', '"z" is not a known key'),
        (obj(a=INT), '{"a": null}', "must be integer"),
        (REFERRED, '{"a": {"z": 1}}', '"a.z" is not a known key'),
        (MERGED, '{"b": {"z": 1}}', '"b.z" is not a known key'),
        (EITHER, '{"a": 1, "b": 2}', '"b" is not a known key'),
        ({"anyOf": [obj(a=INT), {"type": "null"}]}, '{"z": 1}', "not a known key"),
        ({"items": obj(a=INT)}, '[{"z": 1}]', "not a known key"),
        ({"additionalProperties": obj(a=INT)}, '{"k": {"z": 1}}', "not a known key"),
        (obj(a=INT) | {"anyOf": [{"required": ["a"]}]}, '{"a": 1, "z": 1}', "not a known key"),
        ({"type": "number", "minimum": 1, "exclusiveMinimum": True}, "1", "minimum"),
        (obj(a=INT | {"required": True}), "{}", '"a" is required'),
        ({"pattern": "^(a+)+$"}, json.dumps("a" * 5000 + "b"), "does not match"),
        ({"pattern": r"^(a+)+\1$"}, json.dumps("a" * 5000 + "b"), "is wrong"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_what_would_be_a_guess_is_refused(kind, text, says):
    refusal = Shape.of(kind).check(text)
    assert isinstance(refusal, Invalid)
    assert says in refusal.message
    assert "Send " in refusal.message


@pytest.mark.parametrize("kind", [Cat, list[int], Literal["a"], obj(a={"maxLength": 1})])
@pytest.mark.parametrize(
    "value",
    [
        "x" * 99_999,
        ["x"] * 9_999,
        {"x" * 99_999: 1},
        {"a": "x" * 99_999},
        dict.fromkeys(range(999)),
    ],
    ids=range(5),
)
def test_a_refusal_is_short(kind, value):
    assert len(Shape.of(kind).check(json.dumps(value)).message) < 3000


def test_a_validator_that_raises_refuses_the_text(caplog):
    class Account(BaseModel):
        id: int

        @field_validator("id")
        @classmethod
        def known(cls, value):
            raise [ValueError("closed"), ToolError("Frozen."), KeyError("password")][value]

    messages = [Shape.of(Account).check(f'{{"id": {n}}}').message for n in range(3)]
    assert "closed" in messages[0]
    assert messages[1] == "Frozen."
    assert "KeyError" in messages[2] and "password" not in messages[2]
    assert "password" in caplog.text


def test_strict_null_means_left_out_at_any_depth():
    class Home(BaseModel):
        pets: list[Pet]
        note: str | None = "none given"

    text = '{"pets": [{"kind": "cat", "lives": null}], "note": null}'
    assert Shape.of(Home, strict=True).check(text).value == Home(pets=[Cat(kind="cat")], note=None)
    assert isinstance(Shape.of(Home).check(text), Invalid)
    assert isinstance(Shape.of(Home, strict=True).check('{"pets": null}'), Invalid)
    assert Shape.of(REFERRED, strict=True).check('{"a": {"b": null}}').value == {"a": {}}


def test_a_fault_deep_in_recursive_unions_is_found_without_trying_every_path():
    branch = {"type": "array", "items": {"$ref": "#"}}
    refusal = Shape.of({"anyOf": [branch, branch | {"maxItems": 5}]}).check(
        "[" * 90 + "1" + "]" * 90
    )
    assert "must not be of type integer" in refusal.message


def nested(depth):
    schema = INT
    for _ in range(depth):
        schema = {"items": schema}
    return schema


DOUBLING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}}


@pytest.mark.parametrize(
    ("kind", "says"),
    [
        ({"$ref": "other.json"}, "nothing is fetched"),
        ({"$ref": "#/$defs/gone"}, "points to no schema"),
        ({"anyOf": [{"$ref": "#"}]}, "back to itself"),
        ({"$ref": "#/$defs/0", "$defs": DOUBLING}, "branches"),
        (nested(100), "nested"),
        (nested(5000), "nested"),
        ({"description": "x" * 1_000_001}, "larger"),
        (obj(a={"type": "strng"}), "/properties/a/type"),
        ({"pattern": "("}, "pattern"),
        ({"anyOf": [{"pattern": rf"(\p{{L}}{{1,40}}){{1,5}}{n}"} for n in range(500)]}, "pattern"),
        ({"default": object()}, "not JSON"),
        (type("Plain", (), {}), "Plain"),
        (list["Missing"], "Missing"),  # noqa: F821
        (5, "5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_a_shape_is_refused_with_its_cause(kind, says):
    with pytest.raises(UsageError, match=says):
        Shape.of(kind)


def test_a_type_is_worked_out_once_and_a_schema_is_not_changed():
    assert Shape.of(list[Cat]) is Shape.of(list[Cat])
    schema = {"type": "dict"}
    assert Shape.of(schema).schema == {"type": "object"}
    assert schema == {"type": "dict"}
    assert Shape.of(Decimal).schema == {"anyOf": [{"type": "number"}, {"type": "string"}]}


scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
words = st.text() | st.text("\"'\\`{}[],:，：“”\n 1aTrue")
values = st.recursive(
    scalars | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)
objects = st.dictionaries(words, values, min_size=1, max_size=3)
ANY_OBJECT = [Shape.of(dict), Shape.of({"type": "object"})]


@given(objects, st.booleans(), st.sampled_from([None, 2]), st.sampled_from(ANY_OBJECT))
def test_valid_arguments_are_never_changed(value, ascii_only, indent, shape):
    text = json.dumps(value, ensure_ascii=ascii_only, indent=indent)
    assert shape.check(text) == Parsed(text, value, ())


SPELLINGS = [json.dumps, repr, lambda v: json.dumps(json.dumps(v)), lambda v: f"```\n{v!r}\n```"]


@given(objects, st.sampled_from(SPELLINGS))
def test_no_proper_prefix_passes_and_the_whole_has_its_meaning(value, spell):
    text, shape = spell(value), ANY_OBJECT[0]
    assume("\\x" not in text and "\\U" not in text)  # Between double quotes, these are refused.
    assert shape.check(text).value == value
    assert not [end for end in range(len(text)) if isinstance(shape.check(text[:end]), Parsed)]


@given(values, st.sampled_from([Forest, list[Pet], Early, Decimal, MERGED, EITHER, {}]))
def test_any_value_gets_a_verdict_and_is_shown_as_one_that_passes(value, kind):
    shape = Shape.of(kind)
    if isinstance(parsed := shape.check(json.dumps(value)), Parsed):
        again = shape.check(shape.shown(parsed))
        assert shape.shown(again) == shape.shown(parsed)
    else:
        assert parsed.message
