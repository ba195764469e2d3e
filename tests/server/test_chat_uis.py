"""Requests of the shapes that chat UIs send: no key, no retry count, and the whole history."""

import json
import signal
import sqlite3
import time
from contextlib import closing

import pytest
from starlette.applications import Starlette
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.routing import Mount
from starlette.testclient import TestClient

from callsheet import Agent, Caller, ModelError
from callsheet.messages import Prompt, Reply
from callsheet.server import retries
from callsheet.server.app import create_app
from callsheet.server.protocols.background_requests import is_background
from callsheet.testing import Script, call
from tests.provider import Raw, calls, chunks, says
from tests.server.harness import events, until
from tests.server.test_chat import SHIP

PATH = "/v1/chat/completions"
REFUND = ("refund", {"cents": 5})
OWN_TOOLS = [{"type": "function", "function": {"name": name}} for name in ("notes", "ship")]
QUOTE = "\n<chat_history>\nUSER: Ship tea.\nASSISTANT: Sent.\n</chat_history>"


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


class Page:
    """A chat as Open WebUI holds it."""

    def __init__(self, client, headers=None):
        self.client, self.headers, self.history, self.run = client, headers, [], None

    @property
    def body(self):
        return {"model": "desk", "stream": True, "messages": self.history, "tools": OWN_TOOLS}

    def ask(self, text):
        self.history.append(user(text))
        self.history.append(assistant(self._answer().rstrip()))
        return self.run

    def regenerate(self):
        return self.edit(self.history[-2]["content"])

    def edit(self, text):
        del self.history[-2:]
        return self.ask(text)

    def go_on(self):
        self.history[-1] = assistant(self.history[-1]["content"] + self._answer())
        return self.run

    def _answer(self):
        content = json.dumps(self.body)
        with self.client.stream("POST", PATH, content=content, headers=self.headers) as response:
            told = list(events(response))
        self.run = told[-1]["callsheet"]
        return "".join(one["choices"][0]["delta"].get("content", "") for one in told)


@pytest.fixture(params=[None, {"X-OpenWebUI-User-Id": "u", "X-OpenWebUI-Chat-Id": "c"}], ids=bool)
def page(request, ann):
    return Page(ann, request.param)


def parent_of(page):
    return page.client.run(page.run["id"])["parent"]


def test_regenerate_and_continue_repeat_no_write_and_asking_again_does(server, page, script):
    for said in ("Sent. ", "It is sent.", "It is on its way,", " by van.", "Sent twice."):
        script(calls(SHIP), says(said))
    page.ask("Ship tea.")
    ends = [act()["calls"][0]["outcome"] for act in (page.regenerate, page.regenerate, page.go_on)]
    assert (ends, server.effects) == (["skipped"] * 3, ["ship tea"])
    continued = page.run["id"]
    page.ask("Once more.")
    assert (parent_of(page), server.effects) == (continued, ["ship tea"] * 2)


def test_a_first_turn_that_may_be_someone_elses_quotes_nothing(server, ann, script):
    script(*[calls(SHIP), says("Sent.")] * 2)
    for _ in range(2):
        Page(ann).ask("Ship tea.")
    assert "shipped tea" not in str(server.provider.requests[-1])


@pytest.mark.parametrize("header", ["X-OpenWebUI-User-Id", "X-OpenWebUI-Chat-Id"])
def test_two_named_users_or_chats_each_get_their_write(server, ann, script, header):
    script(*[calls(SHIP), says("Sent.")] * 2)
    for name in "ab":
        Page(ann, {header: name}).ask("Ship tea.")
    assert server.effects == ["ship tea"] * 2


def test_an_edit_denies_what_the_old_wording_asked_for_and_regenerate_does_not(page, script):
    script(says("Hello."), calls(REFUND), calls(REFUND), says("It waits."))
    page.ask("Hello.")
    first = page.ask("Refund 5.")
    assert page.regenerate()["calls"][0]["outcome"] == "refused"
    assert page.client.run(first["id"])["status"] == "waiting"
    script(calls(("refund", {"cents": 6})))
    assert page.edit("Refund 6.")["status"] == "waiting"
    replaced = page.client.run(first["id"])
    assert (replaced["status"], replaced["calls"][0]["outcome"]) == ("cancelled", "denied")


