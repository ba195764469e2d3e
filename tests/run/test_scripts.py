"""Code mode: a script is a child run, so its calls keep every promise that a model's calls do."""

import asyncio
import enum
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Literal

import psutil
import pytest
from msgspec.structs import replace

from callsheet import Agent, Ask, Caller, Later, Limits, RunFailed, Tool, tool
from callsheet.errors import ToolError
from callsheet.exports import export
from callsheet.journal.stores import open_store
from callsheet.messages import Prompt
from callsheet.run import call_directly
from callsheet.steps import Nested, Opened
from callsheet.testing import Script, call, replay
from tests.run.test_children import Bank, echo


@dataclass
class Order:
    id: int
    total: Decimal
    status: Literal["open", "paid"]
    lines: list[str]
    due: date | None = None


@tool(read_only=True)
def get_order(id: int, verbose: bool = False) -> Order:
    if id < 0:
        raise ToolError(f"There is no order {id}.")
    return Order(id, Decimal(id) / 2, "open", ["x" * 30_000])


@pytest.fixture
def bank():
    return Bank()


def script(code):
    return call("run_code", code=code)


def coder(tools, *codes, **options):
    return Agent(Script(*map(script, codes), echo), tools, code=True, **options)


async def outcome(code, tools=(get_order,), **options):
    run = await coder(tools, code, **options).run("Go.")
    return run.calls[0].outcome, run.answer


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("sum([(await get_order(id=n))['id'] for n in range(100)])", "4950"),
        ("len(await asyncio.gather(*[get_order(id=n) for n in range(100)]))", "100"),
        ("[(await get_order(1))['id'] for _ in range(5)]", "[1, 1, 1, 1, 1]"),
        ("len((await get_order(id=1))['lines'][0])", "30000"),
        ("f = get_order\n(await f(id=3))['total']", "1.5"),
        ("async def main():\n    print((await get_order(id=2))['id'])\nasyncio.run(main())", "2"),
        ("[(await get_order(id=id))['id'] for id in (1, 2)]", "[1, 2]"),
        ("{type: max for type, max in [('a', 1)]}, max(1, 2)", '[{"a": 1}, 2]'),
        ("```python\n1 + 1\n```", "2"),
        ("print('你好')\n5", "5\n[It printed:]\n你好"),
        (
            "try:\n    await get_order(id=-1)\nexcept ToolError as e:\n    print(e)",
            "There is no order -1.",
        ),
    ],
)
async def test_a_script_gives_its_value_and_what_it_printed(code, answer):
    assert await outcome(code) == ("ok", answer)


