"""Makes version-1.db from real runs: python -m tests.journal.make_version_1

Once version 1 is released the file is never made again. A later format gets a file of its own.
"""

import asyncio
import logging
import shutil
import tempfile
from pathlib import Path

from callsheet import Agent, Caller, Image
from callsheet.testing import Script
from tests.journal.samples import AWKWARD
from tests.journal.shop import QUESTION, serve, shop

FIXTURE = Path(__file__).with_name("version-1.db")
ANN = Caller("安", ["orders"])


async def make(folder):
    async with shop(folder / "runs.db", folder / "ledger") as agent:
        await serve(agent, "done")
        await agent.run(QUESTION, id="waiting")
    async with Agent(Script("一", "二"), journal=folder / "runs.db") as agent:
        await agent.run([AWKWARD, Image.from_bytes(b"png")], id="turn 0", thread="聊", caller=ANN)
        await agent.run("And then?", id="turn 1", thread="聊", caller=ANN)
    shutil.copyfile(folder / "runs.db", FIXTURE)


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(make(Path(folder)))
