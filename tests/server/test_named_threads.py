"""A client names a thread and sends no history, so only callsheet can tell its retries."""

import pytest
from starlette.testclient import TestClient

from callsheet import Agent, Caller, ask_user, create_app
from callsheet.testing import Script, call
from tests.provider import calls, says
from tests.server.harness import text_of, until

KEY = {"Idempotency-Key": "k"}
COUNTED = {"x-stainless-retry-count": "1"}
RETRIES = pytest.mark.parametrize(("first", "again"), [(KEY, KEY), ({}, COUNTED)])


def ask(question):
    return call("ask_user", question=question)


def app_of(model, paid):
    def pay(cents: int) -> str:
        paid.append(cents)
        return "Paid."

    agent = Agent(model, [pay, ask_user], journal=":memory:")
    return create_app(agent, lambda request: Caller("app"))


def say(client, text, headers=None):
    body = {"input": text, "conversation": "c"}
    output = client.post("/v1/responses", json=body, headers=headers).json()["output"]
    return output[-1]["content"][0]["text"].strip()


@RETRIES
@pytest.mark.parametrize("then", ["Paid.", "Also pay 900?"])
def test_a_retried_answer_neither_answers_the_next_question_nor_begins_a_turn(first, again, then):
    paid, reply = [], ask(then) if then.endswith("?") else then
    model = Script(ask("Pay 1?"), call("pay", cents=1), reply, call("pay", cents=900), "Both.")
    with TestClient(app_of(model, paid)) as client:
        say(client, "Pay the bills.")
        assert [say(client, "yes", first), say(client, "yes", again), paid] == [then, then, [1]]


def test_the_same_words_answer_the_next_question_if_they_are_no_retry():
    paid = []
    model = Script(ask("Pay 1?"), ask("Sure?"), call("pay", cents=1), "Paid.")
    with TestClient(app_of(model, paid)) as client:
        assert [say(client, text) for text in ("Pay.", "yes", "yes")] == [
            "Pay 1?",
            "Sure?",
            "Paid.",
        ]


@RETRIES
def test_a_retried_question_is_not_taken_for_the_answer_that_it_led_to(first, again):
    with TestClient(app_of(Script(*[ask("Which address?")] * 2), [])) as client:
        assert say(client, "Ship it.", first) == say(client, "Ship it.", again) == "Which address?"
        runs = client.get("/api/runs").json()["runs"]
        calls = [
            one for run in runs for one in client.get(f"/api/runs/{run['id']}").json()["calls"]
        ]
    assert "Ship it." not in [one["result"] for one in calls]


def test_a_second_yes_does_not_join_a_stopped_yes_to_an_earlier_question(server, script, ann):
    looking = calls(("look", {"item": "tea", "until": "never"}))
    shipping = calls(("ship", {"item": "rice"}))
    script(says("Ship tea?"), looking, says("Ship rice?"), shipping, says("Shipped."))
    ann.ask("Ship tea.", thread="t")
    with ann.asking("yes", thread="t"):
        until(lambda: server.effects)
    ann.await_status(ann.runs()[0]["id"], "cancelled")
    ann.ask("No, ship rice.", thread="t")
    with ann.asking("yes", thread="t") as told:
        assert text_of(told) == "Shipped."
    assert "Ship rice?" in [one["content"] for one in server.provider.requests[-1]["messages"]]
