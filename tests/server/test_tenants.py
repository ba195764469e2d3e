"""Two tenants each have a caller of the same name, with every scope. Neither can see the other."""

import re
import uuid

import pytest

from callsheet import Agent, create_app
from callsheet.server.keys import add_key, remove_key
from callsheet.server.protocols.native.document import document
from callsheet.server.request import Endpoint
from callsheet.testing import Script
from tests.provider import calls, fails, says
from tests.server.desk import INSTRUCTIONS
from tests.server.test_chat import ASK, WHERE

SECRET = "the secret plan"
ONCE = {"Idempotency-Key": "shared"}
DOCUMENTED = {(verb.upper(), path) for path, verbs in document()["paths"].items() for verb in verbs}
SERVED = {
    (method, route.path_format)
    for route in create_app(Agent(Script()), lambda request: None).router.routes
    if isinstance(getattr(route, "endpoint", None), Endpoint)
    for method in route.methods - {"HEAD"}
}
ROUTES = sorted(DOCUMENTED | SERVED)


@pytest.fixture
def member(server):
    """Makes a caller of a tenant. Names and tenants are new for each test."""
    mark = uuid.uuid4().hex[:8]

    def make(name, tenant, *scopes, rate=None):
        name, tenant = f"{name}-{mark}", tenant and f"{tenant}-{mark}"
        client = server.client(add_key(name, scopes, rate, server.keys, tenant=tenant), name)
        client.tenant = tenant
        return client

    return make


@pytest.fixture
def ours(member):
    return member("ann", "甲", "*")


@pytest.fixture
def theirs(member):
    return member("ann", "乙", "*")


@pytest.fixture
def waiting(ours, script):
    script(calls(("look", {"item": "tea"}), ("refund", {"cents": 5})))
    return ours.ask(SECRET, thread="t", headers=ONCE).json()


def body_for(method, path, run):
    """A body that the route would accept from the run's own admin."""
    call = run["pending"][0]["id"]
    bodies = {
        "agent": {"question": "Hello.", "thread": "t"},
        "completions": {"messages": ASK},
        "approve": {"calls": [call]},
        "deny": {"calls": [call]},
        "resume": {"approve": [call]},
        "result": {"result": "forged"},
        "cancel": {"question": SECRET[::-1]} if "agent" in path else None,
        "mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
    }
    approval, asked = f"call_{run['id']}_{call}", {"id": "m", "role": "user"}
    part = {"type": "dynamic-tool", "toolCallId": "elsewhere"}
    part |= {"state": "approval-responded", "approval": {"id": approval, "approved": True}}
    bodies["ai-sdk"] = {
        "id": "t",
        "messages": [
            asked | {"parts": [{"type": "text", "text": "Hello."}]},
            {"role": "assistant", "parts": [part, {"type": "text", "text": "Wait."}]},
        ],
    }
    bodies["ag-ui"] = {
        "threadId": "t",
        "runId": "r",
        "messages": [asked | {"content": "Hello."}],
        "resume": [{"interruptId": approval, "status": "resolved", "payload": {"approved": True}}],
    }
    bodies["responses"] = {
        "input": [
            {"role": "user", "content": "Hello."},
            {"type": "item_reference", "id": f"msg_{run['id']}_0_1"},
            {"type": "mcp_approval_response", "approval_request_id": approval, "approve": True},
        ],
        "conversation": "t",
    }
    return None if method in ("GET", "DELETE") else bodies[path.rpartition("/")[2]]


def names_for(run):
    """What each parameter of a path would be, to reach the run."""
    key = f"{run['id']}:{run['pending'][0]['id']}"
    names = {"id": run["id"], "name": "t", "key": key, "digest": "0" * 64}
    return names | {"response": f"resp_{run['id']}_0", "chat": "t"}


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_no_route_reaches_another_tenant(server, script, ours, theirs, waiting, method, path):
    """A new route fails here until `body_for` and `names_for` know how to call it."""
    before, body = ours.run(waiting["id"]), body_for(method, path, waiting)
    server.provider.requests.clear()
    script(says("Hello."))
    names = names_for(waiting)
    real = theirs.request(method, path.format(**names), json=body, headers=ONCE)
    if "{chat}" in path:  # front_ends/test_use_chat.py asks for a chat that is running.
        assert (real.status_code, real.text) == (204, "")
    elif parameter := re.search(r"{(\w+)}", path):
        unreal = theirs.request(method, path.format(**dict.fromkeys(names, "nothing")), json=body)
        assert real.status_code == unreal.status_code == 404
        message = unreal.json()["error"]["message"].replace("nothing", names[parameter[1]])
        assert real.json()["error"]["message"] == message
        assert real.headers.keys() == unreal.headers.keys()
    else:
        assert real.status_code == (403 if path == "/metrics" else 200)
        seen = real.text + str(server.provider.requests)
        assert not any(word in seen for word in (SECRET, waiting["id"], ours.tenant, '"calls":1'))
    assert (ours.run(waiting["id"]), server.effects) == (before, ["look tea"])


