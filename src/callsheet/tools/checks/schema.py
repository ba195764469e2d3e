"""Raw JSON Schema as people really write it, made into bounded, self-contained draft 2020-12."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import jsonschema_rs
import msgspec

from callsheet.errors import UsageError
from callsheet.jsontext import Json, encode_for_wire
from callsheet.subschemas import children, listed, pointed_at

MAX_BYTES = 1_000_000
MAX_DEPTH = 64
MAX_BRANCHES = 5_000  # subschemas that apply to one value
MASK = "<value>"  # stands for the value, which may be huge, in a validator's messages

# The keywords whose schemas are about the same value.
_BESIDE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
_BESIDE |= {"dependentSchemas", "dependencies"}
TYPE_NAMES = {
    **{"dict": "object", "list": "array", "tuple": "array", "str": "string", "bool": "boolean"},
    **{"int": "integer", "long": "integer", "float": "number", "double": "number"},
}


def beside(root: Json, schema: Json) -> list[Any]:
    """The schemas that this one applies to the same value."""
    referred = [resolve(root, schema["$ref"])] if "$ref" in schema else []
    return [*children(schema, _BESIDE), *referred]


def resolve(root: Json, ref: object) -> Any:
    if not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
        raise UsageError(
            f'the $ref {ref!r:.100} is not of the form "#/...", and nothing is fetched. '
            "Put what it names under $defs."
        )
    target = pointed_at(root, ref)
    if not isinstance(target, dict | bool):
        raise UsageError(f"the $ref {ref!r:.100} points to no schema.")
    return target


def with_plain_root(schema: Json) -> Json:
    """The schema, with its root replaced by the target if that root is a `$ref`.

    Providers want to see the root's type.
    """
    if "$ref" in schema and "properties" not in schema:
        target = resolve(schema, schema["$ref"])
        if isinstance(target, dict):
            return target | {key: value for key, value in schema.items() if key != "$ref"}
    return schema


def load(raw: Json) -> Json:
    """Give a mended copy of a schema, or say why it can't be used."""
    try:
        text = encode_for_wire(raw)
        if len(text) > MAX_BYTES:
            raise UsageError(f"the schema is larger than {MAX_BYTES:,} bytes.")
        root: Json = msgspec.json.decode(text)
        counts: dict[int, int] = {}
        for schema in _every_schema(root):
            _mend(schema)
            _count_branches(root, schema, counts)
    except RecursionError:
        raise UsageError("the schema is nested too deeply, or contains itself.") from None
    except (TypeError, msgspec.MsgspecError) as error:
        raise UsageError(f"the schema is not JSON: {error}.") from None
    return with_plain_root(root)


def compile_schema(schema: Json, **options: Any) -> jsonschema_rs.Validator:
    if "pattern_options" not in options:
        # A pattern without lookaround runs in linear time, and any other gives up after a number of
        # steps. Compiling is costly too, so the longer the patterns are together, the smaller each
        # compiled one must be.
        length = sum(map(len, set(_patterns(schema))))
        options["pattern_options"] = jsonschema_rs.FancyRegexOptions(
            backtrack_limit=20_000, size_limit=min(5_000_000, 400_000_000 // (length + 1))
        )
    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, mask=MASK, validate_formats=True, **options
        )
    except jsonschema_rs.ValidationError as error:
        where = "/".join(map(str, error.instance_path))
        cause = error.message.replace(MASK, f"{error.instance!r:.80}", 1)
        raise UsageError(f"the schema is invalid at /{where:.200}: {cause:.300}.") from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise UsageError(f"the schema is invalid: {error!s:.300}.") from None


def _patterns(root: Json) -> Iterator[str]:
    for schema in _every_schema(root) if b'"pattern' in encode_for_wire(root) else ():
        yield str(schema.get("pattern", ""))
        if isinstance(schema.get("patternProperties"), dict):
            yield from schema["patternProperties"]


def _every_schema(root: Json) -> Iterator[Json]:
    """Each schema once, before those inside it, wherever a `$ref` has put it."""
    seen: set[int] = set()
    todo = deque([(root, 0)])
    while todo:
        schema, depth = todo.pop()
        if id(schema) in seen:
            continue
        if depth > MAX_DEPTH:
            raise UsageError(f"the schema is nested more than {MAX_DEPTH} deep.")
        seen.add(id(schema))
        yield schema
        if "$ref" in schema and isinstance(target := resolve(root, schema["$ref"]), dict):
            # The target is visited last, so that the walk first meets it at its real depth.
            todo.appendleft((target, 0))
        todo += [(inner, depth + 1) for inner in children(schema)]


def _mend(schema: Json) -> None:
    """Respell what older drafts, OpenAPI 3.0 and Python programmers write."""
    schema.pop("$schema", None)
    schema.pop("$id", None)
    if "$dynamicRef" in schema:
        raise UsageError("$dynamicRef is not supported. Use $ref.")
    if "type" in schema:
        _mend_type(schema)
    if schema.pop("nullable", None) is True and "type" in schema:
        kinds = listed(schema["type"])
        schema["type"] = kinds if "null" in kinds else [*kinds, "null"]
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if not isinstance(schema.get("required", []), list | str):
        del schema["required"]
    if isinstance(properties := schema.get("properties"), dict):
        required = schema.get("required", [])
        for name, inner in properties.items():
            if isinstance(inner, dict) and inner.get("required") is True and name not in required:
                required = schema["required"] = [*required, name]


def _mend_type(schema: Json) -> None:
    given = schema["type"]
    names = [str(name).lower() for name in (given if isinstance(given, list) else [given])]
    kinds = list(dict.fromkeys(TYPE_NAMES.get(name, name) for name in names))
    if "any" in kinds:
        del schema["type"]
    else:
        schema["type"] = kinds if isinstance(given, list) else kinds[0]


def _count_branches(root: Json, schema: Any, counts: dict[int, int]) -> int:
    """Refuse references that go round in a circle, or that multiply one value's checks."""
    if not isinstance(schema, dict):
        return 1
    if id(schema) not in counts:
        counts[id(schema)] = 0
        counts[id(schema)] = 1 + sum(_count_branches(root, s, counts) for s in beside(root, schema))
    if not counts[id(schema)]:
        raise UsageError("a $ref of the schema leads back to itself.")
    if counts[id(schema)] > MAX_BRANCHES:
        raise UsageError(f"the schema puts one value through over {MAX_BRANCHES:,} branches.")
    return counts[id(schema)]
