"""One rich run that any process can continue, with writes that leave their mark in a file."""

import asyncio
import os
from collections import Counter
from dataclasses import dataclass

from callsheet import Agent, Context, tool
from callsheet.steps import Started
from callsheet.testing import Script, call

QUESTION = "请给订单 7 退款"


@dataclass
class Receipt:
    order: int


def note(path, line):
    """Append a line in one write, which no kill can tear."""
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, f"{line}\n".encode())
    os.close(file)


def notes(path):
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


async def leave_mark(ctx, name):
    await asyncio.sleep(0.001)
    note(ctx.deps, f"{ctx.run_id} {name} {ctx.key}")
    await asyncio.sleep(0.001)
    return "Done."


@tool(read_only=True)
def find(order: int) -> str:
    return f"Order {order} has arrived."


async def charge(ctx: Context, cents: int) -> str:
    return await leave_mark(ctx, "charge")


@tool(idempotent=True)
async def ship(ctx: Context, order: int) -> str:
    return await leave_mark(ctx, "ship")


@tool(approval=True)
async def refund(ctx: Context, cents: int) -> str:
    return await leave_mark(ctx, "refund")


async def email(ctx: Context, to: str) -> str:
    await leave_mark(ctx, "email")
    raise ConnectionError


REPLIES = [
    [call("find", order=7), call("find", order=8), call("find", order="seven")],
    [call("charge", cents=100), call("ship", order=7)],
    call("refund", cents=100),
    call("email", to="ann"),
    "No receipt.",
    {"order": 7},
]


class Clerk(Script):
    """Takes its place in the script from the conversation, as a real model does."""

    async def send(self, request, sink):
        self.replies.append(REPLIES[sum(hasattr(one, "calls") for one in request.messages)])
        return await super().send(request, sink)


def shop(journal, ledger):
    tools = [find, charge, ship, refund, email]
    return Agent(Clerk(), tools, output=Receipt, journal=journal, deps=ledger)


async def serve(agent, id):
    """Take the run from wherever it is to its end, approving and checking as a person would."""
    run = await agent.run(QUESTION, id=id)
    if run.status == "waiting":
        run = await agent.resume(id, approve=run.pending, by="mia")
    if checked := {one.id: "It went out." for one in run.calls if one.outcome == "unknown"}:
        run = await agent.resume(id, happened=checked, by="mia")
    return run


def check(run, marks):
    """The run is done, and its marks in the ledger agree with its journal."""
    assert run.answer == Receipt(7)
    assert [step.n for step in run.steps] == list(range(len(run.steps)))
    names = [one.name for one in run.calls]
    assert names == ["find", "find", "find", "charge", "ship", "refund", "email"]
    started = {f"{run.id}:{step.call}" for step in run.steps if isinstance(step, Started)}
    assert {key for _, _, key in marks} <= started
    times = Counter(name for _, name, _ in marks)
    for write in run.calls[3:]:
        allowed = {"ok": [1], "unknown": [0, 1], "skipped": [0]}[write.outcome]
        if write.name == "ship" and write.outcome == "ok":  # It may repeat, under one key.
            assert len({key for _, name, key in marks if name == "ship"}) == 1
        else:
            assert times[write.name] in allowed, (write, marks)
