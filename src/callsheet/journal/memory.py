"""The journal of an agent that has none: one run's steps, freed with the last `Run` of that run."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from callsheet.errors import UsageError
from callsheet.journal.base import Conflict, Journal, Stale
from callsheet.steps import Ended, Opened, Step, Write, exposes

if TYPE_CHECKING:
    from callsheet.journal.ledger import Standing
    from callsheet.journal.memory_book import MemoryBook


class Memory(Journal):
    def __init__(
        self, ancestors: Sequence[list[Step]] = (), book: "MemoryBook | None" = None
    ) -> None:
        """`book` is the conversation's ledger. With none, it is made from the ancestors' steps."""
        super().__init__()
        self._ancestors = ancestors
        self._book = book or (_book_of(ancestors) if ancestors else None)
        self._lock = self._book.lock if self._book else threading.Lock()
        self._steps: list[Step] = []
        self._later: tuple[list[Step], ...] = ()
        self._unfinished: Sequence[Memory] = ()  # the ancestors that may yet go on
        self._driver = threading.Lock()
        self._is_exposed = False

    def next_turn(self) -> "Memory":
        """The journal of a run that follows this one."""
        with self._lock:
            book = self._opened_book()
        child = Memory([*self._ancestors, self._steps], book)
        child._unfinished = [one for one in (*self._unfinished, self) if not one._is_done()]
        with self._lock:
            for ancestor in child._unfinished:
                ancestor._later += (child._steps,)
        return child

    def _opened_book(self) -> "MemoryBook":
        """The ledger. A first turn gets one only when someone first reads it."""
        if self._book is None:
            from callsheet.journal.memory_book import MemoryBook

            self._book = MemoryBook(self._lock)
            if self._steps:
                self._post(self._book, self._steps)
        return self._book

    def _is_done(self) -> bool:
        return any(isinstance(step, Ended) and step.status == "done" for step in self._steps)

    async def append(
        self, steps: Sequence[Step], *, sync: bool = False, basis: int | None = None
    ) -> None:
        with self._lock:
            if steps[0].n != len(self._steps):
                raise Conflict
            book = self._book
            if book and basis is not None and book.has_changed(basis, but_for=steps[0].run):
                raise Stale
            self._steps += steps
            if book:
                self._post(book, steps)
        self.tell(steps[0].run, len(self._steps))

    def _post(self, book: "MemoryBook", steps: Sequence[Step]) -> None:
        """Bring the ledger level with these steps, which are the run's latest."""
        book.append(steps)
        if book.entries:
            book.keep(self._steps)
        if self._is_exposed:
            book.facts.catch_up([self._steps])
        elif any(map(exposes, steps)):
            self._is_exposed = True
            book.facts.catch_up([*self._ancestors, self._steps])

    async def standing(self, run: str, write: Write) -> "Standing":
        with self._lock:
            return self._opened_book().standing(run, write)

    async def vouched(self, run: str, values: Sequence[str]) -> set[str]:
        with self._lock:
            return self._opened_book().facts.vouched(values)

    async def give(self, run: str) -> None:
        with self._lock:
            self._opened_book().give(run)

    async def read(self, run: str, since: int = 0) -> list[Step]:
        line = (steps for steps in (self._steps, *self._ancestors) if steps and steps[0].run == run)
        writer = self._book.writers.get(run) if self._book else None
        return (writer or next(line, []))[since:]

    async def lineage(self, run: str, *, whole: bool = False) -> list[list[Step]]:
        # These are the live lists, so that a later run sees what its ancestors go on to do.
        opened = self._steps[0]
        if whole or not isinstance(opened, Opened) or opened.kept >= len(self._ancestors):
            return [*self._ancestors, self._steps]
        first = len(self._ancestors) - opened.kept
        line = [*self._ancestors[first:], self._steps]
        with self._lock:
            changed = self._opened_book().changed_before(line[0][0].run)
        older = self._ancestors[:first] if changed else ()
        return [*(steps for steps in older if steps[0].run in changed), *line]

    async def later(self, run: str) -> list[list[Step]]:
        return list(filter(None, self._later))

    async def lock(self, run: str) -> bool:
        return self._driver.acquire(blocking=False)

    async def unlock(self, run: str) -> None:
        self._driver.release()


class Copy(Memory):
    """The journal of an unpickled `Run`. It takes no steps, or two copies could make one write."""

    def __init__(self, lineage: Sequence[list[Step]]) -> None:
        super().__init__(lineage[:-1], _book_of(lineage))
        self._steps = lineage[-1]

    async def append(
        self, steps: Sequence[Step], *, sync: bool = False, basis: int | None = None
    ) -> None:
        raise UsageError("A copy of a run can go on only on an agent that has the run's journal.")


def _book_of(runs: Sequence[Sequence[Step]]) -> "MemoryBook":
    from callsheet.journal.memory_book import book_of

    return book_of(runs)
