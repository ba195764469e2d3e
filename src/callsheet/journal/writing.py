"""The SQL that changes a journal. A run's row is derived from its steps, in their transaction."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

from msgspec import Struct

from callsheet.errors import JournalError, RunNotFound, UsageError
from callsheet.journal.base import Conflict
from callsheet.journal.codec import decode, encode_name, encode_step
from callsheet.journal.connection import Connection, Row, marks
from callsheet.jsontext import encode
from callsheet.messages import Prompt, Usage
from callsheet.steps import Held, Late, Opened, Replied, Result, Step, is_notable, status_after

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

    @classmethod
    def of(cls, steps: Sequence[Step], sync: bool) -> Self:
        first = steps[0]
        for n, step in enumerate(steps, first.n):
            if step.n != n or step.run != first.run or isinstance(step, Opened) != (n == 0):
                raise UsageError("Append neighbouring steps of one run, whose step 0 is `opened`.")
        if isinstance(first, Opened):
            for what, name, most in (
                ("run's id", first.run, NAME_BYTES),
                ("thread's name", first.thread, NAME_BYTES),
                ("caller's id", first.caller, CALLER_BYTES),
            ):
                if name and len(encode_name(name)) > most:
                    raise UsageError(f"A {what} may have up to {most} bytes. Shorten it.")
        bodies = list(map(encode_step, steps))
        if max(map(len, bodies)) > STEP_BYTES:
            raise JournalError(f"A step is over the journal's limit of {STEP_BYTES >> 20} MB.")
        return cls(encode_name(first.run), tuple(steps), bodies, sync)


class Tally(Struct):
    """What a run's steps add up to, for its line in a list."""

    question: str = ""
    agent: str = ""
    opened: float = 0.0
    calls: int = 0
    usage: Usage = Usage()
    unchecked: list[str] = []  # the ids of calls whose outcome is still unknown
    for_client: bool = False  # whether the call last held is a client's own
    notable: bool = False

    def add(self, step: Step) -> None:
        self.notable = self.notable or is_notable(step)
        match step:
            case Opened():
                prompts = (one.text for one in reversed(step.question) if isinstance(one, Prompt))
                self.question = next(prompts, "")[:QUESTION_CHARS]
                self.agent, self.opened = step.agent, step.at
            case Replied():
                self.calls += len(step.reply.calls)
                self.usage += step.reply.usage
            case Held():
                self.for_client = step.reason == "client"
            case Result(outcome="unknown"):
                self.unchecked.append(step.call)
            case Late() if step.outcome != "unknown" or step.by is not None:
                self.unchecked = [call for call in self.unchecked if call != step.call]


def append(db: Connection, appends: Sequence[Append]) -> list[Exception | None]:
    """Within a transaction, add each one's steps, or give the reason why not."""
    ids: list[bytes] = []
    openings: dict[bytes, Opened] = {}
    for run, steps, _, _ in appends:
        ids.append(run)
        if isinstance(steps[0], Opened):
            openings.setdefault(run, steps[0])
    if openings:
        _open(db, openings.values())
    found = db.query(  # Every process takes its rows in the same order, which avoids deadlocks.
        "SELECT id, seq, steps, status, tally FROM callsheet_runs"
        f" WHERE id IN ({marks(ids)}) ORDER BY id {db.for_update}",
        *ids,
    )
    rows = {row[0]: row for row in found}
    refusals: list[Exception | None] = []
    bodies: list[Row] = []
    tallies: list[Row] = []
    statuses: list[Row] = []
    for run, steps, encoded, _ in appends:
        row = rows.get(run)
        if row is None or row[2] != steps[0].n:
            refusals.append(_refusal(steps[0], row))
            continue
        _, seq, _, before, stored = row
        status, tally = before, decode(stored, Tally) if stored else Tally()
        for step, body in zip(steps, encoded, strict=True):
            status = status_after(step, status)
            tally.add(step)
            bodies.append((seq, step.n, body))
        count, stored = step.n + 1, encode(tally)
        rows[run] = run, seq, count, status, stored  # The group may hold more for this run.
        tallies.append((count, step.at, len(tally.unchecked), int(tally.notable), stored, seq))
        if status != before:  # Apart, since setting a column rewrites its indexes.
            statuses.append((status, seq))
        refusals.append(None)
    db.each("INSERT INTO callsheet_steps VALUES (?, ?, ?)", bodies)
    db.each(
        "UPDATE callsheet_runs SET steps = ?, updated = ?, unknown = ?, notable = ?, tally = ?"
        " WHERE seq = ?",
        tallies,
    )
    db.each("UPDATE callsheet_runs SET status = ? WHERE seq = ?", statuses)
    return refusals


def _open(db: Connection, openings: Collection[Opened]) -> None:
    """Add a row with no steps for each run, unless its id or its turn of the thread is taken."""
    for digest, declared in {one.declarations.digest: one.declarations for one in openings}.items():
        if not db.query("SELECT 1 FROM callsheet_declarations WHERE digest = ?", digest):
            db.query(
                "INSERT INTO callsheet_declarations VALUES (?, ?) ON CONFLICT DO NOTHING",
                digest,
                encode(declared.tools),
            )
    # The parent is kept by its number: once it is forgotten, its id may go to anyone's run.
    db.each(
        "INSERT INTO callsheet_runs (id, caller, thread, parent, turn, kept, declarations)"
        " VALUES (?, ?, ?, (SELECT seq FROM callsheet_runs WHERE id = ?), ?, ?, ?)"
        " ON CONFLICT DO NOTHING",
        [
            (
                *map(encode_name, (step.run, step.caller, step.thread, step.parent)),
                step.turn,
                step.kept,
                step.declarations.digest,
            )
            for step in openings
        ],
    )


def _refusal(first: Step, row: Row | None) -> Exception:
    if row is not None:
        return Conflict(f"The next step of run {first.run!r} is {row[2]}, not {first.n}.")
    if isinstance(first, Opened):
        return Conflict(f"Turn {first.turn} of thread {first.thread!r} is taken.")
    return RunNotFound(f"The journal has no run {first.run!r}. It may have been forgotten.")


def forget(db: Connection, runs: Sequence[int]) -> int:
    """Delete the runs with these numbers, but none that is running by now."""
    with db.transaction(alone=True):
        stopped = f"FROM callsheet_runs WHERE seq IN ({marks(runs)}) AND status <> 'running'"
        count: int = db.query(f"SELECT COUNT(*) {stopped}", *runs)[0][0]
        db.query(f"DELETE FROM callsheet_steps WHERE run IN (SELECT seq {stopped})", *runs)
        db.query(f"DELETE {stopped}", *runs)
        db.query(
            "DELETE FROM callsheet_declarations WHERE NOT EXISTS"
            " (SELECT 1 FROM callsheet_runs WHERE declarations = digest)"
        )
    return count
