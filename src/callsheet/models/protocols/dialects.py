"""A JSON Schema as each provider accepts it.

What a dialect can't say moves into the description. That is safe, since arguments and answers are
always checked against the true schema. Where strict decoding would shut out values that the
schema wants, the transform raises UsageError with the cause.
"""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from callsheet.errors import UsageError
from callsheet.jsontext import Json, encode
from callsheet.messages import Declaration
from callsheet.models.protocols.patterns import with_plain_patterns
from callsheet.models.protocols.reshaping import (
    DEFS,
    cycles,
    describe,
    flat_root,
    folded,
    references,
    resolve,
)
from callsheet.subschemas import KINDS, UNIONS, children, listed, listed_values, nodes, rewrite

_UNSAID = {"$schema", "$id", "$anchor", "$comment", "discriminator"}  # they tell a model nothing
_SHAPE = {"type", "title", "description", "properties", "required", "additionalProperties"}
_SHAPE |= {"items", "anyOf", "enum", "$ref", "$defs"}
_BOUNDS = {"minimum", "maximum", "minItems", "maxItems"}
_OPENAI = _SHAPE | _BOUNDS | {"const", "pattern", "exclusiveMinimum", "exclusiveMaximum"}
_OPENAI |= {"multipleOf"}
# Anthropic takes only "simple" patterns and doesn't say which those are, so none is sent.
_ANTHROPIC = _SHAPE | {"const", "default"}
_GEMINI = _SHAPE | _BOUNDS | {"format", "prefixItems", "$anchor"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


def object_root(schema: Json) -> Json:
    """A tool's parameters as every protocol accepts them: an object with no union beside it."""
    return {"type": "object", "properties": {}} | _rooted(schema)


def strict_parameters(tool: Declaration, dialect: Callable[[Json], Json]) -> Json:
    try:
        return dialect(tool.parameters)
    except UsageError as error:
        raise UsageError(
            f"The tool {tool.name} can't be declared strict: {error}. "
            "Declare it without strict; its arguments are checked either way."
        ) from None


def for_output(schema: Json, dialect: Callable[[Json], Json]) -> Json:
    """An answer's schema in a dialect. The result is cached and shared, so don't change it."""
    return _rewritten(encode(schema), dialect)


@lru_cache(maxsize=64)
def _rewritten(schema: bytes, dialect: Callable[[Json], Json]) -> Json:
    return dialect(json.loads(schema))


def openai_strict(schema: Json) -> Json:
    """Every property is required, and null stands for one that was left out."""
    root = folded(_rooted(schema))

    def rule(node: Json) -> Json:
        node = _closed(node, root)
        if "properties" in node:
            required = listed(node.get("required"))
            node["properties"] = {
                name: value if name in required else _nullable(value)
                for name, value in node["properties"].items()
            }
            node["required"] = list(node["properties"])
        return _bare_reference(_keep(node, _OPENAI, format=_FORMATS))

    strict = rewrite(root, rule)
    _check_openai_caps(strict)
    return strict


def openai_output(schema: Json) -> Json:
    """The fields of a `json_schema` output format, strict where that can express it."""
    try:
        return {"name": "answer", "schema": for_output(schema, openai_strict), "strict": True}
    except UsageError:
        return {"name": "answer", "schema": for_output(schema, object_root), "strict": False}


def anthropic_strict(schema: Json) -> Json:
    """Optional properties stay optional, but bounds and recursion are not allowed."""
    root = folded(_rooted(schema))
    if cycles(root):
        raise UsageError("its schema is recursive")
    formats = _FORMATS | {"uri"}
    return rewrite(
        root, lambda node: _keep(_closed(node, root), _ANTHROPIC, format=formats, minItems=(0, 1))
    )


def anthropic_cost(strict: Json) -> tuple[int, int]:
    """The optional and the union-typed parameters, which Anthropic caps for a whole request."""
    optional = unions = 0
    for node in nodes(strict):
        optional += len(node.get("properties", {}).keys() - listed(node.get("required")))
        unions += "anyOf" in node or isinstance(node.get("type"), list)
    return optional, unions


def gemini(schema: Json) -> Json:
    """Gemini's subset, in which a cycle may pass only through optional properties."""
    root = object_root(schema)
    with suppress(UsageError):  # Then `allOf` goes into the descriptions.
        root = folded(root)
    cyclic = cycles(root)

    def rule(home: str, node: Json) -> Json:
        def recurs(value: Any) -> bool:
            return home in cyclic and isinstance(value, dict) and home in references(value, root)

        node = _any_of(_typed(node))
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if any(type(value) not in (str, int, float) for value in node.get("enum", ())):
            node = describe(node, {"enum": node.pop("enum")})
        required, properties = listed(node.get("required")), node.get("properties", {})
        kept = [name for name in required if name in properties and not recurs(properties[name])]
        if kept != required:
            node = describe(node | {"required": kept}, {"required": required})
        return _bare_reference(_keep(node, _GEMINI))

    definitions = {
        name: rewrite(part, partial(rule, DEFS + name)) if isinstance(part, dict) else part
        for name, part in root.get("$defs", {}).items()
    }
    body = rewrite(_only(root, *(key for key in root if key != "$defs")), partial(rule, "#"))
    return body | {"$defs": definitions} if definitions else body


def kimi(schema: Json) -> Json:
    """Kimi wants `type` inside the branches of `anyOf`, and not beside them."""

    def rule(node: Json) -> Json:
        node = _any_of(_typed(node))
        if "anyOf" in node and "type" in node:
            shared = {"type": node.pop("type")}
            node["anyOf"] = [
                shared | branch if isinstance(branch, dict) and "$ref" not in branch else branch
                for branch in node["anyOf"]
            ]
        return node

    return rewrite(object_root(schema), rule)


def _rooted(schema: Json) -> Json:
    def with_items(node: Json) -> Json:
        if isinstance(node.get("items"), list):  # a tuple, as drafts before 2020 wrote it
            node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
        if "array" in listed(node.get("type")):  # OpenAI refuses an array without, strict or not
            node.setdefault("items", {})
        return node

    root = with_plain_patterns(flat_root(schema))
    root.pop("$schema", None)
    banned: Json = {
        keyword: root.pop(keyword) for keyword in ("enum", "const", "not") if keyword in root
    }
    return rewrite(describe(root, banned), with_items)


def _typed(node: Json) -> Json:
    """Give an `enum` or `const` the type of its values."""
    types = list(dict.fromkeys(KINDS.get(type(value)) for value in listed_values(node) or ()))
    if "type" not in node and types and not {"array", "object", None}.intersection(types):
        node["type"] = types[0] if len(types) == 1 else types
    return node


def _any_of(node: Json) -> Json:
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    return node


def _closed(node: Json, root: Json) -> Json:
    """What both strict dialects ask: each value has a type, and each object a fixed set of keys."""
    node = _any_of(_typed(node))
    if "$ref" in node:
        resolve(root, node["$ref"])
    if "prefixItems" in node:
        places, rest = node.pop("prefixItems"), node.get("items")
        node["items"] = {"anyOf": [*places, rest] if rest else places}
        node = describe(node, {"prefixItems": places})
    if "properties" in node:
        node.setdefault("type", "object")
    elif "anyOf" in node and "type" in node and "items" not in node:
        shared = {"type": node.pop("type")}
        node["anyOf"] = [b if b is True or "$ref" in b else shared | b for b in node["anyOf"] if b]
    if "object" in listed(node.get("type")):
        extras = node.get("additionalProperties", "properties" not in node)
        if extras is not False or "patternProperties" in node:
            raise UsageError("it has an object with free-form keys")
        node |= {"properties": node.get("properties", {}), "additionalProperties": False}
        if missing := set(listed(node.get("required"))) - node["properties"].keys():
            raise UsageError(f"it requires {min(missing)!r} without giving it a type")
    values = [*node.get("properties", {}).values(), *node.get("anyOf", ()), node.get("items", {})]
    if not node.keys() & {"type", "anyOf", "$ref"} or not all(isinstance(v, dict) for v in values):
        raise UsageError("it has a value with no type")
    return node


def _keep(node: Json, keywords: set[str], **values: Collection[Any]) -> Json:
    """Keep these keywords, and those in `values` if they have one of the values given."""
    kept, dropped = {}, {}
    for keyword, value in node.items():
        if keyword in keywords or (keyword in values and value in values[keyword]):
            kept[keyword] = value
        elif keyword not in _UNSAID:
            dropped[keyword] = value
    return describe(kept, dropped)


def _bare_reference(node: Json) -> Json:
    """Move a `$ref` into an `anyOf` if it has keywords beside it, as OpenAI and Gemini need."""
    if "$ref" in node and len(node) > 1:
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return node


def _nullable(node: Json) -> Json:
    """An optional property, for a dialect in which the model can't leave it out."""
    if any("null" in listed(b.get("type")) for b in (node, *children(node, {*UNIONS}))):
        return node
    notes = _only(node, "title", "description", "default")
    value = {keyword: node[keyword] for keyword in node if keyword not in notes}
    branches = value["anyOf"] if value.keys() == {"anyOf"} else [value]
    return notes | {"anyOf": [*branches, {"type": "null"}]}


def _only(node: Json, *keywords: str) -> Json:
    return {keyword: node[keyword] for keyword in keywords if keyword in node}


def _check_openai_caps(strict: Json) -> None:
    def depth(node: Json) -> int:
        inner = children(node, {"properties", "items", "anyOf"})
        return ("properties" in node) + max(map(depth, inner), default=0)

    parts = list(nodes(strict))
    names = [name for node in parts for name in node.get("properties", ())]
    choices = [value for node in parts for value in node.get("enum", ())]
    words = [*names, *choices, *strict.get("$defs", ()), *(n.get("const", "") for n in parts)]
    for count, cap, what in (
        (len(names), 5000, "properties"),
        (len(choices), 1000, "enum values"),
        (sum(len(str(word)) for word in words), 120_000, "characters of names and values"),
        (max(map(depth, [strict, *strict.get("$defs", {}).values()])), 10, "levels of objects"),
    ):
        if count > cap:
            raise UsageError(f"it has {count} {what}, and the most allowed is {cap}")
