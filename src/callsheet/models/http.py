"""One request to a provider and its reply, within limits of size, depth and time."""

import asyncio
import io
import time
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from urllib.parse import SplitResult

import aiohttp
from yarl import URL

from callsheet import pool
from callsheet.errors import ModelError
from callsheet.events import ReasoningEvent, Sink, TextEvent
from callsheet.jsontext import Json, encode_for_wire
from callsheet.messages import Reply, Request
from callsheet.models import address
from callsheet.models.faults import broken, retold
from callsheet.models.protocols.base import Protocol, StreamReader, Target
from callsheet.models.protocols.sse import EventSplitter
from callsheet.models.vendors import protocol_named
from callsheet.proxy import proxy_for

REPLY_BYTES = 32 * 2**20
STREAM_BYTES = 256 * 2**20  # Each token comes in a few hundred bytes of framing.
ERROR_BYTES = 2**16
DEPTH = 128
LINGER_SECONDS = 0.25  # for the body's end after the stream's, which saves the connection
_BLANK = b" \t\r\n" + BOM_UTF8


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
        signed = any("auth" in name.lower() or "key" in name.lower() for name in headers)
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
        secrets = (key, self._proxy, base.query, *headers.values())
        words = {word for secret in secrets if secret for word in (secret, secret.split(" ")[-1])}
        self._secrets = sorted((word for word in words if len(word) > 5), key=len, reverse=True)
        variables = " or ".join(vendor.key_variables)
        self._key_advice = "Check the key." if api_key else f"Check {variables}."
        if not key:
            self._key_advice = (
                f"No key was sent, since {variables} goes only to the vendor's own address. "
                f"Pass api_key=, or set the key and {vendor.url_variable or 'no base URL'}."
            )

    async def send(self, request: Request, target: Target, sink: Sink | None) -> Reply:
        body = self._protocol.body(request, target, sink is not None)
        data = encode_for_wire(_overlaid(body, self._extra) if self._extra else body)
        connections = pool.current() or await pool.start()
        connections.busy += 1
        try:
            async with asyncio.timeout(self._wait) as limit:
                response = await connections.session.post(
                    self._urls[sink is not None],
                    data=data if len(data) < 2**20 else io.BytesIO(data),
                    headers=self._headers,
                    proxy=self._proxy,
                    allow_redirects=False,
                )
                try:
                    if response.status >= 300:
                        raise await self._refusal(response)
                    return _shallow(await self._read(response.content, target, sink, limit))
                finally:
                    response.release()  # This closes the socket unless the body was read through.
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
            failure = broken(f"The reply is nested over {DEPTH} levels deep.")
        finally:
            connections.busy -= 1
        for secret in self._secrets:
            failure = retold(failure, str(failure).replace(secret, "***"))
        raise failure

    async def _read(
        self,
        content: aiohttp.StreamReader,
        target: Target,
        sink: Sink | None,
        limit: asyncio.Timeout,
    ) -> Reply:
        """Go by what came, since servers mislabel replies and ignore `stream` both ways."""
        protocol, start = self._protocol, b""
        while not start and (chunk := await content.readany()):
            start = chunk.lstrip(_BLANK)
        if start[:1] == b"<":
            raise broken(
                f"{self._origin} sent a web page, not a model's reply. Check the base URL."
            )
        if start[:1] != b"{":
            reader = protocol.reader(sink, target)
            return await _streamed(start, content, reader, limit, self._stall)
        body = start if content.at_eof() else await _rest(start, content, REPLY_BYTES)
        if len(body) > REPLY_BYTES:
            raise ModelError(f"The reply is over {REPLY_BYTES >> 20} MB.")
        reply = protocol.read(body, target)
        if sink is not None and reply.reasoning:
            sink(ReasoningEvent(reply.reasoning))
        if sink is not None and reply.text:
            sink(TextEvent(reply.text))
        return reply

    async def _refusal(self, response: aiohttp.ClientResponse) -> ModelError:
        status, body = response.status, b""
        if status < 400:
            to = response.headers.get("Location", "").partition("?")[0][:200]
            message = (
                f"{self._origin} redirects to {to!r}. Redirects aren't followed: fix base_url."
            )
            return ModelError(message, status=status)
        with suppress(aiohttp.ClientError):  # The status says enough.
            body = await _rest(b"", response.content, ERROR_BYTES)
        error = self._protocol.error(status, body[:ERROR_BYTES])
        if (seconds := _retry_after(response.headers)) is not None:
            error.retry_after = seconds
        if (verdict := response.headers.get("x-should-retry")) in ("true", "false"):
            error.retryable = verdict == "true"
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


def _overlaid(body: Json, extra: Json) -> Json:
    """`extra` wins. Objects are merged, and None takes a field out."""
    merged = dict(body)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(body.get(name), dict):
            merged[name] = _overlaid(body[name], value)
        else:
            merged[name] = value
    return merged


async def _rest(start: bytes, content: aiohttp.StreamReader, most: int) -> bytes:
    body = bytearray(start)
    while len(body) <= most and (chunk := await content.readany()):
        body += chunk
    return bytes(body)


async def _streamed(
    chunk: bytes,
    content: aiohttp.StreamReader,
    reader: StreamReader,
    limit: asyncio.Timeout,
    stall: float,
) -> Reply:
    splitter, feed, clock = EventSplitter(), reader.feed, time.monotonic
    renew_at = 0.0
    try:
        while chunk:
            events = splitter.feed(chunk)
            for data in events:
                feed(data)
            if reader.ended:
                if not content.is_eof():
                    limit.reschedule(None)
                    with suppress(TimeoutError):
                        async with asyncio.timeout(LINGER_SECONDS):
                            await content.readany()
                return reader.finish()
            # Comments don't count as life. The timer moves now and then, not for every token.
            if events and clock() > renew_at and not limit.expired():
                renew_at = clock() + stall / 20
                limit.reschedule(asyncio.get_running_loop().time() + stall * 1.05)
            if content.total_bytes > STREAM_BYTES:
                raise ModelError(f"The model's stream is over {STREAM_BYTES >> 20} MB.")
            chunk = await content.readany()
    except aiohttp.ClientError:
        return reader.finish()  # It knows whether the reply was whole before the line broke.
    for data in splitter.finish():
        feed(data)
    return reader.finish()


def _shallow(reply: Reply) -> Reply:
    """Opaque state is stored and sent back, which very deep nesting would break later."""
    level = [call.opaque for call in reply.calls if call.opaque]
    if reply.opaque:
        level.append(reply.opaque)
    for _ in range(DEPTH):
        if not level:
            return reply
        members = (
            v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list)
        )
        level = [member for group in members for member in group]
    raise RecursionError


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name]) * unit) >= 0:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
