"""The SQL that changes a journal. A run's row is derived from its steps, in their transaction."""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Self

from msgspec import Struct
from msgspec.structs import astuple

from callsheet.errors import JournalError, UsageError
from callsheet.files import File
from callsheet.journal import due, ledger, untold
from callsheet.journal.base import Conflict, Stale
from callsheet.journal.codec import (
    decode,
    encode_name,
    encode_owner,
    encode_step,
    encode_thread,
    encode_without_files,
)
from callsheet.journal.connection import Connection, Row, marks
from callsheet.journal.spending import Entry, book
from callsheet.journal.tally import Tally
from callsheet.journal.writes import CONVERSATION, SqlBook, find, named, no_such_run
from callsheet.jsontext import encode
from callsheet.steps import (
    Ended,
    Nested,
    Opened,
    Status,
    Step,
    Summarized,
    exposes,
    files_in,
    quoted_by,
    spending,
    status_after,
)

NAME_BYTES = 2048
CALLER_BYTES = 512  # With a thread's name, it must fit in one entry of a Postgres index.
STEP_BYTES = 256 * 2**20


class Append(Struct, gc=False):
    """Steps that were checked and encoded beforehand, so that they can't fail their group."""

    run: bytes
    steps: Sequence[Step]
    sync: bool
    basis: int | None
    bodies: list[bytes] = []
    files: list[File] = []
    size: float = 0  # of the bodies, in bytes; with files it counts as endless
    enters: bool = False  # whether a step gives the run an entry in the ledger
    exposes: bool = False  # whether a step brings the run under the guard

    @classmethod
    def of(cls, steps: Sequence[Step], sync: bool, basis: int | None) -> Self:
        first = steps[0]
        one = cls(encode_name(first.run), tuple(steps), sync, basis)
        for n, step in enumerate(steps, first.n):
            if step.n != n or step.run != first.run or (type(step) is Opened) != (n == 0):
                raise UsageError("Append neighbouring steps of one run, whose step 0 is `opened`.")
            if type(step) is Opened:
                _check_names(step)
            if carried := files_in(step):
                one.files += carried
                one.size = math.inf
            body = encode_step(step) if carried else encode_without_files(step)
            if len(body) > STEP_BYTES:
                raise JournalError(f"A step is over the journal's limit of {STEP_BYTES >> 20} MB.")
            one.bodies.append(body)
            one.size += len(body)
            one.enters |= ledger.enters(step)
            one.exposes |= exposes(step)
        return one


def _check_names(opened: Opened) -> None:
    _check_name("run's id", encode_name(opened.run), NAME_BYTES)
    if opened.thread:
        _check_name("thread's name", encode_name(opened.thread), NAME_BYTES)
    if opened.caller:
        what = "tenant and caller's id" if opened.tenant else "caller's id"
        _check_name(what, encode_owner(opened.owner) or b"", CALLER_BYTES)


def _check_name(what: str, name: bytes, most: int) -> None:
    if len(name) > most:
        raise UsageError(f"A {what} may have up to {most} bytes. Shorten it.")


class RunRow(Struct, gc=False):
    """A run's row while a transaction appends to it."""

    seq: int
    conversation: int
    steps: int
    status: Status
    caller: bytes | None
    tally: Tally
    updated: float | None = None  # the time of its last step, if this transaction added that
    moved: bool = False  # whether `status`, `for_person` or `expires` may have changed


