"""`create_app` inside someone else's app."""

import asyncio
import runpy
from typing import Annotated

import pytest
from fastapi import Cookie, Depends, FastAPI, Header, HTTPException, Security
from starlette.testclient import TestClient
from typing_extensions import TypeAliasType

from callsheet import Agent, Caller, Limits, UsageError, create_app, tool
from callsheet.exports import read_export
from callsheet.messages import Reply, ToolCall
from callsheet.server import sse
from callsheet.steps import Decided, Noted
from callsheet.testing import Script, call
from tests.provider import calls, says
from tests.server.harness import ROOT, until

ASK = {"question": "Go."}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mounted(agent, auth=lambda request: Caller("ann"), **options):
    host = FastAPI()
    host.mount("/a/b", create_app(agent, auth, **options))
    return TestClient(host)


def test_a_route_of_ones_own_may_return_runs_calls_and_lists():
    agent = Agent(Script(call("pay", n=5)), [tool(lambda n: n, name="pay", approval=True)])
    agent, host = agent.replace(journal=":memory:"), FastAPI()

    @host.get("/")
    async def everything():
        run = await agent.run("Go.")
        return {"run": run, "pending": run.pending, "runs": await agent.runs()}

    body = TestClient(host).get("/").json()
    assert body["run"]["pending"] == body["pending"] and body["pending"][0]["arguments"] == {"n": 5}
    assert body["runs"][0]["usage"]["input_tokens"] == 0


@pytest.mark.parametrize("mark", [Depends(str), Security(str), Header(), Cookie()])
def test_what_fastapi_would_fill_in_is_not_left_to_the_model(mark):
    def annotated(user: Annotated[str, mark]): ...
    def by_default(user: str = mark): ...

    alias = TypeAliasType("alias", Annotated[str, mark])

    def by_alias(user: alias | None): ...

    for route in (annotated, by_default, by_alias):
        with pytest.raises(UsageError, match=r"'user' is filled by.*ctx\.caller"):
            tool(route)


def test_the_example_answers_a_signed_in_user(provider, monkeypatch):
    monkeypatch.setenv("CALLSHEET_MODEL", "vllm:test")
    monkeypatch.setenv("VLLM_BASE_URL", provider.url)
    provider.script(calls(("my_orders", {})), says("A teapot."))
    example = runpy.run_path(str(ROOT / "examples/fastapi_app.py"))
    with TestClient(example["app"]) as client:
        assert client.post("/assistant/api/agent", json=ASK).status_code == 401
        client.cookies["session"] = "sample-ann"
        run = client.post("/assistant/api/agent", json=ASK).json()
    assert (run["answer"], "teapot" in run["calls"][0]["result"]) == ("A teapot.", True)


def test_the_examples_manager_approves_after_a_restart():
    def post(session, path, body, reply):
        example = runpy.run_path(str(ROOT / "examples/fastapi_app.py"))
        app = TestClient(example["app"], cookies={"session": session})
        with example["agent"].override(model=Script(reply)), app as client:
            return client.post(f"/assistant/api/{path}", json=body)

    run = post("sample-ann", "agent", ASK, call("refund", order=7)).json()
    approval = f"runs/{run['id']}/approve", {"calls": [run["pending"][0]["id"]]}, "Done."
    assert post("sample-ann", *approval).status_code == 403
    [refund] = post("sample-manager", *approval).json()["calls"]
    assert (refund["result"], refund["by"]) == ("Order 7 is refunded.", "manager")


