"""Edits, questions, jobs, expiry and the webhook, over HTTP and MCP."""

import time

import pytest

from tests.cluster.plans import follow_plan, outcomes, plan
from tests.server.harness import Server, until
from tests.server.receiver import SECRET, Receiver
from tests.server.test_mcp import ask, outcome

WAITER = "tests.server.waiter"
PAY, WHICH, EXPORT = ("pay", {"amount": 80}), ("which", {}), ("export", {})
SIGNED = {"CALLSHEET_WEBHOOK_SECRET": SECRET}


@pytest.fixture(scope="module")
def deployment(with_webhook):
    return with_webhook(WAITER)


def begin(client, *steps):
    run = client.ask(plan(*steps)).json()
    return run["id"], run["pending"][0]["id"]


def resume(client, run, **body):
    return client.post(f"/api/runs/{run}/resume", json=body)


def test_only_the_named_approver_decides_and_may_edit(server, ann):
    run, call = begin(ann, PAY)
    [held] = ann.run(run)["pending"]
    assert (held["why"], held["approver"]) == ("It is a lot.", "finance")
    assert held["expires"] > time.time() and "amount" in held["schema"]["properties"]
    edit = {"edit": {call: {"amount": 40}}}
    for client in (ann, server.caller("approve"), server.caller("admin", "finance")):
        for body in (edit, {"approve": [call]}, {"deny": {call: ""}}, {"results": {call: 1}}):
            assert resume(client, run, **body).status_code == 403
    fay = server.caller("approve", "finance")
    bad = resume(fay, run, edit={call: {"amount": "lots"}})
    assert bad.status_code == 400 and "amount" in bad.json()["error"]["message"]
    exact = f'{{"edit": {{"{call}": {{"amount": 12345678901234567.89}}}}}}'
    [paid] = fay.post(f"/api/runs/{run}/resume", content=exact).json()["calls"]
    assert (server.effects, paid["by"]) == (["pay 12345678901234567.89"], fay.name)
    assert paid["changes"]["amount"]["from"] in (80, "80")


def test_a_question_is_for_the_runs_owner(server, ann):
    run, call = begin(ann, WHICH)
    assert resume(server.caller("approve"), run, results={call: 7}).status_code == 403
    assert resume(server.caller(), run, results={call: 7}).status_code == 404
    assert resume(ann, run, results={call: "red"}).status_code == 400
    assert resume(ann, run, results={"typo": 7}).status_code == 400
    assert [one["held"] for one in ann.runs(status="waiting")] == [["ask"]]
    assert resume(ann, run, results={call: 7}).json()["calls"][0]["result"] == "7"


def test_a_job_needs_the_scope_complete_and_learns_nothing_of_the_run(server, ann):
    run, call = begin(ann, EXPORT)
    path, job = f"/api/calls/{run}:{call}/result", server.caller("complete")
    assert ann.runs(for_person=True) == []
    for client in (ann, server.caller("approve", "admin")):
        assert client.post(path, json={"result": "forged"}).status_code == 403
        assert resume(client, run, results={call: "forged"}).status_code == 403
    for body in ({}, {"result": 1, "error": "No."}, {"reslt": 1}):
        assert job.post(path, json=body).status_code == 400
    assert job.post(f"/api/calls/{run}:nothing/result", json={"result": 1}).status_code == 404
    for result in ("may.csv", "again"):
        assert job.post(path, json={"result": result}).json() == {"id": run, "status": "done"}
    assert server.client().post(path, json={"result": 1}).json()["calls"][0]["result"] == "may.csv"


@pytest.mark.parametrize(
    ("step", "ends"),
    [
        (("hurry", {}), "denied"),
        (("which", {"seconds": 0.2}), "denied"),
        (("export", {"seconds": 0.2}), "unknown"),
    ],
)
def test_the_server_gives_up_a_wait_that_has_expired(server, ann, step, ends):
    run, _ = begin(ann, step)
    assert outcomes(ann.await_status(run, "done")) == [ends] and "hurry" not in server.effects


def test_the_webhook_hears_of_each_wait_and_of_no_arguments(server, ann, receiver):
    run, call = begin(ann, ("pay", {"amount": "987.654"}), ("crash", {}))
    resume(server.client(), run, approve=[call])
    events = until(lambda: len(found := receiver.about(run)) == 2 and found)
    waiting, unknown = sorted(events, key=lambda event: event["timestamp"])
    assert (waiting["type"], unknown["type"]) == ("waiting", "unknown")
    assert waiting["data"]["url"] == f"{server.url}/#/runs/{run}"
    assert waiting["data"]["calls"][0]["approver"] == "finance" and "987.654" not in str(events)


def test_a_delivery_holds_up_no_run_and_survives_a_kill(tmp_path, provider):
    provider.default = follow_plan
    server = Server(tmp_path, provider, WAITER)
    with Receiver() as receiver:
        try:
            receiver.status = 500
            owner = server.start(SIGNED, webhook=receiver.url).client()
            run, _ = begin(owner, PAY)
            until(lambda: server.output.count("webhook failed") == 2)
            assert "hush" not in server.output
            server.stop()
            receiver.status = 204
            receiver.may_answer.clear()
            owner = server.start(SIGNED, webhook=receiver.url).client()
            until(lambda: receiver.events[-1]["status"] == 204)
            assert len({event["id"] for event in receiver.events}) == 1
            run, call = begin(owner, PAY)  # The receiver hangs meanwhile.
            assert resume(owner, run, approve=[call]).json()["status"] == "done"
        finally:
            server.stop()


@pytest.mark.parametrize(
    ("url", "secret", "words"),
    [("ftp://host", SECRET, "webhook must be"), ("http://127.0.0.1", "not base64!", "whsec_")],
)
def test_a_bad_webhook_setting_stops_the_server(tmp_path, provider, url, secret, words):
    server = Server(tmp_path, provider, WAITER)
    with pytest.raises(AssertionError, match=words):
        server.start({"CALLSHEET_WEBHOOK_SECRET": secret}, webhook=url)
    server.stop()
    assert not (tmp_path / ".callsheet/webhook-secret").exists()


def test_an_mcp_client_gets_an_answer_or_a_jobs_result_by_asking_again(server, ann):
    for name, words in (("which", "Which order?"), ("export", "has begun")):
        first, second = ask(ann, name), ask(ann, name)
        assert outcome(first) == "waiting" and words in first["content"][0]["text"]
        run = first["_meta"]["callsheet/run"]
        assert second["_meta"]["callsheet/run"] == run
        resume(server.client(), run, results={ann.run(run)["pending"][0]["id"]: 7})
        assert ask(ann, name)["content"][0]["text"] == "7"
    assert len(server.effects) == 1
