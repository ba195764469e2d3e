"""How much work a process takes on: a pool with a queue, and a rate for each caller."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from callsheet.owner import Owner
from callsheet.server.problems import Problem, busy

QUEUE_SECONDS = 30
CALLERS = 100_000  # the most callers whose rates are remembered


class Pool:
    """Places for runs, given in order of arrival. If the queue is full, a request is refused."""

    def __init__(self, size: int, queue: int = 0) -> None:
        self._places = asyncio.Semaphore(size)
        self._queue = queue
        self.waiting = 0

    async def enter(self, queueing: Callable[[], Any] = nullcontext) -> None:
        """Take a place. Any wait for it is spent inside the context that `queueing` gives."""
        if not self._places.locked():
            await self._places.acquire()
            return
        if self.waiting >= self._queue:
            raise busy()
        self.waiting += 1
        try:
            with queueing():
                async with asyncio.timeout(QUEUE_SECONDS):
                    await self._places.acquire()
        except TimeoutError:
            raise busy() from None
        finally:
            self.waiting -= 1

    def leave(self, _: object = None) -> None:
        self._places.release()


class Rates:
    """A token bucket for each caller, which holds a minute's worth of runs."""

    def __init__(self) -> None:
        self._buckets: OrderedDict[Owner, tuple[float, float]] = OrderedDict()

    def spend(self, caller: Owner, rate: float) -> None:
        now, most = time.monotonic(), max(rate, 1)
        tokens, then = self._buckets.get(caller, (most, now))
        tokens = min(most, tokens + (now - then) * rate / 60)
        if tokens < 1:
            message = f"This caller may start {rate:g} runs a minute."
            raise Problem(429, "rate_limited", message, retry_after=(1 - tokens) * 60 / rate)
        self._buckets[caller] = tokens - 1, now
        self._buckets.move_to_end(caller)
        if len(self._buckets) > CALLERS:
            self._buckets.popitem(last=False)

    def refund(self, caller: Owner) -> None:
        if bucket := self._buckets.get(caller):
            self._buckets[caller] = bucket[0] + 1, bucket[1]
