"""Edits, questions, jobs and expiry, through the library."""

import asyncio
import contextvars
import pickle
import threading
import time
from datetime import date, datetime
from datetime import time as time_of_day
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from callsheet import (
    Agent,
    Ask,
    Caller,
    Context,
    Later,
    Limits,
    Registry,
    RunNotFound,
    ToolError,
    UsageError,
    ask_user,
    tool,
)
from callsheet.run import answer_in, call_directly
from callsheet.testing import Script, call, replay
from callsheet.tools.results import render


def over_the_limit(cents):
    if cents > 100_000:
        raise ToolError("No refund is over 1,000.00.")
    return cents > 5000 and "Over the 50.00 limit."


class Shop:
    def __init__(self, journal):
        self.journal, self.done, self.keys, self.agents = journal, [], [], []
        self.expires = 3600

    def agent(self, *replies, more=(), **options):
        @tool(approval=over_the_limit, approver="finance", expires=self.expires)
        def refund(order: int, cents: int, note: str = "") -> str:
            self.done.append(cents)
            return f"refunded {cents}"

        def choose_order() -> Ask:
            return Ask("Which order?", int, expires=self.expires)

        def export(ctx: Context, month: str) -> Later:
            self.keys.append(ctx.key)
            return Later(expires=self.expires)

        @tool(read_only=True)
        def look() -> str:
            self.done.append("look")
            return "seen"

        tools = [refund, choose_order, export, look, ask_user, *more]
        self.agents.append(Agent(Script(*replies), tools, journal=self.journal, **options))
        return self.agents[-1]


@pytest.fixture
async def shop(tmp_path):
    made = Shop(tmp_path / "runs.db")
    yield made
    for agent in made.agents:
        await agent.close()


def refund(cents=8000):
    return call("refund", order=7, cents=cents)


def export():
    return call("export", month="May")


async def replays(agent, run):
    return (await replay(agent, run)).difference is None


async def test_a_waiting_call_says_why_for_whom_and_until_when(shop):
    run = await shop.agent(refund()).run("?")
    [held] = run.pending
    assert (held.why, held.approver) == ("Over the 50.00 limit.", "finance")
    assert held.expires == pytest.approx(time.time() + 3600, abs=60)
    assert list(held.schema["properties"]) == ["order", "cents", "note"]


async def test_an_edit_runs_in_place_of_the_call_and_the_model_is_told(shop):
    run = await shop.agent(refund()).run("?")
    agent = shop.agent(refund(), refund(4000), "Done.")
    run = await agent.resume(run.id, edit={run.pending[0]: {"cents": "4000", "order": 7}}, by="fay")
    first = run.calls[0]
    assert (shop.done, first.by, first.arguments["cents"]) == ([4000], "fay", 4000)
    assert first.changes == {"cents": {"from": 8000, "to": 4000}}
    assert "cents is now 4000" in first.result and first.result.endswith("refunded 4000")
    assert [one.outcome for one in run.calls] == ["ok", "skipped", "skipped"]  # Both are known.
    assert (await agent.get(run.id)).calls == run.calls
    assert await replays(agent, run)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cents": "lots"}, "cents"),
        ({"cents": 40.5}, "cents"),
        ({"cents": True}, "cents"),
        ({"cents": None}, "cents"),
        ({"cents": float("nan")}, "cents"),
        ({"amount": 1}, "amount"),
        ({"cents": 200_000}, "No refund is over"),
        ("cents=1", "edit= takes"),
    ],
)
async def test_a_bad_edit_changes_nothing(shop, changes, words):
    agent = shop.agent(refund())
    run = await agent.run("?")
    with pytest.raises(UsageError, match=words):
        await agent.resume(run, edit={run.pending[0].id: changes})
    assert len((await agent.get(run.id)).steps) == len(run.steps) and not shop.done


async def test_an_edit_into_a_write_that_was_made_does_not_repeat_it(shop):
    agent = shop.agent(refund(4000), refund(), "Done.")
    run = await agent.run("?")
    run = await agent.resume(run, edit={run.pending[0].id: {"cents": 4000}})
    assert (shop.done, run.calls[1].outcome) == ([4000], "skipped")


async def test_an_edit_keeps_exact_numbers_and_leaves_omitted_arguments_out():
    got = []
    schema = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"default": 1}}}

    @tool(approval=True)
    def pay(amount: Decimal, day: date) -> None:
        got.append((amount, day))

    raw = type(pay).from_schema("raw", "", schema, lambda **given: got.append(given), approval=True)
    agent = Agent(
        Script([call("pay", amount=1, day="2027-01-01"), call("raw", a=1)], "."), [pay, raw]
    )
    run, exact = await agent.run("?"), Decimal("12345678901234567.89")
    run = await agent.resume(run, edit={run.pending[0]: {"amount": exact, "day": date(2027, 2, 3)}})
    await agent.resume(run, edit={run.pending[0]: {"a": 2, "b": 1}})
    assert got == [(exact, date(2027, 2, 3)), {"a": 2}]


