"""Anthropic Messages. Thinking blocks go back untouched, and every request asks for caching."""

from collections.abc import Sequence
from urllib.parse import quote

from msgspec import Raw

from callsheet.errors import ModelError, UsageError
from callsheet.events import Sink
from callsheet.jsontext import Json, encode_for_wire
from callsheet.messages import (
    Declarations,
    Image,
    Message,
    Prompt,
    Reply,
    Request,
    ToolCall,
    ToolResult,
)
from callsheet.models.protocols import anthropic_hosted, dialects, turns
from callsheet.models.protocols.anthropic_reply import AnthropicReader, anthropic_error
from callsheet.models.protocols.base import Protocol, Target
from callsheet.models.protocols.reader import Reader
from callsheet.models.protocols.written import Written

VERSION = "2023-06-01"  # The later one refuses `temperature` on every model.
VERTEX_VERSION = "2026-10-21"  # Anthropic's SDK sends this one to Vertex.
VERTEX_SAMPLING_VERSION = "vertex-2023-10-16"  # It takes `temperature`, `top_p` and `top_k`.
MAX_TOKENS = 16_384  # The field is required, and thinking counts against it.
STRICT_CAPS = (20, 24, 16)  # for a request: tools, optional parameters, union-typed parameters
_NOTHING: tuple[int, ...] = (0, 0, 0)
_CACHED = {"cache_control": {"type": "ephemeral"}}
_THINKING = ("thinking", "redacted_thinking")


class Anthropic(Protocol):
    def path(self, target: Target, stream: bool) -> str:
        if target.vendor.cloud == "vertex":
            verb = "streamRawPredict" if stream else "rawPredict"
            return f"/publishers/anthropic/models/{quote(target.name, safe='@')}:{verb}"
        return "/messages"

    def headers(self, target: Target, key: str | None) -> dict[str, str]:
        version = {} if target.vendor.cloud == "vertex" else {"anthropic-version": VERSION}
        return version | ({"x-api-key": key} if key else {})

    def declare(self, tools: Declarations, target: Target) -> list[Json]:
        return _declare(tools)[0]

    def render(self, messages: Sequence[Message], target: Target, stale: int = 0) -> list[Json]:
        return _render(messages, target, stale, turns.Ids(), exact=False)

    def body(self, request: Request, target: Target, stream: bool) -> Json:
        """An `output` that strict decoding can't express raises UsageError: ask for it in words."""
        history = _History.of(turns.framed(request, target), target)
        body = {"model": target.name, "max_tokens": target.max_tokens or MAX_TOKENS}
        if request.instructions.strip():
            body["system"] = [_text(request.instructions) | _CACHED]
        body["messages"] = history.with_breakpoints()
        tools, spent = request.tools, _NOTHING
        if tools.tools:
            if "anthropic" not in tools.memo:
                declared, spent = _declare(tools)
                declared[-1] |= _CACHED
                tools.memo["anthropic"] = Raw(encode_for_wire(declared)), spent
            body["tools"], spent = tools.memo["anthropic"]
            if (choice := request.tool_choice) in ("none", "required"):
                body["tool_choice"] = {"type": "any" if choice == "required" else choice}
            elif choice != "auto":
                body["tool_choice"] = {"type": "tool", "name": choice}
        if request.output:
            schema = dialects.for_output(request.output, dialects.anthropic_strict)
            if _afford(spent, 0, schema) is None:
                raise UsageError("The answer's schema is past Anthropic's caps on strict schemas.")
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if target.temperature is not None:
            body["temperature"] = target.temperature
        if stream:
            body["stream"] = True
        if container := history.container and anthropic_hosted.id_if_alive(history.container):
            body["container"] = container
        if target.vendor.cloud == "vertex":  # It has the model in the URL.
            del body["model"]
            sampled = target.temperature is not None
            body["anthropic_version"] = VERTEX_SAMPLING_VERSION if sampled else VERTEX_VERSION
        return body

    def with_extra(self, body: Json, extra: Json, target: Target) -> Json:
        if "anthropic_version" in body and extra.keys() & {"temperature", "top_p", "top_k"}:
            body = body | {"anthropic_version": VERTEX_SAMPLING_VERSION}
        if "container" in body and isinstance(extra.get("container"), dict):
            # The user's own `container` object lists skills, and is merged with this one.
            body = body | {"container": {"id": body["container"]}}
        return super().with_extra(body, extra, target)

    def reader(self, sink: Sink | None, target: Target | None = None) -> Reader:
        return AnthropicReader(sink)

    def error(self, status: int, body: bytes) -> ModelError:
        return anthropic_error(status, body)


