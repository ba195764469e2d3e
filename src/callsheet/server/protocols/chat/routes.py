"""The routes `/v1/models` and `/v1/chat/completions`."""

from starlette.types import ASGIApp

from callsheet.jsontext import Json
from callsheet.server.problems import Problem
from callsheet.server.protocols import exchange
from callsheet.server.protocols.chat.reply import ChunkEncoder, completion
from callsheet.server.protocols.chat.request import ChatRequest
from callsheet.server.protocols.story import Story
from callsheet.server.request import Visit, reply


async def list_models(visit: Visit) -> ASGIApp:
    names = visit.service.name, visit.service.plain_name
    return reply({"object": "list", "data": [_model(name) for name in names]})


async def read_model(visit: Visit) -> ASGIApp:
    name = visit.request.path_params["name"]
    if name not in (visit.service.name, visit.service.plain_name):
        raise Problem(404, "not_found", f"There is no model {name!r:.60}. See /v1/models.")
    return reply(_model(name))


async def complete(visit: Visit) -> ASGIApp:
    request = await visit.read(ChatRequest)
    begun = await exchange.begin(visit, request.inquiry())
    if not request.stream:
        return reply(completion(visit, begun, await visit.outcome(begun.handle)))
    with_usage = bool((request.stream_options or {}).get("include_usage"))
    encoder = ChunkEncoder(visit, begun, with_usage)
    return Story(visit, encoder, begun.handle.run, begun.since).stream(begun.handle)


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "callsheet"}
