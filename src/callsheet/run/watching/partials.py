"""Adds `partial` events to a stream, so that a form can fill while a typed answer arrives.

Each one holds the whole answer so far. So the next comes only once the text has grown by a fixed
share, which keeps the work and the bytes linear in the answer's length. It is the reader who does
that work: a run that nobody reads does none.
"""

import re
from collections.abc import AsyncIterator

import jiter

from callsheet.events import CallEvent, Event, PartialEvent, ResetEvent, SketchEvent, TextEvent
from callsheet.run.process.handle import Handle

GROWTH = 1 + 1 / 16
OPENING = re.compile(r"\s*(?:`{3,}\w*)?")  # A model may put its JSON in a code fence.


def with_partials(handle: Handle) -> AsyncIterator[Event]:
    return aiter(handle) if handle.run.opened.output is None else _typed_events(handle)


async def _typed_events(handle: Handle) -> AsyncIterator[Event]:
    answer = GrowingAnswer()
    async for event in handle:
        if event.type == "done" and (partial := answer.read()):
            yield partial
        if not isinstance(event, SketchEvent):
            yield event
        if isinstance(event, TextEvent | SketchEvent):
            if partial := answer.add(event):
                yield partial
        elif isinstance(event, ResetEvent | CallEvent):
            answer = GrowingAnswer()


class GrowingAnswer:
    def __init__(self) -> None:
        self._last: PartialEvent | None = None
        self._pieces: list[str] = []
        self._chars = self._chars_read = 0
        self._kind, self._is_wrapped = "", False

    def add(self, piece: TextEvent | SketchEvent) -> PartialEvent | None:
        is_restart = isinstance(piece, SketchEvent) and not piece.text
        if is_restart or piece.type != self._kind:  # After its sketches, the text comes whole.
            self._begin(piece)
        self._pieces.append(piece.text)
        self._chars += len(piece.text)
        return self.read() if self._chars >= self._chars_read * GROWTH else None

    def read(self) -> PartialEvent | None:
        """The value so far, if the text is the start of some JSON and the value has changed."""
        text, self._chars_read = "".join(self._pieces), self._chars
        json = OPENING.sub("", text, count=1).encode(errors="replace")
        try:
            value = jiter.from_json(json, partial_mode="trailing-strings", allow_inf_nan=False)
            partial = PartialEvent(value["value"] if self._is_wrapped else value)
        except (ValueError, LookupError, TypeError):
            return None
        if partial == self._last:
            return None
        self._last = partial
        return partial

    def _begin(self, piece: TextEvent | SketchEvent) -> None:
        self._kind = piece.type
        self._is_wrapped = isinstance(piece, SketchEvent) and piece.is_wrapped
        self._pieces = []
        self._chars = self._chars_read = 0
