"""Events on their way to one reader. Putting never waits, and a slow reader costs little memory."""

import asyncio
from collections import deque

from callsheet.events import Event, ProgressEvent, ReasoningEvent, TextEvent

BACKLOG = 1024  # Past so many unread events, text is merged and progress is dropped.
MERGED_CHARS = 4096
_TEXTS = (TextEvent, ReasoningEvent)


class Inbox:
    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self._loop = asyncio.get_running_loop()
        self._reader: asyncio.Future[None] | None = None

    def put(self, event: Event) -> None:
        if len(self.events) > BACKLOG:
            last = self.events[-1]
            if isinstance(event, ProgressEvent):
                return
            if isinstance(event, _TEXTS) and isinstance(last, _TEXTS):  # noqa: SIM102
                if last.type == event.type and len(last.text) < MERGED_CHARS:
                    self.events[-1] = type(last)(last.text + event.text)
                    return
        self.events.append(event)
        if self._reader:
            self.wake()

    def more(self) -> asyncio.Future[None]:
        self._reader = self._loop.create_future()
        return self._reader

    def wake(self, _: object = None) -> None:
        reader, self._reader = self._reader, None
        if reader and not reader.done():
            reader.set_result(None)