class Batch(Struct):
    """The rows that one transaction adds, gathered so that each table takes one statement."""

    steps: list[Row] = []
    keys: list[Row] = []
    requests: list[Row] = []
    news: list[Row] = []  # the steps that a webhook is told of
    files: list[tuple[int, File]] = []
    billed: list[Entry] = []
    # The appends of exposed runs, each with whether its conversation's facts are up to date.
    exposed: list[tuple[Append, RunRow, bool]] = []

    def add(self, db: Connection, one: Append, row: RunRow) -> None:
        """Take an append's rows, and bring its run's own row level with it."""
        seq, tally, first = row.seq, row.tally, one.steps[0]
        if one.exposes or tally.exposed:
            inherits = type(first) is Opened and first.exposed
            self.exposed.append((one, row, tally.exposed or inherits))
        if type(first) is Opened and first.mark:
            self.requests.append((seq, *astuple(first.mark)))
        tally.in_ledger |= one.enters
        tally.exposed |= one.exposes
        status, known_keys = row.status, len(tally.keys)
        for step, body in zip(one.steps, one.bodies, strict=True):
            if tally.add(step):
                self.news.append((seq, step.n))
                if tally.tells and type(step) is Ended:
                    untold.add(db, seq, step.n, tally.agent)
            row.status = status_after(step, row.status)
            for spent in spending(step):
                tally.usage += spent.usage
                is_due = spent.model and (tally.priced or spent.cost is not None)
                if is_due and not (type(step) is Nested and step.booked):
                    self.billed.append((row.caller, step.at, spent))
            if quoted_by(step) or type(step) is Summarized:
                from callsheet.journal import copies

                body = copies.checked(db, step, body)
            # sqlite3 binds a bytearray at once, but first looks for an adapter for bytes.
            self.steps.append((seq, step.n, bytearray(body)))
        for key in tally.keys[known_keys:]:
            self.keys.append((key, seq))
        for file in one.files:
            self.files.append((seq, file))
        row.steps, row.updated = step.n + 1, step.at
        row.moved |= row.status != status or status == "waiting"

    def store(self, db: Connection, rows: Iterable[RunRow]) -> None:
        db.each("INSERT INTO callsheet_steps VALUES (?, ?, ?)", self.steps)
        for one, row, is_level in self.exposed:
            _post_facts(db, one, row, is_level)
        if self.files:
            from callsheet.journal import files

            files.store(db, self.files)
        if self.keys:
            db.each("INSERT INTO callsheet_keys VALUES (?, ?) ON CONFLICT DO NOTHING", self.keys)
        if self.requests:
            db.each("INSERT INTO callsheet_requests VALUES (?, ?, ?, ?, 0)", self.requests)
        _update(db, rows)
        if self.news:
            due.queue(db, self.news)
        if self.billed:
            book(db, self.billed)


def append(
    db: Connection, appends: Sequence[Append]
) -> tuple[list[Exception | None], list[tuple[str, int]]]:
    """Within a transaction, add each one's steps.

    It gives the reason why each was refused, or None, and then each run's new count of steps.
    """
    rows, batch = _take_rows(db, appends), Batch()
    if db.for_update:  # Otherwise the transaction has the whole database to itself.
        db.exclude(_conversations_changed(appends, rows))
    refusals: list[Exception | None] = []
    counts = []
    for one in appends:
        row, first = rows.get(one.run), one.steps[0]
        if row is None or row.steps != first.n:
            refusals.append(_refusal(first, row))
        elif _posts(one, row) and not _post(db, one, row):
            refusals.append(Stale("The conversation's ledger has changed since it was read."))
        else:
            batch.add(db, one, row)
            refusals.append(None)
            counts.append((first.run, row.steps))
    batch.store(db, rows.values())
    if any(refusals):
        unopened = [(row.seq,) for row in rows.values() if not row.steps]
        db.each("DELETE FROM callsheet_runs WHERE seq = ?", unopened)
    elif len(rows) == 1:  # In a crowd, the next transaction is mostly about other runs.
        db.keep(rows)
    return refusals, counts


_UPDATE = "UPDATE callsheet_runs SET steps = ?, updated = ?, unknown = ?, tally = ?"


def _update(db: Connection, rows: Iterable[RunRow]) -> None:
    """Store the rows that got steps. Setting a column rewrites its indexes, so some are spared."""
    still: list[Row] = []
    moved: list[Row] = []
    for row in rows:
        if row.updated is None:
            continue
        tally = row.tally
        sums = row.steps, row.updated, len(tally.unchecked), bytearray(encode(tally))
        if not row.moved:
            still.append((*sums, row.seq))
        elif row.status == "waiting":
            moved.append((*sums, row.status, int(tally.for_person), tally.expires, row.seq))
        else:
            moved.append((*sums, row.status, 0, None, row.seq))
        row.updated, row.moved = None, False
    if still:
        db.each(_UPDATE + " WHERE seq = ?", still)
    if moved:
        db.each(_UPDATE + ", status = ?, for_person = ?, expires = ? WHERE seq = ?", moved)


