"""Reading a Gemini reply. Each event of a stream has the shape of a whole one."""

import re
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder, encode

from callsheet.errors import ModelError
from callsheet.events import Sink
from callsheet.jsontext import Json
from callsheet.messages import Reply, ToolCall, Usage
from callsheet.models.faults import read_error, retold
from callsheet.models.protocols import turns
from callsheet.models.protocols.finishes import finish_of
from callsheet.models.protocols.reader import Reader

SIGNATURE = "thoughtSignature"


def gemini_error(status: int | None, body: bytes) -> ModelError:
    error = read_error(status, body)
    if delay := re.search(rb'"retryDelay":\s*"(\d{1,9}(\.\d+)?)s"', body):
        error.retry_after = float(delay[1])
    return error


class _Call(Struct, gc=False):
    id: str | None = None
    name: str | None = None
    args: Raw = turns.NULL


class _Part(Struct, gc=False, rename="camel"):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _Call | None = None


class _Content(Struct, gc=False):
    parts: list[Raw] | None = None


class _Grounding(Struct, gc=False, rename="camel"):
    web_search_queries: list[str] | None = None
    image_search_queries: list[str] | None = None
    retrieval_queries: list[str] | None = None
    grounding_chunks: list[Json] | None = None


class _Candidate(Struct, gc=False, rename="camel"):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    grounding_metadata: _Grounding | None = None


class _Feedback(Struct, gc=False, rename="camel"):
    block_reason: str | None = None


class _Usage(Struct, gc=False, rename="camel"):
    prompt_token_count: int | None = None
    cached_content_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None  # what Gemini's own tools gave it to read


class _Chunk(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    prompt_feedback: _Feedback | None = None
    usage_metadata: _Usage | None = None
    error: Any = None


_decode_chunk = Decoder(_Chunk).decode
_decode_part = Decoder(_Part).decode
_decode_level = Decoder(dict[str, Raw] | list[Raw]).decode
_SNAKE_CASE = re.compile(rb'"(finish_reason|function_call|block_reason|usage_metadata)"\s*:')


def _camel_case(raw: Raw) -> Any:
    """The SDK's own dumps have snake_case keys and nulls. The user's `args` stay as they are."""
    if bytes(raw).lstrip()[:1] not in (b"{", b"["):
        return raw
    if isinstance(level := _decode_level(raw), list):
        return [_camel_case(value) for value in level]
    return {
        re.sub(r"_(.)", lambda letter: letter[1].upper(), key): (
            value if key in ("args", "response") else _camel_case(value)
        )
        for key, value in level.items()
        if value != turns.NULL
    }


class GeminiReader(Reader):
    _queries: frozenset[str] = frozenset()
    _searches = _other_uses = 0

    def __init__(self, sink: Sink | None) -> None:
        super().__init__(sink)
        self._kept: list[Json | list[str] | None] = []  # A list is plain text, in pieces.
        self._calls: list[ToolCall] = []
        self._reason = self._why = ""
        self._usage = _Usage()

    def take_whole(self, body: bytes) -> None:
        self.take_event(encode(_camel_case(Raw(body))) if _SNAKE_CASE.search(body) else body)
        if not self._reason and not self._kept:
            raise gemini_error(None, body)
        self._reason = self._reason or "STOP"

    def take_event(self, data: bytes) -> None:
        chunk = _decode_chunk(data)
        if (usage := chunk.usage_metadata) and usage.prompt_token_count is not None:
            self._usage = usage
        if chunk.error:
            raise gemini_error(None, data)
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            self._reason = "PROHIBITED"
        if chunk.candidates and not (candidate := chunk.candidates[0]).index:
            for raw in (candidate.content and candidate.content.parts) or ():
                self._add(raw)
            if candidate.grounding_metadata:
                self._count_grounding(candidate.grounding_metadata, data)
            reason = candidate.finish_reason
            if reason and reason != "FINISH_REASON_UNSPECIFIED" and self._reason in ("", "STOP"):
                self._reason, self._why = reason, candidate.finish_message or ""

    def _count_grounding(self, grounding: _Grounding, event: bytes) -> None:
        """Google bills each distinct query from Gemini 3 on, and before that each prompt."""
        queries = (*(grounding.web_search_queries or ()), *(grounding.image_search_queries or ()))
        self._queries = self._queries.union(filter(None, queries))
        is_by_prompt = re.search(rb'"modelVersion":\s*"[^"]*gemini-[12]\b', event)
        self._searches = min(len(self._queries), 1) if is_by_prompt else len(self._queries)
        uses_maps = any(chunk.get("maps") for chunk in grounding.grounding_chunks or ())
        if uses_maps or grounding.retrieval_queries:
            self._other_uses = 1

    def _add(self, raw: Raw) -> None:
        part, kept = _decode_part(raw), self._kept
        if (call := part.function_call) is not None:
            state = {SIGNATURE: part.thought_signature} if part.thought_signature else None
            arguments = turns.text_of(call.args)
            self._calls.append(ToolCall(call.id or "", call.name or "", arguments, opaque=state))
            kept.append(None)
            return
        if part.thought:
            self.think(part.text)
        else:
            self.say(part.text)
        if part.thought_signature or part.text is None:
            fields = turns.present(turns.decode_object(raw))
            kept += [fields] if fields else []
        elif part.text and not part.thought:
            if kept and isinstance(last := kept[-1], list):
                last.append(part.text)
            else:
                kept.append([part.text])

    def reply(self) -> Reply | None:
        if not self._reason:
            return None
        try:
            finish = finish_of(self._reason, unknown_fails=True)
        except ModelError as error:
            raise retold(error, f"{error} {self._why!r:.300}") if self._why else error from None
        kept = [{"text": "".join(p)} if isinstance(p, list) else p for p in self._kept]
        text, reasoning = "".join(self.said), "".join(self.thought)
        return turns.turn(text, self._calls, reasoning, finish, self.usage(), kept)

    def has_output(self) -> bool:
        return bool(self._kept or self._calls or self.thought)

    def usage(self) -> Usage:
        usage = self._usage
        read = (usage.prompt_token_count or 0) + (usage.tool_use_prompt_token_count or 0)
        thought = usage.thoughts_token_count or 0
        written = (usage.candidates_token_count or 0) + thought
        cached = usage.cached_content_token_count or 0
        return Usage(read, written, cached, thought, 0, self._searches, 0, self._other_uses)
