"""The ledger's SQL: the table `callsheet_writes` as a `Book`, and the changes to it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import astuple

from callsheet.errors import RunNotFound
from callsheet.journal import ledger
from callsheet.journal.base import LastCall
from callsheet.journal.codec import decode_name, encode_name, lock_number
from callsheet.journal.connection import Connection, marks
from callsheet.journal.ledger import OPEN, Entry, Place, Standing
from callsheet.owner import Owner
from callsheet.steps import Step, Write

ENTRY = "run, call, digest, address, state, begun, changed"
# A first turn with no name leaves its `conversation` empty, which spares most runs an index entry.
CONVERSATION = "COALESCE(conversation, seq)"
PAGE = 8


def named(owner: Owner, name: str) -> int:
    """The number of a conversation that has a name. It is below 0, where no run's number is."""
    return -lock_number(repr((*owner.names, name)))


class SqlBook:
    def __init__(self, db: Connection, conversation: int) -> None:
        self._db, self._conversation = db, conversation
        self._places: dict[int, Place] = {}

    def _entries(self, where: str, *values: object) -> list[Entry]:
        rows = self._db.query(f"SELECT {ENTRY} FROM callsheet_writes WHERE {where}", *values)
        return [Entry(*row) for row in rows]

    def clock(self) -> int:
        sql = "SELECT MAX(changed) FROM callsheet_writes WHERE conversation = ?"
        return self._db.query(sql, self._conversation)[0][0] or 0

    def place(self, number: int) -> Place:
        if number not in self._places:
            [(id, status, *rest)] = self._db.query(
                "SELECT id, status, parent, turn, asked, unheard FROM callsheet_runs WHERE seq = ?",
                number,
            )
            id = None if status == "forgotten" else decode_name(id)
            self._places[number] = Place(number, id, status, *rest)
        return self._places[number]

    def open_entries(self, digest: str) -> list[Entry]:
        where = "conversation = ? AND digest = ? AND begun = ?"
        return self._entries(where, self._conversation, digest, OPEN)

    def begun_entries(self, digest: str) -> Iterator[Entry]:
        where = (
            "conversation = ? AND digest = ? AND begun > ? AND begun < ?"
            f" ORDER BY begun DESC LIMIT {PAGE}"
        )
        below = 2**62
        while page := self._entries(where, self._conversation, digest, OPEN, below):
            yield from page
            below = page[-1].begun

    def given(self, number: int) -> int:
        entries = self._entries("run = ? AND call = ''", number)
        return entries[0].changed if entries else 0

    def lone_turn(self, first: int, last: int) -> int | None:
        rows = self._db.query(
            "SELECT MIN(seq) FROM callsheet_runs WHERE conversation = ? AND turn BETWEEN ? AND ?"
            " GROUP BY turn HAVING COUNT(*) = 1 ORDER BY turn LIMIT 1",
            self._conversation,
            first,
            last,
        )
        return rows[0][0] if rows else None

    def own_entries(self, run: int) -> list[Entry]:
        return self._entries("run = ?", run)

    def has_changed(self, since: int, *, but_for: int) -> bool:
        """Whether a run other than the one named has changed an entry since that clock."""
        where = "conversation = ? AND changed > ? AND run <> ? LIMIT 1"
        return bool(self._entries(where, self._conversation, since, but_for))

    def post(self, run: int, steps: Sequence[Step]) -> None:
        entries: dict[str, list[Entry]] = defaultdict(list)
        if calls := list(ledger.calls_in(steps)):
            for entry in self._entries(f"run = ? AND call IN ({marks(calls)})", run, *calls):
                entries[entry.call].append(entry)
        if entries or any(map(ledger.enters, steps)):
            self.store(ledger.post(entries, run, steps, self.clock()))

    def store(self, entries: Sequence[Entry]) -> None:
        self._db.each(
            f"INSERT INTO callsheet_writes (conversation, {ENTRY}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (run, call, digest) DO UPDATE SET address = excluded.address,"
            " state = excluded.state, begun = excluded.begun, changed = excluded.changed",
            [(self._conversation, *astuple(entry)) for entry in entries],
        )


def find(db: Connection, run: str) -> tuple[int, int] | None:
    """The run's number, and that of its conversation."""
    sql = f"SELECT seq, {CONVERSATION} FROM callsheet_runs WHERE id = ?"
    rows = db.query(sql, encode_name(run))
    return (rows[0][0], rows[0][1]) if rows else None


def no_such_run(run: str) -> RunNotFound:
    return RunNotFound(f"The journal has no run {run!r}. It may have been forgotten.")


def standing(db: Connection, run: str, write: Write) -> Standing:
    if not (found := find(db, run)):
        raise no_such_run(run)
    return ledger.standing(SqlBook(db, found[1]), found[0], write)


def changed_ancestors(db: Connection, run: str) -> list[int]:
    """The numbers of a run's ancestors whose writes have changed since it opened, oldest first."""
    if not (found := find(db, run)):
        return []
    book = SqlBook(db, found[1])
    place = book.place(found[0])
    rows = db.query(  # `run + 0` keeps the database from walking the index of every older run.
        "SELECT DISTINCT run + 0 FROM callsheet_writes"
        " WHERE conversation = ? AND changed > ? AND run + 0 < ? AND call <> ''",
        *(found[1], place.asked, place.number),
    )
    return sorted(n for (n,) in rows if ledger.is_ancestor(book, book.place(n), place))


def give(db: Connection, runs: list[str]) -> list[None]:
    """Record that these runs' answers were given."""
    with db.transaction(sync=False):
        found = [numbers for run in runs if (numbers := find(db, run))]
        db.exclude({conversation for _, conversation in found})
        for number, conversation in found:
            book = SqlBook(db, conversation)
            if entry := ledger.answer_entry(book.own_entries(number), number, book.clock()):
                book.store([entry])
    return [None] * len(runs)


def last_call(db: Connection, owner: Owner, name: str) -> LastCall:
    book = SqlBook(db, conversation := named(owner, name))
    clock = book.clock()
    sql = "SELECT seq FROM callsheet_runs WHERE conversation = ? ORDER BY turn DESC LIMIT 1"
    if not (rows := db.query(sql, conversation)):
        return LastCall(clock, None, -1, told=True)
    place = book.place(rows[0][0])
    told = ledger.answer_entry(book.own_entries(place.number), place.number, clock) is None
    return LastCall(clock, place.id, place.turn, told)
