"""OpenAPI's three schema dialects to JSON Schema 2020-12, as far as a request needs them.

A `$ref` stays a reference, into the tool's own `$defs`, so recursion costs nothing. Each target is
converted once for the whole document. What any raw schema may need is mended by `tools.schema`.
"""

import re
from functools import lru_cache
from typing import Any

from callsheet.errors import UsageError
from callsheet.jsontext import Json, encode
from callsheet.tools.openapi.document import look_up, resolve, scalar
from callsheet.tools.schema import compile_schema

_TYPES = {
    **{
        name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")
    },
    **{"file": "string", "int": "integer", "long": "integer", "bool": "boolean"},
    **{"float": "number", "double": "number"},
}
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
        self._document = document
        self._names: dict[str, str] = {}  # by $ref
        self._taken: set[str] = set()
        self._converted: dict[str, tuple[Any, list[str]]] = {}

    def convert(self, node: Any, refs: list[str], within: str = "") -> Any:
        """Convert one schema, adding the `$ref`s that it uses to `refs`."""
        if not isinstance(node, dict):
            return node if isinstance(node, bool) else {}
        schema: Json = {}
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
                schema[key] = self.convert(value, refs, within)
            elif key in _LIST and isinstance(value, list) and value:
                schema[key] = [self.convert(item, refs, within) for item in value]
            elif key in _MAP and isinstance(value, dict) and value:
                schema[key] = {
                    name: self.convert(item, refs, within)
                    for name, item in value.items()
                    if not self._read_only(item)
                }
            elif key == "required" and isinstance(value, list):
                fields = node.get("properties") or {}
                schema[key] = [*{str(n): 0 for n in value if not self._read_only(fields.get(n))}]
            elif key == "pattern" and isinstance(value, str) and _compiles(value):
                schema[key] = value
            elif key == "$ref" or (key == "$recursiveRef" and within):
                refs.append(str(value) if key == "$ref" else within)
                schema["$ref"] = f"#/$defs/{self._name(refs[-1])}"
        return _modernise(schema, node)

    def definitions(self, refs: list[str]) -> Json:
        """The `$defs` that `refs` need, directly or not."""
        found: Json = {}
        waiting = list(refs)
        for ref in waiting:
            if self._names[ref] not in found:
                if ref not in self._converted:
                    uses: list[str] = []
                    target = look_up(self._document, ref)
                    self._converted[ref] = self.convert(target, uses, ref), uses
                found[self._names[ref]], uses = self._converted[ref]
                waiting += uses
        return found

    def _name(self, ref: str) -> str:
        if ref not in self._names:
            name = re.sub(r"[^\w.-]", "_", ref.rpartition("/")[2], flags=re.ASCII)
            while not name or name in self._taken:
                name += f"_{len(self._taken)}"
            self._names[ref] = name
            self._taken.add(name)
        return self._names[ref]

    def _read_only(self, node: Any) -> bool:
        """Whether the service alone sets this property."""
        node = resolve(self._document, node)
        return isinstance(node, dict) and node.get("readOnly") is True


def _modernise(schema: Json, node: Json) -> Json:
    if type(node.get("example")) in (str, int, float) and len(str(node["example"])) < 100:
        schema["examples"] = [node["example"]]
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


@lru_cache(maxsize=256)
def _compiles(pattern: str) -> bool:
    """A pattern in Java's or .NET's dialect is left for the service to check."""
    try:
        compile_schema({"pattern": pattern})
    except UsageError:
        return False
    return True
