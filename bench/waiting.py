"""What waiting runs cost a server: python bench/waiting.py

It serves a SQLite journal of 100 waiting runs, and one of 100,000 beside as many finished ones.
Times are the server's CPU.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import psutil
from msgspec.structs import replace

from callsheet import Agent, Model, Reply, tool
from callsheet.testing import call

DECISIONS, WARM_UP, IDLE_SECONDS = 400, 50, 20
send = build_opener(ProxyHandler({})).open


@tool(approval=True, expires=86_400)
def refund(cents: int) -> str:
    return "refunded"


class Refunding(Model):
    async def send(self, request, sink):
        return Reply("Done.") if request.messages[1:] else Reply(calls=[call("refund", cents=1)])


agent = Agent(Refunding("openai-chat:bench", base_url="http://bench.invalid"), [refund])


async def fill(journal, size):
    async with agent.replace(journal=journal) as filler:
        waiting = (run := await filler.run("Refund")).steps
        done = (await filler.resume(run, approve=run.pending)).steps
        copies = [(f"w{n}", waiting) for n in range(size)] + [(f"d{n}", done) for n in range(size)]
        for start in range(0, len(copies), 2000):
            runs = (
                [replace(s, run=id) for s in steps] for id, steps in copies[start : start + 2000]
            )
            await asyncio.gather(*map(filler.runner.store.append, runs))


def post(url, body):
    request = Request(url, json.dumps(body).encode(), {"Authorization": "Bearer bench"})
    with send(request) as response:
        return json.load(response)


def measure(folder, size):
    journal = Path(folder) / f"{size}.db"
    asyncio.run(fill(journal, size))
    command = [sys.executable, "-m", "callsheet", "serve", __file__, "--port", "0"]
    with subprocess.Popen(
        [*command, "--journal", journal],
        cwd=folder,
        env=os.environ | {"CALLSHEET_API_KEY": "bench"},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as server:
        try:
            url, process = (
                re.search(r"http\S+", server.stdout.readline())[0],
                psutil.Process(server.pid),
            )
            deciding = 0.0
            for batch in range(
                -1, DECISIONS // WARM_UP
            ):  # So that about `size` runs wait throughout.
                runs = [post(f"{url}/api/agent", {"question": "Refund"}) for _ in range(WARM_UP)]
                began = sum(process.cpu_times()[:2])
                for run in runs:
                    body = {"calls": [run["pending"][0]["id"]]}
                    assert post(f"{url}/api/runs/{run['id']}/approve", body)["status"] == "done"
                deciding += (sum(process.cpu_times()[:2]) - began) * (batch >= 0)
            began = sum(process.cpu_times()[:2])
            time.sleep(IDLE_SECONDS)
            idle = (sum(process.cpu_times()[:2]) - began) / IDLE_SECONDS
            memory = process.memory_info().rss / 2**20
        finally:
            server.terminate()
    print(f"| {size:,} | {memory:.0f} | {deciding / DECISIONS * 1000:.1f} | {idle * 1000:.1f} |")


if __name__ == "__main__":
    columns = "The server's memory, MB | CPU for one approval, ms | CPU when idle, ms a second"
    print(f"| Waiting runs | {columns} |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for size in (100, 100_000):
            measure(folder, size)
