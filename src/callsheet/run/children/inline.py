"""An agent that a tool runs itself, with `run` or `stream`, and not through `as_tool`.

Such a run keeps its own log, so that its program can resume it like any other. A copy of each of
its steps goes to the tree of the tool's run, which is how it shares that tree's ledger and usage.
"""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, TypeVar

from callsheet.errors import JournalError
from callsheet.journal.base import Journal, Store
from callsheet.messages import Declarations
from callsheet.run.children.driving import check_depth
from callsheet.run.drive import Drive, logger
from callsheet.run.guard.exposure import hand_down
from callsheet.run.log import Log, Observer, Superseded
from callsheet.run.state import State
from callsheet.steps import Ended, Held, Nested, Opened, Started, Step, Within, unnested

T = TypeVar("T")


def adopt(above: Drive, call: str, opened: Opened) -> bool:
    """Make a new run a child of that call, and say whether it became one.

    It doesn't if the call has ended, or if the run is another tenant's, whose steps must not be
    copied to this one's.
    """
    # The tool has returned, and a task that it left behind started this run.
    if above.is_over or call not in above.state.open:
        return False
    if opened.caller and opened.tenant != above.state.opened.tenant:
        return False
    check_depth(above, opened.agent)
    opened.within = Within(above.state.id, call, "inline")
    hand_down(above, opened)
    return True


def _books_itself(journal: Journal, opened: Opened, top: Drive) -> bool:
    """Whether the child's own journal has its cost where it belongs, so the tree's must not."""
    if not isinstance(journal, Store):
        return False
    if journal.is_same(top.log.journal):
        return opened.caller is not None or top.caller is None
    return opened.caller is not None and opened.owner != top.state.opened.owner


class MirroredLog(Log):
    """The log of an agent that a tool runs. Each stored step is copied to the tool's run."""

    is_mirrored = True

    def __init__(
        self,
        journal: Journal,
        state: State,
        stored: int,
        observers: Sequence[Observer],
        above: Drive,
    ) -> None:
        super().__init__(journal, state, stored, observers)
        self.above: Drive = above
        self._host = above.log.root
        self._copied = self._host.copied.get(state.id, 0)  # how many of our steps the tree has
        self._is_booked = _books_itself(journal, state.opened, above.top)
        self._ahead: Step | None = None  # a step that the tree got before our own journal

    async def try_commit(self, *, sync: bool = False, basis: int | None = None) -> bool:
        if not await super().try_commit(sync=sync, basis=basis):
            return False
        new, self._copied = self.state.steps[self._copied : self.stored], self.stored
        if new and not self.above.is_over:
            await self._on_host(self._copy([step for step in new if step is not self._ahead]))
        if any(isinstance(step, Ended) and step.status == "waiting" for step in new):
            logger.warning(
                "Run %r waits, but it was started inside a tool, which can't wait with it. Give "
                "the outer agent inner.as_tool() instead, and that run's `pending` has the call.",
                self.state.id,
            )
        return True

    async def commit_on(
        self, basis: int | None, claims: int, step: Held | Started | Nested
    ) -> bool:
        """Store the step in the tool's run first, since the policies read that run's ledger."""
        if self.above.is_over:
            return await super().commit_on(basis, self.state.claims, step)
        await self.commit()
        async with self._turn:
            try:
                if not await self._on_host(
                    self._host.commit_on(basis, claims, self._copy_of(step))
                ):
                    return False
            except Superseded:  # Another process drives the tree now, and may make the same write.
                self.above.clock.loop.call_soon_threadsafe(self.above.clock.halt, "cancel")
                await asyncio.sleep(0)
                return False
            self._ahead = step
            self.add(step)
            while not await self.try_commit(sync=isinstance(unnested(step), Started)):
                await self._give_way()
        return True

    async def _copy(self, steps: list[Step]) -> None:
        # If this fails, the driver of the tool's run meets the same fault at its next commit.
        with suppress(Superseded, JournalError):
            for step in steps:
                self._host.add(self._copy_of(step))
            self._host.copied = {**self._host.copied, self.state.id: self._copied}
            await self._host.commit()

    def _copy_of(self, step: Step) -> Nested:
        inner = copy(unnested(step))
        inner.run = inner.run or self.state.id
        if isinstance(inner, Opened):
            inner.declarations = Declarations((), inner.declarations.digest)
        quotes = step.quotes if isinstance(step, Nested) else ()
        return Nested(inner, copy=True, booked=self._is_booked, quotes=quotes)

    async def _on_host(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work on the event loop of the tool's run, which is not ours if the tool is sync.

        The work is shielded, so that cancelling never cuts a commit in half.
        """
        loop = self.above.clock.loop
        if loop is asyncio.get_running_loop():
            return await asyncio.shield(work)
        return await asyncio.shield(
            asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
        )
