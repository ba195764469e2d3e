"""OpenTelemetry spans by the GenAI conventions, with no content in them.

They are made only if the program itself has imported OpenTelemetry, so they cost nothing otherwise.
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from callsheet.calls import Call
from callsheet.errors import ModelError
from callsheet.messages import Reply, Usage
from callsheet.models.model import Model
from callsheet.run.state import State
from callsheet.steps import Result
from callsheet.tools.tool import Tool

Span = AbstractContextManager[Any]  # It gives the span, or None when tracing is off.
_OFF = nullcontext()
_API = "opentelemetry.trace"


def run(state: State, model: Model | None) -> Span:
    if _API not in sys.modules:
        return _OFF
    opened = state.opened
    attributes = {"agent.name": opened.agent, "conversation.id": opened.thread, **_about(model)}
    return _span("invoke_agent", opened.agent, "INTERNAL", attributes, state.id)


def chat(model: Model, streamed: bool) -> Span:
    if _API not in sys.modules:
        return _OFF
    attributes = {**_about(model), "request.stream": streamed}
    return _span("chat", attributes["request.model"], "CLIENT", attributes)


def tool(state: State, call: Call, tool: Tool) -> Span:
    if _API not in sys.modules:
        return _OFF
    attributes = {
        "tool.name": call.name,
        "tool.call.id": call.id,
        "tool.type": "function",
        "tool.description": tool.description,
        "agent.name": state.opened.agent,
    }
    return _span("execute_tool", call.name, "INTERNAL", attributes)


def replied(span: Any, reply: Reply | None) -> None:
    if span and reply:
        finishes = {"cut": "length", "refused": "content_filter"}
        finish = finishes.get(reply.finish, "tool_calls" if reply.calls else "stop")
        span.set_attribute("gen_ai.response.model", reply.model.partition(":")[2] or reply.model)
        span.set_attribute("gen_ai.response.finish_reasons", [finish])
        _count(span, reply.usage)


def ended(span: Any, result: Result) -> None:
    if span and result.outcome != "ok":
        _fail(span, result.outcome)


def stopped(span: Any, state: State) -> None:
    if span:
        _count(span, state.usage)
        if state.status == "failed" and state.ended:
            _fail(span, str(state.ended.failure))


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
    return {"provider.name": vendor, "request.model": name or vendor}


def _count(span: Any, usage: Usage) -> None:
    span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
    span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
    span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens)
    span.set_attribute("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens)


def _fail(span: Any, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(sys.modules[_API].StatusCode.ERROR)