async def test_results_arrive_as_the_values_that_they_were():
    colour = enum.Enum("Colour", {"red": "7"})
    values = ["10001", 10001, None, True, "[1]", [1], Decimal("1.50"), colour.red, "\ud800", 2**70]
    give = tool(lambda n: values[n], name="give", read_only=True)
    _, answer = await outcome("repr([await give(n=n) for n in range(10)])", [give])
    assert answer == repr(["10001", 10001, None, True, "[1]", [1], "1.50", "7", "?", 2**70])


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("x = 1\nx = (", ["Line 2", "SyntaxError"]),
        ("print('so far')\n1 / 0", ["Line 2: 1 / 0", "ZeroDivisionError", "so far"]),
        ("\nawait get_order(id=-1)", ["Line 2", "ToolError: There is no order -1."]),
        ("await get_order(id='seven')", ["Line 1", "ToolError: get_order did not run"]),
        ("await get_order(1, True, 3)", ["TypeError", "async def get_order("]),
        ("await get_orders()", ["NameError", "get_orders"]),
        ("await run_code(code='1')", ["NameError"]),
        ("get_order(id=1)['id']", ["Line 1", "write `await`"]),
        ("await get_order(id=f'{get_order(id=1)}')", ["not awaited", "write `await`"]),
        ("async def f(): pass\nawait get_order(id=f())", ["not awaited"]),
        ("await get_order(id=asyncio.gather(get_order(1)))", ["not awaited"]),
        ("await get_order(id=asyncio.create_task(get_order(1)))", ["not awaited"]),
        ("await get_order(id=f'{asyncio.gather(get_order(1))}')", ["not awaited"]),
        ("import re\nawait get_order(id=re.match('a', 'a'))", ["only JSON values"]),
        ("await get_order(id={'x': json})", ["only JSON values"]),
        ("x = []\nx.append(x)\nawait get_order(id=x)", ["RecursionError"]),
        ("await get_order(id=[len])", ["only JSON values"]),
        ("class A: pass\nawait get_order(id=A())", ["only JSON values"]),
        ("await get_order(id=lambda: 1)", ["only JSON values"]),
        ("while True: pass", ["computed for more than 0.5 s"]),
        ("x = []\nwhile True: x.append('a' * 300_000_000)", ["MemoryError", "256 MB"]),
        ("while True: print('x' * 10_000)", ["print 1,000,000 characters"]),
        ("'x' * 2_000_000", ["up to 1,000,000 characters"]),
        ("x = [1]\nfor _ in range(60): x = [x, x]\nx", ["up to 1,000,000 characters"]),
        ("await get_order(id='x' * 2_000_000)", ["up to 1,000,000 characters"]),
        ("def f(): f()\nf()", ["RecursionError"]),
        ("await asyncio.gather(*map(get_order, range(1001)))", ["may make 1,000 calls"]),
        ("import os\nos.environ['HOME']", ["Line 2", "not supported"]),
        ("import socket", ["No module named 'socket'"]),
        ("import subprocess", ["No module named 'subprocess'"]),
        ("import urllib.request", ["No module named"]),
    ],
)
async def test_a_fault_goes_back_to_the_model_and_the_next_script_runs(code, words):
    run = await coder([get_order], code, "1 + 1", limits=Limits(tool_seconds=0.5)).run("Go.")
    assert [word for word in words if word not in run.calls[0].result] == []
    assert (run.calls[0].outcome, run.answer) == ("failed", "2")


async def test_a_script_neither_reads_nor_writes_a_file(tmp_path):
    (tmp_path / "secret").write_text("hidden")
    for code in (f"open('{tmp_path}/secret').read()", f"open('{tmp_path}/new', 'w').write('x')"):
        assert "PermissionError" in (await outcome(code))[1]
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("first", ["", "await get_order(1)", "await get_order('invalid')"])
async def test_stop_ends_an_endless_loop_and_other_runs_go_on_meanwhile(tmp_path, first):
    code = f"try: {first or 'pass'}\nexcept ToolError: pass\nwhile True: pass"
    limits = Limits(tool_seconds=100)
    agent = coder([get_order], code, journal=tmp_path / "runs.db", limits=limits)
    handle = await agent.runner.start("Go.")
    while not handle.run.children or (
        first and not any(c.outcome for c in handle.run.children[0].calls)
    ):
        await asyncio.sleep(0.01)
    assert await outcome("1 + 1") == ("ok", "2")
    assert handle.run.status == "running"
    run = await asyncio.wait_for(agent.cancel(handle.id), 10)
    assert (run.status, run.children[0].status) == ("cancelled", "cancelled")


FORKED_AFTER_A_SCRIPT = """
import os
from callsheet import Agent
from callsheet.testing import Script, call

def outcome():
    model = Script(call("run_code", code="1 + 1"), lambda request: request.messages[-1].text)
    return Agent(model, code=True).run_sync("Go.").answer

def in_a_child():
    if not os.fork():
        print(outcome(), flush=True)
        os._exit(0)
    os.wait()

in_a_child()
print(outcome(), flush=True)
in_a_child()
print(outcome())
"""


def test_a_process_that_was_forked_after_a_script_says_so_and_does_not_hang():
    command = [sys.executable, "-c", FORKED_AFTER_A_SCRIPT]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    refusal = "The script failed. No script can run in this process. Call the tools directly."
    assert done.stdout.splitlines() == ["2", "2", refusal, "2"]
    assert "Fork before the first script" in done.stderr


async def test_a_call_that_is_never_awaited_is_reported_and_does_not_run(bank):
    _, answer = await outcome("pay(cents=5)\nprint('Paid')", [bank.pay])
    assert ("never awaited, and did not run: pay" in answer, bank.paid) == (True, [])
    _, answer = await outcome("async def main():\n    await pay(cents=5)\nmain()", [bank.pay])
    assert ("never awaited, and did not run: main" in answer, bank.paid) == (True, [])


