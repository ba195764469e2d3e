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
from callsheet.jsontext import Json
from callsheet.messages import Reply, Request
from callsheet.models.choice import with_choice_for
from callsheet.models.faults import NoToolSupport, retold
from callsheet.models.pace import Pace
from callsheet.models.protocols.base import Send, Target
from callsheet.models.streaming import nobody
from callsheet.models.vendors import Vendor

log = logging.getLogger("callsheet")
_FORMATS = (
    r"response_?format|json_?(schema|object)|output_config|text\.format|structured output"
    r"|too complex|compiled grammar|json mode"
)
Wire = Callable[[Request, Target, Sink | None], Awaitable[Reply]]


class Route:
    def __init__(
        self, target: Target, wire: Wire, calling: str, pace: Pace | None, must_weigh: bool
    ) -> None:
        """With `must_weigh`, a call that comes with no probabilities counts as doubted."""
        self._must_weigh = must_weigh
        self._target, self._wire, self._calling, self._pace = target, wire, calling, pace
        self._reacts = calling == "react"
        self._send = self._layered(self._post)

    async def send(self, request: Request, sink: Sink | None) -> Reply:
        """One attempt. A server that turns out to lack a feature is asked again without it."""
        while True:
            target, reacts = self._target, self._reacts
            try:
                if target.min_confidence is None:
                    return await self._send(request, sink)
                return await self._weighed(request, sink, target.min_confidence)
            except NoToolSupport as error:
                if reacts or self._calling == "native":
                    advice = 'Model(calling="react") needs no tool support.'
                    raise retold(error, f"{error} ({advice})") from None
                log.info("%s has no tool support, so it will use ReAct.", target.name)
                self._reacts = True
                self._send = self._layered(self._post)
            except ModelError as error:
                if (vendor := _lesser(target.vendor, request, error)) == target.vendor:
                    raise
                log.info("%s is asked again in another way after: %s", target.name, error)
                self._target = replace(target, vendor=vendor)

    def _layered(self, send: Send) -> Send:
        if self._target.vendor.protocol == "openai-chat":
            from callsheet.models.leaks import recovering_leaks

            send = recovering_leaks(send)
        send = partial(self._typed, send)
        if self._reacts:
            from callsheet.models.react import reacting

            send = reacting(send)
        return send

    def _typed(self, send: Send, request: Request, sink: Sink | None) -> Awaitable[Reply]:
        if request.output is None:
            return send(request, sink)
        from callsheet.models.answers import typed_reply

        return typed_reply(send, self._target.vendor, request, sink)

    async def _post(self, request: Request, sink: Sink | None) -> Reply:
        if request.tool_choice != "auto":
            request = with_choice_for(self._target.vendor, request)
        if self._pace is not None:
            await self._pace.wait()
        if self._target.vendor.streams_only:
            sink = sink or nobody
        return await self._wire(request, self._target, sink)

    async def _weighed(self, request: Request, sink: Sink | None, minimum: float) -> Reply:
        """The reader weighs the calls that it sees. Those found in the text are weighed here."""
        from callsheet.models.confidence import doubt

        tokens: list[Json] = []
        seen: set[tuple[str, str]] = set()

        async def keeping_tokens(request: Request, sink: Sink | None) -> Reply:
            reply = await self._post(request, sink)
            tokens[:] = (reply.opaque or {}).pop("logprobs", ())
            seen.update((call.wire_name, call.raw) for call in reply.calls)
            reply.opaque = reply.opaque or None
            return reply

        reply = await self._layered(keeping_tokens)(request, sink)
        if tokens and (found := [c for c in reply.calls if (c.wire_name, c.raw) not in seen]):
            doubt(found, tokens, minimum)
        elif reply.calls and not tokens and self._must_weigh:
            log.warning("%s gave no token probabilities, so its writes wait.", self._target.name)
            for call in reply.calls:
                call.confidence = 0.0
        return reply


def _lesser(vendor: Vendor, request: Request, error: ModelError) -> Vendor:
    """The row without the feature that an error refuses. Features only go, so this ends."""
    if error.status not in (400, 422) or error.kind != "provider":
        return vendor
    words = str(error).lower()
    if request.tool_choice != "auto" and re.search(r"tool[_ ]?choice|forced tool", words):
        unforced = request.tool_choice != "none" and "none" in vendor.choices
        return replace(vendor, choices=("none",) if unforced else ())
    if request.output is not None and re.search(_FORMATS, words):
        if request.output and vendor.schema_output != "never":
            return replace(vendor, schema_output="never")
        return replace(vendor, json_mode=False)
    if re.search(r"non-streaming call|only support stream", words):  # Some of Qwen's models.
        return replace(vendor, streams_only=True)
    if "parallel_tool_calls" in words or "tool_stream" in words:
        return replace(vendor, asks_parallel=False, tool_stream="")
    if "stream_options" in words:
        return replace(vendor, stream_usage=False)
    if "max_completion_tokens" in words and "unsupported" in words:
        return replace(vendor, max_tokens_field="max_completion_tokens")
    return vendor
