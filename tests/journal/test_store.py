"""What a store keeps and gives back, on both databases."""

import asyncio
import copy
import itertools
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callsheet.errors import JournalError, RunNotFound, UsageError
from callsheet.journal.base import Conflict
from callsheet.journal.codec import decode_step, encode_step
from callsheet.journal.records import ToolStats
from callsheet.journal.stores import open_store
from callsheet.messages import Declaration, Declarations, Image, Reply, Usage
from callsheet.owner import Owner
from callsheet.steps import Decided, Ended, Held, Late, Noted, Replied, Result, Started
from tests.journal.samples import AWKWARD, finished, opened, replied, sql, stamped, together


def tools(description):
    return Declarations.of([Declaration("find", description, {"type": "object"})])


async def ids(store, **filters):
    return [summary.id for summary in await store.runs(**filters)]


async def test_every_kind_of_step_and_any_text_survives(store, other):
    text = AWKWARD
    steps = stamped(
        text,
        opened(text, caller=text, thread=text, agent=text, declarations=tools(text)),
        Replied(Reply(text, opaque={text: [10**30, 0.1, None]})),
        Held("c", "approval", text, text),
        Decided("c", True, text),
        Started("c", "digest"),
        Result("c", "unknown", text, (Image.from_bytes(b"\0"),), 1.5, 0.25),
        Late("another", "ok", text),
        Noted("update", text),
        Ended("failed", "provider", text),
    )
    await store.append(steps, sync=True)
    assert await other.read(text) == steps
    assert await other.read(text, 7) == steps[7:]
    assert await other.latest(Owner(text), text) == text
    [line] = await other.runs(caller=text, thread=text, unknown=True)
    assert {line.id, line.question, line.caller, line.thread, line.agent} == {text}
    assert await other.read(text[:2]) == await other.lineage(text[:2]) == []


@given(st.lists(st.text() | st.sampled_from(["\ud800", "\udfff", "\0"])).map("|".join))
def test_any_text_is_decoded_as_it_was(text):
    step = Replied(Reply(text, opaque={text: [text]}), run=text)
    assert decode_step(encode_step(step)) == step


async def test_a_step_is_appended_once_and_only_next_to_the_last(store):
    await store.append(stamped("a", opened(), replied()))
    for steps in (
        stamped("a", opened("again")),
        stamped("a", replied(), Ended("done"), n=1),
        stamped("a", Ended("done"), n=3),
    ):
        with pytest.raises(Conflict):
            await store.append(steps)
    with pytest.raises(RunNotFound):
        await store.append(stamped("b", Ended("done"), n=1))
    with pytest.raises(UsageError, match="neighbouring"):
        await store.append(stamped("a", replied(), n=2) + stamped("a", replied(), n=4))
    assert await store.read("a") == stamped("a", opened(), replied())
    assert await ids(store, status="running") == ["a"]


async def test_conflicts_in_a_group_fail_nobody_else(store):
    appends = [finished(f"run {n % 300}", text=str(n)) for n in range(600)]
    outcomes = await asyncio.gather(*map(store.append, appends), return_exceptions=True)
    assert [type(one) for one in outcomes] == [type(None)] * 300 + [Conflict] * 300
    assert sorted(int(run.question) for run in await store.runs(limit=1000)) == [*range(300)]


@pytest.mark.parametrize("caller", ["ann", None])
async def test_a_turn_of_a_thread_is_opened_once(store, caller):
    assert await store.latest(Owner(caller), "chat") is None
    await store.append(finished("first", caller=caller, thread="chat"))
    await store.append(finished("second", caller=caller, thread="chat", turn=1))
    await store.append(finished("bob's", caller="bob", thread="chat", turn=1))
    await store.append(finished("in no thread", caller=caller, turn=1))
    with pytest.raises(Conflict):
        await store.append(finished("rival", caller=caller, thread="chat", turn=1))
    assert await store.latest(Owner(caller), "chat") == "second"
    assert await store.read("rival") == []


async def test_the_longest_names_fit_and_longer_ones_are_refused(store):
    name = os.urandom(1024).hex()
    await store.append(finished(name, thread=name, caller=name[:512]))
    assert await store.latest(Owner(name[:512]), name) == name
    with pytest.raises(UsageError, match="caller's id may have up to 512 bytes"):
        await store.append(finished("a", caller=name[:513]))
    assert await store.read(name * 100) == []


