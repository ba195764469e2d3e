"""The marks that this process puts on the requests that it serves (see `journal/keys.py`).

While it has any, it renews its lease from the event loop, so that a frozen process loses them.
"""

import asyncio
import itertools
import os
from contextlib import suppress

from callsheet.errors import JournalError
from callsheet.journal.base import Store
from callsheet.run import spawn
from callsheet.server.problems import log
from callsheet.steps import Mark

BEAT_SECONDS = 1.0
IDLE_BEATS = 10  # After so many beats with no mark, the lease is given up until the next request.


class Lease:
    """This process's sign of life in the journal, for one event loop.

    Each mark names its lease. Once a lease is no longer renewed, a retry may take over the runs
    that its marks held.
    """

    def __init__(self, store: Store) -> None:
        self.store, self.server = store, os.urandom(8).hex()
        self.loop = asyncio.get_running_loop()
        self.is_over = False
        self._serials = itertools.count(1)
        self._marks = self._idle = 0
        # marks whose release the journal failed to store
        self._unreleased: list[tuple[Mark, bool]] = []
        self._releases: set[asyncio.Task[None]] = set()
        self._has_begun = False
        self._beginning = asyncio.Lock()
        self._keeper = spawn(self._keep())

    async def mark(self, key: str) -> Mark:
        """A new mark, which counts from when it is stored until `release`."""
        self._idle = 0
        if not self._has_begun:
            async with self._beginning:
                if not self._has_begun:
                    await self.store.beat(self.server)
                    self._has_begun = True
        self._marks += 1
        return Mark(key, self.server, next(self._serials))

    async def release(self, mark: Mark, delivered: bool) -> None:
        """End a mark, and say whether its answer was sent. Cancelling this doesn't withdraw it."""
        try:
            await self.store.release(mark, delivered)
        except JournalError as error:
            log.error("The journal failed: %s", error)
            self._unreleased.append((mark, delivered))
            self._marks += 1
        finally:
            self._marks -= 1

    def release_soon(self, mark: Mark, delivered: bool = False) -> None:
        task = spawn(self.release(mark, delivered))
        self._releases.add(task)
        task.add_done_callback(self._releases.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._releases)
        self._keeper.cancel()
        await asyncio.wait([self._keeper])

    async def _keep(self) -> None:
        try:
            while self._idle < IDLE_BEATS:
                await asyncio.sleep(BEAT_SECONDS)
                self._idle = 0 if self._marks else self._idle + 1
                with suppress(JournalError):  # The requests meet the same fault, and report it.
                    await self.store.beat(self.server)
                unreleased, self._unreleased = self._unreleased, []
                for mark, delivered in unreleased:
                    self.release_soon(mark, delivered)
        finally:
            self.is_over = True
            await self.store.retire(self.server)


class Marks:
    def __init__(self) -> None:
        self._lease: Lease | None = None

    def lease(self, store: Store) -> Lease:
        lease = self._lease
        is_ours = lease and lease.store is store and lease.loop is asyncio.get_running_loop()
        if not lease or not is_ours or lease.is_over:
            lease = self._lease = Lease(store)
        return lease

    async def close(self) -> None:
        if self._lease and self._lease.loop is asyncio.get_running_loop():
            await self._lease.close()
