"""An agent with each kind of wait, whose question names the tool to call.

Run as a module, it takes run after run through one kind of wait, each in a process that is killed
one step later than the last: just before each append to the journal, and just after it.
"""

import asyncio
import itertools
import os
import signal
import sys
from pathlib import Path

from callsheet import Agent, Ask, Context, Later, Model, Reply, tool
from callsheet.messages import ToolResult
from callsheet.testing import call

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


def effects(run):
    file = Path(f"{run}.effects")
    return file.read_text().splitlines() if file.exists() else []


def record(ctx, effect):
    with Path(f"{ctx.run_id}.effects").open("a") as file:
        print(effect, file=file)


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


async def die_at(moment, journal, name, how):
    agent = load(journal, 0.01 if how == "expire" else 3600)
    store, moments = agent.runner.store, itertools.count()
    append = store.append

    def maybe_die():
        if next(moments) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    async def deadly(steps, **options):
        maybe_die()
        await append(steps, **options)
        maybe_die()

    store.append = deadly
    await finish(agent, f"run{moment}", name, how)


if __name__ == "__main__":
    load(sys.argv[1])  # So that no child has to import anything.
    for moment in itertools.count():
        if not (child := os.fork()):
            asyncio.run(die_at(moment, *sys.argv[1:]))
            os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(code)
        print(f"run{moment}", flush=True)