async def test_a_summary_adds_up_the_steps(store):
    unknowns = [Result(call, "unknown", "") for call in "ab"]
    await store.append(stamped("r", opened("问" * 999), replied(a="pay", b="pay"), *unknowns))
    await store.append(stamped("r", replied(), Ended("done"), n=4, at=2.0))
    [line] = await store.runs()
    assert (line.question, line.calls, line.usage) == ("问" * 200, 2, Usage(20, 4))
    assert (line.opened, line.updated, line.unknown) == (1.0, 2.0, 2)
    for n, (call, left) in enumerate([("a", 1), ("a", 1), ("b", 0), ("b", 0)], 6):
        await store.append(stamped("r", Late(call, "ok", ""), n=n))
        assert [(line.status, line.unknown) for line in await store.runs()] == [("done", left)]
    assert await store.runs(unknown=True) == []


async def test_every_mix_of_filters_pages_newest_first(store):
    choices = {
        "status": ["done", "waiting"],
        "caller": ["ann", "bob", None],
        "thread": ["chat", None],
        "unknown": [True, False],
    }
    runs = [dict(zip(choices, mix, strict=True)) for mix in itertools.product(*choices.values())]
    for n, run in enumerate(runs):
        result = Result("c", "unknown" if run["unknown"] else "ok", "")
        fields = {name: run[name] for name in ("status", "caller", "thread")}
        await store.append(finished(str(n), result, turn=n, **fields))
    for mix in itertools.product(["waiting", None], ["ann", None], ["chat", None], [True, False]):
        filters = {name: value for name, value in zip(choices, mix, strict=True) if value}
        listed, cursor = [], None
        while page := await store.runs(**filters, before=cursor, limit=5):
            listed += [int(line.id) for line in page]
            cursor = page[-1].cursor
        assert listed[::-1] == [n for n, run in enumerate(runs) if filters.items() <= run.items()]
    assert await store.runs(caller="") == []
    for cursor in ["x", "", "9" * 30, "1 OR 1"]:
        with pytest.raises(UsageError, match="cursor"):
            await store.runs(before=cursor)


async def test_a_lineage_has_the_kept_turns_and_older_ones_that_have_changed(store):
    for n in range(8):
        parent, step = str(n - 1) if n else None, Started("c", str(n))
        await store.append(finished(str(n), step, parent=parent, turn=n, kept=2))
    await store.append(finished("branch", Started("c", "branch"), parent="1", turn=2))
    for run in ("1", "3", "branch"):
        await store.append([Late("c", "ok", "", run=run, n=len(await store.read(run)))])

    async def line(**options):
        return "".join(steps[0].run for steps in await store.lineage("7", **options))

    assert await line() == "13567"
    assert await line(whole=True) == "01234567"
    assert (await store.lineage("7"))[-1] == await store.read("7")
    await store.forget(id="5")
    await store.append(finished("5", caller="a stranger who reuses the id"))
    assert await line(whole=True) == "0123467"


async def test_tool_stats(store):
    results = [
        Result("a", "ok", "", began=1.0, seconds=1.0),
        Result("b", "failed", "", began=1.0, seconds=3.0),
        Result("c", "invalid", ""),
        Result("d", "denied", ""),
    ]
    await store.append(finished("1", replied(a="find", b="find", c="find", d="pay"), *results))
    await store.append(finished("2", replied(a="pay"), Result("a", "unknown", ""), caller="ann"))
    only_pay = [ToolStats("pay", 1, 1, None, None)]
    assert await store.tool_stats() == [ToolStats("find", 3, 2, 2, 3), *only_pay]
    assert await store.tool_stats(caller="ann") == await store.tool_stats(runs=1) == only_pay


TIMED_OUT = Result("a", "unknown", "", began=1.0, seconds=2.0)


@pytest.mark.parametrize(
    ("steps", "figures"),
    [
        *(([Result("a", outcome, "")], None) for outcome in ("denied", "refused", "skipped", "ok")),
        ([Result("a", "unknown", "Interrupted.", began=1.0)], (1, 1, None, None)),
        ([TIMED_OUT], (1, 1, 2, 2)),
        ([TIMED_OUT, Late("a", "ok", "", own=True)], (1, 0, 8, 8)),
        ([TIMED_OUT, Late("a", "ok", "", by="mei")], (1, 0, 2, 2)),
        ([TIMED_OUT, Late("a", "failed", "", by="mei")], (1, 1, 2, 2)),
    ],
)
async def test_tool_stats_count_what_ran_as_it_ended(store, steps, figures):
    await store.append(finished("1", replied(a="pay"), *map(copy.copy, steps), at=9.0))
    assert await store.tool_stats() == ([ToolStats("pay", *figures)] if figures else [])


