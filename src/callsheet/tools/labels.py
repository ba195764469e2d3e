"""A tool's labels for the guard: `targets` names arguments, and `vouches` fields of its result.

A label is a path, such as `to` or `message.to`. It passes through lists, so `id` is the id of a
record or of each record in a list. It never matches at another depth, where a stranger may have
chosen the keys.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from callsheet.errors import UsageError
from callsheet.jsontext import Json
from callsheet.jsonvalues import values_in
from callsheet.subschemas import GROUPS, children, pointed_at
from callsheet.tools.returns import Declared
from callsheet.tools.tool import Returns, Tool

Place = TypeVar("Place")
Fields = Mapping[str, Sequence[Place]] | None  # what lies under each name; None if that is open

_WITHIN = {*GROUPS, "items", "prefixItems", "then", "else"}


def found_at(data: Any, path: str) -> Iterator[Any]:
    """What a label names in the data. A key may itself hold a dot."""
    if isinstance(data, list):
        for item in data:
            yield from found_at(item, path)
    elif isinstance(data, dict):
        for key, rest in _splits(path):
            if key in data:
                yield from found_at(data[key], rest) if rest else [data[key]]


def _splits(path: str) -> Iterator[tuple[str, str]]:
    yield path, ""
    yield from ((path[:at], path[at + 1 :]) for at, sign in enumerate(path) if sign == ".")


def targets_in(tool: Tool, arguments: Any) -> Iterator[tuple[str, str]]:
    """Each value that the arguments give a target, after that target's label.

    A key that the tool's schema doesn't name is the model's choice, and so counts as a value.
    """
    for path in tool.targets or ():
        for value in values_in(list(found_at(arguments, path)), but_keys=tool.declared_keys):
            yield path, value


def check_targets(targets: Iterable[str], parameters: Json) -> None:
    for path in targets:
        if problem := _problem(path, [parameters], lambda at: _properties(at, parameters) or {}):
            raise UsageError(f"targets has {path!r:.80}, which is no argument. {problem}")


def check_vouches(vouches: bool | Iterable[str], returns: Declared | Returns) -> None:
    """Raise if a label names no field. Only a result whose fields are declared can be checked."""
    for path in () if isinstance(vouches, bool) else vouches:
        if isinstance(returns, Declared):
            problem = _problem(path, [returns], _fields)
        else:
            problem = _problem(path, returns.schemas, lambda at: _properties(at, returns.root))
        if problem:
            raise UsageError(
                f"vouches has {path!r:.80}, which is no field of its result. {problem}"
            )


def _problem(
    path: str, places: Sequence[Place], fields_of: Callable[[Sequence[Place]], Fields[Place]]
) -> str:
    if (fields := fields_of(places)) is None or path in fields:
        return ""
    deeper = [
        _problem(rest, fields[key], fields_of) for key, rest in _splits(path) if key in fields
    ]
    if deeper:
        return min(deeper)
    return f"There are: {', '.join(fields):.400}." if fields else "There are none at that place."


def _properties(schemas: Sequence[Json], root: Json) -> Fields[Json]:
    fields: dict[str, list[Json]] = {}
    for node in _reachable(schemas, lambda node: _same_place(node, root)):
        for name, schema in (node.get("properties") or {}).items():
            fields.setdefault(name, []).extend([schema] if isinstance(schema, dict) else [])
    return fields or None


def _same_place(node: Json, root: Json) -> Iterator[Json]:
    yield from children(node, _WITHIN)
    if isinstance(target := pointed_at(root, str(node.get("$ref"))), dict):
        yield target


def _fields(places: Sequence[Declared]) -> Fields[Declared]:
    fields: dict[str, list[Declared]] = {}
    for place in _reachable(places, lambda place: filter(None, [place.items])):
        # A `str` may hold JSON, and a class that declares no fields may have some all the same.
        is_open = any(kind not in (int, float, bool, type(None)) for kind in place.classes)
        if (
            place.anything
            or place.is_unresolved
            or place.values
            or (is_open and not place.in_record)
        ):
            return None
        for record in place.records:
            for name, field in record.fields.items():
                fields.setdefault(name, []).append(field)
    return fields


def _reachable(start: Sequence[Place], near: Callable[[Place], Iterable[Place]]) -> list[Place]:
    """Every place that can be reached from `start`, each once, since a type may contain itself."""
    places, seen = list(start), set(map(id, start))
    for place in places:
        new = [one for one in near(place) if id(one) not in seen]
        seen.update(map(id, new))
        places += new
    return places
