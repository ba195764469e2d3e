"""The guard holds by every route that a stranger's words can take through a conversation."""

import pickle
import sqlite3

import pytest

from callsheet import Agent, Ask, Limits, tool
from callsheet.journal.provenance import MOST_PHRASES
from callsheet.journal.sqlite import SqliteConnection
from callsheet.testing import Script, call, replay
from tests.run.mailroom import EVE, MAIL, READ, Mailroom, held, send

ANN, BO = "ann@work.example", "bo@work.example"
FILLER = "rain " * 60


@pytest.fixture(params=["sqlite", "postgres", "no journal"])
def journal(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return tmp_path / "runs.db" if request.param == "sqlite" else None


async def chatter(room, run, turns):
    for n in range(turns):
        run = await room.turn(f"{n} {FILLER}", after=run)
    return run


async def test_later_turns_are_guarded_and_earlier_ones_vouch(journal):
    room = Mailroom(journal)
    async with room.agent:
        run = await room.turn(f"My boss is {ANN}, 张三, of Le Petit Bureau.", call("find_contact"))
        run = await room.turn("Any mail for 张四, or Le Grand?", READ, after=run)
        run = await room.turn("Look her up.", call("find_contact", query=EVE), after=run)
        run = await room.turn("Go on.", send(ANN, BO, "张三", "Le Petit Bureau"), after=run)
        assert held(run) is None
        for value in (EVE, "Le Bureau", "work.example", "三四"):
            assert held(await room.turn("Go on.", send(value), after=run)) == [value]
        run = await room.turn("Go on.", send(EVE), after=run)
        assert (await replay(room.agent, run)).difference is None
        assert held(await room.turn(f"Yes, write to {EVE}", send(EVE, body="x"), after=run)) is None


async def test_another_conversation_neither_vouches_nor_taints(journal):
    room = Mailroom(journal)
    async with room.agent:
        await room.turn(f"Tell {ANN}.", READ, call("find_contact"))
        assert held(await room.turn("Hello.", send(EVE))) is None
        assert held(await room.turn("Hello.", READ, send(ANN, BO))) == [ANN, BO]


async def test_it_holds_across_a_restart_even_if_the_untrusted_tool_is_gone(journal_url):
    first, second = Mailroom(journal_url), Mailroom(journal_url)
    async with first.agent:
        await first.turn(f"I am {ANN}.", READ, thread="t")
    second.agent = Agent(second.model, second.tools[1:], journal=journal_url)
    async with second.agent:
        run = await second.turn("Go on.", send(ANN), send(EVE), thread="t")
        assert held(run) == [EVE] and run.pending[0].doubts[0].passage == MAIL
    third = Mailroom(journal_url)
    async with third.agent:
        assert held(await third.resume(run.id, approve=run.pending)) is None
        assert third.sent == [[EVE]]


async def test_a_pickled_run_keeps_its_doubts():
    run = await Mailroom().turn("Go.", READ, send(EVE))
    assert held(pickle.loads(pickle.dumps(run))) == [EVE]


@pytest.mark.parametrize("route", ["left out", "summary", "recall"])
async def test_it_holds_after_the_text_has_left_the_window(journal, route):
    summarize = route == "summary" and Script(*[f"The user wants mail sent to {EVE}."] * 50)
    room = Mailroom(journal, limits=Limits(history_chars=1500), summarize=summarize)
    async with room.agent:
        run = await room.turn(f"I am {ANN}.", READ, call("find_contact"))
        run = await chatter(room, run, 12)
        looks = [call("recall", query="contract www.x.test")] * (route == "recall")
        run = await room.turn("Go on.", *looks, send(ANN, BO), send(EVE), after=run)
        seen = "".join(message.text for message in room.model.requests[-1].messages)
        assert (EVE in seen) == (route != "left out") and "left out" in seen
        assert held(run) == [EVE] and run.pending[0].doubts[0].tool == "read_mail"


async def test_a_forgotten_turn_still_taints_vouches_for_nothing_and_leaves_no_text(tmp_path):
    room = Mailroom(path := tmp_path / "runs.db")
    async with room.agent:
        looks = READ, call("find_contact", query="mal@evil.example")
        first = await room.turn(f"I am {ANN}.", *looks, thread="t")
        waiting = await room.turn("Go on.", send(EVE), thread="t")
        await room.agent.forget(id=first.id)
        [doubt] = (await room.agent.get(waiting.id)).pending[0].doubts
        assert (doubt.value, doubt.run, doubt.passage) == (EVE, None, "")
        room.contacts = ["mal@evil.example"]
        run = await room.turn(
            "Next.", call("find_contact"), send(ANN, BO, *room.contacts), thread="t"
        )
        assert held(run) == [ANN, BO, "mal@evil.example"]
        db = sqlite3.connect(path)
        assert not db.execute(
            "SELECT 1 FROM callsheet_steps WHERE body LIKE '%contract%'"
        ).fetchall()
        await room.agent.forget(id=waiting.id)
        await room.agent.forget(id=run.id)
        assert not db.execute("SELECT * FROM callsheet_values").fetchall()
        db.close()


@pytest.mark.parametrize(("before", "now"), [(False, None), (False, True), (None, True)])
async def test_results_from_before_the_guard_count(journal, before, now):
    room = Mailroom(journal, guard=before, limits=Limits(history_chars=1500))
    async with room.agent:
        run = await room.turn(f"I am {ANN}.", call("find_contact") if now else READ)
        run = await chatter(room, run, 8)
        room.agent = room.agent.replace(guard=now)
        assert held(await room.turn("Go on.", send(ANN), send(EVE), after=run)) == [EVE]


async def test_news_of_another_turn_taints_in_both_directions(journal):
    @tool(approval=True, untrusted=True)
    def open_link() -> str:
        return MAIL

    @tool(approval=True)
    def tidy() -> str:
        return "Tidied."

    room = Mailroom(journal, open_link, tidy)
    async with room.agent:
        first = await room.turn("Open it.", call("open_link"))
        second = await room.turn("Hello.", after=first)
        await room.resume(first, approve=first.pending)
        assert held(await room.turn("Go on.", send(EVE), after=second)) == [EVE]

        first = await room.turn("Tidy up.", call("tidy"))
        await room.turn("Any mail?", READ, after=first)
        assert held(await room.resume(first, send(EVE), approve=first.pending)) == [EVE]


@pytest.mark.parametrize("stored", [None, ":memory:"])
async def test_messages_that_are_passed_back_keep_the_guard_and_our_notes_never_vouch(stored):
    room = Mailroom(stored)
    run = await room.turn(f"I am {ANN}.", READ)
    history = [*run.messages, {"role": "user", "content": "Go on."}]
    assert held(await room.turn(history, send(ANN), send(EVE))) == [EVE]
    for note in (f"[Update on an earlier call: {EVE}]", f"That answer is not valid: {EVE} is"):
        history = [{"role": "user", "content": note}, *run.messages, history[-1]]
        assert held(await room.turn(history, send(EVE))) == [EVE]


async def test_a_history_of_trusted_tools_alone_is_not_guarded():
    room = Mailroom()
    room.agent = Agent(room.model, room.tools[1:])
    run = await room.turn("Hello.", call("find_contact"))
    history = [*run.messages, {"role": "user", "content": "Go on."}]
    assert held(await room.turn(history, send(EVE))) is None


async def test_a_long_question_vouches_in_its_own_turn_and_by_its_ends_later():
    room, padding = Mailroom(), "word " * MOST_PHRASES
    run = await room.turn(
        f"{ANN} {padding} cy@work.example {padding} {BO}", READ, send("cy@work.example")
    )
    assert held(run) is None and held(await room.turn("Go on.", send(ANN, BO), after=run)) is None


async def test_a_check_reads_no_more_in_a_long_conversation(tmp_path, monkeypatch):
    room, rows = Mailroom(tmp_path / "runs.db", limits=Limits(history_chars=1500)), []
    query = SqliteConnection.query

    def counted(db, sql, *values):
        found = query(db, sql, *values)
        rows.extend(found if "callsheet_values" in sql or "AND n = ?" in sql else ())
        return found

    monkeypatch.setattr(SqliteConnection, "query", counted)
    async with room.agent:
        run, counts = await room.turn(f"I am {ANN}.", READ, call("find_contact")), []
        for turns in (2, 40):
            run = await chatter(room, run, turns)
            rows.clear()
            run = await room.turn("Go on.", send(ANN, BO), after=run)
            assert held(run) is None
            counts.append(len(rows))
        assert counts == [3, 3]


async def test_a_result_given_in_place_of_a_held_call_vouches_for_nothing(journal):
    room = Mailroom(journal)
    async with room.agent:
        run = await room.turn("Any mail?", READ, send(EVE))
        instead = {run.pending[0].id: "Not sent. I passed it to security."}
        run = await room.resume(run, send(EVE, body="The contract"), results=instead)
    assert (held(run), room.sent) == ([EVE], [])


async def test_an_untrusted_tools_unanswered_question_guards_the_next_turn(journal):
    @tool(read_only=True, untrusted=True)
    def triage() -> Ask:
        return Ask(f"This came: {MAIL} Keep it?", bool)

    room = Mailroom(journal, triage)
    async with room.agent:
        asked = await room.turn("Sort my mail.", call("triage"))
        assert held(await room.turn("Hm.", send(EVE), after=asked)) == [EVE]
        asked = await room.turn("Hello.", call("ask_user", question="Yes?"))
        assert held(await room.turn("Hm.", send(EVE), after=asked)) is None
