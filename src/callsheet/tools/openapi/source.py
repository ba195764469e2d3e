"""An OpenAPI document as a source: where it is read from, and where its calls go."""

import asyncio
import re
import uuid
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from callsheet import pool
from callsheet.charsets import decode
from callsheet.context import Context
from callsheet.errors import ToolError, UsageError
from callsheet.headers import hide
from callsheet.jsontext import Json
from callsheet.tools.openapi import http
from callsheet.tools.openapi.document import MAX_BYTES, parse, resolve
from callsheet.tools.openapi.http import READS, failure, same_service
from callsheet.tools.openapi.operations import Importer, Operation, operations
from callsheet.tools.openapi.request import VARIABLE, Request, split
from callsheet.tools.remote.credentials import secrets_in
from callsheet.tools.remote.source import Draft, Offer, RemoteSource, log
from callsheet.tools.tool import Returns

_FETCH_SECONDS = 30
_SCHEMES = ("http", "https")
_NO_ADDRESS = "The document doesn't say where the service is. Pass base_url."
_MALFORMED = (AttributeError, LookupError, TypeError, UnicodeError, RecursionError, StopIteration)


class OpenAPISource(RemoteSource):
    """Once it is open, `base_url` is where its calls go, or None if nothing says."""

    def __init__(self, source: str | Path, base_url: str | None, **options: Any) -> None:
        remote = isinstance(source, str) and re.match("https?://", source, re.I)
        self._home = _address(str(source), "The document's URL") if remote else None
        self._file = Path(source).expanduser().absolute()
        self._chosen = None if base_url is None else _address(base_url, "base_url")
        if self._chosen and self._chosen.query_string:
            raise UsageError("base_url can't have a query. Pass a key in headers.")
        self._has_path = base_url is not None and base_url.count("/") > 2
        self.base_url: str | None = None
        shown = self._home.with_query(None) if self._home else source
        super().__init__(f"openapi({str(shown)!r:.200})", **options)

    async def close(self) -> None:
        await pool.close()

    async def _offers(self, headers: dict[str, str]) -> list[Offer]:
        data = await self._fetch(self._home, headers) if self._home else None
        return await asyncio.to_thread(self._read, data, headers)

    async def _fetch(self, url: URL, headers: dict[str, str]) -> bytes:
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                bare = Request("GET", "", {}, None)
                response = await http.read(url, bare, MAX_BYTES, roam=True)
                # A host that serves only the document, and not the API, gets no credentials.
                ours = self._chosen is None or same_service(url, self._chosen)
                if response.head.status in (401, 403) and headers and ours:
                    signed = Request("GET", "", headers, None)
                    response = await http.read(url, signed, MAX_BYTES)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UsageError(failure(url, error)) from None
        if response.lost or response.head.status != 200:
            why = hide(response.lost or response.status, secrets_in(headers, url.query.items()))
            raise UsageError(f"The document could not be fetched: {why}")
        if (label := response.head.charset) and label.lower() != "utf-8":
            return decode(response.body, label).encode()
        return response.body

    def _read(self, data: bytes | None, headers: dict[str, str]) -> list[Offer]:
        if data is None:
            try:
                with self._file.open("rb") as file:
                    data = file.read(MAX_BYTES + 1)
            except OSError as error:
                raise UsageError(f"The file can't be read: {error.strerror}.") from None
        document = parse(data)
        try:
            base = self._base(document)
        except _MALFORMED:
            raise UsageError("The document's servers are malformed.") from None
        self.base_url = _root(base)
        if base is None:
            log.warning("%s: %s", self._label, _NO_ADDRESS)
        found = list(operations(document, self.skipped))
        paths = defaultdict(list)
        for operation in found:
            paths[operation.method].append(split(operation.path)[0])
        build = partial(self._build, document, Importer(document, headers), base, paths)
        return [
            Offer(o.name, f"{o.method} {o.path}", partial(build, o), read_only=o.method in READS)
            for o in found
        ]

    def _base(self, document: Json) -> URL | None:
        if self._chosen and self._has_path:
            return self._chosen
        servers = _servers(document, self._home)
        if self._chosen:  # A document that gives a path and no host needs only the host.
            relative = servers and not servers[0].absolute and servers[0].path.startswith("/")
            return self._chosen.join(servers[0]) if relative else self._chosen
        if self._home is None:
            return next((url for url in servers if url.scheme), None)
        servers = [self._home.join(url) for url in servers or [URL("/")]]
        own = next((url for url in servers if same_service(self._home, url)), None)
        if own is None and self._credentials:
            # A fetched document can change unseen, so it doesn't choose who gets credentials.
            raise UsageError(
                f"The document sends calls to another host, {servers[0]}. "
                "If your headers should go there, pass that address as base_url."
            )
        return own or servers[0]

    def _build(
        self,
        document: Json,
        importer: Importer,
        base: URL | None,
        paths: dict[str, list[str]],
        found: Operation,
    ) -> Draft:
        try:
            parameters, endpoint = importer.describe(found)
            description = found.description
            own = [] if self._chosen else _servers(found.node, None) or _servers(found.item, None)
        except _MALFORMED as error:
            raise UsageError(f"It doesn't follow the OpenAPI format ({error!r:.200}).") from None
        if own and base:
            if self._credentials and not same_service(base, base.join(own[0])):
                raise UsageError(f"It would take your headers to {own[0]}. Pass base_url.")
            base = base.join(own[0])
        elif own and own[0].scheme:
            base = own[0]
        address = _root(base)
        credentials, rivals = self._credentials, paths[found.method]

        async def call(ctx: Context, /, **arguments: Any) -> Any:
            if not address:
                raise ToolError(f"Nothing was sent. {_NO_ADDRESS}")
            headers = await credentials.for_call(ctx)
            request = endpoint.request(endpoint.with_files(arguments, ctx), headers, rivals)
            if header := endpoint.idempotency_header:  # Many services take only a UUID.
                request.headers.setdefault(header, str(uuid.uuid5(uuid.NAMESPACE_URL, ctx.key)))
            keys = {f"{name} key": headers.get(name.lower(), "") for _, name in endpoint.keys}
            return await http.call(address, request, secrets_in(headers, keys.items()))

        returns = partial(_returns, document, found)
        return Draft(description, parameters, call, address or "", returns)


