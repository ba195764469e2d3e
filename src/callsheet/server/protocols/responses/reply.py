"""A run as a response and its events.

A call that we ran is a hosted item, `mcp_call`, since clients would run a `function_call` again.
The run is reported in an extra field, `callsheet`.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from callsheet.calls import Call, call_id
from callsheet.files import File
from callsheet.jsontext import Json, encode_for_wire
from callsheet.messages import Usage
from callsheet.run import Run, as_of
from callsheet.server.problems import Problem
from callsheet.server.protocols import client_calls
from callsheet.server.protocols.history import Issued
from callsheet.server.protocols.responses.request import APPROVAL, CALL
from callsheet.server.protocols.responses.stored import response_id
from callsheet.server.protocols.story import Encoder, Ending, Kind, usage_since
from callsheet.server.request import Visit

PIECE = re.compile(r"\s*+(?:[!-~]{1,32}+|\S)")  # a word, or one character of Chinese


class ResponseEncoder(Encoder):
    """`response` is the response as it stands. Events up to the number `after` are not sent."""

    shows_open_calls = False  # An open call may yet become an approval, which is another item.

    def __init__(
        self, visit: Visit, run: Run[Any], since: int, echo: Json | None = None, after: int = -1
    ) -> None:
        super().__init__()
        self._visit, self._run, self._since, self._after = visit, run.id, since, after
        self._label = run.opened.agent or visit.service.name
        self._number = 0
        self._counts = Counter[str]()
        self._output: list[Json] = []
        self._item: Json = {}
        self._pieces: list[str] = []
        self._delta = b""
        self._tickets = {call_id(call.id): call.id for call in self._asked(run)}
        self.response = _response(run, since, self._label) | (echo or {})

    def send(self, type: str, **fields: object) -> None:
        """Nothing is sent before the first item, so that an early failure has its own status."""
        if not self._number:
            self.start()
        self._event(type, fields)

    def start(self) -> None:
        for name in ("created", "in_progress"):
            self._event(f"response.{name}", {"response": self.response})

    def open_part(self, kind: Kind) -> None:
        self._counts[kind] += 1
        self._pieces, rest = [], f"{self._since}_{self._counts[kind]}"
        if kind == "text":
            item = {"type": "message", "role": "assistant", "status": "in_progress", "content": []}
            self._add(item | {"id": self._id("msg", rest)})
            self._within("content_part.added", content_index=0, part=_output_text(""))
            name, fields = "output_text", '"content_index":0,"logprobs":[]'
        else:
            self._add({"type": "reasoning", "id": self._id("rs", rest), "summary": []})
            self._within("reasoning_summary_part.added", summary_index=0, part=_summary(""))
            name, fields = "reasoning_summary_text", '"summary_index":0'
        self._delta = (
            f'event: response.{name}.delta\ndata: {{"type":"response.{name}.delta",{fields},'
            f'"item_id":"{self._item["id"]}","output_index":{len(self._output)},'
            '"sequence_number":%d,"delta":%s}\n\n'
        ).encode()

    def delta(self, text: str) -> None:
        self._pieces.append(text)
        if self._number > self._after:
            self.out.append(self._delta % (self._number, encode_for_wire(text)))
        self._number += 1

    def close_part(self) -> None:
        text = "".join(self._pieces)
        if self._item["type"] == "message":
            self._within("output_text.done", content_index=0, text=text, logprobs=[])
            self._within("content_part.done", content_index=0, part=_output_text(text))
            self._done(status="completed", content=[_output_text(text)])
        else:
            self._within("reasoning_summary_text.done", summary_index=0, text=text)
            self._within("reasoning_summary_part.done", summary_index=0, part=_summary(text))
            self._done(summary=[_summary(text)])

    def result(self, call: Call, files: Sequence[File]) -> None:
        item = self._hosted("mcp_call", CALL, call) | {"status": "in_progress"}
        if ticket := self._tickets.get(call.id):
            item["approval_request_id"] = self._id(APPROVAL, ticket)
        self._add(item)
        self._within("mcp_call.in_progress")
        if call.outcome in ("ok", "skipped"):
            links = [f.as_dict() | {"url": self._visit.file_link(self._run, f)} for f in files]
            self._within("mcp_call.completed")
            self._done(
                status="completed", output=call.result, **({"files": links} if links else {})
            )
        else:
            error = {"type": "mcp_tool_execution_error", "content": call.result}
            self._within("mcp_call.failed")
            self._done(status="failed", error=error)

    def end(self, ending: Ending, shown: Mapping[str, bool]) -> None:
        for call in ending.prompts:
            self._add(self._hosted("mcp_approval_request", APPROVAL, call))
            self._done()
        for call in ending.outgoing:
            ids = {
                "id": self._id("fc", call.id),
                "call_id": client_calls.issued_id(ending.run, call),
            }
            fields = {"name": call.name, "arguments": "", "status": "in_progress"}
            self._add({"type": "function_call"} | ids | fields)
            self._within("function_call_arguments.delta", delta=call.json)
            self._within("function_call_arguments.done", arguments=call.json)
            self._done(arguments=call.json, status="completed")
        usage = _usage(usage_since(ending.run, self._since))
        self._finish("completed", status="completed", usage=usage, callsheet=ending.report)

    def fail(self, problem: Problem) -> None:
        """Send the error. Only its nested `error` field makes the `openai` client raise."""
        error = {"code": problem.type, "message": str(problem), "param": None}
        whole = problem.body(self._visit.note["request_id"])["error"] | error
        self.send("error", **error, error=whole)
        if problem.type == "cancelled":  # The protocol has this status, but no event for it.
            self._finish("failed", status="cancelled")
        else:
            cause = {"code": "server_error", "message": str(problem)}
            self._finish("failed", status="failed", error=cause)

    def _asked(self, run: Run[Any]) -> list[Call]:
        """The approvals that the response before this one asked for."""
        pending = as_of(run, self._since).pending if self._since else []
        return [call for call in pending if call.held not in ("client", "ask", "later")]

    def _finish(self, name: str, **fields: object) -> None:
        if not self._number:
            self.start()
        self.response = self.response | {"output": self._output} | fields
        self.send(f"response.{name}", response=self.response)

    def _event(self, type: str, fields: Mapping[str, object]) -> None:
        if self._number > self._after:
            self.out.append(b"event: %s\n" % type.encode())
            super().send(type, sequence_number=self._number, **fields)
        self._number += 1

    def _add(self, item: Json) -> None:
        self._item = item
        self.send("response.output_item.added", output_index=len(self._output), item=item)

    def _within(self, name: str, **fields: object) -> None:
        place = {"item_id": self._item["id"], "output_index": len(self._output)}
        self.send(f"response.{name}", **place, **fields)

    def _done(self, **changes: object) -> None:
        item = self._item | changes
        self.send("response.output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)

    def _hosted(self, type: str, kind: str, call: Call) -> Json:
        fields = {"server_label": self._label, "name": call.name, "arguments": call.json}
        return {"type": type, "id": self._id(kind, call.id)} | fields

    def _id(self, kind: str, rest: str) -> str:
        return str(Issued(kind, self._run, rest))


class ResumableEncoder(ResponseEncoder):
    """Numbers its events the same whenever the run is told, so that a client can pick them up.

    The journal keeps a reply, and not how it was streamed. So text is cut by a fixed rule, without
    the white space around it, and reasoning is left out.
    """

    _is_text = False
    _unsent = ""

    def open_part(self, kind: Kind) -> None:
        self._is_text, self._unsent, self._pieces = kind == "text", "", []

    def delta(self, text: str) -> None:
        if self._is_text:
            unsent = self._unsent + text
            *whole, last = PIECE.findall(said := unsent.rstrip()) or [""]
            self._unsent = last + unsent[len(said) :]  # The last word may go on.
            for piece in whole:
                self._piece(piece)

    def close_part(self) -> None:
        if last := self._unsent.rstrip():
            self._piece(last)
        if self._pieces:
            super().close_part()

    def _piece(self, piece: str) -> None:
        if not self._pieces:
            super().open_part("text")
            piece = piece.lstrip()
        super().delta(piece)


def _response(run: Run[Any], since: int, model: str) -> Json:
    opened, choice = run.opened, run.opened.tool_choice
    tools = [
        {"type": "function"} | {name: getattr(tool, name) for name in tool.__struct_fields__}
        for tool in opened.client_tools
    ]
    is_named = choice not in ("auto", "none", "required")
    return {
        "id": response_id(run.id, since),
        "object": "response",
        "created_at": int(opened.at),
        "model": model,
        "status": "in_progress",
        "output": [],
        "error": None,
        "incomplete_details": None,
        "parallel_tool_calls": True,
        "tool_choice": {"type": "function", "name": choice} if is_named else choice,
        "tools": tools,
    }


def _usage(usage: Usage) -> Json:
    cache = {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": cache,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.total_tokens,
    }


def _output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _summary(text: str) -> Json:
    return {"type": "summary_text", "text": text}
