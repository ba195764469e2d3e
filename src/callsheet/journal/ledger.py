"""The ledger: what has become of each write of a conversation. There is no I/O here.

Each write has an `Entry`, which `post` changes in the transaction of the steps that concern it.
Every change moves the conversation's clock by one. So the order of events never rests on the time
of day, and a step can be stored on the condition that nothing has changed since a reading.

A journal keeps the entries in a `Book`, and `standing` reads any book in the same way.
What follows from a standing is decided in `run/policies/repeats.py`.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from callsheet.steps import (
    Decided,
    Edit,
    Held,
    Late,
    Nested,
    Replied,
    Result,
    Started,
    Step,
    Write,
    unnested,
)

EntryState = Literal[
    "queued",  # The model has asked for it.
    "waiting",  # It is held, or approved and not yet begun.
    "started",
    "suspended",  # It has begun, and its tool asked to wait for the result.
    "done",
    "unknown",
    "doubted",  # Another program called it a failure, but it may have had an effect.
    "confirmed",  # It was unknown, and a person found that it had happened.
    "skipped",  # It was a repeat, so the earlier write belongs to this entry's turn as well.
    "void",  # It surely had no effect.
    "given",  # This entry is no write. It records that the run's owner was given its answer.
]
OPEN, NEVER = 0, -1  # `Entry.begun` of a write that is still to begin, and of one that never will


class Entry(Struct):
    """How one write stands. A call whose arguments were changed has an entry for each set."""

    run: int  # the run's `Place.number`
    call: str
    digest: str
    address: str | None
    state: EntryState = "queued"
    begun: int = OPEN  # the clock when it started or was skipped
    changed: int = 0  # the clock at its last change


class Place(Struct):
    """Where a run stands in its conversation."""

    number: int  # A run that opened later has a higher one.
    id: str | None  # None once the run is forgotten
    status: str
    parent: int | None
    turn: int
    asked: int  # the clock when the run opened
    unheard: int  # as in `Opened`


class Book(Protocol):
    """The entries and the runs of one conversation."""

    def clock(self) -> int: ...

    def place(self, number: int) -> Place: ...

    def open_entries(self, digest: str) -> Iterable[Entry]:
        """The entries with that digest that are queued or waiting."""

    def begun_entries(self, digest: str) -> Iterable[Entry]:
        """The entries with that digest that were skipped or may have had an effect, last first."""

    def given(self, number: int) -> int:
        """The clock when that run's answer was given, or 0."""

    def lone_turn(self, first: int, last: int) -> int | None:
        """The number of the run at the first turn in this range that only one run has."""


class Same(Struct, frozen=True):
    """Another call of the same write, as it stands to the run that asks."""

    run: str | None
    call: str
    state: EntryState
    begun: int
    live: bool  # Its run is running or waiting.
    own: bool  # It is of the turn that asks.
    earlier: bool  # Its turn opened before the one that asks.
    meanwhile: bool  # Another turn began it after the one that asks had opened.
    inherited: bool = False  # It belongs to an ancestor of the turn that asks.
    heard: bool = False  # After it ended, that ancestor's answer or a later one's was given.


class Standing(NamedTuple):
    clock: int
    open: Sequence[Same] = ()  # those of other runs that are queued or waiting
    last: Same | None = None  # the latest that may have had an effect


def enters(step: Step) -> bool:
    """Whether the step gives a run its first entry. Until one does, `post` has nothing to do."""
    if type(step) is Result:
        return False
    if type(step) is Replied:
        return bool(step.writes)
    if type(step) is Nested:
        return enters(step.step)
    return type(step) is Started or (type(step) is Held and step.write is not None)


def calls_in(steps: Sequence[Step]) -> set[str]:
    """The calls whose entries these steps may change."""
    return {step.call for step in map(unnested, steps) if isinstance(step, _ABOUT_A_CALL)}


_ABOUT_A_CALL = Held | Decided | Started | Result | Late


def post(
    entries: dict[str, list[Entry]], run: int, steps: Sequence[Step], clock: int
) -> list[Entry]:
    """Apply a run's steps to its entries, which are listed by call. Gives those that changed."""
    changed: dict[int, Entry] = {}
    for step in map(unnested, steps):  # A child's writes are those of its turn.
        touched = []
        if isinstance(step, Replied):
            touched = [_enter(entries, run, call, write) for call, write in step.writes.items()]
        elif isinstance(step, _ABOUT_A_CALL):
            if isinstance(step, Started):
                _enter(entries, run, step.call, Write(step.digest, step.address))
            elif isinstance(step, Held) and step.write:
                _enter(entries, run, step.call, step.write)
            elif isinstance(step, Decided) and step.edit and step.edit.write:
                _enter(entries, run, step.call, step.edit.write)
            touched = [one for one in entries.get(step.call, ()) if _move(one, step, clock + 1)]
        clock += bool(touched)
        for entry in touched:
            entry.changed, changed[id(entry)] = clock, entry
    return list(changed.values())