@pytest.mark.parametrize(
    ("asked", "how", "outcome"),
    [
        (refund, "approve", "denied"),
        (refund, None, "denied"),
        (lambda: call("choose_order"), "results", "denied"),
        (export, None, "unknown"),
    ],
)
async def test_a_wait_that_has_expired_is_given_up(shop, asked, how, outcome):
    shop.expires = 0.01
    agent = shop.agent(asked(), "Sorry.")
    run = await agent.run("?")
    await asyncio.sleep(0.02)
    id = run.pending[0].id
    decision = {"approve": {"approve": id}, "results": {"results": {id: 7}}, None: {}}[how]
    run = await agent.resume(run, **decision)
    assert (run.answer, run.calls[0].outcome, shop.done) == ("Sorry.", outcome, [])
    assert "in time" in run.calls[0].result and await replays(agent, run)


async def test_an_answer_is_checked_and_becomes_the_result(shop):
    run = await shop.agent(call("choose_order")).run("?")
    [asked] = run.pending
    assert (asked.held, asked.why, asked.schema) == ("ask", "Which order?", {"type": "integer"})
    agent = shop.agent(call("choose_order"), "Done.")
    for wrong in (
        {"results": {asked.id: "the red one"}},
        {"approve": asked},
        {"edit": {asked: {}}},
    ):
        with pytest.raises(UsageError, match="choose_order"):
            await agent.resume(run.id, **wrong)
    run = await agent.resume(run.id, results={asked.id: 7})
    run = await agent.resume(run.id, deny=run.pending)  # The same question is no repeated write.
    assert [(one.result, one.write) for one in run.calls] == [
        ("7", False),
        ("The user declined to answer.", False),
    ]
    assert await replays(agent, run)


async def test_a_write_beside_a_question_is_left_for_the_model_to_ask_again(shop):
    agent = shop.agent([call("ask_user", question="确定吗？"), refund(10)], "好的。")
    run = await agent.run("?")
    run = await agent.resume(run, results={run.pending[0].id: "不"})
    assert ([one.outcome for one in run.calls], shop.done) == (["ok", "skipped"], [])


async def test_a_write_behind_an_unanswered_question_holds_up_no_later_turn(shop):
    agent = shop.agent([call("choose_order"), refund(10)], refund(10), "Paid.", "It was paid.")
    first = await agent.run("Refund something.", thread="t")
    await agent.run("Never mind which, refund 10.", thread="t")
    assert shop.done == [10]
    await agent.resume(first, results={first.pending[0].id: 7})
    assert shop.done == [10]


async def test_a_write_behind_a_childs_question_runs_at_most_once(shop):
    clerk = shop.agent(call("choose_order"), "Order 7.").as_tool(name="clerk", description="Asks.")
    both = [call("clerk", question="?"), refund(10)]
    agent = shop.agent(both, refund(10), "Paid.", "It is paid.", more=[clerk])
    first = await agent.run("Refund something.", thread="t")
    await agent.run("Never mind which, refund 10.", thread="t")
    first = await agent.resume(first, results={first.pending[0].id: 7})
    assert (shop.done, first.calls[-1].outcome) == ([10], "skipped")


async def test_an_expired_approval_that_nobody_swept_holds_up_no_later_turn(shop):
    shop.expires = 0.01
    first = await shop.agent(refund()).run("Refund.", thread="t")
    await asyncio.sleep(0.02)
    shop.expires = 3600
    agent = shop.agent(refund(), "Paid.", "It was too late.")
    second = await agent.run("Try again.", thread="t")
    for run in (second, first):
        await agent.resume(run.id, approve=run.pending)
    assert shop.done == [8000]


class Address(BaseModel):
    city: str


