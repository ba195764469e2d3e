"""A run as a Chat Completions reply, whole or streamed.

A call that we ran is never sent as `tool_calls`, since clients would run it again. The run is
reported in an extra field, `callsheet`.
"""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from callsheet.events import CallEvent, ReasoningEvent, ResetEvent, TextEvent
from callsheet.jsontext import Json, encode_for_wire
from callsheet.run import Run
from callsheet.server import client_calls, problems
from callsheet.server.chat.transcript import Transcript
from callsheet.server.exchange import Exchange, notice
from callsheet.server.problems import Problem
from callsheet.server.sse import data_frame
from callsheet.server.visit import Visit

# aiohttp, with which Open WebUI reads a stream, gives up on a line of more than 128 KB.
PIECE_CHARS = 8000
REPORT_BYTES = 60_000


class Completion:
    """The reply to one request."""

    def __init__(self, visit: Visit, exchange: Exchange) -> None:
        handle, model = exchange.handle, exchange.model
        self._visit, self._handle, self._spent = visit, handle, exchange.spent
        opened = handle.run.opened
        self._replies_told = exchange.before.state.replies if exchange.before else None
        self._typed = opened.output is not None
        self._head = {"id": f"chatcmpl-{handle.id}", "created": int(opened.at), "model": model}
        self._role: Json = {"role": "assistant"}  # for the first chunk

    async def whole(self) -> Json:
        run = await self._visit.outcome(self._handle)
        calls = _tool_calls(run)
        content = "\n\n".join(filter(None, (self._said(run), notice(self._visit, run))))
        message = self._role | {"content": content or None, "refusal": None}
        if calls:
            message["tool_calls"] = calls
        choice = {"index": 0, "message": message, "finish_reason": _finish(calls), "logprobs": None}
        body = {"object": "chat.completion", "choices": [choice], "usage": self._usage(run)}
        return self._head | body | {"callsheet": self._visit.describe(run)}

    async def chunks(self, with_usage: bool) -> AsyncIterator[bytes]:
        """Nothing is sent before the first text, so that an early failure has its own status."""
        self._head["object"] = "chat.completion.chunk"
        transcript = Transcript()
        try:
            async for event in self._handle:
                # A typed answer may yet be corrected, so it is sent only once it has passed.
                if isinstance(event, TextEvent) and not self._typed:
                    if text := transcript.add(event.text):
                        yield self._text("content", text)
                elif isinstance(event, ReasoningEvent) and not transcript.retelling:
                    yield self._text("reasoning_content", event.text)
                elif isinstance(event, ResetEvent):
                    transcript.reset()
                elif isinstance(event, CallEvent):
                    transcript.end_round()
        except Exception as error:
            raise problems.interrupted(self._handle.id, error) from None
        run = await self._visit.outcome(self._handle)
        if text := self._rest(run, transcript) + transcript.paragraph(notice(self._visit, run)):
            yield self._text("content", text)
        calls = _tool_calls(run)
        for index, call in enumerate(calls):
            for delta in _call_deltas(call):
                yield self._chunk({"tool_calls": [{"index": index} | delta]})
        yield self._chunk({}, _finish(calls), callsheet=_shortened(self._visit.describe(run)))
        if with_usage:
            yield data_frame(self._head | {"choices": [], "usage": self._usage(run)})
        yield b"data: [DONE]\n\n"

    def _rest(self, run: Run[Any], transcript: Transcript) -> str:
        """What the events have not told."""
        if not transcript.stands and not run.state.corrections:
            message = (
                "The model's reply broke off, and its second attempt began differently from the "
                f"text that was sent. The whole answer is at {self._visit.link(run.id)}"
            )
            raise Problem(424, "interrupted", message, run=run.as_dict())
        untold = transcript.empty or not transcript.stands
        return transcript.paragraph(self._said(run)) if untold else ""

    def _said(self, run: Run[Any]) -> str:
        asks_again = any(call.held == "ask" for call in run.pending)
        if asks_again and run.state.replies == self._replies_told:
            return ""  # The text came with the reply's first question.
        if not self._typed:
            return run.text
        return encode_for_wire(run.as_dict()["answer"]).decode() if run.status == "done" else ""

    def _usage(self, run: Run[Any]) -> Json:
        now, spent = run.usage, self._spent
        cached = now.cached_tokens - spent.cached_tokens
        reasoning = now.reasoning_tokens - spent.reasoning_tokens
        return {
            "prompt_tokens": now.input_tokens - spent.input_tokens,
            "completion_tokens": now.output_tokens - spent.output_tokens,
            "total_tokens": now.total_tokens - spent.total_tokens,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }

    def _text(self, field: str, text: str) -> bytes:
        if len(text) <= PIECE_CHARS:
            return self._chunk({field: text})
        return b"".join(self._chunk({field: piece}) for piece in _pieces(text))

    def _chunk(self, delta: Json, finish: str | None = None, **extra: Json) -> bytes:
        choice = {"index": 0, "delta": self._role | delta, "finish_reason": finish}
        self._role = {}
        return data_frame({**self._head, "choices": [choice], **extra})


def _tool_calls(run: Run[Any]) -> list[Json]:
    return [
        {
            "id": client_calls.issued_id(run, call),
            "type": "function",
            "function": {"name": call.name, "arguments": call.json},
        }
        for call in client_calls.outgoing(run)
    ]


def _call_deltas(call: Json) -> Iterator[Json]:
    first, *rest = _pieces(call["function"]["arguments"])
    yield call | {"function": call["function"] | {"arguments": first}}
    for piece in rest:
        yield {"function": {"arguments": piece}}


def _pieces(text: str) -> list[str]:
    return [text[start : start + PIECE_CHARS] for start in range(0, len(text), PIECE_CHARS)]


def _shortened(report: Json) -> Json:
    """The run's report, without its long fields if it would make the line too long."""
    if len(encode_for_wire(report)) <= REPORT_BYTES:
        return report
    fitting = {k: v for k, v in report.items() if len(encode_for_wire(v)) <= REPORT_BYTES // 4}
    return fitting | {"left_out": sorted(report.keys() - fitting.keys())}


def _finish(calls: list[Json]) -> str:
    return "tool_calls" if calls else "stop"
