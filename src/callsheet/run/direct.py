"""Calls from a client that has no conversation, such as an MCP client (docs/mcp-server.md).

Such a client learns the outcome of a call that waited only by making the same call again. So one
caller's identical calls share a conversation in the ledger, whose last run says what this one is.
"""

import asyncio
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from callsheet.context import Caller
from callsheet.digests import digest_of
from callsheet.journal.base import Stale
from callsheet.messages import Reply, ToolCall
from callsheet.run.log import Log
from callsheet.run.process.handle import Handle
from callsheet.run.state import State
from callsheet.run.waits.decisions import expiries
from callsheet.steps import Noted, Step
from callsheet.tools.tool import Tool

if TYPE_CHECKING:
    from callsheet.run.runs import Runs

# Identical writes of one process take turns. Otherwise they would all race for the next place in
# their conversation each time that one of them ended.
_queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


async def call_directly(
    runs: "Runs", asked: ToolCall, caller: Caller, place: str, events: bool
) -> tuple[Handle, bool]:
    """A new run of the call, or an earlier one whose outcome the client has yet to hear, and
    whether it is such an earlier one. `place` tells these tools from others of the same names."""
    checked = runs.toolbox.check(copy(asked), caller)
    if not checked or _starts_afresh(tool := checked.tool):
        return await runs.start_calls(Reply(calls=[asked]), caller=caller, events=events), False
    name = "mcp:" + digest_of(f"{place}\n{tool.name}", tool.shown(checked.parsed))
    queue = asyncio.get_running_loop(), caller.owner, name
    async with _queues.setdefault(queue, asyncio.Lock()):
        while True:
            last = await runs.store.last_call(caller.owner, name)
            steps = await runs.store.read(last.run) if last.run else []
            if steps and not last.told and _outlived_its_request(State(steps)):
                if expiries(State(steps)):  # Over stdio there is no server whose sweep does this.
                    return await runs.expire(steps[0].run), True
                return await runs.join(steps[0].run, events=events), True
            if steps and State(steps).status == "running":
                await asyncio.shield((await runs.outlast(steps[0].run)).task)
                continue
            with suppress(Stale):
                reply, after = Reply(calls=[copy(asked)]), (name, last)
                return await runs.start_calls(
                    reply, caller=caller, events=events, after=after
                ), False


def _starts_afresh(tool: Tool) -> bool:
    """Whether no earlier call of the tool can matter: it is safe to repeat, and never waits."""
    return (tool.read_only or tool.idempotent) and not tool.approval and not tool.returns_a_wait


def _outlived_its_request(state: State) -> bool:
    left = any(isinstance(step, Noted) and step.why == "left" for step in state.steps)
    return left or any(call.holds or call.late for call in state.every_call())


async def hang_up(runs: "Runs", handle: Handle) -> None:
    """Stop the call of a client that left, unless a person has decided it.

    The `left` note also shows a repeat of the call that the client never got the outcome.
    """

    def steps(state: State) -> list[Step]:
        is_decided = any(call.decision for call in state.every_call())
        return [Noted("left")] if state.status == "running" and not is_decided else []

    await (await Log.load(runs.store, handle.id)).amend(steps)
