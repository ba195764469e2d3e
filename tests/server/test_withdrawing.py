"""A client that has lost its connection can still find, and stop, the run that it asked for."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.provider import calls, says
from tests.server.harness import until

KEY = {"Idempotency-Key": "order/7"}
LINGER = calls(("linger", {"until": "go"}))


def withdraw(client):
    return client.post("/api/agent/cancel", json={"question": "Go."}, headers=KEY).json()


def test_a_key_names_its_run_before_it_begins_and_for_one_caller(server, ann, script):
    script(says("Done."))
    named = ann.get("/api/agent/id", headers=KEY).json()["run_id"]
    assert ann.ask(headers=KEY).json()["id"] == named
    assert server.caller().get("/api/agent/id", headers=KEY).json()["run_id"] != named
    assert "Idempotency-Key" in ann.get("/api/agent/id").json()["error"]["message"]
    assert withdraw(ann)["status"] == "done"


@pytest.mark.parametrize(("thread", "status"), [(None, 424), ("t", 422)])
def test_a_request_that_comes_after_its_withdrawal_starts_nothing(server, ann, thread, status):
    assert withdraw(ann)["status"] == withdraw(ann)["status"] == "cancelled"
    assert ann.ask(headers=KEY, thread=thread, resume=False).status_code == status
    assert [run["status"] for run in ann.runs()] == ["cancelled"] and not server.provider.requests


def test_a_run_that_has_begun_is_cancelled_and_stays_so(server, ann, script):
    script(LINGER)
    ann.ask(headers=KEY, thread="t", background=True)
    until(lambda: server.effects)
    assert withdraw(ann)["status"] == "cancelled"
    assert ann.ask(headers=KEY, thread="t", resume=False).json()["status"] == "cancelled"
    assert len(server.provider.requests) == 1


def test_a_request_that_is_queued_behind_a_turn_never_starts(server, ann, script):
    script(LINGER, says("Done."))
    ann.ask("First.", thread="t", background=True)
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(ann.ask, headers=KEY, thread="t", resume=False)
        until(lambda: server.effects)
        assert withdraw(ann)["status"] == "cancelled"
        server.open("go")
        assert queued.result().status_code == 422
    until(lambda: ann.get("/api/threads").json()["threads"][0]["status"] == "done")
    assert len(server.provider.requests) == 2
