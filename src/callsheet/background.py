"""One lasting event loop in a thread, for blocking callers and for connections that must last.

Blocking code can wait for it even where an event loop already runs, as in Jupyter. And a socket or
child process belongs to the loop that made it, while an agent's callers come and go with theirs.
"""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from callsheet.errors import UsageError

T = TypeVar("T")


class _Background:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._closing = self.loop.create_future()
        self.thread = threading.Thread(target=self._serve, name="callsheet", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        _hide_loop_from_other_greenlets()
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(asyncio.wait([self._closing]))

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self._closing.set_result, None)
        self.thread.join(2)


def _hide_loop_from_other_greenlets() -> None:
    """Keep gevent's other greenlets from seeing our event loop as theirs.

    Under gevent this "thread" is a greenlet, and shares a real thread with the program.

    asyncio notes its running loop for the real thread. Every other greenlet would see it, sync
    tools included, and Django would refuse all their queries. So each switch swaps the note.
    """
    greenlet = sys.modules.get("greenlet")
    if greenlet is None or (ours := greenlet.getcurrent()).parent is None:
        return
    put_aside: asyncio.AbstractEventLoop | None = None

    def is_ours(task: Any) -> bool:  # SQLAlchemy's async calls run in child greenlets.
        return task is not None and (task is ours or is_ours(task.parent))

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        nonlocal put_aside
        if is_ours(greenlets[0]) != is_ours(greenlets[1]):
            put_aside, restored = asyncio._get_running_loop(), put_aside
            asyncio._set_running_loop(restored)
        if earlier_tracer:
            earlier_tracer(event, greenlets)

    earlier_tracer = greenlet.settrace(on_switch)


# These are keyed by process id, since a forked child inherits its parent's loop but not its thread.
_backgrounds: dict[int, _Background] = {}
_locks: dict[int, threading.Lock] = {}


def _background() -> _Background:
    pid = os.getpid()
    with _locks.setdefault(pid, threading.Lock()):
        return _backgrounds.get(pid) or _backgrounds.setdefault(pid, _Background())


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run the work on the background loop, with the caller's contextvars. Ctrl-C cancels it."""
    background = _background()
    if threading.current_thread() is background.thread:
        work.close()
        raise UsageError("An async tool can't call a _sync method. Await the async one instead.")
    future = asyncio.run_coroutine_threadsafe(work, background.loop)
    try:
        return future.result()
    finally:
        future.cancel()


def wait_aside(work: Coroutine[Any, Any, T]) -> T:
    """Run the work on a new event loop. Any thread may wait for that, even the background's."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1, "callsheet-aside") as thread:
        return thread.submit(asyncio.run, work).result()


async def in_background(work: Coroutine[Any, Any, T]) -> T:
    """Await the work on the background loop, from any loop. Cancelling the caller cancels it."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _background().loop))


# Exit hooks run in the reverse order of their imports, so this one runs after those of the modules
# that use the loop. That order is why each module registers its own hooks, and no table has them
# all.
@atexit.register
def _close() -> None:
    if background := _backgrounds.pop(os.getpid(), None):
        background.close()
