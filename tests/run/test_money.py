"""`Limits(cost=)`, and a caller's monthly budget."""

import asyncio
import time
from datetime import date
from decimal import Decimal
from functools import partial

import pytest

from callsheet import (
    Agent,
    Caller,
    Context,
    File,
    Limits,
    OverBudget,
    Price,
    Reply,
    RunFailed,
    Usage,
    UsageError,
    tool,
)
from callsheet.events import TextEvent
from callsheet.journal.base import month_of
from callsheet.testing import Script, call, fail, replay
from tests.provider import Raw, calls, fails, says, sse

DOLLAR = Usage(1000, 0)
PRICE = Price(input=1000, output=1000)
ANN = Caller("ann", budget=2)
DONE = Reply("Done.", usage=DOLLAR)


@tool(read_only=True)
def look(n: int) -> int:
    return n


def looks(n):
    return Reply(calls=[call("look", n=n)], usage=DOLLAR)


async def spent(agent, caller=ANN):
    return await agent.runner.store.spent(caller.owner, month_of(time.time()))


async def test_the_cost_limit_stops_like_the_token_limit():
    model = Script(looks(1), looks(2), DONE, price=PRICE)
    agent = Agent(model, [look], limits=Limits(cost=Decimal("1.5")))
    run = await agent.run("Go")
    assert (run.answer, run.stopped_by, run.cost) == ("Done.", "cost", 3)
    assert [request.tool_choice for request in model.requests] == ["auto", "auto", "none"]
    assert (await replay(agent, run)).difference is None


@pytest.mark.parametrize("last", [looks(2), Reply("Cut", finish="cut", usage=DOLLAR)])
async def test_a_resume_does_not_renew_the_cost_limit(last):
    model = Script(looks(1), fail(400), last, price=PRICE)
    agent = Agent(model, [look], limits=Limits(cost=1))
    with pytest.raises(RunFailed) as caught:
        await agent.run("Go")
    run = caught.value.run
    for _ in range(3):  # The first resume still gets the answer that the provider's fault cost.
        with pytest.raises(RunFailed) as caught:
            await agent.resume(run)
    assert (caught.value.run.stopped_by, caught.value.run.cost) == ("cost", 2)
    assert len(model.requests) == 3


async def test_the_limit_counts_by_the_catalogue(provider):
    provider.script(calls(("look", {"n": 1})), says("Done."))
    agent = Agent(provider.model("deepseek:deepseek-chat"), [look], limits=Limits(cost=1e-9))
    assert (await agent.run("Go")).stopped_by == "cost"


async def test_a_gateway_that_drops_the_vendors_figure_is_not_free(provider):
    provider.default = calls(("look", {"n": 1}))
    agent = Agent(provider.model("openrouter:unlisted"), [look], limits=Limits(cost=1))
    with pytest.raises(RunFailed, match="needs the price of openrouter:unlisted"):
        await agent.run("Go")
    assert len(provider.requests) == 1


async def test_summaries_are_paid_at_their_own_price(tmp_path):
    model = Script(*[Reply("a" * 600, usage=DOLLAR)] * 3, price=PRICE)
    cheap = Script(*[Reply("Summed up.", usage=DOLLAR)] * 3, price=Price(input=100, output=0))
    options = {"summarize": cheap, "limits": Limits(history_chars=1000)}
    caller = Caller("ann", budget=9)
    async with Agent(model, journal=tmp_path / "runs.db", **options) as agent:
        runs = [await agent.run("q" * 300, thread="t", caller=caller) for _ in range(3)]
        paid = 3 + Decimal("0.1") * len(cheap.requests)
        assert cheap.requests and sum(run.cost for run in runs) == paid == await spent(agent)


async def test_a_server_that_reports_no_tokens_reaches_the_limit_too():
    model = Script(call("look", n=1), "Done.", price=PRICE)
    assert (await Agent(model, [look], limits=Limits(cost=0.01)).run("Go")).stopped_by == "cost"


async def test_a_limit_or_budget_is_refused_where_no_price_is_known(tmp_path):
    model = Script(price=PRICE, fallback=Script(price=PRICE, fallback="qwen:qwen3.7-plus"))
    with pytest.raises(UsageError, match=r"Limits\(cost=\) needs the price of qwen:.*Price\("):
        await Agent(model, limits=Limits(cost=1)).run("Go")
    async with Agent(model, journal=tmp_path / "runs.db") as agent:
        with pytest.raises(OverBudget, match="budget needs the price of qwen:"):
            await agent.run("Go", caller=ANN)
        assert not await agent.runs()
    with pytest.raises(UsageError, match="kept in a journal"):
        await Agent(Script(price=PRICE)).run("Go", caller=ANN)


