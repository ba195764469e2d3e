"""What a reply costs: by its provider's own figure, a `Price`, or the catalogue."""

import subprocess
import sys
import time
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from callsheet import Agent, Limits, Model, Price, Reply, RunFailed, Usage, UsageError
from callsheet.models import prices
from callsheet.testing import Script, call, fail
from tests.provider import USAGE, Raw, says, sse

PRICE = Price(input=2, output=10, cached=0.1)
MILLION = 10**6


def billed(**usage):
    return Raw({"choices": [says("Hello")], "usage": USAGE | usage})


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({}, "0.00007"),
        ({"prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 1}}, "0.0000624"),
        ({"cost": 0.25}, "0.25"),
        ({"cost": 0}, "0"),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, "0.21"),
        ({"cost": 0.01, "is_byok": True}, "0.00007"),
        ({"cost_in_usd_ticks": 1553800}, "0.00015538"),
        *(({"cost": bad}, "0.00007") for bad in (-1, 1e300, "1", True, {"total": 1})),
    ],
)
async def test_the_providers_figure_comes_before_the_price(provider, usage, cost):
    provider.script(billed(**usage))
    run = await Agent(provider.model("deepseek:deepseek-chat", price=PRICE)).run("Hi")
    assert run.cost == Decimal(cost) and run.as_dict()["cost"] == float(cost)


async def test_claudes_cache_writes_and_searches_are_charged(provider):
    usage = {"input_tokens": 100, "cache_creation_input_tokens": 1000, "output_tokens": 10}
    usage |= {"cache_read_input_tokens": 2000, "server_tool_use": {"web_search_requests": 2}}
    content = [{"type": "text", "text": "Hello"}]
    provider.default = Raw({"content": content, "stop_reason": "end_turn", "usage": usage})
    listed = await Agent(provider.model("anthropic:claude-haiku-4-5")).run("Hi")
    assert listed.cost == Decimal("0.0016") + Decimal("0.02")
    own = provider.model("anthropic:mine", price=Price(input=1, output=5, cached=0.1))
    assert (await Agent(own).run("Hi")).cost is None


def from_openai(*kinds):
    hello = {"type": "message", "content": [{"type": "output_text", "text": "Hello"}]}
    used = [{"type": f"{kind}_call", "id": kind} for kind in kinds]
    return {"output": [*used, hello], "usage": {"input_tokens": 10, "output_tokens": 5}}


def from_claude(*names):
    used = [{"type": "server_tool_use", "id": name, "name": name, "input": {}} for name in names]
    content, usage = [*used, {"type": "text", "text": "Hello"}], {"input_tokens": 10}
    return {"content": content, "stop_reason": "end_turn", "usage": usage}


def from_gemini(version, **grounding):
    candidate = {"content": {"parts": [{"text": "Hello"}]}, "groundingMetadata": grounding}
    counts = {"promptTokenCount": 10}
    return {"candidates": [candidate], "usageMetadata": counts, "modelVersion": version}


GPT, CLAUDE = "openai:gpt-4o", "anthropic:claude-haiku-4-5"
OLD, NEW, QUERIES = "gemini-2.5-flash", "gemini-3.5-flash", ["tide", "", "moon", "tide"]


@pytest.mark.parametrize(
    ("name", "body", "uses", "fees"),
    [
        (GPT, from_openai("web_search", "file_search", "file_search"), 3, "0.015"),
        (GPT, from_openai("mcp", "tool_search"), 0, "0"),
        (GPT, from_openai("web_search", "code_interpreter"), 2, None),
        (GPT, from_openai("image_generation"), 1, None),
        (GPT, from_openai("not_invented_yet"), 1, None),
        ("openai:gpt-3.5-turbo", from_openai("web_search"), 1, None),
        (CLAUDE, from_claude("web_fetch", "code_execution", "tool_search_tool_bm25"), 0, "0"),
        (CLAUDE, from_claude("bash_code_execution", "advisor"), 2, None),
        (f"gemini:{OLD}", from_gemini(OLD, webSearchQueries=QUERIES), 1, "0.035"),
        (f"gemini:{NEW}", from_gemini(NEW, webSearchQueries=QUERIES), 2, "0.028"),
        (f"gemini:{NEW}", from_gemini(NEW, groundingChunks=[{"maps": {"uri": "u"}}]), 1, None),
    ],
)
async def test_a_hosted_tool_is_charged_or_makes_the_cost_unknown(provider, name, body, uses, fees):
    provider.default = Raw(body)
    listed, free, own = [
        await Agent(provider.model(name, price=price)).run("Hi")
        for price in (None, Price(input=0, output=0), Price(input=0, output=0, hosted=1))
    ]
    tokens = Usage(listed.usage.input_tokens, listed.usage.output_tokens)
    assert listed.cost == (fees and Decimal(fees) + prices.listed_cost(name, tokens, time.time()))
    assert (free.cost, own.cost) == (fees and Decimal(fees), uses)


async def test_a_search_over_chat_completions_counts_in_each_reply(provider):
    provider.default = says("Hello")
    for hosted in (None, 1):
        price = Price(input=0, output=0, hosted=hosted)
        model = provider.model("qwen:qwen3.7-plus", price=price, extra={"enable_search": True})
        assert (await Agent(model).run("Hi")).cost == hosted