def test_no_filter_leads_out_of_a_tenant(member, ours, theirs, waiting):
    filters = {"caller": ours.name, "tenant": ours.tenant, "thread": "t", "status": "waiting"}
    filters["for_person"] = "true"
    for query in [filters, *({name: value} for name, value in filters.items())]:
        assert theirs.runs(**query) == []
        assert [run["id"] for run in ours.runs(**query)] == [waiting["id"]]
    namesake = member("ann", None)
    assert namesake.runs() == namesake.runs(tenant=ours.tenant) == []
    assert namesake.get(f"/api/runs/{waiting['id']}").status_code == 404


def test_a_tenants_approver_decides_its_runs_and_sees_none_without_a_tenant(
    server, script, member, ann, waiting
):
    script(says("Hello."), says("Refunded."))
    untenanted, manager = ann.ask().json(), member("mei", "甲", "approve", "admin")
    assert [run["id"] for run in manager.runs()] == [waiting["id"]]
    assert manager.get(f"/api/runs/{untenanted['id']}").status_code == 404
    body = {"calls": [waiting["pending"][0]["id"]]}
    assert manager.post(f"/api/runs/{waiting['id']}/approve", json=body).status_code == 200
    assert server.effects == ["look tea", "refund 5"]


def test_an_admin_with_no_tenant_reaches_all(server, ours, waiting):
    admin = server.client()
    for query in ({}, {"tenant": ours.tenant}, {"tenant": ours.tenant, "caller": ours.name}):
        newest = admin.runs(**query)[0]
        assert (newest["id"], newest["tenant"]) == (waiting["id"], ours.tenant)
    assert admin.run(waiting["id"])["tenant"] == ours.get("/api/me").json()["tenant"] == ours.tenant


def test_the_instructions_and_the_metrics_are_the_operators(server, ours, waiting):
    assert INSTRUCTIONS in str(server.client().run(waiting["id"]))
    assert INSTRUCTIONS not in str(ours.run(waiting["id"]))
    assert ours.get("/metrics").status_code == 403


def test_namesakes_have_their_own_rates_and_keys(server, script, member):
    script(says("One."), says("Two."))
    ours, theirs = member("bo", "甲", rate=1), member("bo", "乙", rate=1)
    assert [one.ask().status_code for one in (ours, ours, theirs)] == [200, 429, 200]
    remove_key(ours.name, server.keys, tenant=ours.tenant)
    assert [one.get("/api/me").status_code for one in (ours, theirs)] == [401, 200]


def chat(client, messages, headers=None, **body):
    body = {"messages": messages, **body}
    answer = client.post("/v1/chat/completions", json=body, headers=headers)
    return answer.json()["choices"][0]["message"]


@pytest.mark.parametrize("headers", [{}, {"X-OpenWebUI-Chat-Id": "1"}])
def test_a_history_continues_no_namesakes_conversation(server, script, ours, theirs, headers):
    script(calls(("look", {"item": SECRET})), says("Yes."), says("For them."), says("For us."))
    history = [*ASK, chat(ours, ASK, headers), {"role": "user", "content": "And?"}]
    for client, is_ours in ((theirs, False), (ours, True)):
        chat(client, history, headers)
        assert (SECRET in str(server.provider.requests[-1])) == is_ours
        assert bool(client.run(client.runs()[0]["id"])["parent"]) == is_ours


def test_a_client_tools_result_reaches_no_namesakes_run(server, script, ours, theirs):
    script(calls(("look", {"item": SECRET})), calls(("where", {})), says("For them."))
    asked = chat(ours, ASK, tools=[WHERE])
    result = {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": "Here."}
    assert chat(theirs, [*ASK, asked, result], tools=[WHERE])["content"] == "For them."
    assert SECRET not in str(server.provider.requests[-1])
    assert [run["status"] for run in ours.runs()] == ["waiting"]


def test_a_retry_joins_no_namesakes_run(script, ours, theirs):
    script(fails(400), says("For them."))
    ours.post("/v1/chat/completions", json={"messages": ASK})
    assert chat(theirs, ASK, {"x-stainless-retry-count": "1"})["content"] == "For them."
    assert [run["status"] for run in ours.runs() + theirs.runs()] == ["failed", "done"]


def test_the_same_call_over_mcp_is_each_tenants_own(ours, theirs):
    params = {"name": "refund", "arguments": {"cents": 5}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    accept = {"Accept": "application/json, text/event-stream"}
    for client in (ours, theirs, ours):
        answer = client.post("/mcp", json=body, headers=accept).text
        [run] = client.runs()
        assert run["id"] in answer
