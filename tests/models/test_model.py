import asyncio
import time

import pytest

from callsheet import Model, ModelError, UsageError
from callsheet.events import ResetEvent, TextEvent
from callsheet.messages import Prompt, Reply, Request
from callsheet.models.pace import Pace
from callsheet.models.protocols import protocol_named
from callsheet.models.protocols.chat_history import read_declarations
from callsheet.models.vendors import VENDORS
from tests.models.wires import RESPONSES, Turn
from tests.provider import Provider, Raw, calls, fails, says, sse

HI = Request([Prompt("Hi")])
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("f", "g")]


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(Model, "backoff", 0)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("gpt-5", {}, "vendors are openai, anthropic"),
        ("deepsek:chat", {}, 'perhaps "deepseek:chat"'),
        ("openai", {}, "names no model"),
        (None, {}, "vendor:name"),
        ("qwen:m", {"calling": "raect"}, "auto, native, react"),
        ("qwen:m", {"retries": -1}, "retries"),
        ("qwen:m", {"retries": None}, "retries"),
        ("qwen:m", {"max_tokens": "5"}, "max_tokens"),
        ("qwen:m", {"temperature": float("nan")}, "temperature"),
        ("qwen:m", {"rpm": 0}, "rpm"),
        ("qwen:m", {"min_confidence": 50}, "from 0 to 1"),
        ("anthropic:m", {"min_confidence": 0.5}, "no token probabilities"),
        ("qwen:m", {"base_url": "localhost:8000"}, "http://localhost"),
        ("qwen:m", {"base_url": "http://me:secret@host"}, "user name"),
        ("qwen:m", {"headers": {"a": "b\r\nc: d"}}, "a must be one line"),
        ("qwen:m", {"extra": {"a": object()}}, "JSON values"),
        ("qwen:m", {"extra": {"tools": {"type": "web_search"}}}, "must be a list"),
        ("qwen:m", {"fallback": ["nope:m"]}, "vendor"),
    ],
)
def test_mistakes_fail_at_construction(name, options, cause):
    with pytest.raises(UsageError, match=cause):
        Model(name, **options)


def test_names():
    assert repr(Model("ollama:qwen3:8b", api_key="secret")) == "Model('ollama:qwen3:8b')"
    assert all(protocol_named(vendor.protocol) for vendor in VENDORS.values())


def test_providers_are_named_as_the_conventions_name_them():
    from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

    known = {name.value for name in gen_ai_attributes.GenAiProviderNameValues}
    names = {vendor: Model(f"{vendor}:m").provider for vendor in VENDORS}
    assert names["mistral"] == "mistral_ai" and names["azure-chat"] == "azure.ai.openai"
    # The package predates moonshot_ai, and the conventions have no name for the others.
    assert set(names.values()) - known == {
        *("moonshot_ai", "qwen", "glm", "openrouter", "ollama", "vllm", "llamacpp", "lmstudio"),
        "local",
    }


