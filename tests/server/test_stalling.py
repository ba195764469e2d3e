"""A client that never finishes its request is dropped, and one that waits for its answer is not."""

import asyncio
from contextlib import suppress

import pytest
import uvicorn
from starlette.responses import Response

from callsheet.server import connection

LIMIT = 0.2
HEAD = b"POST / HTTP/1.1\r\nHost: here\r\n"
WHOLE = HEAD + b"\r\n"


async def app(scope, receive, send):
    await asyncio.sleep(LIMIT * 3 if scope["path"] == "/slow" else 0)
    await Response("answered")(scope, receive, send)


@pytest.fixture
async def client(monkeypatch):
    monkeypatch.setattr(connection, "HEAD_SECONDS", LIMIT)
    monkeypatch.setattr(connection, "BODY_SECONDS", LIMIT)
    options = {"lifespan": "off", "log_config": None, "timeout_keep_alive": 75}
    server = uvicorn.Server(
        uvicorn.Config(app, port=0, http=connection.BoundedConnection, **options)
    )
    serving = asyncio.create_task(server.serve())
    while not server.started:
        await asyncio.sleep(0.01)
    reader, writer = await asyncio.open_connection(*server.servers[0].sockets[0].getsockname())
    yield reader, writer
    writer.close()
    server.should_exit = True
    await serving


@pytest.mark.parametrize(
    "pieces",
    [
        pytest.param([], id="silent"),
        pytest.param([HEAD], id="half a head"),
        pytest.param([HEAD, *[b"A: b\r\n"] * 1000], id="a trickled head"),
        pytest.param([WHOLE, HEAD], id="half of a second head"),
        pytest.param([WHOLE, b"\r\n"], id="a blank line after an answer"),
        pytest.param(
            [HEAD + b"Content-Length: 5000\r\n\r\n", *[b"x"] * 1000], id="a trickled body"
        ),
        pytest.param([HEAD + b"Content-Length: 1\r\n\r\n", b"x"], id="a body after its answer"),
    ],
)
async def test_a_stalled_client_is_dropped(client, pieces):
    reader, writer = client
    dropped = asyncio.create_task(reader.read())
    async with asyncio.timeout(10):
        for piece in pieces:
            if not dropped.done():
                writer.write(piece)
                await asyncio.sleep(0.05)
        with suppress(ConnectionError):
            await dropped
    assert dropped.done()


async def test_a_slow_answer_and_an_idle_connection_are_left_alone(client):
    reader, writer = client
    writer.write(WHOLE)
    await reader.readuntil(b"answered")
    await asyncio.sleep(LIMIT * 2)
    writer.write(WHOLE.replace(b" / ", b" /slow "))
    await asyncio.sleep(0.05)
    writer.write(b"\r\n")  # Some clients end a request with one more line.
    assert b"200 OK" in await reader.readuntil(b"answered")
