"""Order support on a SQLite database of sample orders. Refunds past 50.00 wait for a manager.

callsheet run examples/shop.py "For order 2, refund 8900 cents." --model local
callsheet runs approve examples/shop.py RUN --model local
callsheet serve examples/shop.py --model local
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

from pydantic import Field

from callsheet import Agent, Context, ToolError, tool

SAMPLE_DATA = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item TEXT, cents INTEGER);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id INTEGER, cents INTEGER);
INSERT OR IGNORE INTO orders VALUES (1, 'Teapot', 2400), (2, 'Desk lamp', 8900), (3, '围巾', 15000);
"""
ORDER = """
SELECT item, cents AS paid_cents,
       (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id) AS refunded_cents
FROM orders WHERE id = ?
"""


@contextmanager
def transaction(path: str) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path)) as db, db:
        db.row_factory = sqlite3.Row
        db.executescript(SAMPLE_DATA + "BEGIN IMMEDIATE;")
        yield db


def find(db: sqlite3.Connection, order: int) -> dict:
    if not (row := db.execute(ORDER, (str(order),)).fetchone()):
        raise ToolError(f"There is no order {order}.")
    return dict(row)


@tool(read_only=True)
def get_order(ctx: Context[str], order: int) -> dict:
    """Look up an order: its item, what was paid and what was refunded."""
    with transaction(ctx.deps) as db:
        return find(db, order)


def over_the_limit(ctx: Context[str], cents: int) -> bool:
    """Earlier refunds in the conversation count, so the limit can't be split in two."""
    earlier = (call for call in ctx.calls if call.name == "refund" and call.write)
    return (
        cents + sum(call.arguments["cents"] for call in earlier if call.outcome != "failed") > 5000
    )


@tool(approval=over_the_limit, idempotent=True)
def refund(
    ctx: Context[str],
    order: int,
    cents: Annotated[int, Field(gt=0)],
) -> str:
    """Pay money back for an order.

    Args:
        order: The order's number.
        cents: The amount, in cents.
    """
    with transaction(ctx.deps) as db:
        # ctx.key is the same after a crash, so running this again pays nothing twice.
        if not db.execute("SELECT 1 FROM refunds WHERE key = ?", (ctx.key,)).fetchone():
            found = find(db, order)
            if cents > (left := found["paid_cents"] - found["refunded_cents"]):
                raise ToolError(f"Only {left} cents of order {order} can still be refunded.")
            db.execute("INSERT INTO refunds VALUES (?, ?, ?)", (ctx.key, order, cents))
    return f"Refunded {cents} cents for order {order}."


agent = Agent(tools=[get_order, refund], deps="shop.db", journal=".callsheet/journal.db")
