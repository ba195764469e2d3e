"""`Model`: a name and its options, and the persistence that turns attempts into one reply."""

import asyncio
import logging
import math
import random
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from callsheet.errors import ModelError, UsageError
from callsheet.events import Delta, ResetEvent, Sink
from callsheet.jsontext import Json, encode
from callsheet.messages import Prompt, Reply, Request, Usage
from callsheet.models.address import parse_url
from callsheet.models.choice import with_choice_for
from callsheet.models.faults import BadCall, NoToolSupport
from callsheet.models.pace import Pace
from callsheet.models.protocol import Send, Target
from callsheet.models.vendors import VENDORS, Vendor

if TYPE_CHECKING:
    from callsheet.models.http import Endpoint
    from callsheet.models.local import Embedded

log = logging.getLogger("callsheet")
CALLING = ("auto", "native", "react")


class _Attempts:
    """What the failed attempts at one reply have cost, and whether the user saw any of them."""

    __slots__ = ("faults", "shown", "sink", "usage")

    def __init__(self, sink: Sink | None) -> None:
        self.sink = sink
        self.shown = False
        self.faults: tuple[str, ...] = ()
        self.usage: Usage | None = None

    def show(self, delta: Delta) -> None:
        self.shown = True
        self.sink(delta)  # type: ignore[misc]

    def start_over(self, model: str, error: ModelError) -> None:
        log.warning("%s", error)
        self.faults += (f"{model}: {error.kind}" + (f" {error.status}" if error.status else ""),)
        if self.shown:
            self.show(ResetEvent())
            self.shown = False