def _enter(entries: dict[str, list[Entry]], run: int, call: str, write: Write) -> Entry:
    known = entries.setdefault(call, [])
    entry = next((one for one in known if one.digest == write.digest), None)
    if entry is None:
        known.append(entry := Entry(run, call, write.digest, write.address))
    entry.address = write.address
    return entry


def _move(entry: Entry, step: Held | Decided | Started | Result | Late, now: int) -> bool:
    """Change an entry's state for a step of its call. False if the step changes nothing."""
    state = _state_after(step, entry)
    if state is None:
        return False
    if state in ("void", "waiting"):
        entry.begun = NEVER if state == "void" else OPEN
    elif entry.begun <= OPEN:
        entry.begun = now
    entry.state = state
    return True


def _state_after(step: Held | Decided | Started | Result | Late, entry: Entry) -> EntryState | None:
    has_begun = entry.begun > OPEN
    match step:
        case Held(reason="ask"):  # A tool that asks a question says that it changed nothing.
            return "void"
        case Held():
            return "suspended" if has_begun else "waiting"
        case Decided() | Result() if entry.state == "void":
            return None
        case Decided(outcome="ok" | "failed") if entry.state == "suspended":
            return "done" if step.outcome == "ok" else "void"
        case Decided(edit=Edit()):
            return "waiting"
        case Decided():
            return None if step.approved or has_begun else "void"
        case Started():
            return "started"
        case Result(outcome="ok"):
            was_a_read = step.began is not None and not has_begun
            return "void" if was_a_read else "done"  # A result that a person gave counts as done.
        case Result(outcome="skipped") if step.about:
            return "skipped"
        case Result(doubted=True):
            return "doubted"
        case Late(outcome="ok"):
            return "done" if step.own else "confirmed"
    return "unknown" if step.outcome == "unknown" else "void"


def answer_entry(own: Iterable[Entry], run: int, clock: int) -> Entry | None:
    """The entry which says that a run's answer was given now, unless `own` already says so."""
    latest = max(own, key=lambda entry: entry.changed, default=None)
    if latest and latest.state == "given":
        return None
    return Entry(run, "", "", None, "given", NEVER, clock + 1)


def standing(book: Book, number: int, write: Write) -> Standing:
    """What the conversation holds of a write that the run with this number asks for."""
    clock, asker = book.clock(), book.place(number)

    def is_same(entry: Entry) -> bool:
        return entry.address is None or write.address is None or entry.address == write.address

    others = (e for e in book.open_entries(write.digest) if e.run != number and is_same(e))
    still_open = [same for entry in others if (same := _same(book, asker, entry)).live]
    owners = []  # A write belongs to the turn that made it, and to each turn that skipped it.
    for entry in filter(is_same, book.begun_entries(write.digest)):
        owners.append(entry)
        if entry.state != "skipped":
            return Standing(clock, still_open, _same(book, asker, entry, owners))
    return Standing(clock, still_open)


def _same(book: Book, asker: Place, entry: Entry, owners: Sequence[Entry] = ()) -> Same:
    place, own = book.place(entry.run), entry.run == asker.number
    # The owner at the earliest turn comes first, since the most answers follow it.
    places = sorted((book.place(owner.run) for owner in owners), key=lambda one: one.turn)
    ancestor = next((one for one in places if is_ancestor(book, one, asker)), None)
    return Same(
        run=place.id,
        call=entry.call,
        state=entry.state,
        begun=entry.begun,
        live=place.status in ("running", "waiting"),
        own=own,
        earlier=place.number < asker.number,
        meanwhile=not own and entry.begun > asker.asked,
        inherited=ancestor is not None,
        heard=ancestor is not None and _was_heard(book, asker, ancestor.turn, entry.changed),
    )


def is_ancestor(book: Book, other: Place, asker: Place) -> bool:
    """Whether the run `other` is an ancestor of `asker`.

    A run that is alone at its turn is the ancestor of every later one, so the walk up the
    conversation starts there. Its length then doesn't grow with the conversation.
    """
    if other.turn >= asker.turn:
        return False
    lone = book.lone_turn(other.turn, asker.turn - 1)
    place = asker if lone is None else book.place(lone)
    while place.turn > other.turn and place.parent is not None:
        place = book.place(place.parent)
    return place.number == other.number


def _was_heard(book: Book, asker: Place, first_turn: int, ended: int) -> bool:
    """Whether the answer of an ancestor from `first_turn` on was given after the clock `ended`,
    and before the asker's question.

    A server records an answer just after sending it, and the next question can come sooner. So the
    parent's answer need only have existed by then, which `unheard` says.
    """
    place = asker
    while place.turn > first_turn and place.parent is not None:
        place = book.place(place.parent)
        given = book.given(place.number)
        in_time = given <= asker.asked or place.number == asker.parent
        if given > ended and in_time and place.turn < asker.turn - asker.unheard:
            return True
    return False
