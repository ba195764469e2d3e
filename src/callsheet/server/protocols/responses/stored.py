"""Finds a response by its id. A response is the stretch of a run from one pause to the next."""

from typing import Any, NamedTuple

from callsheet.errors import RunNotFound
from callsheet.run import Run, as_of
from callsheet.server.problems import Problem
from callsheet.server.protocols.history import Issued
from callsheet.server.request import Visit
from callsheet.server.rights import owns


class Stored(NamedTuple):
    run: Run[Any]  # as it stood when the response ended, or stands now
    since: int


def response_id(run: str, since: int) -> str:
    return str(Issued("resp", run, str(since)))


async def find(visit: Visit, id: str, user: str | None = None) -> Stored:
    """A response that was made for another end user than the request names is not found."""
    ours, user = Issued.read(id), visit.end_user(user)
    found = await holding(visit, ours) if ours and ours.kind == "resp" else None
    if not found or (
        user and owns(visit.caller, found.run) and found.run.opened.user not in (None, user)
    ):
        raise Problem(404, "not_found", f"There is no response {id!r:.80}.")
    return found


async def holding(visit: Visit, id: Issued) -> Stored | None:
    """The response that this response id or message id belongs to, if the caller may read it."""
    try:
        run = await visit.service.find(visit.caller, id.run)
    except RunNotFound:
        return None
    place, stops = id.rest.partition("_")[0], run.state.pauses()
    if not place.isdecimal() or (since := int(place)) not in (0, *stops):
        return None
    end = next((stop for stop in stops if stop > since), None)
    return Stored(as_of(run, end) if end else run, since)
