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
    ours = Issued.read(id)
    if not (ours and ours.kind == "resp" and (found := await holding(visit, ours, user))):
        raise Problem(404, "not_found", f"There is no response {id!r:.80}.")
    return found


async def holding(visit: Visit, id: Issued, user: str | None) -> Stored | None:
    """The response that this response id or message id belongs to, if the caller may read it.

    `user` is the end user whom the request's body names. Another end user's response is not found.
    """
    user = visit.end_user(user)
    try:
        run = await visit.service.find(visit.caller, id.run)
    except RunNotFound:
        return None
    if user and owns(visit.caller, run) and run.opened.user not in (None, user):
        return None
    place, stops = id.rest.partition("_")[0], run.state.pauses()
    if not place.isdecimal() or (since := int(place)) not in (0, *stops):
        return None
    end = next((stop for stop in stops if stop > since), None)
    return Stored(as_of(run, end) if end else run, since)
