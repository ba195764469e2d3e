"""Each rule of docs/writes.md, with its right value, on both databases and with no journal."""

import asyncio
import json
import pickle

import pytest

from callsheet import Agent, Registry, RunFailed, ToolError, openapi, tool
from callsheet.errors import Doubtful
from callsheet.testing import Script, call, fail, replay
from tests.tools.service import Service

PAY, REFUND = call("pay", cents=100), call("refund", cents=100)
ON, OFF = call("light", on=True), call("light", on=False)
AGAIN = call("run_again", tool="light")


class Desk:
    """An agent whose writes are listed in `made`. `pay` raises `error`, if one is set."""

    def __init__(self, journal):
        self.made, self.error = [], None

        def pay(cents: int, currency: str = "EUR") -> str:
            self.made.append(cents)
            if self.error:
                raise self.error
            return f"Receipt {len(self.made)}."

        @tool(approval=True)
        def refund(cents: int) -> str:
            self.made.append(-cents)
            return "Refunded."

        def light(on: bool) -> None:
            self.made.append(on)

        @tool(repeatable=True)
        def press(key: str) -> None:
            self.made.append(key)
            if self.error:
                raise self.error

        self.model = Script()
        self.agent = Agent(self.model, [pay, refund, light, press], journal=journal)

    async def turn(self, *replies, **place):
        self.model.replies.extend(replies)
        try:
            return await self.agent.run("Please", **place)
        except RunFailed as failure:
            return failure.run

    async def resume(self, run, *replies, **decisions):
        self.model.replies.extend(replies)
        return await self.agent.resume(run, **decisions)


@pytest.fixture(params=["sqlite", "postgres", "no journal"])
async def desk(request, tmp_path):
    journal = tmp_path / "runs.db" if request.param == "sqlite" else None
    if request.param == "postgres":
        journal = request.getfixturevalue("postgres_url")
    desk = Desk(journal)
    async with desk.agent:
        yield desk


@pytest.fixture
async def stored(journal_url):
    desk = Desk(journal_url)
    async with desk.agent:
        yield desk


@pytest.fixture
def plain():
    """For the rules that look at one turn alone, where the journal makes no difference."""
    return Desk(None)


def outcomes(run):
    return [one.outcome for one in run.calls]


async def test_a_loop_pays_once_however_it_spells_the_arguments(desk):
    spelled = call("pay", '{"currency": "EUR", "cents": "100"}')
    run = await desk.turn([PAY, PAY], spelled, call("pay", cents=101), "Paid.")
    assert outcomes(run) == ["ok", "skipped", "skipped", "ok"] and desk.made == [100, 101]
    assert "Receipt 1." in run.calls[2].result and "ask again" in run.calls[2].result


async def test_a_write_that_surely_failed_may_be_tried_again(desk):
    desk.error = ToolError("No funds.")
    assert outcomes(await desk.turn(PAY, PAY, "No.")) == ["failed", "failed"]


async def test_a_write_that_waits_or_is_queued_is_refused_on_every_branch(desk):
    hello = await desk.turn("Hello.")
    first = await desk.turn([REFUND, PAY], after=hello)
    for parent in (first, hello):
        assert outcomes(await desk.turn(REFUND, PAY, "Soon.", after=parent)) == ["refused"] * 2
    await desk.resume(first, "Done.", approve=first.pending)
    assert desk.made == [-100, 100]


@pytest.mark.parametrize(
    ("error", "words"),
    [(ConnectionError(), "outcome is unknown"), (Doubtful("Oops"), "reported an error")],
)
async def test_a_write_in_doubt_waits_for_a_person_who_is_told_why(desk, error, words):
    desk.error = error
    second = await desk.turn(PAY, after=await desk.turn(PAY, "It may have failed."))
    assert words in second.pending[0].why and desk.made == [100]
    desk.error = None
    second = await desk.resume(second, "Paid.", approve=second.pending)
    assert outcomes(second) == ["ok"] and desk.made == [100, 100]


