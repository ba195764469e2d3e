"""The way from a request to one model and back, and what that model has shown it can't do.

Outermost first: ReAct, typed answers, leak recovery, `tool_choice`, the pace, and then HTTP or the
embedded model. Each part is imported only by a model that uses it.
"""

import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from callsheet.errors import ModelError
from callsheet.events import Sink
from callsheet.jsontext import Json, encode
from callsheet.messages import Reply, Request, has_files, has_nudges
from callsheet.models.faults import NoToolSupport, retold
from callsheet.models.nudging import with_earlier_nudges
from callsheet.models.pace import Pace
from callsheet.models.protocols.base import Send, Target
from callsheet.models.stepdown import (
    AS_GIVEN,
    Loosening,
    looser,
    refuses_reasoning,
    without_feature,
)
from callsheet.models.streaming import nobody

log = logging.getLogger("callsheet")
# These models want a call's reasoning sent back with it, and accept that even if earlier messages
# have changed. Claude refuses its thinking after any change, and any other name may be a gateway's
# name for Claude.
KEEPS_THINKING = r"(^|/)(gemini-|gpt-|o\d)"
MOST_REMEMBERED = 256  # refused schemas, which HTTP callers could otherwise add without end
Wire = Callable[[Request, Target, Sink | None], Awaitable[Reply]]


class Route:
    def __init__(
        self, target: Target, wire: Wire, calling: str, pace: Pace | None, must_weigh: bool
    ) -> None:
        """With `must_weigh`, a call that comes with no probabilities counts as doubted."""
        self._must_weigh = must_weigh
        self._target, self._calling = target, calling
        self._wire = partial(_paced, pace, wire) if pace else wire
        self._reacts = calling == "react"
        self._loosened: dict[tuple[str, bytes], Loosening] = {}  # by `_schemas_of` a request
        self._send = self._layered(target, partial(self._post, target))

    async def send(self, request: Request, sink: Sink | None) -> Reply:
        """One attempt. A server that refuses a feature or a schema is asked again without it."""
        if request.stale and re.search(KEEPS_THINKING, self._target.name):
            request = replace(request, stale=0)
        if has_nudges(request.messages):
            request = with_earlier_nudges(request)
        if has_files(request.messages):
            from callsheet.models.attachments import as_taken

            messages = as_taken(request.messages, self._target.vendor.takes_pdf)
            request = replace(request, messages=messages)
        known = self._loosened.get(_schemas_of(request), AS_GIVEN) if self._loosened else AS_GIVEN
        loosening = known
        while True:
            target, reacts = self._target, self._reacts
            try:
                reply = await self._ask(request, sink, loosening)
            except NoToolSupport as error:
                if reacts or self._calling == "native":
                    advice = 'Model(calling="react") needs no tool support.'
                    raise retold(error, f"{error} ({advice})") from None
                log.info("%s has no tool support, so it will use ReAct.", target.name)
                self._reacts = True
                self._retarget(self._target)
            except ModelError as error:
                if (vendor := without_feature(target.vendor, request, error)) != target.vendor:
                    self._retarget(replace(target, vendor=vendor))
                elif len(target.reasoning) > 1 and refuses_reasoning(error):
                    self._retarget(replace(target, reasoning=target.reasoning[1:]))
                elif (step := looser(loosening, vendor, request, error)) != loosening:
                    loosening = step
                else:
                    raise
                log.info("%s is asked again in another way after: %s", target.name, error)
            else:
                if loosening is not known:
                    if len(self._loosened) >= MOST_REMEMBERED:
                        self._loosened.clear()
                    self._loosened[_schemas_of(request)] = loosening
                return reply

    def _retarget(self, target: Target) -> None:
        self._target, self._send = target, self._layered(target, partial(self._post, target))

    def _ask(self, request: Request, sink: Sink | None, loosening: Loosening) -> Awaitable[Reply]:
        target, send = self._target, self._send
        if loosening is not AS_GIVEN:
            request = loosening.of_request(request)
            target = replace(target, vendor=loosening.of_vendor(target.vendor))
            send = self._layered(target, partial(self._post, target))
        if target.min_confidence is None:
            return send(request, sink)
        return self._weighed(target, request, sink, target.min_confidence)

    def _layered(self, target: Target, send: Send) -> Send:
        if target.vendor.protocol == "openai-chat":
            from callsheet.models.leaks import recovering_leaks

            send = recovering_leaks(send)
        send = partial(_typed, target, send)
        if self._reacts:
            from callsheet.models.react import reacting

            send = reacting(send, local=target.vendor.name == "local")
        return send

    def _post(self, target: Target, request: Request, sink: Sink | None) -> Awaitable[Reply]:
        if request.tool_choice != "auto":
            from callsheet.models.choice import with_choice_for

            request = with_choice_for(target.vendor, request)
        if target.vendor.streams_only:
            sink = sink or nobody
        return self._wire(request, target, sink)

    async def _weighed(
        self, target: Target, request: Request, sink: Sink | None, minimum: float
    ) -> Reply:
        """Ask, and set the confidence of calls found in the text. The reader sets the others'."""
        from callsheet.models.confidence import doubt

        tokens: list[Json] = []
        seen: set[tuple[str, str]] = set()

        async def keeping_tokens(request: Request, sink: Sink | None) -> Reply:
            reply = await self._post(target, request, sink)
            tokens[:] = (reply.opaque or {}).pop("logprobs", ())
            seen.update((call.wire_name, call.raw) for call in reply.calls)
            reply.opaque = reply.opaque or None
            return reply

        reply = await self._layered(target, keeping_tokens)(request, sink)
        if tokens and (found := [c for c in reply.calls if (c.wire_name, c.raw) not in seen]):
            doubt(found, tokens, minimum)
        elif reply.calls and not tokens and self._must_weigh:
            log.warning("%s gave no token probabilities, so its writes wait.", self._target.name)
            for call in reply.calls:
                call.confidence = 0.0
        return reply


async def _paced(
    pace: Pace, wire: Wire, request: Request, target: Target, sink: Sink | None
) -> Reply:
    await pace.wait()
    return await wire(request, target, sink)


def _typed(target: Target, send: Send, request: Request, sink: Sink | None) -> Awaitable[Reply]:
    if request.output is None:
        return send(request, sink)
    from callsheet.models.answers import typed_reply

    return typed_reply(send, target.vendor, request, sink)


def _schemas_of(request: Request) -> tuple[str, bytes]:
    return request.tools.digest, encode(request.output)
