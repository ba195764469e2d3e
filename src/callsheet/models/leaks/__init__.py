"""Recovers the calls and reasoning that a server left in a reply's text.

Only the whole text is ever parsed, so a stream gives the same reply however it is split. While it
arrives, `Holdback` passes on what is sure to be prose, and the rest follows at the end.
"""

from callsheet.events import Sink
from callsheet.messages import Reply, Request
from callsheet.models.protocols.base import Send


def _may_hold_markup(text: str, request: Request) -> bool:
    """Every form has a bracket, but for the headers that gpt-oss may begin with."""
    has_bracket = "<" in text or "[" in text or "{" in text or "(" in text
    if not (has_bracket or text.lstrip().startswith(("to=", "commentary", "analysis"))):
        return False
    from callsheet.models.leaks.markers import MARKER, opens_call

    return bool(MARKER.search(text)) or opens_call(text, request.tools.by_name)


def recovering_leaks(send: Send) -> Send:
    async def recovering(request: Request, sink: Sink | None) -> Reply:
        holdback = None
        if sink:
            from callsheet.models.leaks.holdback import Holdback

            holdback = Holdback(sink, request)
        reply = await send(request, holdback.feed if holdback else None)
        thought = ""
        if _may_hold_markup(reply.text, request):
            from callsheet.models.leaks.reader import recover

            reply, thought = recover(reply, request)
        if holdback:
            holdback.settle(reply.text, thought)
        return reply

    return recovering
