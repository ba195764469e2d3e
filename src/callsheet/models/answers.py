"""Typed answers: asking each vendor for JSON in the way that it allows, without silencing tools.

Whatever the way, the loop gets the JSON as the reply's text, and validates it.
"""

import re
from contextlib import suppress

from msgspec.structs import replace

from callsheet.errors import UsageError
from callsheet.events import Delta, Sink, SketchEvent, TextEvent
from callsheet.jsonrepair import read_object, write
from callsheet.jsontext import Json, encode
from callsheet.messages import Declaration, Declarations, Prompt, Reply, Request, ToolCall
from callsheet.models.billing import waste
from callsheet.models.choice import instructed
from callsheet.models.protocols.base import Send
from callsheet.models.streaming import answer_tool
from callsheet.models.vendors import Vendor
from callsheet.subschemas import GROUPS, rewrite

_JSON = re.compile(r'\{\s*["}]|\A\s*(\[|```|(".*"|[-+.\deE]+|true|false|null)\s*\Z)')
# These ask for no more than plain JSON mode gives.
_ANY_OBJECT = ({"type": "object"}, {"type": "object", "additionalProperties": True})


async def typed_reply(send: Send, vendor: Vendor, request: Request, sink: Sink | None) -> Reply:
    schema = request.output if request.output and request.output not in _ANY_OBJECT else {}
    wrapped = bool(schema) and not _is_object(schema)
    if wrapped:
        schema = _wrap(schema)
    may_call = bool(request.tools.tools) and request.tool_choice != "none"
    beside_tools = bool(schema) and vendor.schema_output == "with tools"
    # Text that may yet be replaced is held back. The loop sends it when the reply is whole.
    if sink is not None and (wrapped or (may_call and not beside_tools)):
        sink = _as_sketches(sink, wrapped)
    request = replace(request, output=schema)
    reply = None
    if beside_tools:
        with suppress(UsageError):  # The vendor's dialect can't say this schema.
            reply = await send(request, sink)
    if reply is None and may_call:
        reply = await _beside_tools(send, vendor, request, sink)
    elif reply is None:
        reply = await send(_alone(vendor, request), sink)
    if wrapped and not reply.calls and reply.finish == "stop":
        reply.text = _unwrapped(reply.text)
    return reply


def _wish(schema: Json | None) -> str:
    if not schema:
        return "one JSON object, with no other text."
    return f"JSON that fits this JSON Schema, with no other text:\n{encode(schema).decode()}"


def _alone(vendor: Vendor, request: Request) -> Request:
    """The request for a round with no tools.

    It also asks for the answer's type in words, since many servers never show the model the schema.
    """
    asked = instructed(request, f"Give your final answer as {_wish(request.output)}")
    if request.output and vendor.schema_output == "alone":
        return asked
    return replace(asked, output={} if vendor.json_mode else None)


async def _beside_tools(send: Send, vendor: Vendor, request: Request, sink: Sink | None) -> Reply:
    schema, free = request.output, replace(request, output=None)
    if not schema or not vendor.answer_tool or request.tool_choice != "auto":
        return await send(instructed(free, f"Give your final answer as {_wish(schema)}"), sink)
    name = "final_answer"
    while name in request.tools.by_name:
        name += "_"
    tool = Declaration(name, "Give your final answer. This ends the conversation.", schema)
    key = encode(schema)
    if (memo := request.tools.memo.get("answer")) is None or memo[0] != key:
        memo = request.tools.memo["answer"] = key, Declarations.of([*request.tools.tools, tool])
    advice = f"Use the other tools as needed. When you have the answer, call {name} with it."
    naming = answer_tool.set(name)
    try:
        reply = await send(instructed(replace(free, tools=memo[1]), advice), sink)
    finally:
        answer_tool.reset(naming)
    answers = [call for call in reply.calls if _names(call, name)]
    if answers:
        # An answer given beside other calls was written without their results, so it is dropped.
        reply.calls = [call for call in reply.calls if not _names(call, name)]
        if vendor.protocol != "openai-chat":
            reply.opaque = None  # The reply's signatures may cover the call that was taken out.
        if not reply.calls:
            reply.text = answers[0].raw or "{}"
            if len({_spelling(call.raw) for call in answers}) > 1:
                reply.correction = "You gave several different answers. Give exactly one."
    elif _is_prose(reply):
        # The model is done with the tools, so now the schema can be enforced.
        again = [*request.messages, reply, Prompt("Now give that answer as JSON.")]
        waste(reply.usage, reply.cost)
        last = replace(request, messages=again, tool_choice="none")
        if sink:
            sink(SketchEvent(""))
        reply = await send(_alone(vendor, last), sink)
    return reply


def _names(call: ToolCall, name: str) -> bool:
    return call.wire_name.removeprefix("functions.") == name


def _is_prose(reply: Reply) -> bool:
    finished = reply.finish == "stop" and not reply.calls and not reply.correction
    return finished and bool(reply.text.strip()) and not _JSON.search(reply.text)


def _as_sketches(sink: Sink, wrapped: bool) -> Sink:
    def passing(delta: Delta) -> None:
        if isinstance(delta, TextEvent | SketchEvent):
            delta = SketchEvent(delta.text, wrapped)
        sink(delta)

    return passing


def _is_object(schema: Json) -> bool:
    unions = any(key in schema for key in (*GROUPS, "$ref"))
    return schema.get("type") == "object" and not unions


def _wrap(schema: Json) -> Json:
    """Vendors want an object at the root, so any other answer is asked for inside one."""

    def moved(node: Json) -> Json:
        ref = node.get("$ref")
        if isinstance(ref, str) and re.match(r"#($|/(?!\$defs/|definitions/))", ref):
            node["$ref"] = f"#/properties/value{ref[1:]}"
        return node

    inner = rewrite(schema, moved)
    kept = {key: inner.pop(key) for key in ("$schema", "$defs", "definitions") if key in inner}
    outer = {"type": "object", "properties": {"value": inner}, "required": ["value"]}
    return outer | {"additionalProperties": False} | kept


def _unwrapped(text: str) -> str:
    """The answer, digit for digit. What can't be read is left for the loop to refuse."""
    sent = read_object(text)
    return write(sent[1]["value"]) if sent and sent[1].keys() == {"value"} else text


def _spelling(text: str) -> str:
    sent = read_object(text)
    return write(sent[1], sort=True) if sent else text
