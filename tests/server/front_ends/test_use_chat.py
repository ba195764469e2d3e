"""What is particular to `useChat` and AG-UI: reloads, edits, end users and retries."""

import threading

from tests.provider import Raw, calls, says
from tests.server.front_ends.clients import data_of
from tests.server.front_ends.test_example import stalled
from tests.server.front_ends.test_scenarios import REFUND, told_the_model
from tests.server.harness import until
from tests.server.test_chat import SHIP, WHERE
from tests.server.test_tenants import member  # noqa: F401

IN_BACKGROUND = {"background": True, "user": "li"}


def test_a_reload_rebuilds_the_message(server, script, use_chat, ann, gate):
    script(calls(SHIP), Raw(stalled("It is on its way.", gate)))
    first = use_chat(server, ann, body={"background": True})
    saved = first.send("Go.", stop=True).messages
    again = use_chat(server, ann, id=first.id, messages=saved)
    again.begin("resume")
    threading.Timer(1, gate.set).start()
    view = again.view()
    assert (view.text, view.calls, len(view.messages)) == ("It is on its way.", ["ship"], 2)
    assert server.effects == ["ship tea"]
    assert again.do("resume").messages == view.messages  # Nothing runs now.


def test_only_its_own_user_picks_up_or_stops_a_chat(server, script, use_chat, member, gate):  # noqa: F811
    script(Raw(stalled("It is on its way.", gate)))
    ann, namesake = member("ann", "甲"), member("ann", "乙", "*")
    ui = use_chat(server, ann, body=IN_BACKGROUND)
    ui.send("Go.", stop=True)
    path = f"/api/ai-sdk/{ui.id}/stream"
    for caller, user in ((ann, "wang"), (ann, ""), (namesake, "li")):
        for method in ("GET", "DELETE"):
            assert caller.request(method, path, params={"user": user}).status_code == 204
    assert [run["status"] for run in ann.runs()] == ["running"]
    ann.delete(path, params={"user": "li"})
    assert [run["status"] for run in ann.runs()] == ["cancelled"]


def test_one_end_user_does_not_reach_anothers_waiting_run(server, script, use_chat, boss):
    script(calls(REFUND), says("Nothing waits."))
    ui = use_chat(server, boss, body={"user": "li"})
    ui.send("Go.")
    ui.decide(True, forge=('"user":"li"', '"user":"wang"'))
    assert server.effects == []


def test_an_edit_withdraws_the_old_approval(server, script, use_chat, boss):
    script(calls(REFUND), says("Hello."))
    ui = use_chat(server, boss)
    ui.send("Refund.")
    assert ui.do("edit", text="Hi.").text == "Hello."
    assert [run["status"] for run in boss.runs(caller=boss.name)] == ["done", "cancelled"]


def test_a_refused_approval_does_not_spoil_the_chat(server, script, use_chat, ann):
    script(calls(REFUND), says("It still waits."))
    ui = use_chat(server, ann)
    ui.send("Go.")
    assert ui.decide(True).error
    assert (ui.send("And?").text, server.effects) == ("It still waits.", [])
    assert "waiting for a person" in told_the_model(server)


def ag_ui_input(**fields):
    messages = [{"id": "1", "role": "user", "content": "Go."}]
    return {"threadId": "t", "runId": "1", "messages": messages} | fields


def test_ag_uis_run_id_makes_a_retry_exact(server, script, ann):
    script(calls(SHIP), says("Sent."))
    for _ in range(2):
        told = data_of(ann.post("/api/ag-ui", json=ag_ui_input()).text)
        assert told[-1]["outcome"] == {"type": "success"}
        assert "".join(one.get("delta", "") for one in told).endswith("Sent.")
    assert (server.effects, len(ann.runs())) == (["ship tea"], 1)


def test_ag_uis_context_may_change_while_its_tool_runs(server, script, ann):
    script(calls(SHIP, ("where", {})), calls(SHIP), says("Sent."))
    body = ag_ui_input(tools=[WHERE["function"]], context=[{"description": "Page", "value": "A"}])
    [id] = data_of(ann.post("/api/ag-ui", json=body).text)[-1]["outcome"]["pendingToolCallIds"]
    call = {"id": id, "type": "function", "function": {"name": "where", "arguments": "{}"}}
    body["messages"] += [
        {"id": "2", "role": "assistant", "toolCalls": [call]},
        {"id": "3", "role": "tool", "toolCallId": id, "content": "Paris"},
    ]
    ann.post("/api/ag-ui", json=body | {"context": [{"description": "Page", "value": "B"}]})
    assert all(words in told_the_model(server) for words in ("Page:\\nB", "Paris", "shipped tea"))
    assert server.effects == ["ship tea"]


def test_ag_ui_ends_a_cancelled_run_with_that_outcome(server, script, ag_ui, ann, gate):
    script(Raw(stalled("It is on its way.", gate)))
    ui = ag_ui(server, ann)
    ui.begin("send", text="Go.")
    until(lambda: server.provider.requests)
    ann.post(f"/api/runs/{ann.runs()[0]['id']}/cancel")
    assert ui.view().error is None
