"""What callsheet reads of a request from `useChat`. The app's own fields are ignored."""

from itertools import groupby
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from callsheet.jsontext import encode
from callsheet.server.bodies import Name
from callsheet.server.protocols.exchange import Inquiry
from callsheet.server.protocols.history import (
    SERVER_CALL,
    ClientTool,
    History,
    attachment,
    declarations,
)
from callsheet.server.protocols.verdicts import Verdict


class Approval(Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class Part(Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    tool_name: str = ""
    state: str = ""
    input: Any = None
    output: Any = None
    error_text: str | None = None
    approval: Approval | None = None

    @property
    def has_result(self) -> bool:
        return self.state.startswith("output-")

    @property
    def result(self) -> str:
        if self.state != "output-available":
            return f"Error: {self.error_text or 'The call did not run.'}"
        return self.output if isinstance(self.output, str) else encode(self.output).decode()


class UIMessage(Struct):
    role: Literal["system", "user", "assistant"]
    parts: list[Part]
    id: str = ""


class ChatRequest(Struct, rename="camel"):
    messages: list[UIMessage]
    id: Name | None = None
    trigger: str | None = None
    message_id: str | None = None
    # These are ours, and an app sends them through its transport's `body`.
    tools: list[ClientTool] | dict[str, ClientTool] | None = None
    system: str | None = None
    user: Name | None = None
    background: bool | None = None

    def __post_init__(self) -> None:
        """Drop the messages after the one that `messageId` names.

        A user may approve a call in an earlier message, and the reply then goes on with that
        message.
        """
        for place, message in enumerate(self.messages):
            is_named = message.role == "assistant" and message.id == self.message_id
            if is_named and self.trigger != "regenerate-message":
                del self.messages[place + 1 :]

    def keep_only_the_chat(self) -> None:
        """Drop the instructions and the tools, which a web page may not give."""
        self.system = self.tools = None
        self.messages = [message for message in self.messages if message.role != "system"]

    @property
    def continued(self) -> UIMessage | None:
        """The message to which the client will add the reply."""
        return next((last for last in self.messages[-1:] if last.role == "assistant"), None)

    def inquiry(self, history: History) -> Inquiry:
        history.say("system", self.system)
        for message in self.messages:
            history.shown.clear()  # A reply can change only the message that it goes on with.
            if message.role == "assistant":
                _read_reply(message, history)
            else:
                history.say(message.role, _content(message))
        system, messages = history.read()
        tools = self.tools or []
        if isinstance(tools, dict):
            tools = [replace(tool, name=name) for name, tool in tools.items()]
        return Inquiry(
            messages,
            system,
            stream=True,
            user=self.user,
            chat=self.id,
            named=history.named,
            client_tools=declarations(tools),
            verdicts={
                one.id: Verdict(one.approved is True, one.reason or "")
                for one in self._approvals().values()
            },
            background=bool(self.background),
        )

    @property
    def denied(self) -> set[str]:
        return {call for call, one in self._approvals().items() if not one.approved}

    def _approvals(self) -> dict[str, Approval]:
        """The user's decisions in the message that the reply goes on with, by call.

        Those in earlier messages were refused or abandoned, and don't count.
        """
        parts = self.continued.parts if self.continued else []
        given = (part for part in parts if part.state == "approval-responded")
        return {part.tool_call_id: part.approval for part in given if part.approval}


def _content(message: UIMessage) -> list[object]:
    return [
        part.text if part.type == "text" else attachment(part.url, part.media_type, part.filename)
        for part in message.parts
        if part.type in ("text", "file")
    ]


def _read_reply(message: UIMessage, history: History) -> None:
    history.name(message.id)
    for _, group in groupby(message.parts, lambda part: part.type == "step-start"):
        step, own = list(group), list[Part]()
        history.say("assistant", "\n\n".join(part.text for part in step if part.type == "text"))
        for part in (part for part in step if part.tool_call_id):
            if (ours := history.name(part.tool_call_id)) and ours.kind == SERVER_CALL:
                history.server_call(ours, has_result=part.has_result)
            else:
                name = part.tool_name or part.type.removeprefix("tool-")
                history.client_call(part.tool_call_id, name, part.input)
                own.append(part)
        for part in own:
            if part.has_result:
                history.client_result(part.tool_call_id, part.result)
