"""The SQL that changes a journal. A run's row is derived from its steps, in their transaction."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import astuple

from callsheet.calls import HoldReason
from callsheet.errors import JournalError, UsageError
from callsheet.files import File
from callsheet.journal import copies, due, files, ledger, untold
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
from callsheet.journal.keys import keys_of
from callsheet.journal.spending import Entry, book
from callsheet.journal.writes import CONVERSATION, SqlBook, find, named, no_such_run
from callsheet.jsontext import encode
from callsheet.messages import Prompt, Usage
from callsheet.steps import (
    Decided,
    Ended,
    Held,
    Late,
    Nested,
    Opened,
    Replied,
    Result,
    Status,
    Step,
    Within,
    exposes,
    files_in,
    spending,
    status_after,
    unnested,
)

NAME_BYTES = 2048
CALLER_BYTES = 512  # With a thread's name, it must fit in one entry of a Postgres index.
STEP_BYTES = 256 * 2**20
QUESTION_CHARS = 200


class Append(NamedTuple):
    """Steps that were checked and encoded beforehand, so that they can't fail their group."""

    run: bytes
    steps: Sequence[Step]
    bodies: list[bytes]
    sync: bool
    basis: int | None
    files: list[File]
    enters: bool  # whether a step gives the run an entry in the ledger
    exposes: bool  # whether a step brings the run under the guard

    @classmethod
    def of(cls, steps: Sequence[Step], sync: bool, basis: int | None) -> Self:
        first = steps[0]
        for n, step in enumerate(steps, first.n):
            if step.n != n or step.run != first.run or isinstance(step, Opened) != (n == 0):
                raise UsageError("Append neighbouring steps of one run, whose step 0 is `opened`.")
        if isinstance(first, Opened):
            for what, name, most in (
                ("run's id", encode_name(first.run), NAME_BYTES),
                ("thread's name", encode_name(first.thread), NAME_BYTES),
                (
                    "tenant and caller's id" if first.tenant else "caller's id",
                    encode_owner(first.owner),
                    CALLER_BYTES,
                ),
            ):
                if name and len(name) > most:
                    raise UsageError(f"A {what} may have up to {most} bytes. Shorten it.")
        carried = [*chain.from_iterable(map(files_in, steps))]
        bodies = list(map(encode_step if carried else encode_without_files, steps))
        if max(map(len, bodies)) > STEP_BYTES:
            raise JournalError(f"A step is over the journal's limit of {STEP_BYTES >> 20} MB.")
        effects = any(map(ledger.enters, steps)), any(map(exposes, steps))
        return cls(encode_name(first.run), tuple(steps), bodies, sync, basis, carried, *effects)


class Tally(Struct, omit_defaults=True):
    """What a run's steps add up to, for its line in a list."""

    question: str = ""
    agent: str = ""
    opened: float = 0.0
    calls: int = 0
    usage: Usage = Usage()
    unchecked: list[str] = []  # the ids of calls whose outcome is still unknown
    for_client: bool = False  # whether every call that it last waited for is a client's own
    in_ledger: bool = False  # whether the ledger may have entries of its calls
    priced: bool = False  # as in `Opened`, so that even an unknown cost is booked
    exposed: bool = False  # whether its steps leave facts for the guard
    key: str = ""  # of its question
    inline: tuple[str, ...] = ()  # its children that keep a log of their own, by id

    waits: dict[str, tuple[HoldReason, float | None]] = {}  # by call: the kind, and when it expires
    untold: list[str] = []  # the calls that were held since the run last waited, but a client's
    tells: bool = False  # as in the last of those holds

    @property
    def held(self) -> tuple[HoldReason, ...]:
        return tuple(dict.fromkeys(reason for reason, _ in self.waits.values()))

    @property
    def for_person(self) -> bool:
        """Whether it waits for a person's approval. A run of 0.2 has only `for_client` to go by."""
        return (
            bool(set(self.held) - {"client", "later", "ask"}) if self.waits else not self.for_client
        )

    @property
    def expires(self) -> float | None:
        return min((at for _, at in self.waits.values() if at is not None), default=None)

    def add(self, step: Step) -> bool:
        """Count the step's calls and waits. Gives whether someone should be told of the step."""
        if self.waits and isinstance(inner := unnested(step), Decided | Result):
            self.waits.pop(inner.call, None)
        match step:
            case Replied():
                self.calls += len(step.reply.calls)
            case Result():
                if step.outcome == "unknown":
                    self.unchecked.append(step.call)
                    return True
            case Nested(Opened(within=Within(kind="inline")) as child):
                self.inline += (child.run,)
            case Opened():
                prompts = (one.text for one in reversed(step.question) if isinstance(one, Prompt))
                self.question = next(prompts, "")[:QUESTION_CHARS]
                self.agent, self.opened, self.priced = step.agent, step.at, step.priced
                self.key = step.fingerprint.question if step.fingerprint else ""
            case Ended():
                if step.status == "waiting" and self.waits:
                    is_news = any(call in self.waits for call in self.untold)
                    self.for_client, self.untold = self.held == ("client",), []
                    return is_news
            case Held():
                self.waits[step.call] = step.reason, step.expires
                if step.reason != "client":
                    self.untold, self.tells = [*self.untold, step.call], step.tells
            case Late() if step.outcome != "unknown" or step.by is not None:
                self.unchecked = [call for call in self.unchecked if call != step.call]
            # A child's waits and unknown calls are the run's, but a copy waits in its own log.
            case Nested(Result() | Late()) | Nested(Held(), copy=False):
                self.exposed = self.exposed or exposes(step.step)
                return self.add(step.step)
        return False


