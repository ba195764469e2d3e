"""`desk`, with a tool for each kind of wait. `seconds` is how long the wait may last."""

import json
import sys
from decimal import Decimal

from callsheet import Agent, Ask, Context, Later, tool
from tests.server import desk


@tool(approval=lambda: "It is a lot.", approver="finance", expires=3600)
def pay(amount: Decimal) -> str:
    desk.record(f"pay {amount}")
    return "paid"


@tool(approval=True, expires=0.2)
def hurry() -> None:
    desk.record("hurry")


@tool(read_only=True)
def which(seconds: float = 3600) -> Ask:
    return Ask("Which order?", int, expires=seconds)


def export(ctx: Context, seconds: float = 3600) -> Later:
    desk.record(f"export {ctx.key}")
    return Later(expires=seconds)


def load():
    runner = desk.load().runner
    return Agent(runner.model, [pay, hurry, which, export, desk.crash], name="desk")


agent = load()

if __name__ == "__main__":
    from callsheet.server.serve import serve

    serve(load, **json.loads(sys.argv[1]))
