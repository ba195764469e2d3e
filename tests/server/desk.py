"""The agent that the service's tests serve. Its tools record what they did in the working folder.

Run as a module, it serves with the options given as JSON.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from callsheet import Agent, Context, Limits, Model, Price, tool

INSTRUCTIONS = "The staff discount code is SWORDFISH."


def record(effect):
    with Path("effects").open("a") as file:
        print(effect, file=file)


async def gate(name):
    while not Path(f"open-{name}").exists():
        await asyncio.sleep(0.01)


@tool(read_only=True)
async def look(ctx: Context, item: str, until: str = "") -> str:
    """Look up an item."""
    record(f"look {item}")
    ctx.progress("looking")
    await (gate(until) if until else asyncio.sleep(0.01))
    return f"{item} is in stock"


@tool(read_only=True)
async def linger(until: str) -> str:
    """Wait for a gate to open."""
    record(f"linger {until}")
    await gate(until)
    return "opened"


@tool(targets=[])
async def ship(item: str, until: str = "") -> str:
    """Send an item."""
    Path("shipper").write_text(str(os.getpid()))
    record(f"ship {item}")
    if until:
        await gate(until)
    return f"shipped {item}"


@tool(approval=True)
def refund(ctx: Context, cents: int) -> str:
    """Pay money back."""
    record(f"refund {cents}")
    return f"refunded {cents} for {ctx.caller.id}"


def crash() -> str:
    """Fail halfway."""
    record("crash")
    raise RuntimeError("password=hunter2")


@tool(read_only=True, scope="books")
def audit() -> str:
    """Read the books."""
    return "balanced"


def load():
    model = Model("openai-chat:test", base_url=os.environ["DESK_MODEL_URL"], retries=1)
    model.backoff = 0
    if dollars := float(os.environ.get("DESK_PRICE", 0)):
        model.price = Price(input=dollars, output=dollars)
    limits = Limits(run_seconds=float(os.environ.get("DESK_RUN_SECONDS", 60)))
    tools = [look, linger, ship, refund, crash, audit]
    return Agent(model, tools, instructions=INSTRUCTIONS, limits=limits, name="desk")


if __name__ == "__main__":
    from callsheet.server.serve import serve

    serve(load, **json.loads(sys.argv[1]))