class _History(Written):
    def __init__(self, target: Target, stale: int) -> None:
        super().__init__(target, stale)
        self._ids = turns.Ids()
        self._recent: list[Json] = []  # the last four items, which have two user messages
        self.container: Json | None = None

    def render(self, messages: Sequence[Message], stale: int) -> list[Json]:
        target = self.target
        items = _render(messages, target, stale, self._ids, exact=True)
        self._recent = (self._recent + items)[-4:]
        self.container = anthropic_hosted.last_container(messages, target) or self.container
        self.is_final = not anthropic_hosted.has_open_call(messages, target)
        return items

    def with_breakpoints(self) -> list[Json | Raw]:
        """The messages, with a cache breakpoint on each of the last two from the user.

        The last one writes the cache. The other reads the previous round's entry, which Anthropic
        would otherwise look for only 20 blocks back.
        """
        items: list[Json | Raw] = [*self.encoded]
        for n, item in enumerate(self._recent, -len(self._recent)):
            if item["role"] == "user":
                *blocks, last = item["content"]
                items[n] = item | {"content": [*blocks, last | _CACHED]}
        return items


def _declare(tools: Declarations) -> tuple[list[Json], tuple[int, ...]]:
    """Declare the tools. Those past Anthropic's caps go without `strict`, but are still checked."""
    declared: list[Json] = []
    spent = _NOTHING
    for tool in tools.tools:
        entry: Json = {"name": tool.name, "description": tool.description}
        schema = tool.strict and dialects.strict_parameters(tool, dialects.anthropic_strict)
        if schema and (total := _afford(spent, 1, schema)):
            entry, spent = entry | {"input_schema": schema, "strict": True}, total
        else:
            entry["input_schema"] = dialects.object_root(tool.parameters)
        declared.append(entry)
    return declared, spent


def _afford(spent: tuple[int, ...], tools: int, schema: Json) -> tuple[int, ...] | None:
    total = tuple(map(sum, zip(spent, (tools, *dialects.anthropic_cost(schema)), strict=True)))
    return total if all(n <= cap for n, cap in zip(total, STRICT_CAPS, strict=True)) else None


def _render(
    messages: Sequence[Message], target: Target, stale: int, ids: turns.Ids, exact: bool
) -> list[Json]:
    rendered: list[Json] = []
    for n, message in enumerate(messages):
        role = "user"
        if isinstance(message, Prompt):
            blocks = _content(message) or [_text(turns.BLANK)]
        elif isinstance(message, ToolResult):
            blocks = [{"type": "tool_result", "tool_use_id": ids.of_result(message.wire_id)}]
            text = message.text if message.text.strip() else turns.BLANK
            blocks[0]["content"] = _content(message) if message.images or message.files else text
            if message.failed:
                blocks[0]["is_error"] = True
        else:
            kept = anthropic_hosted.blocks_to_send(messages, n, target)
            role, blocks = "assistant", _assistant(message, kept, n < stale, ids, exact)
        if rendered and rendered[-1]["role"] == role:
            rendered[-1]["content"] += blocks
        elif blocks:
            rendered.append({"role": role, "content": blocks})
    return rendered


def _assistant(
    reply: Reply, kept: list[Json | None], stale: bool, ids: turns.Ids, exact: bool
) -> list[Json]:
    blocks: list[Json] = []
    for block in turns.lay_out(reply, kept, _words, _text(reply.text)):
        if isinstance(block, ToolCall):
            use = {"type": "tool_use", "id": ids.of_call(block.wire_id), "name": block.wire_name}
            state = block.opaque if kept and block.opaque else {}
            blocks.append(use | {"input": turns.as_object(block.arguments, exact)} | state)
        elif block["type"] in _THINKING:
            if not stale:
                blocks.append(dict(block))
        elif block["type"] != "text" or block["text"].strip():
            blocks.append(dict(block))
    while blocks and blocks[-1]["type"] in _THINKING:  # A turn may not end in one.
        blocks.pop()
    return blocks


def _words(block: Json) -> str | None:
    return block["text"] if block["type"] == "text" else None


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _content(message: Prompt | ToolResult) -> list[Json]:
    blocks = [_text(message.text)] if message.text.strip() else []
    blocks += [{"type": "image", "source": _source(image)} for image in message.images]
    for file in message.files:
        source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
        blocks.append({"type": "document", "source": source, "title": file.name})
    return blocks


def _source(image: Image) -> Json:
    if (inline := turns.inline(image)) is None:
        return {"type": "url", "url": image.url}
    return {"type": "base64", "media_type": inline[0], "data": inline[1]}


PROTOCOL = Anthropic()
