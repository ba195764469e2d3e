"""Real processes die or race, and still no write runs twice and no step is lost."""

import asyncio
import itertools
import os
import random
import signal
from collections import Counter, defaultdict
from functools import partial

import pytest

from callsheet import Agent, tool
from callsheet.owner import Owner
from callsheet.steps import Decided, Opened
from callsheet.testing import Script, call
from tests.journal.samples import FORK, process, together, until
from tests.journal.shop import QUESTION, check, note, notes, serve, shop

KILLS = int(os.environ.get("CALLSHEET_TEST_KILLS", "30"))


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger"


@pytest.fixture
async def agent(store, ledger):
    """Used once, so that forked children have nothing left to import."""
    async with shop(":memory:", ledger.with_name("warm")) as warm:
        await serve(warm, "warm")
    return shop(store, ledger)


def marks_by_run(ledger):
    marks = defaultdict(list)
    for mark in notes(ledger):
        marks[mark[0]].append(mark)
    return marks


@pytest.mark.timeout(60 + KILLS)
async def test_kills_at_random_moments(agent, store, ledger, tmp_path):
    acknowledged = tmp_path / "acknowledged"
    append = store.append

    async def append_and_say_so(steps, **options):
        await append(steps, **options)
        for step in steps:
            note(acknowledged, f"{step.run} {step.n} {step.at!r}")
        appended.release()

    async def work(life, unfinished):
        """Take over the last life's runs, so that recovery is killed too, then start new ones."""
        store.append = append_and_say_so
        ids = itertools.chain(unfinished, (f"{life}.{n}" for n in itertools.count()))

        async def lane():
            for id in ids:
                await serve(agent, id)

        await asyncio.gather(*(lane() for _ in range(3)))

    chance = random.Random(KILLS)
    for life in range(KILLS):
        runs = [*await store.runs(status="running"), *await store.runs(status="waiting")]
        appended = FORK.Semaphore(0)
        with process(work, life, [run.id for run in runs]) as child:
            for _ in range(chance.randrange(25)):  # So a slow machine gets as far as a fast one.
                assert appended.acquire(timeout=30)
            await asyncio.sleep(chance.uniform(0, 0.01))
        assert child.exitcode == -signal.SIGKILL

    marks, stored, unknown = marks_by_run(ledger), set(), Counter()
    lines = await store.runs(limit=10**6)
    for line in lines:
        run = await serve(agent, line.id)
        check(run, marks[run.id] if line.status == "done" else marks_by_run(ledger)[run.id])
        stored |= {(run.id, str(step.n), repr(step.at)) for step in run.steps}
        unknown.update(one.name for one in run.calls if one.outcome == "unknown")
    promised = set(map(tuple, notes(acknowledged)))
    assert promised and promised <= stored
    assert set(marks) <= {line.id for line in lines}
    assert await store.runs(status="running") == await store.runs(unknown=True) == []
    print(
        f"{KILLS} kills, {len(lines)} runs, {len(promised)} acknowledged steps,"
        f" {len(notes(ledger))} writes; unknown: {dict(unknown)}"
    )


@pytest.mark.parametrize("late", [False, True], ids=["just after one", "just before the next"])
async def test_a_crash_between_every_two_steps(agent, store, ledger, late):
    whole = await serve(agent, "whole")
    assert len({type(step) for step in whole.steps}) == 9
    append = store.append

    async def append_or_die(count, steps, **options):
        await append([step for step in steps if step.n < count], **options)
        if steps[-1].n >= (count if late else count - 1):
            os.kill(os.getpid(), signal.SIGKILL)

    async def work(count):
        store.append = partial(append_or_die, count)
        await serve(agent, str(count))

    for count in range(1, len(whole.steps)):
        with process(work, count) as child:
            child.join(30)
            assert child.exitcode == -signal.SIGKILL
        before = await store.read(str(count))
        assert len(before) == count
        run = await serve(agent, str(count))
        assert run.steps[:count] == before
        check(run, marks_by_run(ledger)[run.id])


async def test_a_run_is_watched_and_cancelled_from_another_process(store):
    async def wait() -> str:
        await asyncio.sleep(60)

    def waiter():
        return Agent(Script(call("wait")), [tool(wait, read_only=True)], journal=store)

    async def drive():
        assert (await waiter().run("Wait", id="r")).status == "cancelled"

    with process(drive) as child:
        await until(lambda: store.read("r"))
        agent, types = waiter(), []
        async for event in agent.watch("r"):
            types.append(event.type)
            if event.type == "call":
                await agent.cancel("r")
        child.join(10)
        assert (types[0], types[-1], child.exitcode) == ("call", "cancelled", 0)


async def test_eight_processes_start_the_same_id(agent, ledger):
    async def start(number):
        run = await agent.run(QUESTION, id="once")
        assert [one.name for one in run.pending] == ["refund"]

    together(8, start)
    assert [name for _, name, _ in notes(ledger)] == ["charge", "ship"]
    assert sum(isinstance(step, Opened) for step in (await agent.get("once")).steps) == 1


async def test_eight_processes_approve_the_same_call(agent, ledger):
    [waiting] = (await agent.run(QUESTION, id="once")).pending

    async def approve(number):
        run = await agent.resume("once", approve=[waiting.id], by=str(number))
        assert run.status == "done"

    together(8, approve)
    assert [name for _, name, _ in notes(ledger)] == ["charge", "ship", "refund", "email"]
    assert sum(isinstance(step, Decided) for step in (await agent.get("once")).steps) == 1


async def test_eight_processes_take_turns_in_one_thread(agent, store, journal_url):
    async def speak(number):
        await Agent(Script("Hi"), journal=journal_url).run(str(number), thread="chat")

    together(8, speak)
    messages = (await agent.get(await store.latest(Owner(None), "chat"))).messages
    assert sorted(message["content"] for message in messages[::2]) == list("01234567")
