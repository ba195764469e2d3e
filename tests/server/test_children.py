"""Sub-agents and scripts through the service's doors."""

import json

import pytest

from tests.cluster.plans import follow_plan, outcomes, plan, refund, ship
from tests.server.harness import Server, until
from tests.server.test_mcp import ask, outcome
from tests.server.test_questions import Chat

NESTED = "tests.server.nested"
CHILD = "billing", {"question": plan(ship("tea"), refund(5))}
SCRIPT = "run_code", {"code": "await ship(item='jam')\nawait refund(cents=6)"}
EFFECTS = ["refund 5", "refund 6", "ship jam", "ship tea"]


@pytest.fixture(scope="module")
def deployment(with_webhook):
    return with_webhook(NESTED)


@pytest.fixture(autouse=True)
def planned(provider):
    provider.default = follow_plan


def approve(client, run):
    return client.post(f"/api/runs/{run['id']}/approve", json={"calls": [run["pending"][0]["id"]]})


def test_a_child_and_a_script_wait_across_a_restart_in_a_pool_of_one(tmp_path, provider):
    server = Server(tmp_path, provider, NESTED)
    try:
        client = server.start(pool=1).client()
        runs = [client.ask(plan(step)).json() for step in (CHILD, SCRIPT)]
        assert [run["pending"][0]["asker"] for run in runs] == ["billing", "script"]
        server.process.kill()
        server.process.wait()
        client = server.start(pool=1).client()
        assert [outcomes(approve(client, run).json()) for run in runs] == [["ok"], ["ok"]]
        assert sorted(server.effects) == EFFECTS
    finally:
        server.stop()


def test_a_childs_call_needs_an_approver_and_stays_with_its_owner(server, ann, receiver):
    run = ann.ask(plan(CHILD)).json()
    detail = ann.run(run["id"])
    [child] = detail["children"]
    assert (child["name"], outcomes(child)) == ("billing", ["ok", None])
    assert "SWORDFISH" not in json.dumps([detail, ann.get(f"/api/runs/{run['id']}/export").json()])
    assert ann.run(child["id"])["status"] == "waiting"
    assert server.caller().get(f"/api/runs/{child['id']}").status_code == 404
    assert approve(ann, run).status_code == 403
    assert [one["id"] for one in ann.runs()] == [run["id"]]
    until(lambda: receiver.about(run["id"]))
    for verb in ("/cancel", "/resume"):
        refusal = ann.post(f"/api/runs/{child['id']}{verb}", json={})
        assert "is a child of" in refusal.json()["error"]["message"]
    assert "is a child of" in ann.delete(f"/api/runs/{child['id']}").json()["error"]["message"]
    assert approve(server.caller("approve"), run).json()["status"] == "done"


def test_a_childs_events_are_marked_and_its_text_reaches_no_chat_client(ann):
    question = plan(("billing", {"question": plan(ship("pen"))}))
    with ann.asking(question) as events:
        told = [event for event in events if event["type"] == "child"]
    assert [event["event"]["type"] for event in told[:3]] == ["call", "result", "text"]
    assert {event["name"] for event in told} == {"billing"}
    body = {"messages": [{"role": "user", "content": question}], "stream": True}
    lines = ann.post("/v1/chat/completions", json=body).text.split("\n\n")
    chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    assert "".join(one["choices"][0]["delta"].get("content") or "" for one in chunks) == "Done."


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_clients_next_message_answers_a_childs_question(server, ann, stream):
    chat = Chat(server, ann, stream)
    assert "Which order?" in chat.say(plan(("billing", {"question": plan(("which", {}))})))
    assert chat.say("7") == "Done."
    chat.say("Thanks.")
    second, first = (ann.run(one["id"]) for one in ann.runs())
    assert (first["children"][0]["calls"][0]["result"], second["parent"]) == ("7", first["id"])


def test_an_mcp_client_learns_the_outcome_of_a_child_that_waited(server):
    owner = server.client()
    waiting = ask(owner, *CHILD)
    assert outcome(waiting) == "waiting"
    approve(owner, owner.run(waiting["_meta"]["callsheet/run"]))
    assert outcome(ask(owner, *CHILD)) == "ok"
    assert server.effects == ["ship tea", "refund 5"]


def test_the_server_answers_while_a_script_spins(ann):
    spinning = ann.ask(plan(("run_code", {"code": "while True: pass"})), background=True).json()
    quick = ann.ask(plan(("run_code", {"code": "6 * 7"}))).json()
    assert (quick["calls"][0]["result"], ann.run(spinning["id"])["status"]) == ("42", "running")
    assert "more than 3 s" in ann.await_status(spinning["id"], "done")["calls"][0]["result"]
