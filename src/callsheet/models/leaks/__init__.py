"""Recovers the calls and reasoning that a server left in a reply's text.

Only the whole text is ever parsed, so a stream gives the same reply however it is split. While it
arrives, `Holdback` passes on what is sure to be prose, and the rest follows at the end.
"""

from callsheet.events import Sink
from callsheet.messages import Reply, Request
from callsheet.models.leaks.holdback import Holdback
from callsheet.models.leaks.markers import MARKER, opens_call
from callsheet.models.protocols.base import Send


def recovering_leaks(send: Send) -> Send:
    async def recovering(request: Request, sink: Sink | None) -> Reply:
        holdback = Holdback(sink, request) if sink else None
        reply = await send(request, holdback.feed if holdback else None)
        thought = ""
        text = reply.text
        marked = ("<" in text or "[" in text) and MARKER.search(text)
        if marked or (text and opens_call(text, request.tools.by_name)):
            from callsheet.models.leaks.reader import recover

            reply, thought = recover(reply, request)
        if holdback:
            holdback.settle(reply.text, thought)
        return reply

    return recovering
