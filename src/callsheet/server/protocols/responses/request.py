"""What callsheet reads of a Responses request. Sampling is the served model's to set."""

from typing import Any, Literal

from msgspec import Struct

from callsheet.jsontext import Json
from callsheet.messages import Declaration
from callsheet.server.bodies import Name, fitted
from callsheet.server.problems import invalid
from callsheet.server.protocols import client_calls
from callsheet.server.protocols.exchange import Inquiry
from callsheet.server.protocols.history import ClientTool, History, Issued, declarations
from callsheet.server.protocols.responses import stored
from callsheet.server.protocols.story import last_words
from callsheet.server.protocols.verdicts import Verdict
from callsheet.server.request import Visit

CALL, APPROVAL = "mcp", "mcpr"  # how the ids of a server call and of an approval begin
REFERENCES = 200  # The text of so many of the latest responses is looked up for `item_reference`.


class Item(Struct):
    type: str | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Any = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    output: Any = None
    approval_request_id: str | None = None
    approve: bool | None = None
    reason: str | None = None

    def __post_init__(self) -> None:
        self.type = self.type or ("message" if self.role else "item_reference")


class Conversation(Struct):
    id: Name


class Text(Struct):
    format: Json | None = None


class ResponseRequest(Struct):
    input: str | list[Item]
    model: str | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    conversation: Name | Conversation | None = None
    tools: list[Json] | None = None
    tool_choice: Literal["auto", "none", "required"] | Json | None = None
    text: Text | None = None
    stream: bool | None = None
    background: bool | None = None
    metadata: dict[str, str] | None = None
    user: str | None = None
    safety_identifier: str | None = None

    @property
    def _user(self) -> str | None:
        return self.user or self.safety_identifier

    async def inquiry(self, visit: Visit) -> Inquiry:
        given = self.conversation
        thread = given.id if isinstance(given, Conversation) else given
        previous = await self._previous(visit, thread)
        items = (
            [Item(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        )
        history = History()
        history.say("system", self.instructions)
        if previous:
            _add_answered_calls(previous, items, history)
        verdicts = _add_items(items, await _referenced_texts(visit, items, self._user), history)
        system, messages = history.read()
        pending = previous.run.pending if previous else []
        return Inquiry(
            messages,
            system,
            self.model,
            stream=bool(self.stream),
            user=self._user,
            after=previous.run.id if previous else None,
            thread=thread,
            asked=[call.id for call in pending if call.held == "ask"][:1],
            named=history.named,
            client_tools=self._client_tools(),
            tool_choice=self._choice(),
            output=self._output(),
            verdicts=verdicts,
            hides_regenerate=bool(self.stream) and not previous and not thread,
            background=bool(self.background),
        )

    async def _previous(self, visit: Visit, thread: str | None) -> stored.Stored | None:
        if self.previous_response_id and thread:
            raise invalid("Send previous_response_id or conversation, not both.")
        if self.previous_response_id:
            return await stored.find(visit, self.previous_response_id, self._user)
        runner, user = visit.service.runner, visit.end_user(self._user)
        id = await runner.store.latest(visit.caller.owner, thread, user) if thread else None
        return stored.Stored(await runner.get(id), 0) if id else None

    def _client_tools(self) -> tuple[Declaration, ...]:
        for tool in self.tools or ():
            if (kind := tool.get("type")) != "function":
                raise invalid(f"A tool's type must be function, not {kind!r:.40}.")
        return declarations(fitted("list of tools", self.tools or [], list[ClientTool]))

    def _choice(self) -> str | None:
        match self.tool_choice:
            case str() | None:
                return self.tool_choice
            case {"name": str(name)}:
                return name
        form = '{"type": "function", "name": ...}'
        raise invalid(f"tool_choice must be auto, none, required or {form}.")

    def _output(self) -> Json | None:
        match self.text and self.text.format:
            case None | {"type": "text"}:
                return None
            case {"type": "json_object"}:
                return {}  # Plain JSON mode.
            case {"type": "json_schema", "schema": dict(schema)}:
                return schema
        raise invalid("text.format must be text, json_object, or json_schema with a `schema`.")


def _add_answered_calls(previous: stored.Stored, items: list[Item], history: History) -> None:
    """Add the calls that the input's results answer.

    A client that names a previous response sends only the results.
    """
    answered = {item.call_id for item in items if item.type == "function_call_output"}
    answered -= {item.call_id for item in items if item.type == "function_call"}
    for call in previous.run.calls if answered else ():
        if (id := client_calls.issued_id(previous.run, call)) in answered:
            history.client_call(id, call.name, call.json)


async def _referenced_texts(
    visit: Visit, items: list[Item], user: str | None
) -> dict[str | None, str]:
    """The text of each response that the items refer to, under the id of its last message.

    `@ai-sdk/openai` sends only the ids of our messages, and not their text.
    """
    ids = (Issued.read(item.id) for item in items if item.type == "item_reference")
    last = {(id.run, id.rest.partition("_")[0]): id for id in ids if id and id.kind == "msg"}
    found = {id: await stored.holding(visit, id, user) for id in list(last.values())[-REFERENCES:]}
    return {str(id): last_words(visit, *response) for id, response in found.items() if response}


def _add_items(
    items: list[Item], texts: dict[str | None, str], history: History
) -> dict[str, Verdict]:
    """Add the items, and give the verdicts that no reply has followed yet."""
    verdicts: dict[str, Verdict] = {}
    for place, item in enumerate(items):
        ours = history.name(item.id)
        if item.role == "assistant" or (ours and ours.kind != APPROVAL):
            verdicts.clear()
        match item:
            case Item(type="message", role=str(role)):
                history.say(role, item.content)
            case Item(type="function_call", call_id=str(id), name=str(name)):
                history.client_call(id, name, item.arguments)
            case Item(type="function_call_output", call_id=str(id)):
                history.client_result(id, item.output)
            case Item(type="mcp_approval_response", approve=bool(approved)):
                if asked := Issued.read(item.approval_request_id):
                    id = str(asked._replace(kind="call"))
                    verdicts[id] = Verdict(approved, item.reason or "")
            case Item(type="item_reference" | "reasoning" | "mcp_call" | "mcp_approval_request"):
                history.say("assistant", texts.get(item.id))
                if ours and ours.kind in (CALL, APPROVAL):
                    history.server_call(ours, has_result=ours.kind == CALL)
            case _:
                raise invalid(
                    f"input[{place}] is not a whole message, function_call, function_call_output, "
                    "mcp_approval_response or item of an earlier response."
                )
    return verdicts