@pytest.mark.parametrize(
    ("finding", "words"), [("happened", "confirmed"), ("not_happened", "no effect")]
)
async def test_the_why_follows_the_earlier_write(stored, finding, words):
    stored.error = ConnectionError()
    first = await stored.turn(PAY, "It may have failed.")
    second = await stored.turn(PAY, after=first)
    await stored.resume(first, **{finding: [first.calls[0].id]})
    assert words in (await stored.agent.get(second.id)).pending[0].why


@pytest.mark.parametrize(("finding", "outcome"), [("happened", None), ("not_happened", "ok")])
async def test_a_persons_finding_decides_the_next_repeat(desk, finding, outcome):
    desk.error = ConnectionError()
    first = await desk.turn(PAY, "It may have failed.")
    first, desk.error = await desk.resume(first, **{finding: [first.calls[0].id]}), None
    assert outcomes(await desk.turn(PAY, "Paid.", after=first)) == [outcome]


async def test_a_write_that_another_turn_began_meanwhile_waits(desk):
    first = await desk.turn(REFUND)
    await desk.turn(PAY, "Paid.", after=first)
    first = await desk.resume(first, PAY, approve=first.pending)
    assert "another turn" in first.pending[0].why and desk.made == [100, -100]


async def test_another_one_runs_once_in_each_turn(desk):
    run = None
    for _ in range(3):
        run = await desk.turn(PAY, PAY, "Paid.", after=run)
        assert outcomes(run) == ["ok", "skipped"]


async def test_asking_again_after_a_failure_is_skipped_until_an_answer_is_given(desk):
    run = await desk.turn(PAY, fail(400))
    run = await desk.turn(PAY, fail(400), after=run)
    run = await desk.turn(PAY, "It was paid.", after=run)
    assert "Receipt 1." in run.calls[0].result and desk.made == [100]
    assert outcomes(await desk.turn(PAY, "Paid again.", after=run)) == ["ok"]


async def test_asking_again_after_stop_is_skipped(desk):
    desk.model.replies.extend([PAY, REFUND])
    waiting = await desk.agent.run("Please")
    stopped = await desk.agent.cancel(waiting)
    assert outcomes(await desk.turn(PAY, "It was paid.", after=stopped)) == ["skipped"]


async def test_regenerate_is_skipped_and_another_one_then_runs(desk):
    hello = await desk.turn("Hello.")
    await desk.turn(PAY, "Paid.", after=hello)
    regenerated = await desk.turn(PAY, "Paid.", after=hello)
    edited = await desk.turn("Nothing to pay.", after=hello)
    assert outcomes(regenerated) == ["skipped"]
    assert outcomes(await desk.turn(PAY, "It was paid.", after=edited)) == ["skipped"]
    assert outcomes(await desk.turn(PAY, "Paid again.", after=regenerated)) == ["ok"]


@pytest.mark.parametrize("between", [0, 1], ids=["its parent", "an older ancestor"])
async def test_an_answer_that_came_after_the_question_was_not_heard(desk, between):
    first = last = await desk.turn(PAY, REFUND)
    for _ in range(between):
        last = await desk.turn(fail(400), after=last)
    asked = await desk.turn(call("refund", cents=1), after=last)
    await desk.resume(first, "Paid and refunded.", approve=first.pending)
    asked = await desk.resume(asked, PAY, "It was paid.", approve=asked.pending)
    assert outcomes(asked) == ["ok", "skipped"]


async def test_a_message_that_is_sent_twice_to_a_thread_writes_once(stored):
    stored.model.replies.extend([PAY, "Paid.", PAY, "Paid."])
    await asyncio.gather(stored.turn(thread="t"), stored.turn(thread="t"))
    assert stored.made == [100]


async def test_a_result_that_a_person_gave_counts_as_the_write(desk):
    run = await desk.turn(REFUND)
    run = await desk.resume(run, REFUND, "Done.", results={run.pending[0].id: "Paid in cash."})
    assert outcomes(run) == ["ok", "skipped"] and "Paid in cash." in run.calls[1].result


async def test_other_conversations_know_nothing_of_a_write(stored):
    for place in ({}, {}, {"thread": "a"}, {"thread": "b"}):
        assert outcomes(await stored.turn(PAY, fail(400), **place)) == ["ok"]