@pytest.mark.parametrize(
    ("name", "extra", "is_known"),
    [
        (GPT, {"tools": [{"type": "web_search"}, {"type": "file_search"}, {"type": "mcp"}]}, True),
        (GPT, {"tools": [{"type": "code_interpreter"}]}, False),
        (CLAUDE, {"tools": [{"type": "web_search_20260318"}, {"type": "web_fetch_1"}]}, True),
        (CLAUDE, {"tools": [{"type": "code_execution_20250825"}]}, False),
        (CLAUDE, {"context_management": {"edits": [{"type": "compact_20260112"}]}}, False),
        (f"gemini:{NEW}", {"tools": [{"googleSearch": {}}, {"codeExecution": {}}]}, True),
        (f"gemini:{NEW}", {"tools": [{"google_maps": {}}]}, False),
        ("openai-chat:gpt-4o", {"web_search_options": {}}, False),
        ("openai-chat:gpt-4o", {"top_p": 0.9, "enable_search": False}, True),
    ],
)
async def test_a_limit_on_cost_is_refused_for_an_unknown_fee(provider, name, extra, is_known):
    model = provider.model(name, extra=extra)
    assert await model.has_price() == is_known
    assert await Model(name, extra=extra, price=Price(input=1, output=1, hosted=0)).has_price()
    if not is_known:
        with pytest.raises(UsageError, match=r"hosted tool.*hosted=\.\.\."):
            await Agent(model, limits=Limits(cost=1)).run("Hi")


async def test_failed_attempts_count_at_their_own_models_price():
    spare = Script(Reply("Hello", usage=Usage(MILLION)), price=Price(input=1, output=0))
    model = Script(Reply("", usage=Usage(MILLION)), fail(400), price=PRICE, fallback=spare)
    assert (await Agent(model).run("Hi")).cost == 3
    with pytest.raises(RunFailed) as caught:
        await Agent(Script(Reply("", usage=Usage(MILLION)), fail(400), price=PRICE)).run("Hi")
    assert caught.value.run.cost == 2


async def test_a_broken_stream_keeps_its_providers_figure(provider):
    broken = {"choices": [], "usage": USAGE | {"cost": 0.5}, "error": {"code": 502}}
    provider.script(Raw(sse(broken)), billed(cost=0.25))
    model = provider.model("openrouter:m")
    model.backoff = 0
    assert (await Agent(model).run("Hi")).cost == Decimal("0.75")


@pytest.mark.parametrize("name", ["qwen:qwen3.7-plus", "openai:never-heard-of", "vllm:gpt-4o"])
async def test_an_unknown_price_is_never_0(provider, name):
    assert prices.listed_cost(name, Usage(10, 5), 0) is None
    assert not await Model(name).has_price()


async def test_one_unknown_attempt_makes_the_whole_cost_unknown():
    def look() -> str:
        return "Seen."

    first = Reply(calls=[call("look")], usage=Usage(10, 5))
    assert (await Agent(Script(first, "No usage.", price=PRICE), [look]).run("Hi")).cost is None
    assert (await Agent(Script("No usage.", price=Price(input=0, output=0))).run("Hi")).cost == 0


@pytest.mark.parametrize(
    "name",
    [
        "bedrock:us.anthropic.claude-sonnet-5",
        "vertex:claude-opus-4-5@20251101",
        "vertex:gemini-2.5-flash",
        "azure-chat:o4-mini",
        "openai-chat:gpt-4o",
        "kimi:kimi-k2.5",
        "glm:glm-4.7",
    ],
)
def test_the_catalogue_has_each_vendor(name):
    assert prices.listed_cost(name, Usage(1000, 1000), 1.8e9) > 0


def test_a_region_with_prices_of_its_own_does_not_get_anothers():
    assert prices.listed_cost("kimi-cn:kimi-k2.5", Usage(1000, 1000), 1.8e9) is None


def test_each_request_is_priced_by_its_own_size_and_hour():
    small, large = (
        prices.listed_cost("gemini:gemini-2.5-pro", Usage(n), 1.76e9) for n in (1, MILLION)
    )
    assert large > small * MILLION
    hours = (datetime(2025, 6, 2, hour, tzinfo=UTC).timestamp() for hour in (3, 20))
    assert len({prices.listed_cost("deepseek:deepseek-chat", Usage(1000), at) for at in hours}) == 2


@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf"), "1", True, None])
def test_a_price_is_a_number(amount):
    with pytest.raises(UsageError, match="Price: input must be a number of US dollars"):
        Price(input=amount, output=1)


def test_only_asking_for_a_cost_imports_the_catalogue(provider, tmp_path):
    provider.default = says("Hello")
    program = f"""
import sys
from callsheet import Agent, Caller, Model
model = Model("deepseek:deepseek-chat", base_url={provider.url!r}, api_key="k")
run = Agent(model, journal={str(tmp_path / "runs.db")!r}).run_sync("Hi", caller=Caller("ann"))
assert "genai_prices" not in sys.modules
assert run.cost > 0
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("price", [None, Price(input=3, output=15)])
async def test_a_write_to_claudes_cache_for_an_hour_costs_twice_the_input(provider, price):
    lasting = {"ephemeral_5m_input_tokens": 40_000, "ephemeral_1h_input_tokens": 60_000}
    usage = {"cache_creation_input_tokens": 100_000, "cache_creation": lasting}
    content = [{"type": "text", "text": "Hello"}]
    provider.script(Raw({"content": content, "stop_reason": "end_turn", "usage": usage}))
    run = await Agent(provider.model("anthropic:claude-sonnet-4-5", price=price)).run("Hi")
    assert run.cost == Decimal("0.15") + Decimal("0.36")
