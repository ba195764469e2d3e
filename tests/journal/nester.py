"""An agent whose script, or whose sub-agent, makes reads, writes and a call that needs approval.

Run as a module, it takes run after run to its end, each in a process that is killed one step
later than the last: just before each append to the journal, and just after it.
"""

import sys
from functools import partial

from callsheet import Agent, Context, Model, Reply, tool
from callsheet.messages import ToolResult
from callsheet.testing import call
from tests.journal.killing import kill_at_each_moment, record

CODE = """
async def tried(write, **arguments):
    try:
        await write(**arguments)
    except ToolError as error:
        print(error)

first, second = await asyncio.gather(price(item=1), price(item=2))
await tried(pay, cents=first)
await tried(refund, cents=await price(item=3))
await tried(pay, cents=second)
"""
TURNS = {
    "script": [[call("run_code", code=CODE)]],
    "agent": [[call("billing", question="billing")]],
    "billing": [
        [call("price", item=1), call("price", item=2)],
        [call("pay", cents=10)],
        [call("refund", cents=30)],
        [call("pay", cents=20)],
    ],
}
WRITES = ["pay 10", "refund 30", "pay 20"]


@tool(read_only=True)
async def price(item: int) -> int:
    return 10 * item


async def pay(ctx: Context, cents: int) -> None:
    record(ctx, f"pay {cents}")


@tool(approval=True)
async def refund(ctx: Context, cents: int) -> None:
    record(ctx, f"refund {cents}")


class Planner(Model):
    async def send(self, request, sink):
        made = sum(isinstance(message, Reply) for message in request.messages)
        turns = TURNS[request.messages[0].text]
        if made == len(turns):
            return Reply(next(m.text for m in request.messages[::-1] if isinstance(m, ToolResult)))
        return Reply(calls=[call(one.wire_name, one.raw) for one in turns[made]])


def load(journal):
    model = Planner("openai-chat:test", base_url="http://script.invalid")
    billing = Agent(model, [price, pay, refund], name="billing")
    return Agent(model, [price, pay, refund, billing.as_tool()], journal=journal, code=True)


async def finish(agent, id, kind):
    run = await agent.run(kind, id=id)
    return await agent.resume(run, approve=run.pending) if run.pending else run


if __name__ == "__main__":
    import callsheet.run.children.attempt
    import callsheet.run.scripts.tool  # noqa: F401 - so that no fork has to import them

    journal, kind = sys.argv[1:]
    kill_at_each_moment(partial(load, journal), partial(finish, kind=kind), step_by_step=True)
