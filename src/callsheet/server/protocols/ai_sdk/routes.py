"""The routes of `useChat`: one sends a chat's messages, and one picks its stream up again."""

from starlette.types import ASGIApp

from callsheet.server import exchange
from callsheet.server.protocols.ai_sdk.reply import UIMessageEncoder
from callsheet.server.protocols.ai_sdk.request import ChatRequest
from callsheet.server.protocols.history import History, Issued
from callsheet.server.protocols.story import Story
from callsheet.server.visit import Visit


async def chat(visit: Visit) -> ASGIApp:
    request, history = await visit.read(ChatRequest), History()
    begun = await exchange.begin(visit, request.inquiry(history))
    handle, last = begun.handle, request.continued
    # Under a new id, the client would show the message that it goes on with twice.
    message = last.id if last and last.id else _message_id(handle.id, begun.since)
    encoder = UIMessageEncoder(visit, handle.id, message, request.denied)
    return Story(visit, encoder, handle.run, begun.since, history.shown).stream(handle)


def _message_id(run: str, since: int) -> str:
    return str(Issued("msg", run, str(since)))
