"""Fifty turns with a tool, which a real model with a window of 2,048 tokens must get through."""

from callsheet import Agent
from callsheet.steps import Trimmed
from examples.weather import SAMPLE_WEATHER, get_current_weather


async def hold_fifty_turns(model):
    runs = []
    async with Agent(model, [get_current_weather], journal=":memory:") as agent:
        for turn in range(50):
            city, _, chinese_city, _, _ = SAMPLE_WEATHER[turn % len(SAMPLE_WEATHER)]
            english = f"What is the weather in {city} now?"
            question = f"{chinese_city}现在的天气怎么样？" if turn % 9 == 6 else english
            question = f"Say only the number {turn}." if turn % 3 else question
            runs.append(await agent.run(question, thread="weather"))
    assert {run.status for run in runs} == {"done"} and model.window.tokens == 2048
    cuts = [n for n, run in enumerate(runs) if any(isinstance(s, Trimmed) for s in run.steps)]
    assert 0 < len(cuts) < 15
    # A small model may answer from an earlier turn, but it must still be able to call.
    assert any(call.outcome == "ok" for run in runs[cuts[0] :] for call in run.calls)
    return runs
