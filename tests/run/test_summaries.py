"""`summarize=` puts a summary in the place of the turns that are left out."""

import asyncio

import pytest

from callsheet import Agent, Limits, tool
from callsheet.run.history import summaries
from callsheet.steps import Summarized
from callsheet.testing import call, fail
from tests.run.windowed import Windowed, said

FILLER = "rain " * 60
LIMITS = Limits(history_chars=2000)


def keeps_names(request):
    return " ".join(name for name in ("Ann", "Bo") if name in said(request)) or "Rain."


async def talk(agent, questions, run=None):
    runs = []
    for question in questions:
        runs.append(run := await agent.run(question, after=run))
    return runs


@pytest.mark.parametrize("journal", [None, ":memory:"])
async def test_a_summary_is_carried_on_and_paid_for_once_a_cut(journal):
    model, cheap = Windowed(9000), Windowed(9000, keeps_names)
    agent = Agent(model, journal=journal, limits=LIMITS, summarize=cheap)
    runs = await talk(agent, ["I am Ann.", *(f"{n} {FILLER}" for n in range(30))])
    assert "summary of them: Ann" in model.requests[-1].messages[0].text
    assert "I am Ann." not in said(cheap.requests[-1]) and 3 < len(cheap.requests) < 12
    output_tokens = sum(run.usage.output_tokens for run in runs)
    assert output_tokens == 5 * (len(model.requests) + len(cheap.requests))


async def test_the_agents_own_model_can_write_it_within_its_window():
    model = Windowed(1500, lambda request: "Ann " * 2000 if request.instructions else "Noted.")
    runs = await talk(Agent(model, summarize=True), [f"{n} {FILLER}" for n in range(40)])
    assert model.refusals == 1 and "Ann" in said(model.requests[-1])
    assert sum(isinstance(step, Summarized) for run in runs for step in run.steps) < 10


@pytest.mark.parametrize("trouble", ["fails", "is slow", "is too small"])
async def test_a_summary_in_trouble_fails_no_turn_and_the_next_covers_its_gap(trouble, monkeypatch):
    class Troubled(Windowed):
        async def send(self, request, sink):
            if not troubles:
                troubles.append(trouble)
                await asyncio.sleep(30 if trouble == "is slow" else 0)
                raise fail(413 if trouble == "is too small" else 401)
            return await super().send(request, sink)

    monkeypatch.setattr(summaries, "SECONDS", 0.3)
    model, troubles = Windowed(9000), []
    cheap = Troubled(9000, keeps_names)
    agent = Agent(model, journal=":memory:", limits=Limits(history_chars=4000), summarize=cheap)
    await talk(agent, ["I am Ann.", *(f"{n} {FILLER}" for n in range(20))])
    assert troubles and "summary of them: Ann" in said(model.requests[-1])


@pytest.mark.parametrize("processes", [1, 2])
async def test_two_turns_at_once_pay_for_one_summary(tmp_path, processes):
    class Slow(Windowed):
        async def send(self, request, sink):
            await asyncio.sleep(0.2)
            return await super().send(request, sink)

    model, cheap = Windowed(9000), [Slow(9000, keeps_names) for _ in range(processes)]
    path = tmp_path / "runs.db"
    agents = [Agent(model, journal=path, limits=LIMITS, summarize=one) for one in cheap]
    *_, last = await talk(agents[0], ["I am Ann.", *[FILLER] * 7])
    runs = await asyncio.gather(agents[0].run("A?", after=last), agents[-1].run("B?", after=last))
    assert sum(len(one.requests) for one in cheap) == 1
    for run in runs:
        await agents[0].run("And?", after=run)
        assert "summary of them: Ann" in said(model.requests[-1])
    for agent in agents:
        await agent.close()


async def test_a_clients_history_is_not_summed_up_again_for_each_request():
    model, cheap, chat = Windowed(9000), Windowed(9000, keeps_names), []
    agent = Agent(model, limits=LIMITS, summarize=cheap)
    for question in ["I am Ann.", *(f"{n} {FILLER}" for n in range(14))]:
        chat.append({"role": "user", "content": question})
        chat.append({"role": "assistant", "content": (await agent.run(chat)).answer})
    assert len(cheap.requests) <= 4 and "summary of them: Ann" in said(model.requests[-1])


async def test_the_summarizer_is_told_that_a_request_was_stopped():
    cheap = Windowed(9000)
    model = Windowed(9000, lambda request: call("pay") if "Pay" in said(request)[-5:] else "Noted.")
    pay = tool(lambda: None, name="pay", description="Pay.", approval=True)
    agent = Agent(model, [pay], limits=LIMITS, summarize=cheap)
    await talk(agent, [FILLER] * 8, await agent.cancel(await agent.run("Pay.")))
    assert "stopped this request" in said(cheap.requests[0])
