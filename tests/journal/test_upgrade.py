"""A journal from before the ledger opens whole, and its writes count.

With CALLSHEET_TEST_OLD_PYTHON, that interpreter's callsheet writes each journal afresh.
"""

import asyncio
import os
import signal
import subprocess
import time

import pytest

from callsheet import Agent
from callsheet.journal import backfill, db_thread, migrations, postgres, sqlite
from callsheet.journal.stores import open_store
from callsheet.testing import Script
from tests.journal import make_version_2, released
from tests.journal.make_version_2 import MAIL, PAY, REFUND, SHIP, TOOLS, call_over_mcp, made
from tests.journal.samples import process, sql, together

STEPS = "SELECT run, n, body FROM callsheet_steps ORDER BY run, n"
VERSION = "SELECT MAX(number) FROM callsheet_migrations"


@pytest.fixture
def old(journal_url):
    if python := os.environ.get("CALLSHEET_TEST_OLD_PYTHON"):
        subprocess.run([python, make_version_2.__file__, journal_url], check=True)
    else:
        released.load(journal_url)
    assert sql(journal_url, VERSION) == [(2,)]
    made.clear()
    return journal_url


async def repeat(journal, write, **place):
    """The call that a new turn makes of that write."""
    async with Agent(Script(write, "Done."), TOOLS, journal=journal) as agent:
        return (await agent.run("Again", **place)).calls[0]


async def test_every_run_opens_and_no_step_changes(old):
    before = sql(old, STEPS)
    async with Agent(tools=TOOLS, journal=old) as agent:
        runs = {line.id: await agent.get(line.id) for line in await agent.runs()}
    assert len(runs) == 20 and sum(len(run.steps) for run in runs.values()) == len(before)
    statuses = [runs[id].status for id in ("done 1", "failed 1", "waiting 1", "killed 0")]
    assert statuses == ["done", "failed", "waiting", "running"]
    assert (runs["done 1"].answer, runs["done 1"].calls[0].result) == ("Paid.", "Receipt 1.")
    assert sql(old, STEPS) == before


@pytest.mark.parametrize("gap", ["", ", then a gap"], ids=["whole", "with a forgotten turn"])
async def test_the_old_writes_of_a_thread_are_in_the_ledger(old, gap):
    skipped = await repeat(old, PAY, thread="failed" + gap)
    assert skipped.outcome == "skipped" and "Receipt 1." in skipped.result
    assert (await repeat(old, REFUND, thread="waiting" + gap)).outcome == "refused"
    assert "unknown" in (await repeat(old, MAIL, thread="unknown" + gap)).why
    assert made == []
    assert (await repeat(old, PAY, thread="done" + gap)).outcome == "ok"


async def test_regenerating_an_old_turn_repeats_nothing(old):
    assert (await repeat(old, PAY, after="done 0")).outcome == "skipped" and made == []


async def test_an_old_approval_runs_its_call_and_the_one_queued_behind_it(old):
    async with Agent(Script("Done."), TOOLS, journal=old) as agent:
        run = await agent.resume("waiting 1", approve=(await agent.get("waiting 1")).pending)
    assert run.answer == "Done." and made == ["refund", "pay"]


async def test_an_old_queued_write_is_not_made_by_two_turns(old):
    await repeat(old, PAY, thread="waiting")
    async with Agent(Script("Done."), TOOLS, journal=old) as agent:
        await agent.resume("waiting 1", approve=(await agent.get("waiting 1")).pending)
    assert sorted(made) == ["pay", "refund"]


@pytest.mark.parametrize("recovered", [False, True])
async def test_a_write_that_was_killed_is_not_made_again(old, recovered):
    if recovered:
        async with Agent(Script("I can't tell."), TOOLS, journal=old) as agent:
            assert (await agent.resume("killed 0")).calls[0].outcome == "unknown"
    assert (await repeat(old, SHIP, after="killed 0")).held == "unknown" and made == []


def test_old_calls_over_mcp_keep_their_rules(old):
    def outcome(name, **arguments):
        return call_over_mcp(old, name, **arguments)["_meta"]["callsheet/outcome"]

    assert outcome("refund", cents=100) == "waiting"
    assert sql(old, "SELECT COUNT(*) FROM callsheet_runs") == [(20,)]  # It queued nothing.
    assert outcome("mail", to="安") == "waiting" and made == []
    assert outcome("pay", cents=100) == "ok" and made == ["pay"]


async def test_an_upgrade_that_is_killed_changes_nothing(old, monkeypatch):
    fill_ledger = backfill.fill_ledger

    def fill_and_die(db):
        fill_ledger(db)
        os.kill(os.getpid(), signal.SIGKILL)

    with monkeypatch.context() as patch:
        patch.setattr(backfill, "fill_ledger", fill_and_die)
        with process(lambda: open_store(old).ping()) as child:
            child.join(30)
            assert child.exitcode == -signal.SIGKILL
    assert sql(old, VERSION) == [(2,)]
    assert (await repeat(old, PAY, thread="failed")).outcome == "skipped"


async def test_processes_wait_for_an_upgrade_that_outlasts_every_time_limit(old, monkeypatch):
    fill_ledger = backfill.fill_ledger

    def fill_slowly(db):
        time.sleep(1.5)
        fill_ledger(db)

    async def read_and_write(number):
        store = open_store(old)
        steps, _ = await asyncio.gather(store.read("done 1"), store.ping())
        assert steps[-1].status == "done"

    settings = postgres.SETTINGS.replace("'20s'", "'1s'").replace("'5s'", "'1s'")
    assert settings.count("'1s'") == 2
    with monkeypatch.context() as patch:
        patch.setattr(backfill, "fill_ledger", fill_slowly)
        patch.setattr(db_thread, "PATIENCE", 1.0)
        patch.setattr(sqlite, "BUSY", 1.0)
        patch.setattr(postgres, "SETTINGS", settings)
        together(2, read_and_write)
    assert sql(old, VERSION) == [(max(migrations.MIGRATIONS),)]
    assert (await repeat(old, PAY, thread="failed")).outcome == "skipped"