def _returns(document: Json, operation: Operation) -> Returns:
    """The schemas of an operation's successful responses, as far as the document gives them."""
    schemas: list[Any] = []
    with suppress(UsageError, *_MALFORMED):
        for status, given in operation.node["responses"].items():
            if str(status).startswith("2"):
                response = resolve(document, given)
                forms = [response, *response.get("content", {}).values()]  # Swagger, or OpenAPI 3
                schemas += [form.get("schema") for form in forms]
    return Returns([schema for schema in schemas if isinstance(schema, dict)], document)


def _root(url: URL | None) -> str | None:
    return None if url is None else str(url.with_user(None).with_query(None)).rstrip("/")


def _address(text: str, what: str) -> URL:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in _SCHEMES or not url.host:
        raise UsageError(f"{what} must be an address such as https://api.example.com/v1.")
    if url.user or url.password:
        raise UsageError(f"{what} can't hold a password. Pass an Authorization header in headers.")
    return url


def _servers(node: Json, home: URL | None) -> list[URL]:
    """The addresses that a document, path or operation names. They may be relative."""
    if "swagger" in node:
        schemes = node.get("schemes") or [home.scheme if home else "https"]
        scheme = "https" if "https" in schemes else schemes[0]
        scheme = home.scheme if home and home.scheme in schemes else scheme
        host = f"{scheme}://{node['host']}" if node.get("host") else ""
        node = {"servers": [{"url": f"{host}/{(node.get('basePath') or '').lstrip('/')}"}]}
    urls = []
    for server in node.get("servers") or ():
        text = server["url"]
        for name, variable in (server.get("variables") or {}).items():
            text = text.replace(f"{{{name}}}", str(variable.get("default", f"{{{name}}}")))
        with suppress(ValueError):
            urls += [] if VARIABLE.search(text) else [URL(text).with_fragment(None)]
    return [url for url in urls if not url.scheme or (url.scheme in _SCHEMES and url.host)]
