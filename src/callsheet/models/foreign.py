"""Reads a response that the user's own client fetched, in whichever protocol it is."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import MsgspecError
from msgspec.structs import replace

from callsheet.errors import UsageError
from callsheet.events import Sink
from callsheet.jsontext import encode_for_wire
from callsheet.messages import Declarations, Message, Reply, Request
from callsheet.models.leaks import recovering_leaks
from callsheet.models.protocols import speaker
from callsheet.models.protocols.base import Protocol, Target
from callsheet.models.vendors import vendor_of

MARKS = {  # A field that only that protocol's responses have.
    "choices": "openai-chat",
    "candidates": "gemini",
    "promptFeedback": "gemini",
    "prompt_feedback": "gemini",
    "stop_reason": "anthropic",
    "output": "openai-responses",
}


async def read_response(
    response: Any, tools: Declarations, history: Sequence[Message]
) -> tuple[Protocol, Target, Reply]:
    """The reply in an SDK's object, a dict or a `Reply`, and how to write messages after it."""
    if isinstance(response, Reply):
        wire, target = speaker("openai-chat")
        vendor = vendor_of(response.model)
        if vendor and vendor.protocol == "openai-chat":
            target = Target(vendor)
        return wire, target, replace(response, calls=[replace(call) for call in response.calls])
    if hasattr(response, "model_dump"):
        response = response.model_dump(mode="json", by_alias=True, exclude_unset=True)
    marks = [MARKS[key] for key in MARKS if isinstance(response, Mapping) and key in response]
    if not marks:
        raise UsageError(
            "answer() takes a whole response, as the client returned it and not streamed. "
            "A message alone doesn't say whether it was cut short."
        )
    wire, target = speaker(marks[0])

    async def read(request: Request, sink: Sink | None) -> Reply:
        try:
            return wire.read(encode_for_wire(response))
        except (MsgspecError, TypeError) as error:
            raise UsageError(f"That is not a response of {marks[0]}: {error}") from None

    send = recovering_leaks(read) if marks[0] == "openai-chat" else read
    reply = await send(Request(history, tools=tools), None)
    reply.model = f"{marks[0]}:"
    return wire, target, reply
