"""Sub-agents, and agents that a tool runs itself: one tree, under the promises of one run."""

import asyncio
import pickle
import random
import subprocess
import sys
from decimal import Decimal

import pytest
from pydantic import BaseModel

from callsheet import (
    Agent,
    Ask,
    Caller,
    Context,
    Later,
    Limits,
    Price,
    RunFailed,
    UsageError,
    ask_user,
    tool,
)
from callsheet.errors import RunNotFound, ToolError
from callsheet.messages import Reply, Usage
from callsheet.run import Decisions
from callsheet.run.process.presence import Presence
from callsheet.steps import Noted
from callsheet.testing import Script, call, fail, replay


class Bank:
    def __init__(self):
        self.paid = []
        self.entered, self.release = asyncio.Event(), asyncio.Event()

        @tool
        async def pay(cents: int) -> str:
            self.paid.append(cents)
            await asyncio.sleep(0)
            return f"paid {cents}"

        @tool
        async def slow_pay(cents: int) -> str:
            self.entered.set()
            await self.release.wait()
            return await pay(cents)

        @tool(read_only=True)
        async def stall() -> str:
            self.entered.set()
            await self.release.wait()
            return "at last"

        self.pay, self.slow_pay, self.stall = pay, slow_pay, stall
        self.refund = tool(pay, name="refund", approval=True)


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture(params=["memory", "sqlite"])
def journal(request, tmp_path):
    return tmp_path / "runs.db" if request.param == "sqlite" else None


def echo(request):
    return request.messages[-1].text


def ask(name="billing", question="Do it."):
    return call(name, question=question)


def family(replies, tools, journal=None, first=None, **options):
    billing = Agent(Script(*replies), tools, name="billing")
    return Agent(Script(first or ask(), echo), [billing.as_tool()], journal=journal, **options)


def costing(tokens, *calls, text=""):
    return Reply(text, list(calls), usage=Usage(tokens, 0))


async def test_a_child_answers_with_its_parents_caller_and_deps(journal):
    @tool(read_only=True, scope="billing")
    def who(ctx: Context) -> str:
        return f"{ctx.caller.id} {ctx.caller.tenant} {ctx.deps}"

    agent = family([call("who"), echo], [who], journal, deps="db")
    run = await agent.run("Who?", caller=Caller("ann", ["billing"], tenant="acme"))
    [child] = run.children
    assert run.answer == child.answer == "ann acme db"
    assert (child.caller, child.tenant, child.calls[0].name) == ("ann", "acme", "who")
    assert (await agent.get(child)).answer == "ann acme db"
    assert pickle.loads(pickle.dumps(run)).children[0].answer == "ann acme db"


async def test_a_typed_answer_is_given_as_json():
    class Total(BaseModel):
        cents: int

    billing = Agent(Script({"cents": 5}), output=Total, name="billing")
    run = await Agent(Script(ask(), echo), [billing.as_tool()]).run("Total?")
    assert run.answer == '{"cents": 5}'


async def test_a_childs_failure_tells_the_parent_what_was_written(bank):
    run = await family([call("pay", cents=5), fail(401)], [bank.pay]).run("Pay.")
    assert run.calls[0].outcome == "failed"
    assert 'Writes made: pay({"cents":5})' in run.answer.replace(": 5", ":5")
    assert run.children[0].status == "failed"


async def test_deciding_in_the_parent_continues_both(bank, journal):
    told = []
    agent = family([call("refund", cents=5), echo], [bank.refund], journal, on_waiting=told.append)
    run = await agent.run("Refund.")
    [waiting] = run.pending
    assert (waiting.name, waiting.asker, waiting.child) == ("refund", "billing", run.children[0].id)
    assert (run.calls[0].held, run.children[0].status, len(told)) == ("child", "waiting", 1)
    with pytest.raises(UsageError, match="is a child of"):
        await agent.resume(run.children[0], approve=[waiting.id])
    with pytest.raises(UsageError, match="still waits"):
        await agent.resume(run, edit={waiting.id: {"cents": "many"}})
    run = await agent.resume(run, edit={waiting.id: {"cents": 4}})
    assert run.answer.endswith("paid 4")
    await agent.resume(run, approve=[waiting.id])
    assert bank.paid == [4]
    assert (await replay(agent, run)).difference is None


