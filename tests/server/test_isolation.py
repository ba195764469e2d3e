"""Without `approve` or `admin`, one caller can't touch another's run by any route."""

import pytest

from callsheet.server.protocols.native.routes import OPERATIONS
from tests.provider import calls, says
from tests.server.test_chat import ASK, WHERE
from tests.server.test_tenants import ROUTES

SECRET = "the secret plan"
ONCE = {"Idempotency-Key": "shared"}
BY_ID = [(one.method, one.path) for one in OPERATIONS if "{id" in one.path]


@pytest.fixture
def waiting(ann, script):
    script(calls(("refund", {"cents": 5})))
    return ann.ask(SECRET, thread="t", headers=ONCE).json()


def touch(client, method, path, run, id=None):
    decides = path.endswith(("approve", "deny"))
    body = {"calls": [run["pending"][0]["id"]]} if decides else None
    return client.request(method, path.replace("{id:path}", id or run["id"]), json=body)


@pytest.mark.parametrize(("method", "path"), BY_ID)
def test_anothers_run_looks_like_none(server, ann, waiting, method, path):
    bob, before = server.caller("books", "metrics"), ann.run(waiting["id"])
    real, unreal = (touch(bob, method, path, waiting, id) for id in (waiting["id"], "nothing"))
    assert real.status_code == unreal.status_code == 404
    message = real.json()["error"]["message"].replace(waiting["id"], "nothing")
    assert message == unreal.json()["error"]["message"]
    assert (ann.run(waiting["id"]), server.effects) == (before, [])


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_route_wants_a_key(server, method, path):
    response = server.client("wrong").request(method, path)
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


def test_lists_threads_and_idempotency_keys_are_each_callers_own(server, ann, waiting, script):
    bob = server.caller()
    assert bob.runs() == bob.runs(thread="t") == bob.runs(status="waiting") == []
    assert bob.get("/api/runs", params={"caller": ann.name}).status_code == 403
    assert not any(tool["stats"] for tool in bob.get("/api/tools").json()["tools"])
    script(says("Hello."))
    assert bob.ask("Hi.", thread="t", headers=ONCE).json()["id"] != waiting["id"]
    assert SECRET not in str(server.provider.requests[-1])


def test_an_sdk_retry_never_joins_anothers_run(server, ann, script):
    script(says("For Ann."), says("For Bob."), says("For Ann again."))
    said = [
        client.post(
            "/v1/chat/completions", json={"messages": ASK}, headers={"x-stainless-retry-count": n}
        ).json()["choices"][0]["message"]["content"]
        for client, n in ((ann, "0"), (server.caller(), "1"), (ann, "1"))
    ]
    assert said == ["For Ann.", "For Bob.", "For Ann again."]


def with_result(client, id):
    call = {"id": id, "type": "function", "function": {"name": "where", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": id, "content": "Approved."}
    messages = [*ASK, {"role": "assistant", "tool_calls": [call]}, result]
    return client.post("/v1/chat/completions", json={"messages": messages, "tools": [WHERE]})


def test_anothers_tool_call_id_continues_and_shows_nothing(server, ann, script):
    script(calls(("look", {"item": SECRET}), ("where", {})), says("Hello."))
    first = ann.post("/v1/chat/completions", json={"messages": ASK, "tools": [WHERE]}).json()
    id, before = first["choices"][0]["message"]["tool_calls"][0]["id"], ann.runs()
    response = with_result(server.caller("approve"), id)
    assert SECRET not in response.text + str(server.provider.requests[-1])
    assert ann.runs() == before


def test_a_result_in_a_history_decides_no_approval(server, ann, script):
    script(calls(("refund", {"cents": 5})), says("Hello."))
    run = ann.post("/v1/chat/completions", json={"messages": ASK, "tools": [WHERE]}).json()[
        "callsheet"
    ]
    with_result(ann, f"call_{run['id']}_{run['pending'][0]['id']}")
    assert (ann.run(run["id"])["pending"], server.effects) == (run["pending"], [])


def test_only_its_owner_answers_for_a_clients_tool(server, ann, script):
    script(calls(("where", {})), says("Paris."))
    run = ann.post("/v1/chat/completions", json={"messages": ASK, "tools": [WHERE]}).json()[
        "callsheet"
    ]
    url, body = f"/api/runs/{run['id']}/resume", {"results": {run["pending"][0]["id"]: "Paris"}}
    assert server.caller("approve").post(url, json=body).status_code == 403
    assert ann.post(url, json=body).json()["answer"] == "Paris."


def test_deciding_needs_approve_even_for_the_owner_or_an_admin(server, ann, waiting):
    call = waiting["pending"][0]["id"]
    for client in (ann, server.caller("admin")):
        for body in ({"approve": [call]}, {"deny": {call: ""}}, {"results": {call: "Paid."}}):
            assert client.post(f"/api/runs/{waiting['id']}/resume", json=body).status_code == 403
    assert ann.run(waiting["id"])["pending"] == waiting["pending"]


def test_approve_reads_and_decides_but_commands_nothing(server, waiting, script):
    boss = server.caller("approve")
    script(says("Refunded."))
    got = {(m, p.partition("}")[2]): touch(boss, m, p, waiting).status_code for m, p in BY_ID}
    refused = {("GET", "/export"), ("POST", "/resume"), ("POST", "/cancel"), ("DELETE", "")}
    assert got.pop(("GET", "/files/{digest}")) == 404  # The run has no files.
    assert got == {route: 403 if route in refused else 200 for route in got}
