"""One request to a provider and its reply, and the words for what went wrong on the way."""

import io
import time
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING
from urllib.parse import SplitResult

import aiohttp

from callsheet import pool
from callsheet.alarms import TimeLimit
from callsheet.errors import ModelError
from callsheet.events import Sink
from callsheet.headers import hide
from callsheet.jsontext import Json, encode_for_wire
from callsheet.messages import Reply, Request, has_files
from callsheet.models.access import Access, Ticket
from callsheet.models.billing import broke_off
from callsheet.models.faults import broken, retold
from callsheet.models.protocols import protocol_named
from callsheet.models.protocols.base import Protocol, Target
from callsheet.models.receiving import read_up_to, receive

if TYPE_CHECKING:
    from callsheet.models.attachments import SplicedBody
    from callsheet.models.credentials import KeyFunction

ERROR_BYTES = 2**16


class Endpoint:
    """A model's server. All that its requests share is worked out here, once."""

    def __init__(
        self,
        target: Target,
        base_url: SplitResult | None,
        api_key: "str | KeyFunction | None",
        headers: Mapping[str, str],
        extra: Json,
        wait: float,
        stall: float,
    ) -> None:
        """`wait` is the seconds until a reply or its first event, and `stall` between events."""
        self._wait, self._stall = wait, stall
        self._protocol: Protocol = protocol_named(target.vendor.protocol)
        self._access = Access(self._protocol, target, base_url, api_key, headers)
        self._origin, self._proxy = self._access.origin, self._access.proxy
        self._extra = extra

    def send(self, request: Request, target: Target, sink: Sink | None) -> Awaitable[Reply]:
        data: bytes | SplicedBody
        if has_files(request.messages):
            from callsheet.models.attachments import Splice

            splice = Splice(request)
            data = splice.into(self._encoded(splice.request, target, sink is not None))
        else:
            data = self._encoded(request, target, sink is not None)
        if self._access.changing is None and (ticket := self._access.ticket):
            return self._post(data, ticket, target, sink)
        return self._post_renewing(data, target, sink)

    async def _post_renewing(
        self, data: "bytes | SplicedBody", target: Target, sink: Sink | None
    ) -> Reply:
        """Post with a credential that may change, and once more if a refused one can be renewed."""
        access = self._access
        ticket = await access.current()
        try:
            return await self._post(data, ticket, target, sink)
        except ModelError as error:
            changing = access.changing
            if not (error.status == 401 and changing and changing.refused(ticket.credential)):
                raise
        return await self._post(data, await access.current(), target, sink)

    async def _post(
        self, data: "bytes | SplicedBody", ticket: Ticket, target: Target, sink: Sink | None
    ) -> Reply:
        body: object = data
        headers: Mapping[str, str] = ticket.headers
        if not isinstance(data, bytes):  # Without a length it is chunked, which some refuse.
            headers = {**headers, "Content-Length": str(len(data))}
        elif len(data) >= 2**20:
            body = io.BytesIO(data)
        try:
            ours = await pool.current()
            with ours as session, TimeLimit(self._wait, ours.alarms) as limit:
                response = await session.post(
                    ticket.urls[sink is not None],
                    data=body,
                    headers=headers,
                    proxy=self._proxy,
                    allow_redirects=False,
                )
                try:
                    if response.status >= 300:
                        raise await self._refusal(response)
                    reader = self._protocol.reader(sink, target)
                    return await receive(response.content, reader, limit, self._stall)
                finally:
                    if response.connection:  # The body was not read through, so the socket closes.
                        response.release()
        except ModelError as error:
            failure = error
        except TimeoutError as error:
            if not isinstance(error, aiohttp.ConnectionTimeoutError):
                broke_off(0)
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
        raise retold(failure, hide(str(failure), ticket.secrets))

    def _encoded(self, request: Request, target: Target, stream: bool) -> bytes:
        body = target.with_reasoning(self._protocol.body(request, target, stream))
        return encode_for_wire(
            self._protocol.with_extra(body, self._extra, target) if self._extra else body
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
            return retold(error, f"{error} ({self._access.advice})")
        if status == 404:
            where = self._origin + response.url.path
            return retold(error, f"{error} (Check the model's name, and that {where} is right.)")
        return error


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name]) * unit) >= 0:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
