"""Ids, threads, watching and cancelling, also between two agents that share only a journal."""

import asyncio
import pickle
import threading
from datetime import date
from pathlib import Path

import pytest

from callsheet import Agent, Caller, RunFailed, RunNotFound, UsageError, tool
from callsheet.errors import Suspended
from callsheet.run.waits.decisions import Decisions
from callsheet.testing import Script, call, fail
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


async def test_a_known_id_needs_its_own_deps_to_go_on_but_not_to_be_read(journal_url):
    async with Agent(Script(fail(401), "Done"), journal=journal_url) as agent:
        with pytest.raises(RunFailed):
            await agent.run("Go", id="a", deps="tenant")
        with pytest.raises(UsageError, match="deps="):
            await agent.run("Go", id="a")
        await agent.run("Go", id="a", deps="tenant")
        assert (await agent.run("Go", id="a")).answer == "Done"


async def test_forget_takes_only_a_real_time(journal_url):
    async with Agent(Script("Done"), journal=journal_url) as agent:
        run = await agent.run("Go")
        for before in ("2001-01-01", "", float("nan"), True):
            with pytest.raises(UsageError, match="before="):
                await agent.forget(before=before)
        assert await agent.forget(before=date(2001, 1, 1)) == 0
        assert await agent.forget(run) == 1


async def test_the_next_turn_carries_out_an_approval_that_nobody_took_up(journal_url):
    pay = tool(lambda: "paid", name="pay", description="Pay.", approval=True)
    async with Agent(Script(call("pay"), "Paid.", "Yes."), [pay], journal=journal_url) as agent:
        run = await agent.run("Pay", thread="t")
        await agent.runner.decide(run, Decisions.of(run.pending))
        assert "paid" in str((await agent.run("Done?", thread="t")).messages)


def test_a_run_is_not_left_running_when_its_program_ends(tmp_path):
    async def pay() -> None:
        await asyncio.sleep(30)

    agent = Agent(Script(call("pay")), [pay], journal=tmp_path / "runs.db")

    async def main():
        async for _ in agent.stream("Go", id="a"):
            break

    asyncio.run(main())
    run = asyncio.run(agent.get("a"))
    assert (run.status, run.calls[0].outcome) == ("cancelled", "unknown")


async def test_a_bug_ends_the_run():
    agent = Agent(Script(), journal=":memory:")
    with pytest.raises(AssertionError, match="no reply"):
        await agent.run("Go", id="b")
    assert (await agent.get("b")).status == "failed"


def test_runs_that_were_pickled_by_the_first_release_still_open():
    waiting, done, failed = pickle.loads(Path(__file__).with_name("runs-0.1.0.pickle").read_bytes())
    assert waiting.pending[0].arguments == {"cents": 5}
    assert (done.answer, done.messages[1]["content"]) == ({"paid": 5}, "你好")
    assert failed.error.kind == "auth"
