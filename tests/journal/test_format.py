"""Every release opens the first release's journal, and the format's page names every field."""

import shutil
from pathlib import Path
from typing import get_args

import pytest

from callsheet import Agent
from callsheet.journal import migrations
from callsheet.journal.stores import open_store
from callsheet.messages import Reply, ToolCall
from callsheet.steps import Step
from callsheet.testing import Script
from tests.journal.make_version_1 import ANN, FIXTURE
from tests.journal.samples import AWKWARD, finished, sql, together
from tests.journal.shop import Receipt, notes, serve, shop


@pytest.fixture
def old(tmp_path):
    return shutil.copyfile(FIXTURE, tmp_path / "runs.db")


async def test_version_1_is_read(old, tmp_path):
    async with shop(old, tmp_path / "ledger") as agent:
        assert [run.id for run in await agent.runs()] == ["turn 1", "turn 0", "waiting", "done"]
        run = await agent.get("done")
    assert run.answer == Receipt(7)
    assert len({type(step) for step in run.steps}) == 9
    assert " ".join(one.outcome for one in run.calls) == "ok ok invalid ok ok ok unknown"
    assert (run.calls[5].by, run.calls[6].late) == ("mia", "It went out.")
    assert len(run.steps[0].declarations.tools) == 5


async def test_version_1_is_continued(old, tmp_path):
    async with shop(old, tmp_path / "ledger") as agent:
        assert (await serve(agent, "waiting")).answer == Receipt(7)
    assert [name for _, name, _ in notes(tmp_path / "ledger")] == ["refund", "email"]
    model = Script("三")
    async with Agent(model, journal=old) as agent:
        await agent.run("Last", thread="聊", caller=ANN)
    texts = [message.text for message in model.requests[0].messages]
    assert texts == [AWKWARD, "一", "And then?", "二", "Last"]


async def test_the_first_releases_tables_are_upgraded(old):
    async with Agent(journal=old) as agent:
        assert [steps[0].run for steps in await agent.runner.store.later("turn 0")] == ["turn 1"]
    assert sql(str(old), "SELECT COUNT(*) FROM callsheet_migrations") == [
        (len(migrations.MIGRATIONS),)
    ]


async def test_a_new_migration_runs_once_though_many_open_the_journal(
    store, journal_url, monkeypatch
):
    await store.append(finished("a"))
    await store.close()
    number = max(migrations.MIGRATIONS) + 1
    monkeypatch.setitem(migrations.MIGRATIONS, number, "CREATE TABLE later (body {bytes})")
    together(4, lambda _: open_store(journal_url).ping())
    assert sql(journal_url, "SELECT COUNT(*) FROM later") == [(0,)]
    assert await store.read("a") == finished("a")


@pytest.mark.parametrize("shape", [*get_args(Step), Reply, ToolCall])
def test_the_format_page_names_every_field(shape):
    page = (Path(__file__).parents[2] / "docs/journal-format.md").read_text(encoding="utf-8")
    assert [name for name in shape.__struct_fields__ if f"`{name}`" not in page] == []
