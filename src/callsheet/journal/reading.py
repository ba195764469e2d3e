"""The SQL that reads a journal. No query costs more as other runs pile up."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from callsheet.errors import JournalError, UsageError
from callsheet.journal.base import Summary
from callsheet.journal.codec import (
    declare,
    decode,
    decode_name,
    decode_owner,
    decode_step,
    decode_thread,
    encode_name,
    encode_owner,
    encode_thread,
)
from callsheet.journal.connection import Connection, Row, marks, pages
from callsheet.journal.tally import Tally
from callsheet.journal.writes import changed_ancestors
from callsheet.messages import Declaration, Declarations
from callsheet.owner import Owner
from callsheet.steps import Opened, Step, files_in

Known = dict[str, Declarations]  # those decoded lately, by digest
KNOWN = 64
PAGE = 500  # values in one statement
LAST = 2**63 - 1

LINEAGE = """
    WITH RECURSIVE line (seq, parent, more) AS (
        SELECT seq, parent, kept FROM callsheet_runs WHERE id = ?
        UNION ALL
        SELECT run.seq, run.parent, more - 1
        FROM line JOIN callsheet_runs AS run ON run.seq = line.parent WHERE ? OR more > 0
    )
    SELECT run, body FROM callsheet_steps WHERE run IN (SELECT seq FROM line) ORDER BY run, n
"""
LATER = """
    WITH RECURSIVE line (seq, depth) AS (
        SELECT seq, 0 FROM callsheet_runs WHERE id = ?
        UNION ALL
        SELECT run.seq, 1 FROM line JOIN callsheet_runs AS run ON run.parent = line.seq
    )
    SELECT run, body FROM callsheet_steps
    WHERE run IN (SELECT seq FROM line WHERE depth > 0) ORDER BY run, n
