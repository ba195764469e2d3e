"""Chat Completions, which most vendors speak: the request. `chat_reply` reads the answer."""

import hashlib
import re
from collections.abc import Sequence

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
from callsheet.models.protocols import dialects
from callsheet.models.protocols.base import Protocol, Target
from callsheet.models.protocols.chat_reply import ChatReader
from callsheet.models.protocols.patterns import with_plain_patterns
from callsheet.models.protocols.reshaping import inlined
from callsheet.models.protocols.written import Written
from callsheet.models.vendors import Vendor

ID_CHARS = 40
OPENING = "[The conversation begins.]"
_NINE_CHARACTERS = r"[A-Za-z0-9]{9}"
_ECHOED = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class Chat(Protocol):
    def path(self, target: Target, stream: bool) -> str:
        return "/chat/completions"

    def declare(self, tools: Declarations, target: Target) -> list[Json]:
        return [{"type": "function", "function": _function(t, target.vendor)} for t in tools.tools]

    def render(self, messages: Sequence[Message], target: Target, stale: int = 0) -> list[Json]:
        return _render(messages, target, stale, {})

    def body(self, request: Request, target: Target, stream: bool) -> Json:
        vendor, tools = target.vendor, request.tools
        messages: list[Json | Raw] = [*_History.of(request, target).encoded]
        if request.instructions:
            messages.insert(0, {"role": "system", "content": request.instructions})
        body: Json = {"model": target.name, "messages": messages}
        if tools.tools:
            body["tools"] = self.declared(tools, target)
            if (choice := request.tool_choice) in ("none", "required"):
                body["tool_choice"] = choice
            elif choice != "auto":
                body["tool_choice"] = {"type": "function", "function": {"name": choice}}
            if vendor.asks_parallel:
                body["parallel_tool_calls"] = True
            if stream and vendor.tool_stream and re.fullmatch(vendor.tool_stream, target.name):
                body["tool_stream"] = True
        if request.output is not None:
            body["response_format"] = _response_format(request.output, vendor)
        if target.temperature is not None:
            body["temperature"] = target.temperature
        if target.max_tokens is not None:
            body[vendor.max_tokens_field] = target.max_tokens
        if target.min_confidence is not None:
            body["logprobs"] = True
        if stream:
            body["stream"] = True
            if vendor.stream_usage:
                body["stream_options"] = {"include_usage": True}
        return body

    def reader(self, sink: Sink | None, target: Target | None = None) -> ChatReader:
        return ChatReader(sink, target.min_confidence if target else None)


class _History(Written):
    def __init__(self, target: Target, stale: int) -> None:
        super().__init__(target, stale)
        self._ids: dict[str, str] = {}

    def render(self, messages: Sequence[Message], stale: int) -> list[Json]:
        items = _render(messages, self.target, stale, self._ids)
        return _alternating(items, is_start=not self.messages)


def _render(
    messages: Sequence[Message], target: Target, stale: int, ids: dict[str, str]
) -> list[Json]:
    vendor = target.vendor
    rendered: list[Json] = []
    # A tool message holds only text, so the results' images and files follow in a user message.
    pictures: list[Json] = []
    for n, message in enumerate(messages):
        if isinstance(message, ToolResult):
            wire_id = ids.get(message.wire_id, message.wire_id)
            rendered.append({"role": "tool", "tool_call_id": wire_id, "content": message.text})
            if message.images or message.files:
                what = "Files" if message.files else "Images"
                pictures += _parts(f"{what} from call {wire_id}:", message)
            continue
        if pictures:
            _add_user(rendered, pictures, vendor)
            pictures = []
        if isinstance(message, Prompt):
            is_text = not (message.images or message.files)
            content = message.text if is_text else _parts(message.text, message)
            _add_user(rendered, content, vendor)
        else:
            rendered.append(_assistant(message, target, n < stale, ids))
    if pictures:
        _add_user(rendered, pictures, vendor)
    return rendered


