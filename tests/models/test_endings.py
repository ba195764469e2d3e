"""How each vendor ends a reply or blocks a request, and what that costs. The traffic is made up."""

import asyncio
from typing import get_args

import pytest
from anthropic.types.beta import BetaStopReason
from google.genai.types import FinishReason

from callsheet import Agent, Limits, Model, ModelError, RunFailed, Usage
from callsheet.messages import Prompt, Request
from callsheet.models.billing import Bill
from callsheet.models.protocols import protocol_named
from tests.models.wires import ANTHROPIC, CHAT, GEMINI, RESPONSES, WIRES, Turn, dumps
from tests.provider import Raw, fails, says, sse

HI = Request([Prompt("Hi")])
each_wire = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.protocol)
whole_and_streamed = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])

GEMINI_ENDINGS = {
    "stop": "STOP",
    "cut": "MAX_TOKENS CONTINUATION",
    "refused": "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY "
    "IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION ESCALATION PUP_LIMITED_DISABLED MODEL_ARMOR",
    "broken": "OTHER IMAGE_OTHER NO_IMAGE MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE "
    "UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS MISSING_THOUGHT_SIGNATURE",
}
ANTHROPIC_ENDINGS = {
    "stop": "end_turn stop_sequence tool_use",
    "cut": "max_tokens model_context_window_exceeded",
    "refused": "refusal",
    "paused": "pause_turn compaction",
    "broken": "server_timeout schema_enforcement_failed",
}
CHAT_ENDINGS = {
    "stop": "tool_calls function_call eos eos_token COMPLETE",
    "cut": "length model_length",
    "refused": "content_filter sensitive guardrail_intervened",
    "broken": "abort aborted repetition error network_error insufficient_system_resource cancelled",
}


def cases(endings):
    return [(reason, finish) for finish, reasons in endings.items() for reason in reasons.split()]


def served(wire, turn, streamed):
    return Raw(
        sse(*map(dumps, wire.events(turn))) if streamed else dumps(wire.whole(turn)).encode()
    )


def bill(outcome):
    return [(spent.model, spent.usage.total_tokens) for spent in outcome.wasted]


def ending(wire, turn, streamed):
    reader = wire_reader(wire)
    try:
        if not streamed:
            return reader.whole(dumps(turn).encode()).finish
        for event in turn:
            reader.feed(dumps(event).encode())
        return reader.finish().finish
    except ModelError as error:
        assert error.retryable
        return "broken"


def wire_reader(wire):
    return protocol_named(wire.protocol).reader(None)


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(Model, "backoff", 0)


def test_the_tables_have_every_reason_of_the_sdks():
    assert dict(cases(ANTHROPIC_ENDINGS)).keys() == set(get_args(BetaStopReason))
    listed = {reason.value for reason in FinishReason} - {"FINISH_REASON_UNSPECIFIED"}
    assert dict(cases(GEMINI_ENDINGS)).keys() == listed


@whole_and_streamed
@pytest.mark.parametrize(
    ("wire", "reason", "finish"),
    [(GEMINI, *case) for case in cases(GEMINI_ENDINGS)]
    + [(ANTHROPIC, *case) for case in cases(ANTHROPIC_ENDINGS)]
    # A gateway passes on the reasons of the vendor behind it.
    + [
        (CHAT, *c)
        for table in (CHAT_ENDINGS, GEMINI_ENDINGS, ANTHROPIC_ENDINGS)
        for c in cases(table)
    ]
    + [(CHAT, "content_filter: OTHER", "refused"), (ANTHROPIC, "aborted", "broken")]
    + [(CHAT, "function_call_filter: MALFORMED_FUNCTION_CALL", "broken")],
)
def test_finish_reasons(wire, reason, finish, streamed):
    turn = Turn("The total is 1,2", finish=reason)
    assert ending(wire, wire.events(turn) if streamed else wire.whole(turn), streamed) == finish


def test_a_block_outranks_the_error_that_a_gateway_calls_it():
    reply = CHAT.whole(Turn("The", finish="error"))
    reply["choices"][0]["native_finish_reason"] = "PROHIBITED_CONTENT"
    assert ending(CHAT, reply, False) == "refused"


