"""The model `local`: Chat Completions with a llama.cpp of our own. Importing this loads nothing."""

import json
import re
from typing import TYPE_CHECKING

from msgspec.structs import replace

from callsheet import extras
from callsheet.errors import ModelError
from callsheet.events import Delta, Sink
from callsheet.jsontext import Json, encode_for_wire
from callsheet.messages import Message, Reply, Request, ToolResult
from callsheet.models.extra import with_extra
from callsheet.models.faults import NoToolSupport
from callsheet.models.grammar import GrammarRequest
from callsheet.models.local.files import resolve
from callsheet.models.local.markup import Markup
from callsheet.models.pace import off_the_clock
from callsheet.models.protocols.base import Target
from callsheet.models.protocols.chat import PROTOCOL
from callsheet.models.protocols.sse import EventSplitter

if TYPE_CHECKING:
    from callsheet.models.local.engine import Engine

MIN_CONFIDENCE = 0.5  # Even odds. docs/local-model.md has what other values let through.
PREPARE_SECONDS = 6 * 3600
_DEFAULTS = {"temperature": 0, "max_tokens": 2048}
_RIVALS = 5  # how many of the likeliest tokens to list at each place, for a call's confidence
_OPENER = "<tool_call>"  # of Granite, Qwen, GLM and Hermes
# A model with such a template opens its reply with markup, for which a grammar leaves no room.
_THINKS = re.compile(r"think|<\|channel", re.IGNORECASE)
_PATH = "/v1/chat/completions"


class Embedded:
    """Sends one Model's requests to a local model, which `engine` loads once for the process."""

    def __init__(self, name: str, extra: Json) -> None:
        self._name, self._extra = name, extra
        self._source = ""
        self.markup = Markup(())  # It has the model's control tokens once a request has been sent.

    async def prepare(self) -> "Engine":
        """Download, convert and load the model, as far as that is still to do."""
        if not self._source:
            if reason := extras.lack("local", "The local model"):
                raise ModelError(reason)
            self._source = resolve(self._name)
        from callsheet.models.local.engine import engine_for

        with off_the_clock(PREPARE_SECONDS):
            return await engine_for(self._source)

    async def send(self, request: Request, target: Target, sink: Sink | None) -> Reply:
        if any(getattr(message, "images", ()) for message in request.messages):
            raise ModelError("A local model reads text only. Use a hosted model for images.")
        engine = await self.prepare()
        self.markup, facts = engine.markup, await engine.facts()
        if request.tools.tools and not facts["chat_template_caps"]["supports_tools"]:
            raise NoToolSupport("The model's chat template has no place for tools.")
        body = self._body(request, target, engine)
        if isinstance(request, GrammarRequest) and not _THINKS.search(facts["chat_template"]):
            body.setdefault("grammar", request.grammar)
        forced = request.tool_choice == "required" and _OPENER in facts["chat_template"]
        if forced:  # llama.cpp allows prose before a required call, and a small model never stops.
            body["messages"].append({"role": "assistant", "content": _OPENER})
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        async with engine.turn():
            reply = await _streamed(engine, body, target, sink) if sink and not forced else None
            if reply is None:
                async with engine.request(_PATH, body) as response:
                    reply = PROTOCOL.reader(sink, target).whole(await response.read())
        return reply

    def _body(self, request: Request, target: Target, engine: "Engine") -> Json:
        request = replace(request, messages=[_as_json(message) for message in request.messages])
        body = _DEFAULTS | json.loads(encode_for_wire(PROTOCOL.body(request, target, False)))
        for message in body["messages"]:
            for call in message.get("tool_calls", ()):
                # The template decodes arguments, so a token could hide behind an escape.
                function = call["function"]
                function["arguments"] = json.dumps(
                    json.loads(function["arguments"]), ensure_ascii=False
                )
        for tool in body.get("tools", ()):
            _describe_arguments(tool["function"].get("parameters", {}))
        body |= {
            key: engine.markup.defuse(body[key]) for key in ("messages", "tools") if key in body
        }
        if body.pop("logprobs", False):
            body["n_probs"] = _RIVALS  # llama.cpp allows only this name in a stream with tools.
        return with_extra(target.with_reasoning(body), self._extra)


async def _streamed(engine: "Engine", body: Json, target: Target, sink: Sink) -> Reply | None:
    """The reply, or None if it should be asked for whole.

    A stream leaves out the probabilities of a call's name. So a reply that opens with a call,
    and has shown nothing, is dropped at once. Its prompt stays cached.
    """
    shown = False

    def show(delta: Delta) -> None:
        nonlocal shown
        shown = True
        sink(delta)

    reader, splitter = PROTOCOL.reader(show, target), EventSplitter()
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    async with engine.request(_PATH, body | streaming) as response:
        async for chunk in response.content.iter_any():
            for data in splitter.feed(chunk):
                reader.feed(data)
                if not shown and "n_probs" in body and b'"tool_calls":[' in data:
                    return None
    return reader.finish()


def _describe_arguments(parameters: Json) -> None:
    """Give each argument that has no description its own name as one.

    With bare arguments, Granite took `name` for the name of the thing, and booked under "Table".
    """
    for name, schema in parameters.get("properties", {}).items():
        if isinstance(schema, dict):
            schema.setdefault("description", f"{name.replace('_', ' ').capitalize()}.")


def _as_json(message: Message) -> Message:
    """A result wrapped in JSON.

    Small models learnt from results in JSON. Given bare text, Granite may invent an answer.
    """
    if not isinstance(message, ToolResult) or message.text.startswith(("{", "[")):
        return message
    wrapped = {"error" if message.failed else "result": message.text}
    return replace(message, text=json.dumps(wrapped, ensure_ascii=False))
