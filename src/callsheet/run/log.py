"""A run's state, tied to its journal.

A step is folded in at once and stored by the next commit, and only then does anyone hear of it.
Others may slip in a decision, a late result or a wish to cancel. Any other step that is not ours
means that another process drives the run now.

Children that run side by side share their root's log. So commits take turns, and whatever is added
while one is under way is kept for the next.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

from callsheet.errors import RunNotFound
from callsheet.journal.base import Conflict, Journal, Stale
from callsheet.run.clock import Stop
from callsheet.run.state import STOPS, State
from callsheet.steps import (
    Decided,
    Ended,
    Held,
    Late,
    Nested,
    Noted,
    Result,
    Started,
    Step,
    unnested,
)

if TYPE_CHECKING:
    from callsheet.run.drive import Drive

Observer = Callable[[State, Step], None]
Subscriber = Callable[[Sequence[Step]], None]


class Superseded(Exception):
    """Another process drives the run. Our uncommitted steps have been dropped."""


def not_found(run: str, hint: str = "") -> RunNotFound:
    return RunNotFound(f"There is no run {run!r:.100}{hint}.")


class Log:
    above: "Drive | None" = None  # for a child: the drive of the run whose call started it
    is_mirrored = False  # whether it is the log of an agent that a tool runs (`MirroredLog`)
    copied: Mapping[str, int] = {}  # by run: how many steps of each mirrored child it holds

    def __init__(
        self, journal: Journal, state: State, stored: int, observers: Sequence[Observer] = ()
    ) -> None:
        self.journal = journal
        self.state = state
        self.stored = stored  # how many of the state's steps are in the journal
        self.sent = stored  # the same, with those of a commit that is under way
        self.observers = observers  # told of each step that this process stores
        self.is_lost = False  # set when the present drive is superseded, so that no child goes on
        self.on_stop: Callable[[Stop], None] | None = None  # hears of a Stop that a commit meets
        self._subscribers: tuple[Subscriber, ...] = ()
        self._turn = asyncio.Lock()

    @property
    def root(self) -> "Log":
        """The log whose run the journal knows by its id."""
        return self

    @classmethod
    async def load(cls, journal: Journal, run: str, observers: Sequence[Observer] = ()) -> Self:
        if not (steps := await journal.read(run)):
            raise not_found(run)
        return cls(journal, State(steps), len(steps), observers)

    def subscribe(self, subscriber: Subscriber) -> None:
        """Give the subscriber all the stored steps whenever there are more, whoever stored them."""
        self._subscribers += (subscriber,)

    def add(self, step: Step) -> None:
        if self.is_lost:
            raise Superseded
        state, inner = self.state, step.step if type(step) is Nested else step
        step.run = state.opened.run
        step.n = inner.n = len(state.steps)
        step.at = inner.at = time.time()
        state.add(step)
        if type(inner) is Result and inner.outcome == "unknown":
            call = self.state.find(inner.call)
            job = call.completion if call and not call.is_copy else None
            if job and job.outcome:  # The job reported, though its tool never returned.
                self.add(Late(inner.call, job.outcome, job.result or "", job.by, own=True))

    async def try_commit(self, *, sync: bool = False, basis: int | None = None) -> bool:
        """Store the added steps, unless someone else appended first."""
        if added := self.state.steps[self.stored :]:
            self.sent = self.stored + len(added)
            try:
                await self.journal.append(added, sync=sync, basis=basis)
            except Conflict:
                return False
            self.stored += len(added)
            if self._subscribers:
                self._publish()
            for observer in self.observers:
                for step in added:
                    observer(self.state, step)
        return True

    async def commit(self, *, sync: bool = False) -> None:
        """Store the driver's steps, after any that others slipped in."""
        if self.stored < len(self.state.steps) or self.is_lost or self._turn.locked():
            await self._turn.acquire()
            try:
                while self.is_lost or not await self.try_commit(sync=sync):
                    await self._give_way()
            finally:
                self._turn.release()

    async def commit_on(
        self, basis: int | None, claims: int, step: Held | Started | Nested
    ) -> bool:
        """Store a step that rests on a reading of the ledger. A `started` step is synced to disk.

        It gives False, and the step is not stored, if the run is being cancelled or the reading is
        out of date. `basis` shows that for other turns, and `claims` for this run's own children.
        """
        is_write = isinstance(unnested(step), Started)
        async with self._turn:
            if claims != self.state.claims or self.state.cancelling:
                return False
            self.add(step)
            try:
                while not await self.try_commit(sync=is_write, basis=basis):
                    await self._give_way()
            except Stale:
                self._rebase([], without=step)
                return False
            return step.n < self.stored and self.state.steps[step.n] is step

    async def _give_way(self) -> None:
        """Take in the steps that others stored first, and raise if they show another driver."""
        if not self.is_lost:
            theirs = await self._read_on()
            if all(map(_is_guest, theirs)):
                return self._rebase(theirs)
            self._level(theirs)
            self.is_lost = True
        raise Superseded

    def _rebase(self, theirs: list[Step], without: Step | None = None) -> None:
        """Put our unstored steps after those of others. It never awaits, so no child sees a gap."""
        # A `late` step of ours came with a result, and comes again when that is added again.
        ours = [step for step in self.state.steps[self.stored :] if not isinstance(step, Late)]
        self._level(theirs)
        if self.on_stop and self.state.cancelling:
            self.on_stop(self.state.cancelling)
        for step in ours:
            inner, is_copy = unnested(step), isinstance(step, Nested) and step.copy
            is_outdated = isinstance(inner, Ended) and inner.status == "waiting" and not is_copy
            is_too_late = isinstance(inner, Started) and self.state.cancelling
            if step is not without and not (theirs and is_outdated) and not is_too_late:
                self.add(step)

    async def amend(self, steps_for: Callable[[State], Sequence[Step]]) -> None:
        """Append steps from outside the loop, choosing them anew if the run moves meanwhile."""
        while True:
            for step in steps_for(self.state):
                self.add(step)
            if await self.try_commit():
                return
            await self.refresh()

    async def refresh(self) -> list[Step]:
        """Drop what is not stored, and fold in what others stored. Returns their steps."""
        theirs = await self._read_on()
        self._level(theirs)
        return theirs

    async def _read_on(self) -> list[Step]:
        if not (steps := await self.journal.read(self.state.id, self.stored - 1)):
            raise not_found(self.state.id)
        return steps[1:]

    def _level(self, theirs: list[Step]) -> None:
        """Drop our unstored steps, add those that others stored, and tell the subscribers."""
        if self.stored < len(self.state.steps):
            self.state = State(self.state.steps[: self.stored])
        for step in theirs:
            self.state.add(step)
        self.stored = self.sent = len(self.state.steps)
        self._publish()

    def _publish(self) -> None:
        steps = self.state.steps
        for subscriber in self._subscribers:
            subscriber(steps if self.stored == len(steps) else steps[: self.stored])


def _is_guest(step: Step) -> bool:
    """Whether a step may come from outside the loop, and so shows no other driver."""
    return isinstance(step, Decided | Late) or (isinstance(step, Noted) and step.why in STOPS)