@pytest.mark.parametrize(
    ("kind", "message", "answers"),
    [
        (str, " 7 ", ["7"]),
        (str, '{"a": 1}', ['{"a": 1}']),
        (int, "7", [7]),
        (int, "not 7", []),
        (float, "2.5", [2.5]),
        (bool, "Yes.", [True]),
        (bool, "不要", [False]),
        (bool, "maybe", []),
        (date, "2027-01-02", ["2027-01-02"]),
        (Literal["red", "blue"], "red", ["red"]),
        (Literal["red", "blue"], "green", []),
        (list[int], "[1, 2]", [[1, 2]]),
        (list[int], "not [1, 2]", []),
        (Address, '{"city": "西安"}', [{"city": "西安"}]),
        (Address, "西安", []),
        (int, "７。", [7]),
        (int, "7²", []),
        (str, "７。", ["７。"]),
        (Decimal, "never mind", []),
        (Decimal | None, "never mind", []),
        (Decimal, "12.55", [Decimal("12.55")]),
        (Annotated[Decimal, Field(gt=0)], "-5", []),
        (list[Decimal], '["x"]', []),
        (datetime, "2027-01-05 10:00", ["2027-01-05 10:00"]),
        (datetime, "2027-01-05T10:00:00Z", ["2027-01-05T10:00:00Z"]),
        (datetime, "2027-02-30 10:00", []),
        (datetime, "2027-01-05", []),
        (time_of_day, "10:00", ["10:00"]),
        (time_of_day, "25:00", []),
    ],
)
async def test_a_chat_message_answers_where_the_type_allows(kind, message, answers):
    def question() -> Ask:
        return Ask("?", kind)

    agent = Agent(Script(call("question"), "."), [question])
    run = await agent.run("?")
    results = answer_in(message, run.pending)
    [asked] = (await agent.resume(run, results=results)).calls
    assert asked.result == (render(answers[0], 100)[0] if answers else None)


async def test_reads_pass_a_job_and_writes_wait_for_it(shop):
    run = await shop.agent([export(), call("look"), refund(10)]).run("?")
    assert ([one.held for one in run.pending], shop.done) == (["later"], ["look"])
    agent = shop.agent("Done.")
    with pytest.raises(UsageError, match="only for its result"):
        await agent.resume(run.id, deny=run.pending)
    run = await agent.complete(shop.keys[0], {"rows": 3})
    assert (run.answer, run.calls[0].result, shop.done) == ("Done.", '{"rows": 3}', ["look", 10])
    assert (await agent.complete(shop.keys[0], "other")).calls == run.calls
    assert await replays(agent, run)


async def test_a_job_that_failed_may_be_started_again(shop):
    agent = shop.agent(export(), export())
    await agent.run("?")
    run = await agent.complete(shop.keys[0], error="The disk is full.")
    assert (run.calls[0].outcome, run.calls[0].result) == ("failed", "The disk is full.")
    assert len(shop.keys) == 2


@pytest.mark.parametrize("read_only", [False, True])
async def test_a_job_may_report_before_its_tool_returns(shop, read_only):
    @tool(read_only=read_only)
    async def quick(ctx: Context) -> Later:
        assert (await agent.complete(ctx.key, "first")).status == "running"
        await agent.complete(ctx.key, "second")
        return Later()

    agent = shop.agent(call("quick"), "Done.", more=[quick])
    run = await agent.run("?")
    assert (run.answer, run.calls[0].result) == ("Done.", "first")
    assert await replays(agent, run)


@pytest.mark.parametrize("apart", [False, True], ids=["in the tool", "by a job that it awaits"])
@pytest.mark.parametrize("again", [False, True], ids=["first report", "second report"])
async def test_another_tool_of_the_run_may_report_a_job(shop, apart, again):
    @tool(read_only=not again, timeout=5)
    async def poll() -> str:
        context = contextvars.Context() if apart else None
        report = asyncio.create_task(agent.complete(shop.keys[0], "made"), context=context)
        return (await report).status

    agent = shop.agent([export(), call("poll")], "Done.", more=[poll])
    run = await agent.run("?")
    if again:
        await agent.complete(shop.keys[0], "made")
    run = await agent.resume(run.id)
    assert [one.result for one in run.calls] == ["made", "running"] and run.answer == "Done."


@pytest.mark.parametrize(
    ("deed", "result", "status"),
    [
        (lambda agent: agent.cancel("r"), "running", "cancelled"),
        (lambda agent: agent.resume("r"), "running", "done"),
        (lambda agent: agent.run("?", thread="t", id="r"), "running", "done"),
        (lambda agent: agent.run("More", thread="t"), "its own thread", "done"),
    ],
    ids=["cancel", "resume", "the same id", "its thread"],
)
async def test_a_tool_never_waits_for_its_own_run(shop, deed, result, status):
    @tool(timeout=5)
    async def meddle() -> str:
        try:
            return (await deed(agent)).status
        except UsageError as error:
            return str(error)

    agent = shop.agent(call("meddle"), "Done.", more=[meddle])
    run = await agent.run("?", thread="t", id="r")
    assert (run.status, run.calls[0].outcome) == (status, "ok") and result in run.calls[0].result


async def test_a_job_that_reported_is_known_though_its_tool_raised(shop):
    async def broken(ctx: Context) -> Later:
        await agent.complete(ctx.key, "made")
        raise OSError

    agent = shop.agent(call("broken"), "Done.", more=[broken])
    [made] = (await agent.run("?")).calls
    assert (made.outcome, made.late, await agent.runs(unknown=True)) == ("unknown", "made", [])


