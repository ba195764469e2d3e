"""An agent with each kind of wait, whose question names the tool to call.

Run as a module, it takes run after run through one kind of wait, each in a process that is killed
one step later than the last: just before each append to the journal, and just after it.
"""

import asyncio
import sys
from functools import partial

from callsheet import Agent, Ask, Context, Later, Model, Reply, tool
from callsheet.messages import ToolResult
from callsheet.testing import call
from tests.journal.killing import effects, kill_at_each_moment, record

ENDINGS = {
    "approve": lambda agent, run, id: agent.resume(run, approve=id),
    "edit": lambda agent, run, id: agent.resume(run, edit={id: {"cents": 40}}),
    "deny": lambda agent, run, id: agent.resume(run, deny=id),
    "answer": lambda agent, run, id: agent.resume(run, results={id: 7}),
    "complete": lambda agent, run, id: agent.complete(f"{run}:{id}", "made"),
    "fail": lambda agent, run, id: agent.complete(f"{run}:{id}", error="No."),
    "cancel": lambda agent, run, id: agent.cancel(run),
    "expire": lambda agent, run, id: agent.resume(run),
}


class Caller(Model):
    async def send(self, request, sink):
        if any(isinstance(message, ToolResult) for message in request.messages):
            return Reply("Done.")
        name = request.messages[0].text
        return Reply(calls=[call(name, **{"cents": 80} if name == "refund" else {})])


def load(journal, expires=3600):
    @tool(approval=True, expires=expires)
    async def refund(ctx: Context, cents: int) -> None:
        record(ctx, f"refund {cents}")

    @tool(read_only=True)
    async def which() -> Ask:
        return Ask("Which?", {"type": "integer"}, expires=expires)

    async def export(ctx: Context) -> Later:
        record(ctx, "export")
        return Later(expires=expires)

    async def quick(ctx: Context) -> Later:
        record(ctx, "quick")
        await agent.complete(ctx.key, "made")
        return Later()

    model = Caller("openai-chat:test", base_url="http://script.invalid")
    agent = Agent(model, [refund, which, export, quick], journal=journal)
    return agent


async def finish(agent, id, name, how):
    """Take the run to its end from wherever it stands, as its people and its job would."""
    run = await agent.run(name, id=id)
    await asyncio.sleep(0.02 * (how == "expire"))
    if run.pending or (how == "complete" and effects(id)):
        run = await ENDINGS[how](agent, id, run.calls[0].id)
    return run


if __name__ == "__main__":
    journal, name, how = sys.argv[1:]
    expires = 0.01 if how == "expire" else 3600
    kill_at_each_moment(partial(load, journal, expires), partial(finish, name=name, how=how))
