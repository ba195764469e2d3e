"""The event `partial`: a typed answer as it arrives."""

import json
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callsheet import Agent
from callsheet.run.partials import GrowingAnswer
from callsheet.testing import Script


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
    told = [*map(answer.add, json.dumps(value, ensure_ascii=escaped)), answer.read()]
    assert [one for one in told if one][-1].value == value