async def test_lists_show_the_tree_as_one_run_and_forget_takes_all_of_it(bank, tmp_path):
    replies = [costing(7, call("refund", cents=5))]
    agent = family(replies, [bank.refund], tmp_path / "runs.db")
    run = await agent.run("Refund.")
    [line] = await agent.runner.store.runs(for_person=True)
    assert (line.id, line.held, line.usage.input_tokens) == (run.id, ("approval",), 7)
    assert len(await agent.runs()) == 1
    assert (await agent.get(run.children[0].id)).pending[0].name == "refund"
    assert await agent.forget(run) == 1
    with pytest.raises(RunNotFound):
        await agent.get(run.children[0].id)


async def test_a_question_a_job_and_an_expiry_wake_a_grandchild(journal):
    keys = []

    def which() -> Ask:
        return Ask("Which?", int)

    def export(ctx: Context) -> Later:
        keys.append(ctx.key)
        return Later()

    hurry = tool(lambda: "ran", name="hurry", approval=True, expires=0.01)
    clerk = Script(call("which"), call("export"), call("hurry"), echo)
    clerk = Agent(clerk, [which, export, hurry], name="clerk")
    agent = family([ask("clerk"), echo], [clerk.as_tool()], journal or ":memory:")
    run = await agent.run("Go.")
    run = await agent.resume(run, results={run.pending[0].id: 7})
    run = await agent.complete(keys[0], "made")
    await asyncio.sleep(0.02)
    run = await agent.resume(run)
    assert "in time" in run.answer
    assert [one.result for one in run.children[0].children[0].calls[:2]] == ["7", "made"]


async def test_children_that_only_read_run_side_by_side():
    meeting = asyncio.Barrier(3)

    @tool(read_only=True, timeout=5)
    async def meet() -> str:
        await meeting.wait()
        return "met"

    tools = [Agent(Script(call("meet"), echo), [meet], name=name).as_tool() for name in "ab"]
    run = await Agent(Script([ask("a"), ask("b"), call("meet")], "Done."), [*tools, meet]).run("Go")
    assert [one.result for one in run.calls] == ["met"] * 3


@pytest.mark.parametrize("side_by_side", [True, False])
async def test_children_make_one_write_once_between_them(bank, journal, side_by_side):
    agents = [Agent(Script(call("pay", cents=5), echo), [bank.pay], name=name) for name in "abcd"]
    tools = [one.as_tool(read_only=side_by_side) for one in agents]
    model = Script([ask(name) for name in "abcd"], call("pay", cents=5), "Done.")
    run = await Agent(model, [*tools, bank.pay], journal=journal).run("Pay.")
    outcomes = [one.outcome for one in run.every_call if one.name == "pay"]
    assert (bank.paid, sorted(outcomes)) == ([5], ["ok"] + ["skipped"] * 4)


async def test_one_child_goes_on_while_its_sibling_waits(bank, journal):
    replies = {"a": 1, "b": 2, "c": 1}
    tools = [
        Agent(Script(call("refund", cents=cents), echo), [bank.refund]).as_tool(
            name, read_only=True
        )
        for name, cents in replies.items()
    ]
    agent = Agent(Script([ask(name) for name in replies], "Done."), tools, journal=journal)
    run = await agent.run("Refund.")
    assert [one.arguments["cents"] for one in run.pending] == [1, 2]
    assert "already waits" in run.calls[2].result
    run = await agent.resume(run, approve=[run.pending[1].id])
    assert (run.status, run.calls[1].result) == ("waiting", "paid 2")
    assert (await agent.resume(run, approve=run.pending)).answer == "Done."
    assert bank.paid == [2, 1]


@pytest.mark.parametrize("seed", range(4))
async def test_decisions_slip_in_while_siblings_run(bank, tmp_path, seed):
    chance = random.Random(seed)

    @tool(read_only=True)
    async def dawdle(n: int) -> None:
        await asyncio.sleep(chance.random() / 200)

    def clerk(n):
        calls = [call("dawdle", n=0), call("refund", cents=n), call("pay", cents=100 + n % 2)]
        model = Script(*calls, *(call("dawdle", n=more) for more in range(1, 4)), "Done.")
        return Agent(model, [dawdle, bank.refund, bank.pay]).as_tool(f"c{n}", read_only=True)

    journal = tmp_path / "runs.db"
    model = Script([ask(f"c{n}") for n in range(6)], "All done.")
    agent, other = Agent(model, map(clerk, range(6)), journal=journal), Agent(journal=journal)
    handle = await agent.runner.start("Go.", events=True)
    while (run := await other.get(handle.id)).status != "done":
        if run.pending:
            await other.runner.decide(run.id, Decisions.of(chance.choice(run.pending)))
        if handle.task.done():
            handle = await agent.runner.resume(handle.id, events=True)
        await asyncio.sleep(chance.random() / 200)
    assert sorted(bank.paid) == [0, 1, 2, 3, 4, 5, 100, 101]
    assert [child.answer for child in run.children] == ["Done."] * 6
    assert [step.n for step in run.steps] == list(range(len(run.steps)))


