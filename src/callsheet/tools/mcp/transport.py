"""The SDK's transport for a server: stdio, Streamable HTTP, or the older HTTP with SSE."""

import asyncio
import os
import re
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from callsheet.headers import spellings
from callsheet.proxy import proxy_for
from callsheet.tools.mcp.config import Server
from callsheet.tools.mcp.surrogates import CODEC, Mender
from callsheet.tools.remote.source import MAX_RESPONSE_BYTES

# The SDK passes on only HOME, PATH and the like. These let a child reach the network too.
_INHERITED = re.compile(
    r"(https?|all|no)_proxy|ssl_cert_(file|dir)|node_extra_ca_certs|requests_ca_bundle|tmpdir"
    r"|lang|lc_all|tz|npm_config_registry|(uv|pip)_(default_)?index(_url)?",
    re.I,
)
_statuses: ContextVar[list[int]] = ContextVar("statuses")
_KEPT_TOKENS = 8  # A result may quote a token that has been renewed since.


@dataclass
class Identity:
    """What a connection signs its requests with, and the secrets that must not come back."""

    headers: dict[str, str]
    auth: httpx2.Auth | None
    fixed_secrets: list[str]
    _tokens: list[str] = field(default_factory=list)

    @property
    def secrets(self) -> list[str]:
        return spellings(self._tokens) + self.fixed_secrets

    async def note_token(self, request: httpx2.Request) -> None:
        """An auth object gets and renews tokens by itself, so they are learned as they are sent."""
        token = request.headers.get("authorization")
        if self.auth and token and token not in self._tokens:
            self._tokens = [token, *self._tokens][:_KEPT_TOKENS]


def note_statuses() -> list[int]:
    """A list that gets the HTTP status of each message that this task sends from now on.

    The SDK hides them, but it sends each message in the context of the task that made it.
    """
    statuses: list[int] = []
    _statuses.set(statuses)
    return statuses


@asynccontextmanager
async def transport(
    server: Server, identity: Identity, ended: asyncio.Event, outdated: threading.Event
) -> AsyncIterator[Any]:
    """Open the SDK's streams to a server, and watch what comes in.

    `ended` is set when the server hangs up, so that no later call is sent to a dead session.
    `outdated` is set when it announces a new list of tools. The SDK's own handler for that runs in
    another task, and might run only after the call that caused the change has returned.
    """
    async with AsyncExitStack() as stack:
        streams = _stdio(server) if server.command else await _http(server, identity, stack)
        incoming, outgoing = await stack.enter_async_context(streams)
        relayed, received = anyio.create_memory_object_stream[Any]()

        async def relay() -> None:
            with relayed:
                try:
                    async for message in incoming:
                        if _method_of(message) == "notifications/tools/list_changed":
                            outdated.set()
                        await relayed.send(message)
                finally:
                    ended.set()

        relaying = asyncio.create_task(relay())
        try:
            yield stack.enter_context(received), outgoing
        finally:
            relaying.cancel()
            await asyncio.gather(relaying, return_exceptions=True)


def _method_of(received: Any) -> str | None:
    """None for a response, and for the exception that stands for an unreadable message."""
    return getattr(getattr(received, "message", None), "method", None)


def _stdio(server: Server) -> Any:
    parameters = StdioServerParameters(
        command=os.path.expanduser(server.command),  # noqa: PTH111 (Path would drop a leading ./)
        args=server.args,
        env={k: v for k, v in os.environ.items() if _INHERITED.fullmatch(k)} | server.env,
        cwd=server.cwd or None,
        encoding=CODEC,
    )
    # In Jupyter, sys.stderr is not a file that a child can write to.
    return stdio_client(parameters, sys.__stderr__ or sys.stderr)


async def _http(server: Server, identity: Identity, stack: AsyncExitStack) -> Any:
    address = urlsplit(server.url)
    http = httpx2.AsyncClient(
        headers={"accept-encoding": "identity"} | identity.headers,
        auth=identity.auth,
        timeout=httpx2.Timeout(None, connect=10),
        transport=httpx2.AsyncHTTPTransport(
            proxy=proxy_for(address), limits=httpx2.Limits(max_connections=None)
        ),
        event_hooks={"request": [identity.note_token], "response": [_on_response]},
    )
    if server.type == "sse" or (not server.type and address.path.endswith("/sse")):
        return sse_client(
            server.url,
            httpx_client_factory=lambda headers=None, timeout=None, auth=None: http,
            max_sse_event_size=MAX_RESPONSE_BYTES,
        )
    return streamable_http_client(
        server.url,
        http_client=await stack.enter_async_context(http),
        max_sse_event_size=MAX_RESPONSE_BYTES,
        keep_open_on_network_error=True,
    )


async def _on_response(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        _statuses.get([]).append(response.status_code)
        response.stream = _Bounded(response.stream)
    if response.headers.get("content-encoding", "identity") == "identity":
        response.stream = _Mended(response.stream)


class _Filter(httpx2.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Bounded(_Filter):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            _check_size(size := size + len(chunk))
            yield chunk


class _Mended(_Filter):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        mender = Mender()
        async for chunk in self._stream:
            yield mender.decode(chunk).encode()
            _check_size(len(mender.pending))
        yield mender.decode(b"", final=True).encode()


def _check_size(size: int) -> None:
    if size > MAX_RESPONSE_BYTES:
        raise httpx2.ReadError(f"The response is over {MAX_RESPONSE_BYTES >> 20} MB")
