"""A loaded model, shared by every Model, thread and event loop of this process.

llama.cpp runs in a child process. There it can't crash or stall the program, its threads and logs
are its own, and closing a connection stops any reply, which its in-process calls can't do.
"""

import asyncio
import atexit
import io
import json
import os
import subprocess
import sys
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

import aiohttp

from callsheet.errors import ModelError
from callsheet.jsontext import Json, encode_for_wire
from callsheet.models.chat_reply import read_error
from callsheet.models.faults import broken
from callsheet.models.local.markup import Markup

# OpenMP's threads spin for milliseconds by default, which on busy cores starves the ones at work.
_ENVIRONMENT = {"HF_HUB_DISABLE_TELEMETRY": "1", "GOMP_SPINCOUNT": "1000"}


class Engine:
    markup: Markup

    def __init__(self, source: str) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "callsheet.models.local.worker", source],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_ENVIRONMENT | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the program to handle
        )
        self.loaded: Future[None] = Future()
        self.loaded.set_running_or_notify_cancel()  # so that no waiter cancels it for the others
        self._queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._takes_tools: bool | None = None
        threading.Thread(target=self._greet, args=(source,), daemon=True).start()

    def _greet(self, source: str) -> None:
        assert self.process.stdout
        with self.process.stdout as pipe:
            line = pipe.readline()
        hello = json.loads(line) if line else {"error": self._death(source)}
        if "error" in hello:
            self.stop()
            self.loaded.set_exception(ModelError(" ".join(hello["error"].split())))
        else:
            self._address, self._key = hello["address"], hello["key"]
            self.markup = Markup(hello["tokens"])
            self.loaded.set_result(None)

    def _death(self, source: str) -> str:
        return (
            f"The process that was loading {source} ended with status {self.process.wait()}."
            " The model may not fit in memory, or the processor may lack AVX2."
        )

    def stop(self) -> None:
        assert self.process.stdin
        with suppress(OSError, ValueError), self.process.stdin as pipe:
            if self.process.poll() is None:  # never so in a fork, which doesn't own the process
                pipe.write(b"\n")  # Closing is not enough while a fork holds the pipe too.
        self.process.wait()

    async def takes_tools(self) -> bool:
        """Whether the chat template shows tools to the model. Some drop them silently."""
        if self._takes_tools is None:
            async with self.request("/props") as response:
                self._takes_tools = (await response.json())["chat_template_caps"]["supports_tools"]
        return bool(self._takes_tools)

    def turn(self) -> asyncio.Lock:
        """The queue of this event loop. The server takes the loops' requests one at a time."""
        return self._queues.setdefault(asyncio.get_running_loop(), asyncio.Lock())

    @asynccontextmanager
    async def request(
        self, path: str, body: Json | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        socket = self._address.partition("unix://")[2]
        method, data = ("POST", io.BytesIO(encode_for_wire(body))) if body else ("GET", None)
        try:
            async with (
                aiohttp.ClientSession(
                    "http://model" if socket else self._address,
                    connector=aiohttp.UnixConnector(socket) if socket else None,
                    headers={"Authorization": f"Bearer {self._key}"},
                    timeout=aiohttp.ClientTimeout(),  # the run has the deadline
                ) as session,
                session.request(method, path, data=data) as response,
            ):
                if not response.ok:
                    raise _refusal(response.status, await response.read())
                yield response
        except aiohttp.ClientError as error:
            raise broken(f"The local model's process stopped answering: {error}") from error


def _refusal(status: int, body: bytes) -> ModelError:
    error = read_error(status, body)
    if error.kind == "context":
        error.args = (f"{error}. Send less, or raise CALLSHEET_LOCAL_CONTEXT.",)
    return error


_engines: dict[str, Engine] = {}
_lock = threading.Lock()


async def engine_for(source: str) -> Engine:
    """The engine of a resolved name, started again if it has died or had failed to load."""
    with _lock:
        engine = _engines.get(source)
        if engine is None or engine.process.poll() is not None:
            engine = _engines[source] = Engine(source)
    await asyncio.wrap_future(engine.loaded)
    return engine


@atexit.register
def stop_all() -> None:
    while _engines:
        _engines.popitem()[1].stop()
