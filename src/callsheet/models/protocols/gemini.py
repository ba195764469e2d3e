"""Gemini generateContent. A thought signature goes back on the part that it came with."""

import mimetypes
import re
from collections.abc import Sequence
from urllib.parse import quote

from callsheet.errors import ModelError
from callsheet.events import Sink
from callsheet.jsontext import Json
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
from callsheet.models.protocols import dialects, turns
from callsheet.models.protocols.base import Protocol, Target
from callsheet.models.protocols.gemini_reply import SIGNATURE, GeminiReader, gemini_error
from callsheet.models.protocols.reader import Reader
from callsheet.models.protocols.written import Written

NO_SIGNATURE = "skip_thought_signature_validator"  # Google's word for a call from elsewhere
_MODES = {"auto": "VALIDATED", "none": "NONE", "required": "ANY"}
_BEFORE_3 = re.compile(r"gemini-[12]\b")


class Gemini(Protocol):
    def path(self, target: Target, stream: bool) -> str:
        folder = "publishers/google/models" if target.vendor.cloud == "vertex" else "models"
        name = target.name if "/" in target.name else f"{folder}/{target.name}"
        return f"/{quote(name)}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"

    def headers(self, target: Target, key: str | None) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def declare(self, tools: Declarations, target: Target) -> list[Json]:
        functions = [
            {"name": tool.name, "description": tool.description}
            | {"parametersJsonSchema": dialects.gemini(tool.parameters)}
            for tool in tools.tools
        ]
        return [{"functionDeclarations": functions}] if functions else []

    def render(self, messages: Sequence[Message], target: Target, stale: int = 0) -> list[Json]:
        return _render(messages, target, stale, turns.Ids(), exact=False)

    def body(self, request: Request, target: Target, stream: bool) -> Json:
        body: Json = {"contents": _History.of(turns.framed(request, target), target).encoded[:]}
        if request.instructions.strip():
            body["systemInstruction"] = {"parts": [{"text": request.instructions}]}
        if (tools := request.tools).tools:
            body["tools"] = self.declared(tools, target)
            if (choice := request.tool_choice) not in _MODES:
                named = {"mode": "ANY", "allowedFunctionNames": [choice]}
                body["toolConfig"] = {"functionCallingConfig": named}
            elif choice != "auto" or any(tool.strict for tool in tools.tools):
                body["toolConfig"] = {"functionCallingConfig": {"mode": _MODES[choice]}}
        config: Json = {}
        if request.output is not None:
            config["responseMimeType"] = "application/json"
        if request.output:
            config["responseJsonSchema"] = dialects.for_output(request.output, dialects.gemini)
        if target.temperature is not None:
            config["temperature"] = target.temperature
        if target.max_tokens is not None:
            config["maxOutputTokens"] = target.max_tokens
        return body | {"generationConfig": config} if config else body

    def with_extra(self, body: Json, extra: Json, target: Target) -> Json:
        if "tools" in body and extra.get("tools") and not _BEFORE_3.search(target.name):
            # Without this flag, Gemini refuses its own tools beside function declarations.
            # Older models refuse the flag itself.
            config = body.get("toolConfig", {}) | {"includeServerSideToolInvocations": True}
            body = body | {"toolConfig": config}
        return super().with_extra(body, extra, target)

    def reader(self, sink: Sink | None, target: Target | None = None) -> Reader:
        return GeminiReader(sink)

    def error(self, status: int, body: bytes) -> ModelError:
        return gemini_error(status, body)


class _History(Written):
    def __init__(self, target: Target, stale: int) -> None:
        super().__init__(target, stale)
        self._ids = turns.Ids()

    def render(self, messages: Sequence[Message], stale: int) -> list[Json]:
        return _render(messages, self.target, stale, self._ids, exact=True)


def _render(
    messages: Sequence[Message], target: Target, stale: int, ids: turns.Ids, exact: bool
) -> list[Json]:
    # Results need a content of their own, with one part for each call, so they count as a role.
    groups: list[tuple[str, list[Json]]] = []
    pictures: list[Json] = []  # those that can't go inside their result

    def add(role: str, parts: list[Json]) -> None:
        if groups and groups[-1][0] == role:
            groups[-1][1].extend(parts)
        elif parts:
            groups.append((role, parts))

    for n, message in enumerate(messages):
        if isinstance(message, ToolResult):
            add("results", [_result(message, ids.of_result(message.wire_id), target, pictures)])
            continue
        add("user", pictures)
        pictures = []
        if isinstance(message, Prompt):
            parts = [{"text": message.text}] if message.text.strip() else []
            parts += _names(message) + _attached(message)
            add("user", parts or [{"text": turns.BLANK}])
        else:
            add("model", _model(message, target, n < stale, ids, exact))
    add("user", pictures)
    return [{"role": role.replace("results", "user"), "parts": parts} for role, parts in groups]


def _result(result: ToolResult, id: str, target: Target, pictures: list[Json]) -> Json:
    response = {"error" if result.failed else "output": result.text}
    answer: Json = _named(id, result.wire_name, target) | {"response": response}
    if parts := _attached(result):
        if _BEFORE_3.search(target.name) or any("fileData" in part for part in parts):
            what = "Files" if result.files else "Images"
            pictures += [{"text": f"{what} from call {id}:"}, *parts]
        else:
            answer["parts"] = parts
        pictures += _names(result)
    return {"functionResponse": answer}


def _named(id: str, name: str, target: Target) -> Json:
    """A call's name and id. Vertex refuses the id, and pairs calls with results by order."""
    return {"name": name} if target.vendor.cloud == "vertex" else {"id": id, "name": name}


def _attached(message: Prompt | ToolResult) -> list[Json]:
    files = [{"inlineData": {"mimeType": f.media_type, "data": f.base64}} for f in message.files]
    return [*map(_image, message.images), *files]


def _names(message: Prompt | ToolResult) -> list[Json]:
    """A text part that names each file, since a model needs the name to pass it to a tool."""
    return [{"text": f'[The file "{file.name}" is attached.]'} for file in message.files]


def _image(image: Image) -> Json:
    if inline := turns.inline(image):
        return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
    media_type = mimetypes.guess_type(image.url.partition("?")[0])[0] or "image/jpeg"
    return {"fileData": {"mimeType": media_type, "fileUri": image.url}}


def _model(reply: Reply, target: Target, stale: bool, ids: turns.Ids, exact: bool) -> list[Json]:
    kept = [] if stale else turns.own_blocks(reply, target)
    # Gemini 3 wants a signature on a turn's first call, which older models don't always give.
    signed = bool(kept) and reply.model.partition(":")[2] == target.name
    parts: list[Json] = []
    for part in turns.lay_out(reply, kept, _words, {"text": reply.text}):
        if isinstance(part, ToolCall):
            call = _named(ids.of_call(part.wire_id), part.wire_name, target)
            state = (kept and part.opaque) or ({} if signed else {SIGNATURE: NO_SIGNATURE})
            parts.append(
                {"functionCall": call | {"args": turns.as_object(part.arguments, exact)}, **state}
            )
            signed = True
        else:
            parts.append(dict(part))
    return parts if any(part.get("text", "-").strip() for part in parts) else []


def _words(part: Json) -> str | None:
    return None if part.get("thought") else part.get("text")


PROTOCOL = Gemini()
