"""The routes `/v1/models` and `/v1/chat/completions`."""

from starlette.types import ASGIApp

from callsheet.jsontext import Json
from callsheet.server import exchange
from callsheet.server.chat.completion import Completion
from callsheet.server.chat.request import ChatRequest
from callsheet.server.problems import Problem
from callsheet.server.sse import EventStream
from callsheet.server.visit import Visit, reply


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
    completion = Completion(visit, await exchange.begin(visit, request.inquiry()))
    if not request.stream:
        return reply(await completion.whole())
    with_usage = bool((request.stream_options or {}).get("include_usage"))
    return EventStream(visit, completion.chunks(with_usage))


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "callsheet"}