async def test_run_again_makes_an_outdated_call_once(desk):
    run = await desk.turn(ON, OFF, ON, ON, AGAIN, AGAIN, "Done.")
    assert outcomes(run) == ["ok", "ok", "skipped", "skipped", "ok", "invalid"]
    assert desk.made == [True, False, True] and "out of date" in run.calls[2].result
    offered = [len(request.tools.tools) for request in desk.model.requests]
    assert offered == [4, 4, 4, 5, 5, 5, 5]


async def test_two_calls_of_run_again_in_one_reply_make_one_write(plain):
    await plain.turn(ON, OFF, ON, [AGAIN, AGAIN], "Done.")
    assert plain.made == [True, False, True]


async def test_run_again_is_not_offered_to_a_loop(plain):
    run = await plain.turn(ON, ON, AGAIN, "Done.")
    assert outcomes(run) == ["ok", "skipped", "invalid"] and "run_again" not in run.calls[1].result


async def test_run_again_does_not_reach_another_turns_write(plain):
    run = await plain.turn(OFF, ON, AGAIN, "Done.", after=await plain.turn(ON, fail(400)))
    assert outcomes(run) == ["ok", "skipped", "invalid"]


async def test_a_model_that_loops_on_two_writes_and_run_again_cannot_go_on_for_ever(plain):
    await plain.turn(ON, OFF, ON, AGAIN, OFF, AGAIN, ON, AGAIN, "Done.")
    assert plain.made == [True, False, True]


async def test_run_again_asks_for_approval_again(plain):
    run = await plain.turn(REFUND)
    again = call("run_again", tool="refund")
    run = await plain.resume(run, PAY, REFUND, again, approve=run.pending)
    assert (run.pending[0].name, plain.made) == ("refund", [-100, 100])
    await plain.resume(run, "Done.", approve=run.pending)
    assert plain.made == [-100, 100, -100]


async def test_a_repeatable_tool_runs_in_one_reply_and_past_the_limit_on_like_results(desk):
    down = call("press", key="down")
    run = await desk.turn([down, down], down, down, down, fail(400))
    await desk.turn(down, "Done.", after=run)
    assert desk.made == ["down"] * 6


async def test_a_repeatable_tool_still_waits_after_an_unknown_outcome(plain):
    down, plain.error = call("press", key="down"), ConnectionError()
    run = await plain.turn([down, down], down)
    assert outcomes(run) == ["unknown", "skipped", None] and plain.made == ["down"]


async def test_the_first_skip_of_a_tool_logs_a_hint(plain, caplog):
    await plain.turn(PAY, PAY, PAY, "Paid.")
    [hint] = caplog.messages
    assert "'pay'" in hint and "read_only=True" in hint and "repeatable=True" in hint


async def test_a_registry_sees_one_reply():
    made = []

    def pay(cents: int) -> None:
        made.append(cents)

    one = {"type": "function", "function": {"name": "pay", "arguments": '{"cents": 1}'}}
    reply = {"role": "assistant", "tool_calls": [one | {"id": "a"}, one | {"id": "b"}]}
    registry = Registry([pay])
    for _ in range(2):
        await registry.answer({"choices": [{"message": reply, "finish_reason": "tool_calls"}]})
    assert made == [1, 1]


@pytest.fixture
def at(tmp_path):
    """Makes an agent whose one tool, `ship`, posts to that service."""
    paths = {"/ship": {"post": {"operationId": "ship"}}}
    (document := tmp_path / "api.json").write_text(json.dumps({"openapi": "3.0.3", "paths": paths}))

    def at(service, *replies, **options):
        source = openapi(document, base_url=service.url, **options)
        return Agent(Script(*replies), [source], journal=tmp_path / "runs.db")

    return at


async def test_the_same_call_to_another_address_is_another_write(at):
    with Service() as east, Service() as west:
        for service in (east, west, east):
            async with at(service, call("ship"), fail(400), approval="none") as agent:
                with pytest.raises(RunFailed):
                    await agent.run("Ship", thread="t")
    assert (len(east.requests), len(west.requests)) == (1, 1)


async def test_an_approval_does_not_cover_another_address(at):
    with Service() as east, Service() as west:
        async with at(east, call("ship")) as agent:
            run = await agent.run("Ship")
        async with at(west, "Shipped.") as agent:
            run = await agent.resume(run.id, approve=run.pending)
            assert "address" in run.pending[0].why and not west.requests
            await agent.resume(run.id, approve=run.pending)
    assert (len(east.requests), len(west.requests)) == (0, 1)


