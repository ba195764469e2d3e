"""The routes under `/v1/responses`: create a response, read or follow it, and cancel it."""

from typing import Any

from msgspec import Struct
from starlette.types import ASGIApp

from callsheet.jsontext import Json
from callsheet.run import Run
from callsheet.server.problems import Problem, forbidden
from callsheet.server.protocols import exchange
from callsheet.server.protocols.responses import stored
from callsheet.server.protocols.responses.reply import ResponseEncoder, ResumableEncoder
from callsheet.server.protocols.responses.request import ResponseRequest
from callsheet.server.protocols.story import Story
from callsheet.server.request import Visit, reply
from callsheet.server.rights import commands

ECHOED = ("instructions", "previous_response_id", "metadata", "background")


class ReadQuery(Struct):
    stream: bool = False
    starting_after: int = -1


async def create(visit: Visit) -> ASGIApp:
    request = await visit.read(ResponseRequest)
    begun = await exchange.begin(visit, await request.inquiry(visit))
    handle, since = begun.handle, begun.since
    echo = {name: getattr(request, name) for name in ECHOED}
    if not request.stream:
        run = handle.run if request.background else await visit.outcome(handle)
        return reply(_whole(visit, run, since, echo))
    if request.background:
        encoder: ResponseEncoder = ResumableEncoder(visit, handle.run, since, echo)
        encoder.start()  # The client needs the id in order to come back.
    else:
        encoder = ResponseEncoder(visit, handle.run, since, echo)
    return Story(visit, encoder, handle.run, since).stream(handle)


async def read(visit: Visit) -> ASGIApp:
    query = visit.query(ReadQuery)
    run, since = await stored.find(visit, visit.request.path_params["response"])
    if not query.stream:
        return reply(_whole(visit, run, since))
    encoder = ResumableEncoder(visit, run, since, after=query.starting_after)
    encoder.start()
    story = Story(visit, encoder, run, since)
    if run.status != "running":
        return story.stream_stored(run)
    return story.stream(await visit.watch(run.id, since))


async def cancel(visit: Visit) -> ASGIApp:
    run, since = await stored.find(visit, visit.request.path_params["response"])
    if not commands(visit.caller, run):
        raise forbidden("Cancelling another caller's run", "admin")
    if run.status == "running":
        run = await visit.stopped(await visit.service.runner.cancel(run.id))
    return reply(_whole(visit, run, since))


def _whole(visit: Visit, run: Run[Any], since: int, echo: Json | None = None) -> Json:
    encoder = ResponseEncoder(visit, run, since, echo)
    if run.status == "running":
        return encoder.response | {"callsheet": visit.describe(run)}
    try:
        Story(visit, encoder, run, since).retell(run, with_reasoning=True)
    except Problem as problem:
        encoder.fail(problem)
    return encoder.response
