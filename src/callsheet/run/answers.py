"""Checks the answer to an `Ask` against the schema that the journal keeps with the question."""

from callsheet.calls import Call
from callsheet.errors import UsageError
from callsheet.jsontext import Json, decode_exact
from callsheet.tools.results import MAX_RESULT_CHARS, render
from callsheet.tools.shape import Invalid, Parsed, Shape

YES = ("yes", "y", "ok", "true", "是", "是的", "对", "好", "好的", "确认", "可以")
NO = ("no", "n", "false", "否", "不", "不是", "不要", "不用", "不对")


def as_json(value: object) -> str:
    """A program's value as JSON text. It goes through a list so that text is quoted too."""
    return render([[value]], MAX_RESULT_CHARS)[0][2:-2]


def checked_answer(call: Call, value: object) -> object:
    """The answer as a JSON value of the question's type. It raises if the answer doesn't fit."""
    parsed = _check(call.schema, as_json(value))
    if isinstance(parsed, Invalid):
        raise UsageError(
            f"That does not answer call {call.id} ({call.name}), which still waits: "
            f"{parsed.message}"
        )
    return decode_exact(parsed.json)


def answer_in(message: str, pending: list[Call]) -> dict[str, object]:
    """The `results` with which a chat message answers the first question that waits.

    They are empty if no question waits, or if the whole message is no value of its type.
    """
    text = message.strip()
    if not text or not (call := next((one for one in pending if one.held == "ask"), None)):
        return {}
    word = text.lower().rstrip(".!。！")
    readings = [as_json(text)]
    if word in YES or word in NO:
        readings.append(as_json(word in YES))
    if _is_json(text):
        readings.append(text)
    for reading in readings:
        if isinstance(parsed := _check(call.schema, reading), Parsed):
            return {call.id: decode_exact(parsed.json)}
    return {}


def _check(schema: Json | None, text: str) -> Parsed | Invalid:
    return Shape.of(schema or {}).check(text)


def _is_json(text: str) -> bool:
    """Repairs are for models. A person's "not [1, 2] but the others" must not be read as [1, 2]."""
    try:
        decode_exact(text)
    except ValueError:
        return False
    return True
