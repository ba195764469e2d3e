"""Reading what a client supplies in Chat Completions form, into a history that any vendor takes.

Such a history is only context. Clients trim and edit theirs, so it is mended rather than refused:
ids become unique, every call gets one result, and a result with no call becomes plain text.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import jiter

from callsheet.errors import UsageError
from callsheet.files import File
from callsheet.jsontext import encode
from callsheet.messages import (
    NO_TOOLS,
    TOOL_NAME,
    Declaration,
    Declarations,
    Image,
    Message,
    Prompt,
    Reply,
    ToolCall,
    ToolResult,
)

NO_RESULT = "No result was recorded for this call."
NO_ATTACHMENT = "[An attachment was left out here, which the model can't take.]"
# It also matches the start of a name that is empty, or begins with a digit or a dash.
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]|\A(?=[0-9-]|\Z)")
_CARRIED = re.compile(r"(?:Images|Files) from call (.+):")  # as `chat.py` writes it
_ECHOED = {"reasoning_content": str, "reasoning_details": list, "extra_content": dict}


class _Turn:
    """An assistant turn whose results are being gathered."""

    def __init__(self, calls: list[tuple[str, ToolCall]]) -> None:
        self.calls = [call for _, call in calls]
        self.open: dict[str, list[ToolCall]] = {}  # by the id that the client used
        for given, call in reversed(calls):
            self.open.setdefault(given, []).append(call)
        self.results: dict[str, ToolResult] = {}
        self.later: list[Message] = []  # what must wait until after the results

    def take_back(self, content: Any, where: str) -> bool:
        """Whether this is the user message in which we had put the results' images and files.

        If so they go back into their results, so that `Run.messages` reads as it was made.
        """
        carried: dict[str, list[Any]] = {}
        parts = None
        for part in content if isinstance(content, list) and self.results else ():
            label = isinstance(part, dict) and _CARRIED.fullmatch(str(part.get("text")))
            if label and label[1] in self.results:
                parts = carried.setdefault(label[1], [])
            elif parts is None or not isinstance(part, dict) or "text" in part:
                return False
            else:
                parts.append(part)
        for id, parts in carried.items():
            result, (_, images, files) = self.results[id], _content(parts, where, is_old=True)
            result.images, result.files = result.images + images, result.files + files
        return bool(carried)

    def close(self) -> list[Message]:
        results = (
            self.results.get(call.wire_id) or ToolResult(call.wire_id, call.wire_name, NO_RESULT)
            for call in self.calls
        )
        return [*results, *self.later]


def read_messages(messages: Sequence[Any]) -> tuple[str, list[Message]]:
    """The system text, and the other messages. Each is a dict or an SDK's object."""
    if not isinstance(messages, list | tuple):
        raise UsageError('messages must be a list like [{"role": "user", "content": "Hello"}].')
    system: list[str] = []
    history: list[Message] = []
    ids: set[str] = set()
    turn = _Turn([])
    read = [_mapping(item, f"messages[{n}]") for n, item in enumerate(messages)]
    question = max((n for n, one in enumerate(read) if one.get("role") == "user"), default=0)
    for n, message in enumerate(read):
        where, role = f"messages[{n}]", message.get("role")
        # The AI SDK's interface sends `parts`, where Chat Completions has `content`.
        content = message.get("parts") if message.get("content") is None else message["content"]
        if role == "user" and turn.take_back(content, where):
            continue
        text, images, files = _content(content, where, is_old=n < question)
        if role in ("system", "developer"):
            system.append(text)
        elif role == "user":
            name = message.get("name")  # Few vendors take the field, so it goes into the text.
            turn.later.append(Prompt(f"{name}: {text}" if name else text, images, files))
        elif role in ("tool", "function"):
            if waiting := turn.open.get(str(message.get("tool_call_id") or "")):
                call = waiting.pop()
                result = ToolResult(call.wire_id, call.wire_name, text, False, images, files)
                turn.results[call.wire_id] = result
            else:
                text = f"The result of an earlier tool call:\n{text}"
                turn.later.append(Prompt(text, images, files))
        elif role == "assistant":
            entries = message.get("tool_calls") or []
            if not isinstance(entries, list | tuple):
                raise UsageError(f"{where}.tool_calls must be a list.")
            calls = [_call(e, f"{where}.tool_calls[{i}]", ids) for i, e in enumerate(entries)]
            if calls or text:
                history += turn.close()
                turn = _Turn(calls)
                echo = {k: v for k, t in _ECHOED.items() if isinstance(v := message.get(k), t)}
                reasoning = str(echo.get("reasoning_content", ""))
                history.append(Reply(text, turn.calls, reasoning, opaque=echo or None))
        else:
            roles = "system, developer, user, assistant or tool"
            raise UsageError(f"{where}.role must be {roles}, not {role!r:.40}.")
    history += turn.close()
    if not history:
        raise UsageError("messages must hold at least one message from the user.")
    return "\n\n".join(filter(None, system)), history


