"""Recognises a call that the model only echoed from a question or a tool's result.

Anyone can plant call markup in a web page or a document, so such an echo must not run.
"""

import json
import re
from collections.abc import Iterable
from functools import cached_property

from callsheet.jsonrepair import read_object
from callsheet.messages import Message, Reply, Request, ToolCall
from callsheet.models.leaks.formats import read_block
from callsheet.models.leaks.markers import MARKER

_ESCAPED = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|([nrt]))?")
_LOOSE = (*"\"'`*\u200b", "<|message|>")


class Given:
    """The text of a conversation that the model did not write: questions and results."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def holds(self, text: str) -> bool:
        """Whether the given text contains this, however it is spaced, quoted or escaped."""
        return _squeeze(text) in self._squeezed

    def marks_up(self, call: ToolCall) -> bool:
        """Whether the given text has this call as markup, in any format and order of keys."""
        return identity(call) in self._calls

    @cached_property
    def _squeezed(self) -> str:
        """ReAct asks in every round, so only the messages since the last one are squeezed."""
        messages = list(self._request.messages)
        earlier, squeezed = self._request.memo.get("given", ([], ""))
        if messages[: len(earlier)] != earlier:
            earlier, squeezed = [], ""
        more = _squeeze("".join(f"{text}\0" for text in _texts(messages[len(earlier) :])))
        whole: str = squeezed + more
        self._request.memo["given"] = messages, whole
        return whole

    @cached_property
    def _calls(self) -> set[tuple[str, str]]:
        found: set[tuple[str, str]] = set()
        texts = _texts(self._request.messages)
        for text in {*texts, *map(_unescape, texts)}:
            at = 0
            while marker := MARKER.search(text, at):
                block = read_block(text, marker.start(), self._request.tools)
                found.update(map(identity, block.calls if block else ()))
                at = block.end if block else marker.end()
        return found


def identity(call: ToolCall) -> tuple[str, str]:
    """A call's name and sorted arguments, which are equal however the call was written."""
    name = call.wire_name.removeprefix("functions.")
    sent = read_object(call.raw)
    try:
        return name, json.dumps(json.loads(sent[0] if sent else call.raw or "{}"), sort_keys=True)
    except (ValueError, RecursionError):
        return name, call.raw


def _texts(messages: Iterable[Message]) -> list[str]:
    return [said.text for said in messages if not isinstance(said, Reply)]


def _unescape(text: str) -> str:
    """The text without JSON's escapes, which a result may have applied more than once."""
    return _ESCAPED.sub(lambda m: chr(int(m[1], 16)) if m[1] else "\n" if m[2] else "", text)


def _squeeze(text: str) -> str:
    text = _unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    for sign in _LOOSE:
        text = text.replace(sign, "")
    return "".join(text.split())
