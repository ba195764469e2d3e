"""A run's events as users iterate them. Leaving the iteration leaves the run."""

import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING

from callsheet.events import EndEvent, Event
from callsheet.run.process.handle import Handle
from callsheet.run.runs import Runs


class Stream:
    """The events of one run, for `async for`.

    Python closes a generator when the last reference to it goes. So `async for` is given the only
    strong reference, and `break` then cancels the run even if the stream is also kept in a
    variable.
    """

    def __init__(self, runs: Runs, begin: Callable[[], Awaitable[Handle]]) -> None:
        events = _events(runs, begin)
        self._keeping: object = events
        self._events = weakref.ref(events)

    def __aiter__(self) -> AsyncIterator[Event]:
        events, self._keeping = self._events(), None
        return events or self

    async def __anext__(self) -> Event:
        if events := self._events():
            return await anext(events)
        raise StopAsyncIteration

    if not TYPE_CHECKING:  # A type checker should still refuse this.

        def __iter__(self):
            raise TypeError("Read a stream with `async for event in ...`.")

    async def aclose(self) -> None:
        if events := self._events():
            await events.aclose()


async def _events(
    runs: Runs, begin: Callable[[], Awaitable[Handle]]
) -> AsyncGenerator[Event, None]:
    from callsheet.run.watching.partials import with_partials

    handle = await begin()
    try:
        async for event in with_partials(handle):
            if type(event) is EndEvent:
                await runs.give(event.run)
            yield event
    finally:
        await handle.leave()
