"""The data in records, rows, tables and responses. Their libraries are known by name, not imported.

What a record's repr would hide stays hidden, since a result goes to the model's provider.
"""

import dataclasses
import logging
import math
from collections import deque
from collections.abc import Callable, Container, Mapping
from functools import lru_cache
from itertools import islice, zip_longest
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_FIELD_TABLES = ("__dataclass_fields__", "__pydantic_fields__", "__pydantic_computed_fields__")
_MOST_CLASSES = 256
_NESTED = (dict, list, tuple, deque)
NOT_LOADED = "(not loaded)"
log = logging.getLogger("callsheet")


class Pairs(list[tuple[Any, Any]]):
    """Names and their values, among which a name may repeat."""


class Amended:
    """A pydantic model, with other values for some of its computed fields, which can't be set."""

    __slots__ = ("computed", "model")

    def __init__(self, model: Any, computed: dict[str, Any]) -> None:
        self.model, self.computed = model, computed


def per_class(find: Callable[[Any], T]) -> Callable[[Any], T]:
    """Keep what a function finds out about a class, since every row of a result asks again.

    Nothing is kept of a pydantic class with unresolved annotations, which may yet hide a field.
    """
    known: dict[type, T] = {}

    def recall(kind: Any) -> T:
        try:
            return known[kind]
        except KeyError:
            pass
        found = find(kind)
        if getattr(kind, "__pydantic_complete__", True):
            if len(known) >= _MOST_CLASSES:  # Some programs make a class for each query.
                known.clear()
            known[kind] = found
        return found

    return recall


def data_of(value: Any, most: int) -> Any:
    """What an object holds, up to `most` cells, or the object itself if only its repr may show."""
    if convert := _converter(type(value)):
        return convert(value, most)
    state = mapped_state(value)
    data = _mapped_row(value, state) if state else _fields(value)
    return value if data is None else data


@per_class
def _converter(kind: type) -> Callable[[Any, int], Any] | None:
    for base in kind.__mro__:
        package = base.__module__.partition(".")[0]
        if convert := _CONVERTERS.get((package, base.__name__)):
            return convert
        if "__repr__" in vars(base) and package not in _PACKAGES:
            break  # A subclass with a repr of its own may hide what its base would show.
    return None


def _array(array: Any, most: int) -> Any:
    """An array as lists. `tolist` alone would make integers of times, and drop fields' names."""
    kind = array.dtype
    if kind.kind not in "mM" and not kind.names:
        return (array[:most] if array.ndim else array).tolist()
    if array.ndim:
        return list(array[:most])
    if kind.names:
        return Pairs((name, array[name]) for name in kind.names)
    item = array.item()
    if isinstance(item, int) and kind.name.endswith("[ns]") and item % 1000 == 0:
        item = array.astype(f"{kind.kind}8[us]").item()  # Python's own times end at microseconds.
    return str(array) if isinstance(item, int) else item