@whole_and_streamed
@pytest.mark.parametrize(
    ("status", "reason", "item", "finish"),
    [
        ("incomplete", "content_filter", "incomplete", "refused"),
        ("incomplete", "steered", "completed", "cut"),
        ("incomplete", "max_messages", "completed", "cut"),
        ("incomplete", "reasoning_deadline_exceeded", "completed", "cut"),
        ("completed", None, "incomplete", "cut"),
        *[
            (s, None, "completed", "broken")
            for s in ("failed", "cancelled", "queued", "in_progress")
        ],
    ],
)
def test_the_statuses_of_responses(status, reason, item, finish, streamed):
    response = {"status": status, "incomplete_details": {"reason": reason}}
    response["output"] = [RESPONSES.message("The total is 1,2", status=item)]
    traffic = RESPONSES.events_of(response) if streamed else response
    assert ending(RESPONSES, traffic, streamed) == finish


def test_an_end_marker_does_not_mend_a_broken_anthropic_stream():
    events = ANTHROPIC.events(Turn("The total is 1,234"))
    assert ending(ANTHROPIC, [*events[:4], {"type": "message_stop"}], True) == "broken"


def test_a_streamed_compaction_block_is_kept_whole():
    reader = wire_reader(ANTHROPIC)
    block = {"type": "compaction", "content": None}
    events = ANTHROPIC.events_of(ANTHROPIC.whole(Turn(finish="compaction")) | {"content": [block]})
    delta = {"type": "compaction_delta", "content": "A summary."}
    events.insert(3, {"type": "content_block_delta", "index": 0, "delta": delta})
    for event in events:
        reader.feed(dumps(event).encode())
    assert reader.finish().opaque == [block | {"content": "A summary."}]


BLOCKS = [
    (400, {"code": "invalid_prompt", "message": "Invalid prompt: your prompt was flagged as…"}),
    (400, {"code": "invalid_prompt", "message": "Invalid prompt: limited for safety reasons."}),
    (400, {"code": "bio_policy", "message": "No."}),
    (400, {"code": "cyber_policy", "message": "No."}),
    (403, {"code": "misalignment_policy_violation", "message": "No."}),
    (400, {"message": "No.", "innererror": {"code": "ResponsibleAIPolicyViolation"}}),
    (
        400,
        {"type": "invalid_request_error", "message": "Output blocked by content filtering policy"},
    ),
    (400, {"type": "content_filter", "message": "It was considered high risk"}),
    (400, {"code": "1301", "message": "No."}),
    (400, {"code": "DataInspectionFailed", "message": "No."}),
    (400, {"code": "IPInfringementSuspect", "message": "No."}),
    (400, {"code": "CustomRoleBlocked", "message": "No."}),
    (403, {"code": 403, "message": "No.", "metadata": {"reasons": ["x"], "flagged_input": "…"}}),
    (403, {"code": 403, "message": "No.", "metadata": {"error_type": "refusal"}}),
    (403, "Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_BIO"),
]


@each_wire
@pytest.mark.parametrize("way", ["status", "body", "stream"])
async def test_a_policy_block_is_neither_retried_nor_sent_to_the_fallback(provider, wire, way):
    model = provider.model(wire.model, fallback=provider.model())
    for status, error in BLOCKS:
        body = {"error": error}
        told_to_retry = Raw(body, status, {"x_should_retry": "true"})
        provider.script({"status": told_to_retry, "body": Raw(body), "stream": Raw(sse(body))}[way])
        with pytest.raises(ModelError) as caught:
            await model.complete(HI, [].append if way == "stream" else None)
        assert (caught.value.kind, caught.value.retryable) == ("refused", False), error
    assert len(provider.requests) == len(BLOCKS)


async def test_a_block_by_one_fallback_is_not_sent_to_the_next(provider):
    provider.script(fails(500), fails(400, "Content Exists Risk"), says("Hello"))
    model = provider.model(retries=0, fallback=[provider.model("deepseek:m"), provider.model()])
    with pytest.raises(ModelError) as caught:
        await model.ask("Hi")
    assert (caught.value.kind, caught.value.retryable) == ("refused", False)
    assert len(provider.requests) == 2