def _alternating(messages: list[Json], is_start: bool) -> list[Json]:
    """The messages with the user first and no role twice in a row, as Gemma and Mistral want."""
    turns: list[Json] = []
    for message in messages:
        role = message["role"]
        if is_start and not turns and role != "user":
            turns.append({"role": "user", "content": OPENING})
        elif turns and role == turns[-1]["role"] != "tool":
            earlier = turns.pop()
            content = _joined(earlier["content"], message["content"])
            message = earlier | message | {"content": content}
        turns.append(message)
    return turns


def _joined(*contents: str | list[Json] | None) -> str | list[Json]:
    if not any(isinstance(content, list) for content in contents):
        return "\n\n".join(str(content) for content in contents if content)
    given = filter(None, contents)
    parts = (one if isinstance(one, list) else [{"type": "text", "text": one}] for one in given)
    return [part for some in parts for part in some]


def _function(tool: Declaration, vendor: Vendor) -> Json:
    function: Json = {"name": tool.name, "description": tool.description}
    if tool.strict and vendor.strict:
        function["strict"] = True
        parameters = dialects.strict_parameters(tool, dialects.openai_strict)
    else:
        parameters = dialects.object_root(tool.parameters)
    if vendor.dialect:
        parameters = inlined(parameters)
    function["parameters"] = dialects.kimi(parameters) if vendor.dialect == "kimi" else parameters
    return function


def _response_format(schema: Json, vendor: Vendor) -> Json:
    if not schema:
        return {"type": "json_object"}
    # A server that you run yourself can enforce more of a schema than OpenAI's strict form says.
    if vendor.needs_key or vendor.base_url.startswith("https:"):
        form = dialects.openai_output(schema)
    else:
        form = {"name": "answer", "schema": dialects.for_output(schema, with_plain_patterns)}
    return {"type": "json_schema", "json_schema": form}


def _parts(text: str, message: Prompt | ToolResult) -> list[Json]:
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    parts += [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]
    for file in message.files:
        parts.append({"type": "file", "file": {"filename": file.name, "file_data": file.data_url}})
    return parts


def _add_user(rendered: list[Json], content: str | list[Json], vendor: Vendor) -> None:
    if not vendor.user_after_tool and rendered and rendered[-1]["role"] == "tool":
        rendered.append({"role": "assistant", "content": "I have the results."})
    rendered.append({"role": "user", "content": content})


def _assistant(reply: Reply, target: Target, stale: bool, ids: dict[str, str]) -> Json:
    """The turn from its checked calls. Ids that had to change are added to `ids`."""
    vendor = target.vendor
    # A turn with no model was supplied by the client, with whatever this vendor had sent it.
    own = not reply.model or target.wrote(reply)
    turn: Json = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        turn["tool_calls"] = entries = []
        for call in reply.calls:
            wire_id = call.wire_id
            if (len(wire_id) > ID_CHARS and not target.wrote(reply)) or (
                vendor.nine_character_ids and not re.fullmatch(_NINE_CHARACTERS, wire_id)
            ):
                digest = hashlib.sha256(wire_id.encode(errors="replace")).hexdigest()
                wire_id = ids[call.wire_id] = digest[:9]
            function = {"name": call.wire_name, "arguments": call.arguments}
            entry: Json = {"id": wire_id, "type": "function", "function": function}
            if own and isinstance(call.opaque, dict):
                entry |= call.opaque
            entries.append(entry)
        if vendor.needs_signature:
            entries[0].setdefault("extra_content", _NO_SIGNATURE)
    elif not reply.text:
        turn["content"] = "(no reply)"  # Several vendors refuse an empty turn.
    if own and isinstance(reply.opaque, dict):
        turn |= {name: reply.opaque[name] for name in _ECHOED if name in reply.opaque}
        if stale:  # These may hold signatures over a history that has since changed.
            turn.pop("reasoning_details", None)
        if vendor.refuses_reasoning_content:
            turn.pop("reasoning_content", None)
    if vendor.needs_reasoning:
        turn.setdefault("reasoning_content", "")
    return turn


PROTOCOL = Chat()
