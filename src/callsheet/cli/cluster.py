"""`worker`, and what `--temporal` adds to `serve`."""
# ruff: noqa: E402  (the extra is looked for before it is imported)

import asyncio
import signal
from argparse import Namespace
from functools import partial
from importlib.util import find_spec
from typing import Any

from prometheus_client import start_http_server

from callsheet import extras
from callsheet.agent import Agent
from callsheet.cli.loading import load_agent
from callsheet.errors import UsageError
from callsheet.server.logs import log_to_stderr
from callsheet.server.serve import Extra, allow_many_connections
from callsheet.server.service import Service
from callsheet.server.settings import Settings

extras.require("temporal", "A cluster")

from callsheet.cluster import handover
from callsheet.cluster.temporal import Temporal
from callsheet.cluster.worker import Worker
from callsheet.journal.postgres import PostgresStore


def handing_over(args: Namespace) -> Extra:
    """Set `serve` up for a cluster. The settings are checked here, before any worker starts."""
    temporal = _temporal(args)
    _agent(args)
    asyncio.run(temporal.connect())
    return partial(handover.handing_over, temporal)


def worker(args: Namespace) -> int:
    temporal = _temporal(args)
    settings = Settings(pool=args.pool or Settings().pool, drain_seconds=args.drain or 0)
    work = _work(_agent(args), temporal, settings, args)
    allow_many_connections()
    if find_spec("uvloop"):
        import uvloop

        uvloop.run(work)
    else:
        asyncio.run(work)
    return 0


async def _work(agent: Agent[Any], temporal: Temporal, settings: Settings, args: Namespace) -> None:
    # A worker serves no requests. It has a `Service` so that it names agents and logs runs as the
    # servers do.
    service = Service(agent, lambda request: None, settings)
    runner, stop, loop = service.runner, asyncio.Event(), asyncio.get_running_loop()
    client = await temporal.connect()
    async with agent:
        await runner.store.ping()
        await runner.toolbox.open()
        if runner.model:
            await runner.model.prepare()
        if args.metrics_port is not None:
            _serve_metrics(service, args.host, args.metrics_port)
        log_to_stderr()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        print(f"Working on queue {temporal.queue} of {temporal.address}", flush=True)
        await Worker(runner, {service.plain_name: service.runner_named(service.plain_name)}).work(
            client, temporal.queue, stop, pool=settings.pool, drain_seconds=settings.drain_seconds
        )


def _serve_metrics(service: Service, host: str, port: int) -> None:
    try:
        if not 0 <= port < 2**16:  # The resolver would wrap it round to another port.
            raise ValueError("a port is from 0 to 65535")
        server, _ = start_http_server(port, host, service.telemetry.registry)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Can't listen on {host}:{port}: {error}. Choose another --metrics-port or --host."
        ) from None
    print(f"Metrics on port {server.server_port} of {host}", flush=True)


def _agent(args: Namespace) -> Agent[Any]:
    agent = load_agent(args)
    if not isinstance(agent.runner.journal, PostgresStore):
        raise UsageError(
            "A cluster needs --journal postgresql://..., since its machines share every run, "
            "and a SQLite file belongs to one machine."
        )
    return agent


def _temporal(args: Namespace) -> Temporal:
    if not args.temporal:
        raise UsageError("A worker needs --temporal HOST:PORT, the same as its servers'.")
    if args.temporal_tls not in (None, "on", "off"):  # argparse checks flags, but not variables.
        raise UsageError(f"CALLSHEET_TEMPORAL_TLS is on or off, not {args.temporal_tls!r:.60}.")
    return Temporal(
        args.temporal,
        args.temporal_namespace,
        args.temporal_queue,
        args.temporal_tls and args.temporal_tls == "on",
        args.temporal_api_key,
        args.temporal_ca,
        args.temporal_cert,
        args.temporal_key,
    )