class Model:
    """A model, named `"vendor:name"`. One serves any number of runs, threads and event loops."""

    backoff: float = 0.5  # seconds before the first retry; it doubles, up to 16 times that
    longest_pause: float = 60  # a provider that asks for more is not waited for
    wait_seconds: float = 600  # for a whole reply, or a stream's first event
    stall_seconds: float = 120  # between the events of a stream

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        calling: Literal["auto", "native", "react"] = "auto",
        fallback: "Model | str | Sequence[Model | str] | None" = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        min_confidence: float | None = None,
        rpm: float | None = None,
        retries: int = 3,
        extra: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        vendor, model = _split(name)
        if calling not in CALLING:
            raise UsageError(
                f"Model: calling must be one of {', '.join(CALLING)}, not {calling!r}."
            )
        _check("temperature", temperature, 0)
        _check("max_tokens", max_tokens, 1, whole=True)
        _check("min_confidence", min_confidence, 0, 1)
        _check("rpm", rpm, 0.001)
        _check("retries", "None" if retries is None else retries, 0, whole=True)
        if min_confidence and vendor.protocol != "openai-chat":
            raise UsageError(
                f"Model: {vendor.name} gives no token probabilities for calls, so min_confidence "
                "would protect nothing. Use approval= on the tools that need it."
            )
        for option, value in (("base_url", base_url), ("api_key", api_key)):
            if not isinstance(value, str | None):
                raise UsageError(f"Model: {option} must be text, not {type(value).__name__}.")
        self.name = f"{vendor.name}:{model}" if model else vendor.name
        self.calling = calling
        self.retries = retries
        if not isinstance(fallback, list | tuple):
            fallback = () if fallback is None else (fallback,)  # type: ignore[assignment]
        self.fallback = [m if isinstance(m, Model) else Model(m) for m in fallback or ()]
        self._target = Target(vendor, model, temperature, max_tokens, min_confidence or None)
        self._min_confidence = min_confidence
        self._base_url = parse_url(base_url, "base_url") if base_url else None
        self._api_key = api_key
        self._extra, self._headers = _checked_extra(extra), _checked_headers(headers)
        self._pace = Pace(rpm) if rpm else None
        self._endpoint: Endpoint | None = None
        self._embedded: Embedded | None = None
        self._recovering: Send | None = None
        self._reacts = calling == "react"

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    async def ask(
        self,
        messages: str | Sequence[Any],
        *,
        tools: Any = None,
        instructions: str = "",
        tool_choice: str = "auto",
        output: Json | None = None,
    ) -> Reply:
        """One turn, for a loop of your own. Nothing is run.

        `messages` is text or Chat Completions messages, `tools` a `Registry` or Chat Completions
        declarations, and `output` a JSON Schema for the answer.
        """
        from callsheet.models.chat_history import read_declarations, read_messages

        system, history = ("", [Prompt(messages)])
        if not isinstance(messages, str):
            system, history = read_messages(messages)  # type: ignore[assignment]
        declared = (
            await tools.declared() if hasattr(tools, "declared") else read_declarations(tools)
        )
        choices = ("auto", "none", *(("required", *declared.by_name) if declared.tools else ()))
        if tool_choice not in choices:
            raise UsageError(f"tool_choice must be one of {', '.join(choices)}: {tool_choice!r}.")
        instructions = "\n\n".join(filter(None, (instructions, system)))
        return await self.complete(Request(history, instructions, declared, tool_choice, output))

    async def complete(self, request: Request, sink: Sink | None = None) -> Reply:
        """One usable reply, after any retries and fallbacks. It is streamed if there is a sink."""
        attempts = _Attempts(sink)
        reply = await self._persist(request, attempts)
        reply.retries += attempts.faults
        if attempts.usage is not None:
            reply.usage += attempts.usage
        return reply

    async def _persist(self, request: Request, attempts: _Attempts) -> Reply:
        retry = 0
        while True:
            try:
                reply = await self.send(request, attempts.show if attempts.sink else None)
                if reply.calls or reply.text.strip() or reply.finish != "stop" or reply.correction:
                    reply.model = self.name
                    return reply
                attempts.usage = reply.usage + (attempts.usage or Usage())
                error = ModelError("The model's reply was empty.", "output", retryable=True)
            except BadCall as mistake:
                correction = f"Your tool call was refused, and nothing ran. {mistake} Try again."
                return Reply(model=self.name, correction=correction)
            except ModelError as failure:
                error = failure
            error.args = (f"{self.name}: {error}",)
            asked = error.retry_after or 0
            if not error.retryable or retry >= self.retries or asked > self.longest_pause:
                return await self._fall_back(request, attempts, error)
            attempts.start_over(self.name, error)
            pause = self.backoff * 2 ** min(retry, 4) * random.uniform(0.75, 1)
            await asyncio.sleep(max(asked, pause))
            retry += 1

    async def _fall_back(self, request: Request, attempts: _Attempts, first: ModelError) -> Reply:
        name, error = self.name, first
        for model in self.fallback if first.kind != "refused" else ():
            attempts.start_over(name, error)
            try:
                reply = await model._persist(request, attempts)
            except ModelError as failure:
                name, error = model.name, failure
                first.args = (f"{first} Then {failure}",)
                first.retryable |= failure.retryable
                continue
            if self._min_confidence and model._min_confidence is None:
                for call in reply.calls:  # Nobody weighed them, so they can't count as sure.
                    call.confidence = call.confidence or 0.0
            return reply
        raise first

    async def send(self, request: Request, sink: Sink | None) -> Reply:
        """One attempt. A server that turns out to lack a feature is asked again without it."""
        while True:
            target, reacts = self._target, self._reacts
            try:
                if not reacts:
                    return await self._native(request, sink)
                from callsheet.models.react import reacting

                return await reacting(self._native)(request, sink)
            except NoToolSupport as error:
                if reacts or self.calling == "native":
                    error.args = (f'{error} (Model(calling="react") works without tool support.)',)
                    raise
                log.info("%s has no tool support, so it will use ReAct.", self.name)
                self._reacts = True
            except ModelError as error:
                if (vendor := _lesser(target.vendor, request, error)) == target.vendor:
                    raise
                log.info("%s is asked again in another way after: %s", self.name, error)
                self._target = replace(target, vendor=vendor)

    async def _native(self, request: Request, sink: Sink | None) -> Reply:
        if (send := self._recovering) is None:
            from callsheet.models.leaks import recovering_leaks

            leaks = self._target.vendor.protocol == "openai-chat"
            send = self._recovering = recovering_leaks(self._post) if leaks else self._post
        if request.output is None:
            return await send(request, sink)
        from callsheet.models.answers import typed_reply

        return await typed_reply(send, self._target.vendor, request, sink)

    async def _post(self, request: Request, sink: Sink | None) -> Reply:
        target = self._target
        if request.tool_choice != "auto":
            request = with_choice_for(target.vendor, request)
        if self._pace is not None:
            await self._pace.wait()
        if target.vendor.name == "local":
            return await (self._embedded or self._embed()).send(request, sink)
        endpoint = self._endpoint or self._connect()
        return await endpoint.send(request, target, sink, self.wait_seconds, self.stall_seconds)

    def _connect(self) -> "Endpoint":
        from callsheet.models.http import Endpoint

        options = self._base_url, self._api_key, self._headers, self._extra
        self._endpoint = Endpoint(self._target, *options)
        return self._endpoint

    def _embed(self) -> "Embedded":
        from callsheet.models.local import MIN_CONFIDENCE, Embedded

        minimum = MIN_CONFIDENCE if self._min_confidence is None else self._min_confidence or None
        self._target = replace(self._target, min_confidence=minimum)
        self._embedded = Embedded(self._target, min_confidence=minimum, extra=self._extra)
        return self._embedded

    async def close(self) -> None:
        """Close idle connections. The model can still be used, and forgetting this is harmless."""
        if self._endpoint is not None:
            from callsheet.models import pool

            await pool.close()
        for model in self.fallback:
            await model.close()


