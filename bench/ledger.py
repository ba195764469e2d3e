"""What the ledger of writes costs: python -m bench.ledger [EMPTY_POSTGRES_URL]

It prints the cost of checking a write as a conversation grows, and then the time that a journal
from before the ledger takes to upgrade.
"""

import asyncio
import logging
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from bench.journal import timed
from bench.stores import empty_journals
from bench.tables import print_columns
from callsheet import Agent, Limits
from callsheet.journal.stores import open_store
from callsheet.steps import Started, Write
from callsheet.testing import Script, call
from tests.journal import released

TURNS = (10, 1000)
RUNS = 100_000


def pay(cents: int) -> str:
    return "Paid."


def writes_of(run):
    return [Write(step.digest, step.address) for step in run.steps if isinstance(step, Started)]


async def checks(journal):
    """Every turn makes one same write, and the first turn makes another as well."""
    model = Script()
    agent = Agent(model, [pay], journal=journal, limits=Limits(history_chars=4000))
    model.replies.extend([[call("pay", cents=1), call("pay", cents=2)], "Paid."])
    run = await agent.run("Pay both")
    usual, oldest = writes_of(run)
    by_turn = {}
    for turn in range(2, max(TURNS) + 1):
        model.requests.clear()
        model.replies.extend([call("pay", cents=1), "Paid."])
        run = await agent.run("Another one", after=run)
        assert run.calls[0].outcome == "ok"
        if turn in TURNS:
            model.replies.append("Hello.")
            asker = run = await agent.run("Hello", after=run)
            for name, write in ("that every turn makes", usual), ("that only turn 1 made", oldest):

                def check(asker=asker, write=write):
                    return asker.journal.standing(asker.id, write)

                assert (await check()).last.heard
                by_turn.setdefault(turn, {})[name] = await timed(check)
    return by_turn


def make_old_journal(path):
    """Copies of the test fixture's runs. Most have a write, and threads have one to three turns."""
    released.load(str(path))
    with closing(sqlite3.connect(path)) as db, db:
        [(count, span)] = db.execute("SELECT COUNT(*), MAX(seq) FROM callsheet_runs")
        runs = db.execute("SELECT * FROM callsheet_runs").fetchall()
        steps = db.execute("SELECT * FROM callsheet_steps").fetchall()
        for copy in range(1, RUNS // count):
            shift, tag = copy * span, b" %d" % copy
            rows = [
                (
                    seq + shift,
                    id + tag,
                    caller,
                    thread + tag,
                    turn,
                    parent and parent + shift,
                    *rest,
                )
                for seq, id, caller, thread, turn, parent, *rest in runs
            ]
            db.executemany(f"INSERT INTO callsheet_runs VALUES ({','.join('?' * 14)})", rows)
            rows = [(run + shift, n, body) for run, n, body in steps]
            db.executemany("INSERT INTO callsheet_steps VALUES (?, ?, ?)", rows)


async def main(journals, folder):
    make_old_journal(old := Path(folder, "old.db"))
    upgrades, by_turn = {}, {}
    for kind, where in journals.items():
        released.load(where, old)
        store = open_store(where)
        began = time.process_time(), time.perf_counter()
        await store.ping()
        cpu, wall = time.process_time() - began[0], time.perf_counter() - began[1]
        upgrades[kind] = {"Seconds on the clock": wall, "Seconds of the program's CPU": cpu}
        by_turn |= {f"{kind}, turn {turn:,}": one for turn, one in (await checks(store)).items()}
        await store.close()
    print_columns("Checking a write", by_turn)
    print_columns(f"Upgrading {RUNS:,} runs", upgrades)


if __name__ == "__main__":
    logging.disable()
    with empty_journals(__doc__) as journals, tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(journals, folder))
