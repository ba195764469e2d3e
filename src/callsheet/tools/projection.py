"""Takes the fields of a declared record from any value: a dict, an ORM row, another model."""

import dataclasses
import inspect
from typing import Any

from callsheet.tools.fields import ABSENT
from callsheet.tools.records import NOT_LOADED, has_own_repr, hidden_fields, is_unloaded, per_class
from callsheet.tools.returns import Record


def best_match(value: Any, records: list[Record], may_query: bool) -> tuple[Record, dict[str, Any]]:
    """The record of a union that a value is meant as, and what the value has of its fields."""
    if len(records) == 1:
        return records[0], _take(value, records[0], may_query)
    for kind in type(value).__mro__:
        if own := next((record for record in records if record.kind is kind), None):
            return own, _take(value, own, may_query)
    return max(((record, _take(value, record, may_query)) for record in records), key=_fit)


def _fit(match: tuple[Record, dict[str, Any]]) -> tuple[bool, bool, int]:
    """How well a value fits a record. A `Literal` tag counts most, then having every field."""
    record, found = match
    tags = ((found[name], record.fields[name]) for name in found)
    agrees = all(tag in d.literals for tag, d in tags if d.literals and not d.classes)
    return agrees, len(found) == len(record.fields), len(found)


def _take(value: Any, record: Record, may_query: bool) -> dict[str, Any]:
    if type(value) in (tuple, list):  # Only a named tuple says what each position means.
        names = getattr(record.kind, "_fields", ())
        return dict(zip(names, value, strict=False))
    found = {}
    for name in record.fields:
        alias = record.aliases.get(name, name)
        item = _member(value, alias, may_query)
        if item is ABSENT and alias != name:
            item = _member(value, name, may_query)
        if item is not ABSENT:
            found[name] = item
    return found


def _member(value: Any, name: str, may_query: bool) -> Any:
    if _has_keys(type(value)):
        return value[name] if name in value.keys() else ABSENT  # noqa: SIM118 (as for sqlite3.Row)
    if not may_query and is_unloaded(value, name):
        return NOT_LOADED
    try:
        item = getattr(value, name, ABSENT)
    except Exception:  # For example, the row's session has been closed.
        return NOT_LOADED
    return ABSENT if callable(item) and inspect.isroutine(item) else item


@per_class
def _has_keys(kind: type) -> bool:
    return callable(getattr(kind, "keys", None))


def as_record(record: Record, fields: dict[str, Any]) -> Any:
    """The fields in the declared class, whose serializers and repr then decide what is shown.

    The class's validators are not run: a value that fails them is still the result of the call.
    If a field is missing, it gives a dict, or None if that could show what the class would hide.
    """
    kind = record.kind
    if hasattr(kind, "model_construct") and not hasattr(kind, "__mapper__"):
        if all(name in fields for name, info in kind.model_fields.items() if info.is_required()):
            return kind.model_construct(**{record.aliases.get(k, k): v for k, v in fields.items()})
    elif dataclasses.is_dataclass(kind) and len(fields) == len(record.fields):
        instance = object.__new__(record.kind)
        for name, item in fields.items():
            object.__setattr__(instance, name, item)
        return instance
    if has_own_repr(kind):
        return None
    hidden = hidden_fields(kind)
    return {name: item for name, item in fields.items() if name not in hidden}