async def test_the_model_sees_signatures_of_only_the_tools_that_the_caller_may_use(bank):
    odd = {"properties": {"from": {"type": "string"}, "to-do": {"enum": [1, 2]}}}
    tools = [
        get_order,
        tool(bank.pay, scope="billing"),
        Tool.from_schema("sum", "", odd, lambda **given: given, read_only=True),
    ]
    agent = coder(tools, "await pay(cents=5)", "await sum_(from_='a', to_do=2)")
    run = await agent.run("Go.", caller=Caller("ann"))
    assert agent.runner.model.requests[0].tools.by_name["run_code"].description.splitlines()[
        2:
    ] == [
        'async def get_order(id: int, verbose: bool = ...) -> {"id": int, "total": str, '
        '"status": Literal[\'open\', \'paid\'], "lines": list[str], "due": str | None}',
        "async def sum_(from_: str = ..., to_do: Literal[1, 2] = ...) -> Any",
    ]
    assert ("NameError" in run.calls[0].result, bank.paid) == (True, [])
    assert run.answer == '{"from": "a", "to-do": 2}'


async def test_a_large_catalogue_is_searched_and_gives_signatures():
    many = [tool(get_order, name=f"tool_{n}") for n in range(70)]
    model = Script(call("search_tools", query="tool_7"), script("(await tool_7(id=4))['id']"), echo)
    run = await Agent(model, many, code=True).run("Go.")
    assert "tool_7" not in model.requests[0].tools.by_name["run_code"].description
    assert run.calls[0].result.startswith("async def tool_7(id: int, verbose: bool = ...) -> {")
    assert run.answer == "4"


async def test_a_users_own_run_code_keeps_its_name():
    own = tool(lambda code: "mine", name="run_code")
    model = Script(call("run_code_", code="await run_code(code='')"), echo)
    assert (await Agent(model, [own], code=True).run("Go.")).answer.endswith("mine")


async def test_a_repeat_gives_the_earlier_value_unless_another_write_came_between(bank):
    code = "[await pay(cents=cents) for cents in (1, 1, 2, 1)]"
    run = await coder([bank.pay], code, "await pay(cents=1)").run("Go.")
    account, *_, value = run.calls[0].result.splitlines()
    assert (bank.paid, value) == ([1, 2, 1], '["paid 1", "paid 1", "paid 2", "paid 1"]')
    assert account.count("pay(") == 3
    assert run.answer.startswith("[Writes skipped")


@pytest.mark.parametrize(
    ("mended", "paid"),
    [("1, 2, 3", []), ("1, 2, 3, 4", [4]), ("4, 3, 2, 1", [4]), ("1, 4, 1", [4, 1])],
)
async def test_a_mended_script_repeats_no_write_of_the_one_that_failed(bank, mended, paid):
    loop = "for cents in ({}):\n    await pay(cents=cents)\n".format
    run = await coder([bank.pay], loop("1, 2, 3") + "1 / 0", loop(mended)).run("Go.")
    assert [one.outcome for one in run.calls] == ["failed", "ok"]
    assert bank.paid == [1, 2, 3, *paid]


async def test_a_script_repeats_no_write_that_the_model_made_itself(bank):
    both = [call("pay", cents=1), call("pay", cents=2)]
    model = Script(both, script("[await pay(cents=1), await pay(cents=2)]"), echo)
    run = await Agent(model, [bank.pay], code=True).run("Go.")
    assert (bank.paid, run.answer.splitlines()[-1]) == ([1, 2], '["paid 1", "paid 2"]')


@pytest.mark.parametrize(
    ("code", "paid"),
    [
        ("pay(cents=1)\nawait pay(cents=2)", [2]),
        ("job = pay(cents=1)\nif (await get_order(id=1))['status'] == 'paid':\n    await job", []),
        ("jobs = [pay(cents=n) for n in (1, 2, 3)]\nawait jobs[2]\nawait jobs[0]", [3, 1]),
    ],
)
async def test_a_write_runs_only_when_it_is_itself_awaited(bank, code, paid):
    state, answer = await outcome(code, [bank.pay, get_order])
    assert (state, bank.paid, "did not run: pay." in answer) == ("ok", paid, True)


