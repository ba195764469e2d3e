"""The event `partial`: a typed answer as it arrives."""

import json
from dataclasses import dataclass

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from callsheet import Agent, Caller, create_app
from callsheet.events import TextEvent
from callsheet.run.watching.partials import GrowingAnswer
from callsheet.testing import Script, call
from tests.provider import Raw, says, sse


@dataclass
class Form:
    name: str
    lines: list[str]


async def partials(*replies, output=Form):
    events = [event async for event in Agent(Script(*replies)).stream("Go.", output=output)]
    assert events[-1].type == "done"
    return [event.value for event in events if event.type == "partial"]


@pytest.mark.parametrize("wrapping", ["%s", "```json\n%s\n```", "\n %s"])
async def test_a_form_fills(wrapping):
    values = await partials(wrapping % '{"name": "李 雷", "lines": ["a", "b"]}')
    assert {"name": "李"} in values
    assert values[-1] == {"name": "李 雷", "lines": ["a", "b"]}


async def test_a_correction_starts_again():
    values = await partials('{"name": 1, "lines": []}', '{"name": "Ann", "lines": []}')
    assert values[-3:] == [{}, {"name": "Ann"}, {"name": "Ann", "lines": []}]


def as_a_call(text):
    pieces = [{"name": "final_answer"}, *({"arguments": letter} for letter in text)]
    deltas = [{"content": "Here:"}, *({"tool_calls": [{"function": one}]} for one in pieces)]
    last = {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}
    return Raw(sse(*({"choices": [{"delta": delta}]} for delta in deltas), last, "[DONE]"))


def look() -> None: ...


@pytest.mark.parametrize("way", ["alone", "as a call", "after prose"])
@pytest.mark.parametrize("output", [Form, list[str]])
async def test_an_answer_whose_text_is_held_back_fills_too(provider, way, output):
    lines = ["first line", "second line"]
    answer = {"name": "Ann", "lines": lines} if output is Form else lines
    text = json.dumps(answer if output is Form else {"value": answer})
    replies = {"as a call": [as_a_call(text)], "after prose": [says("Well."), says(text)]}
    provider.script(*replies.get(way, [says(text)]))
    async with Agent(provider.model(), [] if way == "alone" else [look]) as agent:
        events = [event async for event in agent.stream("Go.", output=output)]
    assert {event.type for event in events} == {"text", "partial", "done"}
    values = [event.value for event in events if event.type == "partial"]
    assert (len(values) > 4, values[-1]) == (True, answer)
    assert all(type(value) is type(answer) for value in values)
    assert json.loads("".join(event.text for event in events if event.type == "text")) == answer


async def test_a_childs_answer_is_not_the_parents(provider):
    provider.script(says('{"value": ["the child"]}'))
    child = Agent(provider.model(), output=list[str], name="child").as_tool()
    model = Script(call("child", question="Go."), {"name": "Ann", "lines": []})
    events = [event async for event in Agent(model, [child]).stream("Go.", output=Form)]
    assert {event.event.type for event in events if event.type == "child"} == {"text"}
    assert all(isinstance(event.value, dict) for event in events if event.type == "partial")


async def test_the_native_stream_has_them():
    async with Agent(Script('{"name": "Ann"}'), journal=":memory:") as agent:
        transport = httpx2.ASGITransport(create_app(agent, lambda request: Caller("ann")))
        async with httpx2.AsyncClient(transport=transport, base_url="http://test") as client:
            body = {"question": "Go.", "schema": {"type": "object"}, "stream": True}
            told = (await client.post("/api/agent", json=body)).text
    assert 'event: partial\ndata: {"type":"partial","value":{"name":"Ann"}}' in told


async def test_plain_text_has_none():
    assert await partials('{"name": "Ann"}', output=None) == []


async def test_all_of_them_together_are_linear_in_the_answer():
    answer = {"name": "Ann", "lines": ["one line"] * 5000}
    values = await partials(json.dumps(answer))
    assert values[-1] == answer
    assert len(values) > 50
    assert len(json.dumps(values)) < 20 * len(json.dumps(answer))


leaves = st.none() | st.booleans() | st.integers() | st.text()
values = st.recursive(leaves, lambda one: st.lists(one) | st.dictionaries(st.text(), one))


@given(st.dictionaries(st.text(), values, max_size=4), st.booleans())
def test_any_answer_read_by_the_character_ends_whole(value, escaped):
    answer = GrowingAnswer()
    pieces = map(TextEvent, json.dumps(value, ensure_ascii=escaped))
    told = [*map(answer.add, pieces), answer.read()]
    assert [one for one in told if one][-1].value == value
