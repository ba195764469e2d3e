"""The SQL for the waits that an agent's `on_waiting` function has yet to hear of.

A row is added in the transaction of the step that makes a run wait, and is deleted only once the
function has returned. So a crash between the two loses nothing.
"""

import time

from callsheet.journal.codec import decode_name, encode_name
from callsheet.journal.connection import Connection
from callsheet.journal.due import OF_STEP
from callsheet.journal.records import Delivery

_SELECT = (
    "SELECT run, n, attempts + 1, id FROM callsheet_untold JOIN callsheet_runs ON seq = run WHERE"
)
PAGE = 32


def add(db: Connection, run: int, n: int, agent: str) -> None:
    """Call it within the transaction of step `n`."""
    sql = "INSERT INTO callsheet_untold VALUES (?, ?, ?, ?, 0)"
    db.query(sql, run, n, encode_name(agent), time.time())


def of_run(db: Connection, run: str) -> list[Delivery]:
    return _found(db, "id = ? ORDER BY n", encode_name(run))


def due(db: Connection, agent: str, by: float) -> list[Delivery]:
    return _found(db, f"agent = ? AND due <= ? ORDER BY due LIMIT {PAGE}", encode_name(agent), by)


def _found(db: Connection, where: str, *values: object) -> list[Delivery]:
    rows = db.query(f"{_SELECT} {where}", *values)
    return [Delivery(run, n, attempts, decode_name(id)) for run, n, attempts, id in rows]


def settle(db: Connection, wait: Delivery, again: float | None) -> None:
    key = encode_name(wait.run), wait.n
    with db.transaction(sync=False):
        if again is None:
            db.query(f"DELETE FROM callsheet_untold WHERE {OF_STEP}", *key)
        else:
            sql = f"UPDATE callsheet_untold SET due = ?, attempts = ? WHERE {OF_STEP}"
            db.query(sql, again, wait.attempts, *key)
