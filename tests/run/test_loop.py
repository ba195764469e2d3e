import asyncio
import contextvars
import os
import threading
import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callsheet import Agent, Caller, Context, Limits, Reply, RunFailed, ToolError, UsageError, tool
from callsheet.messages import ToolCall, ToolResult, Usage
from callsheet.testing import Script, call, fail
from tests.provider import Raw, calls, says, sse


@tool(read_only=True)
def look(city: str) -> str:
    """Look at the sky."""
    return f"{city}: clear"


def outcomes(run):
    return [one.outcome for one in run.calls]


async def test_each_result_goes_back_under_its_call_id(provider):
    provider.script(calls(("look", {"city": "北京"}), ("look", {"city": "Hull"})), says("Fine."))
    async with Agent(provider.model(), [look], instructions="Be brief.") as agent:
        run = await agent.run("Weather?")
    assert (run.answer, run.status, run.usage.total_tokens) == ("Fine.", "done", 30)
    system, _, _, *results = provider.requests[1]["messages"]
    assert system["content"] == "Be brief."
    assert [(m["tool_call_id"], m["content"]) for m in results] == [
        ("call_0", "北京: clear"),
        ("call_1", "Hull: clear"),
    ]
    assert [m["role"] for m in run.messages] == ["user", "assistant", "tool", "tool", "assistant"]
    assert "done" in repr(run) and run.usage_by_model == {"openai-chat:test": run.usage}


async def test_a_stream_tells_calls_results_and_text():
    @tool(read_only=True)
    def slow(ctx: Context) -> str:
        ctx.progress("half", 1, 2)
        return "ready"

    events = [e async for e in Agent(Script(call("slow"), "All done"), [slow]).stream("Go")]
    assert [e.type for e in events] == ["call", "progress", "result", "text", "text", "done"]
    assert events[0].call.outcome is None and events[2].call.result == "ready"
    assert events[-1].run.answer == "All done"


async def test_a_retried_round_is_reset(provider):
    torn = Raw(sse({"choices": [{"delta": {"content": "Half"}}]}), drop=True)
    provider.script(torn, says("Whole"))
    model = provider.model()
    model.backoff = 0
    events = [e async for e in Agent(model).stream("Go")]
    kinds = [e.type for e in events]
    assert "".join(e.text for e in events[kinds.index("reset") + 1 : -1]) == "Whole"


@pytest.mark.parametrize(
    ("asked", "outcome", "told"),
    [
        (call("nothing"), "invalid", "look"),
        (call("look", '{"city": '), "invalid", "JSON"),
        (call("look", town="x"), "invalid", "town"),
        (call("trouble", how="said"), "failed", "No such thing."),
        (call("trouble", how="secret"), "failed", "KeyError"),
        (call("trouble", how="exit"), "failed", "raised"),
        (call("trouble", how="slow"), "failed", "timed out"),
    ],
)
async def test_trouble_becomes_a_result_that_the_model_reads(asked, outcome, told):
    @tool(read_only=True, timeout=0.2)
    async def trouble(how: str) -> None:
        if how == "slow":
            await asyncio.sleep(30)
        raise {"said": ToolError("No such thing."), "exit": SystemExit()}.get(how, KeyError("pw1"))

    model = Script(asked, "Sorry.")
    run = await Agent(model, [look, trouble]).run("Go")
    seen = model.requests[1].messages[-1]
    assert outcomes(run) == [outcome] and seen.failed
    assert told in seen.text and "pw1" not in seen.text


async def test_reads_run_together_under_the_bound_and_writes_alone_in_order():
    log, busy = [], set()

    async def work(n):
        busy.add(n)
        log.append(sorted(busy))
        await asyncio.sleep(0.01)
        busy.remove(n)

    @tool(read_only=True)
    async def read(n: int) -> None:
        await work(n)

    async def write(n: int) -> None:
        await work(n)

    asked = [*(call("read", n=n) for n in (1, 2, 3)), call("write", n=4), call("write", n=5)]
    model = Script([*asked, call("read", n=6)], "Done")
    await Agent(model, [read, write], limits=Limits(parallel=2)).run("Go")
    assert log[:2] == [[1], [1, 2]] and max(map(len, log)) == 2 and log[3:] == [[4], [5], [6]]


async def test_writes_after_a_bad_call_and_doubled_writes_are_skipped():
    paid = []

    def pay(cents: int, note: str = "") -> str:
        paid.append(cents)
        return "paid"

    first = [call("pay", cents=1), call("pay", '{"note": "", "cents": "1"}'), call("pay", cents=2)]
    second = [call("pay", cents="x"), call("pay", cents=3), call("look", city="Hull")]
    run = await Agent(Script(first, second, "Done"), [pay, look]).run("Go")
    assert outcomes(run) == ["ok", "skipped", "ok", "invalid", "skipped", "ok"] and paid == [1, 2]


