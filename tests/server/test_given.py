"""A write runs again only after the service has sent its owner an answer."""

import pytest

from tests.provider import calls, fails, says

SHIP = calls(("ship", {"item": "tea"}))
REFUND = calls(("refund", {"cents": 5}))


def outcome_of_repeat(client, script, **place):
    script(SHIP, says("Done."))
    return client.ask("Again.", **place).json()["calls"][0]["outcome"]


@pytest.mark.parametrize("streamed", [False, True])
def test_another_one_runs_after_an_answer(server, script, ann, streamed):
    script(SHIP, says("Shipped."))
    if streamed:
        with ann.asking(thread="t") as events:
            assert list(events)[-1]["type"] == "done"
    else:
        ann.ask(thread="t")
    assert outcome_of_repeat(ann, script, thread="t") == "ok"
    assert server.effects == ["ship tea"] * 2


def test_asking_again_after_a_failure_repeats_nothing(server, script, ann):
    script(SHIP, fails(400))
    assert ann.ask(thread="t").is_error
    assert outcome_of_repeat(ann, script, thread="t") == "skipped"
    assert server.effects == ["ship tea"]


@pytest.mark.parametrize(
    ("owner", "outcome"),
    [("nothing", "skipped"), ("lists", "skipped"), ("fetches", "ok"), ("watches", "ok")],
)
def test_an_answer_that_only_its_approver_saw_was_not_given(server, script, ann, owner, outcome):
    script(REFUND, SHIP, says("Refunded and shipped."))
    run, approver = ann.ask(thread="t").json(), server.caller("approve")
    path = f"/api/runs/{run['id']}"
    approver.post(f"{path}/resume", json={"approve": [run["pending"][0]["id"]]}).raise_for_status()
    approver.await_status(run["id"], "done")
    if owner != "nothing":
        ann.get({"lists": "/api/runs", "fetches": path, "watches": f"{path}/events"}[owner])
    assert outcome_of_repeat(ann, script, thread="t") == outcome


def test_an_owner_who_approves_is_given_the_answer(server, script):
    script(REFUND, SHIP, says("Refunded and shipped."))
    owner = server.caller("approve")
    run = owner.ask(thread="t").json()
    approval = {"approve": [run["pending"][0]["id"]]}
    assert owner.post(f"/api/runs/{run['id']}/resume", json=approval).json()["status"] == "done"
    assert outcome_of_repeat(owner, script, thread="t") == "ok"
