import asyncio
import pickle
import time

import pytest
from pydantic import BaseModel

from callsheet import (
    Agent,
    Caller,
    Context,
    Limits,
    Reply,
    RunFailed,
    RunNotFound,
    ToolError,
    UsageError,
    tool,
)
from callsheet.messages import Declaration, ToolCall
from callsheet.testing import Script, call, fail


@pytest.fixture(params=["memory", "stored"])
def journal(request, tmp_path):
    return None if request.param == "memory" else tmp_path / "runs.db"


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    def over_100(ctx, cents):
        return cents + sum(one.arguments["cents"] for one in ctx.calls if one.outcome == "ok") > 100

    @tool(approval=over_100)
    async def refund(ctx: Context, cents: int, currency: str = "EUR") -> str:
        paid.append((cents, ctx.caller and ctx.caller.id))
        return f"refunded {cents}"

    return refund


def told(model):
    return "\n".join(message.text for message in model.requests[-1].messages)


async def test_an_approved_call_runs_once_as_its_caller(journal, refund, paid):
    model = Script([call("refund", cents=500), call("refund", cents=600)], "Done")
    agent = Agent(model, [refund], journal=journal)
    run = await agent.run("Go", caller=Caller("ann"))
    assert [one.arguments for one in run.pending] == [{"cents": 500, "currency": "EUR"}]
    with pytest.raises(UsageError, match="resume"):
        _ = run.answer
    runs = await asyncio.gather(
        *(agent.resume(run, approve=run.pending, by="bo") for _ in range(5))
    )
    assert paid == [(500, "ann")] and {one.status for one in runs} == {"waiting"}
    run = await agent.resume(runs[0], deny={runs[0].pending[0].id: "Too much."}, by="cy")
    assert [(one.outcome, one.by) for one in run.calls] == [("ok", "bo"), ("denied", "cy")]
    assert "Too much." in told(model)
    assert (await agent.resume(run, approve=[run.calls[1].id])).steps == run.steps


async def test_a_limit_cannot_be_split_over_turns_that_were_left_out(journal, refund):
    model = Script(call("refund", cents=60), "x" * 300, "y" * 300, call("refund", cents=61))
    agent = Agent(model, [refund], journal=journal, limits=Limits(history_chars=400))
    run = None
    for question in ("One", "Two", "Three"):
        run = await agent.run(question, after=run)
    assert run.status == "waiting"
    assert "left out" in told(model) and "xxx" not in told(model) and "yyy" in told(model)
    assert model.requests[-1].stale == 3  # The kept turn was answered under a longer history.


async def test_chatting_on_while_a_call_waits(journal, refund, paid):
    again = call("refund", currency="EUR", cents=500)
    model = Script(call("refund", cents=500), again, "It waits.", "Done.", "Yes.", "Still yes.")
    agent = Agent(model, [refund], journal=journal)
    first = await agent.run("Refund")
    second = await agent.run("Refund, I said", after=first)
    assert second.calls[0].outcome == "refused" and "waiting for a person" in told(model)
    await agent.resume(first, approve=first.pending)
    third = await agent.run("Is it done?", after=second)
    await agent.run("Sure?", after=third)
    assert told(model).count("refunded 500") == 1 and len(paid) == 1


async def test_a_late_result_is_kept_and_answers_the_next_repeat(journal):
    @tool(timeout=0.05)
    def wire(cents: int) -> str:
        time.sleep(0.15)
        return "wired"

    model = Script(call("wire", cents=5), "Not sure.", call("wire", cents=5), "It went out.")
    agent = Agent(model, [wire], journal=journal)
    run = await agent.run("Go")
    assert run.calls[0].outcome == "unknown"
    async with asyncio.timeout(5):
        while not (await agent.runner.get(run)).calls[0].late:
            await asyncio.sleep(0.02)
    later = await agent.run("Again", after=run)
    assert later.calls[0].outcome == "skipped" and "wired" in later.calls[0].result
    assert "Update on an earlier call" in str(model.requests[-1].messages)


async def test_a_person_can_say_that_an_unknown_write_did_not_happen(journal):
    tries = []

    def wire() -> None:
        tries.append(1)
        raise ConnectionError

    agent = Agent(Script(call("wire"), "?", call("wire"), "?"), [wire], journal=journal)
    run = await agent.run("Go")
    run = await agent.resume(run, not_happened={run.calls[0].id: "Not in the ledger."}, by="bo")
    assert (run.status, run.calls[0].late_outcome) == ("done", "failed")
    assert (await agent.run("Again", after=run)).status == "done" and len(tries) == 2


