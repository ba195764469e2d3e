"""Spacing a model's requests evenly, across every run, thread and event loop that shares it."""

import asyncio
import heapq
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# A run sets this to a function that moves its deadline by the given seconds.
on_wait: ContextVar[Callable[[float], None] | None] = ContextVar("on_wait", default=None)


@contextmanager
def off_the_clock(most: float) -> Iterator[None]:
    """Up to `most` seconds of the block don't count against the run that waits for it."""
    tell, began = on_wait.get() or (lambda seconds: None), time.monotonic()
    tell(most)
    try:
        yield
    finally:
        tell(min(time.monotonic() - began - most, 0))


class Pace:
    def __init__(self, per_minute: float) -> None:
        self._gap = 60 / per_minute
        self._next = 0.0
        self._given_up: list[float] = []  # turns of cancelled runs, so that they delay nobody
        self._lock = threading.Lock()

    async def wait(self) -> None:
        with self._lock:
            now = time.monotonic()
            while self._given_up and self._given_up[0] < now:
                heapq.heappop(self._given_up)
            if self._given_up:
                turn = heapq.heappop(self._given_up)
            else:
                turn = max(now, self._next)
                self._next = turn + self._gap
        try:
            with off_the_clock(turn - now):
                await asyncio.sleep(turn - now)
        except asyncio.CancelledError:
            with self._lock:
                heapq.heappush(self._given_up, turn)
            raise