async def test_forget_takes_what_matches_every_filter_but_nothing_running(store):
    await store.append(stamped("running", opened(caller="ann")))
    await store.append(finished("bob's", caller="bob"))
    await store.append(finished("new", caller="ann", at=9.0))
    await asyncio.gather(*(store.append(finished(str(n), caller="ann")) for n in range(450)))
    with pytest.raises(UsageError):
        await store.forget()
    assert await store.forget(id="new", caller="bob") == await store.forget(id="running") == 0
    assert await store.forget(caller="ann", before=5.0) == 450
    assert await ids(store) == ["new", "bob's", "running"]
    with pytest.raises(RunNotFound):
        await store.append(stamped("7", Noted("resumed"), n=2))


async def test_declarations_are_stored_once_and_go_with_their_last_run(store, other, journal_url):
    big = tools("x" * 100_000)
    for run in "ab":
        await store.append(finished(run, declarations=big))
    assert sql(journal_url, "SELECT SUM(LENGTH(body)) FROM callsheet_steps")[0][0] < 2000
    [a, _], [b, _] = await other.read("a"), await other.read("b")
    assert a.declarations == big
    assert a.declarations is b.declarations
    for run, left in [("a", 1), ("b", 0)]:
        await other.forget(id=run)
        assert sql(journal_url, "SELECT COUNT(*) FROM callsheet_declarations") == [(left,)]
    await store.append(finished("c", declarations=big))
    assert (await store.read("c"))[0].declarations == big


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (b'{"v":2,"run":"a","n":1,"kind":"ended","status":"done"}', "newer callsheet"),
        (b'{"v":2,"run":"a","n":1,"kind":"ended","status":{}}', "newer callsheet"),
        (b'{"v":1,"run":"a","n":1,"kind":"forked"}', "newer callsheet.*forked"),
        (b'{"v":1,"run":"a","n":1,"kind":"ended"}', "damaged"),
        (b'{"v":1,"ru', "damaged"),
        (b"\xff", "damaged"),
        (b"[]", "damaged"),
    ],
)
async def test_a_step_that_cannot_be_read_is_refused(store, journal_url, body, complaint):
    await store.append(finished("a"))
    sql(journal_url, "UPDATE callsheet_steps SET body = ? WHERE n = 1", body)
    for read in (store.read, store.lineage):
        with pytest.raises(JournalError, match=complaint):
            await read("a")
    assert sql(journal_url, "SELECT body FROM callsheet_steps WHERE n = 1") == [(body,)]


async def test_a_cancelled_append_lands_whole_before_the_next_read(store):
    await store.read("warm")
    for run in map(str, range(20)):
        append = asyncio.create_task(store.append(finished(run, replied()), sync=True))
        await asyncio.sleep(0)
        append.cancel()
        await asyncio.wait([append])
        assert await store.read(run) == finished(run, replied())


async def test_one_store_serves_many_loops_and_reopens_after_closing(store):
    async def work(run):
        for n in range(20):
            await store.append(finished(f"{run}{n}"))
            assert len(await store.read(f"{run}{n}")) == 2
            if n == 10:
                await store.close()

    await asyncio.gather(*(asyncio.to_thread(asyncio.run, work(run)) for run in "abcd"))
    assert len(await store.runs(limit=100)) == 80


async def test_a_forked_child_and_its_parent_both_go_on(store):
    async def child(number):
        await store.append(finished(f"child {number}"))
        assert await store.read("before")

    await store.append(finished("before"))
    await store.read("before")
    together(2, child)
    await store.append(finished("after"))
    assert sorted(await ids(store)) == ["after", "before", "child 0", "child 1"]


async def test_eight_processes_create_a_journal_together(store, journal_url):
    together(8, lambda number: open_store(journal_url).append(finished(str(number))))
    assert sorted(await ids(store)) == list("01234567")


async def test_a_journal_in_memory_is_private_and_outlasts_closing():
    store = open_store(":memory:")
    await store.append(finished("a"))
    await store.close()
    assert await store.read("a") == finished("a")
    assert await open_store(":memory:").runs() == []
    assert [await store.lock("a"), await store.lock("a")] == [True, False]
    assert await store.forget(id="a") == 1
