"""Steps made by hand, and ways to look at a journal from outside."""

import asyncio
import multiprocessing
import sqlite3
import time
from contextlib import closing, contextmanager

from callsheet.limits import Limits
from callsheet.messages import NO_TOOLS, Prompt, Reply, ToolCall, Usage
from callsheet.steps import Ended, Opened, Replied
from tests.postgres import query

AWKWARD = "北京\0\ud83d 😀 ' \" \\ % ? \udfff"
FORK = multiprocessing.get_context("fork")


def opened(text="Hello", **fields):
    fields.setdefault("declarations", NO_TOOLS)
    return Opened(question=[Prompt(text)], limits=Limits(), **fields)


def replied(**tools_by_call):
    calls = [ToolCall(id, name, "{}", id=id, name=name) for id, name in tools_by_call.items()]
    return Replied(Reply(calls=calls, usage=Usage(10, 2)))


def stamped(run, *steps, n=0, at=1.0):
    for place, step in enumerate(steps, n):
        step.run, step.n, step.at = run, place, at
    return list(steps)


def finished(run, *middle, status="done", at=1.0, **fields):
    return stamped(run, opened(**fields), *middle, Ended(status), at=at)


def sql(journal_url, statement, *values):
    if journal_url.startswith("postgresql://"):
        return query(journal_url, statement.replace("?", "%s"), *values)
    with closing(sqlite3.connect(journal_url, isolation_level=None)) as db:
        return db.execute(statement, values).fetchall()


async def until(condition, seconds=10):
    """Wait for a function, async or not, to give something true."""
    deadline = time.monotonic() + seconds
    while not (await found if asyncio.iscoroutine(found := condition()) else found):
        assert time.monotonic() < deadline, "It never happened."
        await asyncio.sleep(0.01)


@contextmanager
def process(work, *arguments):
    """Run an async function in a forked process, which is killed on leaving."""
    child = FORK.Process(target=lambda: asyncio.run(work(*arguments)))
    child.start()
    try:
        yield child
    finally:
        child.kill()
        child.join()


def together(count, work):
    """Start `work(number)` in so many processes at the same moment. Each must succeed."""
    barrier = FORK.Barrier(count)

    def start(number):
        barrier.wait()
        asyncio.run(work(number))

    children = [FORK.Process(target=start, args=[number]) for number in range(count)]
    try:
        for child in children:
            child.start()
        for child in children:
            child.join(60)
        assert [child.exitcode for child in children] == [0] * count
    finally:
        for child in children:
            child.kill()