def test_a_message_that_was_sent_with_a_files_text_is_not_taken_for_edited(page, script):
    script(says("Hello."), calls(REFUND), says("You are welcome."))
    page.ask("Hello.")
    first = page.ask("<context>An invoice.</context>\nRefund 5.")
    page.history[-2] = user("Refund 5.")
    page.ask("Thanks.")
    assert page.client.run(first["id"])["status"] == "waiting"


def test_regenerate_after_a_failure_too_old_to_join_repeats_no_write(monkeypatch):
    shipped = []

    def ship() -> None:
        shipped.append("tea")

    monkeypatch.setattr(retries, "UNCOUNTED_SECONDS", 0)
    model = Script(call("ship"), ModelError("Down."), call("ship"), "It was sent.")
    app = create_app(Agent(model, [ship], journal=":memory:"), lambda request: Caller("ann"))
    body = {"messages": [user("Ship tea.")], "stream": True}
    with TestClient(app) as client:
        statuses = [client.post(PATH, json=body).status_code for _ in range(2)]
    assert (statuses, shipped) == ([424, 200], ["tea"])


def test_the_chat_goes_on_after_an_approval_in_the_console(server, page, script):
    script(calls(REFUND), says("Paid."), calls(REFUND), says("It was paid."))
    run = page.ask("Refund 5.")
    decision = {"calls": [run["pending"][0]["id"]]}
    server.client().post(f"/api/runs/{run['id']}/approve", json=decision)
    assert page.ask("Is it done?")["calls"][0]["outcome"] == "skipped"
    assert (parent_of(page), server.effects) == (run["id"], ["refund 5"])


@pytest.mark.parametrize("shown", ["", "It is on"])
def test_a_stopped_turn_keeps_its_ledger(server, page, script, shown):
    def endless():
        yield from list(chunks(says(shown)))[:-2]
        until(lambda: (server.folder / "open-model").exists())

    script(calls(SHIP), Raw(endless()), calls(SHIP), says("Yes."))
    page.history.append(user("Ship tea."))
    with server.half_asked(page.client, page.body, page.headers, PATH):
        until(lambda: len(server.provider.requests) == 2)
    [stopped] = until(lambda: page.client.runs(status="cancelled"))
    server.open("model")
    page.history += [assistant(shown)] if shown else []
    page.ask("Is it coming?")
    assert (parent_of(page), server.effects) == (stopped["id"], ["ship tea"])


@pytest.mark.parametrize(
    ("system", "text"),
    [
        ("", f"### Task:\nName this chat.{QUOTE}"),
        ("", "### Task:\nSummarize the conversation history that will be compacted.\nShip tea."),
        ("", "Your task is to reflect the speaker's likely facial expression in: Ship tea."),
        ("", "You have been provided with a set of responses from various models to: Ship tea."),
        ("Available Tools: []\n\nYour task is to choose and return one.", "Query: Ship tea."),
        ("You are Open WebUI's private memory reviewer.", "Review this: Ship tea."),
        ("", "Provide a concise, 5-word-or-less title for this.\n\nConversation:\nUser: Ship tea."),
        ("Summarize the conversation into a title in English within 10 words.", "Ship tea."),
        ("你是一名擅长会话的助理，你需要将用户的会话总结为标题", "user: 发茶叶。"),
    ],
)
def test_a_background_request_is_offered_no_tool(server, ann, script, system, text):
    script(says("Tea"))
    messages = [{"role": "system", "content": system}, user(text)]
    assert ann.post(PATH, json={"messages": messages}).json()["model"] == "desk-plain"
    assert "tools" not in server.provider.requests[0]


@pytest.mark.parametrize(
    "messages",
    [
        [Prompt("### Task:\nShip tea.")],
        [Prompt(f"### Task:\nAnswer from the file.\n<context>{QUOTE}\n</context>\nShip tea.")],
        [Prompt(f"Ship what this asks for.{QUOTE}")],
        [Prompt("Provide a concise, 5-word-or-less title for my book, and ship it.")],
        [Prompt("Summarize the conversation into a title in English within 10 words.")],
        [Prompt("Hello."), Reply("Hello."), Prompt(f"### Task:\nName this chat.{QUOTE}")],
    ],
)
def test_a_real_question_is_not_taken_for_a_background_request(messages):
    assert not is_background("", messages)


