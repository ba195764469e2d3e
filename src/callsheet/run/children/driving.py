"""A child's log and drive, which rest on those of the run above it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from callsheet.errors import UsageError
from callsheet.events import Delta
from callsheet.run.clock import Stop
from callsheet.run.drive import Drive
from callsheet.run.history.past import Past
from callsheet.run.log import Log
from callsheet.run.setup import Setup
from callsheet.run.state import State
from callsheet.run.watching.narrator import Narrator
from callsheet.steps import Held, Nested, Started, Step

DEPTH = 5


class ChildLog(Log):
    """A child's log. It stores nothing itself, and adds each step to the top-level run's log."""

    def __init__(self, above: Drive, id: str) -> None:
        self.above, self.journal = above, above.log.journal
        self._id, self._root = id, above.log.root

    @property
    def root(self) -> Log:
        return self._root

    @property
    def state(self) -> State:  # type: ignore[override]
        return self._root.state.nested[self._id]

    def add(self, step: Step) -> None:
        self._root.add(self._nested(step))

    async def commit(self, *, sync: bool = False) -> None:
        await self._root.commit(sync=sync)

    async def commit_on(
        self, basis: int | None, claims: int, step: Held | Started | Nested
    ) -> bool:
        return await self._root.commit_on(basis, claims, self._nested(step))

    def _nested(self, step: Step) -> Nested:
        if isinstance(step, Nested):
            return step
        step.run = self._id
        return Nested(step)


class ChildDrive(Drive):
    """A child's drive. It stops with the drive above it, and counts against its limits too."""

    def __init__(
        self, log: Log, past: Past, setup: Setup, narrator: Narrator | None, stop: Stop | None
    ) -> None:
        super().__init__(log, past, setup, narrator, stop)
        assert log.above
        self.above = log.above
        self.needs_costs |= self.above.needs_costs
        if not log.is_mirrored:
            self.caller = self.above.caller
        _call_on(self.above.clock.loop, self._join)

    @property
    def top(self) -> Drive:
        return self if self.above.is_over else self.above.top

    @property
    def halted(self) -> bool:
        self._heed()
        return super().halted

    @property
    def seconds_left(self) -> float:
        own = super().seconds_left
        return own if self.above.is_over else min(own, self.above.seconds_left)

    def excuse(self, seconds: float) -> None:
        super().excuse(seconds)
        if not self.above.is_over:
            _call_on(self.above.clock.loop, lambda: self.above.excuse(seconds))

    @property
    def payers(self) -> tuple[Drive, ...]:
        return (self,) if self.above.is_over else (self, *self.above.payers)

    def say(self, event: Delta) -> None:
        super().say(event)
        if self.log.is_mirrored and (narrator := self.above.narrator) and not self.above.is_over:
            id = self.state.id
            _call_on(self.above.clock.loop, lambda: narrator.voice(id).delta(event))

    def close(self) -> None:
        super().close()
        _call_on(self.above.clock.loop, self._leave)

    def _join(self) -> None:
        self.above.clock.followers += (self._wake,)
        self._wake()

    def _leave(self) -> None:
        clock = self.above.clock
        clock.followers = tuple(one for one in clock.followers if one != self._wake)
        clock.bell.set()

    def _wake(self) -> None:
        _call_on(self.clock.loop, self._heed)

    def _heed(self) -> None:
        if self.clock.stop or self.above.is_over or not self.above.halted:
            return
        if self.above.clock.stop != "suspend":
            self.clock.halt("cancel")
        elif not self.log.is_mirrored:  # A tool can't be suspended, so an agent in one goes on.
            self.clock.halt("suspend")


def check_depth(above: Drive, name: str) -> None:
    """Raise if a child of this drive would be too deep."""
    names = [name]
    for drive in above.payers:
        names.insert(0, drive.state.opened.agent)
    if len(names) > DEPTH + 1:
        path = " → ".join(one or "agent" for one in names)
        raise UsageError(
            f"Agents and scripts may be nested {DEPTH} deep, and this is more: {path}."
        )


def _call_on(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Call back on that event loop. An agent that a sync tool runs may be on another one."""
    if loop is asyncio.get_running_loop():
        callback()
    else:
        with suppress(RuntimeError):  # That loop has closed.
            loop.call_soon_threadsafe(callback)