async def test_a_childs_write_belongs_to_its_turn(bank, journal):
    billing = Agent(Script(*[call("pay", cents=5), echo] * 4), [bank.pay], name="billing")
    agent = Agent(Script(*[ask(), echo] * 4), [billing.as_tool()], journal=journal)
    first = await agent.run("Pay.")
    second = await agent.run("Again.", after=first)
    sibling = await agent.run("Again.", after=first)
    assert bank.paid == [5, 5]
    assert (second.children[0].calls[0].outcome, sibling.children[0].calls[0].outcome) == (
        "ok",
        "skipped",
    )
    if journal:
        await agent.forget(second)
        assert "deleted" in (await agent.get(sibling.id)).children[0].calls[0].result


async def test_a_limit_over_ctx_calls_is_not_split_by_a_child(bank):
    def within_limit(ctx: Context, cents: int) -> bool:
        made = [one for one in ctx.calls if one.name == "pay" and one.outcome == "ok"]
        if cents + sum(one.arguments["cents"] for one in made) > 10:
            raise ToolError("That is over the limit")
        return False

    pay = tool(bank.pay, approval=within_limit)
    billing = Agent(Script(call("pay", cents=5), call("pay", cents=3), echo), [pay], name="billing")
    model = Script(call("pay", cents=4), ask(), call("pay", cents=2), "Done.")
    await Agent(model, [pay, billing.as_tool()]).run("Pay.")
    assert bank.paid == [4, 5]


@pytest.mark.parametrize("limits", [Limits(tokens=100), Limits(cost=0.0001)])
async def test_usage_and_its_limits_span_the_tree(limits):
    look = tool(lambda n: n, name="look", read_only=True)
    price = Price(input=1, output=1)
    replies = (
        costing(60, call("look", n=1)),
        costing(60, call("look", n=2)),
        costing(1, text="Half."),
    )
    billing = Agent(Script(*replies, price=price), [look], name="billing")
    model = Script(costing(10, ask()), costing(1, text="Stopped."), price=price)
    run = await Agent(model, [billing.as_tool()], limits=limits).run("Go.")
    limit = "cost" if limits.cost else "tokens"
    assert (run.stopped_by, run.children[0].stopped_by) == (limit, limit)
    assert (run.usage.input_tokens, run.children[0].usage.input_tokens) == (132, 121)
    assert sum(usage.input_tokens for usage in run.usage_by_model.values()) == 132
    assert run.cost == Decimal("0.000132")


async def test_stop_reaches_a_child_and_a_resume_goes_on_with_it(bank, tmp_path):
    agent = family([call("stall"), echo], [bank.stall], tmp_path / "runs.db")
    running = asyncio.create_task(agent.run("Go.", id="r"))
    await bank.entered.wait()
    run = await agent.cancel("r")
    assert (run.status, run.children[0].status) == ("cancelled", "cancelled")
    await running
    bank.release.set()
    assert (await agent.resume("r")).answer == "at last"


async def test_stop_waits_for_a_childs_write_and_starts_no_other(bank, tmp_path):
    replies = [[call("slow_pay", cents=1), call("pay", cents=2)]]
    agent = family(replies, [bank.slow_pay, bank.pay], tmp_path / "runs.db")
    running = asyncio.create_task(agent.run("Go.", id="r"))
    await bank.entered.wait()
    cancelling = asyncio.create_task(agent.cancel("r"))
    await asyncio.sleep(0.1)
    bank.release.set()
    run = await cancelling
    await running
    assert [one.outcome for one in run.children[0].calls] == ["ok", None]
    assert (run.status, bank.paid) == ("cancelled", [1])


async def test_the_deadline_spans_the_tree_and_tool_seconds_does_not(bank):
    limits = Limits(run_seconds=0.3, tool_seconds=0.01)
    agent = family([lambda _: call("stall"), echo], [bank.stall], limits=limits)
    with pytest.raises(RunFailed) as failure:
        await agent.run("Go.")
    run = failure.value.run
    assert (run.stopped_by, run.calls[0].outcome) == ("run_seconds", None)
    assert run.children[0].status == "cancelled"


