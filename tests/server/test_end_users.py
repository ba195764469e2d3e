"""Many people share one key, and a tool must know which of them is asking."""

import pytest
from pydantic import BaseModel
from starlette.testclient import TestClient

from callsheet import Agent, Caller, Context, ToolError, ask_user, create_app, tool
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


def _ask_natively(client, user, words, **more):
    return client.post("/api/agent", json={"question": words, "thread": "1", "user": user}, **more)


def _ask_by_header(client, user, words):
    headers = {"X-OpenWebUI-User-Id": user} if user else {}
    return _ask_natively(client, None, words, headers=headers)


def _ask_for_a_response(client, user, words):
    return client.post("/v1/responses", json={"input": words, "conversation": "1", "user": user})


@pytest.mark.parametrize("ask", [_ask_natively, _ask_by_header, _ask_for_a_response])
def test_each_end_user_has_their_own_thread_of_a_name(journal_url, ask):
    users, model = ["ann", "bob", None], Script(*["Noted."] * 6)
    with served(Agent(model, journal=journal_url)) as client:
        for user in users * 2:
            assert ask(client, user, f"I am {user}.").status_code == 200
        for user, request in zip(users, model.requests[3:], strict=True):
            said = f"I am {user}."
            assert [message.text for message in request.messages] == [said, "Noted.", said]
            whose = {"user": user or ""}
            [thread] = client.get("/api/threads", params=whose).json()["threads"]
            assert (thread["thread"], thread["question"]) == ("1", said)
            runs = client.get("/api/runs", params=whose | {"thread": "1"}).json()["runs"]
            assert [(run["thread"], run["question"]) for run in runs] == [("1", said)] * 2
        assert client.get("/api/runs?user=ann").status_code == 400


def test_an_end_user_neither_answers_anothers_question_nor_gets_their_keyed_run():
    model = Script(call("ask_user", question="Your PIN?"), "Hello.", "Yours is 1234.")
    client = served(Agent(model, [ask_user], journal=":memory:"))
    asked = _ask_for_a_response(client, "ann", "Go.").json()["callsheet"]
    _ask_for_a_response(client, "bob", "0000")
    assert client.get(f"/api/runs/{asked['id']}").json()["status"] == "waiting"
    key = {"Idempotency-Key": "1"}
    replies = [_ask_natively(client, user, "My PIN?", headers=key) for user in ("cy", "di")]
    assert [reply.status_code for reply in replies] == [200, 422]


def test_a_response_is_found_only_for_its_own_end_user():
    with served(Agent(Script("Noted.", "4412."), journal=":memory:")) as client:
        id = client.post("/v1/responses", json={"input": "My PIN is 4412.", "user": "ann"}).json()[
            "id"
        ]
        for user, status in (("bob", 404), ("ann", 200)):
            body = {"input": "Which PIN?", "previous_response_id": id, "user": user}
            assert client.post("/v1/responses", json=body).status_code == status
            read = client.get(f"/v1/responses/{id}", headers={"X-Callsheet-User": user})
            assert read.status_code == status


@pytest.mark.parametrize("written", ['{"cents": "100"}', '{"cents": 100.0}', '{"cents": 100}'])
def test_a_history_is_recognised_by_a_typed_answer_that_was_repaired(written):
    class Receipt(BaseModel):
        cents: int

    paid = []

    def pay(cents: int) -> str:
        paid.append(cents)
        return "Paid."

    model = Script(*[call("pay", cents=100), written] * 4)
    with served(Agent(model, [pay], output=Receipt, journal=":memory:")) as client:
        history, counts = [], []
        for question in ("Pay.", "Another.", None, "Another."):  # None stands for Regenerate.
            history = (
                [*history, {"role": "user", "content": question}] if question else history[:-1]
            )
            body = {"model": "any", "messages": history, "user": "ann"}
            reply = client.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]
            history.append({"role": "assistant", "content": reply["content"]})
            counts.append(len(paid))
    assert counts == [1, 2, 2, 3]


@pytest.mark.parametrize(("user", "is_shown"), [("bob", False), ("ann", True)])
def test_a_referenced_message_is_found_only_for_its_own_end_user(user, is_shown):
    model = Script("Your PIN is 4412.", "Done.")
    with served(Agent(model, journal=":memory:")) as client:
        first = client.post("/v1/responses", json={"input": "Go.", "user": "ann"}).json()
        items = [SAID, {"type": "item_reference", "id": first["output"][0]["id"]}, SAID]
        assert client.post("/v1/responses", json={"input": items, "user": user}).status_code == 200
    assert any("4412" in message.text for message in model.requests[-1].messages) == is_shown