@pytest.mark.parametrize("amount", [0, -1, float("nan"), "5", True])
def test_an_amount_is_a_number_above_0(amount):
    for make in (lambda: Limits(cost=amount), lambda: Caller("ann", budget=amount)):
        with pytest.raises(UsageError, match="US dollars above 0"):
            make()


async def test_a_budget_outlives_restarts_and_deleted_runs(journal_url):
    async with Agent(Script(DONE, price=PRICE), journal=journal_url) as agent:
        await agent.run("One", caller=ANN, id="first")
    model = Script(looks(1), DONE, price=PRICE)
    async with Agent(model, [look], journal=journal_url) as agent:
        with pytest.raises(RunFailed, match=r"budget of \$2") as caught:
            await agent.run("Two", caller=ANN)
        assert (caught.value.run.stopped_by, len(model.requests)) == ("budget", 1)
        with pytest.raises(RunFailed, match="budget"):
            await agent.resume(caught.value.run)
        assert (await agent.run("One", caller=ANN, id="first")).answer == "Done."
        assert await agent.forget(caller="ann") == 2
        with pytest.raises(OverBudget):
            await agent.run("Three", caller=ANN)
        namesake = Caller("ann", tenant="acme", budget=2)
        await agent.run("Four", caller=namesake)
        assert (await spent(agent), await spent(agent, namesake)) == (2, 1)
        days = {"since": date.min, "until": date.max}
        lines = await agent.runner.store.spending("caller", **days)
        assert [(one.name[:11], one.tenant, one.cost) for one in lines] == [
            ("(forgotten)", None, 2),
            ("ann", "acme", 1),
        ]
        [line] = await agent.runner.store.spending("model", tenant="acme", **days)
        assert (line.name, line.requests, line.input_tokens) == (model.name, 1, 1000)


async def test_forgetting_takes_names_off_the_sums_and_refunds_nothing(journal_url):
    caller = Caller("zoe", tenant="zoo", budget=2)
    async with Agent(Script(DONE, DONE, price=PRICE), journal=journal_url) as agent:
        report = partial(agent.runner.store.spending, "caller", since=date.min)
        for paid in (1, 2):
            await agent.run("Go", caller=caller)
            await agent.forget(caller=caller)
            [line] = await report(tenant="zoo")
            assert line.cost == paid and "zoe" not in str(line)
        await agent.forget(tenant="zoo")
        assert "zo" not in str(await report()) and not await report(tenant="zoo")
        with pytest.raises(OverBudget):
            await agent.run("Go", caller=caller)


async def test_a_budget_is_renewed_with_the_month(tmp_path, monkeypatch):
    async with Agent(Script(DONE, DONE, price=PRICE), journal=tmp_path / "runs.db") as agent:
        caller, now = Caller("ann", budget=1), time.time
        await agent.run("One", caller=caller)
        monkeypatch.setattr(time, "time", lambda: now() + 31 * 86400)
        assert (await agent.run("Two", caller=caller)).answer == "Done."


async def test_workers_pass_a_budget_only_by_the_rounds_in_flight(journal_url):
    caller = Caller("ann", budget=10)
    models = [Script(*map(looks, range(100)), price=PRICE) for _ in range(2)]
    one, other = (Agent(model, [look], journal=journal_url) for model in models)
    async with one, other:
        runs = (agent.run("Go", caller=caller) for agent in (one, other, one, other))
        faults = await asyncio.gather(*runs, return_exceptions=True)
        assert all("budget" in str(fault) for fault in faults)
        assert 10 <= await spent(one, caller) == sum(len(m.requests) for m in models) <= 13


class Endless(Script):
    async def send(self, request, sink):
        if sink:
            sink(TextEvent("word " * 800))
        await asyncio.Event().wait()


class Breaking(Script):
    """Its first stream breaks off before any tokens are reported."""

    has_broken = False

    async def send(self, request, sink):
        if self.has_broken:
            return await super().send(request, sink)
        self.has_broken = True
        sink(TextEvent("word " * 800))
        raise fail(502)


@pytest.mark.parametrize(("price", "cost"), [(PRICE, None), (Price(input=0, output=0), 0)])
async def test_a_request_that_was_given_up_has_no_false_cost_of_0(price, cost):
    with pytest.raises(RunFailed) as caught:
        await Agent(Endless(price=price), limits=Limits(run_seconds=0.3)).run("Go")
    assert caught.value.run.cost == cost