def test_a_clients_tool_may_start_with_a_digit_and_no_line_is_too_long(server, ann, script):
    long = "\x01文" * 30_000
    script(lambda asked: calls((asked["tools"][-1]["function"]["name"], {"text": long})))
    function = {"name": "12306-tickets", "parameters": {"type": "object"}}
    body = {"messages": [user("Go.")], "stream": True, "tools": [{"function": function}]}
    lines = ann.post(PATH, json=body).content.splitlines()
    assert max(map(len, lines)) < 65_536
    told = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    parts = [one["choices"][0]["delta"]["tool_calls"][0]["function"] for one in told[:-1]]
    assert json.loads("".join(part["arguments"] for part in parts)) == {"text": long}
    assert (parts[0]["name"], told[-1]["callsheet"]["status"]) == ("12306-tickets", "waiting")


def test_system_text_alone_is_the_question(server, ann, script):
    script(says("A title"))
    ann.post(PATH, json={"messages": [{"role": "system", "content": "Write a title."}]})
    assert server.provider.requests[0]["messages"][-1] == user("Write a title.")


def test_one_retry_joins_one_abandoned_run(server, ann, script):
    script(*[calls(("ship", {"item": "tea", "until": "go"}))] * 2, *[says("Sent.")] * 2)
    with server.half_asked(ann, {"question": "Go."}):
        until(lambda: server.effects)
    [first] = ann.runs()
    with ann.asking(headers={"x-stainless-retry-count": "0"}, user="bo") as other:
        assert next(other)["id"] != first["id"]
        until(lambda: len(server.effects) == 2)
        server.open("go")
        list(other)
    retry = ann.post("/api/agent", content=json.dumps({"question": "Go."}))
    assert (retry.json()["id"], len(server.effects)) == (first["id"], 2)


def test_a_second_server_joins_only_once_the_first_has_frozen(own_server, provider):
    provider.default = lambda asked: (
        says("Sent.")
        if asked["messages"][-1]["role"] == "tool"
        else calls(("ship", {"item": "tea", "until": "go"}))
    )
    body = {"question": "Go.", "stream": True}
    first_client, first = own_server.start().client(), own_server.process
    try:
        with own_server.half_asked(first_client, body):
            until(lambda: own_server.effects)
            [run] = first_client.runs()
            second = own_server.start().client()

            def joins():
                with second.stream("POST", "/api/agent", content=json.dumps(body)) as response:
                    told = events(response)
                    if (id := next(told)["id"]) != run["id"]:
                        own_server.open("go")
                        list(told)
                return id == run["id"]

            first.send_signal(signal.SIGSTOP)
            assert not joins()
            time.sleep(4.5)
            assert joins()
    finally:
        first.kill()
        first.wait()


def test_a_uis_own_tools_are_stored_once(own_server, provider):
    provider.default = says("Hello.")
    function = {"name": "notes", "description": "Long. " * 5000, "parameters": {"type": "object"}}
    client = own_server.start().client()
    for turn in range(3):
        body = {"messages": [user(f"Turn {turn}.")], "tools": [{"function": function}]}
        id = client.post(PATH, json=body).headers["x-run-id"]
    assert client.run(id)["steps"][0]["client_tools"] == [function | {"strict": False}]
    [journal] = own_server.folder.glob(".callsheet/*.db")
    with closing(sqlite3.connect(journal)) as db:
        assert db.execute("SELECT SUM(LENGTH(body)) FROM callsheet_steps").fetchone()[0] < 30_000


def test_continue_after_stop_shows_the_model_what_the_user_saw(server, page, script):
    def endless():
        yield from list(chunks(says("Once upon")))[:-2]
        until(lambda: (server.folder / "open-model").exists())

    script(Raw(endless()), says(" a time."), says("You are welcome."))
    page.history.append(user("A story."))
    with server.half_asked(page.client, page.body, page.headers, PATH):
        until(lambda: server.provider.requests)
    until(lambda: page.client.runs(status="cancelled"))
    server.open("model")
    page.history.append(assistant("Once upon"))
    continued = page.go_on()
    assert "Once upon" in str(server.provider.requests[-1])
    page.ask("Thanks.")
    assert parent_of(page) == continued["id"]


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_counts_as_sent_behind_a_hosts_middleware_on_a_passing_event_loop(stream):
    agent = Agent(Script(*"0123456789"), journal=":memory:")
    host = Starlette(routes=[Mount("/", create_app(agent, lambda request: Caller("ann")))])
    host.add_middleware(BaseHTTPMiddleware, dispatch=lambda request, go_on: go_on(request))
    body = {"messages": [user("Count.")], "stream": stream}
    ids = {TestClient(host).post(PATH, json=body).headers["x-run-id"] for _ in range(10)}
    assert len(ids) == 10
