"""A run in progress, as its callers hold it: one task, that task's events, and a way to leave.

Callers only watch the task, so a slow or vanished reader never stalls or tears a step.
"""

import asyncio
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from callsheet.errors import Suspended
from callsheet.events import EndEvent, Event
from callsheet.run.bell import Bell
from callsheet.run.drive import logger
from callsheet.run.history.past import Past
from callsheet.run.log import Log, Superseded
from callsheet.run.process.plans import Plan
from callsheet.run.process.presence import Presence
from callsheet.run.setup import Setup
from callsheet.run.view import Run
from callsheet.steps import Result, Started, unnested

if TYPE_CHECKING:
    from callsheet.run.watching.inbox import Inbox


# Each handle whose task has not ended, with its agent. An event loop keeps no task alive by itself.
_under_way: "dict[Handle, object]" = {}


def under_way(agent: object) -> "list[Handle]":
    """That agent's handles whose tasks have not ended, on every event loop."""
    found = []
    for handle, owner in list(_under_way.items()):
        if not hasattr(handle, "task"):  # Its task is only just being made.
            continue
        if handle.task.done():  # It was cancelled before it could begin.
            _under_way.pop(handle, None)
        elif owner is agent:
            found.append(handle)
    return found


class Handle:
    def __init__(
        self,
        log: Log,
        past: Past,
        setup: Setup,
        plan: Plan,
        since: int | None = None,
        agent: object = None,
    ) -> None:
        """Start the task. With `since`, events from that step on are kept for `async for`.

        `agent` is what `under_way` finds the handle by.
        """
        self.id, self.since = log.state.id, since
        narrator = None
        if since is not None:
            from callsheet.run.watching.narrator import Narrator

            narrator = Narrator(log.state.steps[: max(since, 1)], self._inbox.put)
            narrator.catch_up(log.state.steps)
            log.subscribe(narrator.catch_up)
        self._here = Presence(log, past, setup, narrator)
        self._over = False
        self._ended = Bell(self._here.loop)
        _under_way[self] = agent  # This comes first, since an eager task may end as it is made.
        self.task = self._here.loop.create_task(self._work(plan))  # gives the run once it stops

    @property
    def run(self) -> Run[Any]:
        """The run as this process knows it now."""
        return self._here.run

    @property
    def has_driven(self) -> bool:
        """Whether this handle has driven the run, and no other process has taken it since."""
        return self._here.last_drive is not None

    @cached_property
    def _inbox(self) -> "Inbox":
        from callsheet.run.watching.inbox import Inbox

        return Inbox()

    async def wait(self) -> Run[Any]:
        """The run once it has stopped, even if it failed. Cancelling this leaves the run."""
        try:
            await self._ended.wait()
        except asyncio.CancelledError:
            await self.leave()
            raise
        return self.task.result()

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
            return EndEvent(run.status, run, self._here.log.stored)
        return inbox.events.popleft()

    async def leave(self) -> None:
        """Cancel the run if it is ours. A write in flight may outlast this call."""
        if not self.task.done():
            self._here.halt("left")
            self.task.add_done_callback(_log_fault)
            await asyncio.wait([self.task], timeout=1)

    def suspend(self) -> None:
        """Stop working on the run. If its journal outlives this process, it can be resumed."""
        self._here.halt("suspend" if self._here.log.journal.lasts else "cancel")

    def tell_drafts(self, other: "Handle") -> None:
        """Give a watcher that came late what the model has written of its present reply."""
        if (drive := self._here.last_drive) and (narrator := other._here.narrator):
            for draft in drive.drafts:
                narrator.draft(draft)

    @property
    def has_unstored_results(self) -> bool:
        """Whether a failing journal has left results that are still worth storing."""
        log = self._here.log
        kinds = {type(unnested(step)) for step in log.state.steps[log.stored :]}
        # A write whose `started` step was not stored never began, and must not be recorded.
        return Result in kinds and Started not in kinds

    async def store_results(self) -> None:
        with suppress(Superseded):
            await self._here.log.commit()

    async def _work(self, plan: Plan) -> Run[Any]:
        here = self._here
        journal = here.log.journal
        try:
            journal.listen(self.id, here.hear)
            await plan(here)
            if here.log.state.status == "running" or here.setup.on_waiting:
                await self._take_leave()
            return here.run
        finally:
            journal.unlisten(self.id, here.hear)
            _under_way.pop(self, None)
            self._ended.set()  # This wakes `wait` sooner than the task's callbacks would.

    async def _take_leave(self) -> None:
        here = self._here
        if here.stop == "suspend" and here.log.state.status == "running":
            raise Suspended(f"Run {self.id} was suspended, as its agent closed. It can be resumed.")
        if here.setup.on_waiting:
            from callsheet.run.waits.on_waiting import tell

            await tell(here.setup.on_waiting, here.run, self.has_driven)


def _log_fault(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        logger.error("A run that its caller left has stopped: %r", error)
