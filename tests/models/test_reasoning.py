"""`reasoning=` in each vendor's words, and what hosted tools need of later requests."""

# ruff: noqa: E501  (The tables have one case on each line.)

import pytest

from callsheet import Agent, Limits, Model, ModelError, UsageError
from tests.models.sdk_types import check_request
from tests.provider import Raw, fails, says, sse

FIELDS = {"reasoning", "reasoning_effort", "thinking", "output_config", "generationConfig"}
FIELDS |= {"enable_thinking", "thinking_budget", "chat_template_kwargs"}


def gemini(**config):
    return {"generationConfig": {"thinkingConfig": config}}


def setting(request):
    return {name: request[name] for name in request.keys() & FIELDS}


@pytest.mark.parametrize(
    ("name", "level", "sent"),
    [
        ("openai:gpt-6-sol", "high", {"reasoning": {"effort": "high"}}),
        ("openai:gpt-6-sol", "off", {"reasoning": {"effort": "none"}}),
        ("openai:gpt-6-sol", None, {}),
        ("openai-chat:m", "low", {"reasoning_effort": "low"}),
        ("openrouter:m", "medium", {"reasoning": {"effort": "medium"}}),
        ("anthropic:claude-opus-4-6", "low", {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}),
        ("anthropic:claude-sonnet-4-20250514", "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("anthropic:claude-haiku-4-5", "high", {"thinking": {"type": "enabled", "budget_tokens": 12288}}),
        ("anthropic:claude-sonnet-5", "off", {"thinking": {"type": "disabled"}}),
        ("gemini:gemini-3-flash", "medium", gemini(thinkingLevel="MEDIUM")),
        ("gemini:gemini-2.5-flash", "off", gemini(thinkingBudget=0)),
        ("deepseek:m", "off", {"thinking": {"type": "disabled"}}),
        ("kimi:m", "medium", {"thinking": {"type": "enabled"}, "reasoning_effort": "high"}),
        ("glm-cn:m", "low", {"thinking": {"type": "enabled"}, "reasoning_effort": "low"}),
        ("qwen-cn:m", "off", {"enable_thinking": False}),
        ("qwen:m", "low", {"enable_thinking": True, "thinking_budget": 2048}),
        ("vllm:m", "off", {"chat_template_kwargs": {"enable_thinking": False, "thinking": False, "reasoning_effort": "low"}}),
    ],
)  # fmt: skip
async def test_each_vendor_gets_its_own_setting(provider, name, level, sent):
    with pytest.raises(ModelError, match="no more replies"):
        await provider.model(name, reasoning=level).ask("Hi")
    [request] = provider.requests
    assert setting(request) == sent
    vendor = name.partition(":")[0]
    if vendor in ("openai", "openai-chat", "anthropic", "gemini"):
        check_request("openai-responses" if vendor == "openai" else vendor, request)


@pytest.mark.parametrize(
    ("name", "level", "refusal", "then"),
    [
        ("openai:gpt-5", "off", "Unsupported value: 'none' is not supported with the 'gpt-5' model. Supported values are: 'minimal', 'low', 'medium', and 'high'.", {"reasoning": {"effort": "minimal"}}),
        ("anthropic:claude-sonnet-5-5", "off", '"thinking.type.disabled" is not supported for this model.', {"thinking": {"type": "between_tools"}}),
        ("anthropic:mine", "low", "adaptive thinking is not supported on this model", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("gemini:gemini-3.1-pro", "off", "Thinking level MINIMAL is not supported for this model.", gemini(thinkingLevel="LOW")),
        ("gemini:gemini-2.5-pro", "off", "Budget 0 is invalid. This model only works in thinking mode.", gemini(thinkingBudget=128)),
        ("mistral:m", "low", "reasoning_effort 'low' is not supported", {"reasoning_effort": "high"}),
        ("qwen:m", "off", "The value of the enable_thinking parameter is restricted to True.", {}),
    ],
)  # fmt: skip
async def test_a_refused_setting_gives_way_to_the_nearest(provider, name, level, refusal, then):
    provider.script(fails(400, refusal))
    model = provider.model(name, reasoning=level)
    for _ in range(2):
        with pytest.raises(ModelError, match="no more replies"):
            await model.ask("Hi")
    assert [setting(request) for request in provider.requests[1:]] == [then, then]


async def test_a_model_that_cannot_reason_fails_unless_it_is_off(provider):
    refusal = fails(400, "Unrecognized request argument supplied: reasoning_effort")
    provider.default = lambda request: refusal if setting(request) else says("Hello")
    assert (await provider.model(reasoning="off").ask("Hi")).text == "Hello"
    with pytest.raises(ModelError, match="reasoning_effort"):
        await provider.model(reasoning="high").ask("Hi")


async def test_extra_wins_and_the_budget_leaves_room_for_the_answer(provider):
    options = {
        "reasoning": "high",
        "max_tokens": 4000,
        "extra": {"thinking": {"display": "omitted"}},
    }
    with pytest.raises(ModelError):
        await provider.model("anthropic:claude-haiku-4-5", **options).ask("Hi")
    thinking = {"type": "enabled", "budget_tokens": 2000, "display": "omitted"}
    assert (provider.requests[0]["thinking"], provider.requests[0]["max_tokens"]) == (
        thinking,
        4000,
    )
    with pytest.raises(UsageError, match="max_tokens above 1024"):
        Model("anthropic:claude-haiku-4-5", reasoning="low", max_tokens=500)
    with pytest.raises(UsageError, match="off, low, medium, high"):
        Model("openai:m", reasoning=True)


def add(a: int) -> int:
    return a + 1


SEARCH = {"type": "web_search_20260318", "name": "web_search"}
USE = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}}
FOUND = {
    "type": "web_search_tool_result",
    "tool_use_id": "srvtoolu_1",
    "content": [{"type": "web_search_result", "url": "u", "title": "t", "encrypted_content": "e"}],
}
OURS = {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {"a": 1}}
LOOKING, DONE = {"type": "text", "text": "Looking."}, {"type": "text", "text": "Done."}


