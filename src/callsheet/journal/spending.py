"""What each caller has spent, by day and model. It outlives the runs, so deleting one refunds
nothing, and it is booked in the transaction of the step that was billed.

A forgotten caller's sums move to a digest of its name, where its budget still finds them.
"""

import hashlib
from collections.abc import Iterable
from datetime import UTC, date, datetime
from decimal import ROUND_CEILING, Decimal
from typing import Any, get_args

from callsheet.errors import UsageError
from callsheet.journal.codec import decode_name, decode_owner, encode_name, encode_owner
from callsheet.journal.connection import Connection, Row
from callsheet.journal.records import Grouping, Spending
from callsheet.messages import Spent
from callsheet.owner import Owner

TICKS = 10**10  # in a dollar. Whole numbers add up exactly in both databases.
MOST = 10**15  # ticks or tokens for one attempt, so that no server's figure can overflow a sum
LINES = 500  # of a report: the latest days, or the callers or models that cost most
NOBODY = b""  # the column `caller` of a run that has none
FORGOTTEN = b"(forgotten) "  # starts that column for a caller who has been forgotten

_BOOK = """
    INSERT INTO callsheet_spending AS so_far VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (caller, day, model) DO UPDATE SET
        cost = so_far.cost + excluded.cost,
        requests = so_far.requests + excluded.requests,
        unpriced = so_far.unpriced + excluded.unpriced,
        input_tokens = so_far.input_tokens + excluded.input_tokens,
        output_tokens = so_far.output_tokens + excluded.output_tokens
"""
Entry = tuple[bytes | None, float, Spent]  # a run's column `caller`, the time, and the attempt


def book(db: Connection, entries: Iterable[Entry]) -> None:
    sums: dict[tuple[bytes, str, bytes], list[int]] = {}
    for caller, at, spent in entries:
        key = caller or NOBODY, day_of(at).isoformat(), encode_name(spent.model[:500])
        ticks = int(((spent.cost or Decimal(0)) * TICKS).to_integral_value(ROUND_CEILING))
        counts = ticks, 1, spent.cost is None, spent.usage.input_tokens, spent.usage.output_tokens
        so_far = sums.setdefault(key, [0] * len(counts))
        for n, count in enumerate(counts):
            so_far[n] += min(max(count, 0), MOST)
    # Every process takes these rows in the same order, which avoids deadlocks.
    rows = [(*key, encode_name(decode_owner(key[0]).tenant), *sums[key]) for key in sorted(sums)]
    db.each(_BOOK, rows)


def day_of(at: float) -> date:
    return datetime.fromtimestamp(at, UTC).date()


def spent(db: Connection, owner: Owner, since: date) -> Decimal:
    [(ticks,)] = db.query(
        "SELECT SUM(cost) FROM callsheet_spending WHERE caller IN (?, ?) AND day >= ?",
        *_names(owner),
        since.isoformat(),
    )
    return Decimal(ticks or 0) / TICKS


def _names(owner: Owner) -> tuple[bytes, bytes]:
    """The column `caller` of an owner's sums, before and after the owner is forgotten."""
    name = encode_owner(owner) or NOBODY
    return name, _nameless(name)


def _nameless(name: bytes) -> bytes:
    if name.startswith(FORGOTTEN):
        return name
    return FORGOTTEN + hashlib.sha256(name).hexdigest()[:20].encode()


def forget(db: Connection, caller: str | None, tenant: str | None) -> int:
    """Take a caller's name off its sums, or with no caller, a tenant's and all its callers'."""
    if caller is None:
        test, whose, kept_tenant = "tenant = ?", encode_name(tenant), None
    else:  # The tenant's own report goes on counting them.
        test, whose, kept_tenant = "caller = ?", encode_owner(Owner(caller, tenant)), tenant
    with db.transaction(alone=True):
        rows: list[Row] = [
            (_nameless(name), day, model, encode_name(kept_tenant), *sums)
            for name, day, model, _, *sums in db.query(
                f"SELECT * FROM callsheet_spending WHERE {test}", whose
            )
        ]
        db.query(f"DELETE FROM callsheet_spending WHERE {test}", whose)
        db.each(_BOOK, rows)
    return len(rows)


def totals(
    db: Connection, by: Grouping, since: date, until: date, caller: str | None, tenant: str | None
) -> list[Spending]:
    if by not in get_args(Grouping):
        raise UsageError(f"Spending is by {', '.join(get_args(Grouping))}, not by {by!r:.60}.")
    where, values = "day >= ? AND day <= ?", list[object]((since.isoformat(), until.isoformat()))
    if caller is not None:
        where += " AND caller IN (?, ?)"
        values += _names(Owner(caller, tenant))
    elif tenant is not None:
        where += " AND tenant = ?"
        values.append(encode_name(tenant))
    order = "day DESC" if by == "day" else f"SUM(cost) DESC, {by}"
    rows = db.query(
        f"SELECT {by}, SUM(cost), SUM(requests), SUM(unpriced), SUM(input_tokens),"
        f" SUM(output_tokens) FROM callsheet_spending WHERE {where}"
        f" GROUP BY {by} ORDER BY {order} LIMIT {LINES}",
        *values,
    )
    return [
        Spending(*_named(by, key), Decimal(ticks) / TICKS, *map(int, counts))
        for key, ticks, *counts in rows
    ]


def _named(by: Grouping, key: Any) -> tuple[str | None, str | None]:
    if by == "caller":
        return decode_owner(key or None)
    return key if by == "day" else decode_name(key), None
