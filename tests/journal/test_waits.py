"""Each kind of wait, killed between each two of its steps and ended in two ways at once."""

import asyncio
import itertools
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from callsheet import UsageError
from callsheet.steps import Decided
from tests.journal.killing import effects
from tests.journal.waiter import ENDINGS, finish, load

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks.")
@pytest.mark.parametrize(
    ("tool", "how", "outcome", "effect"),
    [
        ("refund", "approve", "ok", "refund 80"),
        ("refund", "edit", "ok", "refund 40"),
        ("refund", "expire", "denied", None),
        ("which", "answer", "ok", None),
        ("which", "expire", "denied", None),
        ("export", "complete", "ok", "export"),
        ("export", "expire", "unknown", "export"),
        ("quick", "complete", "ok", "quick"),
    ],
)
async def test_a_kill_at_any_step_loses_and_repeats_nothing(
    journal_url, tool, how, outcome, effect
):
    command = [sys.executable, "-m", "tests.journal.waiter", journal_url, tool, how]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    runs = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    assert len(runs.split()) >= 8
    async with load(journal_url, expires=0.01 if how == "expire" else 3600) as agent:
        for id in runs.split():
            run = await finish(agent, id, tool, how)
            [call] = run.calls
            assert run.status == "done" and effects(id) in ([], [effect])
            if call.outcome == "unknown" and how != "expire":  # It was killed inside the write.
                assert call.write and (tool == "refund" or not effects(id) or call.late == "made")
            else:
                assert call.outcome == outcome
                assert effects(id) == [effect] or not effect or outcome == "unknown"
            assert how != "edit" or call.changes == {"cents": {"from": 80, "to": 40}}


RACES = [
    (tool, *pair)
    for tool, ways in {
        "refund": ("approve", "edit", "deny", "expire", "cancel"),
        "which": ("answer", "deny", "expire", "cancel"),
        "export": ("complete", "fail", "expire", "cancel"),
    }.items()
    for pair in itertools.combinations_with_replacement(ways, 2)
]


async def test_of_two_ways_to_end_a_wait_exactly_one_holds(journal_url, monkeypatch):
    """The two agents share no connection, and both have read the run before either writes."""
    async with load(journal_url) as one, load(journal_url) as other:
        for number, (tool, *pair) in enumerate([*RACES, *((t, b, a) for t, a, b in RACES)]):
            run = await one.run(tool, id=f"race{number}")
            ready = asyncio.Barrier(2)
            with monkeypatch.context() as patch:
                for agent in (one, other):
                    _meet_before_appending(patch, agent, ready)
                await asyncio.gather(_end(one, run, pair[0]), _end(other, run, pair[1]))
            run = await one.get(run.id)
            [call] = run.calls
            decided = [step for step in run.steps if isinstance(step, Decided)]
            if tool == "export" and len(decided) == 2:  # The job's result came after its expiry.
                assert decided.pop(0).expired and call.outcome == "unknown" and call.late
            assert len(decided) == 1 or (not decided and run.status == "cancelled"), (tool, pair)
            assert run.status == "done" or "cancel" in pair
            if tool == "refund" and call.outcome == "ok":
                assert effects(run.id) == ["refund 40" if decided[0].edit else "refund 80"]
                assert decided[0].approved
            else:
                assert effects(run.id) == ["export"] * (tool == "export")


def _meet_before_appending(patch, agent, ready):
    store = agent.runner.store
    append = store.append

    async def first(steps, **options):
        store.append = append
        await asyncio.wait_for(ready.wait(), 10)
        await append(steps, **options)

    patch.setattr(store, "append", first)


async def _end(agent, run, how):
    with suppress(UsageError):  # The run was cancelled first.
        if how == "expire":  # As on a machine whose clock says that the time is up.
            log, past = await agent.runner.load(run.id)
            setup = await agent.runner.setup_for(run.opened)

            def steps(state):
                return [Decided(call.id, False, expired=True) for call in state.pending]

            await (await agent.runner.go_on(log, past, setup, steps, None)).wait()
        else:
            await ENDINGS[how](agent, run.id, run.calls[0].id)


async def test_only_what_is_due_is_found(journal_url):
    async with load(journal_url, expires=0.01) as hasty, load(journal_url) as patient:
        store = hasty.runner.store
        await patient.run("refund", id="unheard")
        await store.want_deliveries()
        for id in ("a", "b", "decided", "cancelled", "forgotten"):
            await hasty.run("refund", id=id)
        await patient.run("export", id="patient")
        await asyncio.sleep(0.02)
        await hasty.resume("decided")
        await hasty.cancel("cancelled")
        await hasty.forget("forgotten")
        [first] = await store.expired(None, 1)
        assert [first.run, *(one.run for one in await store.expired(first, 9))] == ["a", "b"]

        taken = await store.take_deliveries(9, 60)
        assert [one.run for one in taken] == ["a", "b", "decided", "cancelled", "patient"]
        assert await patient.runner.store.take_deliveries(9, 60) == []
        await store.settle_delivery(taken[0], time.time())
        await store.settle_delivery(taken[1])
        assert [(one.run, one.attempts) for one in await store.take_deliveries(9, 60)] == [("a", 2)]
