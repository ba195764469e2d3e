"""Runs the service on uvicorn, in one process or several that share a socket and a journal."""

import asyncio
import gc
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any, Unpack
from urllib.parse import urlsplit

import uvicorn
from uvicorn.supervisors import Multiprocess

from callsheet.agent import Agent
from callsheet.errors import ModelError, UsageError
from callsheet.proxy import proxy_for
from callsheet.server import telemetry
from callsheet.server.app import App, create_app
from callsheet.server.connection import BoundedConnection
from callsheet.server.keys import OWN_KEY_FILE, Keys, Where, own_key
from callsheet.server.logs import log_to_stderr
from callsheet.server.problems import log
from callsheet.server.service import Service, default_journal
from callsheet.server.settings import Options, Settings

Extra = Callable[[Agent[Any]], AbstractAsyncContextManager[object]]
LAST_WRITE_SECONDS = 35  # After the drain, a write that has started may use up its timeout.


def serve(
    load: Callable[[], Agent[Any]],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    keys: Where = None,
    lifespan_extra: Extra | None = None,
    **options: Unpack[Options],
) -> None:
    """Serve until SIGTERM or Ctrl+C. Each worker calls `load`, so with several it must pickle."""
    settings = Settings(**options)
    if workers < 1:
        raise UsageError(f"workers must be at least 1, not {workers}.")
    with _listen(host, port) as listener:
        made_key = None if Keys(keys).configured else own_key()
        worker = _Worker(load, keys, made_key, lifespan_extra, options, _url_of(listener))
        agent = worker.agent()
        if workers > 1 and getattr(agent.runner.store, "name", "") == ":memory:":
            raise UsageError("Workers can't share a journal in memory. Give it a file.")
        asyncio.run(_check(agent, keep_open=workers == 1))
        if settings.webhook:
            _prepare_webhook(settings.webhook)
        log_to_stderr()
        allow_many_connections()
        config = uvicorn.Config(
            worker.app if workers > 1 else partial(worker.app, agent),
            factory=True,
            workers=workers,
            lifespan="on",
            http=BoundedConnection,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            # This is longer than a proxy's timeout, so a proxy never reuses a closed connection.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=int(settings.drain_seconds) + LAST_WRITE_SECONDS,
            timeout_worker_healthcheck=30,
        )
        _announce(listener, made_key)
        _warn_of_keys(agent, made_key)
        if workers > 1:
            _run_many(config, listener)
        else:
            _run_one(config, listener)


@dataclass
class _Worker:
    """What a process needs to make its app."""

    load: Callable[[], Agent[Any]]
    keys: Where
    made_key: str | None
    extra: Extra | None
    options: Options
    url: str

    def agent(self) -> Agent[Any]:
        agent = self.load()
        return agent if agent.runner.journal else agent.replace(journal=default_journal())

    def app(self, agent: Agent[Any] | None = None) -> App:
        agent = agent or self.agent()
        log_to_stderr()
        app = create_app(agent, Keys(self.keys, self.made_key), **self.options)
        app.service.own_url = self.url
        if self.extra:
            app.lifespans.append(partial(self.extra, agent))
        app.lifespans.append(partial(_draining_on_signal, app.service))
        return app


async def _check(agent: Agent[Any], keep_open: bool) -> None:
    """Check the settings first, so that a bad one is one clear error and no worker's traceback."""
    runner = agent.runner
    if runner.model is None:
        raise UsageError("There is no model to serve. Give one, as in --model deepseek:NAME.")
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(agent)
        await runner.store.ping()
        await runner.toolbox.open()
        await runner.model.prepare()
        if keep_open:
            stack.pop_all()


@asynccontextmanager
async def _draining_on_signal(service: Service) -> AsyncIterator[None]:
    """Start to drain as soon as a signal comes.

    uvicorn ends the lifespan only after its requests, and those wait for the drain.
    """
    loop = asyncio.get_running_loop()

    def drain_too(theirs: Any, number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(service.drain)
        theirs(number, frame)

    if threading.current_thread() is threading.main_thread():
        # uvicorn restores the earlier handlers when it exits.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, partial(drain_too, signal.getsignal(number)))
    # A worker that outlived its parent would keep the port for ever.
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_stop_after, args=(parent,), daemon=True).start()
    gc.freeze()  # What is loaded by now stays, so the collector need not walk it again.
    gc.set_threshold(20_000)  # Most of a run's objects are then freed before the collector runs.
    yield


def _stop_after(parent: BaseProcess) -> None:
    parent.join()
    signal.raise_signal(signal.SIGTERM)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=4096)
    except (OSError, OverflowError) as error:
        why = str(getattr(error, "strerror", error)).partition(" (while")[0].rstrip(".")
        raise UsageError(
            f"Can't listen on {host}:{port}: {why}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def allow_many_connections() -> None:
    """Raise the limit on open files, which is often 1,024. Each run holds two sockets."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _prepare_webhook(url: str) -> None:
    """Check the webhook's secret and proxy first, and say where the receiver's secret is."""
    from callsheet.server.chores import webhook

    webhook.signing_key()
    proxy_for(urlsplit(url))
    if not os.environ.get("CALLSHEET_WEBHOOK_SECRET", "").strip():
        print(f"The webhook's secret is in {webhook.SECRET_FILE.absolute()}", flush=True)


def _announce(listener: socket.socket, made_key: str | None) -> None:
    print(f"Serving on {_url_of(listener)}", flush=True)
    if made_key and sys.stdout.isatty():
        print(f"Key: {made_key}  (kept in {OWN_KEY_FILE})", flush=True)
    elif made_key:  # Any other output is likely to be kept as a log, which many can read.
        print(f"The key is in {OWN_KEY_FILE.absolute()}", flush=True)


def _warn_of_keys(agent: Agent[Any], made_key: str | None) -> None:
    """Warn of keys that will not work. The server starts anyway, since it can still be of use."""
    if not made_key and OWN_KEY_FILE.exists() and not os.environ.get("CALLSHEET_API_KEY"):
        log.warning(
            "The key in %s is no longer accepted, since there are named keys. To keep it, set "
            "CALLSHEET_API_KEY to it. Delete the file to end this warning.",
            OWN_KEY_FILE,
        )
    model = agent.runner.model
    for one in (model, *model.fallback) if model else ():
        try:
            one.check()
        except (ModelError, UsageError) as error:
            log.warning("Every request to the model %s will fail. %s", one.name, error)


def _run_one(config: uvicorn.Config, listener: socket.socket) -> None:
    if threading.current_thread() is threading.main_thread():
        # uvicorn raises the signal again once it has drained, which would end us with a failure.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # uvicorn keeps a copy of the worker's end of each health check's pipe. While that copy is
        # open, a worker that dies during a check is not replaced until the check times out.
        for worker in self.processes:
            worker.child_conn.close()
        super().keep_subprocess_alive()


def _run_many(config: uvicorn.Config, listener: socket.socket) -> None:
    with tempfile.TemporaryDirectory(prefix="callsheet-metrics-") as folder:
        os.environ.setdefault(telemetry.SHARED, folder)
        supervisor = _Supervisor(config, [listener])
        supervisor.run()
    if any(one.exitcode == uvicorn.config.STARTUP_FAILURE for one in supervisor.processes):
        sys.exit(uvicorn.config.STARTUP_FAILURE)
