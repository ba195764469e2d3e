"""Walks a value together with its schema: to repair it, to pass it to pydantic, and to show it."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal, InvalidOperation
from functools import partial
from itertools import islice
from typing import Any
from uuid import UUID

from callsheet.jsonrepair import MAX_DEPTH, Unreadable, read, write
from callsheet.subschemas import KINDS
from callsheet.tools.checks.schema_walk import Layout, Place

Path = tuple[str | int, ...]
_EXACT = 2**53  # A float holds every integer below this.
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "date-time": lambda text: datetime.fromisoformat(text.upper()).isoformat(),
    "time": lambda text: time.fromisoformat(text.upper()).isoformat(),
    "uuid": lambda text: str(UUID(text)),
}


class Fitting:
    """Repairs what has one reading, and notes the faults that a validator lets through."""

    def __init__(self, *, typed: bool, strict: bool) -> None:
        self._typed = typed
        self._strict = strict
        self.repairs: dict[str, None] = {}
        self.faults: list[tuple[Path, str]] = []
        # The first value of a wrong type. It is reported if the validator's own list of errors
        # would take too long to make.
        self.misfits: list[tuple[Path, str]] = []

    def fit(self, value: Any, place: Place, path: Path = ()) -> Any:
        if type(value) is str and "string" not in place.kinds:
            value = self._unquote(value, place, path)
        if len(path) > MAX_DEPTH:  # JSON text within JSON text can pass the parser's limit.
            raise RecursionError
        if not self.misfits and not _admits(place, value):
            self.misfits.append((path, f"must not be of type {KINDS[type(value)]}"))
        if type(value) is dict:
            return self._object(value, place, path)
        if type(value) is list:
            layout = place.layout(value)
            return [self.fit(item, layout.item(i), (*path, i)) for i, item in enumerate(value)]
        if type(value) is Decimal or (type(value) is int and abs(value) >= _EXACT):
            return self._number(value, place, path)
        return value

    def _object(self, value: dict[str, Any], place: Place, path: Path) -> dict[str, Any]:
        layout = place.layout(value)
        fitted = {}
        for key, item in value.items():
            inner = layout.member(key)
            if inner is None:
                known = ", ".join(islice(layout.properties, 30)) or "none"
                self.faults.append(((*path, key), f"is not a known key (known: {known:.300})"))
            elif item is None and "null" not in inner.kinds and self._null_omits(key, layout):
                self.repairs["null for a key left out"] = None
            else:
                fitted[key] = self.fit(item, inner, (*path, key))
        return fitted

    def _null_omits(self, key: str, layout: Layout) -> bool:
        """Whether null means "left out": in strict mode, and where null is the default."""
        return key not in layout.required and (self._strict or layout.defaults.get(key, 0) is None)

    def _unquote(self, text: str, place: Place, path: Path) -> Any:
        value: Any = text
        repairs: tuple[str, ...] = ()
        try:
            while type(value) is str:
                _, value, more = read(value)
                repairs += more
        except Unreadable as error:
            if text.lstrip().startswith(("{", "[")) and place.kinds & {"object", "array"}:
                self.faults.append((path, f"is text, and as JSON it is unreadable: {error}"))
            return text
        if value is None or not _admits(place, value):
            return text
        name = f"{KINDS[type(value)]} as text" if path else "double encoding"
        self.repairs.update(dict.fromkeys((name, *repairs)))
        return value

    def _number(self, number: Decimal | int, place: Place, path: Path) -> Decimal | int:
        if "integer" not in place.kinds:
            return number
        if type(number) is int and not (self._typed and place.types & {"number", "decimal"}):
            return number
        if type(number) is int and "integer" in place.types:
            return number
        exact = Decimal(number)
        if math.isinf(float(exact)) or (exact and not float(exact)):
            self.faults.append((path, "is out of range"))
            return 0
        if "number" not in place.kinds:
            if exact != exact.to_integral_value():
                return number
            # A number like 1.2345678901234568e18 is an id that was rounded to a float.
            if exact.copy_abs() >= _EXACT and int(exact.as_tuple().exponent) > 0:
                self.faults.append((path, "has lost digits; write every digit, with no exponent"))
            self.repairs["whole number with a fraction"] = None
            return int(exact)
        if not _takes_decimal(place) and not _float_holds(exact):
            nearest = float(exact)
            self.faults.append((path, f"would lose digits; the nearest float is {nearest!r}"))
        return number


def _admits(place: Place, value: Any) -> bool:
    return ("integer" if type(value) is Decimal else KINDS[type(value)]) in place.kinds


def _takes_decimal(place: Place) -> bool:
    return "decimal" in place.types and not place.types & {"string", "number"}


def _float_holds(number: Decimal) -> bool:
    """Whether the nearest float gives these digits back, as 0.1 and 0.10000000000000001 do."""
    nearest = float(number)
    if Decimal(repr(nearest)) == number:
        return True
    digits = min(len(number.as_tuple().digits), 800)
    return Decimal(f"{nearest:.{digits - 1}e}") == number


def _each(value: Any, place: Place, change: Callable[[Any, Place], Any]) -> Any:
    layout = place.layout(value)
    if type(value) is list:
        return [change(item, layout.item(i)) for i, item in enumerate(value)]
    return {key: change(item, layout.member(key) or _free(place)) for key, item in value.items()}


def _free(place: Place) -> Place:
    return place.outline.place([True])


def quote_decimals(value: Any, place: Place) -> Any:
    """Quote each Decimal, since pydantic reads a number through a float but text exactly."""
    if type(value) in (dict, list):
        return _each(value, place, quote_decimals)
    return str(value) if type(value) is Decimal and _takes_decimal(place) else value


def canonical(value: Any, place: Place, typed: bool) -> Any:
    """Give equal numbers one spelling, and also the sets, times and UUIDs of a `typed` value."""
    if type(value) in (dict, list):
        value = _each(value, place, partial(canonical, typed=typed))
        is_set = typed and type(value) is list and _agreed(place, "array", "uniqueItems")
        return sorted(value, key=partial(write, sort=True)) if is_set else value
    if typed and type(value) is str and (form := _agreed(place, "string", "format")) in _SPELLINGS:
        with suppress(ValueError):
            return _SPELLINGS[form](value)
    if type(value) is float or (type(value) is str and _takes_decimal(place)):
        try:
            number = Decimal(str(value))
        except InvalidOperation:
            return value
    elif type(value) is Decimal:
        number = value
    else:
        return value
    if not number.is_finite() or abs(number.adjusted()) > 308:
        return value
    digits = f"{number:f}"
    return Decimal(digits.rstrip("0").removesuffix(".") if "." in digits else digits) or 0


def _agreed(place: Place, kind: str, keyword: str) -> Any:
    """A keyword's value, if every branch of this kind has the same."""
    said = [part.get(keyword) for part in place.whole.parts if part.get("type") == kind]
    return said[0] if said and said.count(said[0]) == len(said) else None


def gaps(value: Any, place: Place, depth: int = 0) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """Each object that leaves out a key with a default, that key, and the default.

    A gap that is filled before the next is asked for is then searched too.
    """
    if type(value) is list:
        layout = place.layout(value)
        for index, item in enumerate(value):
            yield from gaps(item, layout.item(index), depth)
    elif type(value) is dict and depth < 4:  # A default may hold its own type, without end.
        layout = place.layout(value)
        given = set(value)
        yield from ((value, k, default) for k, default in layout.defaults.items() if k not in given)
        for key, item in value.items():
            yield from gaps(item, layout.member(key) or _free(place), depth + (key not in given))
