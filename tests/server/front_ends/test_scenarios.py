"""One table of scenarios, through every protocol with its real client."""

from functools import partial

import pytest

from tests.provider import Raw, calls, chunks, fails, says, sse
from tests.server.front_ends import clients
from tests.server.harness import until
from tests.server.test_chat import SHIP, saying

PYTHON = {
    "native": clients.Native,
    "chat": clients.Chat,
    "responses": clients.Responses,
    "stateless responses": clients.StatelessResponses,
}
KINDS = [*PYTHON, "useChat", "ag-ui", "@ai-sdk/openai"]
REFUND = ("refund", {"cents": 12345})
LOOK = ("look", {"item": "tea"})


def client_of(request):
    if request.param in PYTHON:
        return PYTHON[request.param]
    return partial(clients.JavaScript, request.getfixturevalue("node"), request.param)


connect = pytest.fixture(client_of, params=KINDS, name="connect")
connect_chat = pytest.fixture(client_of, params=KINDS[1:], name="connect_chat")  # It has tools.


@pytest.fixture
def ui(connect, server, boss):
    return connect(server, boss)


def told_the_model(server):
    return str(server.provider.requests[-1]["messages"])


def test_a_call_is_shown_and_never_handed_to_the_client(server, script, ui, boss):
    script(saying("Looking.", calls(LOOK, SHIP, ("crash", {}))), says("茶 is on its way."))
    view = ui.send("Go.")
    assert (view.calls, view.ran, view.error) == (["look", "ship", "crash"], [], None)
    assert view.text.replace("\n", "") == "Looking.茶 is on its way."
    assert server.effects == ["look tea", "ship tea", "crash"]

    script(says("Yes."))
    assert ui.send("Really?").text == "Yes."
    second, first = boss.runs(caller=boss.name)
    assert boss.run(second["id"])["parent"] == first["id"]
    assert told_the_model(server).count("tea is in stock") == 1


def test_reasoning_is_kept_apart(script, ui):
    thought = sse({"choices": [{"delta": {"reasoning_content": "Hmm."}}]})
    script(Raw(iter([*thought, *chunks(says("Hello."))])))
    view = ui.send("Hi.")
    assert (view.reasoning, view.text) == ("Hmm.", "Hello.")


def test_a_clients_tool_runs_once_in_the_same_run(server, script, connect_chat, ann):
    script(calls(SHIP, ("where", {"who": "Ann"})), says("Sent to Paris."))
    view = connect_chat(server, ann).send("Go.")
    assert (view.text, view.calls, view.ran) == ("Sent to Paris.", ["ship"], ["where"])
    assert (server.effects, [run["status"] for run in ann.runs()]) == (["ship tea"], ["done"])
    assert "Paris" in told_the_model(server)


def test_a_clients_broken_call_is_not_run(server, script, connect_chat, ann):
    script(calls(("where", {"who": []})), calls(("where", "{")), says("I can't."))
    view = connect_chat(server, ann).send("Go.")
    assert (view.text, view.ran) == ("I can't.", [])


def test_approve(server, script, ui, boss):
    script(calls(REFUND, SHIP), says("Refunded."), says("Welcome."))
    assert (ui.send("Go.").approvals, server.effects) == (["refund"], [])
    view = ui.decide(True)
    assert (view.text, view.calls, view.approvals) == ("Refunded.", ["refund", "ship"], [])
    assert (view.ran, view.error) == ([], None)
    assert server.effects == ["refund 12345", "ship tea"]
    [run] = boss.runs(caller=boss.name)
    assert boss.run(run["id"])["calls"][0]["by"] == boss.name

    assert ui.send("Thanks.").text == "Welcome."
    assert boss.run(boss.runs()[0]["id"])["parent"] == run["id"]
    assert server.effects == ["refund 12345", "ship tea"]


def test_one_approval_after_another(server, script, ui):
    script(calls(REFUND, ("refund", {"cents": 2})), calls(("refund", {"cents": 3})), says("Done."))
    assert ui.send("Go.").approvals == ["refund"]
    assert [ui.decide(True).approvals for _ in range(2)] == [["refund"]] * 2
    assert ui.decide(True).text == "Done."
    assert server.effects == ["refund 12345", "refund 2", "refund 3"]


