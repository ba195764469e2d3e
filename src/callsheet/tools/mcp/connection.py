"""One server's connection: made when needed, checked when in doubt, and made again when lost.

A call is sent once. What can be known about a failure decides between ToolError (nothing
happened) and OutcomeUnknown. Everything here runs on the background loop.
"""

import asyncio
import math
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import httpx2
from mcp import Client, MCPError
from mcp.client.oauth import AuthorizationRequiredError, BrowserAuth, OAuthError
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND, CallToolResult, PingRequest, Result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from callsheet.context import Context
from callsheet.errors import ToolError, UsageError
from callsheet.headers import hide
from callsheet.jsontext import Json
from callsheet.tools.mcp.config import Server
from callsheet.tools.mcp.keepalive import KeepAlive
from callsheet.tools.mcp.transport import Identity, note_statuses, transport
from callsheet.tools.remote.credentials import secrets_in
from callsheet.tools.remote.source import MAX_TOOLS, OutcomeUnknown

START_SECONDS = 60  # `npx` and `uvx` may have to download the server first.
LOGIN_SECONDS = 300  # The SDK gives a person this long to sign in.
PROBE_SECONDS = 3
MIN_FRESH_SECONDS = 30  # Most servers give their list a `ttlMs` of 0.


@dataclass
class Session:
    client: Client = field(init=False)
    tools: list[Any] = field(default_factory=list)  # as the server sent them
    accepted: set[str] = field(default_factory=set)  # the names that the SDK will call
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    fresh_seconds: float = math.inf  # how long `tools` holds if no change is announced
    listening: asyncio.Task[None] | None = None

    @property
    def modern(self) -> bool:
        return self.client.protocol_version in MODERN_PROTOCOL_VERSIONS


class Connection:
    def __init__(
        self,
        server: Server,
        headers: dict[str, str],
        outdated: threading.Event,
        auth: httpx2.Auth | None = None,
    ) -> None:
        """`outdated` is set whenever the server's list of tools may have changed."""
        self._server = server
        self._outdated = outdated
        headers = server.headers | headers
        if "authorization" in server.headers:  # A config's entry that has a key keeps using it.
            auth = None
        self._identity = Identity(headers, auth, secrets_in(headers, server.settings()))
        self.deadlines: list[float] = []  # of the calls under way
        self._kept: KeepAlive[Session] | None = None
        self._in_doubt = False
        self._checking = asyncio.Lock()

    @property
    def secrets(self) -> list[str]:
        return self._identity.secrets

    async def close(self) -> None:
        if self._kept:
            await self._kept.close()

    async def session(self) -> Session:
        """A session that is thought to work. If none can be had, UsageError says why."""
        try:
            async with self._checking:
                if self._kept and self._kept.alive and not await self._works(self._kept):
                    await self._kept.close()
                if not (self._kept and self._kept.alive):
                    if self._kept:  # The server may have been upgraded since the last session.
                        self._outdated.set()
                    connecting = _connect(self._server, self._identity, self._outdated)
                    self._kept = KeepAlive(connecting, owner=self)
                self._in_doubt, kept = False, self._kept
            return await kept.value()
        except (UsageError, ConnectionAbortedError) as error:
            raise UsageError(hide(str(error), self.secrets)) from None

    async def listed(self) -> Session:
        """A session whose list of tools is up to date. If none can be had, UsageError says why."""
        session = await self.session()
        if self._outdated.is_set():
            self._outdated.clear()
            statuses = note_statuses()
            try:
                async with asyncio.timeout(START_SECONDS):
                    await _list_tools(session, self._outdated)
            except Exception as error:
                self._in_doubt = True
                raise UsageError(hide(_explain(error, statuses), self.secrets)) from None
        return session

    async def call(self, name: str, arguments: Json, read: bool, ctx: Context) -> CallToolResult:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            ctx.progress(hide(message or "", self.secrets), progress, total)

        try:
            session = await self.session()
        except UsageError as error:
            raise ToolError(f"Nothing was sent. {error}") from None
        if time.time() > ctx.deadline:
            raise ToolError("Nothing was sent. The server took too long to start.")
        statuses = note_statuses()
        self.deadlines.append(ctx.deadline)
        try:
            return await session.client.call_tool(name, arguments, progress_callback=progress)
        except asyncio.CancelledError:
            self._in_doubt = True
            raise
        except Exception as error:
            refused = (
                isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
                or (
                    isinstance(error, MCPError) and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND)
                )
                or (isinstance(error, OAuthError) and 200 not in statuses)
                or (bool(statuses) and 400 <= statuses[-1] < 500)
            ) and not (isinstance(error, ConnectionClosedError) and 200 in statuses)
            why = hide(_explain(error, statuses), self.secrets)
            raise (ToolError if read or refused else OutcomeUnknown)(why) from None
        finally:
            self.deadlines.remove(ctx.deadline)

    async def _works(self, kept: KeepAlive[Session]) -> bool:
        """Whether a session still works.

        The server is probed after a call has timed out. An older HTTP session is also probed before
        each use, since a restart of the server would have lost it.
        """
        session = await kept.value()
        if session.ended.is_set():
            return False
        # Replacing the session would break off its calls. That is accepted only for writes that
        # have timed out already, and are awaited just for their late results.
        if any(deadline > time.time() for deadline in self.deadlines):
            return True
        if not (self._in_doubt or self.deadlines or (self._server.url and not session.modern)):
            return True
        statuses = note_statuses()
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                if session.modern:
                    await session.client.session.send_discover(session.client.protocol_version)
                else:
                    await session.client.session.send_request(PingRequest(), Result)
        except (TimeoutError, ConnectionClosedError, OAuthError):
            return False
        except (MCPError, ValueError):  # Even a server that doesn't know the question has answered.
            return max(statuses, default=0) < 400
        return True


