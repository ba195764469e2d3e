"""Questions, jobs, edits, the guard, sub-agents and files, in each front end's own UI."""

from functools import partial

import pytest

from callsheet import File
from tests.provider import Provider, calls, says
from tests.server.front_ends.test_scenarios import KINDS, LOOK, REFUND, client_of, told_the_model
from tests.server.harness import Server
from tests.server.test_chat import saying, sdk_for

FRONT_ENDS = KINDS[2:]
CSV = File.from_bytes(b"a,b\n", name="表.csv")
connect = pytest.fixture(client_of, params=FRONT_ENDS, name="connect")
in_text = pytest.fixture(client_of, params=sorted({*FRONT_ENDS} - {"ag-ui"}), name="in_text")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Provider() as provider:
        server = Server(tmp_path_factory.mktemp("extras"), provider, f"{__package__}.extras")
        try:
            yield server.start()
        finally:
            server.stop()


@pytest.fixture
def server(served):
    served.reset()
    return served


@pytest.fixture
def ui(connect, server, boss):
    return connect(server, boss)


def resolve(ui, payload):
    return ui.do("resolve", entry={"status": "resolved", "payload": payload})


def test_a_childs_call_is_approved_and_its_text_is_not_the_answer(server, script, ui, boss):
    script(calls(("billing", {"question": "Refund."})), saying("Child looks.", calls(LOOK, REFUND)))
    view = ui.send("Go.")
    assert (view.text, view.calls, view.approvals, view.ran) == ("", [], ["refund"], [])
    script(says("Child is done."), says("Refunded."), says("Welcome."))
    view = ui.decide(True)
    assert (view.text, sorted(view.calls), view.ran) == ("Refunded.", ["billing", "refund"], [])
    assert server.effects == ["look tea", "refund 12345"]
    ui.send("Thanks.")
    second, first = boss.runs(caller=boss.name)
    assert boss.run(second["id"])["parent"] == first["id"]


def test_a_scripts_calls_are_approved_and_denied_one_by_one(server, script, ui):
    script(calls(("run_code", {"code": "await transfer(cents=1)\nawait transfer(cents=2)"})))
    assert ui.send("Go.").approvals == ["transfer"]
    assert (ui.decide(True).approvals, server.effects) == (["transfer"], ["transfer 1 none"])
    script(says("Only one."))
    assert (ui.decide(False).text, server.effects) == ("Only one.", ["transfer 1 none"])


def test_the_guards_hold_is_an_approval(server, script, ui):
    script(calls(("read_mail", {})), calls(("mail", {"to": "eve@example.com"})), says("I didn't."))
    assert ui.send("Read my mail.").approvals == ["mail"]
    assert (ui.decide(False).text, server.effects) == ("I didn't.", [])


def test_an_approver_needs_the_tools_scope_too(server, script, ui):
    script(calls(("pay", {"amount": "5"})))
    ui.send("Go.")
    assert ("finance" in ui.decide(True).error, server.effects) == (True, [])


def test_a_job_is_not_left_for_the_client(server, script, ui):
    script(calls(("export", {})))
    view = ui.send("Go.")
    assert ("will finish later" in view.text, view.ran, view.approvals) == (True, [], [])


def test_the_next_message_answers_a_question(server, script, in_text, ann):
    script(saying("One thing.", calls(("which", {}))), says("Order 7."), says("Welcome."))
    ui = in_text(server, ann)
    assert ui.send("Go.").text.endswith("Which order?")
    assert ui.send("7").text == "Order 7."
    [run] = ann.runs()
    assert ann.run(run["id"])["calls"][0]["result"] == "7"
    assert ui.again().text == "Order 7."
    assert ui.send("Thanks.").text == "Welcome."
    assert ann.run(ann.runs()[0]["id"])["parent"] == run["id"]


def test_ag_ui_asks_in_an_interrupt(server, script, ag_ui, ann):
    script(calls(("which", {})), says("Order 7."))
    ui = ag_ui(server, ann)
    [asked] = ui.send("Go.").interrupts
    assert (asked["reason"], asked["message"]) == ("input_required", "Which order?")
    assert (asked["responseSchema"]["type"], "expiresAt" in asked) == ("integer", True)
    assert "still waits" in resolve(ui, "seven").error
    assert resolve(ui, 7).text == "Order 7."


