"""The SQL that changes a journal. A run's row is derived from its steps, in their transaction."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

from msgspec import Struct

from callsheet.errors import JournalError, RunNotFound, UsageError
from callsheet.journal.base import Conflict
from callsheet.journal.codec import decode, encode_name, encode_step
from callsheet.journal.connection import Connection, Row, marks
from callsheet.jsontext import encode
from callsheet.messages import Prompt, Usage
from callsheet.steps import Held, Late, Opened, Replied, Result, Step, status_after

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
        if isinstance(first, Opened) != (first.n == 0) or any(
            (after.run, after.n) != (step.run, step.n + 1) for step, after in pairwise(steps)
        ):
            raise UsageError("Append neighbouring steps of one run, whose step 0 is `opened`.")
        if isinstance(first, Opened):
            for what, name, most in (
                ("run's id", first.run, NAME_BYTES),
                ("thread's name", first.thread, NAME_BYTES),
                ("caller's id", first.caller, CALLER_BYTES),
            ):
                if name and len(encode_name(name)) > most:
                    raise UsageError(f"A {what} may have up to {most} bytes. Shorten it.")
        bodies = [encode_step(step) for step in steps]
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
    notable: bool = False  # whether later turns need the run, however old it is

    def add(self, step: Step) -> None:
        match step:
            case Opened():
                prompts = (one.text for one in reversed(step.question) if isinstance(one, Prompt))
                self.question = next(prompts, "")[:QUESTION_CHARS]
                self.agent, self.opened = step.agent, step.at
            case Replied():
                self.calls += len(step.reply.calls)
                self.usage += step.reply.usage
            case Held():
                self.notable = True
            case Result(outcome="unknown"):
                self.unchecked.append(step.call)
                self.notable = True
            case Late() if step.outcome != "unknown" or step.by is not None:
                self.unchecked = [call for call in self.unchecked if call != step.call]


def append(db: Connection, appends: Sequence[Append]) -> list[Exception | None]:
    """Within a transaction, add each one's steps, or give the reason why not."""
    refusals: dict[int, Exception | None] = {}
    while len(refusals) < len(appends):
        wave: dict[bytes, int] = {}  # the first that is left of each run
        for place, one in enumerate(appends):
            if place not in refusals:
                wave.setdefault(one.run, place)
        places = list(wave.values())
        refusals.update(zip(places, _extend(db, [appends[at] for at in places]), strict=True))
    return [refusals[place] for place in range(len(appends))]


def _extend(db: Connection, appends: list[Append]) -> list[Exception | None]:
    if openings := [one.steps[0] for one in appends if isinstance(one.steps[0], Opened)]:
        _open(db, openings)
    ids = [one.run for one in appends]
    found = db.query(  # Every process takes its rows in the same order, which avoids deadlocks.
        "SELECT id, seq, steps, status, tally FROM callsheet_runs"
        f" WHERE id IN ({marks(ids)}) ORDER BY id {db.for_update}",
        *ids,
    )
    rows = {row[0]: row for row in found}
    refusals = [_refusal(one.steps[0], rows.get(one.run)) for one in appends]
    bodies: list[Row] = []
    tallies: list[Row] = []
    statuses: list[Row] = []
    for one, refusal in zip(appends, refusals, strict=True):
        if refusal:
            continue
        _, seq, count, before, stored = rows[one.run]
        status, tally = before, decode(stored, Tally) if stored else Tally()
        for step, body in zip(one.steps, one.bodies, strict=True):
            status = status_after(step, status)
            tally.add(step)
            bodies.append((seq, step.n, body))
        count, at = count + len(one.steps), one.steps[-1].at
        tallies.append((count, at, len(tally.unchecked), int(tally.notable), encode(tally), seq))
        if status != before:  # Apart, since setting a column rewrites its indexes.
            statuses.append((status, seq))
    db.each("INSERT INTO callsheet_steps VALUES (?, ?, ?)", bodies)
    db.each(
        "UPDATE callsheet_runs SET steps = ?, updated = ?, unknown = ?, notable = ?, tally = ?"
        " WHERE seq = ?",
        tallies,
    )
    db.each("UPDATE callsheet_runs SET status = ? WHERE seq = ?", statuses)
    return refusals


def _open(db: Connection, openings: list[Opened]) -> None:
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


def _refusal(first: Step, row: Row | None) -> Exception | None:
    if row is None and isinstance(first, Opened):
        return Conflict(f"Turn {first.turn} of thread {first.thread!r} is taken.")
    if row is None:
        return RunNotFound(f"The journal has no run {first.run!r}. It may have been forgotten.")
    if row[2] != first.n:
        return Conflict(f"The next step of run {first.run!r} is {row[2]}, not {first.n}.")
    return None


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
