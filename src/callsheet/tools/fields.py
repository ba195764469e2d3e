"""The fields of any kind of record class: models, dataclasses, structs, attrs, named tuples."""

import copy
import dataclasses
from collections.abc import Iterable
from numbers import Number
from types import SimpleNamespace
from typing import Any

import msgspec

from callsheet.tools.records import hidden_fields, is_django, mapped_state, per_class

ABSENT = object()
# By package and class, so that none is imported.
_SINGLE_VALUES = {
    ("bson", "ObjectId"),
    ("builtins", "range"),
    ("collections", "UserString"),
    ("datetime", "tzinfo"),
    ("django", "Promise"),  # text that is yet to be translated
    ("httpx", "URL"),
    ("httpx2", "URL"),
    ("ipaddress", "_IPAddressBase"),
    ("pydantic", "_BaseUrl"),
    ("pydantic", "_SecretBase"),
    ("pydantic_core", "Url"),
    ("yarl", "URL"),
}


@per_class
def field_names(kind: Any) -> list[str]:
    """The names of a record's fields, or none if the class is no record."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [attribute.name for attribute in kind.__attrs_attrs__]
    if issubclass(kind, tuple):
        return list(getattr(kind, "_fields", ()))
    return list(getattr(kind, "__pydantic_fields__", ()) or getattr(kind, "__struct_fields__", ()))


def has_fields(value: Any) -> bool:
    """Whether a model would be shown named fields of it."""
    if field_names(type(value)) or isinstance(value, SimpleNamespace):
        return True
    is_row = hasattr(value, "_fields") or hasattr(type(value), "keys")
    return bool(is_row or mapped_state(value) or is_django(value, "Model"))


def is_single_value(value: Any) -> bool:
    """Whether it is a number, address, id or the like. Another object's repr may show fields."""
    if isinstance(value, Exception):  # as from `except ... as error: return error`
        return type(value).__repr__ is Exception.__repr__
    names = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__}
    return isinstance(value, Number) or not names.isdisjoint(_SINGLE_VALUES)


def held_fields(record: Any, names: Iterable[str]) -> dict[str, Any]:
    """Those of these fields that a record has and shows. Reading a mapped row's could query."""
    if mapped_state(record):
        return {}
    hidden = hidden_fields(type(record))
    return {
        name: value
        for name in names
        if name not in hidden and (value := getattr(record, name, ABSENT)) is not ABSENT
    }


def with_fields(record: Any, changes: dict[str, Any]) -> Any:
    """A copy with other values in some fields, even if it is frozen, and with no validation."""
    if isinstance(record, tuple):
        return record._replace(**changes)  # type: ignore[attr-defined]
    changed = copy.copy(record)
    is_struct = isinstance(record, msgspec.Struct)
    for name, value in changes.items():
        (msgspec.structs.force_setattr if is_struct else object.__setattr__)(changed, name, value)
    return changed