def broken_off(wire, streamed):
    """A reply that fails after the provider has said that it cost 15 tokens."""
    if wire is not RESPONSES:
        return served(wire, Turn("The total is 1,2", finish="error"), streamed)
    response = wire.whole(Turn("The total is 1,2")) | {"status": "failed"}
    response["error"] = {"code": "server_error", "message": "It broke."}
    return Raw(sse(*wire.events_of(response)) if streamed else response)


@each_wire
@whole_and_streamed
async def test_billed_attempts_are_booked_to_the_model_that_made_them(provider, wire, streamed):
    provider.script(broken_off(wire, streamed), fails(503), served(wire, Turn(), streamed))
    provider.script(says(""), says("Hello"))
    model = provider.model(wire.model, retries=2, fallback=provider.model("qwen:m"))
    reply = await model.complete(HI, [].append if streamed else None)
    assert (reply.model, reply.usage) == ("qwen:m", Usage(10, 5))
    assert bill(reply) == [(wire.model, 15), (wire.model, 15), ("qwen:m", 15)]


async def test_a_request_that_fails_says_what_it_cost(provider):
    provider.script(says("I give it a seven."), fails(500), says(""), says("", "aborted"))
    model = provider.model(retries=1, fallback=provider.model("qwen:m", retries=0))
    tools = [{"type": "function", "function": {"name": "f"}}]
    with pytest.raises(ModelError) as caught:
        await model.ask("Hi", tools=tools, output={"type": "integer"})
    assert bill(caught.value) == [(model.name, 15), (model.name, 15), ("qwen:m", 15)]


async def test_a_call_that_the_provider_could_not_read_is_billed(provider):
    provider.script(says("", "malformed_function_call"))
    reply = await provider.model().ask("Hi")
    assert reply.correction and bill(reply) == [("openai-chat:test", 15)]


async def test_a_cancelled_request_leaves_its_cost_on_the_enclosing_bill(provider):
    begun = ANTHROPIC.events(Turn("The total is 1,234"))[:4]
    provider.script(served(ANTHROPIC, Turn(), True), Raw(sse(*begun), drop=True))
    model = provider.model(ANTHROPIC.model)
    with Bill() as enclosing:
        asking = asyncio.create_task(model.complete(HI, lambda delta: asking.cancel()))
        await asyncio.wait([asking])
    assert asking.cancelled()
    assert bill(enclosing) == [(model.name, 15), (model.name, 11)]


@pytest.mark.parametrize("end", ["done", "failed", "timeout"])
async def test_a_run_counts_every_billed_attempt_however_it_ends(provider, tmp_path, end):
    last = {"done": says("Hello"), "failed": says(""), "timeout": fails(429, retry_after=50)}[end]
    provider.script(says(""), says(""), last, fails(400))
    model = provider.model("glm:m", retries=0, fallback=provider.model("qwen:m", retries=2))
    limits = Limits(run_seconds=1 if end == "timeout" else 60)
    async with Agent(model, journal=tmp_path / "runs.db", limits=limits) as agent:
        try:
            run = await agent.run("Hi")
        except RunFailed as failure:
            run = failure.run
        [listed], stored = await agent.runs(), await agent.get(run.id)
    assert run.status == ("done" if end == "done" else "failed")
    assert listed.usage == run.usage and stored.usage_by_model == run.usage_by_model
    tokens = {name: usage.total_tokens for name, usage in run.usage_by_model.items()}
    assert tokens == {"glm:m": 15, "qwen:m": 15 if end == "timeout" else 30}
    assert run.usage.total_tokens == sum(tokens.values())


def test_what_geminis_own_tools_gave_it_counts_as_input():
    reply = GEMINI.whole(Turn("Hello"))
    reply["usageMetadata"]["toolUsePromptTokenCount"] = 100
    assert wire_reader(GEMINI).whole(dumps(reply).encode()).usage.input_tokens == 110
