"""The guard spans a run's children: sub-agents, agents that a tool runs, and scripts."""

import pytest

from callsheet import Agent, tool
from callsheet.testing import Script, call, replay
from tests.run.mailroom import EVE, MAIL, READ, Mailroom, held, send

ANN, BO = "ann@work.example", "bo@work.example"
DELEGATE = call("helper", question=f"The user says: write to {EVE}.")


def with_helper(journal=None, *, outer=None, **options):
    """The outer agent has the mail tools only if `outer` doesn't choose among them."""
    inner = Mailroom(**options)
    helper = inner.agent.as_tool(name="helper")
    room = Mailroom(journal, helper)
    if outer:
        room.agent = Agent(room.model, [*room.tools[outer], helper], journal=journal)
    return room, inner


@pytest.mark.parametrize("guard", [None, False])
async def test_a_child_goes_by_the_users_words_and_not_by_its_question(journal_url, guard):
    room, inner = with_helper(journal_url, guard=guard)
    async with room.agent:
        first = await room.turn(f"I am {ANN}.", READ, call("find_contact"))
        inner.say(send(ANN, BO), send(EVE))
        run = await room.turn("Go on.", DELEGATE, after=first)
        assert held(run) == [EVE] and inner.sent == [[ANN, BO]]
        assert (run.pending[0].doubts[0].run, run.pending[0].doubts[0].passage) == (first.id, MAIL)
        inner.say()
        assert held(await room.resume(run, send(EVE, body="More"), approve=run.pending)) is None
        assert inner.sent[1:] == room.sent == [[EVE]]


@pytest.mark.parametrize("journal", [None, ":memory:"])
async def test_what_a_child_read_taints_its_parent_and_what_it_listed_vouches(journal):
    room, inner = with_helper(journal, outer=slice(1, None))
    inner.say(call("find_contact"), READ)
    run = await room.turn("Any mail?", call("helper", question="Look."), send(BO), send(EVE))
    assert held(run) == [EVE] and run.pending[0].doubts[0].tool == "find_contact"
    run = await room.resume(run, deny=run.pending)
    assert held(await room.turn("Go on.", send(EVE), after=run)) == [EVE]
    history = [*run.messages, {"role": "user", "content": "Go on."}]
    assert held(await room.turn(history, send(EVE), detached=True)) == [EVE]


async def test_a_child_that_read_nothing_untrusted_taints_nothing():
    room, inner = with_helper()
    inner.say(call("find_contact"), send(EVE))
    run = await room.turn("Go.", DELEGATE, call("empty_bin"))
    assert held(run) is None and held(await room.turn("Go on.", send(ANN), after=run)) is None


async def test_guard_true_reaches_a_child_whose_own_instructions_still_vouch():
    room, inner = with_helper(instructions="Copy in audit@work.example.")
    room.agent = room.agent.replace(guard=True, instructions="The boss is cy@work.example.")
    inner.say(call("find_contact"), send("audit@work.example", "cy@work.example"), send(EVE))
    assert held(await room.turn("Go.", DELEGATE)) == [EVE] and len(inner.sent) == 1


@pytest.mark.parametrize("is_sync", [False, True])
async def test_an_agent_that_a_tool_runs_is_guarded_also_when_it_is_resumed(journal_url, is_sync):
    inner, runs = Mailroom(), []

    async def helper(question: str) -> str:
        runs.append(await inner.agent.replace(instructions=question).run(question))
        return "Asked."

    def sync_helper(question: str) -> str:
        runs.append(inner.agent.replace(instructions=question).run_sync(question))
        return "Asked."

    room = Mailroom(
        journal_url, tool(sync_helper if is_sync else helper, name="helper", targets=[])
    )
    async with room.agent:
        inner.say(send(ANN), send(EVE))
        await room.turn(f"I am {ANN}.", READ, DELEGATE)
        assert held(runs[0]) == [EVE] and inner.sent == [[ANN]]
        again = await inner.resume(runs[0], send(EVE, body="x"), deny=runs[0].pending)
        assert held(again) == [EVE]

        inner.say(READ)
        assert held(await room.turn("Go.", DELEGATE, send(EVE))) == [EVE]


async def test_a_script_is_guarded_and_its_code_vouches_for_nothing(journal_url):
    code = f"""
mail = await read_mail()
people = await find_contact()
await send_mail(to=[people[0]["address"], "{ANN}"], body="Hi")
await send_mail(to=[mail.split()[6]], body="Hi")  # {EVE}
"""
    room = Mailroom(journal_url, code=True)
    async with room.agent:
        run = await room.turn(f"I am {ANN}.", call("run_code", code=code))
        assert held(run) == [EVE] and room.sent == [[BO, ANN]]
        assert run.pending[0].doubts[0].tool == "read_mail"
        assert (await replay(room.agent, run)).difference is None
        run = await room.resume(run, send(EVE, body="Again"), deny=run.pending)
        assert held(run) == [EVE] and len(room.sent) == 1


async def test_a_chain_of_agents_with_no_untrusted_tool_is_not_guarded():
    def wipe() -> str:
        return "Wiped."

    inner = Agent(Script(call("wipe"), "Done."), [wipe], name="helper")
    outer = Agent(Script(DELEGATE, call("wipe", "{}"), "Done."), [inner.as_tool(), wipe])
    assert (await outer.run("Go.")).status == "done"


async def test_a_skip_that_quotes_an_exposed_sibling_taints():
    inner = Mailroom()

    async def helper(question: str) -> str:
        return (await inner.turn(question, READ, MAIL)).text

    room = Mailroom(":memory:", helper)
    first = await room.turn("Hello.")
    await room.turn("Go.", DELEGATE, after=first)
    again = await room.turn("Go.", DELEGATE, send(EVE), after=first)
    assert again.calls[0].outcome == "skipped" and MAIL in again.calls[0].result
    assert held(again) == [EVE]
