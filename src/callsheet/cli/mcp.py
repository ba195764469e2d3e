"""`mcp`: the tools as an MCP server on stdin and stdout."""

import json
import os
import re
import shlex
import signal
import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO, Any, cast

from callsheet import extras
from callsheet.cli.loading import load_agent
from callsheet.cli.session import Session, login
from callsheet.context import Caller
from callsheet.journal.home import JOURNAL
from callsheet.run import Run
from callsheet.server.settings import BODY_BYTES

# A client waits for the answer with its request's id, which stands before or after the `params`.
_EDGE = 1000
_ID = rb'"id"\s*:\s*(?P<id>-?[1-9]\d{0,18}|0|"[\w:.-]*")'
_FIRST_ID = re.compile(rb"\s*\{[^{\[]*?" + _ID + rb"\s*,")
_LAST_ID = re.compile(_ID + rb"[^{}\[\]]*\}\s*$")


def serve(args: Namespace) -> int:
    extras.require("mcp", "This")
    # Take stdin and stdout for the protocol before the user's code loads, so that nothing that it
    # or its child processes print or read touches a message.
    with os.fdopen(os.dup(0), "rb") as source, os.fdopen(os.dup(1), "w", encoding="utf-8") as sink:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        agent = load_agent(args, needs_model=False)
        file = Path((args.file or "").rsplit(".py:", 1)[0].removesuffix(".py") + ".py").resolve()
        # An MCP host may start this command in any folder. So the journal is kept beside the tools'
        # file, or else in the home folder, where its owner will find it.
        beside = file.is_file() and os.access(file.parent, os.W_OK)
        journal = (file.parent if beside else Path.home()) / JOURNAL
        sources = [pair for pair in args.sources if pair[0] != "--header"]  # A key may change.
        place = repr((str(file) if file.is_file() else args.file, sources))
        with Session(agent if agent.runner.journal else agent.replace(journal=journal)) as session:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # A thread that reads can't be cancelled.
            caller = Caller(login(), args.scope, tenant=args.tenant)
            session.run(_serve(session, caller, place, source, sink))
    return 0


async def _serve(
    session: Session, caller: Caller, place: str, source: IO[bytes], sink: IO[str]
) -> None:
    from anyio import to_thread, wrap_file
    from mcp.server.stdio import stdio_server

    from callsheet.server.protocols.mcp import Offer, with_raw

    runner = session.agent.runner
    await runner.store.ping()
    path = getattr(runner.store, "path", None)  # A database's URL may hold a password.
    journal = shlex.quote(str(path)) if path else "URL"

    def where(run: Run[Any]) -> str:
        if run.pending[0].held == "ask":
            return f"with: callsheet runs answer {run.id} --journal {journal} --text ANSWER"
        return f"with: callsheet runs approve {run.id} --journal {journal} (or deny)"

    server = await Offer(runner, caller, where, place=place).server()

    async def lines() -> AsyncIterator[str]:
        while line := await to_thread.run_sync(source.readline, BODY_BYTES + 1):
            if len(line) <= BODY_BYTES or line.endswith(b"\n"):
                yield with_raw(line).decode(errors="replace")
            else:
                await outgoing.send(await to_thread.run_sync(_refusal, line, source))

    async with stdio_server(cast(Any, lines()), wrap_file(sink)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
    await runner.drain(runner.limits.tool_seconds)


def _refusal(start: bytes, source: IO[bytes]) -> Any:
    """Drop the rest of a line that is too long, and give the error to send for it."""
    from mcp.shared.message import SessionMessage
    from mcp_types import INVALID_REQUEST, ErrorData, JSONRPCError

    end = start[-_EDGE:]
    while not end.endswith(b"\n") and (more := source.readline(2**16)):
        end = (end + more)[-_EDGE:]
    found = _FIRST_ID.match(start[:_EDGE]) or _LAST_ID.search(end)
    message = f"The message is over {BODY_BYTES:,} bytes, so nothing was run."
    error = ErrorData(code=INVALID_REQUEST, message=message)
    id = json.loads(found["id"]) if found else None
    return SessionMessage(JSONRPCError(jsonrpc="2.0", id=id, error=error))
