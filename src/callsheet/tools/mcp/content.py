"""From the result of an MCP call to the text, images and files that a model reads."""

import json
from typing import Any
from urllib.parse import unquote

from callsheet.errors import Doubtful, UsageError
from callsheet.files import IMAGE_TYPES, File
from callsheet.headers import hide
from callsheet.jsontext import encode
from callsheet.messages import Image
from callsheet.tools.remote.credentials import without_secrets
from callsheet.tools.results import Structured


def content_of(result: Any, secrets: list[str]) -> str | list[str | Image | File]:
    texts: list[str] = []
    attached: list[Image | File] = []
    for block in result.content:
        item = block.resource if block.type == "resource" else block
        data = getattr(item, "data", None) or getattr(item, "blob", None)
        if hasattr(item, "text"):
            texts.append(item.text)
        elif data and item.mime_type in IMAGE_TYPES:
            attached.append(Image(f"data:{item.mime_type};base64,{data}"))
        elif data:
            name = hide(unquote(getattr(item, "uri", "").partition("?")[0]), secrets)
            try:
                attached.append(
                    without_secrets(File.from_base64(data, item.mime_type, name), secrets)
                )
            except UsageError as error:  # The call was made all the same.
                texts.append(f"[A file was left out. {error}]")
        elif block.type == "resource_link":
            texts.append(f"[{item.name}]({item.uri}) {item.description or ''}".strip())
        else:
            texts.append(f"[{item.mime_type or 'binary'} content, which can't be shown]")
    structured = result.structured_content
    if structured is not None and not _repeats(result.content, structured):
        texts.append(encode(structured).decode())
    text = hide("\n".join(texts), secrets)
    if structured is not None and not result.is_error:
        data = unwrapped(structured, otherwise=structured)
        shown = hide(data if isinstance(data, str) else encode(data).decode(), secrets)
        text = Structured(text).having(shown, isinstance(data, str))
    if result.is_error:
        raise Doubtful(text or "The tool failed, and gave no reason.")
    return [*filter(None, [text]), *attached] if attached else text


def unwrapped(fields: Any, otherwise: Any) -> Any:
    """What lies in the `{"result": ...}` that SDKs put around a value that is no object."""
    return (
        fields["result"] if isinstance(fields, dict) and list(fields) == ["result"] else otherwise
    )


def _repeats(blocks: list[Any], structured: Any) -> bool:
    """Whether the content blocks hold the structured value, as the specification asks.

    SDKs wrap a value that is no object, as in `{"result": 5}`, and send a list as a block an item.
    """
    if any(_holds(block, structured) for block in blocks):
        return True
    if isinstance(structured, dict) and len(structured) == 1:
        (inner,) = structured.values()
        return _repeats(blocks, inner)
    if isinstance(structured, list) and 0 < len(structured) == len(blocks):
        return all(map(_holds, blocks, structured))
    return False


def _holds(block: Any, value: Any) -> bool:
    if value == block.model_dump(mode="json", by_alias=True, exclude_none=True):
        return True
    try:
        return block.type == "text" and bool(block.text == value or json.loads(block.text) == value)
    except (ValueError, RecursionError):
        return False
