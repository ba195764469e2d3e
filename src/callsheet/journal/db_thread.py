"""A thread that owns one connection, so that no event loop ever waits for a database.

Requests that are made in one pass of an event loop, or while the thread is busy, are served
together: that is the group commit. The thread starts on demand and ends when idle, so a journal
that nobody closes holds nothing for long.
"""

import asyncio
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import attrgetter
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from msgspec import Struct

from callsheet import alarms
from callsheet.errors import CallsheetError, JournalError
from callsheet.journal.base import log
from callsheet.journal.connection import Connection

C = TypeVar("C", bound=Connection)
T = TypeVar("T")

PATIENCE = 30.0  # seconds that a request may take, its time in the queue included
IDLE = 10.0  # seconds until an unused thread leaves
# With more threads than this, an unused one leaves at once. A program may make an agent, and so a
# journal, for each request.
CROWD = 16
GROUP = 500

_living: set[object] = set()
_thread = threading.local()  # In such a thread, `db_thread` is its `DbThread`.


class Request(Struct, eq=False):
    work: Callable[[Any, list[Any]], Sequence[Any]]  # gives a result or an exception for each item
    item: Any
    future: asyncio.Future[Any]
    thread: "DbThread[Any]"
    expired: bool = False
    outcome: Any = None

    def __call__(self) -> None:
        """A request is its own alarm, which rings when its time is up."""
        self.thread.expire(self)


class Chore(Struct, Generic[C]):
    """What a thread does between requests, every so many seconds.

    While the chore is wanted, the thread stays, and connects if need be.
    """

    work: Callable[[C], None]
    wanted: Callable[[], object]
    seconds: float


