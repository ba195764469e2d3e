"""Checks the answer to an `Ask` by its stored schema, or by its type if that has validators."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, time
from functools import partial

from callsheet.calls import Call
from callsheet.errors import UsageError
from callsheet.jsontext import Json, decode_exact
from callsheet.tools.checks.schema import load
from callsheet.tools.results import MAX_RESULT_CHARS, render
from callsheet.tools.shape import Invalid, Parsed, Shape

YES = ("yes", "y", "ok", "true", "是", "是的", "对", "好", "好的", "确认", "可以")
NO = ("no", "n", "false", "否", "不", "不是", "不要", "不用", "不对")
HALF_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # Chinese keyboards type "７".


def _is_like(pattern: str, parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text.upper())
    except ValueError:
        return False
    return re.match(pattern, text) is not None


# JSON Schema wants seconds and an offset, which neither people nor Python's own types need.
FORMATS = {
    "date-time": partial(_is_like, r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d", datetime.fromisoformat),
    "time": partial(_is_like, r"\d\d:\d\d", time.fromisoformat),
}


class Words(str):
    """An answer as a person typed it, such as `yes` or `[1, 2]`. It is read as the type allows."""


def as_json(value: object) -> str:
    """A program's value as JSON text. It goes through a list so that text is quoted too."""
    return render([[value]], MAX_RESULT_CHARS)[0][2:-2]


def checked_answer(call: Call, value: object) -> object:
    """The answer as a JSON value of the question's type. It raises if the answer doesn't fit."""
    if isinstance(parsed := _read(call.schema, value), Invalid):
        raise UsageError(
            f"That does not answer call {call.id} ({call.name}), which still waits: "
            f"{parsed.message}"
        )
    return decode_exact(parsed.json)


def answer_in(message: str, pending: list[Call]) -> dict[str, object]:
    """The `results` with which a chat message answers the first question that waits.

    They are empty if no question waits, or if the whole message is no value of its type.
    """
    call = next((one for one in pending if one.held == "ask"), None)
    words = Words(message)
    with suppress(UsageError):  # This process lacks the type, so the model gets the message.
        if call and isinstance(_read(call.schema, words), Parsed):
            return {call.id: words}
    return {}


def _read(schema: Json | None, value: object) -> Parsed | Invalid:
    """The first reading that fits, or else what is wrong with the last."""
    from callsheet.tools.answer_types import type_of

    kind = type_of(schema or {})
    shape = Shape(load(schema or {}), formats=FORMATS) if kind is None else Shape.of(kind)
    parsed: Parsed | Invalid = Invalid("The answer is empty.")
    for reading in _readings(value.strip()) if isinstance(value, Words) else [as_json(value)]:
        if isinstance(parsed := shape.check(reading), Parsed):
            return parsed if kind is None else Parsed(shape.validated(parsed), parsed.value)
    return parsed


def _readings(text: str) -> list[str]:
    bare = text.translate(HALF_WIDTH).rstrip(".!。")
    word = bare.lower()
    readings = [as_json(one) for one in dict.fromkeys((text, bare)) if one]
    if word in YES or word in NO:
        readings.append(as_json(word in YES))
    if _is_json(text):
        readings.append(text)
    return readings


def _is_json(text: str) -> bool:
    """Whether the text is valid JSON as it stands.

    A person's words are never repaired, or "not [1, 2] but the others" might be read as [1, 2].
    """
    try:
        decode_exact(text)
    except ValueError:
        return False
    return True