"""


def steps(db: Connection, known: Known, run: str, since: int) -> list[Step]:
    rows = db.query(
        "SELECT body FROM callsheet_steps"
        " WHERE run = (SELECT seq FROM callsheet_runs WHERE id = ?) AND n >= ? ORDER BY n",
        encode_name(run),
        min(max(since, 0), LAST),
    )
    return [_whole(db, known, body) for (body,) in rows]


def lineage(db: Connection, known: Known, run: str, whole: bool) -> list[list[Step]]:
    line = _by_run(db, known, db.query(LINEAGE, encode_name(run), whole))
    oldest = line[0][0] if line else None
    if whole or not isinstance(oldest, Opened) or oldest.parent is None:
        return line
    sql = "SELECT run, body FROM callsheet_steps WHERE run = ? ORDER BY n"
    older = [row for number in changed_ancestors(db, oldest.run) for row in db.query(sql, number)]
    return _by_run(db, known, older) + line


def later(db: Connection, known: Known, run: str) -> list[list[Step]]:
    return _by_run(db, known, db.query(LATER, encode_name(run)))


def _by_run(db: Connection, known: Known, rows: list[Row]) -> list[list[Step]]:
    runs = groupby(rows, itemgetter(0))
    return [[_whole(db, known, body) for _, body in steps] for _, steps in runs]


def _whole(db: Connection, known: Known, body: bytes) -> Step:
    step = decode_step(body)
    if isinstance(step, Opened):
        digest = step.declarations.digest
        if digest not in known:
            rows = db.query("SELECT body FROM callsheet_declarations WHERE digest = ?", digest)
            if not rows:
                raise JournalError(f"Run {step.run!r} was deleted while it was being read.")
            if len(known) >= KNOWN:
                del known[next(iter(known))]
            known[digest] = Declarations(decode(rows[0][0], tuple[Declaration, ...]), digest)
        declare(step, known[digest])
    if not files_in(step):
        return step
    from callsheet.journal import files

    return files.filled(db, step)


def counts(db: Connection, runs: Sequence[str]) -> Iterator[tuple[str, int]]:
    """How many steps each of these runs has, if it exists."""
    for page in pages(runs, PAGE):
        ids = [encode_name(run) for run in page]
        rows = db.query(f"SELECT id, steps FROM callsheet_runs WHERE id IN ({marks(ids)})", *ids)
        yield from ((decode_name(run), count) for run, count in rows)


def latest(db: Connection, owner: Owner, thread: str, user: str | None) -> str | None:
    caller = [] if owner.id is None else [encode_owner(owner)]
    rows = db.query(
        "SELECT id FROM callsheet_runs WHERE thread = ?"
        f" AND COALESCE(caller, '') = {marks(caller) or repr('')} ORDER BY turn DESC LIMIT 1",
        encode_thread(thread, user),
        *caller,
    )
    return decode_name(rows[0][0]) if rows else None


def newest(
    db: Connection,
    columns: str,
    limit: int,
    *,
    below: int = LAST,
    id: str | None = None,
    caller: str | None = None,
    tenant: str | None = None,
    thread: str | None = None,
    user: str | None = None,
    status: str | None = None,
    unknown: bool = False,
    for_person: bool = False,
    idle_since: float | None = None,
) -> list[Row]:
    """Columns of the newest runs that pass every filter."""
    names = id, caller, tenant, thread, user
    if wrong := [name for name in names if not isinstance(name, str | None)]:
        raise UsageError(f"An id, caller, tenant, thread or user is text, not {wrong[0]!r:.60}.")
    if user is not None and thread is None:
        raise UsageError("`user` says whose thread is meant, so give `thread` too.")
    whose = "_caller" if caller is not None else "_tenant" if tenant is not None else ""
    # SQLite keeps no statistics and Postgres's come late, so each is led to the filter that passes
    # the fewest runs: one by a hint, and the other by an expression that no index has.
    indexes = {
        "_thread": thread is not None,
        "_unknown": unknown,
        "_person": for_person,
        "_status": status is not None,
    }
    rarest = next((name for name, applies in indexes.items() if applies), "")
    tests = {
        "seq < ?": below,
        "id = ?": encode_name(id),
        "caller = ?": encode_owner(Owner(caller, tenant)),
        "tenant = ?": encode_name(tenant) if whose == "_tenant" else None,
        "thread = ?": encode_thread(thread, user),
        "status = ?" if rarest == "_status" else "status || '' = ?": status,
        "updated < ?": idle_since,
    }
    tests = {test: value for test, value in tests.items() if value is not None}
    where = " AND ".join([*tests, "unknown > 0" if unknown else "status || '' <> 'forgotten'"])
    where += " AND for_person = 1" if for_person else ""
    index = whose + rarest
    hint = db.by_index.format(f"callsheet_by{index}") if index and id is None else ""
    return db.query(
        f"SELECT {columns} FROM callsheet_runs {hint} WHERE {where} ORDER BY seq DESC LIMIT ?",
        *tests.values(),
        min(max(limit, 0), LAST),
    )


SUMMARY = "seq, id, status, caller, thread, updated, unknown, tally"


def summary(row: Row) -> Summary:
    seq, run, status, caller, thread, updated, unknown, stored = row
    tally: Tally = decode(stored, Tally)
    owner = decode_owner(caller)
    return Summary(
        id=decode_name(run),
        status=status,
        question=tally.question,
        agent=tally.agent,
        caller=owner.id,
        tenant=owner.tenant,
        thread=None if thread is None else decode_thread(thread),
        opened=tally.opened,
        updated=updated,
        calls=tally.calls,
        unknown=unknown,
        usage=tally.usage,
        for_client=tally.for_client and status == "waiting",
        cursor=str(seq),
        held=tally.held if status == "waiting" else (),
        expires=tally.expires if status == "waiting" else None,
    )


def position(cursor: str | None) -> int:
    if cursor is None:
        return LAST
    if not re.fullmatch(r"[0-9]{1,18}", str(cursor)):
        raise UsageError(f"`before` must be the cursor of a listed run, not {cursor!r:.60}.")
    return int(cursor)