async def test_gathered_writes_and_reads_are_one_reply_in_their_order(bank):
    code = "\nawait asyncio.gather(pay(1), get_order(-1), pay(2))"
    run = await coder([bank.pay, get_order], code).run("Go.")
    made = [(one.name, one.outcome) for one in run.children[0].calls]
    assert made == [("pay", "ok"), ("get_order", "failed"), ("pay", "skipped")]
    assert "ToolError: There is no order -1." in run.answer


@pytest.mark.parametrize("made", ["pay('x')", "pay(1, 2)", "pay([len])"])
@pytest.mark.parametrize("form", ["await {}", "await asyncio.gather({})"])
async def test_a_writes_error_names_the_scripts_own_line(bank, made, form):
    code = form.format(made)
    assert f"Line 3: {code}" in (await outcome("x = 1\ny = 2\n" + code, [bank.pay]))[1]


# A script that awaits each call at once takes a shorter way through the sandbox. A comment that
# mentions `gather` sends the same script the long way.
@pytest.mark.parametrize(
    "code",
    [
        "[await pay(cents=(await get_order(n))['id']) for n in (1, 2, 1)]",
        "try: await get_order(-1)\nexcept ToolError as e: print(e)\nawait pay(1)",
        "try: await pay(1, 2)\nexcept TypeError as e: print(e)\nawait pay(3)",
        "async def one(n):\n    return await get_order(n)\nawait pay(1)\nawait one(-2)",
        "async def main():\n    await pay(1)\nmain()",
        "f'{await pay(1)}, {await pay(2)}'",
        "print('await pay(1)')",
        "await get_order(1)['id']",
        "try: await get_order(1)['id']\nexcept Exception: pass\n0",
        "try: await pay(1).strip()\nexcept Exception: pass\n'finished'",
        "await pay(cents=[len])",
        "for n in range(1001): await get_order(n)",
    ],
)
async def test_a_script_ends_the_same_whichever_way_its_calls_take(code):
    endings = []
    for comment in ("", "\n# gather"):
        bank = Bank()
        run = await coder([bank.pay, get_order], code + comment).run("Go.")
        made = [(one.name, one.arguments, one.outcome) for one in run.children[0].calls]
        endings.append((run.answer, bank.paid, made))
    assert endings[0] == endings[1]


@pytest.mark.parametrize(
    "together",
    [
        "await asyncio.gather(one(1), one(2))",
        "a, b = asyncio.create_task(one(1)), asyncio.create_task(one(2))\n[await a, await b]",
    ],
)
async def test_the_scripts_own_functions_make_their_calls_side_by_side(together):
    barrier = asyncio.Barrier(2)

    @tool(read_only=True, timeout=5)
    async def meet(n: int) -> int:
        await barrier.wait()
        return n

    code = f"async def one(n):\n    return await meet(n)\n{together}"
    assert await outcome(code, [meet]) == ("ok", "[1, 2]")


async def test_a_script_whose_calls_never_run_still_lets_the_event_loop_turn():
    code = "for n in range(1000):\n    try: await get_order('x')\n    except ToolError: pass"
    agent, seen = coder([get_order], code), set()
    steps = []
    agent.runner.observers.append(lambda state, step: steps.append(state))
    running = asyncio.create_task(agent.run("Go."))
    while not running.done():
        seen.add(len(steps[0].steps) if steps else 0)
        await asyncio.sleep(0.001)
    assert len([count for count in seen if 200 < count < 1800]) >= 2


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        ("{'a': 1}.keys()", ["a"]),
        ("{'a': 1}.items()", [["a", 1]]),
        ("map(str, range(2))", ["0", "1"]),
        ("{10, 8, 9}", [8, 9, 10]),
        ("itertools.chain([1], iter((2,)))", [1, 2]),
        ("{(1, 2): 3}", {"[1, 2]": 3}),
        ("'<coroutine object f at 0x7f>'", "<coroutine object f at 0x7f>"),
        ("[datetime.date(2027, 1, 2), decimal.Decimal('1.50')]", ["2027-01-02", "1.50"]),
        ("['range(0, 3)', type, str]", ["range(0, 3)", 1, 2]),
    ],
)
async def test_an_argument_is_sent_as_data_and_never_as_its_repr(value, sent):
    got = []
    keep = tool(lambda items: got.append(items), name="keep", description="Keep.")
    own_names = "type, str = 1, 2\n" if "type" in value else ""
    await outcome(
        f"import datetime, decimal, itertools\n{own_names}await keep(items={value})", [keep]
    )
    assert got == [sent]


