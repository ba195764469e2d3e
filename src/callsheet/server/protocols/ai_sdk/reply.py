"""A run as the chunks of one UI message. It uses only those that versions 6 and 7 of `ai` know."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from callsheet.calls import Call, call_id
from callsheet.files import File
from callsheet.jsontext import decode_exact, encode_for_wire
from callsheet.run import Run
from callsheet.server.problems import Problem
from callsheet.server.protocols import client_calls
from callsheet.server.protocols.history import SERVER_CALL, Issued
from callsheet.server.protocols.story import Encoder, Ending, Kind
from callsheet.server.request import Visit

# The flags of a call that we run. Without `providerExecuted`, `onToolCall` would run it too.
OURS = {"providerExecuted": True, "dynamic": True}
DONE = b"data: [DONE]\n\n"


class UIMessageEncoder(Encoder):
    headers = ((b"x-vercel-ai-ui-message-stream", b"v1"),)

    def __init__(self, visit: Visit, run: str, message: str, denied: Container[str] = ()) -> None:
        """`denied` has the ids of the calls that the user has just denied in this message."""
        super().__init__()
        self._visit, self._run, self._denied = visit, run, denied
        self._is_in_step = False
        self._parts = 0
        self._kind, self._delta = "", b""
        self.send("start", messageId=message, messageMetadata={"runId": run})

    def begin_round(self) -> None:
        self._finish_step()
        self.send("start-step")
        self._is_in_step = True

    def open_part(self, kind: Kind) -> None:
        self._parts += 1
        self._kind = kind
        head = f'data: {{"type":"{kind}-delta","id":"{self._parts}","delta":%s}}\n\n'
        self._delta = head.encode()
        self.send(f"{kind}-start", id=str(self._parts))

    def delta(self, text: str) -> None:
        self.out.append(self._delta % encode_for_wire(text))

    def close_part(self) -> None:
        self.send(f"{self._kind}-end", id=str(self._parts))

    def call(self, call: Call) -> None:
        self._input(self._id(call), call, OURS)

    def result(self, call: Call, files: Sequence[File]) -> None:
        id, text = self._id(call), call.result or ""
        if call.outcome in ("ok", "skipped"):
            self.send("tool-output-available", toolCallId=id, output=_output(text), **OURS)
        # `useChat` accepts this event only for a call that its user has denied.
        elif call.outcome == "denied" and id in self._denied:
            self.send("tool-output-denied", toolCallId=id)
        else:
            self.send("tool-output-error", toolCallId=id, errorText=text, **OURS)
        for file in files:
            url = self._visit.file_link(self._run, file)
            self.send("file", url=url, mediaType=file.media_type, filename=file.name)

    def end(self, ending: Ending, shown: Mapping[str, bool]) -> None:
        """End the message, with what the client must approve or run.

        `sendAutomaticallyWhen` looks at the last step alone. So the approvals must all be in it
        with no other open call, and the results that the client has just sent must not.
        """
        calls = [replace(call, id=call_id(call.id)) for call in ending.prompts]
        is_shown = any(call.id in shown for call in calls)
        if not is_shown and (calls or not self._is_in_step):
            self.begin_round()
        for call, waiting in zip(calls, ending.prompts, strict=True):
            if call.id not in shown:
                self.call(call)
            approval = client_calls.issued_id(ending.run, waiting)
            id = self._id(call)
            self.send("tool-approval-request", approvalId=approval, toolCallId=id, reason=call.why)
        for call in ending.outgoing:
            self._input(client_calls.issued_id(ending.run, call), call, {})
        self._finish_step()
        reason = "tool-calls" if calls or ending.outgoing else "stop"
        run = ending.run
        about = {"status": run.status, "usage": ending.report["usage"], "cursor": cursor_of(run)}
        self.send("finish", finishReason=reason, messageMetadata=about)
        self.out.append(DONE)

    def fail(self, problem: Problem) -> None:
        self.send("error", errorText=str(problem))
        self.out.append(DONE)

    def _id(self, call: Call) -> str:
        return str(Issued(SERVER_CALL, self._run, call.id))

    def _input(self, id: str, call: Call, flags: Mapping[str, bool]) -> None:
        fields = {"toolCallId": id, "toolName": call.name, "input": decode_exact(call.json)}
        self.send("tool-input-available", **fields, **flags)

    def _finish_step(self) -> None:
        if self._is_in_step:
            self.send("finish-step")


def cursor_of(run: Run[Any]) -> str:
    """Names the run and how far it has come, so that a page can ask whether it has moved since."""
    return str(Issued("at", run.id, str(len(run.steps))))


def _output(text: str) -> object:
    """A record or a list as its value, so that the page can show its fields."""
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return decode_exact(text)
    return text