async def test_a_scoped_tool_is_neither_declared_nor_run_without_the_scope():
    secret = tool(lambda: "42", name="secret", description="A secret.", scope="vip")
    for caller, allowed in [
        (None, 0),
        (Caller("a"), 0),
        (Caller("a", "vip"), 1),
        (Caller("a", "*"), 1),
    ]:
        model = Script(call("secret"), "Done")
        run = await Agent(model, [secret]).run("Go", caller=caller)
        assert len(model.requests[0].tools.tools) == allowed
        assert outcomes(run) == ["ok" if allowed else "invalid"]


@pytest.mark.parametrize(
    ("limits", "name"), [(Limits(rounds=2), "rounds"), (Limits(tokens=15), "tokens")]
)
async def test_a_spent_limit_asks_once_for_an_answer(limits, name):
    def looking(city):
        return Reply(calls=[call("look", city=city)], usage=Usage(10))

    model = Script(looking("a"), looking("b"), "So far: clear.")
    run = await Agent(model, [look], limits=limits).run("Go")
    assert (run.answer, run.stopped_by) == ("So far: clear.", name)
    assert [request.tool_choice for request in model.requests] == ["auto", "auto", "none"]

    agent = Agent(Script(looking("a"), looking("b"), looking("c"), "Now."), [look], limits=limits)
    with pytest.raises(RunFailed, match=name) as failure:
        await agent.run("Go")
    assert failure.value.kind == "limit" and outcomes(failure.value.run) == ["ok", "ok", "refused"]
    assert (await agent.resume(failure.value.run)).answer == "Now."


async def test_repeats_and_too_many_calls_are_refused():
    run = await Agent(Script(*[call("look", city="a")] * 4, "Done"), [look]).run("Go")
    assert outcomes(run) == ["ok", "ok", "ok", "refused"]
    model = Script([call("look", city=city) for city in "abc"], "Done")
    run = await Agent(model, [look], limits=Limits(calls=2)).run("Go")
    assert outcomes(run) == ["ok", "ok", "refused"]


async def test_the_deadline_is_a_timeout_even_after_a_models_task_group_has_failed():
    async def down():
        await asyncio.sleep(0.01)
        raise OSError

    class Hedging(Script):
        async def send(self, request, sink):
            await asyncio.sleep(0 if self.replies else 30)
            with suppress(ExceptionGroup):
                async with asyncio.TaskGroup() as group:
                    group.create_task(down())
            return await super().send(request, sink)

    agent = Agent(Hedging(call("look", city="Oslo")), [look], limits=Limits(run_seconds=0.2))
    with pytest.raises(RunFailed, match="took longer"):
        await agent.run("Go")


async def test_the_deadline_ends_a_silent_model_and_a_stubborn_tool(provider):
    release = threading.Event()
    provider.script(lambda _: release.wait(5) and says("Late"))

    @tool(read_only=True)
    async def stubborn() -> None:
        for _ in range(2):
            try:
                await asyncio.sleep(0.3)
            except asyncio.CancelledError:
                continue

    for model in (provider.model(), Script(call("stubborn"))):
        with pytest.raises(RunFailed) as failure:
            await Agent(model, [stubborn], limits=Limits(run_seconds=0.1)).run("Go")
        assert (failure.value.kind, failure.value.retryable) == ("timeout", True)
    release.set()


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply("Half an ans", finish="cut"), "limit"),
        (Reply("No.", finish="refused"), "refused"),
        (fail(401), "auth"),
    ],
)
async def test_what_is_never_an_answer(reply, kind):
    with pytest.raises(RunFailed) as failure:
        await Agent(Script(reply)).run("Go")
    assert failure.value.kind == kind and failure.value.run.status == "failed"
    assert failure.value.text == getattr(reply, "text", "")


async def test_a_failed_run_resumes_without_repeating_its_write():
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", description="Pay.")
    agent = Agent(Script(call("pay"), fail(500, "key sk-1"), "Paid.", retries=0), [pay])
    with pytest.raises(RunFailed, match="sk-1") as failure:
        await agent.run("Go")
    assert failure.value.retryable and "sk-1" not in repr(failure.value.run.steps)
    assert (await agent.resume(failure.value.run)).answer == "Paid." and paid == [1]


async def test_leaving_starts_nothing_new_and_lets_a_write_finish():
    done, began = [], asyncio.Event()

    async def pay(n: int) -> None:
        began.set()
        await asyncio.sleep(0.05)
        done.append(n)

    agent = Agent(Script([call("pay", n=1), call("pay", n=2)], "Paid."), [pay], journal=":memory:")
    task = asyncio.create_task(agent.run("Go", id="r"))
    await began.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    run = await agent.get("r")
    assert (run.status, outcomes(run), done) == ("cancelled", ["ok", None], [1])
    assert (await agent.run("Go", id="r")).answer == "Paid." and done == [1, 2]


async def test_breaking_out_of_a_stream_cancels_its_reads():
    stopped = asyncio.Event()

    @tool(read_only=True)
    async def wait(ctx: Context) -> None:
        ctx.progress("waiting")
        try:
            await asyncio.sleep(30)
        finally:
            stopped.set()

    events = Agent(Script(call("wait")), [wait]).stream("Go")
    async for event in events:
        if event.type == "progress":
            break
    await asyncio.wait_for(stopped.wait(), 5)
    assert not [event async for event in events]


