"""One lasting event loop in a thread, so that blocking code can wait for the async loop.

It works where an event loop already runs, as in Jupyter, and keeps connections between calls.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from callsheet.errors import UsageError

T = TypeVar("T")


class _Background:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.loop = asyncio.new_event_loop()
        self._closing = self.loop.create_future()
        self.thread = threading.Thread(target=self._serve, name="callsheet", daemon=True)
        self.thread.start()
        atexit.register(self._close)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(asyncio.wait([self._closing]))

    def _close(self) -> None:
        if self.pid == os.getpid():
            self.loop.call_soon_threadsafe(self._closing.set_result, None)
            self.thread.join(2)


# By process: a forked child inherits its parent's loop but not the thread, and must leave it alone.
_backgrounds: dict[int, _Background] = {}
_locks: dict[int, threading.Lock] = {}


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run it on the background loop, with the caller's contextvars. Ctrl-C cancels it."""
    pid = os.getpid()
    with _locks.setdefault(pid, threading.Lock()):
        background = _backgrounds.get(pid) or _backgrounds.setdefault(pid, _Background())
    if threading.current_thread() is background.thread:
        work.close()
        raise UsageError("An async tool can't call a _sync method. Await the async one instead.")
    future = asyncio.run_coroutine_threadsafe(work, background.loop)
    try:
        return future.result()
    finally:
        future.cancel()
