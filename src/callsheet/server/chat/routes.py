"""`/v1/models`, and which run a request to `/v1/chat/completions` starts or continues."""

from typing import Any

from starlette.types import ASGIApp

from callsheet.jsontext import Json
from callsheet.messages import Usage
from callsheet.run import Handle, Run, Runs
from callsheet.server.chat import client_calls, retries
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
    request, service = await visit.read(ChatRequest), visit.service
    # Many clients have a model's name built in, so any other name means the agent.
    is_plain = request.model != service.name and (request.model or "").endswith("-plain")
    name = service.plain_name if is_plain else service.name
    runner = service.runner_named(name)
    last = await client_calls.last_run(runner, visit.caller.id, request.messages)
    decisions = last and await client_calls.continuation(runner, visit.caller, last, request)
    if last and decisions:
        events = bool(request.stream)
        handle = await visit.admit(
            lambda: runner.resume(last.id, decisions, events=events), tied=True
        )
        completion = Completion(visit, handle, name, last.usage)
    else:
        completion = Completion(visit, await _start(visit, runner, request, last), name, Usage())
    if not request.stream:
        return reply(await completion.whole())
    with_usage = bool((request.stream_options or {}).get("include_usage"))
    return EventStream(visit, completion.chunks(with_usage))


async def _start(visit: Visit, runner: Runs, request: ChatRequest, last: Run[Any] | None) -> Handle:
    id, count = visit.keyed_id(), visit.request.headers.get(retries.HEADER)
    attempt = retries.Attempt(visit.caller.id, visit.body, count) if not id else None

    async def begin() -> Handle:
        if last and last.opened.agent == runner.name and client_calls.outgoing(last):
            await (await runner.cancel(last.id)).wait()  # Its results go to the new run.
        return await runner.start(
            await client_calls.restored(runner, visit.caller.id, request.messages),
            id=await attempt.run_id(runner) if attempt else id,
            caller=visit.caller,
            output=request.output,
            tool_choice=request.choice,
            client_tools=request.client_tools,
            events=bool(request.stream),
        )

    try:
        return await visit.admit(begin, tied=True)
    except Problem:
        if attempt:
            attempt.refused()
        raise


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "callsheet"}
