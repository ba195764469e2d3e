"""The SQL that finds a run by what a client sends, when that names no run.

`callsheet_keys` leads from a digest of some messages to the runs that they may belong to.
`callsheet_requests` leads from a digest of a request to its run, and says who is serving it. That
mark counts for as long as its server holds its own lock and renews its row in `callsheet_servers`.
So it ends at once if the server dies, and after `LEASE` seconds if the server freezes.
"""

import time
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from callsheet.journal.base import Candidate
from callsheet.journal.codec import decode_name, encode_name
from callsheet.journal.connection import Connection, Row
from callsheet.journal.records import Alike
from callsheet.journal.writes import CONVERSATION, find, named
from callsheet.owner import Owner
from callsheet.steps import Mark

LEASE = 4.0
CANDIDATES = 8  # the newest runs that one key leads to
ALIKE = 32  # the newest requests that a new one is compared with


def server_lock(server: str) -> str:
    """The name of the lock that a server holds while its marks count."""
    return f"\0server {server}"


_CANDIDATE = f"""
    SELECT seq, id, {CONVERSATION},
        EXISTS (SELECT 1 FROM callsheet_requests WHERE run = seq AND delivered = 0)
    FROM callsheet_runs WHERE
"""


def candidates(db: Connection, key: str) -> list[Candidate]:
    newest = f"SELECT run FROM callsheet_keys WHERE key = ? ORDER BY run DESC LIMIT {CANDIDATES}"
    return _candidates(db.query(f"{_CANDIDATE} seq IN ({newest})", key))


def is_known(db: Connection, key: str) -> bool:
    return bool(db.query("SELECT 1 FROM callsheet_keys WHERE key = ? LIMIT 1", key))


def candidate(db: Connection, run: str) -> list[Candidate]:
    return _candidates(db.query(f"{_CANDIDATE} id = ?", encode_name(run)))


def _candidates(rows: Sequence[Row]) -> list[Candidate]:
    return [Candidate(seq, decode_name(id), number, bool(flag)) for seq, id, number, flag in rows]


def open_beside(db: Connection, owner: Owner, parent: str | None, name: str | None) -> list[str]:
    """The running or waiting runs at a later turn than `parent`, or else in the named chat."""
    number, conversation = (parent and find(db, parent)) or (0, named(owner, name or ""))
    rows = db.query(
        "SELECT id FROM callsheet_runs WHERE conversation = ?"
        " AND status || '' IN ('running', 'waiting')"
        " AND turn > COALESCE((SELECT turn FROM callsheet_runs WHERE seq = ?), -1)",
        conversation,
        number,
    )
    return [decode_name(id) for (id,) in rows]


def running_in(db: Connection, owner: Owner, name: str) -> str | None:
    rows = db.query(
        "SELECT id FROM callsheet_runs WHERE conversation = ? AND status || '' = 'running'"
        " ORDER BY seq DESC LIMIT 1",
        named(owner, name),
    )
    return decode_name(rows[0][0]) if rows else None


_IN_LEDGER = "EXISTS (SELECT 1 FROM callsheet_writes WHERE run = seq AND call <> '')"
_ALIKE = f"""
    SELECT id, status, updated, delivered, server, serial, {_IN_LEDGER}
    FROM ({{}}) AS request JOIN callsheet_runs ON seq = request.run
    WHERE (delivered = 0 AND server <> ?) OR status = ? OR {_IN_LEDGER} ORDER BY seq DESC
"""
_REQUESTS = "SELECT run, delivered, server, serial FROM callsheet_requests WHERE key = ?"
_UNANSWERED = (
    f"delivered = 0 AND server = '' ORDER BY run DESC LIMIT {ALIKE}",
    f"delivered = 0 AND server NOT IN ('', ?) ORDER BY run DESC LIMIT {ALIKE}",
    "delivered = 0 AND server = ? ORDER BY serial DESC LIMIT 4",
)
_ANSWERED = f"delivered > ? ORDER BY delivered DESC LIMIT {ALIKE}"


def alike(db: Connection, mark: Mark, answered_since: float | None) -> list[Alike]:
    """The unanswered requests with the mark's key, and those answered since a time. Newest first.

    Each kind of request has its own limit, so that many which are being served can't hide one that
    is not. Those that can be neither joined nor repeated are left out, so most requests get no row.
    """
    key, server = mark.key, mark.server
    unanswered = key, key, server, key, server
    if answered_since is None:
        rows = db.query(_alike_among(_UNANSWERED), *unanswered, server, "")
    else:
        sql = _alike_among((*_UNANSWERED, _ANSWERED))
        rows = db.query(sql, *unanswered, key, answered_since, server, "running")
    return [Alike._make((decode_name(id), *rest)) for id, *rest in rows]


@cache
def _alike_among(kinds: tuple[str, ...]) -> str:
    each = (f"SELECT * FROM ({_REQUESTS} AND {where}) AS kind" for where in kinds)
    return _ALIKE.format(" UNION ALL ".join(each))


def take_over(db: Connection, mark: Mark, earlier: Sequence[Alike]) -> str | None:
    """Put the mark on the first of these requests that nobody serves, and give its run."""
    with db.transaction(sync=False):
        serving = {name for name in {one.server for one in earlier} if _is_serving(db, name)}
        for one in earlier:
            if one.server in serving or not (found := find(db, one.run)):
                continue
            db.query(
                "UPDATE callsheet_requests SET server = ?, serial = ?"
                " WHERE run = ? AND delivered = 0 AND server = ? AND serial = ?",
                *(mark.server, mark.serial, found[0], one.server, one.serial),
            )
            holder = "SELECT server, serial FROM callsheet_requests WHERE run = ?"
            if [*map(tuple, db.query(holder, found[0]))] == [(mark.server, mark.serial)]:
                return one.run
    return None


def _is_serving(db: Connection, server: str) -> bool:
    beats = db.query("SELECT beat FROM callsheet_servers WHERE id = ?", server)
    return bool(beats) and db.now() - beats[0][0] < LEASE and db.is_held(server_lock(server))


class Release(NamedTuple):
    mark: Mark
    delivered: bool  # whether the request's answer was sent


def release(db: Connection, ended: Sequence[Release]) -> None:
    """Within a transaction, end these marks. One that was taken over stays."""
    now = time.time()
    db.each(
        "UPDATE callsheet_requests SET server = '', delivered = ?"
        " WHERE key = ? AND delivered = 0 AND server = ? AND serial = ?",
        [(now if sent else 0, mark.key, mark.server, mark.serial) for mark, sent in ended],
    )


def beat(db: Connection, server: str) -> None:
    """Renew a server's lease."""
    with db.transaction(sync=False):
        now = db.now()
        db.query("DELETE FROM callsheet_servers WHERE beat < ?", now - 3600)
        db.query(
            "INSERT INTO callsheet_servers VALUES (?, ?)"
            " ON CONFLICT (id) DO UPDATE SET beat = excluded.beat",
            server,
            now,
        )
