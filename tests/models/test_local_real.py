"""Whole runs on real models: Granite, which is `local`, and SmolLM2, which has no tool support."""

import asyncio
import json

import pytest

from callsheet import Agent, Model, Registry, tool
from callsheet.messages import (
    Declaration,
    Declarations,
    Prompt,
    Reply,
    Request,
    ToolCall,
    ToolResult,
)
from callsheet.models.local import Embedded
from callsheet.models.local.engine import engine_for, stop_all
from callsheet.models.local.files import DEFAULT, obtain
from callsheet.models.local.markup import special_tokens
from examples.review import SAMPLE, Review, review
from examples.weather import convert_currency, get_current_weather
from tests.models.long_talk import hold_fifty_turns
from tests.models.weights import SMOLLM, embedded, need_model

pytestmark = pytest.mark.timeout(900)  # The first test may have to download the model.
TOOLS = [get_current_weather, convert_currency]


@pytest.fixture(scope="module", autouse=True)
def granite():
    need_model()
    yield
    stop_all()


def made(run):
    return [(call.name, call.arguments) for call in run.calls]


async def test_two_runs_at_once_each_answer_from_their_own_result():
    agent = Agent("local", TOOLS)
    weather, money = await asyncio.gather(
        agent.run("What is the weather in Tokyo?"), agent.run("把 100 美元换成人民币是多少？")
    )
    assert made(weather) == [("get_current_weather", {"location": "Tokyo"})]
    assert "18" in weather.answer
    assert "rain" in weather.answer
    assert made(money) == [("convert_currency", {"amount": 100, "from": "USD", "to": "CNY"})]
    assert "720" in money.answer


async def test_a_react_turn_ends_at_its_action_and_the_run_at_its_result(monkeypatch):
    texts, send = [], Embedded.send

    async def watched(self, *arguments):
        reply = await send(self, *arguments)
        texts.append(reply.text)
        return reply

    monkeypatch.setattr(Embedded, "send", watched)
    run = await Agent(Model("local", calling="react"), TOOLS).run("上海天气怎么样？")
    assert [call.name for call in run.calls] == ["get_current_weather"]
    assert "25" in run.answer
    assert texts[0].rstrip().endswith("}") and "Observation" not in texts[0]


@pytest.mark.parametrize(
    ("question", "facts"),
    [("What is the weather in Paris?", ["16", "cloudy"]), ("上海天气怎么样？", ["25", "多云"])],
)
async def test_a_streamed_run_shows_the_call_and_then_the_answer(question, facts):
    events = [event async for event in Agent("local", TOOLS).stream(question)]
    assert [event.type for event in events[:4]] == ["call", "result", "text", "text"]
    answer = events[-1].run.answer
    assert "".join(event.text for event in events if event.type == "text") == answer
    assert all(fact in answer for fact in facts)


def test_a_review_in_english():
    assert len(review(SAMPLE).summary.split()) > 3


async def test_a_review_in_chinese():
    run = await Agent("local").run(f"请用中文评审这段代码：\n\n{SAMPLE}", output=Review)
    assert sum("一" <= letter <= "鿿" for letter in run.answer.summary) > 5


@pytest.mark.parametrize(
    ("question", "choice", "called"),
    [
        ("Weather in Paris?", "none", []),
        ("Say hello to London.", "required", ["get_current_weather"]),
        ("Weather in Paris?", "convert_currency", ["convert_currency"]),
    ],
)
async def test_tool_choice_binds(question, choice, called):
    model = Model("local", max_tokens=48)
    reply = await model.ask(question, tools=Registry(TOOLS), tool_choice=choice)
    assert [call.wire_name for call in reply.calls[:1]] == called


async def test_a_guessed_write_waits_and_a_plain_one_runs_streamed_or_not():
    paid = []

    @tool
    def pay(name: str, dollars: int) -> str:
        """Send money to a person."""
        paid.append((name, dollars))
        return "Sent."

    agent = Agent("local", [pay])
    whole = await agent.run("Pay my friend some money.", tool_choice="pay")
    *_, streamed = [e async for e in agent.stream("Pay my friend some money.", tool_choice="pay")]
    assert (whole.status, streamed.type, paid) == ("waiting", "waiting", [])
    await agent.run("Pay Ann 20 dollars.")
    assert paid == [("Ann", 20)]


async def test_control_tokens_in_any_text_stay_text():
    engine = await engine_for(DEFAULT)
    special = special_tokens(obtain(DEFAULT))
    assert {"<|start_of_role|>", "<|end_of_text|>", "<tool_call>", "</tools>"} <= set(special)

    async def control_tokens(text):
        schema = {"type": "object", "properties": {text: {"description": text}}}
        arguments = json.dumps({text: text}).replace("<", "\\u003c")
        call = ToolCall("1", "read", "", arguments=arguments)
        messages = [Prompt(text), Reply(text, [call]), ToolResult("1", "read", text)]
        request = Request(messages, text, Declarations.of([Declaration("read", text, schema)]))
        async with engine.request("/apply-template", embedded().body(request, engine)) as response:
            prompt = (await response.json())["prompt"]
        async with engine.request(
            "/tokenize", {"content": prompt, "with_pieces": True}
        ) as response:
            tokens = (await response.json())["tokens"]
        return [token["piece"] for token in tokens if token["piece"] in special]

    harmless = await control_tokens("hello")
    assert harmless.count("<|start_of_role|>") == 5
    assert await control_tokens("".join(special)) == harmless


@pytest.fixture
def smollm():
    need_model(SMOLLM)
    return Model(f"local:{SMOLLM}", max_tokens=64, min_confidence=0)


async def test_a_model_with_no_tool_support_switches_to_react(smollm, monkeypatch):
    requests, send = [], Embedded.send

    def watched(self, request, *rest):
        requests.append(request)
        return send(self, request, *rest)

    monkeypatch.setattr(Embedded, "send", watched)
    reply = await smollm.ask("What is the weather in Tokyo?", tools=Registry(TOOLS[:1]))
    assert [len(request.tools.tools) for request in requests] == [1, 0]
    assert "Action Input:" in requests[1].instructions
    assert reply.calls or reply.text  # At 135M it keeps to the form, but seldom to the task.


async def test_a_conversation_goes_on_far_past_the_context(monkeypatch):
    stop_all()  # The context is set when the model is loaded.
    monkeypatch.setenv("CALLSHEET_LOCAL_CONTEXT", "2048")
    monkeypatch.setenv("CALLSHEET_LOCAL_THREADS", "1")  # More only wait on a busy machine.
    await hold_fifty_turns(Model("local"))
