"""`on_waiting` hears of every wait, though its process dies or the function fails."""

import asyncio

import pytest
from starlette.testclient import TestClient

from callsheet import Agent, Caller, create_app, tool
from callsheet.journal import records
from callsheet.run.waits import on_waiting
from callsheet.testing import Script, call
from tests import forks
from tests.server.harness import ROOT, until

DYING = """
import os, sys
from tests.run.test_on_waiting import desk
desk(sys.argv[1], lambda run: os._exit(9)).run_sync("Refund.", id="r")
"""


@tool(approval=True)
def refund() -> None: ...


def desk(journal, tell, name="desk", first=None):
    billing = Agent(Script(call("refund"), "Paid."), [refund], name="billing").as_tool()
    model = Script(first or call("billing", question="Refund."), "Done.")
    return Agent(model, [billing, refund], journal=journal, on_waiting=tell, name=name)


@pytest.fixture
def crashed(journal_url):
    """A journal with a run that waits, whose process died before anyone was told."""
    assert forks.run(["-c", DYING, journal_url], cwd=ROOT).returncode == 9
    return journal_url


@pytest.mark.parametrize("how", ["it starts", "it takes the run up", "it makes another run"])
async def test_a_wait_is_told_once_by_the_next_process(crashed, how):
    told = []
    for _ in range(2):
        agent = desk(crashed, told.append, first="Hello.")
        if how == "it starts":
            await agent.__aenter__()
        elif how == "it takes the run up":
            await agent.run("Refund.", id="r")
        else:
            await agent.run("Hi.")
        await until_told(told)
        await agent.close()
    assert [(run.id, run.pending[0].name) for run in told] == [("r", "refund")]


async def until_told(told):
    await asyncio.to_thread(until, lambda: told, 10)


async def test_another_agent_is_not_told_and_nor_is_anyone_of_a_wait_that_ended(crashed):
    told = []
    async with desk(crashed, told.append, name="sales"), Agent(journal=crashed) as plain:
        await plain.cancel("r")
    async with desk(crashed, told.append) as agent:
        assert (told, await agent.runner.store.untold_of("r")) == ([], [])


async def test_two_processes_that_start_together_tell_once(crashed):
    told = []

    async def tell(run):
        told.append(run.id)
        await asyncio.sleep(0.1)

    agents = [desk(crashed, tell) for _ in range(2)]
    await asyncio.gather(*(agent.__aenter__() for agent in agents))
    for agent in agents:
        await agent.close()
    assert told == ["r"]


def test_the_service_calls_a_function_that_failed_again(journal_url, monkeypatch):
    monkeypatch.setattr(records, "PAUSES", (0,))
    monkeypatch.setattr(on_waiting, "LOOK_SECONDS", 0)
    attempts = []

    def tell(run):
        attempts.append(run.id)
        if len(attempts) < 3:
            raise OSError("The mail server is down.")

    with TestClient(create_app(desk(journal_url, tell), lambda request: Caller("ann"))) as client:
        run = client.post("/api/agent", json={"question": "Refund."}).json()
        until(lambda: len(attempts) == 3)
    assert attempts == [run["id"]] * 3


async def test_a_wait_with_no_function_leaves_nothing_to_tell(journal_url):
    async with desk(journal_url, None) as agent:
        run = await agent.run("Refund.")
        assert (run.status, await agent.runner.store.untold_of(run.id)) == ("waiting", [])
