"""The routes of `useChat`: send a chat's messages, and pick up or stop the reply being written."""

from contextlib import suppress
from typing import Any

from starlette.responses import Response
from starlette.types import ASGIApp

from callsheet.errors import RunNotFound
from callsheet.run import Run, pause_for
from callsheet.server.pages import USER_HEADER
from callsheet.server.protocols import exchange
from callsheet.server.protocols.ai_sdk.reply import UIMessageEncoder, cursor_of
from callsheet.server.protocols.ai_sdk.request import ChatRequest
from callsheet.server.protocols.history import History, Issued
from callsheet.server.protocols.story import Story
from callsheet.server.request import Visit


async def chat(visit: Visit) -> ASGIApp:
    request, history = await visit.read(ChatRequest), History()
    if USER_HEADER in visit.headers:
        request.keep_only_the_chat()
    begun = await exchange.begin(visit, request.inquiry(history))
    handle, last = begun.handle, request.continued
    # A reply that goes on with a message keeps its id. Otherwise the client would show it twice.
    message = last.id if last and last.id else _message_id(handle.id, begun.since)
    encoder = UIMessageEncoder(visit, handle.id, message, request.denied)
    return Story(visit, encoder, handle.run, begun.since, history.shown).stream(handle)


async def resume(visit: Visit) -> ASGIApp:
    """Tell a message from its start, if the page has missed some of it. Leaving cancels nothing."""
    cursor = visit.headers.get("last-event-id")
    run = await (_moved_since(visit, cursor) if cursor else _being_written(visit))
    if not run:
        return Response(status_code=204)
    # The user's answer to a question is a message of its own, and a new one of ours follows it.
    answered = [c.id for c in run.state.every_call() if c.decision and c.decision.said]
    since = pause_for(run, answered[-1:]) if answered else 0
    encoder = UIMessageEncoder(visit, run.id, _message_id(run.id, since))
    return Story(visit, encoder, run, since).stream(await visit.watch(run.id, since))


async def stop(visit: Visit) -> ASGIApp:
    """Cancel the chat's run. That is needed only if it is in the background."""
    if id := await _running(visit):
        await visit.stopped(await visit.service.runner.cancel(id))
    return Response(status_code=204)


async def _being_written(visit: Visit) -> Run[Any] | None:
    id = await _running(visit)
    run = await visit.service.runner.get(id) if id else None
    return None if run and run.state.cancelling else run


async def _moved_since(visit: Visit, cursor: str) -> Run[Any] | None:
    """The cursor's run, if it is of this chat and has gone on, as when a manager has decided."""
    name, seen = _conversation(visit), Issued.read(cursor)
    if name and seen:
        with suppress(RunNotFound):
            run = await visit.service.runner.get(seen.run)
            if run.opened.conversation == name and cursor_of(run) != cursor:
                return run
    return None


async def _running(visit: Visit) -> str | None:
    name = _conversation(visit)
    return await visit.service.runner.store.running_in(visit.caller.owner, name) if name else None


def _conversation(visit: Visit) -> str | None:
    """The chat's name in the journal, which also stands for its caller, tenant and end user."""
    user, chat = visit.request.query_params.get("user"), visit.request.path_params["chat"]
    return visit.supplied(visit.service.runner, "", [], user, chat).conversation


def _message_id(run: str, since: int) -> str:
    return str(Issued("msg", run, str(since)))
