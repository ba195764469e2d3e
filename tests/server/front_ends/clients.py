"""One interface to the real client of each protocol. Every event is checked against its types.

`send`, `again` (Regenerate) and `decide` each give a `View`. With `stop=True` the client hangs up
at the first text, and with `forge=(old, new)` its request is altered on the way.
"""

import json
import uuid
from dataclasses import dataclass, field

import ag_ui.core
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from tests.server.harness import events
from tests.server.test_chat import WHERE, sdk_for

RESPONSE_EVENT = TypeAdapter(ResponseStreamEvent)
AG_UI_EVENT = TypeAdapter(ag_ui.core.Event)
FUNCTION = {"type": "function", **WHERE["function"]}


@dataclass
class View:
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # the server's that have ended, by name
    approvals: list = field(default_factory=list)
    ran: list = field(default_factory=list)  # what the client ran itself
    error: str | None = None
    messages: list = field(default_factory=list)
    interrupts: list = field(default_factory=list)


def forged(body, forge):
    return json.loads(json.dumps(body).replace(*forge)) if forge else body


def check_response_events(told):
    for event in told:
        RESPONSE_EVENT.validate_python(event)
    assert [event["sequence_number"] for event in told] == list(range(len(told)))


class Native:
    def __init__(self, server, caller):
        self.server, self.caller, self.messages = server, caller, []

    def send(self, text, **how):
        self.asked = [*self.messages, {"role": "user", "content": text}]
        return self.again(**how)

    def again(self, stop=False):
        body = {"question": self.asked, "stream": True}
        return self._read("/api/agent", body, stop)

    def decide(self, approved, forge=None):
        path = f"/api/runs/{self.run['id']}/{'approve' if approved else 'deny'}"
        body = {"calls": [call["id"] for call in self.run["pending"]], "stream": True}
        return self._read(forged(path, forge), forged(body, forge))

    def _read(self, path, body, stop=False):
        view = View()
        with self.server.client(self.caller.key).stream("POST", path, json=body) as response:
            if response.is_error:
                return View(error=response.read().decode())
            for event in events(response):
                if event["type"] in ("text", "reasoning"):
                    setattr(view, event["type"], getattr(view, event["type"]) + event["text"])
                view.calls += [event["call"]["name"]] if event["type"] == "result" else []
                if stop and view.text:
                    return view
        return self._end(view, event)

    def _end(self, view, run):
        self.run, view.error = run, run.get("error", {}).get("message")
        view.approvals = [call["name"] for call in run.get("pending", [])]
        self.messages = [*self.asked, {"role": "assistant", "content": view.text}]
        return view


class Chat(Native):
    """It has no place for a decision, so a person follows the link and decides in the console."""

    def again(self, stop=False):
        view, messages = View(), list(self.asked)
        with sdk_for(self.server, self.caller) as sdk:
            try:
                while run := self._complete(sdk, messages, view, stop):
                    if messages[-1]["role"] != "tool":
                        view.calls = [call["name"] for call in run["calls"] if call["outcome"]]
                        view.calls = [name for name in view.calls if name != "where"]
                        self._end(view, run)
                        self.messages = messages
                        break
            except openai.APIError as error:
                view.error = str(error)
        return view

    def _complete(self, sdk, messages, view, stop):
        state = ChatCompletionStreamState()
        options = {"model": "desk", "messages": messages, "tools": [WHERE], "stream": True}
        with sdk.chat.completions.create(**options) as chunks:
            for chunk in chunks:
                ChatCompletionChunk.model_validate(chunk.to_dict())
                state.handle_chunk(chunk)
                view.text += chunk.choices[0].delta.content or ""
                view.reasoning += getattr(chunk.choices[0].delta, "reasoning_content", "")
                if stop and view.text:
                    return None
        message = state.get_final_completion().choices[0].message
        messages.append(message.model_dump(include={"role", "content", "tool_calls"}))
        for call in message.tool_calls or ():
            view.ran.append(call.function.name)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": "Paris"})
        return chunk.callsheet


