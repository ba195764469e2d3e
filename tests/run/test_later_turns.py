"""A run that waited goes on in a conversation that did not."""

import asyncio
import time

import pytest

from callsheet import Agent, Context, tool
from callsheet.run.history import past
from callsheet.run.state import State
from callsheet.steps import Decided, Ended
from callsheet.testing import Script, call, replay

REFUND, CANCEL = call("refund", cents=4000), call("cancel")


@pytest.fixture(params=["after, in memory", "after, stored", "thread"])
def shop(request, tmp_path):
    paid = []

    def over_5000(ctx: Context, cents):
        refunds = (one for one in ctx.calls if one.name == "refund" and one.write)
        return cents + sum(one.arguments["cents"] for one in refunds) > 5000

    @tool(approval=over_5000)
    def refund(cents: int, currency: str = "EUR") -> str:
        paid.append(cents)
        return "refunded"

    @tool(approval=True)
    def cancel() -> str:
        return "cancelled"

    def mail() -> None:
        paid.append("mail")

    class Shop:
        def __init__(self, *replies, more=()):
            journal = None if "memory" in request.param else tmp_path / "runs.db"
            self.model, self.paid, self.last = Script(*replies), paid, None
            self.agent = Agent(self.model, [refund, cancel, mail, *more], journal=journal)

        async def say(self, text):
            place = {"thread": "t"} if request.param == "thread" else {"after": self.last}
            self.last = await self.agent.run(text, **place)
            return self.last

        async def approve(self, run):
            return await self.agent.resume(run, approve=run.pending)

    return Shop


async def test_a_write_that_is_queued_behind_a_held_one_is_not_made_twice(shop):
    desk = shop([CANCEL, REFUND], call("refund", cents=4000, currency="EUR"), "Soon.", "Done.")
    first = await desk.say("Cancel and refund")
    assert (await desk.say("Pay now")).calls[0].outcome == "refused"
    assert (await desk.approve(first)).answer == "Done."
    assert desk.paid == [4000]


@pytest.mark.parametrize(("then", "again"), [(4000, 3000), (10, 10)], ids=["limit", "same"])
async def test_a_later_turns_write_counts_when_the_run_goes_on(shop, then, again):
    desk = shop(CANCEL, "Hello.", call("refund", cents=then), "Paid.", call("refund", cents=again))
    first = await desk.say("Cancel")
    await desk.say("Hello")
    await desk.say("Pay now")
    assert (await desk.approve(first)).pending[0].arguments["cents"] == again
    assert desk.paid == [then]


async def test_the_model_is_told_once_what_was_said_meanwhile(shop):
    desk = shop(CANCEL, "好的。", call("refund", cents=1), "Done.")
    first = await desk.say("Cancel and refund")
    await desk.say("不要退了")
    await desk.approve(first)
    for request in desk.model.requests[2:]:
        [note] = [said.text for said in request.messages if "不要退了" in said.text]
        assert "好的。" in note


async def test_the_model_hears_again_of_a_later_turn_that_has_moved_on(shop):
    desk = shop(CANCEL, call("refund", cents=9000), call("refund", cents=8000), "Paid.", "Done.")
    first, second = await desk.say("Cancel"), await desk.say("Pay")
    first = await desk.approve(first)
    await desk.approve(second)
    await desk.approve(first)
    notes = [said.text for said in desk.model.requests[-1].messages if "Meanwhile" in said.text]
    assert ["not yet run" in note for note in notes] == [True, False]


@pytest.mark.parametrize("order", ["first, second", "second, first", "together"])
async def test_a_write_that_two_turns_have_queued_is_made_once(shop, order):
    mail = call("mail")
    desk = shop([CANCEL, mail], [call("refund", cents=9000), mail], "Done.", "Done.")
    runs = [await desk.say("Cancel"), await desk.say("Pay")]
    if order == "together":
        await asyncio.gather(*map(desk.approve, runs))
    else:
        for run in runs if order == "first, second" else reversed(runs):
            await desk.approve(run)
    assert desk.paid.count("mail") == 1