async def test_a_stream_that_broke_off_is_unknown_or_estimated_and_never_free():
    async def cost(limits):
        agent = Agent(Breaking(DONE, price=PRICE), limits=limits)
        return (await (await agent.runner.start("Go", events=True)).wait()).cost

    assert await cost(Limits()) is None
    assert 2 <= await cost(Limits(cost=9)) < 2.1


async def test_a_summary_with_no_token_counts_is_charged_to_the_budget():
    model = Script(*[Reply("a" * 600, usage=DOLLAR)] * 3, price=PRICE)
    options = {"summarize": Script("Sum.", "Sum.", price=PRICE), "journal": ":memory:"}
    caller = Caller("ann", budget=9)
    async with Agent(model, limits=Limits(history_chars=1000), **options) as agent:
        runs = [await agent.run("q" * 300, thread="t", caller=caller) for _ in range(3)]
        assert sum(run.cost for run in runs) == await spent(agent) > 3


async def test_leaving_before_the_end_of_a_stream_is_not_free(tmp_path):
    async with Agent(Endless(price=PRICE), journal=tmp_path / "runs.db") as agent:
        handle = await agent.runner.start("Go", caller=ANN, events=True)
        await anext(aiter(handle))
        await (await agent.runner.cancel(handle.id)).wait()
        assert 1 <= await spent(agent) < 1.1


def team(child, *replies, inside_a_tool=False, **options):
    """A parent that asks its child, as a sub-agent or from inside a plain tool."""
    helper = Agent(child, [look], name="helper")

    @tool(read_only=True)
    async def help(question: str) -> str:
        return (await helper.run(question)).answer

    asks = Reply(calls=[call("help", question="Look")], usage=DOLLAR)
    asking = help if inside_a_tool else helper.as_tool(name="help", description="Helps.")
    return Agent(Script(asks, *replies, price=PRICE), [asking], **options)


@pytest.mark.parametrize("inside_a_tool", [False, True])
async def test_the_cost_limit_spans_children(inside_a_tool):
    child = Script(looks(1), DONE, price=PRICE)
    run = await team(child, DONE, inside_a_tool=inside_a_tool, limits=Limits(cost=2)).run("Go")
    assert (run.cost, run.children[0].cost, run.stopped_by) == (4, 2, "cost")
    assert child.requests[1].tool_choice == "none"


@pytest.mark.parametrize("inside_a_tool", [False, True])
async def test_a_budget_spans_children(tmp_path, inside_a_tool):
    child = Script(*map(looks, range(9)), price=PRICE)
    async with team(child, inside_a_tool=inside_a_tool, journal=tmp_path / "runs.db") as agent:
        with pytest.raises(RunFailed, match="budget"):
            await agent.run("Go", caller=Caller("ann", budget=3))
        assert (await spent(agent), len(child.requests)) == (3, 2)


@pytest.mark.parametrize("inside_a_tool", [False, True])
async def test_a_child_with_no_price_is_not_asked_under_a_limit(inside_a_tool):
    child = Script(DONE)
    run = await team(child, DONE, inside_a_tool=inside_a_tool, limits=Limits(cost=9)).run("Go")
    assert not child.requests and run.cost == 2


@pytest.mark.parametrize("limits", [Limits(cost=2), Limits(tokens=2000)])
@pytest.mark.parametrize("way", ["script", "calls", "tool"])
async def test_no_new_child_is_asked_once_a_limit_is_spent(limits, way):
    child = Script(*[DONE] * 20, price=PRICE)
    helper = Agent(child, name="helper")

    async def ask_all() -> None:
        for n in range(20):
            await helper.run(f"Item {n}")

    first = {
        "script": [call("run_code", code="for n in range(20): await helper(f'Item {n}')")],
        "calls": [call("helper", question=f"Item {n}") for n in range(20)],
        "tool": [call("ask_all")],
    }[way]
    model = Script(Reply(calls=first, usage=DOLLAR), DONE, price=PRICE)
    tools = [helper.as_tool(read_only=False), ask_all]
    run = await Agent(model, tools, code=True, limits=limits).run("Go")
    assert (len(child.requests), run.cost) == (1, 3)


def half_a_call(request):
    function = {"name": "look", "arguments": '{"n": '}
    pieces = [function, *[{"arguments": "1"}] * 999]
    deltas = ({"tool_calls": [{"index": 0, "function": one}]} for one in pieces)
    return Raw(sse(*({"choices": [{"delta": delta}]} for delta in deltas)), drop=True)