async def test_a_resume_after_the_deadline_gives_the_child_its_time_anew(bank):
    @tool(read_only=True)
    async def nap() -> str:
        await asyncio.sleep(0.05)
        return "rested"

    limits = Limits(run_seconds=0.5)
    child = Agent(Script(call("stall"), call("nap"), echo), [bank.stall, nap], limits=limits)
    model = Script(call("billing", question="Look."), echo)
    agent = Agent(model, [child.as_tool(name="billing")], limits=limits)
    with pytest.raises(RunFailed) as failure:
        await agent.run("Go.")
    bank.release.set()
    assert (await agent.resume(failure.value.run)).answer == "rested"


async def test_closing_suspends_the_tree_for_another_agent(bank, tmp_path):
    agent = family([call("stall")], [bank.stall], tmp_path / "runs.db")
    running = asyncio.create_task(agent.run("Go.", id="r"))
    await bank.entered.wait()
    await agent.close()
    await asyncio.wait([running])
    assert running.exception()
    bank.release.set()
    billing = Agent(Script(echo), [bank.stall], name="billing")
    other = Agent(Script(echo), [billing.as_tool()], journal=tmp_path / "runs.db")
    assert (await other.resume("r")).answer == "at last"


async def test_a_superseded_tree_makes_no_further_write(bank, tmp_path):
    journal = tmp_path / "runs.db"
    agent = family([call("stall"), call("pay", cents=5), echo], [bank.stall, bank.pay], journal)
    running = asyncio.create_task(agent.run("Go.", id="r"))
    await bank.entered.wait()
    quick = tool(lambda: "now", name="stall", read_only=True)
    billing = Agent(Script(call("pay", cents=5), echo), [quick, bank.pay], name="billing")
    other = Agent(Script(echo), [billing.as_tool()], journal=journal).runner
    await (await other.work(await other.get("r"))).wait()
    bank.release.set()
    assert ((await running).answer, bank.paid) == ("paid 5", [5])


async def test_a_childs_events_are_marked_and_join_no_answer(journal):
    @tool(read_only=True)
    async def look(ctx: Context) -> str:
        ctx.progress("looking")
        await asyncio.sleep(0.01)
        return "found"

    billing = Agent(Script(call("look"), "It is there."), [look], name="billing")
    agent = Agent(Script(ask(), "Yes."), [billing.as_tool()], journal=journal)
    events = [event async for event in agent.stream("Is it?")]
    run, inner = events[-1].run, [event for event in events if event.type == "child"]
    assert {(event.child, event.name) for event in inner} == {(run.children[0].id, "billing")}
    assert [event.event.type for event in inner[:3]] == ["call", "progress", "result"]
    assert "".join(event.event.text for event in inner[3:]) == "It is there."
    assert "".join(event.text for event in events if event.type == "text") == "Yes."
    again = [event async for event in agent.watch(run, inner[0].event.n) if event.type == "child"]
    assert [event.event.type for event in again] == ["result", "text"]


async def test_a_tree_too_deep_or_a_cycle_is_a_clear_error():
    agent = Agent(Script("Bottom."), name="a6")
    for level in reversed(range(6)):
        agent = Agent(Script(ask(f"a{level + 1}"), echo), [agent.as_tool()], name=f"a{level}")
    assert "nested 5 deep" in (await agent.run("Go.")).answer

    one = Agent(Script(ask("two"), echo), name="one")
    two = Agent(Script(ask("one"), echo), [one.as_tool()], name="two")
    one.runner.toolbox.add(two.as_tool())
    assert "calling itself: one → two → one" in (await one.run("Go.")).answer


def test_as_tool_names_what_is_wrong():
    with pytest.raises(UsageError, match="needs a name"):
        Agent(Script()).as_tool()
    with pytest.raises(UsageError, match="no option 'timeout'"):
        Agent(Script()).as_tool("a", timeout=3)


async def test_a_replay_finds_a_difference_in_a_child(bank):
    run = await family([call("pay", cents=5), echo], [bank.pay]).run("Pay.")
    stricter = family([], [tool(bank.pay, approval=True)])
    difference = (await replay(stricter, run)).difference
    assert (difference.name, difference.what, bank.paid) == ("pay", "approval", [5])


