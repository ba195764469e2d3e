"""Keeps a connection open between calls, on the background loop, and makes sure that it closes."""

import asyncio
import atexit
import contextvars
import os
import weakref
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

from callsheet.background import wait_for

T = TypeVar("T")
_EXIT_SECONDS = 8  # The MCP SDK takes up to 6.5 to kill a server that won't leave.

_kept: set["KeepAlive[Any]"] = set()


class KeepAlive(Generic[T]):
    """Keeps a context manager open until it is stopped, `owner` is collected, or Python exits.

    One task both enters and leaves it, as anyio demands. Use it only on the background loop,
    and give it a context manager that has no reference to `owner`.
    """

    def __init__(self, context: AbstractAsyncContextManager[T], owner: object) -> None:
        self._pid = os.getpid()
        loop = asyncio.get_running_loop()
        self._entered: asyncio.Future[T] = loop.create_future()
        self._stopped = asyncio.Event()
        self._finalizer = weakref.finalize(owner, loop.call_soon_threadsafe, self.stop)
        self._finalizer.atexit = False
        self._task = loop.create_task(self._hold(context), context=contextvars.Context())
        self._task.add_done_callback(self._ended)
        _kept.add(self)

    @property
    def ours(self) -> bool:
        """Whether this process made it. A forked child must leave it alone."""
        return self._pid == os.getpid()

    @property
    def alive(self) -> bool:
        return self.ours and not self._stopped.is_set() and not self._task.done()

    async def value(self) -> T:
        return await asyncio.shield(self._entered)

    def stop(self) -> None:
        if self.alive:
            self._stopped.set()
            if not self._entered.done():
                self._task.cancel()

    async def close(self) -> None:
        self.stop()
        if self.ours:
            await asyncio.wait([self._task])

    async def _hold(self, context: AbstractAsyncContextManager[T]) -> None:
        async with context as value:
            self._entered.set_result(value)
            await self._stopped.wait()

    def _ended(self, task: asyncio.Task[None]) -> None:
        _kept.discard(self)
        self._finalizer.detach()
        error = None if task.cancelled() else task.exception()
        if not self._entered.done():
            self._entered.set_exception(error or ConnectionAbortedError("closed while connecting"))
            # Mark the exception as seen, since the caller may have stopped waiting for it.
            self._entered.exception()


@atexit.register
def _close_all() -> None:
    async def close() -> None:
        closing = asyncio.gather(*(kept.close() for kept in _kept))
        await asyncio.wait([closing], timeout=_EXIT_SECONDS)

    if any(kept.ours for kept in list(_kept)):
        wait_for(close())
