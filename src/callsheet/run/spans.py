"""OpenTelemetry spans by the GenAI conventions, with no content in them.

They are made only if the program itself has imported OpenTelemetry, so they cost nothing otherwise.
"""

import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from callsheet.errors import ModelError
from callsheet.events import Sink
from callsheet.messages import Reply, Request, Usage
from callsheet.models import prices
from callsheet.models.model import Model
from callsheet.run.call_state import CallState
from callsheet.run.drive import Drive
from callsheet.run.state import State
from callsheet.steps import Held, Replied, Result, Step, spending
from callsheet.tools.tool import Tool

Complete = Callable[[Request, Sink | None], Awaitable[Reply]]
_API = "opentelemetry.trace"
_FINISHES = {"cut": "length", "refused": "content_filter"}


def around_run(advance: Callable[[Drive], Awaitable[None]], drive: Drive) -> Awaitable[None]:
    return _run(advance, drive) if _API in sys.modules else advance(drive)


def around_chat(model: Model) -> Complete:
    return partial(_chat, model) if _API in sys.modules else model.complete


def around_tool(
    run: Callable[[], Coroutine[Any, Any, Result | Held]], state: State, call: CallState, tool: Tool
) -> Coroutine[Any, Any, Result | Held]:
    return _tool(run, state, call, tool) if _API in sys.modules else run()


async def _run(advance: Callable[[Drive], Awaitable[None]], drive: Drive) -> None:
    opened = drive.state.opened
    attributes = {"agent.name": opened.agent, "conversation.id": opened.thread}
    attributes |= _about(drive.setup.model)
    with _span("invoke_agent", opened.agent, "INTERNAL", attributes, opened.run) as span:
        await advance(drive)
        _count(span, drive.state.usage)
        await _charge(span, drive.state.steps)
        if drive.state.status == "failed" and drive.state.ended:
            _fail(span, str(drive.state.ended.failure))


async def _chat(model: Model, request: Request, sink: Sink | None) -> Reply:
    attributes = {**_about(model), "request.stream": sink is not None}
    with _span("chat", attributes["request.model"], "CLIENT", attributes) as span:
        reply = await model.complete(request, sink)
        finish = _FINISHES.get(reply.finish, "tool_calls" if reply.calls else "stop")
        span.set_attribute("gen_ai.response.model", reply.model.partition(":")[2] or reply.model)
        span.set_attribute("gen_ai.response.finish_reasons", [finish])
        _count(span, reply.usage)
        await _charge(span, [Replied(reply, at=time.time())])
        return reply


async def _tool(
    run: Callable[[], Awaitable[Result | Held]], state: State, call: CallState, tool: Tool
) -> Result | Held:
    attributes = {
        "tool.name": call.name,
        "tool.call.id": call.id,
        "tool.type": "function",
        "tool.description": tool.description,
        "agent.name": state.opened.agent,
    }
    with _span("execute_tool", call.name, "INTERNAL", attributes) as span:
        step = await run()
        if isinstance(step, Result) and step.outcome != "ok":
            _fail(span, step.outcome)
        return step


@contextmanager
def _span(
    operation: str, subject: str, kind: str, attributes: dict[str, Any], run: str | None = None
) -> Iterator[Any]:
    trace = sys.modules[_API]
    named = {f"gen_ai.{key}": value for key, value in attributes.items() if value not in (None, "")}
    named |= {"gen_ai.operation.name": operation} | ({"callsheet.run.id": run} if run else {})
    with trace.get_tracer("callsheet").start_as_current_span(
        f"{operation} {subject}".strip(),
        kind=trace.SpanKind[kind],
        attributes=named,
        record_exception=False,  # An exception's text can hold content or a key.
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except Exception as error:
            _fail(span, error.kind if isinstance(error, ModelError) else type(error).__name__)
            raise


def _about(model: Model | None) -> dict[str, Any]:
    vendor, _, name = model.name.partition(":") if model else ("", "", "")
    return {"provider.name": model and model.provider, "request.model": name or vendor}


def _count(span: Any, usage: Usage) -> None:
    span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
    span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
    span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens)
    span.set_attribute("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens)
    span.set_attribute("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens)


async def _charge(span: Any, steps: Sequence[Step]) -> None:
    """Put the cost, with failed attempts, in our own attribute. The conventions have none."""
    if span.is_recording():
        billed = [(spent, step.at) for step in steps for spent in spending(step)]
        await prices.load_catalogue(spent.model for spent, _ in billed if spent.cost is None)
        if (cost := prices.total(billed)) is not None:
            span.set_attribute("callsheet.cost.usd", float(cost))


def _fail(span: Any, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(sys.modules[_API].StatusCode.ERROR)
