"""What a cluster adds to a run, and what a second worker gives: python -m bench.cluster

It needs Postgres and `temporal` on the PATH, and starts its own on loopback. A run is one write
and then the answer, against a scripted model that answers at once.
"""

import asyncio
import itertools
import json
import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from bench.tables import print_table
from callsheet import Agent

AGENT = "bench.cluster:agent"
SECONDS = 10  # of each load
# Workers, each one's pool, clients, and the tool's wait. First the pools are the limit, then CPU.
LOADS = [(1, 4, 8, 3), (2, 4, 16, 3), (1, 512, 64, 1), (2, 512, 64, 1), (0, 512, 64, 1)]


async def ship(seconds: float) -> str:
    """Send a parcel."""
    await asyncio.sleep(seconds)
    return "shipped"


agent = Agent(tools=[ship])


async def serve_model():
    """The question is how long the tool is to wait."""
    from aiohttp import web

    from tests.provider import USAGE, calls, says

    async def complete(request):
        last = (await request.json())["messages"][-1]
        wanted = last["role"] == "user" and ("ship", {"seconds": json.loads(last["content"])})
        choice = calls(wanted) if wanted else says("Shipped.")
        return web.json_response({"choices": [choice], "usage": USAGE})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    return runner


async def load(servers, clients, tool_seconds, seconds=SECONDS):
    """Each client asks again once it has its answer. Gives every run's time, and runs a second."""
    import aiohttp

    from tests.server.harness import KEY

    times, urls, began = [], [server.url for server in servers], time.perf_counter()
    numbers = itertools.count(1)

    async def keep_asking(session, url):
        while (asked := time.perf_counter()) < began + seconds:
            # Each question differs, or the server would first see whether it is a retry.
            body = {"question": str(tool_seconds + next(numbers) / 1e9)}
            async with session.post(f"{url}/api/agent", json=body) as response:
                run = await response.json()
            assert run.get("answer") == "Shipped." and run["calls"][0]["outcome"] == "ok", run
            times.append(time.perf_counter() - asked)

    options = {"headers": {"Authorization": f"Bearer {KEY}"}}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), **options) as session:
        await asyncio.gather(*(keep_asking(session, urls[n % len(urls)]) for n in range(clients)))
    return times, len(times) / (time.perf_counter() - began)


def cpu(cluster, postgres):
    """Seconds so far, for each kind of process."""
    import psutil

    def of(pid):
        family = [root := psutil.Process(pid), *root.children()]
        return sum(sum(process.cpu_times()[:4]) for process in family)

    postmaster = int((postgres.folder / "data/postmaster.pid").read_text().split()[0])
    return {
        "servers": sum(of(one.process.pid) for one in cluster.servers),
        "workers": sum(of(one.process.pid) for one in cluster.workers),
        "Postgres": of(postmaster),
        "Temporal": of(cluster.temporal.process.pid),
    }


def counts(cluster):
    """Row counts are complete only once the members' connections have closed."""
    from tests.postgres import query

    sql = """SELECT sum(n_tup_ins), sum(n_tup_upd), pg_current_wal_lsn() - '0/0',
        pg_snapshot_xmax(pg_current_snapshot())::text::bigint FROM pg_stat_user_tables"""
    names = ("rows inserted", "rows updated", "WAL bytes", "writing transactions")
    found = dict(zip(names, map(float, query(cluster.journal, sql)[0]), strict=True))
    return found | {"Temporal actions": cluster.temporal.actions()}


def each(runs, before, after, scale=1):
    return ", ".join(f"{key} {(after[key] - before[key]) * scale / runs:.1f}" for key in before)


async def measure(postgres, temporal, folder):
    from tests.cluster.harness import Cluster

    model = await serve_model()
    provider = SimpleNamespace(url=f"http://127.0.0.1:{model.addresses[0][1]}/v1")
    flags = ("--model", "openai-chat:test", "--base-url", provider.url)
    journal = postgres.new_database()

    @contextmanager
    def running(servers, workers, pool=512):
        cluster = Cluster(folder, provider, journal, temporal)
        try:
            for _ in range(servers):
                cluster.add_server(AGENT, *flags, *(() if workers else ("--temporal", "")))
            for _ in range(workers):
                cluster.add_worker(AGENT, *flags, "--pool", str(pool))
            yield cluster.fill(servers, workers)
        finally:
            cluster.stop()

    rows = [["One run at a time", "Median", "95% within"]]
    for name, workers in (("One server on Postgres", 0), ("Cluster", 2)):
        with running(1, workers) as cluster:
            await load(cluster.servers, 4, 0, seconds=2)
            times, _ = await load(cluster.servers, 1, 0)
        median, tail = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        rows.append([name, f"{median * 1000:.0f} ms", f"{tail * 1000:.0f} ms"])
    print_table(rows)

    rows = [["Under load", "Runs a second", "CPU ms a run", "Load average"]]
    for workers, pool, clients, tool_seconds in LOADS:
        with running(2 if workers else 1, workers, pool) as cluster:
            await load(cluster.servers, 4, 0, seconds=1)
            before = cpu(cluster, postgres)
            times, rate = await load(cluster.servers, clients, tool_seconds)
            spent = each(len(times), before, cpu(cluster, postgres), 1000)
        name = f"Workers: {workers}, `--pool {pool}`" if workers else "One server, no Temporal"
        name += f"; {clients} clients, and the tool waits {tool_seconds} s"
        rows.append([name, rate, spent, os.getloadavg()[0]])
    print_table(rows)

    rows = [["One run", "Costs"]]
    for tool_seconds in (0, 10):
        await asyncio.sleep(1)
        before = counts(cluster)
        with running(1, 1) as cluster:
            times, _ = await load(cluster.servers, 1, tool_seconds)
        await asyncio.sleep(2)
        spent = each(len(times), before, counts(cluster))
        rows.append([f"The tool waits {tool_seconds} s", spent])
    print_table(rows)
    await model.cleanup()


def main():
    from tests.cluster.temporal import TemporalServer
    from tests.postgres import Postgres

    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    with Postgres() as postgres, TemporalServer() as temporal, tempfile.TemporaryDirectory() as at:
        asyncio.run(measure(postgres, temporal, Path(at)))


if __name__ == "__main__":
    main()