class RunRow(Struct):
    """A run's row while a transaction appends to it."""

    seq: int
    conversation: int
    steps: int
    status: Status
    tally: Tally
    caller: bytes | None

    @property
    def standing(self) -> tuple[Status, int, float | None]:
        """The columns `status`, `for_person` and `expires`."""
        if self.status != "waiting":
            return self.status, 0, None
        return self.status, int(self.tally.for_person), self.tally.expires


def append(db: Connection, appends: Sequence[Append]) -> list[Exception | None]:
    """Within a transaction, add each one's steps, or give the reason why not."""
    rows = _take_rows(db, appends)
    db.exclude(
        {
            row.conversation
            for one in appends
            if (row := rows.get(one.run)) and (_posts(one, row) or one.exposes or row.tally.exposed)
        }
    )
    exposed: list[tuple[Append, RunRow, bool]] = []
    refusals: list[Exception | None] = []
    bodies: list[Row] = []
    tallies: list[Row] = []
    statuses: list[Row] = []
    carried: list[tuple[int, File]] = []
    keys: list[Row] = []
    requests: list[Row] = []
    news: list[Row] = []
    billed: list[Entry] = []
    for one in appends:
        row = rows.get(one.run)
        if row is None or row.steps != one.steps[0].n:
            refusals.append(_refusal(one.steps[0], row))
            continue
        if _posts(one, row) and not _post(db, one, row):
            refusals.append(Stale("The conversation's ledger has changed since it was read."))
            continue
        before, tally = row.standing, row.tally
        if one.exposes or tally.exposed:
            inherits = isinstance(one.steps[0], Opened) and one.steps[0].exposed
            exposed.append((one, row, tally.exposed or inherits))
        tally.in_ledger |= one.enters
        tally.exposed |= one.exposes
        for step, body in zip(one.steps, one.bodies, strict=True):
            if tally.add(step):
                news.append((row.seq, step.n))
                if tally.tells and isinstance(step, Ended):
                    untold.add(db, row.seq, step.n, tally.agent)
            row.status = status_after(step, row.status)
            for spent in spending(step):
                tally.usage += spent.usage
                is_due = spent.model and (tally.priced or spent.cost is not None)
                if is_due and not (isinstance(step, Nested) and step.booked):
                    billed.append((row.caller, step.at, spent))
            bodies.append((row.seq, step.n, copies.checked(db, step, body)))
            for key in keys_of(step, tally.key) if tally.key else ():
                keys.append((key, row.seq))
            if isinstance(step, Opened) and step.mark:
                requests.append((row.seq, *astuple(step.mark)))
        for file in one.files:
            carried.append((row.seq, file))
        row.steps = step.n + 1  # The group may hold more for this run.
        tallies.append((row.steps, step.at, len(tally.unchecked), encode(tally), row.seq))
        # These columns are set only when they change, since setting one rewrites its indexes.
        if row.standing != before:
            statuses.append((*row.standing, row.seq))
        refusals.append(None)
    db.each("INSERT INTO callsheet_steps VALUES (?, ?, ?)", bodies)
    for one, row, is_level in exposed:
        _post_facts(db, one, row, is_level)
    if carried:
        files.store(db, carried)
    if keys:
        db.each("INSERT INTO callsheet_keys VALUES (?, ?) ON CONFLICT DO NOTHING", keys)
    if requests:
        db.each("INSERT INTO callsheet_requests VALUES (?, ?, ?, ?, 0)", requests)
    db.each(
        "UPDATE callsheet_runs SET steps = ?, updated = ?, unknown = ?, tally = ? WHERE seq = ?",
        tallies,
    )
    db.each(
        "UPDATE callsheet_runs SET status = ?, for_person = ?, expires = ? WHERE seq = ?", statuses
    )
    if news:
        due.queue(db, news)
    if billed:
        book(db, billed)
    if any(refusals):
        unopened = [(row.seq,) for row in rows.values() if not row.steps]
        db.each("DELETE FROM callsheet_runs WHERE seq = ?", unopened)
    return refusals


def _take_rows(db: Connection, appends: Sequence[Append]) -> dict[bytes, RunRow]:
    """The rows of the appends' runs, which nobody else can change until the transaction ends."""
    openings: dict[bytes, Opened] = {}
    for one in appends:
        if isinstance(one.steps[0], Opened):
            openings.setdefault(one.run, one.steps[0])
    if openings:
        _open(db, openings.values())
    ids = [one.run for one in appends]
    found = db.query(  # Every process takes its rows in the same order, which avoids deadlocks.
        f"SELECT id, seq, {CONVERSATION}, steps, status, tally, caller FROM callsheet_runs"
        f" WHERE id IN ({marks(ids)}) ORDER BY id {db.for_update}",
        *ids,
    )
    return {
        id: RunRow(seq, within, steps, status, decode(tally, Tally) if tally else Tally(), caller)
        for id, seq, within, steps, status, tally, caller in found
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
    for digest, declared in {one.declarations.digest: one.declarations for one in openings}.items():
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
        [
            (
                encode_owner(step.owner),
                *map(encode_name, (step.run, step.tenant)),
                step.thread and encode_thread(step.thread, step.user),
                *(step.turn, step.kept, step.unheard, step.declarations.digest),
                *_place(db, step),
            )
            for step in openings
        ],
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
