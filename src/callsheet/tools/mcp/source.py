"""MCP servers as a source: their listings become tools, and are kept up to date."""

import asyncio
import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from callsheet.background import in_background
from callsheet.context import Context
from callsheet.errors import UsageError
from callsheet.headers import hide
from callsheet.jsontext import Json, encode
from callsheet.tools.mcp.config import Server, Target, configured, single
from callsheet.tools.mcp.content import content_of, unwrapped
from callsheet.tools.mcp.listing import Listing
from callsheet.tools.remote.source import Draft, Function, Offer, RemoteSource
from callsheet.tools.tool import Returns, Tool

if TYPE_CHECKING:
    from callsheet.tools.mcp.connection import Connection
    from callsheet.tools.mcp.oauth import Logins

_MAX_CONNECTIONS = 64
PATIENCE = 3  # seconds that a run waits for a new list; a slower one serves a later run


class MCPSource(RemoteSource):
    """`listed` holds each tool's entry as its server sent it, by its name before `prefix`."""

    def __init__(self, target: Target, trust: bool, auth: Any = None, **options: Any) -> None:
        self._server = single(target)
        self._config: Any = target
        label = repr(self._server) if self._server else "config"
        if not self._server and isinstance(target, str | Path):
            self._config, label = Path(target).expanduser().absolute(), str(target)
        self.listed: dict[str, Json] = {}
        self._trust = trust
        self._listings: list[Listing] = []
        self._unusable: list[tuple[str, str]] = []  # a config's faulty entries, with the reasons
        # Callers with different credentials never share a session. The dict is in order of last
        # use, so its first idle connection is the one to drop.
        self._connections: dict[tuple[Any, ...], Connection] = {}
        super().__init__(f"mcp({label!r})", **options)
        self._auth = auth
        self._logins: Logins | None = None
        if auth is not None:
            from callsheet.tools.mcp import oauth

            oauth.check_auth(self._label, auth, self._server)
            if callable(auth):
                self.personal = True
                make = partial(MCPSource, target, trust, **options)
                self._logins = oauth.Logins(self._label, auth, make)

    async def open(self) -> Sequence[Tool]:
        return () if self.personal else await super().open()

    async def open_for(self, ctx: Context) -> Sequence[Tool]:
        source = self._logins and await self._logins.source_for(ctx)
        return await source.open() if source else ()

    def outdates(self, tools: Sequence[Tool]) -> bool:
        return not self.personal and super().outdates(tools)

    async def close(self) -> None:
        async def close_all() -> None:
            for listing in self._listings:
                listing.stop()
            await asyncio.gather(*(connection.close() for connection in self._connections.values()))

        await in_background(close_all())
        if self._logins:
            await self._logins.close()

    def _may_have_changed(self) -> bool:
        return any(listing.is_new or listing.is_due for listing in self._listings)

    async def _has_changed(self, headers: dict[str, str]) -> bool:
        if asking := [self._ask(listing, headers) for listing in self._listings if listing.is_due]:
            await asyncio.wait(asking, timeout=PATIENCE)
        return any(listing.is_new for listing in self._listings)

    def _is_incomplete(self) -> bool:
        return any(listing.tools is None for listing in self._listings)

    async def _offers(self, headers: dict[str, str]) -> list[Offer]:
        if self._tools is None:
            await self._start(headers)
        self.skipped += self._unusable
        self.listed = {}
        # With several servers, every tool's name begins with its server's, even if no names clash.
        # So a name never passes to another server when one of them is down.
        marked = len(self._listings) + len(self._unusable) > 1
        return [offer for listing in self._listings for offer in self._offers_of(listing, marked)]

    async def _start(self, headers: dict[str, str]) -> None:
        """Read the config, and ask each of its servers for the first time."""
        one = self._server
        servers = {"": one} if one else await asyncio.to_thread(configured, self._config)
        remote = [
            server for server in servers.values() if isinstance(server, Server) and server.url
        ]
        if self._credentials and len(remote) != 1:
            raise UsageError(
                f"headers are for one server with a URL, and there are {len(remote)}. "
                'Give each server its own "headers" or "env" in a config.'
            )
        self._connections.clear()
        self._unusable = [(k, str(v)) for k, v in servers.items() if isinstance(v, UsageError)]
        self._listings = [Listing(k, v) for k, v in servers.items() if isinstance(v, Server)]
        if self._listings:
            await asyncio.wait([self._ask(listing, headers) for listing in self._listings])
        if one and self._listings[0].failure:
            raise UsageError(self._listings[0].failure)

    def _ask(self, listing: Listing, headers: dict[str, str]) -> asyncio.Task[None]:
        return listing.ask(self._connection(listing, headers))

    def _offers_of(self, listing: Listing, marked: bool) -> list[Offer]:
        from callsheet.tools.mcp.connection import is_named

        listing.is_new = False
        if listing.tools is None:
            self.skipped.append((listing.label, listing.failure))
            return []
        mark = re.sub(r"\W+", "_", listing.label) + "_" if marked else ""
        offers = []
        # A server that repeats its cursor may repeat a page too.
        for tool in {encode(tool): tool for tool in listing.tools}.values():
            if not is_named(tool):
                self.skipped.append((f"{mark}?", "A tool has no name."))
                continue
            if tool["name"] in listing.server.disabled_tools + listing.server.exclude_tools:
                continue
            self.listed.setdefault(mark + tool["name"], tool)
            hints = tool.get("annotations")
            hints = hints if self._trust and isinstance(hints, dict) else {}
            read = hints.get("readOnlyHint") is True
            call = self._function(listing, tool["name"], read)
            build = partial(_build, tool, listing, call)
            idempotent = hints.get("idempotentHint") is True
            offers.append(Offer(mark + tool["name"], tool["name"], build, read, idempotent))
        return offers

    def _connection(self, listing: Listing, headers: dict[str, str]) -> "Connection":
        from callsheet.tools.mcp.connection import Connection

        headers = headers if listing.server.url else {}
        key = (os.getpid(), listing.label, frozenset(headers.items()))
        connection = self._connections.pop(key, None)
        if connection is None:
            idle = [k for k, c in self._connections.items() if k[2] and not c.deadlines]
            if len(idle) >= _MAX_CONNECTIONS:
                del self._connections[idle[0]]  # It closes once nothing refers to it.
            connection = Connection(listing.server, headers, listing.outdated, self._auth)
        self._connections[key] = connection
        return connection

    def _function(self, listing: Listing, name: str, read: bool) -> Function:
        async def send(ctx: Context, arguments: Json, headers: dict[str, str]) -> Any:
            connection = self._connection(listing, headers)
            result = await connection.call(name, arguments, read, ctx)
            return content_of(result, connection.secrets)

        async def call(ctx: Context, /, **arguments: Any) -> Any:
            headers = await self._credentials.for_call(ctx) if listing.server.url else {}
            return await in_background(send(ctx, arguments, headers))

        return call


def _build(tool: Json, listing: Listing, call: Function) -> Draft:
    schema = tool.get("inputSchema") or {"properties": {}}
    if not isinstance(schema, dict):
        raise UsageError("Its inputSchema is not an object.")
    if tool["name"] not in listing.accepted:
        raise UsageError("Its schema has an x-mcp-header that the MCP specification forbids.")
    description = str(tool.get("description") or tool.get("title") or "")
    parameters = {"type": "object", **schema}
    description, address = hide(description, listing.secrets), listing.server.address
    return Draft(description, parameters, call, address, partial(_returns, tool))


def _returns(tool: Json) -> Returns:
    if not isinstance(schema := tool.get("outputSchema"), dict):
        return Returns([], {})
    inner = unwrapped(schema.get("properties"), otherwise=schema)
    return Returns([inner] if isinstance(inner, dict) else [], schema)