def _take_rows(db: Connection, appends: Sequence[Append]) -> dict[bytes, RunRow]:
    """The rows of the appends' runs, which nobody else can change until the transaction ends."""
    kept: dict[bytes, RunRow] | None = db.kept()
    if kept and len(appends) == 1 and appends[0].run in kept:
        return kept
    ids = []
    openings: dict[bytes, Opened] = {}
    for one in appends:
        ids.append(one.run)
        if type(first := one.steps[0]) is Opened:
            openings.setdefault(one.run, first)
    if openings:
        _open(db, openings.values())
    rows = {}
    for id, *columns, tally in db.query(_select(len(ids), db.for_update), *ids):
        columns.append(decode(tally, Tally) if tally else Tally())
        rows[id] = RunRow(*columns)
    return rows


@lru_cache(maxsize=64)
def _select(count: int, for_update: str) -> str:
    # Every process takes its rows in the same order, which avoids deadlocks.
    return (
        f"SELECT id, seq, {CONVERSATION}, steps, status, caller, tally FROM callsheet_runs"
        f" WHERE id IN ({marks(range(count))}) ORDER BY id {for_update}"
    )


def _conversations_changed(appends: Sequence[Append], rows: dict[bytes, RunRow]) -> set[int]:
    """The conversations whose ledger or facts the appends may change, or rest on."""
    return {
        row.conversation
        for one in appends
        if (row := rows.get(one.run)) and (_posts(one, row) or one.exposes or row.tally.exposed)
    }


def _posts(one: Append, row: RunRow) -> bool:
    """Whether an append may change the ledger, or rests on it."""
    return row.tally.in_ledger or one.enters or one.basis is not None


def _post_facts(db: Connection, one: Append, row: RunRow, is_level: bool) -> None:
    """Store the guard's facts of an append, after its steps and before its tally.

    Unless the conversation `is_level`, the facts of its runs that were not exposed are stored too.
    """
    from callsheet.journal import values

    if is_level:
        return values.post(db, row.conversation, row.seq, one.steps)
    sql = "SELECT seq, tally FROM callsheet_runs WHERE seq = ? OR conversation = ?"
    rows = db.query(sql, row.conversation, row.conversation)
    behind = [seq for seq, tally in rows if not (tally and decode(tally, Tally).exposed)]
    return values.catch_up(db, row.conversation, behind)


def _post(db: Connection, one: Append, row: RunRow) -> bool:
    """Bring the ledger level with an append. False if the append rests on a stale reading."""
    book = SqlBook(db, row.conversation)
    if one.basis is not None and book.has_changed(one.basis, but_for=row.seq):
        return False
    book.post(row.seq, one.steps)
    return True


def _open(db: Connection, openings: Collection[Opened]) -> None:
    """Add a row with no steps for each run, unless its id or its turn of the thread is taken."""
    declarations, rows = {}, []
    for one in openings:
        declarations[one.declarations.digest] = one.declarations
        rows.append(_first_row(db, one))
    for digest, declared in declarations.items():
        if not db.query("SELECT 1 FROM callsheet_declarations WHERE digest = ?", digest):
            db.query(
                "INSERT INTO callsheet_declarations VALUES (?, ?) ON CONFLICT DO NOTHING",
                digest,
                encode(declared.tools),
            )
    db.each(
        "INSERT INTO callsheet_runs"
        " (caller, id, tenant, thread, turn, kept, unheard, declarations,"
        " parent, conversation, asked)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        rows,
    )


def _first_row(db: Connection, opened: Opened) -> Row:
    return (
        opened.caller and encode_owner(opened.owner),
        encode_name(opened.run),
        opened.tenant and encode_name(opened.tenant),
        opened.thread and encode_thread(opened.thread, opened.user),
        *(opened.turn, opened.kept, opened.unheard, opened.declarations.digest),
        *_place(db, opened),
    )


def _place(db: Connection, opened: Opened) -> tuple[int | None, int | None, int]:
    """A new run's parent and conversation, and that conversation's clock.

    The parent is kept by its number: once it is forgotten, its id may go to anyone's run.
    """
    parent = conversation = None
    if opened.parent is not None and (found := find(db, opened.parent)):
        parent, conversation = found
    elif opened.conversation is not None:
        conversation = named(opened.owner, opened.conversation)
    return parent, conversation, 0 if conversation is None else SqlBook(db, conversation).clock()


def _refusal(first: Step, row: RunRow | None) -> Exception:
    if row is not None:
        return Conflict(f"The next step of run {first.run!r} is {row.steps}, not {first.n}.")
    if isinstance(first, Opened):
        return Conflict(f"Turn {first.turn} of thread {first.thread!r} is taken.")
    return no_such_run(first.run)
