"""The event loop that connections live on.

A socket or a child process belongs to the loop that made it, but an agent's callers come and go
with loops of their own. So every source connects on one lasting loop, in a daemon thread.
"""

import asyncio
import atexit
import contextvars
import os
import threading
import weakref
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_EXIT_SECONDS = 8  # The MCP SDK takes up to 6.5 to kill a server that won't leave.

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process: a fork has no copy of the thread.
_held: set["Held[Any]"] = set()


async def in_background(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on the lasting loop. Cancelling the caller cancels it."""
    loop = _loops.get(os.getpid())
    if loop is None:
        fresh = asyncio.new_event_loop()
        loop = _loops.setdefault(os.getpid(), fresh)
        if loop is fresh:
            threading.Thread(target=loop.run_forever, name="callsheet-sources", daemon=True).start()
        else:
            fresh.close()
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


class Held(Generic[T]):
    """Keeps a context manager open until it is stopped, `owner` is collected, or Python exits.

    One task both enters and leaves it, as anyio demands. Use it only on the lasting loop, and
    give it a context manager that has no reference to `owner`.
    """

    def __init__(self, context: AbstractAsyncContextManager[T], owner: object) -> None:
        self._loop = asyncio.get_running_loop()
        self._entered: asyncio.Future[T] = self._loop.create_future()
        self._stopped = asyncio.Event()
        self._finalizer = weakref.finalize(owner, self._loop.call_soon_threadsafe, self.stop)
        self._finalizer.atexit = False
        self._task = self._loop.create_task(self._hold(context), context=contextvars.Context())
        self._task.add_done_callback(self._ended)
        _held.add(self)

    @property
    def ours(self) -> bool:
        """False in a forked child, where it must be left alone."""
        return self._loop is _loops.get(os.getpid())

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
        _held.discard(self)
        self._finalizer.detach()
        error = None if task.cancelled() else task.exception()
        if not self._entered.done():
            self._entered.set_exception(error or ConnectionAbortedError("closed while connecting"))
            self._entered.exception()  # Whoever asked may have stopped waiting.


@atexit.register
def _close_all() -> None:
    async def close() -> None:
        closing = asyncio.gather(*(held.close() for held in _held))
        await asyncio.wait([closing], timeout=_EXIT_SECONDS)

    if _held and (loop := _loops.get(os.getpid())):
        asyncio.run_coroutine_threadsafe(close(), loop).result()
