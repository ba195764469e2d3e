"""Many people share one key, and a tool must know which of them is asking."""

import pytest
from starlette.testclient import TestClient

from callsheet import Agent, Caller, Context, ToolError, create_app, tool
from callsheet.testing import Script, call

SAID = {"role": "user", "content": "Go."}
BODIES = {
    "/api/agent": {"question": "Go.", "user": "小王"},
    "/v1/chat/completions": {"model": "any", "messages": [SAID], "user": "小王"},
    "/v1/responses": {"model": "any", "input": "Go.", "safety_identifier": "小王"},
    "/api/ai-sdk": {
        "id": "chat",
        "messages": [{"id": "1", "role": "user", "parts": [{"type": "text", "text": "Go."}]}],
        "user": "小王",
    },
    "/api/ag-ui": {
        "threadId": "chat",
        "runId": "1",
        "messages": [{"id": "1", **SAID}],
        "forwardedProps": {"user": "小王"},
    },
}


@tool(read_only=True)
def who(ctx: Context) -> str:
    return f"It is {ctx.user}."


@tool(read_only=True, isolated=True)
def who_apart(ctx: Context) -> str:
    return f"It is {ctx.user}."


def served(agent):
    return TestClient(create_app(agent, lambda request: Caller("app")))


@pytest.mark.parametrize("path", BODIES)
def test_tools_and_instructions_know_the_end_user(path):
    model = Script(call("who"), "Done.")
    agent = Agent(model, [who], instructions=lambda ctx: f"Serve {ctx.user}.", journal=":memory:")
    assert served(agent).post(path, json=BODIES[path]).status_code == 200
    assert model.requests[-1].messages[-1].text == "It is 小王."
    assert "Serve 小王." in str(model.requests[-1])


@pytest.mark.parametrize(
    "reply", [call("who_apart"), call("run_code", code="await who()")], ids=["process", "script"]
)
@pytest.mark.parametrize("user", ["ann", None])
def test_the_end_user_reaches_every_call(reply, user):
    agent = Agent(Script(reply, "Done."), [who, who_apart], code=True, journal=":memory:")
    run = served(agent).post("/api/agent", json={"question": "Go.", "user": user}).json()
    assert f"It is {user}." in run["calls"][0]["result"]


def test_a_sub_agents_edited_call_runs_for_the_end_user_after_a_restart(tmp_path):
    paid = []

    def is_theirs(ctx):
        if ctx.user != "ann":
            raise ToolError("That order is someone else's.")
        return True

    @tool(approval=is_theirs)
    def refund(ctx: Context, cents: int) -> None:
        paid.append((ctx.user, cents))

    def desk(outer, inner):
        billing = Agent(Script(inner), [refund], name="billing").as_tool()
        return Agent(Script(outer), [billing], journal=tmp_path / "runs.db")

    with served(desk(call("billing", question="Refund."), call("refund", cents=9))) as customer:
        run = customer.post("/api/agent", json={"question": "Go.", "user": "ann"}).json()
    edit = {run["pending"][0]["id"]: {"cents": 4}}
    assert desk("Done.", "Paid.").resume_sync(run["id"], edit=edit).status == "done"
    assert paid == [("ann", 4)]
