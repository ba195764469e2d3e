"""Bounds what a client can hold before any key is checked: the size and the time of its request.

uvicorn has no limit on either. Its one timer runs between requests, and any byte stops it.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from callsheet.server import bodies

HEAD_BYTES = 500_000
HEAD_SECONDS = 30
BODY_SECONDS = bodies.BODY_SECONDS + 5  # A route that reads the body has answered 408 by then.


class BoundedConnection(HttpToolsProtocol):
    _head: int | None = None  # bytes so far, while the headers last
    _in_body = False
    _is_owed = True  # whether the connection is waiting for the client to send more
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._is_owed = True
        super().data_received(data)
        if self._head is not None:
            self._head += len(data)
            if self._head > HEAD_BYTES:
                self.send_400_response("The request's headers are too large.")
        if self._is_owed:  # A request that came in one piece needs no timer.
            self._start_clock()

    def on_message_begin(self) -> None:
        self._head, self._is_owed = 0, True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head, self._in_body = None, True
        self._stop_clock()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_body, self._is_owed = False, not self._is_answering()
        self._stop_clock()
        super().on_message_complete()

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _start_clock(self) -> None:
        """Set the deadline. More bytes don't move it, so trickling them gains nothing."""
        if self._deadline is None:
            seconds = BODY_SECONDS if self._in_body else HEAD_SECONDS
            self._deadline = self.loop.call_later(seconds, self._drop)

    def _stop_clock(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None

    def _drop(self) -> None:
        self._deadline = None
        if self._is_answering() and not self._in_body:  # The request before is still being served.
            self._start_clock()
        else:
            self.transport.close()
