"""The `headers` option: where credentials come from, and keeping them from the model."""

import logging
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping

from callsheet.context import Context
from callsheet.errors import ToolError
from callsheet.files import File
from callsheet.headers import checked_headers, hide, spellings
from callsheet.tools.functions import is_async
from callsheet.tools.threads import call_anywhere

HeaderMap = Mapping[str, str]
Headers = HeaderMap | Callable[[Context], HeaderMap | Awaitable[HeaderMap]]

SECRET_NAME = re.compile(r"auth|key|token|secret|pass|pwd|cookie|session|signature|cred", re.I)
SECRET_SETTING = re.compile(r"(auth(orization)?|key|token|secret|pass(word)?|sig|_pat)s?$", re.I)
# Results are full of these headers' values, and hiding them would spoil the data.
_PUBLIC_NAME = re.compile(
    r"accept|content-|user|version|tenant|org|region|lang|env|project|source|[-_]id$", re.I
)
log = logging.getLogger("callsheet")


class Credentials:
    """Fixed headers, or a function that gives each call its own."""

    def __init__(self, headers: Headers | None) -> None:
        self._function = headers if callable(headers) else None
        self._fixed = {} if headers is None or callable(headers) else checked_headers(headers)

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
        """The headers for listing tools. There is no run then, so a function may give none."""
        try:
            return await self._ask(Context(deps=None))
        except Exception:
            return {}

    async def _ask(self, ctx: Context) -> dict[str, str]:
        if self._function is None:
            return self._fixed
        awaits = is_async(self._function)
        return checked_headers(await call_anywhere(self._function, awaits, [ctx], {}))


def secrets_in(headers: HeaderMap, settings: Iterable[tuple[str, str]]) -> list[str]:
    """Each spelling of each credential that a service might echo, longest first.

    A header is secret unless its name says otherwise; a setting only if its name says so.
    """
    values = [v for n, v in headers.items() if SECRET_NAME.search(n) or not _PUBLIC_NAME.search(n)]
    values += [value for name, value in settings if SECRET_SETTING.search(name)]
    return spellings(values)


def without_secrets(file: File, secrets: list[str]) -> File:
    """The file, with any credential that its text echoes hidden."""
    if file.text is None or (text := hide(file.text, secrets)) == file.text:
        return file
    return File.from_bytes(text.encode(), file.media_type.partition(";")[0], file.name)