@pytest.mark.parametrize(
    ("code", "paid", "words"),
    [
        ("async def main(): await pay(1)\nmain()\nprint('全部完成')", [], "any call of: pay."),
        ("async def main(): await pay(1)\nasyncio.create_task(main())\n1", [], "any call of: pay."),
        ("if get_order(1): await pay(1)", [1], "never awaited, and did not run: get_order."),
        (
            "await asyncio.wait([asyncio.create_task(c) for c in (get_order(-1), pay(1))])\n'Paid'",
            [],
            'Writes that failed or were not run: pay({"cents": 1})',
        ),
    ],
)
async def test_the_model_is_told_of_work_that_was_not_done(bank, code, paid, words):
    state, answer = await outcome(code, [bank.pay, get_order])
    assert (state, bank.paid) == ("ok", paid) and words in answer


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("done, late = await asyncio.wait([task(one(1)), task(one(2))], timeout=30)", "[1, 2]"),
        ("done, late = await asyncio.wait([task(one(1)), task(one(60))], timeout=30)", "[1]"),
        ("done = [task(one(3))]\nwhile not done[0].done(): await asyncio.sleep(0.1)", "[3]"),
        ("done = [task(one(60))]\nwhile not done[0].done(): await asyncio.sleep(0)", "[60]"),
        ("done = [task(one(1))]\nwhile not done[0].done(): await get_order(0)", "[1]"),
        ("import time\ntime.sleep(3600)\ndone = []", "[]"),
    ],
)
async def test_a_sleep_takes_no_time_and_a_timeout_waits_for_the_calls(code, answer):
    start = """\
task = asyncio.create_task
async def one(n):
    await asyncio.sleep(n)
    return (await get_order(n))['id']
"""
    assert await outcome(f"{start}{code}\nsorted([t.result() for t in done])") == ("ok", answer)


@pytest.mark.parametrize(("kills", "paid", "ending"), [(1, [1, 2], "ok"), (9, [1, 2, 3], "failed")])
async def test_a_script_goes_on_if_its_worker_is_killed_but_not_for_ever(bank, kills, paid, ending):
    left = [kills]

    @tool(read_only=True)
    def press_ctrl_c(n: int) -> None:
        workers = [one for one in psutil.Process().children() if "monty" in one.name()]
        left[0] -= 1
        for worker in workers if left[0] >= 0 else ():
            worker.send_signal(signal.SIGINT)
        time.sleep(0.2)

    code = f"for n in range(1, {2 + kills}):\n    await pay(n)\n    await press_ctrl_c(n)"
    state, _ = await outcome(code, [bank.pay, press_ctrl_c])
    assert (state, bank.paid) == (ending, paid)


@pytest.mark.parametrize(("second", "paid"), [(0, [1, 2]), (60, [1, 3])])
async def test_a_read_that_the_runs_deadline_cut_short_is_made_again_once(bank, second, paid):
    delays = [60, second]

    @tool(read_only=True)
    async def look() -> int:
        return await asyncio.sleep(delays.pop(0), 2)

    code = "await pay(1)\ntry: await pay(await look())\nexcept ToolError: await pay(3)"
    agent = coder([bank.pay, look], code, limits=Limits(run_seconds=1))
    with pytest.raises(RunFailed, match="took longer") as caught:
        await agent.run("Go.")
    if second:
        with pytest.raises(RunFailed, match="took longer"):
            await agent.resume(caught.value.run)
    run = await agent.resume(caught.value.run)
    assert (run.calls[0].outcome, bank.paid) == ("ok", paid)


