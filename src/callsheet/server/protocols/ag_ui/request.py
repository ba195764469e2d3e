"""What callsheet reads of AG-UI's `RunAgentInput`."""

from typing import Any, Literal

from msgspec import Struct

from callsheet.jsontext import Json
from callsheet.models.protocols.chat_history import NO_ATTACHMENT
from callsheet.server.bodies import Name
from callsheet.server.problems import invalid
from callsheet.server.protocols.exchange import Inquiry
from callsheet.server.protocols.history import (
    SERVER_CALL,
    ClientTool,
    History,
    Issued,
    attachment,
    declarations,
)
from callsheet.server.protocols.verdicts import Verdict

QUESTION = "ask"  # the kind of an interrupt's id, if it asks a tool's question


class Source(Struct, rename="camel"):
    type: str
    value: str
    mime_type: str | None = None


class Part(Struct):
    type: str
    text: str = ""
    source: Source | None = None
    metadata: Any = None

    def content(self) -> object:
        """The part in Chat Completions form, or a note if no model could be given it.

        AG-UI forbids failing a run over such a part, and passing a provider's file handle as a URL.
        """
        if self.type == "text":
            return self.text
        source = self.source or Source("", "")
        media_type = source.mime_type or ("image/*" if self.type == "image" else "")
        url = f"data:{media_type};base64,{source.value}" if source.type == "data" else source.value
        is_web_image = media_type.startswith("image/") and url.startswith(("https://", "http://"))
        if source.type not in ("data", "url") or not (url.startswith("data:") or is_web_image):
            return NO_ATTACHMENT
        name = self.metadata.get("filename") if isinstance(self.metadata, dict) else None
        return attachment(url, media_type, name)


class Function(Struct):
    name: str
    arguments: str


class ToolCall(Struct):
    id: str
    function: Function


class Message(Struct, rename="camel"):
    role: Literal["system", "developer", "user", "assistant", "tool", "reasoning", "activity"]
    id: str = ""
    content: str | list[Part] | Json | None = None  # An activity's is an object.
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str = ""
    error: str | None = None

    def add_to(self, history: History) -> None:
        if self.role in ("reasoning", "activity"):
            return
        history.name(self.id)
        parts = self.content
        content = [part.content() for part in parts] if isinstance(parts, list) else parts
        if self.role != "tool":
            history.say(self.role, content, self.name)
        elif (ours := history.name(self.tool_call_id)) and ours.kind == SERVER_CALL:
            history.server_call(ours, has_result=True)
        else:
            history.client_result(
                self.tool_call_id, f"Error: {self.error}" if self.error else content
            )
        for call in self.tool_calls or ():
            if (ours := history.name(call.id)) and ours.kind == SERVER_CALL:
                history.server_call(ours, has_result=False)
            else:
                history.client_call(call.id, call.function.name, call.function.arguments)


class Context(Struct):
    description: str
    value: str


class Resume(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None

    def verdict(self, kind: str) -> Verdict:
        if self.status == "cancelled":
            return Verdict(False, is_withdrawal=True)
        if kind == QUESTION:
            return Verdict(False, answer=self.payload)
        payload = self.payload if isinstance(self.payload, dict) else {}
        edited, reason = payload.get("editedArgs"), payload.get("reason")
        if not isinstance(edited, dict | None) or not isinstance(reason, str | None):
            raise invalid("In a resume's payload, editedArgs must be an object, and reason text.")
        return Verdict(payload.get("approved") is True, reason or "", edited)


class RunInput(Struct, rename="camel"):
    thread_id: Name
    run_id: Name
    messages: list[Message]
    tools: list[ClientTool] | None = None
    context: list[Context] | None = None
    resume: list[Resume] | None = None
    forwarded_props: Any = None

    def inquiry(self, history: History) -> Inquiry:
        for entry in self.context or ():
            history.say("system", f"{entry.description}:\n{entry.value}")
        for message in self.messages:
            message.add_to(history)
        system, messages = history.read()
        verdicts = {
            str(ours._replace(kind="call")): entry.verdict(ours.kind)
            for entry in self.resume or ()
            if (ours := Issued.read(entry.interrupt_id))
        }
        props = self.forwarded_props if isinstance(self.forwarded_props, dict) else {}
        return Inquiry(
            messages,
            system,
            stream=True,
            user=user if isinstance(user := props.get("user"), str) else None,
            chat=self.thread_id,
            named=history.named,
            client_tools=declarations(self.tools or ()),
            verdicts=verdicts,
        )
