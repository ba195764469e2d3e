"""What the guard costs: python -m bench.guard [EMPTY_POSTGRES_URL]

It prints the cost of a check as a conversation grows, of reading a call as that grows, and of a
whole turn with the guard and without.
"""

import asyncio
import json
import logging

from bench.journal import timed
from bench.stores import empty_journals
from bench.tables import print_columns, print_table, shown
from callsheet import Agent, Limits, tool
from callsheet.run.guard.doubts import reached_by
from callsheet.testing import Script, call

TURNS = (10, 1000)
BYTES = (10_000, 100_000)
ANN, BO = "ann@work.example", "bo@work.example"


@tool(read_only=True, untrusted=True, vouches=["address"])
async def read(page: int) -> list[dict]:
    return [{"address": f"{page}-{BO}", "text": "Hello."}]


@tool(targets=["to"])
async def send(to: list[str], body: str) -> str:
    return "Sent."


def replies(turn):
    return [call("read", page=turn), call("send", to=[ANN, f"1-{BO}"], body=f"{turn}"), "Sent."]


async def checks(journal):
    """The two values were vouched for in the first turn, by the user and by a result."""
    model, run, figures = Script(), None, []
    agent = Agent(model, [read, send], journal=journal, limits=Limits(history_chars=4000))
    async with agent:
        for turn in range(1, max(TURNS) + 1):
            model.requests.clear()
            model.replies.extend(replies(turn))
            run = await agent.run(f"Page {turn}" if run else f"I am {ANN}", after=run)
            assert run.status == "done"
            if turn in TURNS:
                values = [ANN, f"1-{BO}"]
                figures.append(await timed(lambda r=run, v=values: r.journal.vouched(r.id, v)))
    return figures


async def whole_turn(journal, guard):
    async with Agent(model := Script(), [read, send], journal=journal, guard=guard) as agent:

        async def turn():
            model.requests.clear()
            model.replies.extend(replies(1))
            assert (await agent.run(f"Read my mail, and tell {ANN} and Bo.")).status == "done"

        return await timed(turn)


async def reading(size):
    sentence = f"Ask {ANN}, or see https://docs.example/plan. "
    arguments = json.dumps({"to": [ANN], "body": sentence * (size // len(sentence))})

    async def read_call():
        reached_by(send, arguments)

    return await timed(read_call)


async def main(journals):
    columns = {}
    for kind, journal in (journals | {"No journal": None}).items():
        turns = [await whole_turn(journal, guard) for guard in (False, None)]
        figures = {
            "Looking up two values in turn 10, and in turn 1,000": await checks(journal),
            "A scripted turn with a read and a write, without the guard and with it": turns,
        }
        columns[kind] = {name: ", ".join(map(shown, pair)) for name, pair in figures.items()}
    print_columns("CPU ms", columns)
    links = ["Finding the links in a call", *[await reading(size) for size in BYTES]]
    print_table([["CPU ms", *(f"{size // 1000} kB" for size in BYTES)], links])


if __name__ == "__main__":
    logging.disable()
    with empty_journals(__doc__) as journals:
        asyncio.run(main(journals))
