"""Deadlines that share one timer of their event loop.

Every run, request and call has a deadline, and hardly any of them comes. A timer of asyncio's for
each would be a twentieth of a short run's CPU. So an alarm is only an entry in a dict, and the one
timer is set for the earliest. All times are those of `time.monotonic`.
"""

import asyncio
import contextvars
import math
import threading
import time
import weakref
from collections.abc import Callable
from typing import Self

Ring = Callable[[], object]

_latest = threading.local()  # Its `alarms` is a weak reference to those of the thread's last loop.


class Alarms:
    """The alarms of one event loop. Only that loop may set them."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._due: dict[Ring, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    def set(self, ring: Ring, at: float) -> None:
        """Have `ring` called at that time, and not at any time that it was set for before."""
        self._due[ring] = at
        if at < self._timer_at:
            self._set_timer(at)

    def clear(self, ring: Ring) -> None:
        self._due.pop(ring, None)

    def _set_timer(self, at: float) -> None:
        if self._timer:
            self._timer.cancel()
        context = contextvars.Context()  # The timer outlives the run that happens to set it.
        self._timer = self.loop.call_later(at - time.monotonic(), self._wake, context=context)
        self._timer_at = at

    def _wake(self) -> None:
        now = max(time.monotonic(), self._timer_at)  # A timer may fire a moment early.
        self._timer, self._timer_at = None, math.inf
        try:
            for ring in [ring for ring, at in self._due.items() if at <= now]:
                if self._due.get(ring, math.inf) <= now:  # Another ring may have moved it.
                    del self._due[ring]
                    ring()
        finally:
            if (earliest := min(self._due.values(), default=math.inf)) < self._timer_at:
                self._set_timer(earliest)


def of_this_loop() -> Alarms:
    loop, reference = asyncio.get_running_loop(), getattr(_latest, "alarms", None)
    alarms: Alarms | None = reference() if reference else None
    if alarms is None or alarms.loop is not loop:
        alarms = Alarms(loop)
        _latest.alarms = weakref.ref(alarms)
    return alarms


class TimeLimit:
    """As `asyncio.timeout`, but on an alarm and for a plain `with` block."""

    __slots__ = ("_alarms", "_earlier", "_has_expired", "_task")

    def __init__(self, seconds: float, alarms: Alarms | None = None) -> None:
        self._alarms = alarms or of_this_loop()
        task = asyncio.current_task(self._alarms.loop)
        assert task, "A time limit needs a task to cancel."
        self._task, self._earlier, self._has_expired = task, task.cancelling(), False
        self._alarms.set(self._expire, time.monotonic() + seconds)

    def renew(self, seconds: float) -> None:
        """Let the block go on for so long from now, unless its time has run out already."""
        if not self._has_expired:
            self._alarms.set(self._expire, time.monotonic() + seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type[BaseException] | None, *details: object) -> None:
        self._alarms.clear(self._expire)
        is_only_ours = self._has_expired and self._task.uncancel() <= self._earlier
        if is_only_ours and raised is asyncio.CancelledError:
            raise TimeoutError

    def _expire(self) -> None:
        self._has_expired = True
        self._task.cancel()
