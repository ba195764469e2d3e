"""Finishes a call: reads what is lazy in its result, and leaves out what its type doesn't declare.

One walk does both, where the tool ran. It copies only what it changes, so middleware gets the
tool's own objects wherever they fit their type. A lazy value becomes a list. One that can't be
read on the spot (a blocking one on the event loop, an async one in a thread) gets its list at once
and fills it afterwards.
"""

import asyncio
import inspect
import logging
import operator
import time
from collections import deque
from collections.abc import (
    AsyncGenerator,
    Callable,
    Generator,
    Iterable,
    Mapping,
    MappingView,
)
from typing import Any, NoReturn

from callsheet.errors import ToolError
from callsheet.jsontext import Json
from callsheet.tools import lazy, records
from callsheet.tools.fields import field_names, held_fields, is_single_value, with_fields
from callsheet.tools.projection import as_record, best_match
from callsheet.tools.results import MAX_DEPTH, MAX_RESULT_CHARS, SIMPLE, size_of
from callsheet.tools.returns import ANYTHING, Declared, computed_fields
from callsheet.tools.threads import in_thread

LEFT_OUT = "(left out: it does not fit the tool's return type)"
CUT = "[Cut: there were more items. Ask for less at a time.]"
_TURN_SECONDS = 0.005
_PLAIN = frozenset({str, int, float, bool, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset, deque, MappingView)
log = logging.getLogger("callsheet")


class _LazyFailure(BaseException):
    """Carries a lazy value's error past the handler for values that merely can't be inspected."""


class Reader:
    """Reads the result of one call.

    A read stops at `MAX_RESULT_CHARS`. A write is read to its end, since reading may be what does
    its work, and the rest is dropped.
    """

    _room = MAX_RESULT_CHARS
    _may_block = False  # False on the event loop
    _depth = _items_read = 0
    _is_abandoned = _has_warned = False

    def __init__(self, declared: Declared, is_write: bool) -> None:
        self._declared, self._is_write = declared, is_write
        self._postponed: list[tuple[Any, Declared, list[Any]]] = []
        self._seen: dict[tuple[int, int], tuple[Any, Any]] = {}

    async def call(self, fn: Callable[..., Any], args: list[Any], named: Json) -> Any:
        """Call a sync tool in a thread, and read its result."""
        try:
            return await self.finish(await in_thread(lambda: self.begin(fn(*args, **named))))
        finally:
            self._is_abandoned = True  # If the call was cancelled, its thread reads no further.

    async def read(self, value: Any) -> Any:
        """Read what an async tool has returned."""
        try:
            return await self.finish(value, is_walked=False)
        finally:
            self._is_abandoned = True

    def begin(self, value: Any) -> Any:
        """The part that is done in the thread of a sync tool. Pass what it gives to `finish`."""
        if type(value) is str or inspect.isawaitable(value):
            return value
        self._may_block = True
        try:
            return self._walk(value, self._declared)
        except _LazyFailure as failure:
            self._reraise(failure)

    def needs_loop(self, value: Any) -> bool:
        """Whether `finish` has anything to do."""
        return bool(self._postponed) or inspect.isawaitable(value)

    async def finish(self, value: Any, is_walked: bool = True) -> Any:
        """The part that is done on the event loop."""
        self._may_block = False
        while type(value) is not str and inspect.isawaitable(value):
            value, is_walked = await value, False
        if type(value) is str or (is_walked and not self._postponed):
            return value
        try:
            value = value if is_walked else self._walk(value, self._declared)
            if self._postponed:
                await self._read_postponed()
        except _LazyFailure as failure:
            self._reraise(failure)
        return value

    def _reraise(self, failure: _LazyFailure) -> NoReturn:
        error = failure.args[0]
        if isinstance(error, ToolError) and self._is_write and self._items_read:
            # A ToolError says that nothing happened, but the write has already given some items.
            raise RuntimeError("The result failed after some of its items.") from error
        raise error from error.__cause__

    def _walk(self, value: Any, declared: Declared) -> Any:
        if type(value) in _PLAIN and not (declared.is_secret and declared.in_record):
            return value
        if _is_flat(value, declared):
            return value
        if isinstance(value, SIMPLE) or value is None:
            return "**********" if declared.is_secret and value is not None else value
        if type(value).__module__.startswith("callsheet."):  # An Image, or a marker for the run.
            return value
        key = id(value), id(declared)
        if key in self._seen:
            return self._seen[key][1]
        unwalked = value if declared.anything else "…"  # for a cycle, or past the greatest depth
        if self._depth > MAX_DEPTH:
            return unwalked
        self._seen[key] = value, unwalked  # Keeping the value keeps its id from being used again.
        self._depth += 1
        try:
            walked = self._enter(value, declared)
        except Exception:
            walked = value if declared.anything else self._left_out(value)
        finally:
            self._depth -= 1
        self._seen[key] = value, walked
        return walked

    def _enter(self, value: Any, declared: Declared) -> Any:
        if declared.anything or _is_instance(value, declared.classes):
            declared = ANYTHING
        if type(value) not in (dict, list) and lazy.is_lazy(value):
            return self._lazy(value, declared.items or declared)
        if getattr(type(value), "__pydantic_root_model__", False):
            return self._own_fields(value, {"root": declared})
        if not declared.anything and (rows := records.rows_of(value, self._room)) is not value:
            return value if (walked := self._walk(rows, declared)) is rows else walked
        if isinstance(value, Mapping):
            return self._mapping(value, declared)
        is_row = hasattr(value, "_fields") and (declared.records or not declared.items)
        if isinstance(value, _COLLECTIONS) and not is_row:
            return self._collection(value, declared)
        return self._object(value, declared)

    def _mapping(self, value: Mapping[Any, Any], declared: Declared) -> Any:
        if not (declared.anything or declared.values) and (declared.records or _has_names(value)):
            return self._object(value, declared)
        inner = declared.values or declared
        if not inner.takes_plain and any(isinstance(item, SIMPLE) for item in value.values()):
            for one in (declared, inner.items or inner):  # It may be one row, not a dict of rows.
                if one.records and best_match(value, one.records, self._may_block)[1]:
                    return self._project(value, one)
        pairs = list(value.items())
        walked = [self._walk(item, inner) for _, item in pairs]
        if all(map(operator.is_, walked, (item for _, item in pairs))):
            return value
        changed = records.Pairs(zip((key for key, _ in pairs), walked, strict=True))
        return as_dict if len(as_dict := dict(changed)) == len(changed) else changed

    def _collection(self, value: Any, declared: Declared) -> Any:
        if row := _as_one_row(value, declared):
            return self._object(value, row)
        if declared.positions and len(declared.positions) == len(value):
            walked = list(map(self._walk, value, declared.positions))
        else:
            inner = declared.items or declared
            walked = [self._walk(item, inner) for item in value]
        is_same = len(walked) == len(value) and all(map(operator.is_, walked, value))
        return value if is_same else walked

    def _object(self, value: Any, declared: Declared) -> Any:
        if declared.anything:
            return self._own_fields(value, dict.fromkeys(field_names(type(value)), ANYTHING))
        if declared.records:
            return self._project(value, declared)
        if inner := declared.values or declared.items:  # One value stands where several should.
            return self._walk(value, inner)
        return value if is_single_value(value) else self._left_out(value)

    def _project(self, value: Any, declared: Declared) -> Any:
        for record in declared.records:
            if type(value) is record.kind:
                return self._own_fields(value, record.fields)
        record, found = best_match(value, declared.records, self._may_block)
        if not found and not (isinstance(value, Mapping) and not value):
            return self._left_out(value)
        fields = {name: self._walk(item, record.fields[name]) for name, item in found.items()}
        if type(value) is dict and issubclass(record.kind, dict):
            fields = {name: fields[name] for name in value if name in fields}  # in its own order
        projected = as_record(record, fields)
        return self._left_out(value) if projected is None else self._with_computed(projected)

    def _own_fields(self, value: Any, fields: dict[str, Declared]) -> Any:
        """A record that keeps its class, with each of its shown fields walked."""
        changes = {}
        for name, item in held_fields(value, fields).items():
            if (walked := self._walk(item, fields[name])) is not item:
                changes[name] = walked
        return self._with_computed(with_fields(value, changes) if changes else value)

    def _with_computed(self, record: Any) -> Any:
        kind: Any = type(record)
        if not getattr(kind, "__pydantic_computed_fields__", None) or records.has_own_repr(kind):
            return record
        fields, changes = computed_fields(kind), {}
        for name, item in held_fields(record, fields).items():
            if (walked := self._walk(item, fields[name])) is not item:
                changes[name] = walked
        return records.Amended(record, changes) if changes else record

    def _left_out(self, value: Any) -> str:
        if not self._has_warned:
            name, self._has_warned = type(value).__name__, True
            log.warning(
                "A tool's %s does not fit its return type, and was left out. Declare the fields "
                "that the model may see, or annotate the result as dict or Any.",
                name,
            )
        return LEFT_OUT

    def _lazy(self, source: Any, declared: Declared) -> list[Any]:
        kept: list[Any] = []
        if not lazy.is_awaited(source) and (self._may_block or lazy.stays_in_its_thread(source)):
            self._read(source, declared, kept)
        else:
            self._postponed.append((source, declared, kept))
        return kept

    async def _read_postponed(self) -> None:
        postponed, self._postponed = self._postponed, []
        for source, declared, kept in postponed:
            if lazy.is_awaited(source):
                await self._read_async(source, declared, kept)
            else:
                await self._read_in_thread(source, declared, kept)

    async def _read_in_thread(self, source: Any, declared: Declared, kept: list[Any]) -> None:
        def read() -> None:
            try:
                self._read(source, declared, kept)
            except _LazyFailure as failure:
                self._reraise(failure)

        self._may_block = True
        await in_thread(read)
        self._may_block = False
        await self._read_postponed()

    def _read(self, source: Any, declared: Declared, kept: list[Any]) -> None:
        try:
            items = lazy.items_of(source)
            try:
                for item in items:
                    if not self._take(item, declared, kept):
                        break
            finally:
                if isinstance(items, Generator):
                    items.close()
        except Exception as error:
            raise _LazyFailure(error) from None

    async def _read_async(self, source: Any, declared: Declared, kept: list[Any]) -> None:
        try:
            items, pause_at = aiter(source), time.monotonic() + _TURN_SECONDS
            try:
                async for item in items:
                    goes_on = self._take(item, declared, kept)
                    await self._read_postponed()
                    if not goes_on:
                        break
                    if time.monotonic() > pause_at:  # It may never await, but others need the loop.
                        await asyncio.sleep(0)
                        pause_at = time.monotonic() + _TURN_SECONDS
            finally:
                if isinstance(items, AsyncGenerator):
                    await items.aclose()
        except Exception as error:
            raise _LazyFailure(error) from None

    def _take(self, item: Any, declared: Declared, kept: list[Any]) -> bool:
        """Keep an item if there is room, and say whether to read on."""
        self._items_read += 1
        room, outer, self._seen = self._room, self._seen, {}  # A dropped item must not be held.
        item = self._walk(item, declared if room > 0 else ANYTHING)
        self._seen = outer
        if room > 0:
            # The __str__ of a Django row often queries, which Django refuses on the event loop.
            kept.append(records.repr_of(item) if records.is_django(item, "Model") else item)
            self._room = min(self._room, room - size_of(kept[-1], room))
        elif not kept or kept[-1] is not CUT:
            kept.append(CUT)
        return not self._is_abandoned and (self._is_write or room > 0)


def _as_one_row(value: Any, declared: Declared) -> Declared | None:
    """The place whose record a collection stands for, if it is one row with unnamed cells."""
    if not (declared.anything or declared.items or declared.records or declared.values):
        return declared if isinstance(value, tuple) and len(value) > 1 else None
    if declared.items:
        is_row = type(value) is tuple and value and isinstance(value[0], SIMPLE)
        if not is_row or declared.positions or declared.items.takes_plain:
            return None
        declared = declared if declared.records else declared.items
    return declared if declared.records and any(isinstance(v, SIMPLE) for v in value) else None


def _has_names(value: Mapping[Any, Any]) -> bool:
    """Whether its keys may be fields. Those of a column of a table only number its values."""
    return not all(isinstance(key, int) for key in value)


def _is_flat(value: Any, declared: Declared) -> bool:
    """Whether it is a dict or list of plain values, all of which may be shown. Most rows are."""
    items: Iterable[Any]
    if type(value) is dict:
        inner, items = declared.values, value.values()
    elif type(value) is list:
        inner, items = declared.items, value
    else:
        return False
    is_free = declared.anything or (inner is not None and not inner.in_record and inner.takes_plain)
    return is_free and _PLAIN.issuperset(map(type, items))


def _is_instance(value: Any, classes: tuple[type, ...]) -> bool:
    try:
        return isinstance(value, classes)
    except TypeError:  # A protocol of methods can't be checked, and declares no fields.
        return True