async def test_a_client_with_no_model_cannot_call_run_code(bank):
    runs = coder([bank.pay], journal=":memory:").runner
    handle, _ = await call_directly(runs, script("await pay(1)"), Caller("ann"), "", events=False)
    assert ((await handle.wait()).calls[0].outcome, bank.paid) == ("invalid", [])


async def test_a_failed_script_tells_of_its_writes(bank):
    state, answer = await outcome("await pay(cents=5)\n1 / 0", [bank.pay])
    assert (state, answer.startswith("[Writes made: pay(")) == ("failed", True)


@pytest.mark.parametrize("value", ["10001", 10001, "1.50", "[1]", [1]])
@pytest.mark.parametrize("wait", ["job", "question", "approval"])
async def test_a_result_that_was_waited_for_arrives_as_the_value_that_it_was(wait, value):
    waits = {"job": Later(), "question": Ask("Which?", str | int | list[int])}
    give = tool(lambda: waits[wait], name="give", approval=wait == "approval")
    agent = coder([give], "repr(await give())", journal=":memory:")
    run = await agent.run("Go.")
    [waiting] = run.pending
    if wait == "job":
        run = await agent.complete(f"{run.id}:{waiting.id}", value)
    else:
        run = await agent.resume(run, results={waiting.id: value})
    assert run.answer.splitlines()[-1] == repr(value)


STEADY = """
import random, datetime
cents = random.randrange(10**9) + datetime.datetime.now().microsecond
await pay(cents=cents)
code = await which()
try:
    await refund(cents=cents)
except ToolError as error:
    print(error)
code
"""


@pytest.mark.parametrize("verb", ["approve", "deny"])
async def test_a_script_waits_and_another_process_goes_on_with_it(bank, tmp_path, verb):
    def which() -> Ask:
        return Ask("Which code?")

    tools, journal = [bank.pay, bank.refund, which], tmp_path / "runs.db"
    run = await coder(tools, STEADY, journal=journal).run("Go.")
    time.sleep(0.002)
    other = coder(tools, journal=journal)
    run = await other.resume(run.id, results={run.pending[0].id: "007"})
    assert [(one.name, one.asker) for one in run.pending] == [("refund", "script")]
    run = await other.resume(run.id, **{verb: run.pending})
    assert bank.paid == bank.paid[:1] * (2 if verb == "approve" else 1)
    assert ("007" in run.answer, "A person denied" in run.answer) == (True, verb == "deny")
    assert (await replay(other, run)).difference is None


async def test_a_script_that_takes_another_course_runs_nothing_more(bank, tmp_path):
    """The stored code is changed, which has the effect of a sandbox that behaves otherwise."""
    tools = [bank.pay, bank.refund]
    run = await coder(tools, "await pay(cents=1)\nawait refund(cents=2)").run("Go.")
    [steps] = (await export(run.journal, run.id)).runs
    for step in steps:
        if isinstance(step, Nested) and isinstance(step.step, Opened):
            changed = Prompt("await pay(cents=1)\nawait refund(cents=3)\nawait pay(cents=4)")
            step.step = replace(step.step, question=[changed])
    journal = open_store(tmp_path / "runs.db")
    await journal.append(steps)
    run = await coder(tools, journal=journal).resume(run.id, approve=run.pending)
    assert ("other calls than before" in run.answer, bank.paid) == (True, [1])


async def test_a_script_can_call_a_sub_agent_that_waits(bank):
    billing = Agent(Script(call("refund", cents=5), "42"), [bank.refund], name="billing")
    agent = coder([billing.as_tool()], "repr(await billing(question='Refund.'))")
    run = await agent.run("Go.")
    assert (await agent.resume(run, approve=run.pending)).answer.endswith("'42'")


async def test_a_script_costs_nothing_and_meets_the_middleware():
    seen = []

    async def watch(call, ctx, proceed):
        seen.append(call.name)
        return await proceed()

    run = await coder([get_order], "await get_order(id=1)\n1", middleware=[watch]).run("Go.")
    assert seen == ["run_code", "get_order"]
    assert "script" not in run.usage_by_model
