"""Reading a Chat Completions reply. A whole reply is read as a stream of one chunk."""

import json
import re
from decimal import Decimal
from typing import Any

from msgspec import DecodeError, Raw, Struct
from msgspec.json import Decoder

from callsheet.events import Sink, SketchEvent
from callsheet.jsontext import Json
from callsheet.messages import Reply, Usage
from callsheet.models.faults import BadCall, broken, read_error
from callsheet.models.prices import billed_by_provider
from callsheet.models.protocols.chat_calls import Calls, Fragment, Function, arguments_of
from callsheet.models.protocols.finishes import finish_of
from callsheet.models.protocols.reader import Reader
from callsheet.models.streaming import answer_tool


class _Thought(Struct, gc=False):
    text: str | None = None


class _Part(Struct, gc=False):
    text: str | None = None
    thinking: list[_Thought] | str | None = None


class _Delta(Struct, gc=False):
    content: str | list[_Part] | None = None
    tool_calls: list[Fragment] | None = None
    function_call: Function | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    extra_content: Any = None


class _Logprobs(Struct, gc=False):
    content: list[Json] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    error: Any = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    cached_tokens: int | None = None  # Kimi


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Raw = Raw()  # decoded apart, so that a malformed count can't spoil the reply
    error: Any = None
    message: Any = None  # Some servers don't wrap their errors.
    detail: Any = None


_decode_chunk = Decoder(_Chunk, strict=False).decode
_decode_usage = Decoder(_Usage, strict=False).decode
_KEEP_ALIVE = rb"(?i)|ping|keep-alive|null|\d{4}-\d\d-\d\d[ T][\d:.+Z]+"
_NO_DETAILS, _NO_USAGE = _Details(), Usage()


class ChatReader(Reader):
    def __init__(self, sink: Sink | None, min_confidence: float | None = None) -> None:
        super().__init__(sink)
        self._min_confidence = min_confidence
        self._refusal: list[str] = []
        self._echo: Json = {}  # Fields to send back. Those of reasoning text are filled in last.
        self._details: list[Json] = []
        self._tokens: list[Json] = []
        self._calls = Calls()
        self._reasons = ""  # each finish reason that came, after a space
        self._settled = False  # a finish reason came, and no call went on after it
        self._usage = b""  # the JSON of the latest counts
        self._streamed = True
        self._sketched = 0  # how many pieces of an answer that is given as a call were passed on

    def take_whole(self, body: bytes) -> None:
        self._streamed = False
        self.take_event(body)
        self.ended = True

    def take_word(self, word: bytes) -> None:
        if word == b"[DONE]":
            self.ended = True
        elif not re.fullmatch(_KEEP_ALIVE, word):
            super().take_word(word)

    def take_event(self, data: bytes) -> None:
        chunk, whole = _decode_chunk(data), not self._streamed
        if chunk.usage and len(chunk.usage) > len("null"):
            self._usage = bytes(chunk.usage)
        failed = chunk.error and not _is_blank(chunk.error)
        if failed or (not chunk.choices and (chunk.message or chunk.detail)):
            raise read_error(None, data)
        if not chunk.choices:
            if whole:
                raise broken(f"The reply has no choices: {data[:300].decode(errors='replace')}")
            return
        choice = chunk.choices[0]
        if choice.error:
            raise read_error(None, json.dumps({"error": choice.error}).encode())
        delta = choice.delta
        # In a stream, `message` may be a summary of the deltas that came before.
        if whole or (delta is None and not self.said and not self._calls):
            delta, whole = choice.message or delta, True
        if delta is not None:
            self._add(delta, whole)
        if choice.logprobs is not None and choice.logprobs.content:
            self._tokens += filter(_is_token, choice.logprobs.content)
        if choice.finish_reason:
            self._settled = True
            for reason in (choice.finish_reason, choice.native_finish_reason):
                if reason and (word := " " + reason.lower()) not in self._reasons:
                    self._reasons = (self._reasons + word)[:200]

    def _add(self, delta: _Delta, whole: bool) -> None:
        if delta.reasoning_content is not None:
            self._echo["reasoning_content"] = None
        if delta.reasoning:
            self._echo["reasoning"] = None
        if thought := delta.reasoning_content or delta.reasoning:
            self.think(thought)
        if content := delta.content:
            if isinstance(content, str):
                self.say(content)
            else:
                self._add_parts(content)
        if delta.tool_calls:
            for fragment in delta.tool_calls:
                self._settled &= not self._calls.add(fragment, whole)
            if name := answer_tool.get():
                self._sketch(self._calls.arguments_so_far(name))
        elif (legacy := delta.function_call) and (legacy.name or arguments_of(legacy)):
            self._settled &= not self._calls.add(Fragment(0, None, legacy), whole)
        if delta.refusal:
            self._refusal.append(delta.refusal)
        if delta.reasoning_details:
            self._details += delta.reasoning_details
        if delta.extra_content is not None:
            self._echo["extra_content"] = delta.extra_content

    def _sketch(self, pieces: list[str]) -> None:
        if len(pieces) > self._sketched:
            if not self._sketched:
                self.sink(SketchEvent(""))
            self.sink(SketchEvent("".join(pieces[self._sketched :])))
            self._sketched = len(pieces)

    def _add_parts(self, parts: list[_Part]) -> None:
        for part in parts:
            if isinstance(thinking := part.thinking, list):
                thinking = "".join(inner.text or "" for inner in thinking)
            self.think(thinking)
            self.say(part.text)

    def reply(self) -> Reply | None:
        if not (self._settled or self.ended):
            return None
        if "malformed_function_call" in self._reasons:
            raise BadCall("The provider could not read the model's call.", "output", retryable=True)
        finish = "refused" if self._refusal else finish_of(self._reasons)
        calls = [] if finish == "refused" else self._calls.finish(cut=finish == "cut")
        # A proxy may add [DONE] to a stream that broke. Half-sent arguments then fail to parse, but
        # a call whose arguments never began would look like a whole call that takes none.
        unproven = self._streamed and not self._settled and not self._usage
        for call in calls:
            call.cut |= unproven and not call.raw
        reasoning = "".join(self.thought)
        echo: Json = {}
        for name, value in self._echo.items():
            echo[name] = reasoning if value is None else value
        if self._details:
            echo["reasoning_details"] = _merged(self._details) if self._streamed else self._details
        if self._min_confidence is not None and self._tokens:
            from callsheet.models.confidence import doubt

            echo["logprobs"] = self._tokens  # The route takes them out, for calls in the text.
            if calls:
                doubt(calls, self._tokens, self._min_confidence)
        text = "".join(self.said or self._refusal)
        return Reply(text, calls, reasoning, finish, _usage(self._usage), opaque=echo or None)

    def has_output(self) -> bool:
        return bool(self.said or self.thought or self._calls)

    def usage(self) -> Usage:
        return _usage(self._usage)

    def cost(self) -> Decimal | None:
        if b'"cost' not in self._usage:
            return None
        try:
            return billed_by_provider(json.loads(self._usage))
        except (ValueError, RecursionError):  # A malformed figure doesn't spoil the reply either.
            return None


