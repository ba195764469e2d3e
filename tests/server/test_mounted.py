"""`create_app` inside someone else's app."""

import asyncio
import runpy

import pytest
from fastapi import FastAPI, HTTPException
from starlette.testclient import TestClient

from callsheet import Agent, Caller, create_app, tool
from callsheet.server import sse
from callsheet.testing import Script, call
from tests.server.harness import ROOT

ASK = {"question": "Go."}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mounted(agent, auth=lambda request: Caller("ann"), **options):
    host = FastAPI()
    host.mount("/a/b", create_app(agent, auth, **options))
    return TestClient(host)


def test_the_example_answers_a_signed_in_user():
    example = runpy.run_path(str(ROOT / "examples/fastapi_app.py"))
    model = Script(call("my_orders"), "A teapot.")
    with example["agent"].override(model=model), TestClient(example["app"]) as client:
        assert client.post("/assistant/api/agent", json=ASK).status_code == 401
        client.cookies["session"] = "sample-ann"
        run = client.post("/assistant/api/agent", json=ASK).json()
    assert (run["answer"], "teapot" in run["calls"][0]["result"]) == ("A teapot.", True)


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
