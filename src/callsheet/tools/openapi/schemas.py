"""OpenAPI's three schema dialects to JSON Schema 2020-12, as far as a request needs them.

A `$ref` stays a reference, into the tool's own `$defs`, so recursion costs nothing. Each target is
converted once for the whole document. What any raw schema may need is mended by `checks.schema`.
"""

import re
from functools import lru_cache
from typing import Any

from callsheet.errors import UsageError
from callsheet.jsontext import Json, encode
from callsheet.subschemas import KINDS
from callsheet.tools.checks.schema import TYPE_NAMES, compile_schema
from callsheet.tools.openapi.document import look_up, scalar
from callsheet.tools.openapi.inheritance import Inheritance, inherits
from callsheet.tools.remote.source import TooLarge

_MAX_VALUES = 1_000_000  # in all tools together, since each repeats the schemas that it shares
_TYPES = {name: name for name in KINDS.values()} | TYPE_NAMES | {"file": "string"}
# Keywords that are copied, if their value is of the right type. Documents often get that wrong.
_PLAIN: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), (int, float)),
    **dict.fromkeys(("minProperties", "maxProperties", "minContains", "maxContains"), (int, float)),
    **dict.fromkeys(("minimum", "maximum", "multipleOf"), (int, float)),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), (int, float, bool)),
    **{"description": (str,), "format": (str,), "enum": (list,), "uniqueItems": (bool,)},
    **{"dependentRequired": (dict,), "deprecated": (bool,)},
}
_ONE = {"items", "contains", "not", "if", "then", "else", "propertyNames"}
_ONE |= {"additionalProperties", "unevaluatedProperties", "unevaluatedItems"}
_LIST = {"allOf", "anyOf", "oneOf", "prefixItems"}
_MAP = {"properties", "patternProperties", "dependentSchemas"}


class Schemas:
    def __init__(self, document: Json) -> None:
        self.inheritance = Inheritance(document)
        self._document = document
        self._names: dict[int, str] = {}  # by the identity of a node, which `_nodes` keeps alive
        self._nodes: dict[str, tuple[Any, Any]] = {}  # each with the named schema that it is in
        self._converted: dict[str, tuple[Any, list[str], int]] = {}
        self._values = 0

    def argument(self, node: Any, uses: list[str]) -> Any:
        """Convert one argument's schema, adding the names of the `$defs` that it uses to `uses`."""
        schema = self._nested(node, uses, None)
        self._count(_size(schema))
        return schema

    def definitions(self, uses: list[str]) -> Json:
        """The `$defs` of these names, and those that they use in turn."""
        found: Json = {}
        waiting = list(uses)
        for name in waiting:
            if name not in found:
                if name not in self._converted:
                    node, within = self._nodes[name]
                    inner: list[str] = []
                    whole = isinstance(node, dict) and self.inheritance.resolved(node)
                    schema = self._convert(whole or node, inner, within)
                    self._converted[name] = schema, inner, _size(schema)
                found[name], inner, size = self._converted[name]
                self._count(size)
                waiting += inner
        return found

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > _MAX_VALUES:
            raise TooLarge

    def _nested(self, node: Any, uses: list[str], within: Any) -> Any:
        whole = isinstance(node, dict) and self.inheritance.resolved(node)
        if whole and inherits(node):
            # The schemas that it inherits may contain it again, so it is defined once and referred
            # to.
            reference = {"$ref": self._refer(node, "Object", uses, within)}
            return reference | self._convert({"description": node.get("description")}, uses, None)
        return self._convert(whole or node, uses, within)

    def _convert(self, node: Any, uses: list[str], within: Any) -> Any:
        if not isinstance(node, dict):
            return node if isinstance(node, bool) else {}
        schema: Json = {}
        read_only = self.inheritance.is_read_only
        for key, value in node.items():
            if isinstance(value, str) and str not in _PLAIN.get(key, (str,)):
                value = scalar(value[:100])  # as in "maximum": "9"
            if type(value) in _PLAIN.get(key, ()) or key in ("const", "default"):
                schema[key] = value
            elif key == "type":
                named = value if isinstance(value, list) else [value]
                kinds = [_TYPES.get("null" if n is None else str(n).strip().lower()) for n in named]
                if kinds and all(kinds):
                    schema[key] = kinds[0] if len(kinds) == 1 else list(dict.fromkeys(kinds))
            elif key in _ONE:
                schema[key] = self._nested(value, uses, within)
            elif key in _LIST and isinstance(value, list) and value:
                schema[key] = [self._nested(item, uses, within) for item in value]
            elif key in _MAP and isinstance(value, dict) and value:
                schema[key] = {
                    name: self._nested(item, uses, within)
                    for name, item in value.items()
                    if not read_only(item)
                }
            elif key == "required" and isinstance(value, list):
                fields = node.get("properties") or {}
                schema[key] = [*{str(n): 0 for n in value if not read_only(fields.get(n))}]
            elif key == "pattern" and isinstance(value, str) and _compiles(value):
                schema[key] = value
            elif key == "$ref":
                target = look_up(self._document, str(value))
                schema[key] = self._refer(target, str(value).rpartition("/")[2], uses)
            elif key == "$recursiveRef" and within is not None:
                schema["$ref"] = self._refer(within, "Object", uses)
        return _modernise(schema, node)

    def _refer(self, node: Any, name: str, uses: list[str], within: Any = None) -> str:
        if id(node) not in self._names:
            name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
            while not name or name in self._nodes:
                name += f"_{len(self._nodes)}"
            self._names[id(node)], self._nodes[name] = name, (node, within or node)
        uses.append(self._names[id(node)])
        return f"#/$defs/{uses[-1]}"


