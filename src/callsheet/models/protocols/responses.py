"""OpenAI Responses, with `store` off: each request carries the whole history and its reasoning."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Raw

from callsheet.events import Sink
from callsheet.jsontext import Json
from callsheet.messages import (
    Declaration,
    Declarations,
    Message,
    Prompt,
    Reply,
    Request,
    ToolResult,
)
from callsheet.models.protocols import dialects, turns
from callsheet.models.protocols.base import Protocol, Target
from callsheet.models.protocols.reader import Reader
from callsheet.models.protocols.responses_reply import ResponsesReader, answer_of, words_of
from callsheet.models.protocols.written import Written

# Encrypted reasoning comes unasked from OpenAI, but not from every host of these models. Models
# that don't reason may refuse the request for it.
_REASONS = re.compile(r"(^|[/.])(gpt-[5-9]|o\d|codex|grok)(?!.*-chat)")


class Responses(Protocol):
    def path(self, target: Target, stream: bool) -> str:
        return "/responses"

    def declare(self, tools: Declarations, target: Target) -> list[Json]:
        return [_function(tool) for tool in tools.tools]

    def render(self, messages: Sequence[Message], target: Target, stale: int = 0) -> list[Json]:
        return _History(target, stale).render(messages, stale)

    def body(self, request: Request, target: Target, stream: bool) -> Json:
        items: list[Json | Raw] = [*_History.of(request, target).encoded]
        tools = request.tools
        body: Json = {"model": target.name, "input": items, "store": False}
        if request.instructions:
            body["instructions"] = request.instructions
        if _REASONS.search(target.name):
            body["include"] = ["reasoning.encrypted_content"]
        if tools.tools:
            body["tools"] = self.declared(tools, target)
            if (choice := request.tool_choice) in ("none", "required"):
                body["tool_choice"] = choice
            elif choice != "auto":
                body["tool_choice"] = {"type": "function", "name": choice}
        if request.output:
            body["text"] = {
                "format": {"type": "json_schema", **dialects.openai_output(request.output)}
            }
        elif request.output is not None:
            body["text"] = {"format": {"type": "json_object"}}
            # The word JSON has to be in `input`; in `instructions` it doesn't count.
            items.insert(0, {"role": "system", "content": "Answer in JSON."})
        if target.temperature is not None:
            body["temperature"] = target.temperature
        if target.max_tokens is not None:
            body["max_output_tokens"] = target.max_tokens
        if stream:
            body["stream"] = True
        return body

    def reader(self, sink: Sink | None, target: Target | None = None) -> Reader:
        return ResponsesReader(sink)


class _History(Written):
    def __init__(self, target: Target, stale: int) -> None:
        super().__init__(target, stale)
        self._ids = turns.Ids()

    def render(self, messages: Sequence[Message], stale: int) -> list[Json]:
        items: list[Json] = []
        ids = self._ids
        for n, message in enumerate(messages):
            if isinstance(message, Prompt):
                items.append({"role": "user", "content": _content(message)})
            elif isinstance(message, ToolResult):
                result = {"call_id": ids.of_result(message.wire_id), "output": _content(message)}
                items.append({"type": "function_call_output", **result})
            else:
                items += _assistant(message, self.target, n < stale, ids)
        return items


def _function(tool: Declaration) -> Json:
    if tool.strict:
        parameters = dialects.strict_parameters(tool, dialects.openai_strict)
    else:
        parameters = dialects.object_root(tool.parameters)
    # Without `strict`, the server turns it on and makes optional parameters required.
    named = {"type": "function", "name": tool.name, "description": tool.description}
    return named | {"parameters": parameters, "strict": tool.strict}


def _content(message: Prompt | ToolResult) -> str | list[Json]:
    if not (message.images or message.files):
        return message.text
    parts = [{"type": "input_text", "text": message.text}] if message.text else []
    images = [{"type": "input_image", "image_url": i.url, "detail": "auto"} for i in message.images]
    files = [
        {"type": "input_file", "filename": file.name, "file_data": file.data_url}
        for file in message.files
    ]
    return parts + images + files


def _assistant(reply: Reply, target: Target, stale: bool, ids: turns.Ids) -> Iterator[Json]:
    """The items of a reply.

    The server ties a reasoning item to the next item by their ids, and wants both or neither.
    """
    kept = turns.own_blocks(reply, target)
    if kept and answer_of([item for item in kept if item]) != reply.text:
        kept = []
    if not kept and reply.text:
        yield {"role": "assistant", "content": reply.text}
    # With nothing stored, a reasoning item that holds no state can't be looked up.
    linked = not stale and all(
        item.get("encrypted_content") or item.get("content")
        for item in kept
        if item and item["type"] == "reasoning"
    )
    calls = iter(reply.calls)
    reasoning: list[Json] = []
    for item in [*kept, *[None] * (len(reply.calls) - kept.count(None))]:
        if item is not None and item["type"] == "reasoning":
            reasoning.append(item)
            continue
        if item is None and (call := next(calls, None)):
            item = {"type": "function_call", "call_id": ids.of_call(call.wire_id)}
            item |= {"name": call.wire_name, "arguments": call.arguments}
            if kept and linked and call.opaque:
                item |= call.opaque
        elif item is None:
            linked = False
        elif item["type"] == "message" and not item["content"]:
            item = None
        elif item["type"] == "message" and not (linked and "id" in item):
            phase = {"phase": item["phase"]} if "phase" in item else {}
            item = {"role": "assistant", "content": words_of(item), **phase}
        elif not linked:
            item = None
        if item is not None:
            yield from map(dict, reasoning if linked else ())
            yield dict(item)
        reasoning = []


PROTOCOL = Responses()
