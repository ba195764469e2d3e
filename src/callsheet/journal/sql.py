"""The store that both databases share: one thread writes, and another reads meanwhile."""

import asyncio
import atexit
import math
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any, Generic, get_args
from weakref import WeakSet

from callsheet.errors import JournalError, UsageError
from callsheet.journal import (
    due,
    keys,
    reading,
    spending,
    untold,
    writes,
    writing,
)
from callsheet.journal.base import Candidate, LastCall, Store, Summary
from callsheet.journal.connection import Connection
from callsheet.journal.db_thread import PATIENCE, C, Chore, DbThread, T
from callsheet.journal.ledger import Standing
from callsheet.journal.records import Alike, Delivery, Expiry, Grouping, Spending, Thread, ToolStats
from callsheet.owner import Owner
from callsheet.steps import Mark, Status, Step, Write

SMALL = 16_384  # the most bytes of steps that may be committed on an event loop
Work = Callable[[C, list[Any]], Sequence[Exception | None]]  # It may refuse each of its items.


class SqlStore(Store, Generic[C]):
    def __init__(self, name: str, writer_chore: Chore[C] | None) -> None:
        super().__init__()
        self.name = name  # safe to show
        self.known: reading.Known = {}
        self.writer = DbThread(self.connect, self.explain, writer_chore)
        self.reader = DbThread(self.connect, self.explain)
        self.db_threads = [self.reader, self.writer]
        self.servers: set[str] = set()  # those whose locks this process holds
        self._left = self._landed = 0
        with _forking:
            _stores.add(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @abstractmethod
    def connect(self) -> C:
        """A new connection to a migrated journal."""

    def announce(self, db: C, counts: list[tuple[str, int]]) -> None:
        """Within their transaction, tell other processes of new steps."""

    def commit_at_once(self, work: Work[C], item: object) -> bool:
        """Do a small commit on the calling thread, if nothing can make that wait."""
        return False

    async def scrub(self) -> None:
        """Remove the traces of deleted rows."""

    def before_fork(self) -> None:
        """Called while no connection is in use."""

    def after_fork(self) -> None:
        """Called in the child, which must share nothing with its parent."""
        self.listeners, self.servers = {}, set()
        for db_thread in self.db_threads:
            db_thread.reset()

    def explain(self, error: Exception) -> JournalError:
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        explained = JournalError(
            f"The journal {self.name} can't be used: {cause}. Check that it is reachable, writable"
            " and has space, then try again or resume the run."
        )
        explained.__cause__ = error
        return explained

    async def append(
        self, steps: Sequence[Step], *, sync: bool = False, basis: int | None = None
    ) -> None:
        if steps:
            one = writing.Append.of(steps, sync, basis)
            if sync or one.size >= SMALL or not self.commit_at_once(self._commit, one):
                await self._write(self._commit, one)

    async def give(self, run: str) -> None:
        if not self.commit_at_once(writes.give, run):
            await self._write(writes.give, run)

    async def standing(self, run: str, write: Write) -> Standing:
        return await self._ask(lambda db: writes.standing(db, run, write))

    async def vouched(self, run: str, values: Sequence[str]) -> set[str]:
        from callsheet.journal.values import vouched

        return await self._ask(lambda db: vouched(db, run, values))

    async def last_call(self, owner: Owner, conversation: str) -> LastCall:
        return await self._ask(lambda db: writes.last_call(db, owner, conversation))

    async def _write(self, work: Work[C], item: object) -> None:
        try:
            await self.writer.together(work, item)
        except asyncio.CancelledError:
            self._left += 1
            raise

    async def _ask(self, question: Callable[[C], T]) -> T:
        return await self._ask_together(lambda db, _: [question(db)], None)

    async def _ask_together(self, work: Callable[[C, list[Any]], Sequence[T]], item: object) -> T:
        """Read, but never ahead of an append whose task was cancelled: it lands all the same."""
        if (left := self._left) != self._landed:
            await self.ping()
            self._landed = left
        return await self.reader.together(work, item)

    def _commit(self, db: C, items: list[writing.Append | keys.Release]) -> list[Exception | None]:
        """A server's releases come between its appends, so they share the transaction."""
        appends, releases, sync = [], [], False
        for one in items:
            if isinstance(one, keys.Release):
                releases.append(one)
            else:
                appends.append(one)
                sync |= one.sync
        with db.transaction(sync=sync):
            refusals, counts = writing.append(db, appends) if appends else ([], [])
            if releases:
                keys.release(db, releases)
            self.announce(db, counts)
        for run, count in counts:
            self.tell(run, count)
        if releases:
            each = iter(refusals)
            return [next(each) if type(one) is writing.Append else None for one in items]
        return refusals

    async def read(self, run: str, since: int = 0) -> list[Step]:
        return await self._ask(lambda db: reading.steps(db, self.known, run, since))

    async def lineage(self, run: str, *, whole: bool = False) -> list[list[Step]]:
        return await self._ask(lambda db: reading.lineage(db, self.known, run, whole))

    async def later(self, run: str) -> list[list[Step]]:
        return await self._ask(lambda db: reading.later(db, self.known, run))

    async def runs(
        self,
        *,
        status: Status | None = None,
        caller: str | None = None,
        tenant: str | None = None,
        thread: str | None = None,
        user: str | None = None,
        unknown: bool = False,
        for_person: bool = False,
        before: str | None = None,
        limit: int = 50,
    ) -> list[Summary]:
        if status is not None and status not in get_args(Status):
            raise UsageError(f"{status!r:.60} is no status. Use {', '.join(get_args(Status))}.")
        page = partial(
            reading.newest,
            columns=reading.SUMMARY,
            limit=limit,
            below=reading.position(before),
            status=status,
            caller=caller,
            tenant=tenant,
            thread=thread,
            user=user,
            unknown=unknown,
            for_person=for_person,
        )
        return await self._ask(lambda db: [reading.summary(row) for row in page(db)])

    async def threads(
        self, owner: Owner, *, user: str | None = None, before: str | None = None, limit: int = 50
    ) -> list[Thread]:
        from callsheet.journal import threads

        below = reading.position(before)
        page = partial(threads.rows, owner=owner, user=user, below=below, limit=limit)
        return await self._ask(lambda db: [threads.line(row) for row in page(db)])

    async def keyed(self, key: str) -> list[Candidate]:
        return await self._ask(lambda db: keys.candidates(db, key))

    async def known_keys(self, wanted: Sequence[str]) -> set[str]:
        return await self._ask(lambda db: {key for key in wanted if keys.is_known(db, key)})

    async def named(self, runs: Sequence[str]) -> list[Candidate]:
        return [one for run in runs for one in await self._ask(partial(keys.candidate, run=run))]

    async def open_beside(self, owner: Owner, parent: str | None, name: str | None) -> list[str]:
        return await self._ask(lambda db: keys.open_beside(db, owner, parent, name))

    async def running_in(self, owner: Owner, name: str) -> str | None:
        return await self._ask(lambda db: keys.running_in(db, owner, name))

    async def alike(self, mark: Mark, answered_since: float | None) -> list[Alike]:
        return await self._ask_together(_alike, (mark, answered_since))

    async def take_over(self, mark: Mark, earlier: Sequence[Alike]) -> str | None:
        return await self.writer.do(lambda db: keys.take_over(db, mark, earlier))

    async def release(self, mark: Mark, delivered: bool) -> None:
        # An unanswered request may have been cancelled in mid-commit, which this must not overtake.
        release = keys.Release(mark, delivered)
        if not (delivered and self.commit_at_once(self._commit, release)):
            await self._write(self._commit, release)

    async def beat(self, server: str) -> None:
        if server not in self.servers and await self.lock(keys.server_lock(server)):
            self.servers.add(server)
        await self.writer.do(lambda db: keys.beat(db, server))

    async def retire(self, server: str) -> None:
        self.servers.discard(server)
        await self.unlock(keys.server_lock(server))

    async def latest(self, owner: Owner, thread: str, user: str | None = None) -> str | None:
        return await self._ask(lambda db: reading.latest(db, owner, thread, user))

    async def tool_stats(
        self, *, caller: str | None = None, tenant: str | None = None, runs: int = 1000
    ) -> list[ToolStats]:
        from callsheet.journal import figures

        return await self._ask(lambda db: figures.tool_stats(db, caller, tenant, runs))

    async def spent(self, owner: Owner, since: date) -> Decimal:
        return await self._ask(lambda db: spending.spent(db, owner, since))

    async def spending(
        self,
        by: Grouping,
        *,
        since: date,
        until: date = date.max,
        caller: str | None = None,
        tenant: str | None = None,
    ) -> list[Spending]:
        return await self._ask(lambda db: spending.totals(db, by, since, until, caller, tenant))

    async def forget(
        self,
        *,
        id: str | None = None,
        caller: str | None = None,
        tenant: str | None = None,
        before: float | None = None,
        spare_unknown: bool = False,
    ) -> int:
        from callsheet.journal import forgetting

        if id is None and caller is None and tenant is None and before is None:
            raise UsageError("Say which runs to forget: give an id, a caller, a tenant or a time.")
        if before is not None and not (type(before) in (int, float) and math.isfinite(before)):
            raise UsageError(f"before= takes a datetime, a date or Unix time, not {before!r:.60}.")
        page = partial(
            reading.newest,
            columns="seq, id",
            limit=200,
            id=id,
            caller=caller,
            tenant=tenant,
            idle_since=before,
        )
        is_by_age = before is not None
        forget = partial(
            forgetting.forget, spare_waiting=is_by_age, spare_unknown=is_by_age or spare_unknown
        )
        forgotten, below = 0, reading.LAST
        # A page at a time, so that running runs get their turn to append.
        while rows := await self._ask(partial(page, below=below)):
            runs = {row[0]: row[1] for row in rows}
            forgotten += await self.writer.do(partial(forget, runs=runs))
            below = min(runs)
        if id is None and before is None:
            await self.writer.do(lambda db: spending.forget(db, caller, tenant))
        await self.scrub()
        return forgotten

    async def is_spent(self, id: str) -> bool:
        from callsheet.journal import forgetting

        return await self._ask(lambda db: forgetting.is_spent(db, id))

    async def expired(self, after: Expiry | None, limit: int) -> list[Expiry]:
        return await self._ask(lambda db: due.expired(db, after, limit))

    async def want_deliveries(self) -> None:
        await self.writer.do(due.want_deliveries)

    async def take_deliveries(self, limit: int, seconds: float) -> list[Delivery]:
        if not await self._ask(due.has_deliveries):  # So that an idle server takes no write lock.
            return []
        return await self.writer.do(lambda db: due.take(db, limit, seconds))

    async def settle_delivery(self, delivery: Delivery, again: float | None = None) -> None:
        await self.writer.do(lambda db: due.settle(db, delivery, again))

    async def untold(self, agent: str, by: float) -> list[Delivery]:
        return await self._ask(lambda db: untold.due(db, agent, by))

    async def untold_of(self, run: str) -> list[Delivery]:
        return await self._ask(lambda db: untold.of_run(db, run))

    async def settle_untold(self, wait: Delivery, again: float | None = None) -> None:
        await self.writer.do(lambda db: untold.settle(db, wait, again))

    async def ping(self) -> None:
        await self.writer.do(lambda db: db.query("SELECT MAX(number) FROM callsheet_migrations"))

    async def close(self) -> None:
        for db_thread in self.db_threads:
            await db_thread.close()


def _alike(db: Connection, asked: list[tuple[Mark, float | None]]) -> list[list[Alike]]:
    return [keys.alike(db, *one) for one in asked]


_stores: WeakSet[SqlStore[Any]] = WeakSet()
_forking = threading.RLock()
_paused: list[DbThread[Any]] = []


def _pause(seconds: float) -> None:
    """Let each thread finish what it is doing, and keep it from starting more."""
    _forking.acquire()
    for store in _stores:
        idle = [
            db_thread for db_thread in store.db_threads if db_thread.busy.acquire(timeout=seconds)
        ]
        _paused.extend(idle)
        if idle == store.db_threads:
            store.before_fork()


def _resume() -> None:
    while _paused:
        _paused.pop().busy.release()
    _forking.release()


def _start_child() -> None:
    _resume()
    for store in _stores:
        store.after_fork()


@atexit.register
def _exit() -> None:
    """Close every connection, so that SQLite folds its log into one file that can be copied."""
    _pause(0.2)
    for db_thread in _paused:
        db_thread.disconnect()
    _resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=partial(_pause, PATIENCE), after_in_parent=_resume, after_in_child=_start_child
    )
