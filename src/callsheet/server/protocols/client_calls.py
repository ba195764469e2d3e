"""The calls that a client is told of, and the results that it sends for those of its own tools.

A call's id names its run, so its result goes on with that run, and with all that our own tools did
in it. If the client changes more than that, a new run starts, and our calls are put back into its
history.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from callsheet.calls import Call
from callsheet.errors import RunNotFound
from callsheet.messages import Message, Reply, ToolResult
from callsheet.run import Run, Runs, Supplied
from callsheet.tools.results import render

# OpenAI takes 40 characters for the id of a client's call. A script's calls have longer ids, which
# a client meets only in approvals and questions.
ID = re.compile(r"call_([0-9a-z]{25})_([0-9a-z]{9,}(?:-[0-9]+)?)")
LINK = re.compile(r"/#/runs/([0-9a-z]{25})\b")
RUNS = 20  # Our calls are restored only for so many of a history's latest runs.


def issued_id(run: Run[Any], call: Call) -> str:
    return f"call_{run.id}_{call.id}"


def read_id(issued: str) -> tuple[str, str] | None:
    """The run and the call that an id of ours names."""
    ours = ID.fullmatch(issued)
    return (ours[1], ours[2]) if ours else None


def outgoing(run: Run[Any]) -> list[Call]:
    """The calls that the client must make now."""
    pending = run.pending
    return pending if all(call.held == "client" for call in pending) else []


def named_runs(messages: Sequence[Message]) -> list[str]:
    """The runs that a history names, by a call's id or a link, in order."""
    replies = (message for message in messages if isinstance(message, Reply))
    return [id for reply in replies for id in (_caller_of(reply), *LINK.findall(reply.text)) if id]


def ends_with_results(messages: Sequence[Message]) -> bool:
    return bool(messages) and isinstance(messages[-1], ToolResult)


def part_of(supplied: Supplied, run: str) -> int:
    """The number of the history's part in which the run's first call stands."""
    places = (place for place, one in enumerate(supplied.messages) if _caller_of(one) == run)
    first = next(places, 0)
    return sum(part.start <= first for part in supplied.parts) - 1


async def paused_run(
    runner: Runs, supplied: Supplied, messages: Sequence[Message]
) -> Run[Any] | None:
    """The run whose calls the history mentions last, if it is this audience's."""
    id = next(filter(None, map(_caller_of, reversed(messages))), None)
    return await _own(runner, supplied, id) if id else None


def new_results(run: Run[Any], messages: Sequence[Message]) -> dict[str, str]:
    """The history's results for the run's calls that still wait for the client."""
    calls = (call for call in run.calls if call.held == "client" and call.waiting)
    waiting = {issued_id(run, call): call.id for call in calls}
    results = (message for message in messages if isinstance(message, ToolResult))
    return {waiting[one.wire_id]: one.text for one in results if one.wire_id in waiting}


def contradicts(run: Run[Any], messages: Sequence[Message]) -> bool:
    """Whether the messages hold a result other than the one that the run has for that call."""
    known = {issued_id(run, call): call.result for call in run.calls if call.result is not None}
    results = (one for one in messages if isinstance(one, ToolResult) and one.wire_id in known)
    limit = run.opened.limits.result_chars
    return any(render(one.text, limit)[0] != known[one.wire_id] for one in results)


def last_answered(messages: Sequence[Message]) -> list[str]:
    """The ids of the calls whose results end the history, if we issued those calls."""
    results = takewhile(lambda one: isinstance(one, ToolResult), reversed(messages))
    ids = (read_id(one.wire_id) for one in results if isinstance(one, ToolResult))
    return [ours[1] for ours in ids if ours]


async def restored(runner: Runs, supplied: Supplied, messages: Sequence[Message]) -> list[Message]:
    """The messages, with the server's own calls put back in. The client never saw those."""
    replies = [message for message in messages if isinstance(message, Reply)]
    last = {id: reply for reply in replies if (id := _caller_of(reply))}
    known = {ids[1] for reply in replies for c in reply.calls if (ids := read_id(c.wire_id))}
    whole: list[Message] = []
    for message in messages:
        id = _caller_of(message)
        is_due = id is not None and last[id] is message and id in list(last)[-RUNS:]
        run = await _own(runner, supplied, id) if id and is_due else None
        calls = run.state.calls.values() if run else ()
        if ours := [c for c in calls if c.id not in known and (c.started or c.result or c.holds)]:
            whole.append(Reply(calls=[replace(c.asked, wire_id=c.id, opaque=None) for c in ours]))
            whole += [replace(call.message(), wire_id=call.id) for call in ours]
        whole.append(message)
    return whole


def _caller_of(message: Message) -> str | None:
    """The run that made a message's calls, if their ids are ours."""
    if isinstance(message, ToolResult):
        ours = read_id(message.wire_id)
    else:
        calls = message.calls if isinstance(message, Reply) else []
        ours = read_id(calls[0].wire_id) if calls else None
    return ours[0] if ours else None


async def _own(runner: Runs, supplied: Supplied, id: str) -> Run[Any] | None:
    """The run, if it exists and belongs to the same caller, end user and chat as the history."""
    with suppress(RunNotFound):
        run = await runner.get(id)
        if supplied.shares_audience(run.opened):
            return run
    return None