def _mapping(item: Any, where: str) -> Mapping[str, Any]:
    if hasattr(item, "model_dump"):
        item = item.model_dump(exclude_none=True)
    if not isinstance(item, (dict, Mapping)):  # The first is far quicker to ask.
        raise UsageError(f"{where} must be an object, not {type(item).__name__}.")
    return item


def _content(
    content: Any, where: str, is_old: bool
) -> tuple[str, tuple[Image, ...], tuple[File, ...]]:
    """The text, images and files of a message's content.

    An attachment that can't be used becomes a note if its message is old. A client sends its old
    messages with each question, so a refusal would end the chat for good.
    """
    if content is None or isinstance(content, str):
        return content or "", (), ()
    if not isinstance(content, list | tuple):
        raise UsageError(f"{where}.content must be text or a list of parts.")
    parts: list[str | Image | File | None] = []
    for n, part in enumerate(content):
        try:
            parts.append(_part(part, f"{where}.content[{n}]"))
        except UsageError:
            if not is_old:
                raise
            parts.append(NO_ATTACHMENT)
    return (
        "\n".join(part for part in parts if isinstance(part, str)),
        tuple(part for part in parts if isinstance(part, Image)),
        tuple(part for part in parts if isinstance(part, File)),
    )


def _part(part: Any, where: str) -> str | Image | File | None:
    match part:
        case {"type": "step-start" | "reasoning"}:  # The AI SDK's, and no part of what was said.
            return None
        case str(text) | {"text": str(text)} | {"refusal": str(text)}:
            return text
        case Image(url) | {"image_url": str(url) | {"url": str(url)}}:
            if not url.startswith(("https://", "http://", "data:image/")):
                raise UsageError(f"{where} needs an https: or data:image/ URL.")
            return Image(url)
        case File():
            return part
        case {"file": {"file_data": str(data)} as file} | ({"file_data": str(data)} as file):
            return File.from_base64(data, name=file.get("filename") or "")
        case {"type": "file" | "input_file"}:
            raise UsageError(f"{where} needs file_data. No id or URL is fetched.")
    raise UsageError(f"{where} must be a text, image_url or file part.")


def _call(item: Any, where: str, ids: set[str]) -> tuple[str, ToolCall]:
    """The id as given, and the call with one that is not in `ids`."""
    entry = _mapping(item, where)
    function = _mapping(entry.get("function"), f"{where}.function")
    name, raw = function.get("name"), function.get("arguments")
    if not isinstance(name, str):
        raise UsageError(f"{where}.function.name must be text.")
    try:
        raw = raw if isinstance(raw, str) else encode(raw).decode()
        readable = isinstance(jiter.from_json(raw.encode(), allow_inf_nan=False), dict)
    except (TypeError, ValueError, RecursionError):
        raw, readable = raw if isinstance(raw, str) else "", False
    wire_id = given = str(entry.get("id") or "")
    n = len(ids)
    while not wire_id or wire_id in ids:
        wire_id, n = f"h{n:08d}", n + 1
    ids.add(wire_id)
    legal = _ILLEGAL.sub("_", name)[:64]
    extra = entry.get("extra_content")
    opaque = {"extra_content": extra} if isinstance(extra, dict) else None
    arguments = raw if readable else "{}"
    return given, ToolCall(wire_id, legal, raw, opaque=opaque, name=name, arguments=arguments)


def read_declarations(
    tools: Sequence[Any] | None, legal: re.Pattern[str] = TOOL_NAME
) -> Declarations:
    """The `tools` of a Chat Completions request, whose names must be `legal`."""
    if not tools:
        return NO_TOOLS
    form = '{"type": "function", "function": {"name": ..., "parameters": {...}}}'
    if not isinstance(tools, list | tuple):
        raise UsageError(f"tools must be a Registry, or a list of {form}.")
    declared: dict[str, Declaration] = {}
    for n, tool in enumerate(tools):
        match tool:
            case {"function": {"name": str(name), **rest}} if isinstance(
                parameters := rest.get("parameters") or {"type": "object", "properties": {}}, dict
            ):
                description, strict = str(rest.get("description") or ""), bool(rest.get("strict"))
            case _:
                raise UsageError(f"tools[{n}] must be {form}. Put plain functions in a Registry.")
        if not legal.fullmatch(name) or name in declared:
            raise UsageError(
                f"tools[{n}]: {name[:80]!r} must be a name of its own, of up to 64 letters, "
                "digits, _ and -, that starts with a letter or _."
            )
        declared[name] = Declaration(name, description, parameters, strict)
    return Declarations.of(declared.values())
