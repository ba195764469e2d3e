"""What Responses, Anthropic and Gemini share: a turn is a list of blocks, and order matters.

`Reply.opaque` is that list as it came, with None in the place of each call. Calls always go back
from `Reply.calls`, as checked, so a raw turn can never bring back one that was mended or dropped.
"""

import base64
import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_to_bytes

from msgspec import DecodeError, Raw
from msgspec.json import Decoder
from msgspec.structs import replace

from callsheet.jsontext import Json
from callsheet.messages import Finish, Image, Prompt, Reply, Request, ToolCall, Usage
from callsheet.models.protocols.base import Target

BLANK = "(empty)"  # Anthropic and Gemini refuse a message with no text.
NULL = Raw(b"null")
decode_object = Decoder(Json).decode
_check_object = Decoder(dict[str, Raw]).decode
_LEGAL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


def turn(
    text: str, calls: list[ToolCall], reasoning: str, finish: Finish, usage: Usage, kept: list[Any]
) -> Reply:
    if finish == "refused":
        calls, kept = [], []
    elif finish == "cut" and calls:
        calls[-1].cut = True
    return Reply(text, calls, reasoning, finish, usage, opaque=kept or None)


def present(fields: Json) -> Json:
    """The fields that are not null. An SDK's dump adds nulls, and providers refuse them."""
    return {name: value for name, value in fields.items() if value is not None}


def text_of(raw: Raw) -> str:
    """Arguments that came as a JSON value, digit for digit and key for key."""
    return "" if raw == NULL else str(raw, "utf-8")


def own_blocks(reply: Reply, target: Target) -> list[Json | None]:
    return reply.opaque if isinstance(reply.opaque, list) and target.wrote(reply) else []


def lay_out(
    reply: Reply, kept: list[Json | None], words: Callable[[Json], str | None], text: Json
) -> Iterator[Json | ToolCall]:
    """The kept blocks, with the reply's calls in their places.

    `words` gives a block's part of the answer. If those are no longer the reply's text, the block
    `text` stands for them all.
    """
    if "".join([words(block) or "" for block in kept if block is not None]) != reply.text:
        kept = [block for block in kept if block is None or words(block) is None]
        if reply.text.strip():
            kept.insert(kept.index(None) if None in kept else len(kept), text)
    calls = iter(reply.calls)
    for block in kept:
        if (placed := next(calls, None) if block is None else block) is not None:
            yield placed
    yield from calls


def as_object(arguments: str, exact: bool) -> Raw | Json:
    """A call's arguments as an object: their exact text with `exact`, or else plain values."""
    data = arguments.encode(errors="replace")
    with suppress(DecodeError, RecursionError):
        if not exact:
            return decode_object(data)
        _check_object(data)
        return Raw(data)
    return {}


class Ids:
    """Legal, unique call ids. Each depends only on what came before, so a prefix never changes."""

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._open: defaultdict[str, deque[str]] = defaultdict(deque)

    def of_call(self, wire_id: str) -> str:
        legal = wire_id
        while legal in self._used or not _LEGAL_ID.fullmatch(legal):
            seed = f"{legal} {len(self._used)}".encode(errors="replace")
            legal = f"call_{hashlib.sha256(seed).hexdigest()[:16]}"
        self._used.add(legal)
        self._open[wire_id].append(legal)
        return legal

    def of_result(self, wire_id: str) -> str:
        return waiting.popleft() if (waiting := self._open[wire_id]) else wire_id


def framed(request: Request, target: Target) -> Request:
    """The request with its history padded to start and end with the user."""
    messages, stale = request.messages, request.stale
    if not messages or isinstance(messages[0], Reply):
        messages, stale = [Prompt(BLANK), *messages], stale + 1
    if isinstance(last := messages[-1], Reply) and not (
        last.finish == "paused" and target.wrote(last)
    ):
        messages = [*messages, Prompt("Continue.")]
    return replace(request, messages=messages, stale=stale)


def inline(image: Image) -> tuple[str, str] | None:
    """The media type and base64 of a `data:` URL."""
    if not image.url.startswith("data:"):
        return None
    header, _, data = image.url[5:].partition(",")
    if not header.endswith(";base64"):
        data = base64.b64encode(unquote_to_bytes(data.encode(errors="replace"))).decode()
    return header.partition(";")[0].lower().replace("/jpg", "/jpeg"), data