@pytest.mark.parametrize(
    ("public_url", "base"),
    [(None, "http://testserver/a/b"), ("https://x.test/y/", "https://x.test/y")],
)
def test_it_works_under_a_prefix_with_no_lifespan(tmp_path, public_url, base):
    pay = tool(lambda: "paid", name="pay", description="Pay.", approval=True)
    client = mounted(Agent(Script(call("pay")), [pay]), public_url=public_url)
    run = client.post("/a/b/api/agent?x=1", json=ASK).json()
    assert run["url"] == f"{base}/#/runs/{run['id']}"
    assert client.get(f"/a/b/api/runs/{run['id']}").json()["status"] == "waiting"
    assert client.get("/a/b/openapi.json").json()["servers"] == [{"url": "/a/b"}]
    assert (tmp_path / ".callsheet/journal.db").exists()


def test_a_run_that_a_program_named_can_be_read():
    agent = Agent(Script("Yes."), journal="runs.db")
    agent.run_sync("Go.", id="订单/7 a", caller=Caller("ann"))
    assert mounted(agent).get("/a/b/api/runs/订单%2F7%20a").json()["answer"] == "Yes."


def payer(name="pay"):
    pay = tool(lambda: "paid", name=name, description="Pay.", approval=True)
    return Agent(Script(call(name), "Done."), [pay], journal="runs.db")


def stored(agent, run, step):
    """Add a step, as a process does just before it dies."""

    async def add():
        await (await agent.runner.load(run.id))[0].amend(lambda state: [step])

    asyncio.run(add())


def approved_direct_call(agent):
    async def start():
        live = await agent.runner.start_calls(Reply(calls=[ToolCall("", "pay", "{}")]))
        return await live.wait()

    run = asyncio.run(start())
    stored(agent, run, Decided(run.pending[0].id, True, "mei"))
    return run


@pytest.mark.parametrize(("name", "status"), [("pay", "done"), ("other", "running")])
def test_an_approved_direct_call_goes_on_only_where_its_tool_is(caplog, name, status):
    run = approved_direct_call(payer())
    with TestClient(create_app(payer(name=name), boss)) as client:

        def now():
            return client.get(f"/api/runs/{run.id}").json()

        until(lambda: "run skipped" in caplog.text or now()["status"] == "done")
        assert now()["status"] == status


def test_a_call_whose_tool_is_elsewhere_is_not_spoilt_by_an_approval_here():
    run = payer().run_sync("Go.")
    client, url = mounted(payer("other"), boss), f"/a/b/api/runs/{run.id}"
    response = client.post(f"{url}/approve", json={"calls": [run.pending[0].id]})
    assert (response.status_code, "other tools" in response.text) == (400, True)
    assert client.get(url).json()["status"] == "waiting"


def test_a_call_whose_tool_has_gone_in_a_deploy_can_still_be_denied():
    look = tool(lambda: "seen", name="look", description="Look.")
    pay = tool(lambda: "paid", name="pay", description="Pay.", approval=True)
    run = Agent(Script(call("pay")), [look, pay], journal="runs.db").run_sync("Go.")
    client = mounted(Agent(Script("Sorry."), [look], journal="runs.db"), boss)
    body = {"deny": {run.pending[0].id: None}, "approve": None, "results": None}
    assert client.post(f"/a/b/api/runs/{run.id}/resume", json=body).json()["answer"] == "Sorry."


@pytest.mark.parametrize("why", ["left", "cancel"])
@pytest.mark.parametrize("name", ["pay", "other"])
def test_a_run_that_was_being_stopped_stays_stopped_after_a_crash(why, name):
    agent = payer()
    run = approved_direct_call(agent)
    stored(agent, run, Noted(why))
    with TestClient(create_app(payer(name=name), boss)) as client:
        until(lambda: client.get(f"/api/runs/{run.id}").json()["status"] != "running")
    run = asyncio.run(agent.runner.get(run.id))
    assert (run.status, run.calls[0].write) == ("cancelled", False)


def test_an_export_holds_the_turns_that_were_trimmed_from_the_history():
    agent = Agent(Script(*["Yes." * 50] * 4), limits=Limits(history_chars=300))
    client = mounted(agent)
    runs = [client.post("/a/b/api/agent", json=ASK | {"thread": "t"}).json() for _ in range(4)]
    export = read_export(client.get(f"/a/b/api/runs/{runs[-1]['id']}/export").json())
    assert [steps[0].run for steps in export.runs] == [run["id"] for run in runs]


