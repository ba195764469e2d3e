"""The tools of MCP servers, through the official SDK, which is imported on first use."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from callsheet import extras
from callsheet.tools.remote.credentials import Headers
from callsheet.tools.remote.source import Approval, Targets, Vouches

if TYPE_CHECKING:
    from httpx2 import Auth

    from callsheet.tools.mcp.config import Target
    from callsheet.tools.mcp.oauth import AuthFunction
    from callsheet.tools.mcp.source import MCPSource


def mcp(
    source: "Target",
    *,
    include: str | Iterable[str] | None = None,
    prefix: str | None = None,
    headers: Headers | None = None,
    auth: "Auth | AuthFunction | None" = None,
    approval: Approval = "writes",
    scope: str | None = None,
    repeatable: bool | str | Iterable[str] = False,
    untrusted: bool = True,
    targets: Targets | None = None,
    vouches: Vouches | None = None,
    trust: bool = False,
) -> "MCPSource":
    """The tools of a command, a URL, or every server in a config file. It connects on first use.

    Args:
        include: Names or glob patterns.
        prefix: Put before every name, to keep two sources apart.
        headers: Credentials for a URL, or a function of the context that gives them.
        auth: An OAuth object of the MCP SDK, such as `BrowserAuth`, or a function of the context
            that gives the caller's. With a function, the tools are listed for each caller.
        approval: Which calls wait for a person: "writes", "all", "none", or a function of any of
            `ctx`, `name`, `arguments` and `read_only`.
        scope: What a caller needs to see and call these tools.
        repeatable: The tools that are meant to be called again with the same arguments: True for
            all, or names as for `include`.
        untrusted: Whether results may hold a stranger's words, so that the guard applies after one.
        targets: By tool, the arguments that say whom or what it reaches.
        vouches: By tool, the fields of its result that no stranger can set, or True for all.
        trust: Believe the server's read-only and idempotent hints. Otherwise all are writes.
    """
    extras.require("mcp", "mcp()")
    from callsheet.tools.mcp.source import MCPSource

    return MCPSource(
        source,
        trust,
        auth,
        include=include,
        prefix=prefix,
        headers=headers,
        approval=approval,
        scope=scope,
        repeatable=repeatable,
        untrusted=untrusted,
        targets=targets,
        vouches=vouches,
    )