def test_check_finds_a_missing_key_and_sends_nothing(provider, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    with pytest.raises(ModelError, match="DEEPSEEK_API_KEY"):
        Model("deepseek:m").check()
    provider.model().check()
    assert provider.requests == []


async def test_options_reach_the_request(provider):
    provider.script(says("a"))
    extra = {"seed": 1, "stream_options": {"x": 1}, "temperature": None}
    options = {"temperature": 0, "max_tokens": 9, "extra": extra, "headers": {"X-Team": "a"}}
    await provider.model(**options).complete(HI, [].append)
    sent = provider.requests[0]
    assert (sent["seed"], sent["max_tokens"], "temperature" in sent) == (1, 9, False)
    assert sent["stream_options"] == {"include_usage": True, "x": 1}
    assert provider.headers[0]["x-team"] == "a"


async def test_include_in_extra_keeps_the_reasoning(provider):
    provider.script(Raw(RESPONSES.whole(Turn("Hello"))))
    extra = {"include": ["web_search_call.action.sources"]}
    await provider.model(RESPONSES.model, extra=extra).ask("Hi")
    assert provider.requests[0]["include"] == ["reasoning.encrypted_content", *extra["include"]]


async def test_passing_faults_and_empty_replies_are_retried(provider):
    provider.script(fails(503, "private words"), says(" "), says("Hello"))
    reply = await provider.model().ask("Hi")
    assert (reply.text, reply.model, reply.usage.total_tokens) == ("Hello", "openai-chat:test", 15)
    assert reply.retries == ("openai-chat:test: provider 503", "openai-chat:test: output")


@pytest.mark.parametrize(
    ("reply", "kind", "requests"),
    [
        (fails(500), "provider", 3),
        (says(""), "output", 3),
        (fails(401), "auth", 1),
        (fails(400), "provider", 1),
        (fails(429, retry_after=3600), "provider", 1),
        (fails(500, x_should_retry="false"), "provider", 1),
    ],
)
async def test_retries_end(provider, reply, kind, requests):
    provider.default = reply
    with pytest.raises(ModelError) as caught:
        await provider.model(retries=2).ask("Hi")
    assert (caught.value.kind, len(provider.requests)) == (kind, requests)


@pytest.mark.parametrize(("reason", "finish"), [("length", "cut"), ("content_filter", "refused")])
async def test_an_empty_reply_with_a_cause_is_returned(provider, reason, finish):
    provider.script(says("", reason))
    assert (await provider.model().ask("Hi")).finish == finish


async def test_retry_after_is_honoured(provider):
    provider.script(fails(429, retry_after_ms=200), says("Hello"))
    began = time.monotonic()
    await provider.model().ask("Hi")
    assert time.monotonic() - began >= 0.19


@pytest.mark.parametrize("drop", [True, False])
async def test_a_broken_stream_is_taken_back(provider, drop):
    provider.script(Raw(sse({"choices": [{"delta": {"content": "Hel"}}]}), drop=drop), says("Bye"))
    events = []
    await provider.model().complete(HI, events.append)
    assert events == [TextEvent("Hel"), ResetEvent(), TextEvent("Bye")]


async def test_fallback_crosses_protocols(provider):
    provider.default = fails(500)
    with Provider() as other:
        content = [{"type": "text", "text": "Hello"}]
        other.script(Raw({"type": "message", "content": content, "stop_reason": "end_turn"}))
        fallback = [provider.model("qwen:m", retries=0), other.model("anthropic:m")]
        reply = await provider.model(retries=1, fallback=fallback).ask("Hi")
    assert (reply.text, reply.model, len(reply.retries)) == ("Hello", "anthropic:m", 3)


async def test_when_every_model_fails_each_is_named(provider):
    provider.script(fails(401), fails(500))
    with pytest.raises(ModelError, match=r"openai-chat:test.*401.*qwen:m.*500") as caught:
        await provider.model(fallback=provider.model("qwen:m", retries=0)).ask("Hi")
    assert (caught.value.kind, caught.value.retryable) == ("auth", True)


async def test_a_subclass_sees_the_request_and_keeps_the_retries():
    class Shy(Model):
        async def send(self, request, sink):
            seen.append(request)
            return Reply("Hello" * (len(seen) - 1))

    seen = []
    assert (await Shy("openai-chat:shy").complete(HI, None)).text == "Hello"
    assert seen == [HI, HI]


async def test_rpm_is_shared_by_runs_and_event_loops(provider):
    provider.default = says("a")
    model, began = provider.model(rpm=1200), time.monotonic()
    elsewhere = [asyncio.to_thread(asyncio.run, model.ask("Hi")) for _ in range(3)]
    await asyncio.gather(*elsewhere, *(model.ask("Hi") for _ in range(4)))
    assert time.monotonic() - began >= 0.29


async def test_cancelled_runs_give_up_their_turns():
    pace = Pace(600)
    waiting = [asyncio.create_task(pace.wait()) for _ in range(1000)]
    await asyncio.sleep(0)
    for task in waiting:
        task.cancel()
    await asyncio.wait(waiting)
    await asyncio.wait_for(pace.wait(), 20)  # Behind them all it would take 100 s.


async def test_a_server_with_no_tools_gets_react_from_then_on(provider):
    action = says("Action: f\nAction Input: {}")
    provider.script(fails(400, "gemma does not support tools"), action, action)
    model = provider.model()
    for _ in range(2):
        assert (await model.ask("Hi", tools=TOOLS)).calls[0].wire_name == "f"
    assert ["tools" in request for request in provider.requests] == [True, False, False]


async def test_native_calling_does_not_switch(provider):
    provider.script(fails(400, "gemma does not support tools"))
    with pytest.raises(ModelError, match='calling="react"'):
        await provider.model(calling="native").ask("Hi", tools=TOOLS)


@pytest.mark.parametrize(
    ("vendor", "choice", "sent", "tools", "told"),
    [
        ("openai-chat", "g", {"type": "function", "function": {"name": "g"}}, "fg", False),
        ("openai-chat", "none", "none", "fg", False),
        ("deepseek", "required", None, "fg", True),
        ("deepseek", "g", None, "g", True),
        ("llamacpp", "g", "required", "g", True),
        ("llamacpp", "required", "required", "fg", True),
        ("lmstudio", "g", "required", "g", False),
        ("glm", "none", None, "", False),
        ("ollama", "none", None, "", False),
    ],
)
async def test_tool_choice_is_emulated(provider, vendor, choice, sent, tools, told):
    provider.script(says("a"))
    await provider.model(f"{vendor}:m").ask("Hi", tools=TOOLS, tool_choice=choice)
    request = provider.requests[0]
    assert request.get("tool_choice") == sent
    assert "".join(tool["function"]["name"] for tool in request.get("tools", ())) == tools
    assert ("must call" in str(request["messages"])) == told


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("tool_choice", "Thinking mode does not support this tool_choice"),
        ("stream_options", "Extra inputs are not permitted: stream_options"),
        ("max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
    ],
)
async def test_a_refused_feature_is_dropped_for_good(provider, field, message):
    provider.default = lambda request: fails(400, message) if field in request else says("a")
    model = provider.model(max_tokens=5, retries=0)
    request = Request(HI.messages, tools=read_declarations(TOOLS), tool_choice="required")
    for _ in range(2):
        await model.complete(request, [].append)
    assert [field in request for request in provider.requests] == [True, False, False]


