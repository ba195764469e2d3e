"""The console: static files that use the public API. They hold no data, so they need no key."""

import gzip
import hashlib
import re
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
}
# The page names its scripts and styles under a digest of all the files. So a browser asks only for
# the page again, and an upgrade never mixes two versions.
VERSIONED = re.compile(r"(?:v-([0-9a-f]{16})/)?(.*)", re.DOTALL)
KEEP, ASK_AGAIN = "max-age=31536000, immutable", "no-cache"


def routes() -> list[BaseRoute]:
    return [Route("/", _send), Route("/console/{name:path}", _send)]


async def _send(request: Request) -> Response:
    version, files = _files()
    wanted, name = VERSIONED.findall(request.path_params.get("name", "index.html"))[0]
    if name not in files:
        raise HTTPException(404)
    content, media_type, etag = files[name]
    # During an upgrade, the page may have come from a server with another version.
    headers = HEADERS | {"etag": etag, "cache-control": KEEP if wanted == version else ASK_AGAIN}
    if etag in request.headers.get("if-none-match", ""):
        return Response(None, 304, headers)
    return Response(content, 200, headers, media_type)


@cache
def _files() -> tuple[str, dict[str, tuple[bytes, str, str]]]:
    """The version, and every file by its name, so that a request never names a path on disk."""
    folder = Path(__file__).parent
    contents = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.suffix in TYPES:
            contents[name] = path.read_bytes()
        elif path.suffix == ".gz":  # A large vendored file is packed, to keep the install small.
            contents[name.removesuffix(".gz")] = gzip.decompress(path.read_bytes())
    # Without these, a browser learns of each module only from the one that imports it.
    preloads = "".join(
        f'<link rel="modulepreload" href="console/{name}">'
        for name in contents
        if name.endswith(".js")
    )
    page = contents["index.html"].replace(b"<!-- preloads -->", preloads.encode())
    version = _digest(b"\0".join([page, *contents.values()]))
    contents["index.html"] = page.replace(b'"console/', f'"console/v-{version}/'.encode())
    return version, {
        name: (content, TYPES[Path(name).suffix], f'"{_digest(content)}"')
        for name, content in contents.items()
    }


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
