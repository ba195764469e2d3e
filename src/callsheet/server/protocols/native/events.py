"""A run's events as the frames of a server-sent stream."""

from collections.abc import AsyncIterator

from msgspec.structs import asdict

from callsheet.events import CallEvent, ChildEvent, EndEvent, Event, ResultEvent
from callsheet.jsontext import Json
from callsheet.run import (
    Handle,
    with_partials,
)
from callsheet.server import problems
from callsheet.server.private_children import is_private
from callsheet.server.request import Visit
from callsheet.server.sse import data_frame


async def frames(
    visit: Visit, handle: Handle, since: int, again: bool = False
) -> AsyncIterator[bytes]:
    yield _frame("run", {"id": handle.id}, since)
    if again:  # The round under way is told from its start.
        yield _frame("reset", {})
    try:
        async for event in with_partials(handle):
            if isinstance(event, ChildEvent):
                if is_private(visit.caller, handle.run.state, event.child):
                    continue
                data, n = _fields(event.event)
                inner = {"type": event.event.type} | data
                yield _frame("child", {"child": event.child, "name": event.name, "event": inner}, n)
            elif not isinstance(event, EndEvent):
                yield _frame(event.type, *_fields(event))
            elif problem := problems.of_run(event.run):
                yield _frame(event.type, problem.body(visit.note["request_id"]), event.n)
            else:
                yield _frame(event.type, visit.describe(event.run), event.n)
    except Exception as error:
        problem = problems.interrupted(handle.id, error)
        yield _frame("interrupted", problem.body(visit.note["request_id"]))


def _fields(event: Event) -> tuple[Json, int | None]:
    """An event's data, and its `id` if it comes from a stored step."""
    if isinstance(event, CallEvent | ResultEvent):
        return {"call": event.call.as_dict()}, event.n
    return asdict(event), None


def _frame(kind: str, data: Json, n: int | None = None) -> bytes:
    id = b"" if n is None else b"id: %d\n" % n
    return id + b"event: %s\n" % kind.encode() + data_frame({"type": kind} | data)