async def test_a_run_that_crashed_sees_the_turn_that_followed_it(shop, tmp_path):
    desk = shop(call("refund", cents=1), "Paid.", call("refund", cents=1))
    agent = desk.agent.replace(journal=tmp_path / "crashed.db")
    opened = (await desk.agent.replace(model=Script("Hi."), journal=None).run("Pay")).opened
    await agent.runner.store.append([opened])
    await agent.run("Well?", after=opened.run)
    assert (await agent.resume(opened.run)).status == "waiting" and desk.paid == [1]
    assert "Well?" in desk.model.requests[-1].messages[-1].text


async def test_an_approval_does_not_cover_a_write_that_another_turn_has_made_since(shop, tmp_path):
    large = call("refund", cents=9000)
    desk = shop(large, large, "Paid.", "Paid again.")
    agent = desk.agent.replace(journal=tmp_path / "left.db")
    first = await agent.run("Pay", thread="t")
    record, _ = await agent.runner.load(first)
    left = [Decided(first.pending[0].id, True), Ended("cancelled", retryable=True)]
    await record.amend(lambda _: left)  # The approver hung up before the write began.
    second = await agent.run("Pay!", thread="t")
    await agent.resume(second, approve=second.pending)
    first = await agent.resume(first.id)
    assert "another turn" in first.pending[0].why and desk.paid == [9000]
    assert (await agent.resume(first, approve=first.pending)).answer == "Paid again."


async def test_a_hold_for_another_turns_write_replays_alike(shop):
    desk = shop(CANCEL, call("refund", cents=1), "Paid.", call("refund", cents=1))
    first = await desk.say("Cancel")
    await desk.say("Pay")
    first = await desk.approve(first)
    assert first.status == "waiting" and (await replay(desk.agent, first)).difference is None


@pytest.mark.parametrize("second_waits", [False, True])
@pytest.mark.parametrize("slow", ["a read", "the approval function"])
async def test_an_earlier_turn_that_writes_while_this_one_runs_holds_its_write(
    shop, slow, second_waits
):
    reached, gate, sent = asyncio.Event(), asyncio.Event(), []

    async def pause():
        if not reached.is_set():
            reached.set()
            await gate.wait()
        return False

    @tool(approval=pause if slow == "the approval function" else False)
    def send() -> None:
        sent.append(1)

    before = [call("refund", cents=9000)] if second_waits else []
    before += [call("pause" if slow == "a read" else "send")]
    more = [send, tool(pause, read_only=True)]
    desk = shop(CANCEL, *before, call("send"), "Done.", call("send"), more=more)
    first = await desk.say("Cancel, then send")
    going = desk.approve(await desk.say("Pay")) if second_waits else desk.say("Send")
    second = asyncio.create_task(going)
    await reached.wait()
    await desk.approve(first)
    gate.set()
    assert "another turn" in (await second).pending[0].why and sent == [1]


@pytest.mark.parametrize("order", [1, -1])
async def test_two_turns_that_waited_make_a_write_once_in_either_order(shop, order):
    desk = shop(CANCEL, call("refund", cents=9000), call("mail"), "Done.", call("mail"), "Again.")
    one, other = [await desk.say("Cancel"), await desk.say("Pay")][::order]
    await desk.approve(one)
    other = await desk.approve(other)
    assert "another turn" in other.pending[0].why and desk.paid.count("mail") == 1
    assert (await desk.approve(other)).answer == "Again." and desk.paid.count("mail") == 2


async def test_a_turn_that_begins_after_a_write_may_ask_for_it_again(shop):
    desk = shop([CANCEL, call("mail")], "Soon.", "Done.", call("mail"), "Again.")
    first = await desk.say("Cancel and mail")
    await desk.say("Well?")
    await desk.approve(first)
    assert (await desk.say("Mail again")).answer == "Again." and desk.paid == ["mail"] * 2


async def test_an_approval_that_was_not_told_of_another_turns_write_is_asked_again(shop):
    large = call("refund", cents=9000)
    desk = shop(large, large, "Paid.", "Paid again.")
    first = await desk.say("Pay")
    await desk.agent.cancel(first)
    await desk.approve(await desk.say("Pay!"))
    first = await desk.approve(await desk.agent.resume(first))
    assert "another turn" in first.pending[0].why and desk.paid == [9000]
    assert (await desk.approve(first)).answer == "Paid again."


