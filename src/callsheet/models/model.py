"""`Model`: a name and its options, and the retries and fallbacks that lead to one reply."""

import asyncio
import logging
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal

from msgspec import field

from callsheet.errors import ModelError, OverBudget, UsageError
from callsheet.events import Delta, ResetEvent, Sink
from callsheet.headers import checked_headers
from callsheet.jsontext import Json
from callsheet.messages import Reply, Request, Spent, Usage
from callsheet.models import prices
from callsheet.models.address import parse_url
from callsheet.models.billing import Bill, estimate, estimating, headroom, pricing, waste
from callsheet.models.faults import BadCall, retold
from callsheet.models.nudging import ends_in_result, nudged
from callsheet.models.options import check_number, checked_extra, split_name
from callsheet.models.pace import Pace
from callsheet.models.protocols.base import Target
from callsheet.models.reasoning import Reasoning, ways_to_ask
from callsheet.models.route import Route, Wire
from callsheet.models.vendors import PROVIDER_NAMES
from callsheet.models.window import SMALLEST, Window, refuse_if_cut, stated_in

if TYPE_CHECKING:
    from callsheet.models.credentials import KeyFunction
    from callsheet.models.own_price import Price

log = logging.getLogger("callsheet")
CALLING = ("auto", "native", "react")
# For a model that has yet to show its price. It is high, so that hanging up never saves money.
ASSUMED_TOKEN_PRICE = Decimal(10) / 10**6


