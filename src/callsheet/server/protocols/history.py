"""Gathers a client's history in Chat Completions form, which one reader then checks and mends.

Each id that we issue is `KIND_RUN_REST`, so a history names its runs. The calls that we ran are
left out of it, since the journal has them and the client's copy counts for nothing.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from callsheet.jsontext import Json
from callsheet.messages import Declaration, Message
from callsheet.models.protocols.chat_history import read_declarations, read_messages

ISSUED = re.compile(r"([a-z]{2,4})_([0-9a-z]{25})_([0-9a-z_-]{1,40})")
# OpenAI takes a name that starts with a digit. The model is told a name that every vendor takes.
CLIENT_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
SERVER_CALL = "srv"  # A client's own calls, and approvals, have `client_calls.issued_id`.


class Issued(NamedTuple):
    kind: str
    run: str
    rest: str

    def __str__(self) -> str:
        return "_".join(self)

    @classmethod
    def read(cls, id: str | None) -> "Issued | None":
        ours = ISSUED.fullmatch(id or "")
        return cls(*ours.groups()) if ours else None


class ClientTool(Struct):
    name: str = ""
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


def declarations(tools: Iterable[ClientTool]) -> tuple[Declaration, ...]:
    functions = ({name: getattr(one, name) for name in one.__struct_fields__} for one in tools)
    return read_declarations([{"function": one} for one in functions], CLIENT_TOOL_NAME).tools


def attachment(url: str, media_type: str, name: str | None = None) -> Json:
    """The content part for a file at a URL. Only an image may have one that is not `data:`."""
    if media_type.startswith("image/"):
        return {"type": "image_url", "image_url": url}
    data = {"file_data": url} if url.startswith("data:") else {}
    return {"type": "file", "file": data | {"filename": name}}


class History:
    def __init__(self) -> None:
        self.named: list[str] = []  # the runs that ids have named, in order
        # for each server call in the history, whether its result is too
        self.shown: dict[str, bool] = {}
        self._messages: list[Json] = []
        # the run that made server calls in the present turn
        self._run_with_calls: str | None = None

    def name(self, id: str | None) -> Issued | None:
        """If we issued the id, add its run to `named`, and give its parts."""
        if (ours := Issued.read(id)) and self.named[-1:] != [ours.run]:
            self.named.append(ours.run)
        return ours

    def say(self, role: str, content: object, name: str | None = None) -> None:
        if role == "user":
            self._end_turn()
        if content or role == "user":
            self._messages.append({"role": role, "content": content, "name": name})

    def server_call(self, id: Issued, *, has_result: bool) -> None:
        self._run_with_calls = id.run
        self.shown[id.rest] = has_result or self.shown.get(id.rest, False)

    def client_call(self, id: str, name: str, arguments: object) -> None:
        if self._last_role != "assistant":
            self._messages.append({"role": "assistant"})
        call = {"id": id, "function": {"name": name, "arguments": arguments}}
        self._messages[-1].setdefault("tool_calls", []).append(call)

    def client_result(self, id: str, content: object) -> None:
        self._messages.append({"role": "tool", "tool_call_id": id, "content": content})

    def read(self) -> tuple[str, list[Message]]:
        """The system text and the other messages, of which there may be none."""
        self._end_turn()
        if all(one["role"] in ("system", "developer") for one in self._messages):
            return read_messages([*self._messages, {"role": "user"}])[0], []
        return read_messages(self._messages)

    @property
    def _last_role(self) -> str | None:
        return self._messages[-1]["role"] if self._messages else None

    def _end_turn(self) -> None:
        """Give a turn that holds only calls of ours a reply, so that it doesn't look unanswered.

        That reply is a link to the run, which matching knows and leaves out of its comparison.
        """
        if self._run_with_calls and self._last_role == "user":
            self.say("assistant", f"[Tools were called here: /#/runs/{self._run_with_calls}]")
        self._run_with_calls = None