def hosting(inner, how, **options):
    async def delegate_async(task: str) -> str:
        return (await inner.run(task, **options)).text

    def delegate_sync(task: str) -> str:
        return inner.run_sync(task, **options).text

    return tool(delegate_sync if how == "sync" else delegate_async, name="delegate", read_only=True)


@pytest.mark.parametrize("how", ["async", "sync"])
async def test_an_agent_run_inside_a_tool_shares_usage_and_the_ledger(bank, journal, how):
    def reply(request):
        return "Paid." if len(request.messages) > 1 else costing(7, call("pay", cents=5))

    inner = Agent(Script(*[reply] * 6), [bank.pay], name="inner", journal=journal)
    model = Script([call("delegate", task=task) for task in "abc"], call("pay", cents=5), "Done.")
    run = await Agent(model, [hosting(inner, how), bank.pay], journal=journal).run("Pay.")
    assert [child.answer for child in run.children] == ["Paid."] * 3
    assert (bank.paid, run.calls[-1].outcome, run.usage.input_tokens) == ([5], "skipped", 21)


@pytest.mark.parametrize("options", [{"detached": True}, {"id": "own"}, {"thread": "t"}])
async def test_an_agent_can_stand_alone_inside_a_tool(tmp_path, options):
    inner = Agent(Script(costing(7, text="Hi.")), journal=tmp_path / "inner.db")
    model = Script(call("delegate", task="Hi"), echo)
    run = await Agent(model, [hosting(inner, "async", **options)]).run("Go.")
    assert (run.answer, run.children, run.usage.input_tokens) == ("Hi.", [], 0)


async def test_another_tenants_run_is_not_copied_into_the_tree():
    delegate = hosting(Agent(Script("Hi.")), "async", caller=Caller("bo", tenant="other"))
    agent = Agent(Script(call("delegate", task="Hi"), echo), [delegate])
    assert (await agent.run("Go.", caller=Caller("ann", tenant="acme"))).children == []


async def test_an_async_tool_that_blocks_on_an_agent_still_gets_its_answer(bank):
    inner = Agent(Script(call("pay", cents=5), echo), [bank.pay])

    async def delegate() -> str:
        return inner.run_sync("Pay.").answer

    assert (await Agent(Script(call("delegate"), echo), [delegate]).run("Go.")).answer == "paid 5"


async def test_an_async_tool_that_blocks_to_complete_its_agents_job_gets_the_answer():
    def export() -> Later:
        return Later()

    inner = Agent(Script(call("export"), echo), [export], journal=":memory:")

    async def delegate() -> str:
        run = await inner.run("Export.")
        return inner.complete_sync(f"{run.id}:{run.pending[0].id}", "9 rows").answer

    async with inner:
        run = await Agent(Script(call("delegate"), echo), [delegate]).run("Go.")
    assert run.answer == "9 rows"


@pytest.mark.parametrize("how", ["async", "sync"])
async def test_stop_reaches_an_agent_inside_a_write(tmp_path, how):
    entered = asyncio.Event()
    loop = asyncio.get_running_loop()

    @tool(read_only=True)
    async def stall() -> None:
        loop.call_soon_threadsafe(entered.set)
        await asyncio.sleep(60)

    delegate = tool(hosting(Agent(Script(call("stall")), [stall]), how), read_only=False)
    agent = Agent(Script(call("delegate", task="Go")), [delegate], journal=tmp_path / "runs.db")
    running = asyncio.create_task(agent.run("Go.", id="r"))
    await entered.wait()
    run = await asyncio.wait_for(agent.cancel("r"), 10)
    await running
    assert (run.status, run.children[0].status) == ("cancelled", "cancelled")


async def test_an_agent_inside_a_tool_waits_as_its_own_run(bank, journal, caplog):
    inner = Agent(Script(*[call("refund", cents=5), echo] * 2), [bank.refund], journal=journal)
    left = []

    async def delegate(approve: bool) -> str:
        run = await inner.run("Refund.")
        if approve:
            return (await inner.resume(run, approve=run.pending)).answer
        left.append(run)
        return run.status

    agent = Agent(Script(call("delegate", approve=True), echo), [delegate], journal=journal)
    run = await agent.run("Go.")
    assert run.answer == run.children[0].answer == "paid 5"
    agent = agent.replace(model=Script(call("delegate", approve=False), echo))
    run = await agent.run("Go.")
    assert (run.answer, run.pending, "as_tool" in caplog.text) == ("waiting", [], True)
    assert (await inner.resume(left[0], approve=left[0].pending)).answer == "paid 5"