@pytest.mark.parametrize(
    ("payload", "effects", "error"),
    [
        ({"approved": True, "editedArgs": {"cents": 4, "memo": "b"}}, ["transfer 4 b"], None),
        ({"approved": True, "editedArgs": {"cents": 4}}, ["transfer 4 none"], None),
        ({"approved": True, "editedArgs": {"memo": "b"}}, [], "lacks 'cents'"),
        ({"approved": True, "editedArgs": {"cents": "many"}}, [], "still waits"),
        ({"approved": True, "editedArgs": [4]}, [], "must be an object"),
        ({"approved": False, "editedArgs": {"cents": 4}}, [], None),
        ({"approved": "yes"}, [], None),
        ({}, [], None),
    ],
)
def test_ag_ui_edits_and_only_true_approves(server, script, ag_ui, boss, payload, effects, error):
    script(calls(("transfer", {"cents": 5, "memo": "a"})), says("Done."))
    ui = ag_ui(server, boss)
    [asked] = ui.send("Go.").interrupts
    assert "cents" in asked["responseSchema"]["properties"]["editedArgs"]["properties"]
    view = resolve(ui, payload)
    assert server.effects == effects
    assert error in view.error if error else view.text == "Done."


def test_ag_uis_owner_gives_a_call_up_without_the_scope(server, script, ag_ui, ann):
    script(calls(("transfer", {"cents": 5})), says("Dropped."))
    ui = ag_ui(server, ann)
    ui.send("Go.")
    view = ui.do("resolve", entry={"status": "cancelled"})
    assert (view.text, view.interrupts, server.effects) == ("Dropped.", [], [])


@pytest.mark.parametrize(
    ("kind", "source", "is_sent"),
    [
        ("image", {"type": "url", "value": "https://example.com/SOURCE.png"}, True),
        ("image", {"type": "url", "value": "gs://bucket/SOURCE.png"}, False),
        ("image", {"type": "file", "value": "https://example.com/files/SOURCE"}, False),
        ("document", {"type": "url", "value": "https://example.com/SOURCE.pdf"}, False),
        ("document", {"type": "file", "value": "file-SOURCE"}, False),
        ("audio", {"type": "url", "value": "https://example.com/SOURCE.mp3"}, False),
    ],
)
def test_ag_ui_leaves_out_a_part_that_cannot_be_used(server, script, ann, kind, source, is_sent):
    script(says("Hello."))
    parts = [{"type": "text", "text": "Go."}, {"type": kind, "source": source}]
    body = {"threadId": "t", "runId": "r", "messages": [{"role": "user", "content": parts}]}
    assert "RUN_FINISHED" in ann.post("/api/ag-ui", json=body).text
    told = told_the_model(server)
    assert ("SOURCE" in told, "left out" in told) == (is_sent, not is_sent)


def test_files_go_in_and_come_out(server, script, use_chat, ag_ui, ann):
    def through_use_chat():
        part = {"type": "file", "url": CSV.data_url, "mediaType": "text/csv", "filename": CSV.name}
        parts = use_chat(server, ann).send("Go.", files=[part]).messages[-1]["parts"]
        return next(part["url"] for part in parts if part["type"] == "file")

    def through_ag_ui():
        source = {"type": "data", "value": CSV.base64, "mimeType": "text/csv"}
        part = {"type": "document", "source": source, "metadata": {"filename": CSV.name}}
        messages = ag_ui(server, ann).send([{"type": "text", "text": "Go."}, part]).messages
        return messages[-2]["content"][1]["source"]["value"]

    def through_responses(sdk):
        part = {"type": "input_file", "file_data": CSV.data_url, "filename": CSV.name}
        question = {"role": "user", "content": [{"type": "input_text", "text": "Go."}, part]}
        return sdk.responses.create(model="desk", input=[question]).output[0].files[0]["url"]

    with sdk_for(server, ann) as sdk:
        for ask in (through_use_chat, through_ag_ui, partial(through_responses, sdk)):
            script(calls(("copy", {})), says("Here."))
            assert ann.get(ask()).content == CSV.data
            assert "a,b" in str(server.provider.requests[-2]["messages"])
            assert CSV.name in told_the_model(server)