def test_deny(server, script, ui):
    script(calls(REFUND), says("Not refunded."))
    ui.send("Go.")
    view = ui.decide(False)
    assert (view.text, view.approvals, view.ran, server.effects) == ("Not refunded.", [], [], [])
    assert "A person denied refund" in told_the_model(server)


def test_a_key_without_approve(server, script, connect, ann):
    script(calls(REFUND))
    ui = connect(server, ann)
    ui.send("Go.")
    assert "needs the scope" in ui.decide(True).error
    assert (server.effects, [run["status"] for run in ann.runs()]) == ([], ["waiting"])


def test_an_approval_of_a_made_up_call_runs_nothing(server, script, ui, boss):
    script(calls(REFUND), says("Nothing happened."))
    ui.send("Go.")
    [run] = boss.runs(caller=boss.name)
    ui.decide(True, forge=(run["id"], "0" * 25))
    assert (server.effects, boss.run(run["id"])["status"]) == ([], "waiting")


def test_an_approval_runs_the_stored_arguments(server, script, ui):
    script(calls(REFUND), says("Refunded."))
    ui.send("Go.")
    ui.decide(True, forge=(":12345", ":99999"))
    assert server.effects == ["refund 12345"]


def test_an_approval_after_the_console_has_denied(server, script, ui, boss):
    script(calls(REFUND), says("Not refunded."))
    ui.send("Go.")
    run = boss.run(boss.runs()[0]["id"])
    boss.post(f"/api/runs/{run['id']}/deny", json={"calls": [run["pending"][0]["id"]]})
    view = ui.decide(True)
    assert (view.approvals, view.error, server.effects) == ([], None, [])
    if not isinstance(ui, clients.Native):  # Its last event has the run, with the answer.
        assert (view.text, view.calls) == ("Not refunded.", ["refund"])


def test_regenerate_repeats_no_write(server, script, ui):
    script(says("Hello."), calls(SHIP), says("Sent."), calls(SHIP), says("It was sent."))
    ui.send("Hi.")
    ui.send("Go.")
    assert (ui.again().text, server.effects) == ("It was sent.", ["ship tea"])


def test_regenerating_the_first_answer_repeats_no_write(server, script, connect_chat, ann):
    script(calls(SHIP), says("Sent."), calls(SHIP), says("It was sent."))
    ui = connect_chat(server, ann)
    ui.send("Go.")
    assert (ui.again().text, server.effects) == ("It was sent.", ["ship tea"])


def test_a_hang_up_cancels_the_run(server, script, ui, boss):
    script(calls(SHIP), saying("Wait.", calls(("linger", {"until": "never"}))))
    ui.send("Go.", stop=True)
    until(lambda: [run["status"] for run in boss.runs(caller=boss.name)] == ["cancelled"])
    assert server.effects.count("ship tea") == 1


@pytest.mark.parametrize("preamble", [None, "Shipping."])
def test_a_provider_failure_after_a_write(server, script, ui, preamble):
    script(saying(preamble, calls(SHIP)), fails(500), fails(500))
    assert "A write had started" in ui.send("Go.").error
    assert (server.effects, len(server.provider.requests)) == (["ship tea"], 3)

    script(calls(SHIP), says("It was sent."))
    assert (ui.again().error, server.effects) == (None, ["ship tea"])


def test_a_restart_while_waiting(own_server, provider, request):
    provider.script(*[calls(REFUND), says("Refunded.")] * len(KINDS))
    own_server.start()
    for number, request.param in enumerate(KINDS, 1):
        ui = client_of(request)(own_server, own_server.caller("approve"))
        assert ui.send("Go.").approvals == ["refund"]
        own_server.stop()
        own_server.start()
        assert (ui.decide(True).text, own_server.effects) == (
            "Refunded.",
            ["refund 12345"] * number,
        )