def _size(schema: Any) -> int:
    """About how many values a schema holds, where long text counts as several."""
    text = encode(schema)
    return 5 + text.count(b',"') + len(text) // 50


def _modernise(schema: Json, node: Json) -> Json:
    if type(node.get("example")) in (str, int, float) and len(str(node["example"])) < 100:
        schema["examples"] = [node["example"]]
    if "format" in schema and not _fits_format(schema["format"], str(node.get("example") or "")):
        del schema["format"]  # Java services write a date-time as "2024-05-01 08:00:00".
    if "title" in node and "description" not in node and not str(node["title"]).isascii():
        schema["description"] = str(node["title"])  # Apifox and YApi put the meaning there.
    if node.get("type") == "file":
        schema["format"] = "binary"
    if schema.get("type") == "string" and "enum" in schema:  # as in `enum: [1, 2]` with no quotes
        choices = schema["enum"]
        schema["enum"] = [v if isinstance(v, str | None) else encode(v).decode() for v in choices]
    elif schema.get("type") in ("integer", "number", "boolean", "array") and all(
        isinstance(choice, str) for choice in schema.get("enum", [0])
    ):  # No value could pass, so the choices become advice.
        schema["examples"] = schema.pop("enum")
    # A discriminator or the service tells overlapping branches apart; "exactly one" would refuse
    # good values. Branches that only say which field is required do mean it.
    branches = schema.get("oneOf", ())
    if "anyOf" not in schema and any(b is True or set(b or ()) - {"required"} for b in branches):
        schema["anyOf"] = schema.pop("oneOf")
    if node.get("nullable") is True or node.get("x-nullable") is True:
        if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "enum", "const"}:
            notes: Json = {
                key: schema.pop(key) for key in ("description", "default") if key in schema
            }
            return {"anyOf": [schema, {"type": "null"}], **notes}
        schema["nullable"] = True
    return schema


def _fits_format(name: str, example: str) -> bool:
    # Only the formats of times are checked, since an example of any other is often a placeholder.
    is_time = name in ("date", "time", "date-time") and example[:1].isdigit()
    return not is_time or compile_schema({"format": name}).is_valid(example)


@lru_cache(maxsize=256)
def _compiles(pattern: str) -> bool:
    """Whether we can check the pattern. One in Java's or .NET's dialect is left to the API."""
    try:
        compile_schema({"pattern": pattern})
    except UsageError:
        return False
    return True
