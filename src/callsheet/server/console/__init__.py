"""The console: static files that use the public API. They hold no data, so they need no key."""

import hashlib
from functools import cache
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

# Not `mimetypes`: Windows may call a script text/plain, and browsers then refuse the module.
TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {
    "content-security-policy": POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",  # Ask each time, so that an upgrade never mixes two versions.
}


def routes() -> list[BaseRoute]:
    return [Route("/", _send), Route("/console/{name:path}", _send)]


async def _send(request: Request) -> Response:
    if not (file := _files().get(request.path_params.get("name", "index.html"))):
        raise HTTPException(404)
    content, media_type, etag = file
    headers = HEADERS | {"etag": etag}
    if etag in request.headers.get("if-none-match", ""):
        return Response(None, 304, headers)
    return Response(content, 200, headers, media_type)


@cache
def _files() -> dict[str, tuple[bytes, str, str]]:
    """Every file by its name, so that a request never names a path on disk."""
    folder = Path(__file__).parent
    paths = sorted(path for path in folder.rglob("*") if path.suffix in TYPES)
    contents = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    # Without these, a browser learns of each module only from the one that imports it.
    preloads = "".join(
        f'<link rel="modulepreload" href="console/{name}">'
        for name in contents
        if name.endswith(".js")
    )
    contents["index.html"] = contents["index.html"].replace(b"<!-- preloads -->", preloads.encode())
    return {
        name: (content, TYPES[Path(name).suffix], f'"{hashlib.sha256(content).hexdigest()[:16]}"')
        for name, content in contents.items()
    }
