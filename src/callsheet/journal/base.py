"""What a journal does. Its one hard promise: appending step n of a run succeeds once.

One journal object serves every event loop and thread of its process.
"""

import logging
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from msgspec import Struct, to_builtins

from callsheet.calls import HoldReason
from callsheet.events import Delta, ProgressEvent
from callsheet.messages import Usage
from callsheet.owner import Owner
from callsheet.steps import Mark, Status, Step, Write

if TYPE_CHECKING:
    from callsheet.journal.ledger import Standing
    from callsheet.journal.records import (
        Alike,
        Delivery,
        Expiry,
        Grouping,
        Spending,
        Thread,
        ToolStats,
    )

log = logging.getLogger("callsheet.journal")

# Guards every journal's listeners. Reentrant, since a finalizer may unlisten at any moment.
_listening = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_listening.acquire,
        after_in_parent=_listening.release,
        after_in_child=_listening.release,
    )


class Conflict(Exception):
    """Someone else appended that step, or opened that turn of the thread, first."""


class Stale(Exception):
    """The steps rest on a reading of the ledger, which another run has changed since."""


class LastCall(Struct, frozen=True):
    """The latest run of a conversation that consists of direct calls."""

    clock: int  # of the conversation's ledger
    run: str | None
    turn: int
    told: bool  # whether its owner was given its outcome as that now stands


class Candidate(Struct, frozen=True):
    """A run that some messages may belong to."""

    number: int  # A run that opened later has a higher one.
    run: str
    conversation: int
    unanswered: bool  # whether it came from a request that has been sent no answer


class Summary(Struct, frozen=True):
    """A run's line in a list."""

    id: str
    status: Status
    question: str  # the start of its last prompt
    agent: str
    caller: str | None
    tenant: str | None
    thread: str | None
    opened: float
    updated: float
    calls: int
    unknown: int  # calls whose outcome is unknown, and that nobody has checked
    usage: Usage
    for_client: bool  # whether it waits for a client's own tool, and not for a person
    cursor: str  # pass it as `before` for the runs after this one in the list
    held: tuple[HoldReason, ...] = ()  # the kinds of wait that it is waiting for
    expires: float | None = None  # when the first of those is given up

    @property
    def owner(self) -> Owner:
        return Owner(self.caller, self.tenant)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        yield from to_builtins(self).items()  # so that `dict(summary)` works, as `dict(run)` does


def month_of(at: float) -> date:
    """The first day of the month that a budget counts at that time."""
    return datetime.fromtimestamp(at, UTC).date().replace(day=1)


class Draft(Struct, frozen=True):
    """An event that is never stored: piece `position` of the reply after `replies` others."""

    replies: int
    position: int
    event: Delta | ProgressEvent


# A listener gets a run's new count of steps, or a draft, on any thread. It must not block.
Listener = Callable[[int | Draft], None]


