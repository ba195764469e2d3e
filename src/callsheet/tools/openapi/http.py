"""Sending a request, and telling what its response means: done, nothing happened, or unknown."""

from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp
import msgspec
from yarl import URL

from callsheet import pool
from callsheet.charsets import decode, is_text
from callsheet.errors import ToolError, UsageError
from callsheet.files import IMAGE_TYPES, PDF, File
from callsheet.headers import hide
from callsheet.jsontext import encode
from callsheet.messages import Image
from callsheet.proxy import proxy_for
from callsheet.tools.openapi.request import Request
from callsheet.tools.remote.credentials import without_secrets
from callsheet.tools.remote.source import MAX_RESPONSE_BYTES, OutcomeUnknown

READS = ("GET", "HEAD")
_REDIRECTS = (301, 302, 303, 307, 308)
_ERROR_CHARS = 2000
_read_json = msgspec.json.Decoder(float_hook=msgspec.Raw).decode  # Every digit is kept.


@dataclass(slots=True)
class Response:
    head: aiohttp.ClientResponse
    body: bytes = b""
    lost: str = ""  # why the body is missing

    @property
    def status(self) -> str:
        return f"HTTP {self.head.status} {self.head.reason or ''}".strip()

    @property
    def location(self) -> URL | None:
        with suppress(ValueError, KeyError):
            return self.head.url.join(URL(self.head.headers["location"])).with_user(None)
        return None


async def call(base: str, request: Request, secrets: list[str]) -> str | Image | File:
    url = URL(base + request.target, encoded=True)
    is_read = request.method in READS
    try:
        response = await (read if is_read else _write)(url, request, MAX_RESPONSE_BYTES)
    except UsageError as error:  # The proxy is of a kind that can't be used.
        raise ToolError(f"Nothing was sent: {error}") from None
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise ToolError(f"Nothing was sent: {failure(url, error)}") from None
    except aiohttp.ClientError as error:
        unsent = isinstance(error, aiohttp.ClientHttpProxyError)
        raise (ToolError if is_read or unsent else OutcomeUnknown)(failure(url, error)) from None
    status, content = response.head.status, _content(response, secrets)
    # A 303 points to what a write made. A 302 may do that too, or may lead to a login page.
    if status < 300 or (status == 303 and not is_read):
        if is_read and response.lost:
            raise ToolError(response.lost)
        return content or _summary(response, secrets)
    message = f"{_summary(response, secrets)}\n{content if isinstance(content, str) else ''}"
    refused = is_read or 400 <= status < 500 or status in (301, 307, 308)
    raise (ToolError if refused else OutcomeUnknown)(message.strip()[:_ERROR_CHARS])


async def read(url: URL, request: Request, limit: int, roam: bool = False) -> Response:
    """Send a read. Redirects are followed within the origin, or with `roam` to anywhere."""
    with await pool.current() as session:
        for _ in range(6):
            response = await _send(session, url, request, limit)
            onward = response.location if response.head.status in _REDIRECTS else None
            if onward is None or not (roam or same_service(url, onward)):
                break
            url = onward
        return response


async def _write(url: URL, request: Request, limit: int) -> Response:
    # Each write gets a new connection. A pooled one may have closed unnoticed, and the write's
    # outcome would then be unknown.
    async with pool.new_session() as session:
        return await _send(session, url, request, limit)


async def _send(session: aiohttp.ClientSession, url: URL, request: Request, limit: int) -> Response:
    async with session.request(
        request.method,
        url,
        headers=request.headers,
        skip_auto_headers=["content-type"],
        data=request.body,
        allow_redirects=False,
        proxy=proxy_for(urlsplit(str(url))),
        middlewares=() if request.method in READS else (_only_once,),
    ) as head:
        body = bytearray()
        try:
            async for chunk in head.content.iter_any():
                body += chunk
                if len(body) > limit:
                    return Response(head, lost=f"The response is over {limit >> 20} MB.")
        except aiohttp.ClientError:
            return Response(head, lost="The response broke off.")
        return Response(head, bytes(body))


def same_service(url: URL, other: URL) -> bool:
    """The same origin, or its move from http to https."""
    ends = (url.scheme, url.port), (other.scheme, other.port)
    return url.host == other.host and (ends[0] == ends[1] or ends == (("http", 80), ("https", 443)))


def failure(url: URL, error: Exception) -> str:
    """What went wrong, in our words. aiohttp's can hold the whole URL or the headers."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"{error}."
    return f"The request to {url.host_port_subcomponent} failed ({type(error).__name__})."


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Send a request, and keep from aiohttp the errors on which it resends a PUT or DELETE."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise OutcomeUnknown(failure(request.url, error)) from None


def _summary(response: Response, secrets: list[str]) -> str:
    lines = [response.status]
    if location := response.location:
        lines.append(f"Location: {location.with_query(None)} (not followed)")
    shown = ["Retry-After"]
    if response.head.method == "HEAD":
        shown += ["Content-Type", "Content-Length", "Last-Modified", "ETag"]
    headers = response.head.headers
    lines += [f"{name}: {headers[name]}" for name in shown if name in headers]
    return hide("\n".join([*lines, response.lost]).strip(), secrets)


def _content(response: Response, secrets: list[str]) -> str | Image | File:
    body, media = response.body, response.head.content_type
    if body and media in IMAGE_TYPES:
        return Image.from_bytes(body, media)
    text = decode(body, response.head.charset)
    disposition = response.head.content_disposition
    is_download = disposition and disposition.type == "attachment" and not media.endswith("json")
    if body and response.head.status < 300 and (is_download or media == PDF or not is_text(text)):
        name = (disposition and disposition.filename) or response.head.url.name
        with suppress(UsageError):  # Its media type is malformed.
            file = File.from_bytes(
                body, response.head.headers.get("content-type"), hide(name, secrets)
            )
            return without_secrets(file, secrets)
    if not is_text(text):
        text = f"{response.status}: {len(body):,} bytes of {media}, which is not text."
    # Encoding again drops indentation and \u escapes, which cost tokens and could mask a secret.
    with suppress(msgspec.DecodeError, RecursionError):
        text = encode(_read_json(text)).decode()
    return hide(text, secrets)