async def test_recovery_only_ends_an_agent_whose_tool_is_gone(bank, tmp_path):
    replies = call("stall"), call("pay", cents=5), echo
    inner = Agent(Script(*replies), [bank.stall, bank.pay], journal=tmp_path / "runs.db")
    outer = Agent(Script(call("delegate", task="Go"), "Done."), [hosting(inner, "async")])
    running = asyncio.create_task(outer.run("Go."))
    await bank.entered.wait()
    await inner.close()
    await running
    bank.release.set()
    [orphan] = await inner.runs(status="running")
    run = await (await inner.runner.recover(await inner.get(orphan.id))).wait()
    assert (run.status, bank.paid) == ("cancelled", [])


def test_a_run_with_no_child_imports_nothing_for_children():
    program = """
import sys
from callsheet import Agent
from callsheet.testing import Script, call
def pay() -> str: return "paid"
Agent(Script(call("pay"), "Done."), [pay]).run_sync("Pay.")
parts = "monty", "run.children", "run.scripts"
print([name for name in sys.modules if any(part in name for part in parts)])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


async def test_a_stop_that_a_commit_meets_first_reaches_every_child(bank, tmp_path, monkeypatch):
    monkeypatch.setattr(Presence, "hear", lambda self, news: None)  # as if it came too late
    stopped = asyncio.Event()

    @tool(read_only=True)
    async def wait_for_stop() -> None:
        await stopped.wait()

    async def research() -> None:
        stalling = Agent(Script(call("stall")), [bank.stall])
        busy = Agent(Script(call("wait_for_stop"), "Done."), [wait_for_stop])
        await asyncio.gather(stalling.run("Look."), busy.run("Look."))

    limits = Limits(tool_seconds=100)
    agent = Agent(Script(call("research")), [research], journal=tmp_path / "runs.db", limits=limits)
    async with agent:
        handle = await agent.runner.start("Go.")
        await bank.entered.wait()
        await asyncio.sleep(0.1)
        log, _ = await agent.runner.load(handle.id)
        await log.amend(lambda state: [Noted("cancel")])
        stopped.set()
        run = await asyncio.wait_for(handle.wait(), 10)
    assert (run.status, run.children[0].status) == ("cancelled", "cancelled")


def by_way_of(route, name, *tools, **arguments):
    """A call that makes this call itself or through a child, and the tools that it needs."""
    if route == "script":
        return call("run_code", code=f"await {name}(**{arguments!r})"), tools
    if route == "sub-agent":
        clerk = Agent(Script(call(name, **arguments), "Did it."), tools, name="clerk")
        return call("clerk", question="Do it."), [clerk.as_tool()]
    return call(name, **arguments), tools


ROUTES = pytest.mark.parametrize("route", ["itself", "script", "sub-agent"])


@ROUTES
async def test_a_write_by_any_route_is_skipped_after_a_denial_in_its_reply(bank, route):
    paying, tools = by_way_of(route, "pay", bank.pay, cents=1)
    model = Script([call("refund", cents=9), paying], "Done.")
    async with Agent(model, [bank.refund, *tools], code=True) as agent:
        run = await agent.run("Go.")
        run = await agent.resume(run, deny=run.pending)
    assert (run.calls[-1].outcome, bank.paid) == ("skipped", [])


@ROUTES
async def test_a_write_is_skipped_after_a_question_by_any_route_in_its_reply(bank, route):
    asking, tools = by_way_of(route, "ask_user", ask_user, question="Pay?")
    model = Script([asking, call("pay", cents=1)], "Done.")
    async with Agent(model, [bank.pay, *tools], code=True) as agent:
        run = await agent.run("Go.")
        run = await agent.resume(run, results={run.pending[0].id: "No."})
    assert (run.calls[-1].outcome, bank.paid) == ("skipped", [])


@ROUTES
async def test_the_next_turn_hears_the_result_of_a_stopped_turns_job(route):
    keys = []

    def export(ctx: Context) -> Later:
        keys.append(ctx.key)
        return Later()

    exporting, tools = by_way_of(route, "export", export)
    model = Script(exporting, "It is.")
    async with Agent(model, tools, code=True, journal=":memory:") as agent:
        await agent.cancel(await agent.run("Export.", thread="t"))
        await agent.complete(keys[0], "may.csv")
        await agent.run("Is it ready?", thread="t")
    assert any("may.csv" in message.text for message in model.requests[-1].messages)
