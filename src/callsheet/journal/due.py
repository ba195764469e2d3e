"""The SQL for what comes due: waits that expire, and a webhook's deliveries.

Each is found through an index that holds only what is outstanding, so no query here costs more
as finished runs, or runs that may go on waiting, pile up.
"""

import time
from collections.abc import Sequence

from callsheet.journal.codec import decode_name, encode_name
from callsheet.journal.connection import Connection, Row
from callsheet.journal.records import Delivery, Expiry

KEEP_SECONDS = 3 * 86_400  # How long deliveries are still queued after a webhook was last served.
# A run may be forgotten while someone is told of it, and SQLite may then give its number anew.
OF_STEP = "run = (SELECT seq FROM callsheet_runs WHERE id = ?) AND n = ?"


def expired(db: Connection, after: Expiry | None, limit: int) -> list[Expiry]:
    rows = db.query(
        "SELECT expires, seq, id FROM callsheet_runs"
        " WHERE expires <= ? AND (expires, seq) > (?, ?) ORDER BY expires, seq LIMIT ?",
        time.time(),
        *(after[:2] if after else (0.0, 0)),
        limit,
    )
    return [Expiry(at, number, decode_name(id)) for at, number, id in rows]


def want_deliveries(db: Connection) -> None:
    with db.transaction():
        db.query(
            "INSERT INTO callsheet_webhook VALUES (1, ?)"
            " ON CONFLICT (one) DO UPDATE SET until = excluded.until",
            time.time() + KEEP_SECONDS,
        )


def queue(db: Connection, steps: Sequence[Row]) -> None:
    """Within their transaction, queue a delivery for each of these (run, n), if any is wanted."""
    if steps and db.query("SELECT 1 FROM callsheet_webhook WHERE until > ?", time.time()):
        db.each("INSERT INTO callsheet_deliveries VALUES (?, ?, 0, 0)", steps)


def has_deliveries(db: Connection) -> bool:
    return bool(db.query("SELECT 1 FROM callsheet_deliveries WHERE due <= ? LIMIT 1", time.time()))


def take(db: Connection, limit: int, seconds: float) -> list[Delivery]:
    now = time.time()
    with db.transaction(sync=False):
        rows = db.query(
            "SELECT run, n, attempts, (SELECT id FROM callsheet_runs WHERE seq = run)"
            " FROM callsheet_deliveries WHERE due <= ?"
            f" ORDER BY due, run, n LIMIT ? {db.for_update}",
            now,
            limit,
        )
        db.each(
            "UPDATE callsheet_deliveries SET due = ?, attempts = attempts + 1"
            " WHERE run = ? AND n = ?",
            [(now + seconds, run, n) for run, n, _, _ in rows],
        )
    return [Delivery(run, n, attempts + 1, decode_name(id)) for run, n, attempts, id in rows]


def settle(db: Connection, delivery: Delivery, again: float | None) -> None:
    key = encode_name(delivery.run), delivery.n
    with db.transaction(sync=False):
        if again is None:
            db.query(f"DELETE FROM callsheet_deliveries WHERE {OF_STEP}", *key)
        else:
            db.query(f"UPDATE callsheet_deliveries SET due = ? WHERE {OF_STEP}", again, *key)
