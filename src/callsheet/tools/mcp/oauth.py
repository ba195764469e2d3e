"""Signing in to MCP servers. The SDK's classes get, store and renew the tokens.

What is left for callsheet is to keep each login's session and list of tools apart from the others.
"""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Hashable
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.oauth import BearerAuth, BrowserAuth, FileOAuthStore, UserAuth

from callsheet.context import Context
from callsheet.errors import UsageError
from callsheet.tools.functions import is_async
from callsheet.tools.mcp.config import Server
from callsheet.tools.source import Source
from callsheet.tools.threads import call_anywhere

AuthFunction = Callable[[Context[Any]], httpx2.Auth | Awaitable[httpx2.Auth | None] | None]

MAX_LOGINS = 256
_WANTED = "an auth object of the MCP SDK, such as BearerAuth(token)"
log = logging.getLogger("callsheet")


def browser_login(folder: Path) -> BrowserAuth:
    """The login of the command line. Only the user can read the file that holds its tokens."""
    return BrowserAuth("callsheet", store=FileOAuthStore(folder, encryption_key=None))


def check_auth(label: str, auth: object, server: Server | None) -> None:
    """`server` is None for a config. Only `BrowserAuth` keeps several servers' tokens apart."""
    if not (isinstance(auth, httpx2.Auth) or callable(auth)):
        raise UsageError(f"{label}: auth takes {_WANTED}, or a function that gives one.")
    if not (server.url if server else isinstance(auth, BrowserAuth)):
        raise UsageError(
            f"{label}: a login is for one server's URL. Only BrowserAuth also serves a config."
        )


class Logins:
    """The sources of one server, one for each caller and login that an auth function has given."""

    def __init__(
        self, label: str, auth: AuthFunction, make: Callable[[httpx2.Auth], Source]
    ) -> None:
        self._label, self._auth, self._make = label, auth, make
        self._sources: dict[Hashable, Source] = {}  # in order of last use
        self._lock = threading.Lock()

    async def source_for(self, ctx: Context[Any]) -> Source | None:
        if (auth := await self._ask(ctx)) is None:
            return None
        key = (ctx.caller, _login_of(auth))
        with self._lock:
            source = self._sources.pop(key) if key in self._sources else self._make(auth)
            self._sources[key] = source
            if len(self._sources) > MAX_LOGINS:
                # Its session closes once no run refers to it.
                del self._sources[next(iter(self._sources))]
        return source

    async def close(self) -> None:
        await asyncio.gather(*(source.close() for source in list(self._sources.values())))

    async def _ask(self, ctx: Context[Any]) -> httpx2.Auth | None:
        try:
            auth = await call_anywhere(self._auth, is_async(self._auth), [ctx], {})
        except UsageError:
            raise
        except Exception:
            log.exception("The auth function failed.")
            raise UsageError(f"{self._label}: the auth function failed, as the log says.") from None
        if auth is not None and not isinstance(auth, httpx2.Auth):
            raise UsageError(
                f"{self._label}: the auth function must give {_WANTED}, or None. "
                f"It gave a {type(auth).__name__}."
            )
        return auth


def _login_of(auth: httpx2.Auth) -> Hashable:
    """Equal for two auth objects only if they are sure to send the same person's token.

    A function usually makes a new object each time, and that should not cost a new session. If the
    SDK renames the attributes read here, each object counts as another login, which is still safe.
    The source that is stored under an `id` keeps that object alive.
    """
    if type(auth) is UserAuth:
        return id(getattr(auth, "_config", auth)), auth.server_url, auth.user_id, auth.account
    if type(auth) is BearerAuth and isinstance(token := getattr(auth, "_token", None), str):
        return token
    return id(auth)