class _Attempts(Bill):
    """What the failed attempts at one reply have cost, and whether the user saw any of them."""

    sink: Any = None
    shown: list[Delta] = field(default_factory=list)  # of the attempt under way
    faults: tuple[str, ...] = ()

    def show(self, delta: Delta) -> None:
        self.shown.append(delta)
        self.sink(delta)

    def book_unreported(self, request: Request, earlier: int, token_price: Decimal) -> None:
        """Book an attempt that was stopped or broke off. `earlier` is `len(wasted)` as it began.

        Most providers report tokens only at a reply's end, yet they bill one that never gets there.
        `token_price` is for a model whose only price is the provider's figure, at that same end.
        """
        reported = self.wasted[earlier:]
        events, self.unbilled_events = self.unbilled_events or 0, None
        if estimating.get():
            known = sum((spent.usage for spent in reported), Usage())
            guess = estimate(request, "".join(getattr(one, "text", "") for one in self.shown))
            read = 0 if known.input_tokens else guess.input_tokens
            rest = Usage(read, max(max(guess.output_tokens, events) - known.output_tokens, 0))
            if rest.total_tokens:
                if (cost := self.price(rest)) is None:
                    cost = rest.total_tokens * token_price
                self.wasted += (Spent(self.model, Usage(), cost),)
        elif not reported:  # The cost of no tokens is unknown, unless the model is free.
            self.wasted += (Spent(self.model, Usage(), self.price(Usage())),)

    def start_over(self, model: str, error: ModelError) -> None:
        left = headroom.get()
        if left is not None and sum(spent.cost or 0 for spent in self.wasted) >= left:
            raise OverBudget("The caller's budget for this month was spent on failed attempts.")
        log.warning("Trying again after %s", error)
        self.faults += (f"{model}: {error.kind}" + (f" {error.status}" if error.status else ""),)
        if self.shown:
            self.sink(ResetEvent())
            self.shown = []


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
        api_key: "str | KeyFunction | None" = None,
        calling: Literal["auto", "native", "react"] = "auto",
        fallback: "Model | str | Sequence[Model | str] | None" = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        context_tokens: int | None = None,
        reasoning: Reasoning | None = None,
        min_confidence: float | None = None,
        rpm: float | None = None,
        retries: int = 3,
        price: "Price | None" = None,
        extra: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.name, vendor, model = split_name(name)
        if calling not in CALLING:
            raise UsageError(
                f"Model: calling must be one of {', '.join(CALLING)}, not {calling!r}."
            )
        check_number("temperature", temperature, 0)
        check_number("max_tokens", max_tokens, 1, whole=True)
        check_number("context_tokens", context_tokens, SMALLEST, whole=True)
        check_number("min_confidence", min_confidence, 0, 1)
        check_number("rpm", rpm, 0.001)
        check_number("retries", "None" if retries is None else retries, 0, whole=True)
        if min_confidence and vendor.protocol != "openai-chat":
            raise UsageError(
                f"Model: {vendor.name} gives no token probabilities for calls, so min_confidence "
                "would protect nothing. Use approval= on the tools that need it."
            )
        if not isinstance(base_url, str | None):
            raise UsageError(f"Model: base_url must be text, not {type(base_url).__name__}.")
        if not (isinstance(api_key, str | None) or callable(api_key)):
            kind = type(api_key).__name__
            raise UsageError(f"Model: api_key must be text or a function, not {kind}.")
        self.price = None
        if price is not None or vendor.name == "local":
            from callsheet.models.own_price import checked_or_free

            self.price = checked_or_free(price)
        self._reports_cost = vendor.reports_cost
        self._token_price = ASSUMED_TOKEN_PRICE  # by the provider's latest figure
        self.calling = calling
        self.retries = retries
        self.window = Window(context_tokens, max_tokens)
        others: Any = fallback if isinstance(fallback, list | tuple) else [fallback]
        self.fallback = [m if isinstance(m, Model) else Model(m) for m in others if m is not None]
        self._min_confidence = min_confidence
        self._base_url = parse_url(base_url, "base_url") if base_url else None
        self._api_key = api_key
        self._extra, self._headers = checked_extra(extra), checked_headers(headers or {})
        self._fees = Usage()  # one use of each hosted tool that may be billed
        if self._extra:
            from callsheet.models.hosted import fees_asked_for

            self._fees = fees_asked_for(self._extra, vendor.protocol)
        self._pace = Pace(rpm) if rpm else None
        self._local = None
        if vendor.name == "local":
            from callsheet.models.local import MIN_CONFIDENCE, Embedded

            self._local = Embedded(model, self._extra)
            min_confidence = MIN_CONFIDENCE if min_confidence is None else min_confidence
        ways = ways_to_ask(vendor, model, reasoning, max_tokens)
        self._target = Target(vendor, model, temperature, max_tokens, min_confidence or None, ways)
        self._route: Route | None = None  # made on first use, when the key is read

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    @property
    def provider(self) -> str:
        """The vendor as OpenTelemetry's GenAI conventions name it, such as `mistral_ai`."""
        vendor = self.name.partition(":")[0]
        return PROVIDER_NAMES.get(vendor, vendor)

    @property
    def takes_pdf(self) -> bool:
        """Whether it is sent a PDF itself, and not a note in its place."""
        return self._target.vendor.takes_pdf

    async def has_price(self) -> bool:
        """Whether the cost of its replies is sure to be known."""
        if self._reports_cost:
            return True
        if self.price is None or (self._fees.hosted_uses and self.price.hosted is None):
            await prices.load_catalogue([self.name])
        return self._has_price_of_tokens() and self._fees_for(self._fees) is not None

    def _has_price_of_tokens(self) -> bool:
        return self.price is not None or prices.is_listed(self.name)

    def _fees_for(self, usage: Usage) -> Decimal | None:
        if self.price is not None and self.price.hosted is not None:
            return usage.hosted_uses * self.price.hosted
        return prices.listed_fees(self.name, usage, time.time())

    @property
    def may_have_price(self) -> bool:
        """As `has_price`, but without importing the catalogue to make sure."""
        return self.price is not None or self._reports_cost or prices.may_be_listed(self.name)

    @property
    def price_advice(self) -> str:
        return prices.HOSTED_ADVICE if self._has_price_of_tokens() else prices.advice(self.name)

    def cost_of(self, usage: Usage) -> Decimal | None:
        """By `price`, else by the catalogue if the run under way needs its costs at once."""
        if self.price is None:
            return prices.listed_cost(self.name, usage, time.time()) if pricing.get() else None
        tokens = self.price.of(usage, self._target.vendor.protocol == "anthropic")
        if tokens is None or not usage.hosted_uses:
            return tokens
        return None if (fees := self._fees_for(usage)) is None else tokens + fees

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
        from callsheet.models.protocols.chat_history import read_declarations, read_messages

        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        system, history = read_messages(messages)
        declared = (
            await tools.declared() if hasattr(tools, "declared") else read_declarations(tools)
        )
        choices = ("auto", "none", *(("required", *declared.by_name) if declared.tools else ()))
        if tool_choice not in choices:
            raise UsageError(f"tool_choice must be one of {', '.join(choices)}: {tool_choice!r}.")
        instructions = "\n\n".join(filter(None, (instructions, system)))
        request = Request(history, instructions, declared, tool_choice, output)
        reply = await self.complete(request)
        refuse_if_cut(request, reply)
        return reply

    async def complete(self, request: Request, sink: Sink | None = None) -> Reply:
        """One usable reply, after any retries and fallbacks. It is streamed if there is a sink."""
        with _Attempts(sink=sink) as attempts:
            try:
                reply = await self._persist(request, attempts)
            except ModelError as error:
                error.retries, error.wasted = attempts.faults, attempts.wasted
                raise
            finally:  # A pooled connection keeps this context, and the sink leads to a whole run.
                attempts.sink, attempts.shown = None, []
        reply.retries += attempts.faults
        reply.wasted += attempts.wasted
        return reply

    async def _persist(self, request: Request, attempts: _Attempts) -> Reply:
        attempts.model, attempts.price = self.name, self.cost_of
        retry, nudging = 0, False
        while True:
            booked = len(attempts.wasted)
            try:
                sink = attempts.show if attempts.sink else None
                reply = await self.send(nudged(request) if nudging else request, sink)
                if reply.calls or reply.text.strip() or reply.finish != "stop" or reply.correction:
                    reply.model = self.name
                    reply.nudged |= nudging
                    if reply.cost is None:
                        # If a reply has tokens and no cost, a gateway is leaving the vendor's
                        # figure out.
                        if self._reports_cost and reply.usage.total_tokens:
                            self._reports_cost = False
                        reply.cost = self.cost_of(reply.usage)
                    elif reply.usage.total_tokens:
                        self._token_price = reply.cost / reply.usage.total_tokens
                    if reply.cost is None and estimating.get():
                        written = reply.text, reply.reasoning, [call.raw for call in reply.calls]
                        reply.cost = self.cost_of(estimate(request, written))
                    return reply
                waste(reply.usage, reply.cost)
                error = ModelError("The model's reply was empty.", "output", retryable=True)
                if not nudging and ends_in_result(request):
                    attempts.start_over(self.name, retold(error, f"{self.name}: {error}"))
                    nudging = True  # This is a new request, so it is not one of the `retries`.
                    continue
            except BadCall as mistake:
                attempts.book_unreported(request, booked, self._token_price)
                correction = f"Your tool call was refused, and nothing ran. {mistake} Try again."
                return Reply(model=self.name, correction=correction, cost=Decimal(0))
            except asyncio.CancelledError:
                attempts.book_unreported(request, booked, self._token_price)
                raise
            except ModelError as failure:
                error = failure
                if attempts.shown or attempts.unbilled_events is not None:
                    attempts.book_unreported(request, booked, self._token_price)
                if error.kind == "context":
                    self.window.learn(stated_in(error).window)
            error = retold(error, f"{self.name}: {error}")
            asked = error.retry_after or 0
            if not error.retryable or retry >= self.retries or asked > self.longest_pause:
                return await self._fall_back(request, attempts, error)
            attempts.start_over(self.name, error)
            pause = self.backoff * 2 ** min(retry, 4) * random.uniform(0.75, 1)
            await asyncio.sleep(max(asked, pause))
            retry += 1

    async def _fall_back(self, request: Request, attempts: _Attempts, first: ModelError) -> Reply:
        name, error = self.name, first
        for model in self.fallback:
            if first.kind == "refused":  # What one provider has blocked goes to no other.
                break
            attempts.start_over(name, error)
            try:
                reply = await model._persist(request, attempts)
            except ModelError as failure:
                name, error = model.name, failure
                first = retold(first, f"{first} Then {failure}")
                first.retryable |= failure.retryable
                if failure.kind == "refused":
                    first.kind, first.status, first.retryable = "refused", failure.status, False
                elif failure.kind == "context":  # A shorter request may get an answer from it.
                    first.kind, first.status = "context", failure.status
                continue
            if self._min_confidence and model._min_confidence is None:
                for call in reply.calls:  # The fallback gave no probabilities, so doubt its calls.
                    call.confidence = call.confidence or 0.0
            return reply
        raise first

    async def send(self, request: Request, sink: Sink | None) -> Reply:
        """One attempt. A subclass that overrides this keeps the retries and the fallback."""
        return await (self._route or self._open()).send(request, sink)

    def _open(self) -> Route:
        settings = self.calling, self._pace, bool(self._min_confidence)
        if self._local:
            from callsheet.models.local.route import LocalRoute

            self._route = LocalRoute(self._target, self._local, *settings)
            return self._route
        from callsheet.models.http import Endpoint

        given = self._base_url, self._api_key, self._headers, self._extra
        wire: Wire = Endpoint(self._target, *given, self.wait_seconds, self.stall_seconds).send
        if self._fees.hosted_uses and self._target.vendor.protocol == "openai-chat":
            from callsheet.models.hosted import with_a_use_in_each_reply

            wire = with_a_use_in_each_reply(wire)
        self._route = Route(self._target, wire, *settings)
        return self._route

    def check(self) -> None:
        """Raise the error that every request would meet, such as a missing key. Nothing is sent."""
        kind = type(self)
        uses_http = not self._local and (kind.send, kind.complete) == (Model.send, Model.complete)
        if uses_http and self._route is None:
            self._open()

    async def prepare(self) -> None:
        """Fetch and load the embedded model, which the first time can take minutes.

        A fault is left for the request to meet, where it is retried or falls back.
        """
        if self._local:
            with suppress(ModelError):
                await self._local.prepare()

    async def close(self) -> None:
        """Close idle connections. The model can still be used, and forgetting this is harmless."""
        if self._route is not None and not self._local:
            from callsheet import pool

            await pool.close()
        for model in self.fallback:
            await model.close()
