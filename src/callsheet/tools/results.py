"""From whatever a tool returns to the text and images that a model reads. Nothing here raises."""

import base64
import datetime
import enum
import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from itertools import islice
from pathlib import PurePath
from typing import Any, Self
from uuid import UUID

from callsheet.files import File
from callsheet.messages import Image
from callsheet.tools.records import Pairs, data_of, repr_of

MAX_RESULT_CHARS = 1_000_000  # The most that is kept of a result, and so is read of a lazy one.
MAX_DEPTH = 50
_IMAGE_CHARS = 10_000  # what an image counts as, so that an endless supply of them is cut too
# Values that have no fields.
SIMPLE: tuple[type, ...] = (
    str,
    int,
    float,
    bytes,
    bytearray,
    memoryview,
    enum.Enum,
    Decimal,
    UUID,
    PurePath,
    datetime.date,
    datetime.time,
    datetime.timedelta,
)
_SINGLE = (*SIMPLE, Image, File)
_LARGE = 2**63
TEXTUAL = tuple(kind for kind in SIMPLE if kind not in (int, float, enum.Enum))


class Rendered(str):
    """A result that is already the text of some value. Unless it `is_text`, it may be JSON."""

    is_text: bool

    def __new__(cls, text: str, is_text: bool) -> "Rendered":
        made = super().__new__(cls, text)
        made.is_text = is_text
        return made


class Structured(str):
    """A result's text, with the JSON that its source sent beside it. Only that JSON can vouch."""

    data: str
    is_text: bool  # whether `data` is the value itself, and not its JSON

    def having(self, data: str, is_text: bool = False) -> Self:
        self.data, self.is_text = data, is_text
        return self

    def as_data(self) -> "Structured":
        """The result as a script gets it, with the data in the place of the text."""
        return Structured(self.data).having(self.data, self.is_text)


def is_text(value: object, is_remote: bool) -> bool:
    """Whether a value is known to be bare text. What a server sends as text may well be JSON."""
    if type(value) is str:
        return not is_remote
    if is_remote or isinstance(value, Rendered):
        return getattr(value, "is_text", False)
    value = value.value if isinstance(value, enum.Enum) else value
    return isinstance(value, TEXTUAL)


def _not_plain(value: object) -> None:
    raise TypeError


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_not_plain).encode


def render(value: object, limit: int) -> tuple[str, tuple[Image, ...]]:
    """Give a result's text, of at most `limit` characters, and its images.

    The text names the result's files, which `files_of` gives.
    """
    if type(value) is str:
        return cut(value, limit), ()
    images: list[Image] = []
    if isinstance(value, (Image, File)):
        value = [value]
    if type(value) in (list, tuple):
        items: Any = value
        if attached := [item for item in items if isinstance(item, (Image, File))]:
            images = [item for item in attached if isinstance(item, Image)]
            names = ", ".join(f'"{item.name}"' for item in attached if isinstance(item, File))
            rest = [item for item in items if not isinstance(item, (Image, File))]
            alone = f"The result is in {names}." if names else "See the image."
            value = rest[0] if len(rest) == 1 else rest or alone
    return cut(value if type(value) is str else _text(value, limit), limit), tuple(images)


def files_of(value: object) -> tuple[File, ...]:
    """A result's files: the value itself, or items of a list."""
    if type(value) is list or type(value) is tuple:
        return tuple(item for item in value if isinstance(item, File))
    return (value,) if isinstance(value, File) else ()


def render_whole(value: object, limit: int) -> tuple[str, str, tuple[Image, ...]]:
    """As `render`, with the whole text in the middle if the first was cut, and else nothing."""
    if type(value) is str and len(value) <= limit:
        return value, "", ()
    whole, images = render(value, max(limit, MAX_RESULT_CHARS))
    return (whole, "", images) if len(whole) <= limit else (cut(whole, limit), whole, images)


def cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    notice = f"\n[Cut: the result was longer than {limit:,} characters. Ask for less at a time.]"
    if len(notice) > limit // 2:
        notice = "\n[Cut]"
    return text[: max(limit - len(notice), 0)] + notice[-limit:]


def size_of(value: object, limit: int) -> int:
    """About how many characters a value takes in a list. It may stop counting past `limit`."""
    if isinstance(value, Image | File):
        return _IMAGE_CHARS
    return len(_text(value, limit)) + 2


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
        if type(value) is int and -_LARGE < value < _LARGE:
            return value
        if id(value) in self._within or len(self._within) > MAX_DEPTH:
            return "…"
        self._within.append(id(value))
        try:
            return self._convert(value)
        except Exception:
            return repr_of(value)
        finally:
            self._within.pop()

    def _convert(self, value: Any) -> Any:
        if type(value) is dict:
            return self._object(value.items())
        if isinstance(value, _SINGLE):
            return self._single(value)
        if (data := data_of(value, max(self._budget, 0) + 1)) is not value:
            return self.plain(data)
        if isinstance(value, Pairs):
            return self._object(value)
        if hasattr(value, "keys") and _is_table(value):
            cells = value.values() if isinstance(value, Mapping) else value
            return self._object(zip(value.keys(), cells, strict=True))
        if isinstance(value, set | frozenset):
            return sorted(map(self.plain, self._some(value)), key=str)
        if isinstance(value, list | tuple | Iterator) or _is_builtin_collection(value):
            return [self.plain(item) for item in self._some(value)]
        return repr_of(value)

    def _single(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return self.plain(value.value)
        if isinstance(value, int):
            return int(str(int(value)))  # Python refuses to print one of over 4,300 digits.
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(value)
        if isinstance(value, (str, Decimal, UUID, PurePath, datetime.timedelta)):
            return str(value)
        if isinstance(value, (datetime.date, datetime.time)):
            return value.isoformat() if value == value else None  # Only pandas's NaT is unequal.
        if isinstance(value, bytes | bytearray | memoryview):
            return _bytes(bytes(value))
        if isinstance(value, Image):
            return "[An image. Return it alone, or in a list, for it to be seen.]"
        return f'[The file "{value.name}". Return it alone, or in a list, for it to be read.]'

    def _some(self, items: Any) -> Iterator[Any]:
        for item in islice(items, max(self._budget, 0) + 1):
            yield item
            if self._budget < 0:
                return

    def _object(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        """A name that repeats, as in a join, is numbered, so that no value replaces another."""
        found: dict[str, Any] = {}
        repeats: dict[str, int] = {}
        for key, item in self._some(pairs):
            plain = self.plain(key)
            name = first = plain if type(plain) is str else _encode(plain)
            while name in found:
                repeats[first] = repeats.get(first, 1) + 1
                name = f"{first} ({repeats[first]})"
            found[name] = self.plain(item)
        return found


def _is_table(value: object) -> bool:
    return isinstance(value, Mapping) or type(value).__module__ == "sqlite3"


def _is_builtin_collection(value: object) -> bool:
    return isinstance(value, Collection) and type(value).__module__ in ("builtins", "collections")


def _bytes(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"base64:{base64.b64encode(data).decode()}"
