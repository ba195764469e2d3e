"""What Responses, Anthropic and Gemini share: a turn is a list of blocks, and order matters.

`Reply.opaque` is that list as it came, with None in the place of each call. Calls always go back
from `Reply.calls`, as checked, so a raw turn can never bring back one that was mended or dropped.
"""

import base64
import hashlib
import re
from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_to_bytes

from msgspec import DecodeError, Raw
from msgspec.json import Decoder

from callsheet.events import ReasoningEvent, ResetEvent, Sink, TextEvent
from callsheet.jsontext import Json
from callsheet.messages import Finish, Image, Message, Prompt, Reply, Request, ToolCall, Usage
from callsheet.models.faults import broken
from callsheet.models.protocols.base import StreamReader, Target
from callsheet.models.protocols.surrogates import Halves

BLANK = "(empty)"  # Anthropic and Gemini refuse a message with no text.
NULL = Raw(b"null")
decode_object = Decoder(Json).decode
_check_object = Decoder(dict[str, Raw]).decode
_LEGAL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class TurnReader(StreamReader):
    """Reads a turn, whole or streamed. Anything malformed becomes a retryable ModelError."""

    def __init__(self, sink: Sink | None = None) -> None:
        self._sink = sink
        self._said: list[str] = []
        self._halves = Halves()

    @abstractmethod
    def take_whole(self, body: bytes) -> None: ...

    @abstractmethod
    def take_event(self, data: bytes) -> None: ...

    @abstractmethod
    def reply(self) -> Reply | None:
        """None if the turn never finished."""

    def whole(self, body: bytes) -> Reply:
        self._take(self.take_whole, body)
        return self.finish()

    def feed(self, data: bytes) -> None:
        # Gateways add Chat Completions' end marker, which says nothing about the turn.
        if not self.ended and (data[:1] == b"{" or data.strip() not in (b"", b"[DONE]", b"ping")):
            self._take(self.take_event, data)

    def _take(self, take: Callable[[bytes], None], data: bytes) -> None:
        try:
            take(self._halves.mend(data))
        except (DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise broken(f"The reply is not readable: {error}") from None

    def finish(self) -> Reply:
        if (reply := self.reply()) is None:
            raise broken("The model's reply ended before it was finished.")
        for call in reply.calls:
            call.cut |= self._halves.may_have_changed(call.raw)
        # What was shown must add up to the text, also if a part was held back or had no deltas.
        if self._sink is not None and (said := "".join(self._said)) != reply.text:
            if not reply.text.startswith(said):
                self._sink(ResetEvent())
                said = ""
            self.say(reply.text[len(said) :])
        return reply

    def say(self, text: str | None) -> None:
        if text:
            self._said.append(text)
            if self._sink is not None:
                self._sink(TextEvent(text))

    def think(self, text: str | None) -> None:
        if text and self._sink is not None:
            self._sink(ReasoningEvent(text))


def turn(
    text: str, calls: list[ToolCall], reasoning: str, finish: Finish, usage: Usage, kept: list[Any]
) -> Reply:
    if finish == "refused":
        calls, kept = [], []
    elif finish == "cut" and calls:
        calls[-1].cut = True
    return Reply(text, calls, reasoning, finish, usage, opaque=kept or None)


def present(fields: Json) -> Json:
    """An SDK's dump has nulls where the wire had nothing, and providers refuse them."""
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
    """With `exact`, for a request that we encode ourselves. Otherwise plain values."""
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


def framed(request: Request, target: Target) -> tuple[Sequence[Message], int]:
    """The history and its `stale`, made to start and end with the user: a client's may not."""
    messages, stale = request.messages, request.stale
    if not messages or isinstance(messages[0], Reply):
        messages, stale = [Prompt(BLANK), *messages], stale + 1
    if isinstance(last := messages[-1], Reply) and not (
        last.finish == "paused" and target.wrote(last)
    ):
        messages = [*messages, Prompt("Continue.")]
    return messages, stale


def inline(image: Image) -> tuple[str, str] | None:
    """The media type and base64 of a `data:` URL."""
    if not image.url.startswith("data:"):
        return None
    header, _, data = image.url[5:].partition(",")
    if not header.endswith(";base64"):
        data = base64.b64encode(unquote_to_bytes(data.encode(errors="replace"))).decode()
    return header.partition(";")[0].lower().replace("/jpg", "/jpeg"), data
