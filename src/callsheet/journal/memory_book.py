"""One conversation's ledger in memory, and how to fill one from runs that were stored without."""

import heapq
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from operator import attrgetter
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from callsheet.digests import digest_of
from callsheet.journal import ledger
from callsheet.journal.ledger import OPEN, Entry, Place
from callsheet.jsonrepair import read, write
from callsheet.messages import ToolCall
from callsheet.steps import Ended, Held, Noted, Opened, Replied, Status, Step, Write, status_after

if TYPE_CHECKING:
    from callsheet.journal.provenance import MemoryFacts


class MemoryBook:
    """A `ledger.Book`. Whoever shares it between threads holds `lock` while using it."""

    def __init__(self, lock: "threading.Lock | None" = None) -> None:
        self.lock = lock or threading.Lock()
        self.places: list[Place] = []  # by number
        self.numbers: dict[str, int] = {}
        self.entries: dict[int, dict[str, list[Entry]]] = {}  # by run and call
        self.writers: dict[str, list[Step]] = {}  # the steps of each run that has a call here
        self._clock = 0
        self._changed: dict[int, int] = {}  # each run's clock at its last change, latest last
        self._turns: dict[int, list[int]] = defaultdict(list)
        self._open: dict[str, dict[int, Entry]] = defaultdict(dict)  # by digest and identity
        self._begun: dict[str, dict[int, Entry]] = defaultdict(dict)  # likewise, oldest first

    @cached_property
    def facts(self) -> "MemoryFacts":
        """What the guard knows of the conversation."""
        from callsheet.journal.provenance import MemoryFacts

        return MemoryFacts()

    def append(self, steps: Sequence[Step]) -> None:
        if isinstance(first := steps[0], Opened):
            self._add_place(first)
        place = self.places[self.numbers[first.run]]
        status = cast(Status, place.status)
        for step in steps:
            status = status_after(step, status)
        place.status = status
        if place.number in self.entries or any(map(ledger.enters, steps)):
            own = self.entries.setdefault(place.number, {})
            for entry in ledger.post(own, place.number, steps, self._clock):
                self._file(entry)

    def keep(self, steps: list[Step]) -> None:
        """Keep a run's steps if it has an entry, since a skip on any branch may quote them."""
        if self.numbers[steps[0].run] in self.entries:
            self.writers[steps[0].run] = steps

    def standing(self, run: str, write: Write) -> ledger.Standing:
        return ledger.standing(self, self.numbers[run], write)

    def give(self, run: str) -> None:
        number = self.numbers[run]
        own = self.entries.setdefault(number, {})
        every = (entry for entries in own.values() for entry in entries)
        if entry := ledger.answer_entry(every, number, self._clock):
            own[""] = [entry]
            self._file(entry)

    def has_changed(self, since: int, *, but_for: str) -> bool:
        """Whether a run other than the one named has changed an entry since that clock."""
        mine = self.numbers.get(but_for)
        others = (clock for number, clock in reversed(self._changed.items()) if number != mine)
        return next(others, 0) > since

    def changed_before(self, run: str) -> set[str | None]:
        """The runs that opened before this one, and whose entries have changed since it did."""
        if run not in self.numbers:
            return set()
        place = self.places[self.numbers[run]]
        recent = takewhile(lambda change: change[1] > place.asked, reversed(self._changed.items()))
        return {self.places[number].id for number, _ in recent if number < place.number}

    def _add_place(self, opened: Opened) -> None:
        number = self.numbers[opened.run] = len(self.places)
        parent = self.numbers.get(opened.parent or "")
        self.places.append(
            Place(number, opened.run, "running", parent, opened.turn, self._clock, opened.unheard)
        )
        self._turns[opened.turn].append(number)

    def _file(self, entry: Entry) -> None:
        self._clock = max(self._clock, entry.changed)
        self._changed.pop(entry.run, None)
        self._changed[entry.run] = self._clock
        still_open, begun = self._open[entry.digest], self._begun[entry.digest]
        for index, belongs in ((still_open, entry.begun == OPEN), (begun, entry.begun > OPEN)):
            if belongs:
                index[id(entry)] = entry
            else:
                index.pop(id(entry), None)

    def clock(self) -> int:
        return self._clock

    def place(self, number: int) -> Place:
        return self.places[number]

    def open_entries(self, digest: str) -> Iterable[Entry]:
        return self._open[digest].values()

    def begun_entries(self, digest: str) -> Iterable[Entry]:
        return reversed(self._begun[digest].values())

    def given(self, number: int) -> int:
        entries = self.entries.get(number, {}).get("")
        return entries[0].changed if entries else 0

    def lone_turn(self, first: int, last: int) -> int | None:
        turns = (self._turns[turn] for turn in range(first, last + 1))
        return next((numbers[0] for numbers in turns if len(numbers) == 1), None)


def book_of(runs: Sequence[Sequence[Step]]) -> MemoryBook:
    """The ledger of a conversation's runs, which are given oldest first.

    Only the time of day says how the steps of different runs fell between each other. The answer
    of a run that is done counts as given.
    """
    book = MemoryBook()
    for step in heapq.merge(*map(_with_writes, _in_order(runs)), key=attrgetter("at")):
        book.append([step])
        if _gives_answer(runs[book.numbers[step.run]][0], step):
            book.give(step.run)
    return book


def _in_order(runs: Sequence[Sequence[Step]]) -> Iterator[list[Step]]:
    """The runs, with none opening before an older one, whatever their machines' clocks said."""
    latest = 0.0
    for opened, *rest in runs:
        latest = max(latest, opened.at)
        yield [replace(opened, at=latest), *rest]


def _gives_answer(opened: Step, step: Step) -> bool:
    # In 0.2, an `update` note recorded that an MCP client had been told the outcome.
    if isinstance(opened, Opened) and opened.direct:
        return isinstance(step, Noted) and step.why == "update"
    return isinstance(step, Ended) and step.status == "done"


def _with_writes(steps: list[Step]) -> Iterator[Step]:
    """A run's steps, with their writes filled in if they were stored before the ledger existed."""
    asked: dict[str, ToolCall] = {}
    reached = ledger.calls_in(steps)
    for step in steps:
        if isinstance(step, Replied):
            asked |= {call.id: call for call in step.reply.calls}
            queued = [c for c in step.reply.calls if c.id not in reached and c.error is None]
            if queued and not step.writes:
                step = replace(step, writes={call.id: _guess(call) for call in queued})
        elif isinstance(step, Held) and step.write is None and _is_a_policys(step):
            step = replace(step, write=Write(digest_of(asked[step.call].name, step.arguments)))
        yield step


def _is_a_policys(hold: Held) -> bool:
    return hold.reason != "client" and hold.began is None


def _guess(call: ToolCall) -> Write:
    """The write of a queued call, without its tool's defaults. If the guess misses and a later
    turn makes the write, this call waits for a person when its turn comes."""
    return Write(digest_of(call.name, write(read(call.inner or call.arguments)[1], sort=True)))