@asynccontextmanager
async def _connect(
    server: Server, identity: Identity, outdated: threading.Event
) -> AsyncIterator[Session]:
    session = Session()

    async def keep_listing(message: Any, send: Any) -> Any:
        """Keep each listed tool as it was sent, and give the SDK only what it needs of it.

        One malformed tool would otherwise make the SDK refuse the whole page.
        """
        result = await send(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        session.tools += result["tools"]
        shown = [_outline(tool, session.modern) for tool in result["tools"] if is_named(tool)]
        return {**result, "tools": shown}

    session.client = Client(
        transport(server, identity, session.ended, outdated),
        middleware=[keep_listing],
        validate_tool_results=False,
    )
    statuses = note_statuses()
    seconds = START_SECONDS + (LOGIN_SECONDS if isinstance(identity.auth, BrowserAuth) else 0)
    try:
        async with asyncio.timeout(seconds) as starting, session.client:
            await _list_tools(session, outdated)
            starting.reschedule(None)
            yield session
    except Exception as error:
        why = _explain(error, statuses)
        if 401 in statuses and not (identity.auth or identity.headers):
            why += " To sign in, pass --login on the command line, or auth= to mcp()."
        raise UsageError(f"{server!r} can't be used. {why}") from None
    finally:
        if session.listening:
            session.listening.cancel()


async def _list_tools(session: Session, outdated: threading.Event) -> None:
    announces = getattr(session.client.server_capabilities.tools, "list_changed", False)
    if session.modern and announces and (not session.listening or session.listening.done()):
        subscribed = asyncio.Event()
        session.listening = asyncio.create_task(_listen(session.client, subscribed, outdated))
        with suppress(TimeoutError):
            await asyncio.wait_for(subscribed.wait(), PROBE_SECONDS)
    session.tools, session.accepted = [], set()
    cursor = None
    seen: set[str | None] = set()
    while cursor not in seen:
        if max(len(seen), len(session.tools)) > MAX_TOOLS:
            raise UsageError(f"Its list goes on past {MAX_TOOLS:,} tools or pages.")
        seen.add(cursor)
        page = await session.client.list_tools(cursor=cursor)
        session.accepted |= {tool.name for tool in page.tools}
        cursor = page.next_cursor or None
        if session.modern:
            session.fresh_seconds = max(page.ttl_ms / 1000, MIN_FRESH_SECONDS)


async def _listen(client: Client, subscribed: asyncio.Event, outdated: threading.Event) -> None:
    """Subscribe to changes of the list of tools, which `transport` then notes.

    Since the protocol of 2026-07-28, a server announces them only to subscribers.
    """
    note_statuses()  # Keep this request's status out of the listing's.
    with suppress(Exception):  # Without a subscription, the list still expires by its `ttlMs`.
        try:
            async with client.listen(tools_list_changed=True) as changes:
                subscribed.set()
                async for _ in changes:
                    pass
        finally:
            if subscribed.is_set():  # The stream has ended, so a change could now go unheard.
                outdated.set()
            subscribed.set()


def is_named(tool: Any) -> bool:
    return isinstance(tool, dict) and isinstance(tool.get("name"), str) and bool(tool["name"])


def _outline(tool: Json, modern: bool) -> Json:
    """What the SDK needs of a tool.

    Since the protocol of 2026-07-28 that includes the schema, whose marked arguments the SDK copies
    into headers.
    """
    schema = tool.get("inputSchema")
    schema = {**schema, "type": "object"} if modern and isinstance(schema, dict) else {}
    schema.pop("$schema", None)
    return {"name": tool["name"], "inputSchema": schema or {"type": "object"}}


def _explain(error: BaseException, statuses: list[int]) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, httpx2.HTTPStatusError):  # Its message holds the whole URL.
        return f"HTTP {error.response.status_code}."
    if isinstance(error, AuthorizationRequiredError):
        return f"The user has to sign in to it. {error}."
    if isinstance(error, OAuthError):
        return f"Signing in failed. {error}."
    if isinstance(error, TimeoutError):
        return f"It did not answer in {START_SECONDS} s."
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}. Give a program on PATH, a URL or a .json file."
    if isinstance(error, ConnectionClosedError):
        return f"The connection failed: {error.__cause__ or 'the server exited or hung up'}."
    status = f"HTTP {statuses[-1]}: " if statuses and statuses[-1] >= 400 else ""
    return f"{status}{str(error) or type(error).__name__}"