def claude(*content, stop="end_turn", **more):
    return Raw({"content": content, "stop_reason": stop, **more})


def searcher(provider, **options):
    model = provider.model("anthropic:claude-sonnet-5", extra={"tools": [SEARCH]})
    return Agent(model, [add], **options)


def turns_of_claude(request):
    return [m["content"] for m in request["messages"] if m["role"] == "assistant"]


@pytest.mark.parametrize(("first", "stop"), [([USE], "pause_turn"), ([USE, OURS], "tool_use")])
async def test_an_open_hosted_call_goes_back_as_it_came(provider, first, stop):
    provider.script(claude(*first, stop=stop), claude(FOUND, DONE), claude(DONE))
    agent = searcher(provider)
    run = await agent.run("Look")
    assert run.answer == "Done." and turns_of_claude(provider.requests[1]) == [first]
    assert [tool["name"] for tool in provider.requests[1]["tools"]] == ["add", "web_search"]
    await agent.run("More", after=run)
    sent = [block for turn in turns_of_claude(provider.requests[2]) for block in turn]
    assert sent == [*first, FOUND, DONE]


async def test_a_hosted_call_that_was_never_finished_is_left_out(provider):
    provider.script(claude(LOOKING, USE, stop="pause_turn"), claude(DONE))
    run = await searcher(provider, limits=Limits(rounds=1)).run("Look")
    assert run.stopped_by == "rounds" and turns_of_claude(provider.requests[1]) == [[LOOKING]]


@pytest.mark.parametrize(("year", "named"), [(2999, "box"), (2020, None)])
async def test_the_sandbox_is_named_until_it_expires(provider, year, named):
    container = {"id": "box", "expires_at": f"{year}-01-01T00:00:00Z"}
    events = [{"type": "message_start", "message": {"content": [OURS]}}]
    events += [
        {"type": "message_delta", "delta": {"stop_reason": "tool_use", "container": container}}
    ]
    provider.script(Raw(sse(*events)), claude(DONE))
    await searcher(provider).run("Compute")
    assert provider.requests[1].get("container") == named
    assert turns_of_claude(provider.requests[1]) == [[OURS]]


async def test_responses_gets_its_hosted_items_and_a_calls_marks_back(provider):
    search = {
        "type": "web_search_call",
        "id": "ws_1",
        "status": "completed",
        "action": {"type": "search"},
    }
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add"}
    call |= {
        "arguments": '{"a": 1}',
        "namespace": "n",
        "caller": {"type": "program", "caller_id": "p"},
    }
    done = {"type": "message", "content": [{"text": "Done."}]}
    provider.script(Raw({"output": [search, call]}), Raw({"output": [done]}))
    await Agent(provider.model("openai:m", extra={"tools": [{"type": "web_search"}]}), [add]).run(
        "Go"
    )
    assert provider.requests[1]["input"][1:3] == [search, call]


@pytest.mark.parametrize(("model", "flag"), [("gemini-3-flash", True), ("gemini-2.5-flash", False)])
async def test_gemini_gets_its_hosted_parts_back(provider, model, flag):
    parts = [{"toolCall": {"id": "s"}, "thoughtSignature": "c2ln"}, {"toolResponse": {"id": "s"}}]
    parts.append({"functionCall": {"id": "c", "name": "add", "args": {"a": 1}}})
    for said in (parts, [{"text": "Done."}]):
        provider.script(Raw({"candidates": [{"content": {"parts": said}, "finishReason": "STOP"}]}))
    hosted = {"tools": [{"googleSearch": {}}]}
    await Agent(provider.model(f"gemini:{model}", extra=hosted), [add]).run("Go")
    assert provider.requests[1]["contents"][1]["parts"] == parts
    assert ("toolConfig" in provider.requests[1]) == flag
