"""A run as AG-UI's events. Clients refuse `null`, so a field with no value is left out."""

import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from callsheet.calls import Call, call_id
from callsheet.files import File
from callsheet.jsontext import Json, encode_for_wire
from callsheet.server.problems import Problem
from callsheet.server.protocols import client_calls
from callsheet.server.protocols.ag_ui.request import QUESTION, RunInput
from callsheet.server.protocols.history import SERVER_CALL, Issued
from callsheet.server.protocols.story import Encoder, Ending, Kind
from callsheet.server.request import Visit

EVENTS = {"text": "TEXT_MESSAGE", "reasoning": "REASONING_MESSAGE"}
APPROVAL = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}


class EventEncoder(Encoder):
    prompts_for_answers = True

    def __init__(self, visit: Visit, run: str, request: RunInput) -> None:
        super().__init__()
        self._visit, self._run = visit, run
        self._ids = {"threadId": request.thread_id, "runId": request.run_id}
        self._kind, self._part, self._delta = "", "", b""
        self._parent = self._new_id()  # the assistant message that calls belong to
        self.send("RUN_STARTED", **self._ids, protocolVersion="1.0")

    def begin_round(self) -> None:
        self._parent = self._new_id()

    def open_part(self, kind: Kind) -> None:
        self._kind, self._part = kind, self._new_id()
        if kind == "text":
            self._parent = self._part
        else:
            self.send("REASONING_START", messageId=self._part)
        role = "assistant" if kind == "text" else "reasoning"
        self.send(f"{EVENTS[kind]}_START", messageId=self._part, role=role)
        fields = f'"type":"{EVENTS[kind]}_CONTENT","messageId":"{self._part}"'
        self._delta = f'data: {{{fields},"delta":%s}}\n\n'.encode()

    def delta(self, text: str) -> None:
        self.out.append(self._delta % encode_for_wire(text))

    def close_part(self) -> None:
        self.send(f"{EVENTS[self._kind]}_END", messageId=self._part)
        if self._kind == "reasoning":
            self.send("REASONING_END", messageId=self._part)

    def call(self, call: Call) -> None:
        self._call(self._id(call), call)

    def result(self, call: Call, files: Sequence[File]) -> None:
        text = call.result or ""
        content = [{"type": "text", "text": text}, *map(self._file, files)] if files else text
        fields = {"messageId": self._new_id(), "toolCallId": self._id(call), "role": "tool"}
        self.send("TOOL_CALL_RESULT", **fields, content=content)

    def end(self, ending: Ending, shown: Mapping[str, bool]) -> None:
        outcome: Json = {"type": "success"}
        if ending.prompts:
            interrupts = [self._interrupt(call, shown) for call in ending.prompts]
            outcome = {"type": "interrupt", "interrupts": interrupts}
        for call in ending.outgoing:
            self._call(id := client_calls.issued_id(ending.run, call), call)
            outcome.setdefault("pendingToolCallIds", []).append(id)
        answer = ending.report.get("answer") if ending.run.opened.output is not None else None
        result = {} if answer is None else {"result": answer}
        self.send("RUN_FINISHED", **self._ids, outcome=outcome, **result)

    def fail(self, problem: Problem) -> None:
        if problem.type == "cancelled":
            self.send("RUN_FINISHED", **self._ids, outcome={"type": "cancelled"})
        else:
            self.send("RUN_ERROR", message=str(problem), code=problem.type)

    def _interrupt(self, waiting: Call, shown: Mapping[str, bool]) -> Json:
        call = replace(waiting, id=call_id(waiting.id))
        if call.id not in shown:
            self.call(call)
        is_question = call.held == "ask"
        interrupt = {
            "id": str(Issued(QUESTION if is_question else "call", self._run, waiting.id)),
            "reason": "input_required" if is_question else "tool_call",
            "toolCallId": self._id(call),
            "message": call.why,
            "responseSchema": (call.schema or {}) if is_question else _approval_schema(call),
            "metadata": {"held": call.held, "url": self._visit.link(self._run)},
        }
        if call.expires is not None:
            interrupt["expiresAt"] = datetime.fromtimestamp(call.expires, UTC).isoformat()
        return interrupt

    def _call(self, id: str, call: Call) -> None:
        fields = {"toolCallName": call.name, "parentMessageId": self._parent}
        self.send("TOOL_CALL_START", toolCallId=id, **fields)
        self.send("TOOL_CALL_ARGS", toolCallId=id, delta=call.json)
        self.send("TOOL_CALL_END", toolCallId=id)

    def _file(self, file: File) -> Json:
        url = self._visit.file_link(self._run, file)
        return {
            "type": "image" if file.media_type.startswith("image/") else "document",
            "source": {"type": "url", "value": url, "mimeType": file.media_type},
            "metadata": {"filename": file.name},
        }

    def _id(self, call: Call) -> str:
        return str(Issued(SERVER_CALL, self._run, call.id))

    def _new_id(self) -> str:
        return str(Issued("msg", self._run, os.urandom(6).hex()))


def _approval_schema(call: Call) -> Json:
    """The schema of the payload that decides a call.

    A `$ref` starts from a schema's root, so the `$defs` of the call's arguments move there.
    """
    arguments = dict(call.schema or {"type": "object"})
    shared = {"$defs": arguments.pop("$defs")} if "$defs" in arguments else {}
    properties = APPROVAL | {"editedArgs": arguments}
    return {"type": "object", "properties": properties, "required": ["approved"], **shared}
