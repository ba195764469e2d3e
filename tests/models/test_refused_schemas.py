"""Schemas that a provider would refuse, or does."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from callsheet import Agent, ModelError
from callsheet.messages import Declaration, Declarations, Prompt, Request
from callsheet.models.protocols.patterns import with_plain_patterns
from tests.models.wires import RESPONSES, WIRES, Turn, dumps
from tests.provider import Raw, calls, fails, says, sse

EMAIL = r"^(?!\.)[a-z.]+@[a-z.]+$"
each_wire = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.protocol)


def holding(name, **keywords):
    properties = {name: {"type": "string", **keywords}}
    return {"type": "object", "properties": properties, "required": [name]}


def asking(output=None, parameters=None, strict=True):
    tools = Declarations.of([Declaration("f", "", parameters, strict)] if parameters else [])
    return Request([Prompt("Hi")], tools=tools, output=output)


def answer(wire):
    return Raw(dumps(wire.whole(Turn('{"a": "b"}'))).encode())


@pytest.mark.parametrize(
    "pattern",
    [
        EMAIL,
        "(?<=a)b",
        r"(a)\1",
        r"\p{L}+",
        "(?<n>a)",
        "(?i)a",
        "a++",
        r"\bx",
        r"[\w-.]",
        "[[:a:]]",
    ],
)
def test_an_advanced_pattern_moves_into_the_description(pattern):
    sent = with_plain_patterns({"items": {"pattern": pattern}})
    assert sent == {"items": {"description": f"(pattern: {json.dumps(pattern)})"}}
    keyed = with_plain_patterns({"patternProperties": {pattern: {}}, "additionalProperties": False})
    assert keyed["additionalProperties"] is True and "patternProperties" not in keyed


@pytest.mark.parametrize(
    "pattern", [r"^\d{4}-\d\d$", "^(?:a|b)+?$", r"\(?=", r"\\1", r"\++", "^[一-龥]+$"]
)
def test_a_plain_pattern_stays(pattern):
    schema = holding("pattern", pattern=pattern)
    assert with_plain_patterns(schema) == schema


@pytest.mark.parametrize("vendor", ["openai", "azure-chat", "groq", "vllm", "llamacpp"])
@pytest.mark.parametrize("strict", [True, False])
async def test_no_request_has_lookaround_as_a_pattern(provider, vendor, strict):
    provider.default = answer(RESPONSES) if vendor == "openai" else says("{}")
    model, schema = provider.model(f"{vendor}:m"), holding("to", pattern=EMAIL)
    await model.complete(asking(parameters=schema, strict=strict))
    await model.complete(asking(schema))
    for request in provider.requests:
        sent = json.dumps(request)
        assert '"pattern": ' not in sent and "(?!" in sent


async def test_a_pattern_that_was_not_sent_is_still_enforced(provider):
    provider.script(says('{"to": ".a@b"}'), says('{"to": "a@b"}'))
    run = await Agent(provider.model("azure-chat:m")).run("Hi", output=holding("to", pattern=EMAIL))
    assert run.answer == {"to": "a@b"}


async def test_a_decimal_can_be_a_strict_answer(provider):
    class Payment(BaseModel):
        amount: Decimal

    provider.script(says('{"amount": "1.10"}'))
    run = await Agent(provider.model("azure-chat:m")).run("Hi", output=Payment)
    form = provider.requests[0]["response_format"]["json_schema"]
    assert form["strict"] and '"pattern": ' not in json.dumps(form)
    assert run.answer.amount == Decimal("1.10")


def enforced(wire, request):
    try:
        return list(wire.schema(request)["properties"])
    except KeyError:
        return []


@each_wire
@pytest.mark.parametrize("streamed", [False, True])
async def test_one_refused_schema_changes_nothing_for_others(provider, wire, streamed):
    def choosy(request):
        if enforced(wire, request) != ["stream_options"]:
            return answer(wire)
        error = {"code": "invalid_json_schema", "message": "Invalid schema at 'stream_options'."}
        return Raw(sse({"error": error})) if streamed else Raw({"error": error}, 400)

    provider.default = choosy
    model = provider.model(wire.model, retries=0)
    for name in ("stream_options", "n", "stream_options"):
        await model.complete(asking(holding(name)), [].append if streamed else None)
    sent = [enforced(wire, request) for request in provider.requests]
    assert sent == [["stream_options"], [], ["n"], []]
    assert provider.requests[2].keys() == provider.requests[0].keys()


@each_wire
@pytest.mark.parametrize("why", ["Invalid schema for function 'f'.", "Schema is too complex."])
async def test_strict_tools_that_are_refused_go_without_strict(provider, wire, why):
    def is_strict(request):
        return any(mark in json.dumps(request) for mark in ('"strict": true', "VALIDATED"))

    provider.default = lambda r: (
        fails(400, why) if is_strict(r) and "odd" in str(r) else answer(wire)
    )
    model = provider.model(wire.model, retries=0)
    for name in ("odd", "n", "odd"):
        await model.complete(asking(parameters=holding(name)))
    assert list(map(is_strict, provider.requests)) == [True, False, True, False]


async def test_a_refused_answer_tool_gives_way_to_words(provider):
    provider.script(fails(400, "Invalid schema for function 'final_answer'."), calls(("f", {})))
    await provider.model("deepseek:m").complete(asking(holding("odd"), holding("n"), strict=False))
    assert [len(request["tools"]) for request in provider.requests] == [2, 1]
    assert "odd" in provider.requests[1]["messages"][0]["content"]


async def test_the_steps_end_and_a_failure_is_not_remembered(provider):
    provider.default = fails(400, "Invalid schema.")
    model = provider.model("azure-chat:m")
    for _ in range(2):
        with pytest.raises(ModelError, match="Invalid schema"):
            await model.complete(asking(holding("odd"), holding("n")))
    assert len(provider.requests) == 8 and provider.requests[4] == provider.requests[0]