async def test_a_forgotten_turns_write_is_skipped_without_its_result(stored):
    hello = await stored.turn("Hello.", thread="t")
    paid = await stored.turn(PAY, fail(400), thread="t")
    await stored.agent.forget(paid)
    for place in ({"thread": "t"}, {"after": hello}):
        [skipped] = (await stored.turn(PAY, fail(400), **place)).calls
        assert skipped.outcome == "skipped" and "Receipt" not in skipped.result


async def test_the_ledger_goes_with_the_last_turn_of_its_conversation(stored):
    await stored.turn(PAY, fail(400), thread="t")
    await stored.turn("Hello.", thread="t")
    for line in await stored.agent.runs():
        await stored.agent.forget(line.id)
    assert outcomes(await stored.turn(PAY, "Paid.", thread="t")) == ["ok"]


@pytest.mark.parametrize(("ending", "outcome"), [("Paid.", "ok"), (fail(400), "skipped")])
async def test_a_pickled_run_keeps_its_writes(desk, ending, outcome):
    run = await desk.turn(PAY, ending)
    run = await desk.turn(fail(401), after=run)
    copy = pickle.loads(pickle.dumps(run))
    assert outcomes(await desk.turn(PAY, "Done.", after=copy)) == [outcome]


async def test_skips_and_run_again_replay_alike(desk):
    hello = await desk.turn("Hello.")
    runs = [await desk.turn(PAY, fail(400), after=hello)]
    runs += [await desk.turn(PAY, ON, OFF, ON, AGAIN, "Done.", after=hello)]
    runs += [await desk.turn(PAY, PAY, "Paid again.", after=runs[-1])]
    made = list(desk.made)
    for run in runs[1:]:
        assert (await replay(desk.agent, run)).difference is None
    assert desk.made == made


@pytest.mark.parametrize("door", ["run", "stream", "get", "watch", "nobody", "an unread stream"])
async def test_an_answer_is_given_when_the_program_gets_it(stored, door):
    agent = stored.agent
    stored.model.replies.extend([PAY, "Paid."])
    if door == "run":
        await agent.run("Pay", thread="t")
    elif door == "stream":
        assert [event async for event in agent.stream("Pay", thread="t")]
    elif door == "an unread stream":
        async for event in agent.stream("Pay", thread="t"):
            if event.type == "text":
                break
    else:
        await (await agent.runner.start("Pay", id="first", thread="t")).wait()
    if door == "get":
        await agent.get("first")
    elif door == "watch":
        assert [event async for event in agent.watch("first")]
    await agent.runs()  # A list holds no answer.
    given = door not in ("nobody", "an unread stream")
    assert outcomes(await stored.turn(PAY, "Done.", thread="t")) == ["ok" if given else "skipped"]


async def test_an_outdated_skip_warns_of_the_old_result_and_ends_with_the_latest(plain):
    first, _, latest, skipped = (await plain.turn(PAY, ON, OFF, PAY, "Done.")).calls
    assert 'run_again with {"tool": "pay"}' in skipped.result
    assert f"may be out of date: {first.result}" in skipped.result
    assert f"of light:]\n{latest.result}\n[pay was not run after that" in skipped.result


async def test_the_answer_of_any_ancestor_that_skipped_a_write_counts(desk):
    hello = await desk.turn("Hello.")
    await desk.turn(PAY, fail(400), after=hello)
    older = await desk.turn(REFUND, after=hello)
    newer = await desk.turn(PAY, fail(400), after=older)
    await desk.resume(older, PAY, "It was paid.", approve=older.pending)
    assert outcomes(await desk.turn(PAY, "Paid again.", after=newer)) == ["ok"]


async def test_a_skip_quotes_the_result_of_another_branch(desk):
    hello = await desk.turn("Hello.")
    await desk.turn(PAY, "Paid.", after=hello)
    [skipped] = (await desk.turn(PAY, "It is paid.", after=hello)).calls
    assert skipped.outcome == "skipped" and "Receipt" in skipped.result