class Journal(ABC):
    """Where a run's steps are stored. Any fault of the storage is raised as `JournalError`."""

    lasts = False  # whether its runs can be resumed after their agent has closed
    broadcast = False  # whether `publish` reaches other processes too, where the database can

    def __init__(self) -> None:
        self.listeners: dict[str, tuple[Listener, ...]] = {}

    @abstractmethod
    async def append(
        self, steps: Sequence[Step], *, sync: bool = False, basis: int | None = None
    ) -> None:
        """Add neighbouring, stamped steps of one run: all of them, or none with `Conflict`.

        On return they survive the process, and with `sync` a power cut too.
        Steps of a run that was forgotten raise `RunNotFound`. With a `basis`, which is a
        `Standing.clock`, they raise `Stale` if another run has changed the ledger since.
        """

    @abstractmethod
    async def standing(self, run: str, write: Write) -> "Standing":
        """What the ledger of the run's conversation holds of a write."""

    @abstractmethod
    async def vouched(self, run: str, values: Sequence[str]) -> set[str]:
        """Those of the values that are vouched for in the conversation of an exposed run."""

    @abstractmethod
    async def give(self, run: str) -> None:
        """Record that the run's owner has been given its answer."""

    @abstractmethod
    async def read(self, run: str, since: int = 0) -> list[Step]:
        """The run's steps from number `since` on. An unknown run has none."""

    @abstractmethod
    async def lineage(self, run: str, *, whole: bool = False) -> list[list[Step]]:
        """The steps of a run's ancestors, oldest first, and last its own. Empty if unknown.

        Unless `whole`, that is only the nearest `Opened.kept` ancestors, and of the older ones
        those whose entries in the ledger have changed since the first of these opened. Forgotten
        ancestors are left out.
        """

    @abstractmethod
    async def later(self, run: str) -> list[list[Step]]:
        """The steps of every run that follows an unfinished one, however far, oldest first."""

    @abstractmethod
    async def lock(self, run: str) -> bool:
        """Try, without waiting, to become the run's one driver. The lock dies with the process."""

    @abstractmethod
    async def unlock(self, run: str) -> None: ...

    def listen(self, run: str, listener: Listener) -> None:
        """Hear of the run's new steps, whichever process appends them, and of its drafts."""
        with _listening:
            self.listeners[run] = (*self.listeners.get(run, ()), listener)

    def unlisten(self, run: str, listener: Listener) -> None:
        with _listening:
            listeners = self.listeners.get(run, ())
            if listeners == (listener,):
                del self.listeners[run]
            elif listeners:
                self.listeners[run] = tuple(one for one in listeners if one != listener)

    def tell(self, run: str, news: int | Draft) -> None:
        for listener in self.listeners.get(run, ()):
            try:
                listener(news)
            except Exception:  # The steps are stored, whatever a listener makes of them.
                log.exception("A listener of run %r failed.", run)

    def is_followed(self, run: str) -> bool:
        """Whether anyone but the run's driver could hear a draft."""
        return self.broadcast or len(self.listeners.get(run, ())) > 1

    def publish(self, run: str, draft: Draft) -> None:
        """Pass a draft to the run's listeners. It may be lost on the way to another process."""
        self.tell(run, draft)