async def test_a_call_that_the_server_refused_becomes_a_correction(provider):
    provider.script(Raw({"error": {"code": "tool_use_failed", "message": "missing 'n'"}}, 400))
    reply = await provider.model("groq:m").ask("Hi", tools=TOOLS)
    assert "missing 'n'" in reply.correction and not reply.calls


def weighed(choice, text, logprob):
    tokens = [{"token": c, "logprob": logprob, "bytes": [ord(c)], "top_logprobs": []} for c in text]
    return choice | {"logprobs": {"content": tokens}}


LEAK = '<tool_call>{"name": "f", "arguments": {"n": 1}}</tool_call>'
CALL = calls(("f", {"n": 1}))


@pytest.mark.parametrize(
    ("choice", "doubted"),
    [
        (weighed(CALL, LEAK, 0), False),
        (weighed(CALL, LEAK, -3), True),
        (weighed(says(LEAK), LEAK, 0), False),
        (weighed(says(LEAK), LEAK, -3), True),
        (CALL, True),
    ],
)
async def test_min_confidence_covers_every_call(provider, choice, doubted):
    provider.script(choice)
    reply = await provider.model(min_confidence=0.5).ask("Hi", tools=TOOLS)
    assert provider.requests[0]["logprobs"] is True
    assert (reply.calls[0].confidence is not None, reply.opaque) == (doubted, None)


async def test_a_fallback_does_not_lift_min_confidence(provider):
    provider.script(fails(400), CALL)
    model = provider.model(min_confidence=0.5, fallback=provider.model())
    assert (await model.ask("Hi", tools=TOOLS)).calls[0].confidence == 0


def test_an_error_of_a_kind_that_no_journal_could_read_is_refused():
    with pytest.raises(UsageError, match=r"one of auth, provider, .* not 'rate_limit'"):
        ModelError("Slow down.", "rate_limit")