async def test_a_result_after_expiry_is_late(shop):
    shop.expires = 0.01
    agent = shop.agent(export(), "No news.")
    run = await agent.run("?")
    await asyncio.sleep(0.02)
    await agent.resume(run)
    for result in ("made", "again"):
        [made] = (await agent.complete(shop.keys[0], result)).calls
        assert (made.outcome, made.late_outcome, made.late) == ("unknown", "ok", "made")


async def test_a_cancelled_run_keeps_its_jobs_result_for_the_next_turn(shop):
    agent = shop.agent(export(), export(), "It is ready.")
    run = await agent.run("?", thread="t")
    await agent.cancel(run)
    assert (await agent.complete(shop.keys[0], "may.csv")).status == "cancelled"
    [again] = (await agent.run("Well?", thread="t")).calls
    assert (again.outcome, len(shop.keys)) == ("skipped", 1) and "may.csv" in again.result


async def test_only_a_job_can_be_completed(shop):
    agent = shop.agent(refund(), call("choose_order"))
    for _ in range(2):
        run = await agent.run("?")
        with pytest.raises(UsageError, match="no job"):
            await agent.complete(f"{run.id}:{run.pending[0].id}", 1)
    for key, error in ((f"{run.id}:x", RunNotFound), ("x:y", RunNotFound), ("x", UsageError)):
        with pytest.raises(error):
            await agent.complete(key, 1)


async def test_an_edited_job_remembers_who_approved_it(shop):
    @tool(approval=True)
    def ship(ctx: Context, boxes: int) -> Later:
        shop.keys.append(ctx.key)
        return Later()

    agent = shop.agent(call("ship", boxes=9), "Done.", more=[ship])
    [held] = (run := await agent.run("?")).pending
    for _ in range(2):
        run = await agent.resume(run, edit={held.id: {"boxes": 2}}, by="fay")
    run = await agent.complete(*shop.keys, "sent")
    assert (run.calls[0].by, run.calls[0].arguments) == ("fay", {"boxes": 2})
    assert "boxes is now 2" in run.calls[0].result and await replays(agent, run)


async def test_no_wait_counts_in_the_runs_seconds(shop):
    agent = shop.agent(export(), "Done.", limits=Limits(run_seconds=0.5))
    await agent.run("?")
    await asyncio.sleep(0.6)
    assert (await agent.complete(shop.keys[0], 1)).answer == "Done."


async def test_on_waiting_hears_of_each_wait_once_and_may_decide(shop):
    heard = []

    async def on_waiting(run):
        heard.append(run.pending[0].held)
        if heard[-1] == "approval":
            await agent.resume(run, approve=run.pending)

    agent = shop.agent(refund(), export(), on_waiting=on_waiting)
    run = await agent.run("?")
    await agent.resume(run.id)
    assert (heard, shop.done) == (["approval", "later"], [8000])


async def test_a_failing_on_waiting_leaves_the_run_waiting(shop, caplog):
    def on_waiting(run):
        raise OSError(threading.current_thread().name)

    assert (await shop.agent(refund(), on_waiting=on_waiting).run("?")).status == "waiting"
    assert "on_waiting failed" in caplog.text


async def test_a_registry_tells_the_model_what_it_cannot_wait_for():
    asked = await Registry([ask_user]).execute("ask_user", '{"question": "Which?"}')
    assert asked.outcome == "ok" and asked.result.endswith("Which?")


@pytest.mark.parametrize(
    "make",
    [
        lambda: Ask(""),
        lambda: Ask("?", expires=-1),
        lambda: Later(3600),
        lambda: Later(expires="1h"),
        lambda: tool(expires=0)(over_the_limit),
        lambda: tool(approver="")(over_the_limit),
    ],
)
def test_a_wrong_option_is_refused(make):
    with pytest.raises(UsageError):
        make()


@tool(isolated=True, read_only=True)
def ask_from_afar() -> Ask:
    return Ask("Where?", Address)


async def test_an_isolated_tool_can_ask():
    agent = Agent(Script(call("ask_from_afar"), "."), [ask_from_afar])
    run = await agent.run("?")
    assert pickle.loads(pickle.dumps(run)).pending == run.pending
    run = await agent.resume(run, results={run.pending[0]: Address(city="西安")})
    assert run.calls[0].result == '{"city": "西安"}'


async def test_a_direct_call_that_is_made_again_meets_its_expiry(shop):
    shop.expires = 0.01
    runs, outcomes = shop.agent().runner, []
    await runs.toolbox.open()
    for _ in range(2):
        handle, _ = await call_directly(runs, export(), Caller("ann"), "", events=False)
        outcomes.append((await handle.wait()).calls[0].outcome)
        await asyncio.sleep(0.02)
    assert (outcomes, len(shop.keys)) == ([None, "unknown"], 1)
