"""The two waits that a user's tool can return: for the user's answer, and for a job's result."""

import math
from typing import Any

from callsheet.calls import Wait
from callsheet.errors import ToolError, UsageError
from callsheet.tools.tool import Tool

DAY = 86_400


class Ask(Wait):
    """Ask the run's owner a question. Their answer becomes the call's result.

    Returning it says that the tool changed nothing. `type` is a Python type or a JSON Schema.
    """

    def __init__(self, question: str, type: Any = str, *, expires: float | None = None) -> None:
        if not isinstance(question, str) or not question.strip():
            raise UsageError(f"Ask takes a question as text, not {question!r:.60}.")
        from callsheet.tools.answer_types import schema_of

        super().__init__("ask", question, None, _seconds(expires), schema_of(type))


class Later(Wait):
    """The tool has started a job, whose result will come through `agent.complete(ctx.key, ...)`.

    If none has come after `expires` seconds, the call's outcome is unknown.
    """

    def __init__(self, why: str = "", *, expires: float | None = DAY) -> None:
        if not isinstance(why, str):
            raise UsageError(f"Later takes text for people, and expires= by name, not {why!r:.60}.")
        super().__init__("later", why or "Its job is under way.", None, _seconds(expires))


def _seconds(expires: float | None) -> float | None:
    if expires is not None and not (type(expires) in (int, float) and 0 < expires < math.inf):
        raise UsageError(f"expires must be a number of seconds above 0, not {expires!r:.60}.")
    return expires


def _ask_user(question: str) -> Ask:
    """Ask the user for something that you need and can't look up, and get their answer.

    Args:
        question: One short question, in the user's language.
    """
    if not question.strip():
        raise ToolError("The question is empty. Send the words that the user should read.")
    return Ask(question)


ask_user = Tool(_ask_user, "ask_user", read_only=True)
"""A ready tool with which the model asks the user a question of its own, in text."""
ask_user.guarded = "never"
