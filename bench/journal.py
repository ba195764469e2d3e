"""What a journal costs as it grows: python -m bench.journal [EMPTY_POSTGRES_URL]

Each figure is a median, in milliseconds of this process's CPU.
"""

import asyncio
import itertools
import statistics
import sys
import time

from msgspec.structs import replace

from bench.stores import empty_journals
from bench.tables import print_columns
from callsheet import Agent, Limits, tool
from callsheet.journal.stores import open_store
from callsheet.testing import Script, call


@tool(read_only=True)
def get_weather(city: str) -> str:
    return f"It is 21 degrees in {city}."


async def timed(work, times=200):
    seconds = []
    for _ in range(times):
        began = time.process_time()
        await work()
        seconds.append(time.process_time() - began)
    return statistics.median(seconds) * 1000


def another(steps, numbers):
    """A copy of a run, for one of ten callers. Only the oldest runs wait or have a thread."""
    number = next(numbers)
    opened, *middle, ended = [replace(step, run=f"{number:025}") for step in steps]
    opened.caller = f"caller {number % 10}"
    if number < 500:
        opened.thread, opened.turn, ended.status = "chat", number, "waiting"
    return [opened, *middle, ended]


async def drive(store, steps):
    """All that a run with one call asks of its journal."""
    run = steps[0].run
    await store.lock(run)
    store.listen(run, id)
    for part in (steps[:1], steps[1:2], steps[2:3], steps[3:]):
        await store.append(part)
    store.unlisten(run, id)
    await store.unlock(run)


async def at_size(where, store, steps, numbers, size):
    while (stored := next(numbers)) < size:
        more = min(1000, size - stored)
        await asyncio.gather(*(store.append(another(steps, numbers)) for _ in range(more)))

    async def start():
        fresh = open_store(where)
        await fresh.lineage(f"{7:025}")
        await fresh.close()

    def crowd():
        return asyncio.gather(*(drive(store, another(steps, numbers)) for _ in range(500)))

    agent = Agent(journal=store)
    await store.ping()
    return {
        "Journal one run": await timed(lambda: drive(store, another(steps, numbers))),
        "Journal 500 runs at once, each": await timed(crowd, 3) / 500,
        "Get a run": await timed(lambda: agent.get(f"{7:025}")),
        "Connect, get a run and close": await timed(start, 20),
        "List 50 runs": await timed(agent.runs),
        "List 50 waiting runs": await timed(lambda: agent.runs("waiting")),
        "List a caller's waiting runs": await timed(lambda: agent.runs("waiting", "caller 7")),
        "List a caller's thread": await timed(lambda: agent.runs(None, "caller 7", "chat")),
        "List unknown outcomes": await timed(lambda: agent.runs("done", unknown=True)),
        "Tool figures over the last 1,000 runs": await timed(store.tool_stats, 5),
    }


async def turns(store, history_chars):
    """The cost of turns 21 to 40 of a thread, and of turns 481 to 500. A turn has 200 chars."""
    model = Script(*["a" * 100] * 500)
    agent = Agent(model, journal=store, limits=Limits(history_chars=history_chars))

    def turn():
        model.requests.clear()
        return agent.run("q" * 100, thread=str(history_chars))

    figures = [await timed(turn, 20) for _ in range(25)]
    return figures[1], figures[-1]


async def main(journals):
    agent = Agent(Script(call("get_weather", city="Beijing"), "21 degrees."), [get_weather])
    steps = (await agent.run("How warm is it in Beijing?")).steps
    by_size, by_turn = {}, {}
    for kind, where in journals.items():
        store, numbers = open_store(where), itertools.count()
        if await store.runs():
            sys.exit("This fills the journal with 100,000 runs. Give an empty database.")
        for size in (1000, 100_000):
            by_size[f"{kind}, {size:,}"] = await at_size(where, store, steps, numbers, size)
        for name, chars in [("The model sees up to 20 turns", 4000), ("It sees them all", 200_000)]:
            for turn, figure in zip((40, 500), await turns(store, chars), strict=True):
                by_turn.setdefault(f"{kind}, turn {turn}", {})[name] = figure
        await store.close()
    print_columns("Stored runs", by_size)
    print_columns("A whole turn of a thread", by_turn)


if __name__ == "__main__":
    with empty_journals(__doc__) as journals:
        asyncio.run(main(journals))
