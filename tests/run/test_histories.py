"""Messages that are passed back as a question continue the conversation that they came from."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callsheet import Agent, Caller, Context, Limits, UsageError, tool
from callsheet.testing import Script, call, fail

PAY = call("pay", cents=40)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


@pytest.fixture
def paid():
    return []


@pytest.fixture(params=["sqlite", "postgres"])
async def agent_with(request, tmp_path, paid):
    is_sqlite = request.param == "sqlite"
    journal = tmp_path / "runs.db" if is_sqlite else request.getfixturevalue("postgres").url()
    agents = []

    def pay(cents: int) -> str:
        """Pay."""
        paid.append(cents)
        if cents == 13:
            raise TimeoutError
        return f"receipt-{len(paid)}"

    def make(*replies, approval=False, **options):
        model = Script(*replies, retries=0)
        agents.append(Agent(model, [tool(pay, approval=approval)], journal=journal, **options))
        return agents[-1].replace(name=request.node.name)

    yield make
    for agent in agents:
        await agent.close()


def over_50(ctx: Context, cents: int):
    return cents + sum(one.arguments["cents"] for one in ctx.calls if one.outcome == "ok") > 50


async def test_a_runs_messages_continue_it_and_only_the_new_question_is_stored(agent_with, paid):
    agent = agent_with(PAY, "Paid.", call("pay", cents=30), approval=over_50)
    first = await agent.run("Pay 40.")
    second = await agent.run([*first.messages, user("And 30.")])
    assert (second.opened.parent, second.status, paid) == (first.id, "waiting", [40])
    assert [message.text for message in second.opened.question] == ["And 30."]
    assert second.messages[: len(first.messages)] == first.messages


async def test_a_detached_run_and_another_callers_continue_nothing(agent_with):
    agent = agent_with("Hello.", "One.", "Two.")
    history = [*(await agent.run("Hi.")).messages, user("Go on.")]
    runs = [await agent.run(history, detached=True), await agent.run(history, caller=Caller("bo"))]
    assert [(run.opened.parent, len(run.opened.question)) for run in runs] == [(None, 3)] * 2


async def test_messages_with_our_own_notes_in_them_still_match(agent_with):
    agent = agent_with("Sure!", '{"a": 1}', "Yes.", "No.")
    first = await agent.run("Give JSON.", output={"type": "object"})
    second = await agent.run([*first.messages, user("Done?")])
    third = await agent.run([*second.messages[1:], user("Sure?")])
    assert second.opened.parent == first.id
    assert [message.text for message in third.opened.question][-1] == "Sure?"


async def test_messages_whose_old_turns_were_left_out_still_match(agent_with):
    agent = agent_with(*[f"{n} " * 300 for n in range(8)], limits=Limits(history_chars=2000))
    run = await agent.run("Turn 0.")
    for turn in range(1, 8):
        run = await agent.run([*run.messages, user(f"Turn {turn}.")])
        assert (run.opened.turn, len(run.opened.question)) == (turn, 1)


@pytest.mark.parametrize("place", [0, 2, 3], ids=["question", "result", "answer"])
async def test_an_edited_message_reaches_the_model_as_edited(agent_with, place):
    agent = agent_with(PAY, "Paid.", "Welcome.", "Bye.")
    first = await agent.run("Pay 40.")
    history = (await agent.run([*first.messages, user("Thanks.")])).messages
    history[place]["content"] = "Redacted."
    run = await agent.run([*history, user("Bye.")])
    assert (run.opened.parent, run.messages[place]["content"]) == (None, "Redacted.")


async def test_another_one_runs_but_regenerate_and_continue_do_not(agent_with, paid):
    agent = agent_with("Hi.", PAY, "Paid,", PAY, "Once.", PAY, " in full.", PAY, "Twice.")
    asked = [*(await agent.run("Hello.")).messages, user("Pay 40.")]
    await agent.run(asked)
    await agent.run(asked)
    continued = await agent.run([*asked, assistant("Paid,")])
    assert paid == [40]
    again = await agent.run([*asked, assistant("Paid, in full."), user("Another one.")])
    assert (again.opened.parent, paid) == (continued.id, [40, 40])


async def test_a_failed_turn_is_there_as_its_question_alone(agent_with, paid):
    agent = agent_with(PAY, fail(400), PAY, "It was paid.")
    await (await agent.runner.start("Pay 40.")).wait()
    run = await agent.run([user("Pay 40."), user("Well?")])
    assert (run.calls[0].outcome, paid) == ("skipped", [40])


async def test_someone_elses_answered_question_is_not_matched_alone(agent_with):
    agent = agent_with("Secret.", "Public.")
    await agent.run("Hello.")
    assert "Secret." not in str((await agent.run([user("Hello."), user("Well?")])).messages)


async def test_a_turn_of_another_model_in_between_keeps_the_conversation(agent_with):
    agent = agent_with("One.", "Three.", "Four.")
    first = await agent.run("1?")
    third = await agent.run([*first.messages, user("2?"), assistant("Two."), user("3?")])
    fourth = await agent.run([*third.messages, user("4?")])
    assert (third.opened.parent, len(third.opened.question)) == (first.id, 3)
    assert fourth.opened.parent == third.id


async def test_the_answer_picks_one_of_many_conversations_that_began_alike(agent_with):
    agent = agent_with(*(f"Hello, number {n}." for n in range(20)), "Yes.")
    first, *_ = [await agent.run("Hello.") for _ in range(20)]
    assert (await agent.run([*first.messages, user("Me?")])).opened.parent == first.id


async def test_several_matches_begin_a_new_conversation_that_keeps_the_limit(agent_with, paid):
    agent = agent_with(*[PAY, "Paid."] * 2, "Fine.", call("pay", cents=30), approval=over_50)
    for _ in range(2):
        await agent.run("Pay 40.")
    second = await agent.run([user("Pay 40."), assistant("Paid."), user("Hm.")])
    third = await agent.run([*second.messages, user("And 30.")])
    assert (second.opened.parent, third.status, paid) == (None, "waiting", [40, 40])
    assert "receipt" not in str(third.messages)


async def test_a_write_that_is_unknown_in_one_of_several_matches_waits(agent_with, paid):
    lost = call("pay", cents=13)
    agent = agent_with(lost, "Hm.", "Hm.", lost)
    for _ in range(2):
        await agent.run("Pay 13.")
    run = await agent.run([user("Pay 13."), assistant("Hm."), user("Again.")])
    assert (run.status, paid) == ("waiting", [13])


async def test_a_forgotten_turn_is_found_no_more_and_the_others_still_are(agent_with):
    agent = agent_with("One.", "Two.", "Three.", "Again.")
    first = await agent.run("1?")
    second = await agent.run([*first.messages, user("2?")])
    await agent.forget(first.id)
    third = await agent.run([*second.messages, user("3?")])
    assert (third.opened.parent, "One." in str(third.messages)) == (second.id, False)
    assert (await agent.run([*first.messages, user("2?")])).opened.parent is None


async def test_an_id_is_known_by_the_whole_history(agent_with):
    agent, id = agent_with("One.", "Two."), "the-second-turn"
    history = [*(await agent.run("1?")).messages, user("2?")]
    assert [(await agent.run(history, id=id)).answer for _ in range(2)] == ["Two."] * 2
    with pytest.raises(UsageError, match="another question"):
        await agent.run([user("0?"), *history[1:]], id=id)
    await agent.forget(id)


WORDS = st.text("ab 文\n", min_size=1, max_size=6).filter(str.strip)


@settings(max_examples=40)
@given(st.lists(st.tuples(WORDS, WORDS, st.integers(2, 9)), min_size=2, max_size=7))
def test_a_client_that_trims_answers_and_drops_old_turns_stays_in_one_conversation(turns):
    agent = Agent(Script(*(answer for _, answer, _ in turns)), journal=":memory:")
    history, parent = [], None
    for number, (question, _, window) in enumerate(turns):
        history = [*history[-window:], user(f"{number} {question}")]
        run = agent.run_sync(history)
        assert (run.opened.parent, len(run.opened.question)) == (parent, 1)
        assert (run.opened.reach or 0) == (len(history) - 1) // 2
        history, parent = [*history, assistant(run.answer.strip())], run.id