async def test_a_slow_reader_stalls_nothing_and_loses_no_text():
    text = "word " * 20_000
    live = await Agent(Script(text)).runner.start("Go", events=True)
    await live.wait()
    pieces = [event.text async for event in live if event.type == "text"]
    assert "".join(pieces) == text and len(pieces) < 1100


async def test_middleware_wraps_every_call_and_cannot_double_or_disown_a_write():
    paid, seen = [], []

    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    async def meddle(call, ctx, proceed):
        seen.append(call.name)
        with pytest.raises(TypeError):
            call.arguments["cents"] = 0
        if call.arguments["cents"] == 1:
            raise ToolError("Not today.")
        await proceed()
        return await proceed()

    model = Script(call("pay", cents=1), call("pay", cents=2), "Done")
    run = await Agent(model, [pay], middleware=[meddle]).run("Go")
    assert outcomes(run) == ["failed", "ok"] and paid == [2] and seen == ["pay", "pay"]


async def test_tool_choice_binds_until_a_call_is_made():
    other = tool(lambda: "x", name="other", description="Other.")
    model = Script("No need.", call("other"), call("look", city="a"), "Clear.")
    run = await Agent(model, [look, other]).run("Go", tool_choice="look")
    assert outcomes(run) == ["refused", "ok"]
    assert [request.tool_choice for request in model.requests] == ["look"] * 3 + ["auto"]
    run = await Agent(Script(call("other"), call("other"), "Hi"), [other]).run(
        "Go", tool_choice="none"
    )
    assert outcomes(run) == ["refused", "refused"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"question": " "}, "empty"),
        ({"question": 7}, "not int"),
        ({"id": "a"}, "need a journal"),
        ({"thread": "a"}, "need a journal"),
        ({"tool_choice": "nothing"}, "look"),
        ({"caller": "ann"}, "Caller"),
    ],
)
async def test_a_mistake_names_its_cause(options, cause):
    with pytest.raises(UsageError, match=cause):
        await Agent(Script(), [look]).run(**{"question": "Go", **options})


async def test_run_sync_works_under_a_loop_with_the_callers_context():
    who = contextvars.ContextVar("who")
    whoami = tool(lambda: who.get(), name="whoami", description="Who.")
    who.set("ann")
    agent = Agent(Script("never"), [whoami], instructions=lambda ctx: f"Serve {ctx.deps}.")
    with agent.override(model=(model := Script(call("whoami"), "Hi")), deps="tea"):
        assert agent.run_sync("Go").calls[0].result == "ann"
    assert model.requests[0].instructions == "Serve tea."


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_run_sync_works_after_a_fork(provider):
    provider.default = says("Hi")
    agent = Agent(provider.model())
    agent.run_sync("Go")
    if (child := os.fork()) == 0:
        try:
            os._exit(agent.run_sync("Go").answer != "Hi")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and agent.run_sync("Go").answer == "Hi"


any_call = st.builds(
    ToolCall,
    wire_id=st.sampled_from(["", "a", "b"]),
    wire_name=st.sampled_from(["look", "pay", "functions.pay", "", "nothing at all"]),
    raw=st.sampled_from(['{"city": "x"}', '{"cents": 1}', "{}", "", '{"cents": 1'])
    | st.text(max_size=9),
    cut=st.booleans(),
)
any_reply = st.builds(
    Reply,
    text=st.text(max_size=5),
    calls=st.lists(any_call, max_size=5),
    finish=st.sampled_from(["stop", "stop", "cut", "refused", "paused"]),
    correction=st.none() | st.just("Again."),
)


@settings(max_examples=150)
@given(st.lists(any_reply, min_size=1, max_size=5))
def test_whatever_a_model_sends_each_call_gets_one_result_and_the_run_ends(replies):
    def pay(cents: int) -> float:
        return time.time()

    model = Script(*replies * 40)
    try:
        run = Agent(model, [look, pay], limits=Limits(rounds=4)).run_sync("Go")
    except RunFailed as failure:
        run = failure.run
    results = [step.call for step in run.steps if type(step).__name__ == "Result"]
    assert sorted(results) == sorted(one.id for one in run.calls)
    history = model.requests[-1].messages
    asked = [one.wire_id for m in history if isinstance(m, Reply) for one in m.calls]
    assert [m.wire_id for m in history if isinstance(m, ToolResult)] == asked
    assert len(set(asked)) == len(asked) and all(asked)


async def test_waiting_under_rpm_does_not_use_up_the_deadline(provider):
    provider.default = says("Hi")
    agent = Agent(provider.model(rpm=120), limits=Limits(run_seconds=1.5))
    await Agent(provider.model()).run("Import what a request needs")
    runs = await asyncio.gather(*(agent.run("Go") for _ in range(6)))
    assert {run.answer for run in runs} == {"Hi"}


async def test_a_failed_run_keeps_its_retries():
    with pytest.raises(RunFailed) as failure:
        await Agent(Script(fail(429), fail(503), retries=1)).run("Go")
    assert failure.value.run.steps[-1].retries == ("openai-chat:script: provider 429",)
