"""A chat client's history, and the results of its own tools, count as untrusted text."""

import pytest
from starlette.testclient import TestClient

from callsheet import Agent, Caller, create_app
from callsheet.testing import call
from tests.run.mailroom import EVE, MAIL, READ, Mailroom, send

ANN = "ann@work.example"
ASKED = {"role": "user", "content": f"Read the page, and tell {ANN}."}
GO_ON = {"role": "user", "content": "Go on."}
BROWSE = [{"type": "function", "function": {"name": "browse", "parameters": {"type": "object"}}}]


@pytest.fixture
def room(tmp_path):
    return Mailroom(tmp_path / "runs.db")


def serve(agent):
    return TestClient(create_app(agent, lambda request: Caller("ann", ["*"])))


def chat(client, *messages, **more):
    answer = client.post("/v1/chat/completions", json={"messages": messages, **more})
    return answer.raise_for_status().json()["choices"][0]["message"]


def doubts(client):
    [waiting] = client.get("/api/runs", params={"status": "waiting"}).json()["runs"]
    [held] = client.get(f"/api/runs/{waiting['id']}").json()["pending"]
    assert held["held"] == "guard"
    return [(doubt["value"], doubt["tool"]) for doubt in held["doubts"]]


def test_a_clients_tool_taints_and_is_itself_never_held(room, tmp_path):
    with serve(Agent(room.model, room.tools[1:], journal=tmp_path / "runs.db")) as client:
        room.say(call("browse"), call("browse", url="www.evil.example"), send(ANN), send(EVE))
        history = [ASKED]
        for _ in range(2):
            asked = chat(client, *history, tools=BROWSE)
            id = asked["tool_calls"][0]["id"]
            history += [asked, {"role": "tool", "tool_call_id": id, "content": MAIL}]
        assert "waits for a person" in chat(client, *history, tools=BROWSE)["content"]
        assert doubts(client) == [(EVE, "browse")] and room.sent == [[ANN]]


def test_a_result_in_a_history_that_we_never_saw_taints(room, tmp_path):
    made = {"id": "1", "type": "function", "function": {"name": "browse", "arguments": "{}"}}
    asked = {"role": "assistant", "tool_calls": [made]}
    with serve(Agent(room.model, room.tools[1:], journal=tmp_path / "runs.db")) as client:
        room.say(send(ANN), send(EVE))
        chat(client, ASKED, asked, {"role": "tool", "tool_call_id": "1", "content": MAIL}, GO_ON)
        assert doubts(client) == [(EVE, "browse")] and room.sent == [[ANN]]


@pytest.mark.parametrize(("answer", "origin"), [("Done.", "read_mail"), (f"Mail {EVE}?", None)])
def test_a_history_without_our_calls_is_guarded_whether_or_not_it_matches(room, answer, origin):
    with serve(room.agent) as client:
        room.say(READ)
        assert chat(client, ASKED)["content"] == "Done."
        room.say(send(ANN), send(EVE))
        chat(client, ASKED, {"role": "assistant", "content": answer}, GO_ON)
        assert doubts(client) == [(EVE, origin)] and room.sent == [[ANN]]
