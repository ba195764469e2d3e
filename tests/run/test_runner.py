"""Ids, threads, watching and cancelling, also between two agents that share only a journal."""

import asyncio
import threading

import pytest

from callsheet import Agent, Caller, RunNotFound, UsageError, tool
from callsheet.errors import Suspended
from callsheet.testing import Script, call
from tests.provider import Raw, sse


class Gate:
    def __init__(self):
        self.reached, self.opened = asyncio.Event(), asyncio.Event()
        self.tool = tool(self.gate, read_only=True)

    async def gate(self) -> str:
        self.reached.set()
        await self.opened.wait()
        return "through"


async def test_a_known_id_returns_or_joins_its_run(journal_url):
    model = Script("One")
    async with Agent(model, journal=journal_url) as agent:
        runs = await asyncio.gather(*(agent.run("Go", id="a") for _ in range(6)))
        assert {run.answer for run in runs} == {"One"} and len(model.requests) == 1
        for other in ({"question": "No"}, {"output": dict}, {"caller": Caller("bo")}):
            with pytest.raises(UsageError, match="already used"):
                await agent.run(**{"question": "Go", "id": "a", **other})


async def test_a_thread_takes_one_turn_at_a_time_for_each_caller(journal_url):
    model = Script(*[lambda request: str(len(request.messages))] * 6)
    async with Agent(model, journal=journal_url) as agent:
        runs = await asyncio.gather(*(agent.run(f"Q{n}", thread="t") for n in range(5)))
        assert sorted(run.answer for run in runs) == ["1", "3", "5", "7", "9"]
        assert (await agent.run("Q", thread="t", caller=Caller("bo"))).answer == "1"
        page = await agent.runs(thread="t", limit=4)
        assert len(await agent.runs(thread="t", before=page[-1].cursor)) == 2
        assert await agent.forget(caller="bo") == 1
        with pytest.raises(RunNotFound):
            await agent.get(page[0].id)


async def test_another_agent_watches_and_cancels(journal_url):
    gate = Gate()
    driver = Agent(Script(call("gate"), "Done"), [gate.tool], journal=journal_url)
    async with driver, Agent(journal=journal_url) as other:
        task = asyncio.create_task(driver.run("Go", id="a"))
        await gate.reached.wait()
        watched = other.watch("a")
        first = await anext(watched)
        assert (await other.cancel("a")).status == (await task).status == "cancelled"
        assert [first.type, *[event.type async for event in watched]] == ["call", "cancelled"]
        gate.opened.set()
        await driver.resume("a")
        rest = [event.type async for event in other.watch("a", since=first.n)]
        assert rest == ["result", "text", "done"]


async def test_a_watcher_who_comes_in_mid_reply_gets_all_of_its_text(provider, tmp_path):
    go_on = threading.Event()

    def slowly():
        yield from sse({"choices": [{"delta": {"content": "One "}}]})
        go_on.wait(5)
        yield from sse({"choices": [{"delta": {"content": "two"}, "finish_reason": "stop"}]})

    provider.script(Raw(slowly()))
    async with Agent(provider.model(), journal=tmp_path / "runs.db") as agent:
        stream = agent.stream("Go", id="a")
        await anext(stream)
        watched = agent.watch("a")
        assert (await anext(watched)).text == "One "
        go_on.set()
        assert [getattr(e, "text", e.type) async for e in watched] == ["two", "done"]
        await stream.aclose()


async def test_closing_suspends_a_run_and_the_next_turn_sets_it_aside(journal_url):
    gate = Gate()
    agent = Agent(Script(call("gate"), "Next"), [gate.tool], journal=journal_url)
    task = asyncio.create_task(agent.run("Go", id="a", thread="t"))
    await gate.reached.wait()
    await agent.close()
    with pytest.raises(Suspended):
        await task
    async with agent:
        assert (await agent.get("a")).status == "running"
        assert (await agent.run("Never mind", thread="t")).answer == "Next"
        assert (await agent.get("a")).status == "cancelled"


async def test_a_caller_who_joined_goes_on_when_the_first_one_leaves(journal_url):
    gate = Gate()
    async with Agent(Script(call("gate"), "Done"), [gate.tool], journal=journal_url) as agent:
        first = await agent.runner.start("Go", id="a")
        await gate.reached.wait()
        second = await agent.runner.start("Go", id="a")
        await first.leave()
        gate.opened.set()
        assert (await second.wait()).answer == "Done"
