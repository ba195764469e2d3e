"""From whatever a tool returns to the text and images that a model reads. Nothing here raises."""

import base64
import dataclasses
import datetime
import enum
import json
import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from itertools import islice, zip_longest
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from callsheet.messages import Image

MAX_DEPTH = 50
_FIELD_TABLES = ("__dataclass_fields__", "__pydantic_fields__", "__pydantic_computed_fields__")


def _not_plain(value: object) -> None:
    raise TypeError


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_not_plain).encode


def render(value: object, limit: int) -> tuple[str, tuple[Image, ...]]:
    """Give a result's text, of at most `limit` characters, and its images."""
    images: list[Image] = []
    if isinstance(value, Image):
        value = [value]
    if type(value) in (list, tuple):
        items: Any = value
        if images := [item for item in items if isinstance(item, Image)]:
            rest = [item for item in items if not isinstance(item, Image)]
            value = rest[0] if len(rest) == 1 else rest or "See the image."
    return cut(value if type(value) is str else _text(value, limit), limit), tuple(images)


def cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    notice = f"\n[Cut: the result was longer than {limit:,} characters. Ask for less at a time.]"
    if len(notice) > limit // 2:
        notice = "\n[Cut]"
    return text[: max(limit - len(notice), 0)] + notice[-limit:]


def _text(value: object, limit: int) -> str:
    try:
        return _encode(value) if not isinstance(value, str) else str.__str__(value)
    except Exception:
        plain = _Flattening(limit).plain(value)
        return plain if type(plain) is str else _encode(plain)


class _Flattening:
    """Makes JSON's own values of any value, and stops once there is more than will be shown."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._within: list[int] = []

    def plain(self, value: Any) -> Any:
        self._budget -= 1
        if value is None or type(value) in (str, bool):
            return value
        if id(value) in self._within or len(self._within) > MAX_DEPTH:
            return "…"
        self._within.append(id(value))
        try:
            return self._convert(value)
        except Exception:
            return _repr(value)
        finally:
            self._within.pop()

    def _convert(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return self.plain(value.value)
        if isinstance(value, int):
            return int(str(int(value)))  # Python refuses to print one of over 4,300 digits.
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(value)
        if isinstance(value, str | Decimal | UUID | PurePath | datetime.timedelta):
            return str(value)
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if isinstance(value, bytes | bytearray | memoryview):
            return _bytes(bytes(value))
        if isinstance(value, Image):
            return "[An image. Return it alone, or in a list, for it to be seen.]"
        if (fields := _fields(value)) is not None:
            return self.plain(fields)
        if hasattr(value, "keys") and _is_table(value):
            return {self._key(key): self.plain(value[key]) for key in self._some(value.keys())}
        if type(value).__module__ == "numpy":
            return self.plain(value.tolist())
        if isinstance(value, set | frozenset):
            return sorted(map(self.plain, self._some(value)), key=str)
        if isinstance(value, list | tuple | Iterator) or _is_builtin_collection(value):
            return [self.plain(item) for item in self._some(value)]
        return _repr(value)

    def _some(self, items: Any) -> Iterator[Any]:
        for item in islice(items, max(self._budget, 0) + 1):
            yield item
            if self._budget < 0:
                return

    def _key(self, key: object) -> str:
        plain = self.plain(key)
        return plain if type(plain) is str else _encode(plain)


def _is_table(value: object) -> bool:
    return isinstance(value, Mapping) or type(value).__module__ == "sqlite3"


def _is_builtin_collection(value: object) -> bool:
    return isinstance(value, Collection) and type(value).__module__ in ("builtins", "collections")


def _fields(value: Any) -> Any:
    """The fields of a record that its repr would show. None if it is no record, or has its own."""
    kind: Any = type(value)
    if isinstance(value, msgspec.Struct) and kind.__repr__ is msgspec.Struct.__repr__:
        return msgspec.structs.asdict(value)
    if not _is_record(value) or _has_own_repr(value):
        return None
    if dataclasses.is_dataclass(kind):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(kind) if f.repr}
    return _as_shown(value.model_dump(warnings=False, by_alias=False), value)


def _as_shown(dumped: Any, source: Any) -> Any:
    """A model's dump, which honours its serializers, less what reprs at any depth would hide."""
    if _is_record(source) and _has_own_repr(source):
        return _repr(source) if isinstance(dumped, dict | list) else dumped
    if getattr(type(source), "__pydantic_root_model__", False):
        return _as_shown(dumped, source.root)
    if isinstance(dumped, dict):
        if isinstance(source, Mapping):
            return {key: _as_shown(item, source.get(key)) for key, item in dumped.items()}
        tables = (getattr(type(source), table, {}) for table in _FIELD_TABLES)
        hidden = {name for table in tables for name, field in table.items() if not field.repr}
        shown = (name for name in dumped if name not in hidden)
        return {name: _as_shown(dumped[name], getattr(source, name, None)) for name in shown}
    if isinstance(dumped, list | tuple | deque) and isinstance(source, list | tuple | deque):
        return [_as_shown(*pair) for pair in zip_longest(dumped, islice(source, len(dumped)))]
    return dumped


def _is_record(value: object) -> bool:
    return any(hasattr(type(value), table) for table in _FIELD_TABLES)


def _has_own_repr(record: object) -> bool:
    """A repr that someone wrote may be there to hide something. A generated one is wrapped."""
    method = type(record).__repr__
    return not hasattr(method, "__wrapped__") and not getattr(method, "__module__", "").startswith(
        "pydantic"
    )


def _bytes(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"base64:{base64.b64encode(data).decode()}"


def _repr(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