def too_late(request):
    time.sleep(0.5)
    return says("Late.")


def unreadable_call(request):
    return Raw({"error": {"message": "Failed.", "code": "tool_use_failed"}}, 400)


@pytest.mark.parametrize(
    ("fault", "least"), [(half_a_call, 1), (too_late, 0.01), (unreadable_call, 0.01)]
)
async def test_a_request_that_the_model_began_is_never_free(provider, fault, least):
    async def cost(limits):
        provider.script(fault, Raw({"choices": [says("Done.")], "usage": {"cost": 0}}))
        model = provider.model(price=PRICE)
        model.backoff, model.wait_seconds = 0, 0.3
        return (await Agent(model, [look], limits=limits).run("Go")).cost

    assert await cost(Limits()) is None
    assert least <= await cost(Limits(cost=9)) < least + 0.2


OPENING = {"choices": [{"delta": {"role": "assistant", "content": ""}}]}


@pytest.mark.parametrize("refusal", [fails(503), Raw(sse(OPENING, {"error": {"code": 429}}))])
async def test_a_request_that_the_provider_turned_away_is_free(provider, refusal):
    provider.script(refusal, Raw({"choices": [says("Done.")], "usage": {"cost": 0.5}}))
    model = provider.model(price=PRICE)
    model.backoff = 0
    assert (await Agent(model, limits=Limits(cost=9)).run("Go")).cost == Decimal("0.5")


async def test_a_file_is_estimated_as_its_text_would_be():
    async def cost(*question):
        return (await Agent(Script("Ok", price=PRICE), limits=Limits(cost=99)).run(question)).cost

    text = "word " * 8000
    assert 10 <= await cost("Read", File.from_bytes(text.encode(), name="a.txt")) < 10.1
    assert 10 <= await cost("Read", text) < 10.1


async def test_leaving_is_not_free_where_only_the_provider_knows_the_price(provider):
    def endless(request):
        while True:
            yield from sse({"choices": [{"delta": {"content": "word"}}]})
            time.sleep(0.01)

    provider.default = lambda request: Raw(endless(request))
    async with Agent(provider.model("openrouter:unlisted"), journal=":memory:") as agent:
        handle = await agent.runner.start("Go", caller=ANN, events=True)
        await anext(aiter(handle))
        await agent.cancel(handle.id)
        assert 0 < await spent(agent) < 0.01


async def test_no_retry_or_fallback_is_sent_once_failed_attempts_have_spent_the_budget():
    other = Script(DONE, price=PRICE)
    for retries in (9, 1):
        model = Script(*[Reply(usage=DOLLAR)] * 9, price=PRICE, retries=retries, fallback=other)
        async with Agent(model, journal=":memory:") as agent:
            with pytest.raises(RunFailed, match="budget") as caught:
                await agent.run("Go", caller=ANN)
            assert (caught.value.run.stopped_by, await spent(agent)) == ("budget", 2)
    assert not other.requests


async def test_no_request_follows_a_summary_that_has_spent_the_budget():
    model = Script(*[Reply("a" * 600, usage=Usage(1, 0))] * 3, price=PRICE)
    dear = Script(Reply("Summed up.", usage=Usage(5000, 0)), price=PRICE)
    options = {"summarize": dear, "journal": ":memory:", "limits": Limits(history_chars=1000)}
    async with Agent(model, **options) as agent:
        with pytest.raises(RunFailed, match="budget"):
            for _ in range(3):
                asked = len(model.requests)
                await agent.run("q" * 300, thread="t", caller=ANN)
    assert (len(dear.requests), len(model.requests)) == (1, asked)


@pytest.mark.parametrize("own", [None, ":memory:", "runs.db", "link.db", "other.db"])
async def test_an_inner_agent_of_the_same_caller_is_booked_once_in_any_journal(tmp_path, own):
    (tmp_path / "link.db").symlink_to(tmp_path / "runs.db")
    journal = tmp_path / own if own and own.endswith(".db") else own
    async with Agent(Script(DONE, price=PRICE), journal=journal) as helper:

        async def help(ctx: Context) -> str:
            return (await helper.run("Look", caller=ctx.caller)).answer

        model = Script(Reply(calls=[call("help")], usage=DOLLAR), DONE, price=PRICE)
        async with Agent(model, [help], journal=tmp_path / "runs.db") as agent:
            run = await agent.run("Go", caller=Caller("ann", budget=9))
            assert (run.calls[0].result, run.cost, await spent(agent)) == ("Done.", 3, 3)
