"""The library leaves Python's cycle collector as the program set it, and gives it little to do."""

import asyncio
import gc
import weakref

import pytest

from callsheet import Agent, tool
from callsheet.testing import Script, call
from tests.provider import says

CROWD = 400


async def test_a_crowd_of_runs_changes_no_setting_of_the_collector():
    before, barrier, seen = gc.get_threshold(), asyncio.Barrier(CROWD), set()

    @tool(read_only=True)
    async def meet() -> None:
        await barrier.wait()
        seen.add(gc.get_threshold())

    agents = [Agent(Script(call("meet"), "Met."), [meet]) for _ in range(CROWD)]
    await asyncio.gather(*(agent.run("Go") for agent in agents))
    assert seen == {before}


async def test_a_finished_run_is_freed_without_the_collector():
    def pay() -> None: ...

    look = tool(lambda: "here", name="look", description="Look.", read_only=True)
    agent = Agent(Script(call("look"), call("pay"), "Done."), [look, pay])
    gc.disable()
    try:
        state = weakref.ref((await agent.run("Go")).state)
        await asyncio.sleep(0.05)
        assert state() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_connection_that_stays_open_keeps_no_run(provider, streamed):
    provider.default = says("Done.")
    async with Agent(provider.model()) as agent:
        handle = await agent.runner.start("Go", streamed=streamed)
        assert (await handle.wait()).answer == "Done."
        state = weakref.ref(handle.run.state)
        del handle
        await asyncio.sleep(0.05)
        gc.collect()
        assert state() is None