def _is_blank(error: Any) -> bool:
    """Whether an error says nothing. Some gateways put `{"code": 0}` in every reply."""
    return isinstance(error, dict) and not any(error.values())


def _is_token(entry: Json) -> bool:
    return isinstance(entry.get("token"), str) and isinstance(entry.get("logprob"), int | float)


def _merged(pieces: list[Json]) -> list[Json]:
    """Join OpenRouter's streamed pieces of one reasoning block. Encrypted blocks come whole."""
    blocks: list[tuple[Json, list[str]]] = []
    for piece in pieces:
        block = blocks[-1][0] if blocks else {}
        same = all(piece.get(key) == block.get(key) for key in ("type", "index"))
        if not blocks or not same or "data" in piece or block.get("signature"):
            blocks.append((dict(piece), []))
        else:
            block.update({key: value for key, value in piece.items() if value})
        if isinstance(text := piece.get(_text_field(piece)), str):
            blocks[-1][1].append(text)
    for block, texts in blocks:
        if texts:
            block[_text_field(block)] = "".join(texts)
    return [block for block, _ in blocks]


def _text_field(block: Json) -> str:
    return "summary" if block.get("type") == "reasoning.summary" else "text"


def _usage(counts: bytes) -> Usage:
    try:
        usage = _decode_usage(counts)
    except DecodeError:
        return _NO_USAGE
    prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens or 0
    cache = usage.prompt_tokens_details or _NO_DETAILS
    return Usage(
        prompt,
        # xAI and Gemini count reasoning in the total, but not in the completion.
        max(completion, (usage.total_tokens or 0) - prompt),
        cache.cached_tokens or usage.prompt_cache_hit_tokens or usage.cached_tokens or 0,
        (usage.completion_tokens_details or _NO_DETAILS).reasoning_tokens or 0,
        cache.cache_write_tokens or 0,
    )
