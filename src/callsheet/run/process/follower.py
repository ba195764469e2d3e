"""Keeps a log level with what another driver stores, and tells that driver's drafts in order."""

import asyncio
import time
from contextlib import suppress

from callsheet.errors import JournalError
from callsheet.events import ProgressEvent
from callsheet.journal.base import Draft
from callsheet.run.log import Log
from callsheet.run.watching.narrator import Narrator

LOOK_SECONDS = 0.1  # How often a follower sees whether the driver is gone.
OUTAGE_SECONDS = 30  # How long a follower in a cluster waits for the journal to come back.


class Follower:
    def __init__(self, log: Log, narrator: Narrator | None) -> None:
        self._log, self._narrator = log, narrator
        self._early: list[Draft] = []  # drafts that follow steps which are not yet read
        self._stopped = False
        self.news = asyncio.Event()

    def stop(self) -> None:
        self._stopped = True
        self.news.set()

    async def follow(self, *, patient: bool = False, in_cluster: bool = False) -> None:
        """Read the new steps. If there are none, wait a while for some.

        A `patient` follower will not take the run over, so it seldom looks unless there is news.
        """
        self.news.clear()
        moved = await self._refresh(in_cluster)
        early, self._early = self._early, []
        for draft in early:
            self.relay(draft)
        if not moved:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.news.wait(), LOOK_SECONDS * (20 if patient else 1))

    async def _refresh(self, in_cluster: bool) -> bool:
        deadline = time.monotonic() + OUTAGE_SECONDS
        while not self._stopped:
            try:
                return bool(await self._log.refresh())
            except JournalError:
                if not in_cluster or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(LOOK_SECONDS * 5)
        return True

    def relay(self, draft: Draft) -> None:
        """Tell a draft in its place among the steps."""
        state, narrator = self._log.state, self._narrator
        if isinstance(draft.event, ProgressEvent):
            call = state.find(draft.event.call_id)
            early, stale = call is None, bool(call and call.outcome)
        else:
            # No model is asked while a call is open, so that call's result is yet to be read.
            early, stale = draft.replies > state.replies - bool(state.open), False
        if early or self._early:
            self._early.append(draft)
        elif narrator and not stale:
            narrator.draft(draft)
