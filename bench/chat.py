"""What a chat's turn costs as its history grows, when the client sends all of it every time.

    python -m bench.chat [TURNS]

The service runs in this process with its SQLite journal and a scripted model. The CPU is that of
the whole process, so it includes the client's.
"""

import asyncio
import json
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx2

from callsheet import Agent, Caller
from callsheet.server.app import create_app
from callsheet.testing import Script

MEASURED = 10  # the turns ahead of each mark


def stored_bytes(path):
    with closing(sqlite3.connect(path)) as db:
        pages, size = (db.execute(f"PRAGMA page_{n}").fetchone()[0] for n in ("count", "size"))
    return pages * size


async def chat(path, turns):
    answers = [f"Answer {n}. " + "A sentence of the usual length. " * 12 for n in range(turns)]
    app = create_app(Agent(Script(*answers), journal=path), auth=lambda request: Caller("ann"))
    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://bench")
    history, seconds = [], []
    print("\n| Turn | Request | CPU a turn | Journal |\n|---|--:|--:|--:|")
    async with app.lifespan(), client:
        empty = stored_bytes(path)
        for turn in range(1, turns + 1):
            history.append({"role": "user", "content": f"Question {turn}, in a few more words?"})
            body, began = json.dumps({"messages": history}), time.process_time()
            response = await client.post("/v1/chat/completions", content=body)
            seconds.append(time.process_time() - began)
            history.append(response.json()["choices"][0]["message"])
            if turn in (20, 200, 2000, turns):
                ms, grown = statistics.median(seconds[-MEASURED:]) * 1e3, stored_bytes(path) - empty
                cells = f"{len(body) / 1e3:,.0f} kB | {ms:.1f} ms | {grown / 1e3:,.0f} kB"
                print(f"| {turn:,} | {cells} |")
        run = await app.service.runner.get(response.headers["x-run-id"])
        assert run.opened.turn == turns - 1, "The chat did not stay one conversation."


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(chat(Path(folder, "runs.db"), int(sys.argv[1]) if sys.argv[1:] else 2000))
