"""Order support for two shops, `tea` and `lamps`, each of which is a tenant.

The customer is asked which order they mean, finance corrects a large refund, and an export
finishes later, in the back office (support_office.py). See docs/order-support.md.

callsheet serve examples/support.py --model local --webhook http://127.0.0.1:8001
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

from pydantic import Field

from callsheet import Agent, Ask, Context, Later, ToolError, tool

SAMPLE_DATA = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, shop, customer, item, cents);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id, cents);
CREATE TABLE IF NOT EXISTS exports (key TEXT PRIMARY KEY, shop, customer);
INSERT OR IGNORE INTO orders VALUES
    (1, 'tea', 'ann', 'Teapot', 2400), (2, 'tea', 'ann', '龙井', 8900),
    (3, 'lamps', 'ann', 'Desk lamp', 15000);
"""
ORDERS = """
SELECT id, item, cents - (
    SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id
) AS paid_cents
FROM orders WHERE shop = ? AND customer = ?
"""
DAY = 86_400


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect("support.db")) as db, db:
        db.row_factory = sqlite3.Row
        db.executescript(SAMPLE_DATA + "BEGIN IMMEDIATE;")
        yield db


def orders_of(db: sqlite3.Connection, ctx: Context) -> dict[int, dict]:
    """The shop and the customer come from the caller's key, so the model can't choose them."""
    rows = db.execute(ORDERS, (ctx.caller.tenant, ctx.caller.id))
    return {row["id"]: dict(row) for row in rows}


@tool(read_only=True)
def list_orders(ctx: Context) -> list[dict]:
    """List the customer's orders."""
    with transaction() as db:
        return list(orders_of(db, ctx).values())


@tool(read_only=True)
def choose_order(ctx: Context) -> Ask:
    """Ask the customer which order they mean, and get its number."""
    with transaction() as db:
        if not (orders := orders_of(db, ctx)):
            raise ToolError("This customer has no orders.")
    choices = ", ".join(f"{id} ({order['item']})" for id, order in orders.items())
    return Ask(f"Which order: {choices}?", {"type": "integer", "enum": list(orders)}, expires=DAY)


def over_the_limit(ctx: Context, order: int, cents: int) -> str | bool:
    """It is asked about an edit too, so finance can't refund more than was paid either."""
    with transaction() as db:
        check_refund(db, ctx, order, cents)
    earlier = (c for c in ctx.calls if c.name == "refund" and c.write and c.outcome != "failed")
    return cents + sum(c.arguments["cents"] for c in earlier) > 5000 and "Over the 50.00 limit."


def check_refund(db: sqlite3.Connection, ctx: Context, order: int, cents: int) -> None:
    if not (found := orders_of(db, ctx).get(order)):
        raise ToolError(f"This customer has no order {order}.")
    if cents > found["paid_cents"]:
        raise ToolError(f"Only {found['paid_cents']} cents of order {order} can be refunded.")


@tool(approval=over_the_limit, approver="finance", expires=DAY)
def refund(ctx: Context, order: int, cents: Annotated[int, Field(gt=0)]) -> str:
    """Pay money back for an order.

    Args:
        order: The order's number.
        cents: The amount, in cents.
    """
    with transaction() as db:
        check_refund(db, ctx, order, cents)
        db.execute("INSERT INTO refunds VALUES (?, ?, ?)", (ctx.key, order, cents))
    return f"Refunded {cents} cents for order {order}."


@tool(idempotent=True)
def export_orders(ctx: Context) -> Later:
    """Have the back office export the customer's orders as CSV."""
    with transaction() as db:
        job = ctx.key, ctx.caller.tenant, ctx.caller.id
        db.execute("INSERT OR IGNORE INTO exports VALUES (?, ?, ?)", job)
    return Later("The export is being made.", expires=3600)


agent = Agent(
    tools=[list_orders, choose_order, refund, export_orders],
    instructions="You are a shop's order support. If the order is unclear, use choose_order.",
)
