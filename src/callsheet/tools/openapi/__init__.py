"""A REST service's operations as tools, from its OpenAPI 3.x or Swagger 2.0 document."""

from collections.abc import Iterable
from pathlib import Path

from callsheet.tools.openapi.source import OpenAPISource
from callsheet.tools.remote.credentials import Headers
from callsheet.tools.remote.source import Approval, Targets, Vouches


def openapi(
    source: str | Path,
    *,
    base_url: str | None = None,
    include: str | Iterable[str] | None = None,
    prefix: str | None = None,
    headers: Headers | None = None,
    approval: Approval = "writes",
    scope: str | None = None,
    repeatable: bool | str | Iterable[str] = False,
    idempotent: str | Iterable[str] = (),
    untrusted: bool = True,
    targets: Targets | None = None,
    vouches: Vouches | None = None,
) -> OpenAPISource:
    """One tool for each operation of the document at a path or URL. It is read on first use.

    GET and HEAD are reads, and every other method is a write.

    Args:
        base_url: Where calls go, in place of the document's servers.
        include: Names or glob patterns, such as `list*` or `GET /pets*`.
        prefix: Put before every name, to keep two sources apart.
        headers: Credentials, or a function of the context that gives them. No model sees them.
        approval: Which calls wait for a person: "writes", "all", "none", or a function of any of
            `ctx`, `name`, `arguments` and `read_only`.
        scope: What a caller needs to see and call these tools.
        repeatable: The tools that are meant to be called again with the same arguments: True for
            all, or names as for `include`.
        idempotent: The writes that are safe to send again after a crash, as names for `include`.
        untrusted: Whether results may hold a stranger's words, so that the guard applies after one.
        targets: By tool, the arguments that say whom or what it reaches.
        vouches: By tool, the fields of its result that no stranger can set, or True for all.
    """
    return OpenAPISource(
        source,
        base_url,
        include=include,
        prefix=prefix,
        headers=headers,
        approval=approval,
        scope=scope,
        repeatable=repeatable,
        idempotent=idempotent,
        untrusted=untrusted,
        targets=targets,
        vouches=vouches,
    )
