"""Adding up 100 records of 1 KB, with native calls and in code mode.

The model is a scripted one on loopback, in a process of its own. The CPU is that of callsheet's
process and of the sandbox's workers.
"""

import asyncio
import json
import socket
import sys
import time
import urllib.request
from statistics import median
from typing import TypedDict

import psutil
from aiohttp import web

from bench.model import scripted_model
from callsheet import Agent, Limits, Model, tool

RECORDS = 100
TOTAL = str(sum(range(RECORDS)))
LOOP = f"""\
total = 0
for id in range({RECORDS}):
    total += (await get_record(id=id))["cents"]
total"""
GATHER = f"""\
records = await asyncio.gather(*[get_record(id=id) for id in range({RECORDS})])
sum(record["cents"] for record in records)"""
# By the question that asks for each way: a script, or how many native calls a reply has.
WAYS = {
    "Native, one call a round": 1,
    "Native, all calls in one reply": RECORDS,
    "A script with a loop": LOOP,
    "A script with `gather`": GATHER,
}


class Record(TypedDict):
    id: int
    cents: int
    note: str


@tool(read_only=True)
async def get_record(id: int) -> Record:
    """Get one record."""
    return {"id": id, "cents": id, "note": "x" * 990}


def next_message(messages):
    way = WAYS[messages[0]["content"]]
    results = [one["content"] for one in messages if one["role"] == "tool"]
    if isinstance(way, str):
        if results:
            return {"content": results[0]}
        wanted = [("run_code", {"code": way})]
    elif len(results) == RECORDS:
        return {"content": str(sum(json.loads(result)["cents"] for result in results))}
    else:
        wanted = [("get_record", {"id": len(results) + n}) for n in range(way)]
    functions = [{"name": name, "arguments": json.dumps(given)} for name, given in wanted]
    numbered = enumerate(functions, len(results))
    return {"tool_calls": [{"id": f"call_{n}", "function": one} for n, one in numbered]}


def serve(listener):
    sizes = []

    async def complete(request):
        sizes.append(len(body := await request.read()))
        message = next_message(json.loads(body)["messages"])
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    async def take_sizes(request):
        taken, sizes[:] = sizes[:], []
        return web.json_response(taken)

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/v1/sizes", take_sizes)])
    web.run_app(app, sock=socket.socket(fileno=listener), print=None)


def sizes_sent(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{url}/sizes") as response:
        return json.load(response)


def cpu_seconds():
    workers = [one for one in psutil.Process().children() if "monty" in one.name()]
    return time.process_time() + sum(sum(one.cpu_times()[:2]) for one in workers)


async def measure(url, turns, runs):
    """Each way's requests, bytes and CPU. They take turns, so other load falls on all alike."""
    limits = Limits(rounds=RECORDS + 1, calls=RECORDS)
    model, agents, sizes = Model("openai-chat:bench", base_url=url), {}, {}
    for question, way in WAYS.items():
        agents[question] = Agent(model, [get_record], limits=limits, code=isinstance(way, str))
        await agents[question].run(question)
        sizes[question] = sizes_sent(url)
    figures = {question: [] for question in WAYS}
    for _ in range(turns):
        for question, agent in agents.items():
            began = cpu_seconds()
            for _ in range(runs):  # The system counts a worker's time in hundredths of a second.
                assert (await agent.run(question)).answer == TOTAL
            figures[question].append((cpu_seconds() - began) / runs / RECORDS * 1e6)
    await model.close()
    return [
        [way, str(len(sent)), f"{sum(sent):,}", median(figures[way])] for way, sent in sizes.items()
    ]


def tabulate(turns, runs=10):
    yield [f"Adding up {RECORDS} records of 1 KB", "Requests", "Bytes sent", "CPU for a call, µs"]
    with scripted_model("bench.scripts") as url:
        yield from asyncio.run(measure(url, turns, runs))


if __name__ == "__main__":
    serve(int(sys.argv[1]))
