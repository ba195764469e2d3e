"""An edit stops the turn that it replaces, also while that turn is still running."""

import threading

import pytest

from tests.provider import Raw, calls, chunks, says
from tests.server.front_ends.test_scenarios import REFUND
from tests.server.harness import until
from tests.server.test_chat import SHIP

HELLO = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]


def held_back(reply, gate):
    """A streamed reply that the model begins only once the gate opens."""
    gate.wait(30)
    yield from chunks(reply)


def statuses(caller):
    until(lambda: all(run["status"] != "running" for run in caller.runs(caller=caller.name)))
    return [run["status"] for run in caller.runs(caller=caller.name)]


def ask_and_leave(server, caller, texts, chat="c"):
    """Sends a history to the background as `useChat` does, and leaves once the model is asked."""
    asked = len(server.provider.requests)
    messages = [
        {"role": ("user", "assistant")[place % 2], "parts": [{"type": "text", "text": text}]}
        for place, text in enumerate(texts)
    ]
    body = {"id": chat, "messages": messages, "background": True}
    with server.client(caller.key).stream("POST", "/api/ai-sdk", json=body):
        until(lambda: len(server.provider.requests) > asked)


@pytest.mark.parametrize(
    ("old", "new", "ends", "effects"),
    [
        (["Ship tea."], ["Don't."], "cancelled", []),
        (["Hello.", "Hi.", "Ship tea."], ["Hello.", "Hi.", "Don't."], "cancelled", []),
        (["Hello.", "Hi.", "Ship tea."], ["Goodbye."], "cancelled", []),
        (["Ship tea."], ["Ship tea.", "", "Thanks."], "done", ["ship tea"]),
    ],
    ids=["first message", "last message", "earlier message", "no edit"],
)
def test_an_edit_cancels_a_background_turn(server, script, ann, gate, old, new, ends, effects):
    if len(old) > 1:
        script(says("Hi."))
        ask_and_leave(server, ann, old[:1])
        statuses(ann)
    script(Raw(held_back(calls(SHIP), gate)), says("Fine."), says("Sent."))
    ask_and_leave(server, ann, old)
    ask_and_leave(server, ann, new)
    gate.set()
    assert (statuses(ann)[:2], server.effects) == (["done", ends], effects)


def test_another_chat_is_no_edit(server, script, ann, gate):
    script(Raw(held_back(calls(SHIP), gate)), says("Fine."), says("Sent."))
    ask_and_leave(server, ann, ["Ship tea."])
    ask_and_leave(server, ann, ["Don't."], chat="other")
    gate.set()
    assert (statuses(ann), server.effects) == (["done", "done"], ["ship tea"])


def complete(caller, messages, **fields):
    return caller.post("/v1/chat/completions", json={"messages": messages, **fields})


def test_with_no_chat_id_two_questions_may_follow_one_history(server, script, ann, gate):
    script(says("Hi."), Raw(held_back(calls(SHIP), gate)), says("Fine."), says("Sent."))
    complete(ann, HELLO[:1])
    asking = [*HELLO, {"role": "user", "content": "Ship tea."}]
    first = threading.Thread(target=complete, args=(ann, asking), kwargs={"stream": True})
    first.start()
    until(lambda: len(server.provider.requests) == 2)
    complete(ann, [*HELLO, {"role": "user", "content": "What is new?"}])
    gate.set()
    first.join()
    assert (statuses(ann), server.effects) == (["done"] * 3, ["ship tea"])


def test_with_no_chat_id_an_edit_cancels_a_turn_that_an_approval_set_going(
    server, script, boss, gate
):
    script(says("Hi."), calls(REFUND), Raw(held_back(calls(SHIP), gate)), says("Fine."))
    complete(boss, HELLO[:1])
    complete(boss, [*HELLO, {"role": "user", "content": "Refund, then ship."}], stream=True)
    run = boss.run(boss.runs(caller=boss.name)[0]["id"])
    body = {"calls": [run["pending"][0]["id"]], "stream": True}
    with server.client(boss.key).stream("POST", f"/api/runs/{run['id']}/approve", json=body):
        until(lambda: len(server.provider.requests) == 3)
    complete(boss, [*HELLO, {"role": "user", "content": "Only refund."}])
    gate.set()
    assert statuses(boss) == ["done", "cancelled", "done"]
    assert "ship tea" not in server.effects
