"""A run's deadline, and the wish to stop it. Either one interrupts whatever the run waits for."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

from callsheet import alarms
from callsheet.run.bell import Bell

T = TypeVar("T")
Stop = Literal["cancel", "left", "suspend"]  # A suspended run stays `running`, for a later start.


class Clock:
    def __init__(self, seconds: float, stop: Stop | None = None) -> None:
        self.alarms = alarms.of_this_loop()
        self.loop = self.alarms.loop
        self.deadline = time.monotonic() + seconds
        self.excused = 0.0  # the seconds by which the deadline has moved in this round
        self.stop = stop
        self.bell = Bell(self.loop)  # rung when a call ends, and to stop
        self.followers: tuple[Callable[[], None], ...] = ()  # one for each child, called at a halt
        self._waiter: asyncio.Task[Any] | None = None  # the task that is in `unless_interrupted`
        self.alarms.set(self._expire, self.deadline)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def halt(self, stop: Stop) -> None:
        self.stop = self.stop or stop
        self.bell.set()
        self.loop.call_soon(self._interrupt)  # The caller may be the waiter itself.

    def excuse(self, seconds: float) -> None:
        """Move the deadline by a wait that is not the run's fault, as for a model's rate limit."""
        self.excused += seconds
        if self.deadline:
            self.deadline += seconds
            self.alarms.set(self._expire, self.deadline)

    def close(self) -> None:
        self.alarms.clear(self._expire)

    async def unless_interrupted(self, work: Awaitable[T] | None) -> T | None:
        """Await any work, or give None as soon as the run is stopped or its time runs out."""
        if work is None:
            return None
        task = self._waiter = asyncio.current_task(self.loop)
        assert task
        earlier = task.cancelling()  # A TaskGroup that failed can leave this above 0.
        try:
            return await work
        except asyncio.CancelledError:
            if self._waiter or task.cancelling() > earlier + 1:  # Someone else cancelled the task.
                raise
            return None
        finally:
            if not self._waiter:
                task.uncancel()
            self._waiter = None

    def _expire(self) -> None:
        self.deadline = 0.0  # A timer may fire a moment before the clock agrees.
        self._interrupt()

    def wake_followers(self) -> None:
        for wake in self.followers:
            wake()

    def _interrupt(self) -> None:
        self.wake_followers()
        if waiter := self._waiter:
            self._waiter = None
            waiter.cancel()
