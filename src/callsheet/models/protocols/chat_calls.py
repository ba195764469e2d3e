"""Putting the fragments of streamed Chat Completions calls back together."""

from itertools import pairwise
from typing import Any

from msgspec import Raw, Struct, ValidationError
from msgspec.json import Decoder

from callsheet.jsontext import Json
from callsheet.messages import ToolCall

_decode_text: Decoder[str | None] = Decoder(str | None)


class Function(Struct, gc=False):
    name: str | None = None
    arguments: Raw = Raw(b"null")  # Raw, so that an object keeps its digits and repeated keys.


class Fragment(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: Function | None = None
    extra_content: Any = None
    thought_signature: Any = None


def arguments_of(function: Function) -> str:
    try:
        return _decode_text.decode(function.arguments) or ""
    except ValidationError:  # An object, where the protocol wants a string.
        return bytes(function.arguments).decode()


class _Draft(Struct, eq=False):
    """A call whose arguments are still arriving."""

    id: str = ""
    name: str = ""
    parts: list[str] = []
    opaque: Json = {}
    may_be_echo: bool = False  # With no arguments, it may be the last call's name sent again.

    @property
    def closed(self) -> bool:
        return bool(self.parts) and self.parts[-1].rstrip().endswith("}")

    @property
    def filled(self) -> bool:
        """Whether it is closed, and is more than the `{}` that some servers send first."""
        return self.closed and self.parts != ["{}"]

    def call(self, cut: bool) -> ToolCall:
        parts = self.parts
        cut |= self.may_be_echo and not parts
        # Some servers send all that there is so far in each fragment. Two such fragments could
        # also be a nested object that was cut, as in `{"a":` and `{"a":1}`.
        resent = len(parts) > 2 and all(later.startswith(part) for part, later in pairwise(parts))
        if resent and len(set(parts)) > 2:
            call = ToolCall(self.id, self.name, parts[-1], cut, repairs=("arguments resent",))
        else:
            call = ToolCall(self.id, self.name, "".join(parts), cut)
        call.opaque = self.opaque or None
        return call


class Calls(Struct):
    _drafts: list[_Draft] = []
    _known: dict[int | str, _Draft] = {}  # by index and by id
    _latest: _Draft | None = None

    def __bool__(self) -> bool:
        return bool(self._drafts)

    def arguments_so_far(self, name: str) -> list[str]:
        """The pieces of the call that is being written, if it is a call of that tool."""
        draft = self._latest
        return draft.parts if draft and draft.name.removeprefix("functions.") == name else []

    def finish(self, cut: bool) -> list[ToolCall]:
        """The finished calls. Where they were interleaved, a cut one need not be the last."""
        calls, last = [], (self._latest, *self._drafts[-1:])
        for draft in self._drafts:
            calls.append(draft.call(cut and (draft in last or not draft.closed)))
        return calls

    def add(self, fragment: Fragment, whole: bool) -> bool:
        """Say whether the fragment held anything. A `whole` one is a call of its own."""
        function = fragment.function or Function()
        name, text = function.name or "", arguments_of(function)
        wire_id = "" if fragment.id is None else str(fragment.id)
        if not (name or text or wire_id or fragment.extra_content):
            return False
        draft = None if whole else self._continued(fragment.index, wire_id, name, text)
        if draft is None:
            self._drafts.append(draft := _Draft())
            before = self._latest if fragment.index is None else self._known.get(fragment.index)
            draft.may_be_echo = not whole and before is not None and before.name == name
        if fragment.index is not None:
            self._known[fragment.index] = draft
        if wire_id and not draft.id:
            draft.id = wire_id
            self._known[wire_id] = draft
        if name:  # It may come again, in pieces, or longer each time.
            draft.name = (name if name.startswith(draft.name) else draft.name + name)[:1000]
        if text:
            draft.parts.append(text)
        if fragment.extra_content is not None:
            draft.opaque["extra_content"] = fragment.extra_content
        if fragment.thought_signature is not None:
            draft.opaque["thought_signature"] = fragment.thought_signature
        self._latest = draft
        return True

    def _continued(self, index: int | None, wire_id: str, name: str, text: str) -> _Draft | None:
        """The call that a fragment goes on with, or None if it starts one.

        No field can be trusted alone: servers omit, repeat and reuse indexes, ids and names.
        In doubt, join. Two calls joined are refused as unreadable, but one call split could
        leave a first half with no arguments, and that would run.
        """
        draft = self._latest if index is None else self._known.get(index)
        if draft is None:  # A new index.
            same = self._known.get(wire_id) if wire_id else None if name else self._latest
            if same is None or name not in ("", same.name) or same.filled:
                return None
            return same
        if wire_id and draft.id and wire_id != draft.id:  # A new id.
            if (same := self._known.get(wire_id)) and name in ("", same.name):
                return same
            opens = not text or (name and text.lstrip().startswith(("{", '"{', "`")))
            starts = name not in ("", draft.name) or (draft.filled and opens)
        elif name and draft.name and name != draft.name:
            starts = bool(draft.parts)  # Else the name itself comes in pieces.
        # With no new index or id, only the name and a new object show a second call of one tool.
        else:
            opens = name and not wire_id and text[:1] == "{"
            starts = bool(opens) and draft.filled and not text.startswith(draft.parts[0])
        return None if starts else draft