class Store(Journal):
    """A journal that holds many runs, and outlives them.

    As filters, `caller` and `tenant` together name one `Owner`, so a `caller` alone is one with
    no tenant. A `tenant` alone is all of its callers.
    """

    lasts = True

    def is_same(self, other: Journal) -> bool:
        """Whether the two keep their runs in one place."""
        return other is self

    @abstractmethod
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
        """A page of runs, newest first. A filter that is None or false is not applied.

        `for_person` passes the runs that wait for someone to approve a call. `thread` and `user`
        together name one thread, so a `thread` alone is one with no end user.
        """

    @abstractmethod
    async def threads(
        self, owner: Owner, *, user: str | None = None, before: str | None = None, limit: int = 50
    ) -> "list[Thread]":
        """A page of a caller's threads for one end user or none, by their newest turns."""

    @abstractmethod
    async def keyed(self, key: str) -> list[Candidate]:
        """The newest runs that a digest of some messages leads to."""

    @abstractmethod
    async def known_keys(self, wanted: Sequence[str]) -> set[str]:
        """Those of these digests that lead to any run."""

    @abstractmethod
    async def named(self, runs: Sequence[str]) -> list[Candidate]:
        """Those of these runs that exist."""

    @abstractmethod
    async def open_beside(self, owner: Owner, parent: str | None, name: str | None) -> list[str]:
        """The running or waiting runs at a later turn than `parent`, or else in the named chat."""

    @abstractmethod
    async def running_in(self, owner: Owner, name: str) -> str | None:
        """The newest run of the named conversation that is running."""

    @abstractmethod
    async def alike(self, mark: Mark, answered_since: float | None) -> "list[Alike]":
        """The unanswered requests with the mark's key, and those answered since a time."""

    @abstractmethod
    async def take_over(self, mark: Mark, earlier: "Sequence[Alike]") -> str | None:
        """Put the mark on the first of these requests that nobody serves, and give its run."""

    @abstractmethod
    async def release(self, mark: Mark, delivered: bool) -> None:
        """End a mark, unless it was taken over, and say whether the answer was sent."""

    @abstractmethod
    async def beat(self, server: str) -> None:
        """Make a server's marks count for a few seconds more, or until this process ends."""

    @abstractmethod
    async def retire(self, server: str) -> None:
        """End all of a server's marks."""

    async def running(self) -> AsyncIterator[Summary]:
        """Every run that is running, newest first."""
        before = None
        while page := await self.runs(status="running", before=before, limit=500):
            for summary in page:
                yield summary
            before = page[-1].cursor

    @abstractmethod
    async def expired(self, after: "Expiry | None", limit: int) -> "list[Expiry]":
        """A page of the waiting runs with a wait that has expired, in the order of expiry."""

    @abstractmethod
    async def want_deliveries(self) -> None:
        """Have every process queue a `Delivery` with each new wait and each unknown call.

        The wish lapses after some days, so a server with a webhook repeats it.
        """

    @abstractmethod
    async def take_deliveries(self, limit: int, seconds: float) -> "list[Delivery]":
        """Take some deliveries that are due. Any not settled comes due again after `seconds`."""

    @abstractmethod
    async def settle_delivery(self, delivery: "Delivery", again: float | None = None) -> None:
        """Drop the delivery, or have it come due at the time `again`."""

    @abstractmethod
    async def untold(self, agent: str, by: float) -> "list[Delivery]":
        """Some waits that the agent's `on_waiting` has yet to hear of, and that are due by then."""

    @abstractmethod
    async def untold_of(self, run: str) -> "list[Delivery]":
        """All such waits of one run, due or not."""

    @abstractmethod
    async def settle_untold(self, wait: "Delivery", again: float | None = None) -> None:
        """Drop the wait from those lists, or have it come due at the time `again`."""

    async def has_no_driver(self, run: str) -> bool:
        if free := await self.lock(run):
            await self.unlock(run)
        return free

    @abstractmethod
    async def latest(self, owner: Owner, thread: str, user: str | None = None) -> str | None:
        """The id of the last turn in the thread of that owner and end user."""

    @abstractmethod
    async def last_call(self, owner: Owner, conversation: str) -> LastCall: ...

    @abstractmethod
    async def tool_stats(
        self, *, caller: str | None = None, tenant: str | None = None, runs: int = 1000
    ) -> "list[ToolStats]":
        """Figures for each tool over the newest runs."""

    @abstractmethod
    async def spent(self, owner: Owner, since: date) -> Decimal:
        """The US dollars that the owner's runs have cost from that day on, forgotten ones too."""

    @abstractmethod
    async def spending(
        self,
        by: "Grouping",
        *,
        since: date,
        until: date = date.max,
        caller: str | None = None,
        tenant: str | None = None,
    ) -> "list[Spending]":
        """The sums for those days in UTC: the latest day first, or else the highest cost."""

    @abstractmethod
    async def forget(
        self,
        *,
        id: str | None = None,
        caller: str | None = None,
        tenant: str | None = None,
        before: float | None = None,
        spare_unknown: bool = False,
    ) -> int:
        """Delete the runs that match every filter, but none that is running. Returns how many.

        `before` is compared with the time of a run's last step. It spares runs that wait or have
        an unknown call that nobody has checked, and `spare_unknown` spares only the latter.
        One filter at least is needed.
        """

    @abstractmethod
    async def is_spent(self, id: str) -> bool:
        """Whether an `Idempotency-Key` named this run, and it was forgotten within the last day."""

    @abstractmethod
    async def ping(self) -> None:
        """Open the storage if need be, and raise if it can't be used."""

    @abstractmethod
    async def close(self) -> None:
        """Let go of files and connections. Using the journal again opens them again."""
