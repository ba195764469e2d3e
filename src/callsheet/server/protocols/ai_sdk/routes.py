"""The routes of `useChat`: send a chat's messages, and pick up or stop the reply being written."""

from starlette.responses import Response
from starlette.types import ASGIApp

from callsheet.run import pause_for
from callsheet.server.protocols import exchange
from callsheet.server.protocols.ai_sdk.reply import UIMessageEncoder
from callsheet.server.protocols.ai_sdk.request import ChatRequest
from callsheet.server.protocols.history import History, Issued
from callsheet.server.protocols.story import Story
from callsheet.server.request import Visit


async def chat(visit: Visit) -> ASGIApp:
    request, history = await visit.read(ChatRequest), History()
    begun = await exchange.begin(visit, request.inquiry(history))
    handle, last = begun.handle, request.continued
    # A reply that goes on with a message keeps its id. Otherwise the client would show it twice.
    message = last.id if last and last.id else _message_id(handle.id, begun.since)
    encoder = UIMessageEncoder(visit, handle.id, message, request.denied)
    return Story(visit, encoder, handle.run, begun.since, history.shown).stream(handle)


async def resume(visit: Visit) -> ASGIApp:
    """Tell the message that is being written from its start. Leaving cancels nothing."""
    id = await _running(visit)
    if not id or (run := await visit.service.runner.get(id)).state.cancelling:
        return Response(status_code=204)
    # The user's answer to a question is a message of its own, and a new one of ours follows it.
    answered = [c.id for c in run.state.every_call() if c.decision and c.decision.said]
    since = pause_for(run, answered[-1:]) if answered else 0
    encoder = UIMessageEncoder(visit, id, _message_id(id, since))
    return Story(visit, encoder, run, since).stream(await visit.watch(id, since))


async def stop(visit: Visit) -> ASGIApp:
    """Cancel the chat's run. That is needed only if it is in the background."""
    if id := await _running(visit):
        await visit.stopped(await visit.service.runner.cancel(id))
    return Response(status_code=204)


async def _running(visit: Visit) -> str | None:
    runner, request = visit.service.runner, visit.request
    user, chat = request.query_params.get("user"), request.path_params["chat"]
    name = visit.supplied(runner, "", [], user, chat).conversation
    return await runner.store.running_in(visit.caller.owner, name) if name else None


def _message_id(run: str, since: int) -> str:
    return str(Issued("msg", run, str(since)))
