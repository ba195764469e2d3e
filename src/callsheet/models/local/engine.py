"""A loaded model, shared by every Model, thread and event loop of this process.

llama.cpp runs in a child process. There it can't crash or stall the program, its threads and logs
are its own, and closing a connection stops any reply, which its in-process calls can't do.
"""

import asyncio
import atexit
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

import aiohttp

from callsheet.errors import ModelError
from callsheet.jsontext import Json, encode_for_wire
from callsheet.models.faults import broken, read_error
from callsheet.models.local.markup import Markup

# OpenMP's threads spin for milliseconds by default, which on busy cores starves the ones at work.
_ENVIRONMENT = {"HF_HUB_DISABLE_TELEMETRY": "1", "GOMP_SPINCOUNT": "1000"}
_DIED = (
    "The process that was loading {} ended with status {}. The file may be damaged, the model may"
    " not fit in memory, or the processor may lack AVX2."
)
# Our path goes last, so that a program's own secrets.py or json.py shadows nothing there.
_START = (
    "import sys; sys.path += sys.argv[3:];"
    "from callsheet.models.local.child import main; main(*sys.argv[1:3])"
)


class Engine:
    markup: Markup

    def __init__(self, source: str) -> None:
        self.private = tempfile.mkdtemp(prefix="callsheet-")  # which only this user may enter
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, source, self.private, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_ENVIRONMENT | os.environ,
            start_new_session=True,  # Ctrl-C is for the program to handle.
        )
        self.failure: Future[str | None] = Future()  # None once the model is loaded
        self.failure.set_running_or_notify_cancel()  # so that no waiter cancels it for the others
        self._queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._facts: Json = {}
        threading.Thread(target=self._greet, args=(source,), daemon=True).start()

    def _greet(self, source: str) -> None:
        assert self.process.stdout
        with self.process.stdout as pipe:
            line = pipe.readline()
        hello = json.loads(line) if line else {"error": _DIED.format(source, self.process.wait())}
        if "error" in hello:
            self.stop()
        else:
            self._address, self._key = hello["address"], hello["key"]
            self.markup = Markup(hello["tokens"])
        self.failure.set_result(hello.get("error"))

    def stop(self) -> None:
        self.process.kill()  # It holds nothing that needs saving.
        self.process.wait()
        assert self.process.stdin
        self.process.stdin.close()
        shutil.rmtree(self.private, ignore_errors=True)

    async def facts(self) -> Json:
        """What llama.cpp says of the model, such as its chat template and what that can show."""
        if not self._facts:
            async with self.request("/props") as response:
                self._facts = await response.json()
        return self._facts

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
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_engines.clear)  # They are the parent's to use and stop.


async def engine_for(source: str) -> Engine:
    """The engine of a resolved name, started again if it has died or had failed to load."""
    with _lock:
        engine = _engines.get(source)
        if engine is None or engine.process.poll() is not None:
            if engine:
                engine.stop()
            engine = _engines[source] = Engine(source)
    if failure := await asyncio.wrap_future(engine.failure):
        raise ModelError(" ".join(failure.split()))
    return engine


@atexit.register
def stop_all() -> None:
    while _engines:
        _engines.popitem()[1].stop()