@pytest.mark.parametrize("decision", ["approve", "deny"])
async def test_a_replay_meets_earlier_turns_as_they_stood_at_each_decision(shop, decision):
    mail = call("mail")
    desk = shop([CANCEL, mail], [call("refund", cents=9000), mail], "Done.", "Done.")
    first, second = await desk.say("Cancel"), await desk.say("Pay")
    await desk.agent.resume(first, **{decision: first.pending})
    second = await desk.approve(second)
    assert second.status == ("waiting" if decision == "approve" else "done")
    assert (await replay(desk.agent, second)).difference is None


async def test_two_turns_that_start_a_write_at_the_same_moment_do_not_both_make_it(journal_url):
    sent, together = [], asyncio.Barrier(2)

    class InStep(Script):
        async def send(self, request, sink):
            reply = await super().send(request, sink)
            if reply.calls and reply.calls[0].wire_name == "send":
                await together.wait()
            return reply

    def send() -> None:
        sent.append(1)

    @tool(approval=True)
    def ship(order: int) -> None: ...

    replies = call("ship", order=1), call("ship", order=2), call("send"), call("send"), "A.", "B."
    async with Agent(InStep(*replies), [send, ship], journal=journal_url) as agent:
        runs = [await agent.run(text, thread="t") for text in "12"]
        runs = await asyncio.gather(*(agent.resume(run, approve=run.pending) for run in runs))
    outcomes = [run.calls[-1].outcome for run in runs]
    assert len(sent) == outcomes.count("ok") == 1
    for run in runs:
        assert (await replay(agent, run)).difference is None


@pytest.mark.parametrize(("write", "paid"), [(call("mail"), "mail"), (call("refund", cents=1), 1)])
async def test_a_run_gives_way_to_a_turn_that_followed_it_while_it_ran(shop, tmp_path, write, paid):
    @tool(read_only=True)
    async def pause(ctx: Context):
        await agent.run("Mail now", after=ctx.run_id)

    desk = shop("Hi.", call("pause"), write, "Sent.", write, more=[pause])
    agent = desk.agent.replace(journal=tmp_path / "running.db")
    first = await agent.run("Wait, then mail", after=await agent.run("Hello"))
    assert [one.outcome for one in first.calls] == ["ok", None]
    assert "another turn" in first.pending[0].why and desk.paid == [paid]


async def test_forgetting_a_turn_takes_nothing_from_one_that_runs(shop, tmp_path):
    @tool(read_only=True)
    async def pause():
        await agent.forget(id=second.id)

    desk = shop([CANCEL, call("mail")], "Hi.", call("pause"), call("mail"), "Soon.", more=[pause])
    agent = desk.agent.replace(journal=tmp_path / "forgot.db")
    await agent.run("Cancel and mail", thread="t")
    second = await agent.run("Hello", thread="t")
    assert (await agent.run("Mail", thread="t")).calls[-1].outcome == "refused"
    assert desk.model.requests[-1].messages[0].text == "Cancel and mail"


async def test_an_earlier_turns_clock_holds_no_ordinary_repeat(shop, monkeypatch):
    desk, ahead = shop(call("mail"), "Sent.", call("mail"), "Again."), time.time() + 60
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: ahead)
        await desk.say("Mail")
    assert (await desk.say("Once more")).answer == "Again."


async def test_a_long_chat_folds_each_earlier_turn_once(monkeypatch):
    folded = []
    monkeypatch.setattr(past, "State", lambda steps: folded.append(steps[0].run) or State(steps))
    agent, run = Agent(Script(*["Noted."] * 20)), None
    for n in range(20):
        run = await agent.run(f"Note {n}.", after=run)
    assert len(folded) == len(set(folded)) == 19
    assert len(run.messages) == 40


async def test_a_turn_that_went_on_is_read_again_however_far_back_it_is(shop):
    chat = shop(CANCEL, "Hello.", "Hello again.", "It is cancelled.", "Yes.", "Bye.")
    waiting = await chat.say("Cancel it.")
    await chat.say("Hello.")
    await chat.say("Hello again.")
    await chat.approve(waiting)
    await chat.say("Is it done?")
    await chat.say("Bye.")
    before, *after = (chat.model.requests[n].messages for n in (2, 4, 5))
    assert [sum("ended as ok" in one.text for one in shown) for shown in after] == [1, 1]
    assert after[1][: len(before)] == before
