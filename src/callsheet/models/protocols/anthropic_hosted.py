"""What Anthropic's hosted tools need of a history: their sandbox, and a result for each call."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from callsheet.jsontext import Json
from callsheet.messages import Message, Prompt, Reply
from callsheet.models.protocols.base import Target
from callsheet.models.protocols.turns import own_blocks

_HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")


def last_container(messages: Sequence[Message], target: Target) -> Json | None:
    """The latest sandbox. The reader keeps it as a reply's last block."""
    for message in reversed(messages):
        kept = own_blocks(message, target) if isinstance(message, Reply) else []
        if kept and (last := kept[-1]) and last["type"] == "container":
            return last
    return None


def id_if_alive(container: Json) -> str | None:
    with suppress(KeyError, TypeError, ValueError):
        if datetime.fromisoformat(container["expires_at"]) <= datetime.now(UTC):
            return None
    return container.get("id")


def has_open_call(messages: Sequence[Message], target: Target) -> bool:
    """Whether a hosted call has no result, so that later messages decide if it is sent."""
    waiting = set()
    for message in messages:
        for block in filter(None, own_blocks(message, target) if type(message) is Reply else ()):
            if block["type"] in _HOSTED_CALLS:
                waiting.add(block.get("id"))
            else:
                waiting.discard(block.get("tool_use_id"))
    return bool(waiting)


def blocks_to_send(messages: Sequence[Message], n: int, target: Target) -> list[Json | None]:
    """The blocks of the reply at `n`, without the hosted calls that will never get a result.

    A hosted call can be open at the end of a reply: after `pause_turn`, or beside a call of ours.
    The next reply then begins with its result. But if the user speaks first, or another vendor
    takes over, Anthropic refuses every request that still holds the open call.
    """
    reply = messages[n]
    assert isinstance(reply, Reply)
    return [
        block
        for block in own_blocks(reply, target)
        if block is None
        or not (
            block["type"] == "container"
            or (block["type"] in _HOSTED_CALLS and _is_abandoned(block, messages, n, target))
        )
    ]


def _is_abandoned(call: Json, messages: Sequence[Message], n: int, target: Target) -> bool:
    can_go_on = True
    for message in messages[n:]:
        if isinstance(message, Reply):
            blocks = own_blocks(message, target)
            if any(block and block.get("tool_use_id") == call.get("id") for block in blocks):
                return False
            can_go_on &= bool(blocks)
        elif isinstance(message, Prompt):
            can_go_on = False
    return not can_go_on
