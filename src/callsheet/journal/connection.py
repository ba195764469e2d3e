"""The little that the shared SQL needs from a database."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")
Row = Sequence[Any]


class Connection(ABC):
    """A connection to a database, for one thread at a time. In its SQL, `?` stands for a value."""

    types: ClassVar[dict[str, str]]  # the words for {serial}, {bytes} and {clustered}
    for_update: ClassVar[str] = ""  # ends a SELECT whose rows nobody else may then change
    by_index: ClassVar[str] = ""  # follows a table's name, to choose the index {}

    @abstractmethod
    def query(self, sql: str, *values: Any) -> list[Row]:
        """Run one statement, and give its rows if it has any."""

    @abstractmethod
    def each(self, sql: str, rows: Sequence[Row]) -> None:
        """Run one statement for each row of values."""

    @abstractmethod
    def transaction(
        self, *, sync: bool = True, alone: bool = False
    ) -> AbstractContextManager[None]:
        """Commit on leaving. With `alone`, no other transaction of the journal runs meanwhile."""

    @abstractmethod
    def without_time_limits(self) -> AbstractContextManager[None]:
        """In this block, wait for as long as a lock or a statement takes."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def interrupt(self) -> None:
        """From another thread, make the statement in progress fail."""

    def now(self) -> float:
        """The time on a clock that every process of the journal shares."""
        return time.time()

    def is_held(self, lock: str) -> bool:
        """Within a transaction, whether a living process has that lock of `Journal.lock`."""
        return True

    def exclude(self, conversations: Collection[int]) -> None:  # noqa: B027
        """Keep other transactions from these conversations' ledgers until this one ends."""

    def keep(self, rows: object) -> None:  # noqa: B027
        """Remember rows as this transaction leaves them, if the database can vouch for them later.

        Call it after `kept`, and after the transaction's last change.
        """

    def kept(self) -> Any:
        """Within a transaction, the rows that the last one kept, if nothing has changed since."""
        return None

    def hurry(self, hurried: bool) -> None:  # noqa: B027
        """Say whether the next user is an event loop, which must never wait for a lock."""

    def worth_repeating(self, error: Exception) -> bool:
        """Whether the work surely had no effect, and may succeed on a new connection."""
        return False


def marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def pages(values: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """The values in parts of that size, since one statement takes only so many."""
    for start in range(0, len(values), size):
        yield values[start : start + size]
