"""A client that has lost its connection can still find, and stop, the run that it asked for."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.provider import calls, says
from tests.server.harness import until

KEY = {"Idempotency-Key": "order/7"}
LINGER = calls(("linger", {"until": "go"}))


def withdraw(client, **body):
    return client.post("/api/agent/cancel", json={"question": "Go."} | body, headers=KEY).json()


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


def test_a_withdrawn_request_is_stored_whole_and_can_be_resumed(server, ann, script):
    script(says("Hello."), says("Read."))
    first = ann.ask("Hi.", thread="t", user="bo").json()
    body = {"thread": "t", "user": "bo", "files": [{"name": "a.txt", "data": "aGk="}]}
    run = ann.run(withdraw(ann, **body)["id"])
    assert (run["thread"], run["parent"], run["steps"][0]["user"]) == ("t", first["id"], "bo")
    assert ann.ask(headers=KEY, resume=False, **body).json()["status"] == "cancelled"
    assert ann.ask(headers=KEY, **body).json()["answer"] == "Read."


def test_the_key_of_a_deleted_run_is_spent_on_every_route(server, ann, script):
    script(says("Done."), says("Another's."))
    ann.delete(f"/api/runs/{ann.ask(headers=KEY).json()['id']}").raise_for_status()
    chat = {"model": "callsheet", "messages": [{"role": "user", "content": "Go."}]}
    for again in (ann.ask(headers=KEY), ann.post("/v1/chat/completions", json=chat, headers=KEY)):
        assert (again.status_code, again.json()["error"]["type"]) == (410, "deleted")
    assert withdraw(ann)["error"]["type"] == "deleted" and not ann.runs()
    assert server.caller().ask(headers=KEY).json()["answer"] == "Another's."


def test_a_queued_request_does_not_start_once_its_withdrawal_is_deleted(server, ann, script):
    script(LINGER, says("Done."))
    ann.ask("First.", thread="t", background=True)
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(ann.ask, headers=KEY, thread="t", resume=False)
        until(lambda: server.effects)
        ann.delete(f"/api/runs/{withdraw(ann, thread='t')['id']}").raise_for_status()
        server.open("go")
        assert queued.result().status_code in (410, 422)  # 422 if it came before the deletion
    assert len(ann.runs()) == 1


def test_a_run_that_has_begun_is_cancelled_and_stays_so(server, ann, script):
    script(LINGER)
    ann.ask(headers=KEY, thread="t", background=True)
    until(lambda: server.effects)
    assert withdraw(ann)["status"] == "cancelled"
    assert ann.ask(headers=KEY, thread="t", resume=False).json()["status"] == "cancelled"
    assert len(server.provider.requests) == 1


def test_a_request_that_is_queued_behind_a_turn_never_starts(server, ann, script):
    script(LINGER, says("Done."))
    first = ann.ask("First.", thread="t", background=True).json()
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(ann.ask, headers=KEY, thread="t", resume=False)
        until(lambda: server.effects)
        run = ann.run(withdraw(ann, thread="t")["id"])
        assert (run["status"], run["thread"], run["parent"]) == ("cancelled", None, first["id"])
        server.open("go")
        assert queued.result().status_code == 422
    until(lambda: ann.get("/api/threads").json()["threads"][0]["status"] == "done")
    assert len(server.provider.requests) == 2
