"""A run in progress: one task that drives it, or follows it while another process does.

Callers only watch that task, so a slow or vanished reader never stalls or tears a step.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal, Self

from callsheet.errors import CallsheetError, Suspended
from callsheet.events import EndEvent, Event
from callsheet.journal.base import Draft
from callsheet.run import spans
from callsheet.run.drive import Drive, Kit, Stop, log, spawn
from callsheet.run.inbox import Inbox
from callsheet.run.loop import advance
from callsheet.run.narrator import Narrator
from callsheet.run.record import Record, Superseded
from callsheet.run.state import STOPS, State
from callsheet.run.view import Run
from callsheet.steps import Decided, Noted, Opened

# drive: go on with the run. outlast: wait for its driver, and cancel it if it has none.
# cancel: the same, for as long as a wish to cancel stands. watch: only look.
Role = Literal["drive", "outlast", "cancel", "watch"]
Handover = Callable[[str], Awaitable[None]]  # Has some other process drive the run with that id.

LOOK_SECONDS = 0.1  # How often a follower sees whether the driver is gone.


class Live:
    def __init__(
        self,
        record: Record,
        kit: Kit,
        role: Role = "drive",
        *,
        since: int | None = None,
        locked: bool = False,
        handover: Handover | None = None,
    ) -> None:
        """Start the task. With `since`, events from that step on are kept for `async for`."""
        self.record, self.id = record, record.state.id
        self.drive: Drive | None = None
        self._kit, self._role, self._locked, self._handover = kit, role, locked, handover
        self._loop = asyncio.get_running_loop()
        self._stop: Stop | None = None
        self._driving = self._over = False
        self._news = asyncio.Event()
        self._inbox = Inbox()
        if since is not None:
            record.narrator = Narrator(record.state.steps[: max(since, 1)], self._inbox.put)
            record.narrator.catch_up(record.state.steps)
        self.task = spawn(self._pursue())

    async def wait(self) -> Run[Any]:
        """The run once it has stopped, even if it failed. Cancelling this leaves the run."""
        try:
            return await asyncio.shield(self.task)
        except asyncio.CancelledError:
            await self.leave()
            raise

    def __aiter__(self) -> Self:
        self.task.add_done_callback(self._inbox.wake)
        return self

    async def __anext__(self) -> Event:
        """The next event. Whoever stops reading before the last one calls `leave`."""
        inbox = self._inbox
        while not inbox.events:
            if not self.task.done():
                await inbox.more()
                continue
            run = self.task.result()
            if self._over or run.status == "running":
                raise StopAsyncIteration
            self._over = True
            return EndEvent(run.status, run, self.record.stored)
        return inbox.events.popleft()

    async def leave(self) -> None:
        """Cancel the run if it is ours. A write in flight may outlast this call."""
        if not self.task.done():
            self.stop("left")
            self.task.add_done_callback(_log_fault)
            await asyncio.wait([self.task], timeout=1)

    def stop(self, why: Stop) -> None:
        self._stop = self._stop or why
        self._news.set()
        if self.drive:
            self.drive.halt(why)

    async def _pursue(self) -> Run[Any]:
        record, journal = self.record, self.record.journal
        journal.listen(self.id, self._hear)
        try:
            if self._locked:
                await self._drive(fresh=True)
            elif self._handover and self._role != "watch" and record.state.status == "running":
                await self._handover(self.id)
            while not self._stop and await self._is_open():
                if self._role != "watch" and not self._handover and await journal.lock(self.id):
                    await self._drive(fresh=False)
                else:
                    await self._follow()
            if self._handover and self._role == "drive" and self._stop == "left":
                await record.amend(
                    lambda state: [Noted("left")] if state.status == "running" else []
                )
        finally:
            journal.unlisten(self.id, self._hear)
        if self._stop == "suspend" and record.state.status == "running":
            raise Suspended(f"Run {self.id} was suspended, as its agent closed. It can be resumed.")
        if self.drive:
            return Run(record, self._kit.shape, self.drive.answer, self.drive.fault)
        return Run(record, self._kit.shape)

    async def _is_open(self) -> bool:
        """Whether there is more to wait for. A run that another caller left goes on for us."""
        if self._role == "drive" and _was_left(self.record.state):
            await self.record.amend(lambda state: [Noted("resumed")] if _was_left(state) else [])
            if self._handover:
                await self._handover(self.id)
        state = self.record.state
        return state.status == "running" and (self._role != "cancel" or bool(state.cancelling))

    async def _drive(self, *, fresh: bool) -> None:
        """Advance the run, under its lock."""
        record = self.record
        try:
            if not fresh and not await self._take_over():
                return
            if self._role == "drive" and self._kit.model:
                await self._kit.model.prepare()  # Before the run's clock starts.
            drive = self.drive = Drive(record, self._kit)
            drive.stop = self._stop or (None if self._role == "drive" else "left")
            self._driving = True
            with spans.run(record.state, self._kit.model) as span:
                await advance(drive)
                spans.stopped(span, record.state)
        except Superseded:
            self.drive = None
        finally:
            self._driving = False
            await record.journal.unlock(self.id)

    async def _take_over(self) -> bool:
        record = self.record
        await record.refresh()
        if record.state.status != "running" or not await self._is_open():
            return False
        await record.reload_past()
        if record.narrator:
            record.narrator.restart()
        last = record.state.steps[-1]
        if not isinstance(last, Opened | Decided) and getattr(last, "why", "") != "resumed":
            record.add(Noted("resumed"))  # A driver that wakes up again conflicts with this step.
        return True

    async def _follow(self) -> None:
        self._news.clear()
        if not await self.record.refresh():
            with suppress(TimeoutError):
                patient = self._role == "watch" or self._handover
                await asyncio.wait_for(self._news.wait(), LOOK_SECONDS * (20 if patient else 1))

    def _hear(self, news: int | Draft) -> None:
        """The journal's listener, on any thread."""
        if isinstance(news, int):
            if news > len(self.record.state.steps):
                self._call_soon(self._notice, len(self.record.state.steps))
        elif not self._driving and self.record.narrator:
            self._call_soon(self.record.narrator.draft, news)

    def _call_soon(self, callback: Callable[[Any], object], argument: object) -> None:
        with suppress(RuntimeError):  # Our event loop has closed.
            self._loop.call_soon_threadsafe(callback, argument)

    def _notice(self, known: int) -> None:
        self._news.set()
        if self._driving and self.drive:
            spawn(self._heed(self.drive, known))

    async def _heed(self, drive: Drive, known: int) -> None:
        with suppress(CallsheetError):  # The driver's next commit meets the same steps or fault.
            for step in await self.record.journal.read(self.id, known):
                if isinstance(step, Noted) and step.why in STOPS:
                    drive.halt("left" if step.why == "left" else "cancel")


def _was_left(state: State) -> bool:
    return state.status == "cancelled" and bool(state.ended and state.ended.retryable)


def _log_fault(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("A run that its caller left has stopped: %r", error)
