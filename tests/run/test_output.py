import enum
from dataclasses import dataclass
from typing import TypedDict

import pytest
from pydantic import BaseModel, Field

from callsheet import Agent, Limits, RunFailed, tool
from callsheet.testing import Script, call
from tests.provider import says


class Review(BaseModel):
    score: int = Field(ge=1, le=10)


@dataclass
class Point:
    x: int


class Row(TypedDict):
    name: str


class Mood(enum.Enum):
    GLAD = "glad"


@pytest.mark.parametrize(
    ("output", "text", "answer"),
    [
        (Review, '```json\n{"score": 7}\n```', Review(score=7)),
        (Point, '{"x": 1}', Point(1)),
        (Row, '{"name": "张三"}', {"name": "张三"}),
        (list[Point], '[{"x": 1}]', [Point(1)]),
        (Mood, '"glad"', Mood.GLAD),
        (Review | Point, '{"x": 2}', Point(2)),
        (dict, '{"any": [1]}', {"any": [1]}),
        ({"type": "array", "items": {"type": "integer"}}, "[1]", [1]),
    ],
)
async def test_each_kind_of_output(output, text, answer):
    assert (await Agent(Script(text)).run("Go", output=output)).answer == answer
    assert (await Agent(Script(text), output=output).run("Go")).answer == answer


async def test_errors_go_back_twice_and_then_the_run_fails_with_the_last_text():
    model = Script("Nice.", {"score": 11}, {"score": 9})
    events = [event async for event in Agent(model).stream("Go", output=Review)]
    assert events[-1].run.answer.score == 9 and "10" in model.requests[2].messages[-1].text
    assert [event.type for event in events].count("reset") == 2
    with pytest.raises(RunFailed) as failure:
        await Agent(Script("a", "b", "c")).run("Go", output=Review)
    assert (failure.value.kind, failure.value.text) == ("output", "c")


async def test_a_typed_answer_that_a_limit_cut_short_fails():
    look = tool(lambda: "x", name="look", description="Look.")
    agent = Agent(Script(call("look"), {"score": 5}), [look], limits=Limits(rounds=1))
    with pytest.raises(RunFailed) as failure:
        await agent.run("Go", output=Review)
    assert failure.value.kind == "limit"


@pytest.mark.parametrize("output", [dict, dict[str, object], {}])
async def test_any_object_is_plain_json_mode(provider, output):
    provider.script(says("[1]"), says('{"a": 1}'))
    assert (await Agent(provider.model()).run("Go", output=output)).answer == {"a": 1}
    assert provider.requests[0]["response_format"] == {"type": "json_object"}