def test_a_scope_that_was_taken_away_does_not_live_on_in_a_waiting_run():
    scopes, audits = ["books"], []
    audit = tool(lambda: audits.append(1), name="audit", description="Audit.", scope="books")
    agent = Agent(Script(call("where"), call("audit"), "Done."), [audit])
    client = mounted(agent, lambda request: Caller("ann", scopes))
    tools = [{"type": "function", "function": {"name": "where"}}]
    body = {"messages": [{"role": "user", "content": "Go."}], "tools": tools}
    first = client.post("/a/b/v1/chat/completions", json=body).json()
    scopes.clear()
    run, message = first["callsheet"], first["choices"][0]["message"]
    results = {"results": {run["pending"][0]["id"]: "Now audit."}}
    assert client.post(f"/a/b/api/runs/{run['id']}/resume", json=results).status_code == 403
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Audit."}
    body["messages"] += [message, result]
    assert (client.post("/a/b/v1/chat/completions", json=body).status_code, audits) == (200, [])


def boss(request):
    return Caller("boss", "*")


def expired(request):
    raise HTTPException(403, "Your trial is over.")


@pytest.mark.parametrize(
    ("auth", "status"),
    [(expired, 403), (lambda request: True, 500), (lambda request: {}["secret"], 500)],
)
def test_an_auth_that_gives_no_caller_lets_nobody_in(auth, status):
    response = mounted(Agent(Script()), auth).post("/a/b/api/agent", json=ASK)
    assert (response.status_code, "error" in response.json()) == (status, True)
    assert "secret" not in response.text


def test_another_sites_form_cannot_ride_on_a_cookie():
    headers = {"Origin": "https://other.test", "Content-Type": "text/plain"}
    response = mounted(Agent(Script())).post("/a/b/api/agent", json=ASK, headers=headers)
    assert response.status_code == 415


@pytest.mark.parametrize(
    ("cors", "allowed"),
    [((), False), (["https://other.test"], False), (["https://app.test"], True)],
)
def test_cors_is_off_unless_asked_for(cors, allowed):
    client = mounted(Agent(Script()), lambda request: None, cors=cors)
    headers = {"Origin": "https://app.test", "Access-Control-Request-Method": "POST"}
    for method in ("OPTIONS", "POST"):
        response = client.request(method, "/a/b/api/agent", headers=headers)
        assert ("access-control-allow-origin" in response.headers) == allowed


async def test_a_reader_that_stays_stuck_counts_as_gone(monkeypatch):
    monkeypatch.setattr(sse, "STALL_SECONDS", 0.05)
    messages = [{"type": "http.request", "body": b'{"question": "Go.", "stream": true}'}]

    async def forever() -> None:
        """Never end."""
        await asyncio.Event().wait()

    async def receive():
        return messages.pop() if messages else await forever()

    async def send(message):
        return message["type"] == "http.response.start" or await forever()

    tools = [tool(forever, read_only=True)]
    async with Agent(Script(call("forever")), tools, journal=":memory:") as agent:
        scope = {"type": "http", "method": "POST", "path": "/api/agent", "headers": []}
        await create_app(agent, lambda request: Caller("ann"))(scope, receive, send)
        assert [run.status for run in await agent.runs()] == ["cancelled"]


def test_a_broken_journal_is_503_and_not_ready(tmp_path):
    (tmp_path / "notes.txt").write_text("This is no journal.")
    client = mounted(Agent(Script(), journal="notes.txt"))
    responses = client.post("/a/b/api/agent", json=ASK), client.get("/a/b/readyz")
    assert [(one.status_code, "notes" in one.text) for one in responses] == [(503, False)] * 2
    assert client.get("/a/b/healthz").status_code == 200
