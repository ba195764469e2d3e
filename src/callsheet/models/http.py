"""One request to a provider and its reply, and the words for what went wrong on the way."""

import asyncio
import io
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from urllib.parse import SplitResult

import aiohttp
from yarl import URL

from callsheet import pool
from callsheet.errors import ModelError
from callsheet.events import Sink
from callsheet.headers import hide, spellings
from callsheet.jsontext import Json, encode_for_wire
from callsheet.messages import Reply, Request
from callsheet.models import address
from callsheet.models.billing import waste
from callsheet.models.faults import broken, retold
from callsheet.models.protocols import protocol_named
from callsheet.models.protocols.base import Protocol, Target
from callsheet.models.receiving import read_up_to, receive
from callsheet.proxy import proxy_for

ERROR_BYTES = 2**16


class Endpoint:
    """A model's server. All that its requests share is worked out here, once."""

    def __init__(
        self,
        target: Target,
        base_url: SplitResult | None,
        api_key: str | None,
        headers: Mapping[str, str],
        extra: Json,
        wait: float,
        stall: float,
    ) -> None:
        """`wait` is the seconds until a reply or its first event, and `stall` between events."""
        self._wait, self._stall = wait, stall
        vendor = target.vendor
        base = address.base_of(vendor, base_url)
        signed = any("auth" in name or "key" in name for name in headers)
        key = address.key_for(vendor, base, not signed) if api_key is None else api_key.strip()
        if key and not (key.isascii() and key.isprintable()):
            raise ModelError("The key holds a character that no key has. Copy it again.", "auth")
        self._protocol: Protocol = protocol_named(vendor.protocol)
        self._urls = [_url(base, self._protocol.path(target, stream)) for stream in (False, True)]
        given = {"Content-Type": "application/json", **self._protocol.headers(target, key or None)}
        self._headers = {name.title(): value for name, value in (*given.items(), *headers.items())}
        self._proxy = proxy_for(base)
        self._extra = extra
        self._origin = address.origin(base)
        self._secrets = spellings(filter(None, (key, self._proxy, base.query, *headers.values())))
        variables = " or ".join(vendor.key_variables)
        self._key_advice = "Check the key." if api_key else f"Check {variables}."
        if not key:
            self._key_advice = (
                f"No key was sent, since {variables} goes only to the vendor's own address. "
                f"Pass api_key=, or set the key and {vendor.url_variable or 'no base URL'}."
            )

    async def send(self, request: Request, target: Target, sink: Sink | None) -> Reply:
        data = self._encoded(request, target, sink is not None)
        try:
            with await pool.current() as session:
                async with asyncio.timeout(self._wait) as limit:
                    response = await session.post(
                        self._urls[sink is not None],
                        data=data if len(data) < 2**20 else io.BytesIO(data),
                        headers=self._headers,
                        proxy=self._proxy,
                        allow_redirects=False,
                    )
                    try:
                        if response.status >= 300:
                            raise await self._refusal(response)
                        return await self._read(response, target, sink, limit)
                    finally:
                        response.release()  # It closes the socket unless the body was read through.
        except ModelError as error:
            failure = error
        except TimeoutError:
            message = f"{self._origin} did not answer in time, or its stream stalled."
            failure = ModelError(message, "timeout", retryable=True)
        except aiohttp.ClientHttpProxyError as error:
            message = f"The proxy answered {error.status} for {self._origin}."
            failure = ModelError(message, retryable=error.status >= 500)
        except aiohttp.ClientError as error:
            route = " through the proxy" if self._proxy else ""
            reason = getattr(error, "message", None) or error  # The whole error quotes the URL.
            final = isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL)
            message = f"The connection to {self._origin}{route} failed: {reason}"
            failure = ModelError(message, retryable=not final)
        except RecursionError:
            failure = broken("The reply is nested too deeply.")
        raise retold(failure, hide(str(failure), self._secrets))

    async def _read(
        self,
        response: aiohttp.ClientResponse,
        target: Target,
        sink: Sink | None,
        limit: asyncio.Timeout,
    ) -> Reply:
        reader = self._protocol.reader(sink, target)
        try:
            return await receive(response.content, reader, limit, self._stall)
        except (Exception, asyncio.CancelledError):
            waste(reader.usage())
            raise

    def _encoded(self, request: Request, target: Target, stream: bool) -> bytes:
        body = self._protocol.body(request, target, stream)
        return encode_for_wire(
            self._protocol.with_extra(body, self._extra) if self._extra else body
        )

    async def _refusal(self, response: aiohttp.ClientResponse) -> ModelError:
        status, body = response.status, b""
        if status < 400:
            to = response.headers.get("Location", "").partition("?")[0][:200]
            message = (
                f"{self._origin} redirects to {to!r}. Redirects aren't followed: fix base_url."
            )
            return ModelError(message, status=status)
        with suppress(aiohttp.ClientError):  # The status says enough.
            body = await read_up_to(b"", response.content, ERROR_BYTES)
        error = self._protocol.error(status, body[:ERROR_BYTES])
        if (seconds := _retry_after(response.headers)) is not None:
            error.retry_after = seconds
        if (verdict := response.headers.get("x-should-retry")) in ("true", "false"):
            error.retryable = verdict == "true" and error.kind != "refused"
        if error.kind == "auth":
            return retold(error, f"{error} ({self._key_advice})")
        if status == 404:
            where = self._origin + response.url.path
            return retold(error, f"{error} (Check the model's name, and that {where} is right.)")
        return error


def _url(base: SplitResult, path: str) -> URL:
    path, _, query = path.partition("?")
    query = "&".join(filter(None, (base.query, query)))
    return URL(base._replace(path=base.path + path, query=query).geturl())


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name]) * unit) >= 0:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