def _top(table: Any, cells: int) -> Any:
    return table.head(cells // max(math.prod(table.shape[1:]), 1) + 1)


def _pandas_table(table: Any, most: int) -> Any:
    """A table with its labels, unless they only count the rows."""
    table = _top(table, most)
    table = table.astype(object).where(table.notna(), None)
    if table.ndim == 1:
        return Pairs(table.items())
    if table.index.names != [None] or list(table.index) != list(range(len(table))):
        table = table.reset_index(allow_duplicates=True)
    return [Pairs(zip(table.columns, row, strict=True)) for row in table.to_numpy(object)]


def _served_response(response: Any, most: int) -> Any:
    return {"status": response.status_code, "body": getattr(response, "body", NOT_LOADED)}


def _fetched_response(response: Any, most: int) -> Any:
    """The status and the body. A body that is still arriving is not read, since that may block."""
    from callsheet.charsets import decode

    if not isinstance(getattr(response, "_content", None), bytes):
        return {"status": response.status_code, "body": NOT_LOADED}
    is_labelled = "charset" in response.headers.get("content-type", "").lower()
    text = decode(response.content, response.encoding) if is_labelled else response.text
    return {"status": response.status_code, "body": text[:most]}


# By package and class. Each takes the value and the most cells that will be shown.
_CONVERTERS: dict[tuple[str, str], Callable[[Any, int], Any]] = {
    ("callsheet", "Amended"): lambda amended, most: _fields(amended.model) | amended.computed,
    ("numpy", "ndarray"): _array,
    ("numpy", "generic"): _array,
    ("pandas", "NDFrame"): _pandas_table,
    ("pandas", "Index"): lambda index, most: list(index[:most]),
    ("pandas", "ExtensionArray"): lambda array, most: list(array[:most]),
    ("pandas", "Period"): lambda period, most: str(period),
    ("pandas", "Interval"): lambda interval, most: str(interval),
    ("pandas", "NAType"): lambda missing, most: None,
    ("polars", "DataFrame"): lambda table, most: _top(table, most).to_dicts(),
    ("polars", "Series"): lambda series, most: _top(series, most).to_list(),
    ("sqlalchemy", "Row"): lambda row, most: Pairs(zip(row._fields, row, strict=True)),
    ("starlette", "Response"): _served_response,
    ("httpx", "Response"): _fetched_response,
    ("httpx2", "Response"): _fetched_response,
    ("requests", "Response"): _fetched_response,
}
_PACKAGES = {package for package, _ in _CONVERTERS}


def rows_of(value: Any, most: int) -> Any:
    """A table or array as lists and dicts. Any other value is given back as it is."""
    if type(value).__module__.partition(".")[0] not in ("numpy", "pandas", "polars"):
        return value
    data = data_of(value, most)
    if type(data) is list:
        return [dict(row) if isinstance(row, Pairs) else row for row in data]
    return dict(data) if isinstance(data, Pairs) else data


def is_django(value: object, *names: str) -> bool:
    return not _django_bases(type(value)).isdisjoint(names)


@per_class
def _django_bases(kind: type) -> frozenset[str]:
    return frozenset(one.__name__ for one in kind.__mro__ if one.__module__.startswith("django."))


def mapped_state(value: Any) -> Any:
    """What SQLAlchemy knows of an object that it maps, or None."""
    return getattr(value, "__dict__", {}).get("_sa_instance_state")


def is_unloaded(value: Any, name: str) -> bool:
    """Whether SQLAlchemy would query for this attribute."""
    state = mapped_state(value)
    return bool(state and state.has_identity and name in state.unloaded)


def _mapped_row(value: Any, state: Any) -> Any:
    """What is loaded of a row. SQLAlchemy would query on the event loop for the rest."""
    mapper, kind = state.mapper, type(value)
    columns = mapper.column_attrs.keys()
    if expired := state.expired_attributes.intersection(columns):
        log.warning("A tool returned a row that its commit had expired. Refresh it first.")
    if not is_opaque(value):
        if not expired:
            plain = (column.key for column in mapper.column_attrs if not column.deferred)
            return _fields(value, state.unloaded.difference(plain) if state.has_identity else ())
        if _is_overridden(kind, "__repr__") or has_own_repr(kind):
            return f"{kind.__name__} {NOT_LOADED}"
    keys = [mapper.get_property_by_column(column).key for column in mapper.primary_key]
    known = dict.fromkeys(expired, NOT_LOADED) | dict(zip(keys, state.identity or (), strict=False))
    known |= _fields(value) if hasattr(kind, "model_dump") else state.dict
    hidden = hidden_fields(kind)
    return {name: known[name] for name in columns if name in known and name not in hidden}


def _fields(value: Any, unloaded: Container[str] = ()) -> Any:
    """The fields of a record that its repr would show. None if it is no record, or has its own."""
    kind: Any = type(value)
    if isinstance(value, msgspec.Struct) and kind.__repr__ is msgspec.Struct.__repr__:
        return msgspec.structs.asdict(value)
    if not _is_record(kind) or has_own_repr(kind):
        return None
    if (names := _shown_by_dataclass(kind)) is not None:
        return {name: NOT_LOADED if name in unloaded else getattr(value, name) for name in names}
    return _as_shown(value.model_dump(warnings=False, by_alias=False), value)


@per_class
def _shown_by_dataclass(kind: type) -> tuple[str, ...] | None:
    if not dataclasses.is_dataclass(kind):
        return None
    return tuple(field.name for field in dataclasses.fields(kind) if field.repr)


def _as_shown(dumped: Any, source: Any) -> Any:
    """A model's dump, which honours its serializers, less what reprs at any depth would hide."""
    if not isinstance(dumped, _NESTED):
        return dumped
    if has_own_repr(type(source)):
        return repr_of(source) if isinstance(dumped, dict | list) else dumped
    if getattr(type(source), "__pydantic_root_model__", False):
        return _as_shown(dumped, source.root)
    if isinstance(dumped, dict):
        if isinstance(source, Mapping):
            return {key: _as_shown(item, source.get(key)) for key, item in dumped.items()}
        if _has_own_repr_args(type(source)):  # They may leave out a field, or mask it.
            dumped = {
                name: dumped[name] if value is getattr(source, name) else value
                for name, value in source.__repr_args__()
                if name in dumped
            }
        hidden = hidden_fields(type(source))
        return {
            name: _as_shown(item, getattr(source, name, None))
            for name, item in dumped.items()
            if name not in hidden
        }
    if isinstance(source, list | tuple | deque):
        return [_as_shown(*pair) for pair in zip_longest(dumped, islice(source, len(dumped)))]
    return dumped


@per_class
def hidden_fields(kind: type) -> frozenset[str]:
    fields = (pair for table in _FIELD_TABLES for pair in getattr(kind, table, {}).items())
    hidden = {name for name, field in fields if not field.repr or getattr(field, "exclude", False)}
    hidden |= {one.name for one in getattr(kind, "__attrs_attrs__", ()) if not one.repr}
    return frozenset(hidden)


@per_class
def _is_record(kind: type) -> bool:
    return any(hasattr(kind, table) for table in _FIELD_TABLES)


@per_class
def has_own_repr(kind: type) -> bool:
    """Whether someone wrote the record's repr, which may then be there to hide something."""
    if not _is_record(kind):
        return False
    return _is_overridden(kind, "__repr__") or _is_overridden(kind, "__repr_str__")


@per_class
def _has_own_repr_args(kind: type) -> bool:
    return _is_overridden(kind, "__repr_args__")


def _is_overridden(kind: type, name: str) -> bool:
    method = getattr(kind, name, None)
    is_stock = getattr(method, "__module__", "").startswith(("pydantic", "sqlmodel"))
    is_generated = hasattr(method, "__wrapped__")  # as the repr of a dataclass is
    return bool(method) and not is_stock and not is_generated


def is_opaque(value: object) -> bool:
    """Whether its repr is only its type and its address."""
    return type(value).__repr__ is object.__repr__


@lru_cache(maxsize=256)
def _explain_django_row(kind: type) -> None:
    """Say once for each class why its rows show only their ids."""
    if {kind.__str__.__module__, kind.__repr__.__module__} == {"django.db.models.base"}:
        log.warning(
            "A tool returned a Django %s, of which the model sees only the id. Declare a return "
            "type with the fields that it may see, or return .values(...).",
            kind.__name__,
        )


def repr_of(value: object) -> str:
    if is_opaque(value):
        log.warning("A tool returned a %s, of which the model sees no data.", type(value).__name__)
    elif is_django(value, "Model"):
        kind: type = type(value)
        _explain_django_row(kind)
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
