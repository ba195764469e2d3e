"""A TCP relay between the browser and the test's own server, which can spoil chosen requests."""

import asyncio
import re
import threading
from contextlib import suppress

REQUEST_LINE = re.compile(rb"(GET|POST|DELETE) \S+ HTTP/1\.1\r\n")


class Relay:
    """A fault takes a pattern for request lines, like "POST .*/resume". It lasts until `mend`.

    They last because a browser repeats a request by itself if a reused connection breaks.
    """

    def __init__(self, port):
        self.seen = []  # every request line so far
        self._port, self._faults, self._connections = port, {}, set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        starting = asyncio.start_server(self._serve, "127.0.0.1", 0)
        self._server = asyncio.run_coroutine_threadsafe(starting, self._loop).result()
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def refuse(self, pattern):
        """The connection breaks before the server has the request."""
        self._faults[pattern] = "refuse"

    def lose_answer(self, pattern):
        """The connection breaks once the server has answered."""
        self._faults[pattern] = "lose answer"

    def delay(self, pattern):
        """The request reaches the server only after `mend`, even if the browser has given it up."""
        self._faults[pattern] = "delay"

    def mend(self, pattern=None):
        """End one fault, or all."""
        for one in [pattern] if pattern else list(self._faults):
            del self._faults[one]

    def cut(self):
        """Break every connection that is open."""
        for connection in list(self._connections):
            self._loop.call_soon_threadsafe(connection.close)

    def stall(self, pattern):
        """Open connections whose last request matches stay open, and carry nothing from now on."""
        for connection in list(self._connections):
            connection.stalled |= bool(re.match(pattern, connection.line))

    def count(self, pattern):
        return sum(bool(re.match(pattern, line)) for line in self.seen)

    def stop(self):
        async def close():
            self._server.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _fault_of(self, line):
        faults = list(self._faults.items())
        return next((fault for pattern, fault in faults if re.match(pattern, line)), None)

    async def _serve(self, from_browser, to_browser):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        connection = _Connection(to_browser, to_server)
        self._connections.add(connection)
        answers = asyncio.create_task(self._pass_answers(connection, from_server))
        try:
            with suppress(ConnectionError, asyncio.CancelledError):
                await self._pass_requests(connection, from_browser)
        finally:
            answers.cancel()
            connection.close()
            self._connections.discard(connection)

    async def _pass_requests(self, connection, reader):
        while data := await reader.read(2**16):
            if start := REQUEST_LINE.match(data):
                connection.line = start[0].decode().removesuffix(" HTTP/1.1\r\n")
                connection.fault = self._fault_of(connection.line)
                self.seen.append(connection.line)
            if connection.fault == "refuse":
                return
            while self._fault_of(connection.line) == connection.fault == "delay":
                await asyncio.sleep(0.01)
            if not connection.stalled:
                connection.to_server.write(data)
        if connection.fault == "delay":
            await asyncio.sleep(0.5)  # The server hears of the hang-up well after the request.

    async def _pass_answers(self, connection, reader):
        with suppress(ConnectionError):
            while (data := await reader.read(2**16)) and connection.fault != "lose answer":
                if not connection.stalled and not connection.to_browser.is_closing():
                    connection.to_browser.write(data)
        if not connection.stalled:
            connection.close()


class _Connection:
    def __init__(self, to_browser, to_server):
        self.to_browser, self.to_server = to_browser, to_server
        self.line, self.fault, self.stalled = "", None, False

    def close(self):
        self.to_browser.close()
        self.to_server.close()
