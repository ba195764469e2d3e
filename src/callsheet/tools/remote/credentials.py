"""The `headers` option: where credentials come from, and keeping them from the model."""

import base64
import inspect
import json
import logging
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

from callsheet.context import Context
from callsheet.errors import ToolError, UsageError

HeaderMap = Mapping[str, str]
Headers = HeaderMap | Callable[[Context], HeaderMap | Awaitable[HeaderMap]]

SECRET_NAME = re.compile(r"auth|key|token|secret|pass|pwd|cookie|session|signature|cred", re.I)
_SECRET_SETTING = re.compile(r"(auth|key|token|secret|pass|password|sig|_pat)s?$", re.I)
# Results are full of these headers' values, and hiding them would spoil the data.
_PUBLIC_NAME = re.compile(
    r"accept|content-|user|version|tenant|org|region|lang|env|project|source|[-_]id$", re.I
)
_SHORTEST_SECRET = 6
log = logging.getLogger("callsheet")


def checked(headers: Any) -> dict[str, str]:
    """The headers under lower-case names. An error never shows a value."""
    if not isinstance(headers, Mapping):
        raise UsageError("headers must be a dict, or a function of the context that returns one.")
    for name, value in headers.items():
        if not isinstance(name, str) or not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise UsageError('headers: a name is not legal. Write {"Authorization": "Bearer ..."}.')
        if not isinstance(value, str) or not value.strip().isprintable():
            raise UsageError(f"headers: {name} must be one line of text. Is its variable set?")
    return {name.lower(): value.strip() for name, value in headers.items()}


class Credentials:
    """Fixed headers, or a function that gives each call its own."""

    def __init__(self, headers: Headers | None) -> None:
        self._function = headers if callable(headers) else None
        self._fixed = {} if headers is None or callable(headers) else checked(headers)

    def __bool__(self) -> bool:
        return bool(self._function or self._fixed)

    async def for_call(self, ctx: Context) -> dict[str, str]:
        try:
            return await self._ask(ctx)
        except ToolError:
            raise
        except Exception:
            log.exception("The headers function failed.")
            raise ToolError("Nothing was sent: the credentials could not be had.") from None

    async def for_listing(self) -> dict[str, str]:
        """Tools are listed outside any run, so a function that needs a run gives no headers."""
        try:
            return await self._ask(Context(deps=None))
        except Exception:
            return {}

    async def _ask(self, ctx: Context) -> dict[str, str]:
        if self._function is None:
            return self._fixed
        headers = self._function(ctx)
        return checked(await headers if inspect.isawaitable(headers) else headers)


def secrets_in(headers: HeaderMap, settings: HeaderMap) -> list[str]:
    """Each spelling of each credential that a service might echo, longest first.

    A header is secret unless its name says otherwise; a setting only if its name says so.
    """
    values = [v for n, v in headers.items() if SECRET_NAME.search(n) or not _PUBLIC_NAME.search(n)]
    values += [value for name, value in settings.items() if _SECRET_SETTING.search(name)]
    spellings = set()
    for part in (part for value in values for part in _parts(value)):
        if len(part) >= _SHORTEST_SECRET:
            escaped = json.dumps(part)[1:-1]
            spellings |= {part, escaped, escaped.replace("/", r"\/"), quote(part), quote_plus(part)}
    return sorted(spellings, key=len, reverse=True)


def _parts(value: str) -> Iterator[str]:
    yield value
    scheme, _, token = value.partition(" ")
    yield token
    yield from re.findall(r'=\s*"?([^;,"\s]+)', value)  # cookies, and `Token key="..."`
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            yield password or user


def hide(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[hidden]")
    return text
