"""Reading an Anthropic reply. A whole one is read as a stream whose blocks are all finished."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from callsheet.errors import ModelError
from callsheet.events import Sink
from callsheet.jsontext import Json
from callsheet.messages import Reply, ToolCall, Usage
from callsheet.models.faults import broken, read_error
from callsheet.models.protocols import turns
from callsheet.models.protocols.finishes import finish_of
from callsheet.models.protocols.reader import Reader


def anthropic_error(status: int | None, body: bytes) -> ModelError:
    error = read_error(status, body)
    error.retryable &= b"enforced_spend_limit_reached" not in body  # a 429 that won't pass
    return error


class _Block(Struct, gc=False):
    type: str
    id: str | None = None
    name: str | None = None
    input: Raw = turns.NULL
    caller: Json | None = None
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None


class _Delta(Struct, gc=False):
    text: str | None = None
    partial_json: str | None = None
    thinking: str | None = None
    signature: str | None = None
    citation: Json | None = None
    content: Any = None  # This and the next are the fields of a compaction block.
    encrypted_content: str | None = None
    stop_reason: str | None = None
    container: Json | None = None


class _Details(Struct, gc=False):
    thinking_tokens: int | None = None
    web_search_requests: int | None = None
    ephemeral_1h_input_tokens: int | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: _Details | None = None
    server_tool_use: _Details | None = None
    cache_creation: _Details | None = None


class _Message(Struct, gc=False):
    content: list[Raw] | None = None
    stop_reason: str | None = None
    container: Json | None = None
    usage: _Usage | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Raw = turns.NULL
    message: _Message | str | None = None
    usage: _Usage | None = None
    error: Any = None


_decode_block = Decoder(_Block).decode
_decode_message = Decoder(_Message).decode
_decode_event = Decoder(_Event).decode
_HOSTED_BLOCKS = ("server_tool_use", "compaction")  # A compaction's tokens are not in `usage`.


class _Draft:
    """A block, and the pieces of its one long field."""

    def __init__(self, raw: Raw) -> None:
        self.head = head = _decode_block(raw)
        self.fields = {} if head.type == "tool_use" else turns.decode_object(raw)
        self.input = turns.text_of(head.input)
        self.pieces = [head.text or head.thinking or ""]
        self.signature = [head.signature or ""]
        self.citations: list[Json] = []
        self.closed = False


class AnthropicReader(Reader):
    _has_hosted_blocks = False

    def __init__(self, sink: Sink | None) -> None:
        super().__init__(sink)
        self._drafts: list[_Draft] = []
        self._at: dict[int, _Draft] = {}
        self._reason = ""
        self._container: Json | None = None
        self._usage = _Usage()

    def take_whole(self, body: bytes) -> None:
        message = _decode_message(body)
        if message.error or message.content is None:
            raise anthropic_error(None, body)
        self._start(message)
        self.ended = True

    def take_event(self, data: bytes) -> None:
        event = _decode_event(data)
        kind, delta = event.type, event.delta
        if kind == "content_block_delta" and delta is not None:
            if (draft := self._at.get(event.index)) is None:
                raise broken("The stream went on with a block that it never started.")
            self._extend(draft, delta)
        elif kind == "content_block_start":
            self._at[event.index] = self._open(event.content_block)
        elif kind == "content_block_stop" and event.index in self._at:
            self._at[event.index].closed = True
        elif kind == "message_start" and isinstance(event.message, _Message):
            if self._drafts:  # A gateway's own retry. Joining the two could run a call twice.
                raise broken("The stream started a second reply.")
            self._start(event.message)
        elif kind == "message_delta":
            self._reason = (delta and delta.stop_reason) or self._reason
            self._container = (delta and delta.container) or self._container
            self._count(event.usage)
        elif kind == "message_stop":
            self.ended = True
        elif kind == "error" or event.error:
            raise anthropic_error(None, data)

    def _start(self, message: _Message) -> None:
        for raw in message.content or ():
            self._open(raw).closed = True
        self._reason, self._container = message.stop_reason or "", message.container
        self._count(message.usage)

    def _open(self, raw: Raw) -> _Draft:
        self._drafts.append(draft := _Draft(raw))
        self.say(draft.head.text if draft.head.type == "text" else None)
        self.think(draft.head.thinking)
        if draft.head.type in _HOSTED_BLOCKS:
            self._has_hosted_blocks = True
        return draft

    def _extend(self, draft: _Draft, delta: _Delta) -> None:
        if delta.text:
            draft.pieces.append(delta.text)
            self.say(delta.text)
        elif piece := delta.partial_json or delta.thinking:
            draft.pieces.append(piece)
            self.think(delta.thinking)
        elif delta.signature:
            draft.signature.append(delta.signature)
        elif delta.citation:
            draft.citations.append(delta.citation)
        elif draft.head.type == "compaction":
            draft.fields |= {"content": delta.content, "encrypted_content": delta.encrypted_content}

    def _count(self, usage: _Usage | None) -> None:
        for field in usage.__struct_fields__ if usage else ():
            if value := getattr(usage, field):
                setattr(self._usage, field, value)

    def reply(self) -> Reply | None:
        # A gateway may send message_stop after a stream that broke in the middle of a block.
        if not (self._reason or (self.ended and all(draft.closed for draft in self._drafts))):
            return None
        finish = finish_of(self._reason)
        texts, thoughts, calls = [], [], []
        kept: list[Json | None] = []
        for draft in self._drafts:
            head, body = draft.head, "".join(draft.pieces)
            block = turns.present(draft.fields)
            if head.type == "tool_use":
                # The start event's `input` is a placeholder, which must not pass for arguments.
                call = ToolCall(head.id or "", head.name or "", body or draft.input)
                call.cut, call.opaque = not draft.closed, head.caller and {"caller": head.caller}
                calls.append(call)
                kept.append(None)
                continue
            if head.type == "text":
                texts.append(body)
                block["text"] = body
                if draft.citations:
                    block["citations"] = draft.citations
            elif head.type == "thinking":
                thoughts.append(body)
                block |= {"thinking": body, "signature": "".join(draft.signature)}
            elif body:  # a tool that the server ran
                block["input"] = turns.as_object(body, exact=False)
            kept.append(block)
        if self._container:  # This is no block, but later requests must name it.
            kept.append(turns.present(self._container) | {"type": "container"})
        reasoning = "\n\n".join(filter(None, thoughts))
        return turns.turn("".join(texts), calls, reasoning, finish, self.usage(), kept)

    def has_output(self) -> bool:
        return bool(self._drafts)

    def usage(self) -> Usage:
        usage = self._usage
        cached, stored = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        read = (usage.input_tokens or 0) + cached + stored
        thought = (usage.output_tokens_details or _Details()).thinking_tokens or 0
        searches = (usage.server_tool_use or _Details()).web_search_requests or 0
        others = self._other_hosted_uses() if self._has_hosted_blocks else 0
        for_an_hour = (usage.cache_creation or _Details()).ephemeral_1h_input_tokens or 0
        written = usage.output_tokens or 0
        return Usage(read, written, cached, thought, stored, searches, 0, others, for_an_hour)

    def _other_hosted_uses(self) -> int:
        """The billed uses that `usage` leaves out. It counts only the searches."""
        from callsheet.models.hosted import fees_of

        heads = [draft.head for draft in self._drafts if draft.head.type in _HOSTED_BLOCKS]
        names = [head.name or head.type for head in heads]
        if "web_search" in names or "web_fetch" in names:  # The code that sifts results is free.
            names = [name for name in names if not name.endswith("code_execution")]
        return fees_of(names).other_hosted_uses