class DbThread(Generic[C]):
    def __init__(
        self,
        connect: Callable[[], C],
        explain: Callable[[Exception], JournalError],
        chore: Chore[C] | None = None,
    ) -> None:
        self.connect, self.explain, self.chore = connect, explain, chore
        self.reset()

    def reset(self) -> None:
        """Start afresh, as the child of a fork must: it has none of its parent's threads."""
        self.connection: C | None = None
        self.busy = threading.Lock()  # held while the connection is in use
        self._queue: deque[Request] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()  # what the thread waits on
        self._alive = threading.Lock()  # held while there is a thread
        self._began = math.inf  # when the connection was given its present work
        self._stuck = False
        self.excused_until = -math.inf  # Time before this doesn't count against any request.
        _living.discard(self)

    async def do(self, work: Callable[[C], T]) -> T:
        return await self.together(lambda db, _: [work(db)], None)

    async def together(
        self, work: Callable[[C, list[Any]], Sequence[T | Exception]], item: Any
    ) -> T:
        """Have `work` serve this item along with its neighbours. Cancelling doesn't withdraw it."""
        ours = alarms.of_this_loop()
        future: asyncio.Future[T] = ours.loop.create_future()
        request = Request(work, item, future, self)
        self._queue.append(request)
        self.wake()
        ours.set(request, time.monotonic() + PATIENCE)
        # The loop's other ready tasks add their requests first, and so share the transaction.
        ours.loop.call_soon(self._ring)
        try:
            return await future
        finally:
            ours.clear(request)

    def wake(self) -> None:
        if self._alive.acquire(blocking=False):
            try:
                threading.Thread(target=self._live, name="callsheet-journal", daemon=True).start()
            except RuntimeError as error:
                self._alive.release()
                raise self.explain(error) from error

    def _ring(self) -> None:
        if self._queue and self._bell.empty():
            self._bell.put(None)

    def disconnect(self) -> None:
        """Close the connection. The caller must hold `busy`."""
        connection, self.connection = self.connection, None
        if connection:
            with suppress(Exception):
                connection.close()

    async def close(self) -> None:
        """Disconnect, once the earlier requests are served, unless the chore is still wanted."""
        if self._alive.locked():
            with suppress(JournalError):
                await self.together(_leave, None)

    def expire(self, request: Request) -> None:
        if time.monotonic() < self.excused_until + PATIENCE:
            alarms.of_this_loop().set(request, time.monotonic() + PATIENCE)
            return
        request.expired = True
        if (db := self.connection) and time.monotonic() - self._began > PATIENCE / 2:
            self._stuck = True
            with suppress(Exception):
                db.interrupt()
        if not request.future.done():
            silence = TimeoutError(f"no answer in {PATIENCE:g} seconds")
            request.future.set_exception(self.explain(silence))

    def _wanted(self) -> bool:
        return bool(self.chore and self.chore.wanted())

    def _live(self) -> None:
        _living.add(self)
        _thread.db_thread = self
        seconds = self.chore.seconds if self.chore else 0.1
        used = due = now = time.monotonic()
        while now - used < (IDLE if self.connection and len(_living) <= CROWD else seconds):
            requests = self._take(seconds)
            for _, group in groupby(requests, attrgetter("work")):
                self._serve(group)
            now, wanted = time.monotonic(), self._wanted()
            if requests or wanted:
                used = now
            if self.chore and (wanted or self.connection) and now >= due:
                due = now + (seconds if self._do_chore(self.chore) else 0.5)
        with self.busy:
            self.disconnect()
        _living.discard(self)
        self._alive.release()
        if self._queue or self._wanted():  # Work came as the thread was leaving.
            self.wake()

    def _take(self, seconds: float) -> list[Request]:
        """A request whose loop has stopped, or is blocked, is taken after `seconds` unrung."""
        with suppress(Empty):
            self._bell.get(timeout=seconds)
        requests = [self._queue.popleft() for _ in range(min(len(self._queue), GROUP))]
        if len(requests) == GROUP:
            self._ring()
        return requests

    def _do_chore(self, chore: Chore[C]) -> bool:
        try:
            self._attempt(chore.work)
        except Exception as error:
            log.debug("%s", self.explain(error))
            return False
        return True

    def _serve(self, group: Iterable[Request]) -> None:
        requests = [request for request in group if not request.expired]
        if not requests:
            return
        work, items = requests[0].work, [request.item for request in requests]
        try:
            if work is _leave:
                with self.busy:
                    if not self._wanted():
                        self.disconnect()
                outcomes: Sequence[Any] = items
            else:
                outcomes = self._attempt(lambda db: work(db, items))
        # Each request gets its own exception, since raising one adds to its traceback.
        except Exception as error:
            own = isinstance(error, CallsheetError)
            outcomes = [type(error)(*error.args) if own else self.explain(error) for _ in items]
        by_loop = defaultdict(list)
        for request, outcome in zip(requests, outcomes, strict=True):
            request.outcome = outcome
            by_loop[request.future.get_loop()].append(request)
        for loop, served in by_loop.items():
            with suppress(RuntimeError):  # That loop has closed.
                loop.call_soon_threadsafe(_settle, served)

    def _attempt(self, work: Callable[[C], T], repeats: int = 2) -> T:
        with self.busy:
            db = self.connection = self.connection or self.connect()
            self._began, self._stuck = time.monotonic(), False
            try:
                db.hurry(False)
                return work(db)
            except Exception as error:
                if self._stuck or not repeats or not db.worth_repeating(error):
                    raise
                self.disconnect()
            finally:
                self._began = math.inf
        return self._attempt(work, repeats - 1)


@contextmanager
def excused() -> Iterator[None]:
    """Keep the requests of the current thread from expiring, however long the block takes."""
    db_thread: DbThread[Any] = _thread.db_thread
    db_thread.excused_until = math.inf
    try:
        yield
    finally:
        db_thread.excused_until = time.monotonic()


def _leave(db: Connection, items: list[None]) -> list[None]:
    """Stands for closing, the one request that needs no connection."""
    return items


def _settle(requests: list[Request]) -> None:
    for request in requests:
        if request.future.done():
            continue
        if isinstance(request.outcome, Exception):
            request.future.set_exception(request.outcome)
        else:
            request.future.set_result(request.outcome)
