"""The id that an Idempotency-Key gave a run outlasts the run by a day, and no other id does."""

import pytest

from callsheet import Agent
from callsheet.errors import KeySpent
from callsheet.ids import keyed_id
from callsheet.journal import forgetting
from callsheet.testing import Script

KEYED = keyed_id("ab" * 32)


@pytest.fixture
async def agent(journal_url):
    async with Agent(Script(*["Done."] * 4), journal=journal_url) as agent:
        yield agent


async def test_only_a_keyed_id_is_spent(agent):
    for id in (KEYED, "order-7"):
        await agent.run("Go.", id=id)
        assert await agent.forget(id) == 1
    assert (await agent.run("Go.", id="order-7")).answer == "Done."
    with pytest.raises(KeySpent):
        await agent.run("Go.", id=KEYED)


async def test_a_spent_id_is_free_again_after_its_time(agent, monkeypatch):
    monkeypatch.setattr(forgetting, "SPENT_SECONDS", -1)
    await agent.run("Go.", id=KEYED)
    await agent.forget(KEYED)
    assert (await agent.run("Go.", id=KEYED)).answer == "Done."
    monkeypatch.undo()
    await agent.forget(KEYED)
    assert await agent.runner.store.is_spent(KEYED)
