"""Results that do their work only when they are read: generators, cursors, QuerySets."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import Any

from callsheet.tools.fields import has_fields
from callsheet.tools.records import is_django, is_opaque, repr_of

_ROWS_AT_ONCE = 2000


def is_lazy(value: Any) -> bool:
    if isinstance(value, (Iterator, AsyncIterator)):
        return True
    if is_django(value, "QuerySet", "RawQuerySet", "BaseManager", "Page"):
        return True
    # Any other iterable shows its repr, which may hide something, unless it has none of its own.
    if not is_opaque(value) or not isinstance(value, Iterable | AsyncIterable):
        return False
    return not has_fields(value)


def is_awaited(lazy: Any) -> bool:
    return isinstance(lazy, AsyncIterable) and not isinstance(lazy, Iterable)


def stays_in_its_thread(lazy: Any) -> bool:
    """Whether it is of sqlite3, which works only in the thread that connected."""
    return type(lazy).__module__ == "sqlite3"


def items_of(lazy: Any) -> Any:
    if is_django(lazy, "BaseManager"):
        lazy = lazy.all()
    if is_django(lazy, "QuerySet") and lazy._result_cache is None:
        return iter(lazy.iterator(_ROWS_AT_ONCE))  # Iterating it would fetch the whole table first.
    return iter(lazy) if isinstance(lazy, Iterator) else _unless_attributes(lazy)


def _unless_attributes(iterable: Any) -> Iterator[Any]:
    """Its items. But an object that lists its own attributes, for `dict()`, gives only its repr."""
    attributes = getattr(iterable, "__dict__", ())
    for item in iterable:
        name = item[0] if type(item) is tuple and len(item) == 2 else None
        if isinstance(name, str) and (name in attributes or hasattr(type(iterable), name)):
            yield repr_of(iterable)
            return
        yield item
