"""Tools as the Python functions that a script sees."""

import builtins
import json
import keyword
import re
from collections.abc import Iterable, Sequence
from types import NoneType
from typing import Any

from callsheet.jsontext import Json
from callsheet.subschemas import GROUPS, children, pointed_at
from callsheet.tools.menu import Entry
from callsheet.tools.results import TEXTUAL
from callsheet.tools.returns import Declared

DEPTH = 4  # A type is spelt out down to this depth,
TYPE_CHARS = 600  # or less if it would be longer than this.
ENUM = 20  # the most values that are listed
RESERVED = {*dir(builtins), "asyncio", "json", "ToolError"}
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


class Function:
    """A tool under a name, and with parameters, that are legal in Python."""

    def __init__(self, entry: Entry, name: str) -> None:
        self.name, self.tool, self.declaration = name, entry.tool, entry.declaration
        self._properties = _properties(self.declaration.parameters, self.declaration.parameters)
        required = self.declaration.parameters.get("required", ())
        keys = sorted(self._properties, key=lambda key: key not in required)
        self._keys = dict(zip(_legal(keys), keys, strict=True))

    def arguments(self, args: Sequence[Any], kwargs: Json) -> Json:
        """The arguments of a call, under the keys that the tool is declared with."""
        if len(args) > len(self._keys):
            raise TypeError(f"{self.name}() takes {len(self._keys)} arguments: {self.signature}")
        given = dict(zip(self._keys.values(), args, strict=False))
        for name, value in kwargs.items():
            if (key := self._keys.get(name, name)) in given:
                raise TypeError(f"{self.name}() got two values for {name!r}.")
            given[key] = value
        return given

    @property
    def signature(self) -> str:
        schema, parameters = self.declaration.parameters, []
        for name, key in self._keys.items():
            kind = _fitted(_of_schema, self._properties[key], schema)
            default = "" if key in schema.get("required", ()) else " = ..."
            parameters.append(f"{name}: {kind}{default}")
        return f"async def {self.name}({', '.join(parameters)}) -> {self._returns()}"

    def _returns(self) -> str:
        if self.tool.result_schemas:
            schemas, root = self.tool.result_schemas()
            return _fitted(_of_schema, {"anyOf": list(schemas)}, root)
        return _fitted(_of_declared, self.tool.result_type, None)


def functions_of(entries: Sequence[Entry]) -> dict[str, Function]:
    names = _legal([entry.declaration.name for entry in entries], RESERVED)
    return {name: Function(entry, name) for name, entry in zip(names, entries, strict=True)}


def _legal(names: Sequence[str], reserved: Iterable[str] = ()) -> list[str]:
    """A Python name for each. One that is legal already is never taken by another."""
    barred = {*keyword.kwlist, *reserved}
    taken, legal = barred | set(names), []
    for name in names:
        if name in barred or not name.isidentifier():
            name = re.sub(r"\W|^(?=\d)", "_", name)
            while name in taken:
                name += "_"
            taken.add(name)
        legal.append(name)
    return legal


def _fitted(describe: Any, node: Any, root: Any) -> str:
    """The deepest description that is short enough. Each level can be far longer than the last."""
    text: str = describe(node, root, 0)
    for depth in range(1, DEPTH + 1):
        deeper = describe(node, root, depth)
        if len(deeper) > TYPE_CHARS:
            break
        text = deeper
    return text


def _resolved(node: Any, root: Json) -> Json:
    for _ in range(8):  # References may run in a circle.
        if not (isinstance(node, dict) and isinstance(node.get("$ref"), str)):
            break
        node = pointed_at(root, node["$ref"])
    return node if isinstance(node, dict) else {}


def _properties(node: Json, root: Json) -> Json:
    """A schema's own properties, and those of its branches."""
    branches = [node, *(_resolved(branch, root) for branch in children(node, set(GROUPS)))]
    given = (one.get("properties") for one in branches)
    return {key: value for one in given if isinstance(one, dict) for key, value in one.items()}


def _of_schema(node: Any, root: Json, depth: int, unions: int = 2) -> str:
    node = _resolved(node, root)
    values = [node["const"]] if "const" in node else node.get("enum")
    if isinstance(values, list) and 0 < len(values) <= ENUM:
        return _literal(values)
    if unions and (branches := list(children(node, {"anyOf", "oneOf"}))):
        return _union(_of_schema(one, root, depth, unions - 1) for one in branches)
    properties, kinds = (
        _properties(node, root),
        node.get("type") or ["object"] * bool("allOf" in node),
    )
    options = []
    for kind in kinds if isinstance(kinds, list) else [kinds]:
        if kind == "array":
            options.append(_list(depth and _of_schema(node.get("items"), root, depth - 1)))
        elif kind != "object" or not properties:
            options.append("dict" if kind == "object" else _TYPES.get(str(kind), "Any"))
    if properties:
        fields = ((key, _of_schema(one, root, depth - 1)) for key, one in properties.items())
        options.insert(0, _record(fields) if depth else "dict")
    return _union(options)


def _of_declared(node: Declared, root: None, depth: int) -> str:
    """A function's return type, as the JSON that its result becomes."""
    if node.anything:
        return "Any"
    options = [_of_class(kind) for kind in node.classes]
    options += [_literal(node.literals)] if node.literals else []
    for record in node.records:
        fields = ((key, _of_declared(one, root, depth - 1)) for key, one in record.fields.items())
        options.append(_record(fields) if depth else "dict")
    if node.items:
        options.append(_list(depth and _of_declared(node.items, root, depth - 1)))
    if node.values:
        inner = _of_declared(node.values, root, depth - 1) if depth else "Any"
        options.append("dict" if inner == "Any" else f"dict[str, {inner}]")
    return _union(options)


def _of_class(kind: type) -> str:
    if kind is NoneType:
        return "None"
    if kind in (bool, int, float):
        return kind.__name__
    return "str" if issubclass(kind, TEXTUAL) else "Any"


def _union(options: Iterable[str]) -> str:
    distinct = sorted(dict.fromkeys(options), key=lambda option: option == "None")
    return "Any" if "Any" in distinct or not distinct else " | ".join(distinct)


def _literal(values: Iterable[Any]) -> str:
    return f"Literal[{', '.join(repr(getattr(value, 'value', value)) for value in values)}]"


def _list(items: str | int) -> str:
    return "list" if items in (0, "Any") else f"list[{items}]"


def _record(fields: Iterable[tuple[str, str]]) -> str:
    """A record's type, written like a dict so that a model reads it with brackets and not dots."""
    pairs = (f"{json.dumps(key, ensure_ascii=False)}: {kind}" for key, kind in fields)
    return f"{{{', '.join(pairs)}}}"
