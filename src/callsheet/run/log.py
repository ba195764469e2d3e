"""A run's state, tied to its journal.

A step is folded in at once and stored by the next commit, and only then does anyone hear of it.
Others may slip in a decision, a late result or a wish to cancel. Any other step that is not ours
means that another process drives the run now.
"""

import time
from collections.abc import Callable, Sequence
from typing import Self

from callsheet.errors import RunNotFound
from callsheet.journal.base import Conflict, Journal, Stale
from callsheet.run.state import STOPS, State
from callsheet.steps import Decided, Ended, Held, Late, Noted, Result, Started, Step

Observer = Callable[[State, Step], None]
Subscriber = Callable[[Sequence[Step]], None]


class Superseded(Exception):
    """Another process drives the run. Our uncommitted steps have been dropped."""


def not_found(run: str, hint: str = "") -> RunNotFound:
    return RunNotFound(f"There is no run {run!r:.100}{hint}.")


class Log:
    def __init__(
        self, journal: Journal, state: State, stored: int, observers: Sequence[Observer] = ()
    ) -> None:
        self.journal = journal
        self.state = state
        self.stored = stored  # how many of the state's steps are in the journal
        self.observers = observers  # told of each step that this process stores
        self._subscribers: tuple[Subscriber, ...] = ()

    @classmethod
    async def load(cls, journal: Journal, run: str, observers: Sequence[Observer] = ()) -> Self:
        if not (steps := await journal.read(run)):
            raise not_found(run)
        return cls(journal, State(steps), len(steps), observers)

    def subscribe(self, subscriber: Subscriber) -> None:
        """Give the subscriber all the stored steps whenever there are more, whoever stored them."""
        self._subscribers += (subscriber,)

    def add(self, step: Step) -> None:
        step.run, step.n, step.at = self.state.id, len(self.state.steps), time.time()
        self.state.add(step)
        if isinstance(step, Result) and step.outcome == "unknown":
            job = self.state.calls[step.call].completion
            if job and job.outcome:  # The job reported, though its tool never returned.
                self.add(Late(step.call, job.outcome, job.result or "", job.by, own=True))

    async def try_commit(self, *, sync: bool = False, basis: int | None = None) -> bool:
        """Store the added steps, unless someone else appended first."""
        if added := self.state.steps[self.stored :]:
            try:
                await self.journal.append(added, sync=sync, basis=basis)
            except Conflict:
                return False
            self.stored += len(added)
            self._publish()
            for observer in self.observers:
                for step in added:
                    observer(self.state, step)
        return True

    async def commit(self, *, sync: bool = False, basis: int | None = None) -> None:
        """Store the driver's steps, after any that others slipped in."""
        while not await self.try_commit(sync=sync, basis=basis):
            # A `late` step of ours came with a result, and comes again when that is added again.
            ours = [step for step in self.state.steps[self.stored :] if not isinstance(step, Late)]
            if not all(map(_is_guest, await self.refresh())):
                raise Superseded
            for step in ours:
                outdated = isinstance(step, Ended) and step.status == "waiting"
                if not outdated and not (isinstance(step, Started) and self.state.cancelling):
                    self.add(step)

    async def commit_on(self, basis: int | None, step: Held | Started) -> bool:
        """Store a step that rests on a reading of the ledger. A `started` step is synced to disk.

        If the ledger has changed since that reading, take the step back and give False.
        """
        self.add(step)
        try:
            await self.commit(sync=isinstance(step, Started), basis=basis)
        except Stale:
            self.state = State([one for one in self.state.steps if one is not step])
            return False
        return True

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
        if self.stored < len(self.state.steps):
            self.state = State(self.state.steps[: self.stored])
        steps = await self.journal.read(self.state.id, self.stored - 1)
        if not steps:
            raise not_found(self.state.id)
        for step in steps[1:]:
            self.state.add(step)
        self.stored = len(self.state.steps)
        self._publish()
        return steps[1:]

    def _publish(self) -> None:
        for subscriber in self._subscribers:
            subscriber(self.state.steps)


def _is_guest(step: Step) -> bool:
    return isinstance(step, Decided | Late) or (isinstance(step, Noted) and step.why in STOPS)
