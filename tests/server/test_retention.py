"""`keep_days` forgets old runs, and spares those that someone must still deal with."""

import asyncio
import time

import pytest

from callsheet import Agent, UsageError, create_app, tool
from callsheet.testing import Script, call


def pay() -> None:
    """Pay."""
    raise ConnectionResetError


@pytest.mark.parametrize("days", [None, 30])
async def test_old_runs_are_forgotten_only_if_that_is_asked_for(tmp_path, monkeypatch, days):
    model = Script("Hi.", call("pay"), "I can't tell.", call("held"), "Hello.")
    tools = [pay, tool(pay, name="held", approval=True)]
    agent, long_ago = Agent(model, tools, journal=tmp_path / "runs.db"), time.time() - 31 * 86_400
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: long_ago)
        for id in ("old", "unknown", "waiting"):
            await agent.run("Go", id=id)
    await agent.run("Go", id="new")
    async with create_app(agent, auth=lambda request: None, keep_days=days).lifespan():
        for _ in range(200 if days else 10):
            if "old" not in (left := {run.id for run in await agent.runs()}):
                break
            await asyncio.sleep(0.02)
    assert left == {"unknown", "waiting", "new"} | (set() if days else {"old"})


@pytest.mark.parametrize("days", [0, -1, float("nan"), "30"])
def test_a_time_that_makes_no_sense_is_refused(days):
    with pytest.raises(UsageError, match="keep_days"):
        create_app(Agent(Script()), auth=lambda request: None, keep_days=days)