async def test_an_approval_is_void_when_a_deploy_changes_the_arguments(tmp_path):
    def deploy(default, *replies):
        @tool(approval=True)
        def purge(days: int = default) -> int:
            return days

        return Agent(Script(*replies), [purge], journal=tmp_path / "runs.db")

    run = await deploy(30, call("purge")).run("Go")
    agent = deploy(0, "Done")
    stale = run.pending
    for _ in range(2):  # The approval's retry must not cover the new arguments either.
        run = await agent.resume(run.id, approve=stale)
    assert run.status == "waiting" and run.pending[0].arguments == {"days": 0}
    assert (await agent.resume(run.id, approve=run.pending)).calls[0].result == "0"


async def test_a_raising_approval_refuses_and_a_doubted_write_waits():
    broken = tool(lambda: "ran", name="broken", description="x", approval=lambda: 1 / 0)
    pay = tool(lambda: "ran", name="pay", description="x")
    doubted = Reply(calls=[ToolCall("", "pay", "{}", confidence=0.3)])
    run = await Agent(Script(call("broken"), doubted), [broken, pay]).run("Go")
    assert run.calls[0].outcome == "refused" and run.pending[0].held == "confidence"


async def test_resuming_needs_the_runs_own_deps_and_output_and_streams(journal, refund):
    class Receipt(BaseModel):
        cents: int

    agent = Agent(Script(call("refund", cents=500), {"cents": 500}), [refund], journal=journal)
    run = await agent.run("Go", deps="pool", output=Receipt)
    with pytest.raises(UsageError, match="deps= and output="):
        await agent.resume(run, approve=run.pending)
    with pytest.raises(UsageError, match="no call 'nope'"):
        await agent.resume(run, approve=["nope"], deps="pool", output=Receipt)
    assert (await agent.get(run)).steps == run.steps
    events = [
        e async for e in agent.resume_stream(run, approve=run.pending, deps=1, output=Receipt)
    ]
    assert events[0].type == "result" and events[-1].run.answer == Receipt(cents=500)


async def test_after_checks_the_owner(journal):
    agent = Agent(Script("Hi"), journal=journal)
    run = await agent.run("Go", caller=Caller("ann"))
    for caller in (None, Caller("bo", "*")):
        with pytest.raises(RunNotFound):
            await agent.run("More", after=run, caller=caller)


async def test_a_clients_calls_wait_together_after_ours(refund, paid):
    asked = [call("ring", n=1), call("refund", cents=5), call("ring", n=2)]
    agent = Agent(Script(asked, "Done"), [refund])
    ring = Declaration("ring", "Ring.", {"type": "object", "properties": {"n": {}}})
    run = await (await agent.runner.start("Go", client_tools=[ring])).wait()
    assert [one.held for one in run.pending] == ["client", "client"] and len(paid) == 1
    run = await agent.resume(run, results={one.id: "rang" for one in run.pending})
    assert [one.result for one in run.calls] == ["rang", "refunded 5", "rang"]


async def test_an_unknown_write_stays_held_after_an_approved_retry_failed():
    faults = [ConnectionError(), ToolError("Try later.")]

    def wire() -> None:
        raise faults.pop(0)

    agent = Agent(Script(*[call("wire")] * 3), [wire])
    run = await agent.run("Go")
    run = await agent.resume(run, approve=run.pending)
    assert [one.outcome for one in run.calls] == ["unknown", "failed", None]


@pytest.mark.parametrize("approve", [{"a": False}, True, [7]])
async def test_only_ids_approve(refund, paid, approve):
    agent = Agent(Script(call("refund", cents=500)), [refund])
    run = await agent.run("Go")
    with pytest.raises(UsageError, match="id"):
        await agent.resume(run, approve=approve)
    with pytest.raises(UsageError, match="no tool 'refund'"):
        await Agent(Script()).resume(run, approve=run.pending)
    assert (await agent.get(run)).pending and not paid


async def test_a_pickled_run_reads_the_same_but_cannot_double_a_write(journal, refund, paid):
    agent = Agent(Script(call("refund", cents=500), *[fail(401)] * 2), [refund], journal=journal)
    run = await agent.run("Go")
    copy = pickle.loads(pickle.dumps(run))
    with pytest.raises(RunFailed) as failure:
        await agent.resume(run, approve=run.pending)
    assert pickle.loads(pickle.dumps(failure.value)).run.calls == failure.value.run.calls
    with pytest.raises(RunFailed if journal else UsageError):
        await agent.resume(copy, approve=copy.pending)
    assert len(paid) == 1


async def test_a_denial_that_comes_too_late_does_not_clear_an_unknown_write():
    wire = tool(lambda: 1 / 0, name="wire", description="Wire.", approval=True)
    agent = Agent(Script(call("wire"), "Not sure."), [wire])
    waiting = await agent.run("Go")
    run = await agent.resume(waiting, approve=waiting.pending)
    assert (await agent.resume(waiting, deny=waiting.pending)).steps == run.steps
