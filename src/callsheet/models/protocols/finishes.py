"""What a finish reason means. One table serves every protocol, since gateways pass on the reasons
of the vendor behind them, as in `content_filter: PROHIBITED_CONTENT`.
"""

import re

from callsheet.errors import ModelError
from callsheet.messages import Finish

_USUAL = {"", "stop", "tool_calls", "end_turn", "tool_use", "stop tool_calls"}
_BLOCKED = (
    r"content_filter|sensitive|refusal|guardrail|moderat|policy"
    r"|safety|recitation|blocklist|prohibited|spii|armor|language|escalation|pup_"  # Gemini
)
_MODEL_FAILED = (
    r"schema_enforcement_failed"  # Anthropic
    r"|repetition"  # vLLM stops a model that is looping.
    r"|malformed|unexpected_tool_call|too_many_tool_calls|missing_thought_signature"  # Gemini
)
_SERVER_FAILED = (
    r"error|fail|abort|cancel|interrupt|time_?out"
    r"|insufficient_system_resource"  # DeepSeek
    r"|(\b|_)other\b|no_image"  # Gemini
)
_CUT = r"length|max_(output_)?tokens|context_window|continuation|incomplete"
_PAUSED = r"pause_turn|compaction"


def finish_of(reason: str, *, unknown_fails: bool = False) -> Finish:
    """How a reply ended. One that was broken off raises a ModelError, so it is asked for again.

    `reason` may be several, joined by spaces, and the gravest counts. Compatible servers have many
    words for a normal end, such as `eos`, so an unknown one is a stop unless `unknown_fails`.
    """
    words = reason[:200].strip().lower()
    if words in _USUAL:
        return "stop"
    if re.search(_BLOCKED, words):
        return "refused"
    message = f"The provider gave up on the reply, with the reason {reason.strip()!r:.200}."
    if re.search(_MODEL_FAILED, words):
        raise ModelError(message, "output", retryable=True)
    if not re.search(_SERVER_FAILED, words):
        if re.search(_CUT, words):
            return "cut"
        if re.search(_PAUSED, words):
            return "paused"
        if not unknown_fails:
            return "stop"
    raise ModelError(message, retryable=True)


def is_block(reason: str) -> bool:
    return bool(re.search(_BLOCKED, reason[:200].lower()))
