"""A run as a Chat Completions reply, whole or streamed.

A call that we ran is never sent as `tool_calls`, since clients would run it again. The run is
reported in an extra field, `callsheet`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from callsheet.jsontext import Json, encode_for_wire
from callsheet.run import Run
from callsheet.server.problems import Problem
from callsheet.server.protocols import client_calls
from callsheet.server.protocols.exchange import Exchange
from callsheet.server.protocols.story import Encoder, Ending, Kind, last_words, usage_since
from callsheet.server.request import Visit
from callsheet.server.sse import data_frame, error_frame

# aiohttp, with which Open WebUI reads a stream, gives up on a line of more than 128 KB.
PIECE_CHARS = 8000
REPORT_BYTES = 60_000


def completion(visit: Visit, exchange: Exchange, run: Run[Any]) -> Json:
    calls, content = _tool_calls(run), last_words(visit, run, exchange.since)
    message: Json = {"role": "assistant", "content": content or None, "refusal": None}
    if calls:
        message["tool_calls"] = calls
    choice = {"index": 0, "message": message, "finish_reason": _finish(calls), "logprobs": None}
    body = {"choices": [choice], "usage": _usage(run, exchange), "callsheet": visit.describe(run)}
    return _head(exchange, "chat.completion") | body


class ChunkEncoder(Encoder):
    """Nothing is sent before the first text, so that an early failure has its own status."""

    gap = "\n\n"
    shows_open_calls = prompts_for_approvals = False

    def __init__(self, visit: Visit, exchange: Exchange, with_usage: bool) -> None:
        super().__init__()
        self._visit, self._exchange, self._with_usage = visit, exchange, with_usage
        self._head = _head(exchange, "chat.completion.chunk")
        self._role: Json = {"role": "assistant"}  # for the first chunk
        self._field = ""

    def open_part(self, kind: Kind) -> None:
        self._field = "content" if kind == "text" else "reasoning_content"

    def delta(self, text: str) -> None:
        for piece in (text,) if len(text) <= PIECE_CHARS else _pieces(text):
            self._chunk({self._field: piece})

    def end(self, ending: Ending, shown: Mapping[str, bool]) -> None:
        calls = _tool_calls(ending.run)
        for index, call in enumerate(calls):
            for delta in _call_deltas(call):
                self._chunk({"tool_calls": [{"index": index} | delta]})
        self._chunk({}, _finish(calls), callsheet=_shortened(ending.report))
        if self._with_usage:
            usage = _usage(ending.run, self._exchange)
            self.out.append(data_frame(self._head | {"choices": [], "usage": usage}))
        self.out.append(b"data: [DONE]\n\n")

    def fail(self, problem: Problem) -> None:
        self.out.append(error_frame(self._visit, problem))

    def _chunk(self, delta: Json, finish: str | None = None, **extra: Json) -> None:
        choice = {"index": 0, "delta": self._role | delta, "finish_reason": finish}
        self._role = {}
        self.out.append(data_frame({**self._head, "choices": [choice], **extra}))


def _head(exchange: Exchange, kind: str) -> Json:
    id, created = f"chatcmpl-{exchange.handle.id}", int(exchange.handle.run.opened.at)
    return {"id": id, "object": kind, "created": created, "model": exchange.model}


def _usage(run: Run[Any], exchange: Exchange) -> Json:
    usage = usage_since(run, exchange.since)
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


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
