"""A response of server-sent events.

Frames that are ready together go out in one write. While the client doesn't read, no more are
made, and the run's inbox merges what piles up.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import partial

from starlette.types import Receive, Scope, Send

from callsheet.jsontext import Json, encode_for_wire
from callsheet.server.problems import Problem, of_error
from callsheet.server.request import Visit

BATCH_BYTES = 32_768
STALL_SECONDS = 60  # A client that takes nothing for so long counts as gone.
HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),  # for nginx
]


def data_frame(value: Json) -> bytes:
    return b"data: %s\n\n" % encode_for_wire(value)


def error_frame(visit: Visit, problem: Problem) -> bytes:
    return data_frame({"error": problem.body(visit.note["request_id"])["error"]})


class EventStream:
    """The response that sends `frames`.

    If `frames` raises before anything was sent, that is an HTTP error. Later it is a last event,
    which a protocol may write in its own way with `failure`.
    """

    def __init__(
        self,
        visit: Visit,
        frames: AsyncIterator[bytes],
        headers: Sequence[tuple[bytes, bytes]] = (),
        failure: Callable[[Problem], bytes] | None = None,
    ) -> None:
        self._visit, self._frames, self._headers = visit, frames, [*HEADERS, *headers]
        self._failure = failure or partial(error_frame, visit)
        self._batch = bytearray()
        self._ready, self._taken = asyncio.Event(), asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._visit.listen()
        maker = asyncio.create_task(self._make())
        try:
            await self._send_all(send, maker)
        except TimeoutError:
            self._visit.note["error"] = "stalled"
        finally:
            maker.cancel()

    async def _send_all(self, send: Send, maker: asyncio.Task[Problem | None]) -> None:
        started = over = False
        while not over:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._visit.service.settings.keepalive_seconds):
                    await self._ready.wait()
            self._ready.clear()
            body, over = bytes(self._batch), maker.done()
            self._batch.clear()
            self._taken.set()
            if over and (problem := maker.result()):
                if not started and not body:
                    raise problem
                self._visit.note["error"] = problem.type
                body += self._failure(problem)
            if not started:
                await send({"type": "http.response.start", "status": 200, "headers": self._headers})
                started = True
            body = body or b": keep-alive\n\n"
            async with asyncio.timeout(STALL_SECONDS):
                await send({"type": "http.response.body", "body": body, "more_body": not over})

    async def _make(self) -> Problem | None:
        try:
            async for frame in self._frames:
                self._batch += frame
                self._ready.set()
                if len(self._batch) > BATCH_BYTES:
                    self._taken.clear()
                    await self._taken.wait()
        except Exception as error:
            return of_error(error)
        finally:
            self._ready.set()
        return None
