"""The one route of AG-UI."""

from starlette.types import ASGIApp

from callsheet.server.protocols import exchange
from callsheet.server.protocols.ag_ui.reply import EventEncoder
from callsheet.server.protocols.ag_ui.request import RunInput
from callsheet.server.protocols.history import History
from callsheet.server.protocols.story import Story
from callsheet.server.request import Visit


async def run_agent(visit: Visit) -> ASGIApp:
    request, history = await visit.read(RunInput, exact=True), History()
    # Each request has a new `runId`, so the same body twice is a retry.
    visit.key = visit.key or f"ag-ui {visit.digest}"
    begun = await exchange.begin(visit, request.inquiry(history))
    handle = begun.handle
    encoder = EventEncoder(visit, handle.id, request)
    shown = history.shown if begun.since else None
    return Story(visit, encoder, handle.run, begun.since, shown).stream(handle)