class Responses:
    """It names the previous response, and sends only what is new."""

    def __init__(self, server, caller):
        self.server, self.caller, self.last, self.history = server, caller, None, []

    def send(self, text, **how):
        self.asked = self._after([{"role": "user", "content": text}])
        return self.again(**how)

    def again(self, stop=False):
        return self._converse(self.asked, stop)

    def decide(self, approved, forge=None):
        answer = {"type": "mcp_approval_response", "approve": approved}
        items = [
            answer | {"approval_request_id": one.id} for one in self._items("mcp_approval_request")
        ]
        return self._converse(forged(self._after(items), forge))

    def _after(self, items):
        return {"input": items, "previous_response_id": self.last and self.last.id}

    def _items(self, type):
        return [item for item in self.last.output if item.type == type]

    def _converse(self, request, stop=False):
        view = View()
        with sdk_for(self.server, self.caller) as sdk:
            try:
                while self._respond(sdk, request, view, stop):
                    view.calls += [item.name for item in self._items("mcp_call")]
                    view.approvals = [item.name for item in self._items("mcp_approval_request")]
                    view.reasoning += "".join(
                        one.summary[0].text for one in self._items("reasoning")
                    )
                    if not (calls := self._items("function_call")):
                        break
                    view.ran += [call.name for call in calls]
                    result = {"type": "function_call_output", "output": "Paris"}
                    request = self._after([result | {"call_id": call.call_id} for call in calls])
            except openai.APIError as error:
                view.error = str(error)
        return view

    def _respond(self, sdk, request, view, stop):
        before = view.text
        with sdk.responses.stream(model="desk", tools=[FUNCTION], **request) as stream:
            told, response = [], stream._response
            chunks = response.iter_bytes()
            response.iter_bytes = lambda: (told.append(chunk) or chunk for chunk in chunks)
            for event in stream:
                view.text += event.delta if event.type == "response.output_text.delta" else ""
                if stop and view.text:
                    return False
            self.last = stream.get_final_response()
        check_response_events(data_of(b"".join(told).decode()))
        assert before + self.last.output_text == view.text
        self.history = [*request["input"], *(item.to_dict() for item in self.last.output)]
        return True


class StatelessResponses(Responses):
    """It sends every item again, as the Agents SDK does."""

    def _after(self, items):
        return {"input": [*self.history, *items]}


def data_of(body):
    lines = body.rpartition("\n\n")[0].split("\n")  # A stream that was left may end anywhere.
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


class JavaScript:
    """A client in `clients.mjs`. `ai` checks each chunk against its own types."""

    def __init__(self, node, kind, server, caller, **options):
        self.node, self.kind, self.server, self.caller = node, kind, server, caller
        self.id = options.pop("id", uuid.uuid4().hex)
        self.do("open", kind=kind, id=self.id, **options)

    def send(self, text, **how):
        return self.do("send", text=text, **how)

    def again(self, **how):
        return self.do("again", **how)

    def decide(self, approved, **how):
        return self.do("decide", approved=approved, **how)

    def do(self, action, **how):
        self.begin(action, **how)
        return self.view()

    def begin(self, action, **how):
        line = {"action": action, "url": self.server.url, "key": self.caller.key, **how}
        print(json.dumps(line), file=self.node.stdin, flush=True)

    def view(self):
        seen = json.loads(self.node.stdout.readline())
        for told in map(data_of, seen.pop("bodies")):
            if self.kind == "@ai-sdk/openai":
                check_response_events(told)
            for event in told if self.kind == "ag-ui" else ():
                AG_UI_EVENT.validate_python(event)
                assert None not in event.values()
        warnings = seen.pop("warnings")
        assert not warnings or seen.get("error"), warnings
        return View(**seen)