def _lesser(vendor: Vendor, request: Request, error: ModelError) -> Vendor:
    """The row without the feature that an error refuses. Each step removes one, so they end."""
    if error.status not in (400, 422, 500) or error.kind != "provider" or error.retryable:
        return vendor
    words = str(error).lower()
    if request.tool_choice != "auto" and re.search(r"tool[_ ]?choice|forced tool", words):
        unforced = request.tool_choice != "none" and "none" in vendor.choices
        return replace(vendor, choices=("none",) if unforced else ())
    formats = r"response_?format|json_?(schema|object)|output_config|text\.format|structured output"
    if request.output is not None and re.search(formats, words):
        if request.output and vendor.schema_output != "never":
            return replace(vendor, schema_output="never")
        return replace(vendor, json_mode=False)
    if "stream_options" in words:
        return replace(vendor, stream_usage=False)
    if "max_completion_tokens" in words and "unsupported" in words:
        return replace(vendor, max_tokens_field="max_completion_tokens")
    return vendor


def _split(name: object) -> tuple[Vendor, str]:
    if not isinstance(name, str):
        raise UsageError(f'A model is a Model or text like "vendor:name", not {name!r}.')
    vendor, _, model = (part.strip() for part in name.partition(":"))
    if vendor not in VENDORS:
        close = get_close_matches(vendor.lower(), VENDORS, 1)
        raise UsageError(
            f'{name!r} does not start with a vendor. Write "vendor:name"'
            + (f', perhaps "{close[0]}:{model or vendor}"' if close else "")
            + f". The vendors are {', '.join(VENDORS)}."
        )
    if not model and vendor != "local":
        raise UsageError(f'{name!r} names no model. Write "{vendor}:NAME".')
    return VENDORS[vendor], model


def _check(name: str, value: Any, low: float, high: float = math.inf, whole: bool = False) -> None:
    kinds = (int,) if whole else (int, float)
    if value is not None and not (type(value) in kinds and low <= value <= min(high, 2**63)):
        bounds = f"from {low} to {high}" if high < math.inf else f"of {low} or more"
        raise UsageError(
            f"Model: {name} must be a {'whole ' * whole}number {bounds}, not {value!r}."
        )


def _checked_extra(extra: Mapping[str, Any] | None) -> Json:
    try:
        encode(fields := dict(extra or {}))
    except (TypeError, ValueError) as error:
        raise UsageError(f"Model: extra must be a dict of JSON values: {error}") from None
    if taken := fields.keys() & {"messages", "input", "contents", "stream"}:
        raise UsageError(f"Model: extra can't set {min(taken)!r}, which callsheet writes itself.")
    return fields


def _checked_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(headers, Mapping | None):
        raise UsageError("Model: headers must be a dict of names and values.")
    for name, value in (headers or {}).items():
        named = isinstance(name, str) and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)
        if not (named and isinstance(value, str) and value.isprintable()):
            raise UsageError(f"Model: the header {name!r} needs a plain name and one line of text.")
    return dict(headers or {})
