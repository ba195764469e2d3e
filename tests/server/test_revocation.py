"""Keys and rights: a removed key's runs, who deletes an unknown call, and who sees a new key."""

import os
import pty
import re
import subprocess
import sys

import pytest
from starlette.testclient import TestClient

from callsheet import Agent, Caller, create_app
from callsheet.run import Decisions
from callsheet.server.keys import Keys, add_key, remove_key
from callsheet.testing import Script, call
from tests.provider import calls, says
from tests.server import desk
from tests.server.harness import ROOT, until

REFUND = calls(("refund", {"cents": 5}))


def decide(client, run, verb):
    body = {"calls": [run["pending"][0]["id"]]}
    return client.post(f"/api/runs/{run['id']}/{verb}", json=body)


@pytest.mark.parametrize(("readded", "cause"), [(False, "been removed"), (True, "scope 'books'")])
def test_a_call_is_not_approved_until_its_key_is_as_it_was(server, script, readded, cause):
    script(REFUND, says("Refunded."))
    ann, admin = server.caller("books"), server.client()
    run = ann.ask().json()
    remove_key(ann.name, server.keys)
    if readded:
        add_key(ann.name, path=server.keys)
    refusal = decide(admin, run, "approve")
    assert refusal.status_code == 400 and cause in refusal.text
    assert (admin.run(run["id"])["status"], server.effects) == ("waiting", [])
    if readded:
        remove_key(ann.name, server.keys)
    add_key(ann.name, ["books"], path=server.keys)
    assert decide(admin, run, "approve").json()["answer"] == "Refunded."


def test_a_denial_ends_a_removed_keys_run_and_no_resume_revives_it(server, script):
    script(REFUND, calls(("ship", {"item": "tea"})), says("Shipped."))
    ann, admin = server.caller(), server.client()
    run = ann.ask().json()
    remove_key(ann.name, server.keys)
    decide(admin, run, "deny")
    assert admin.await_status(run["id"], "cancelled")["calls"][0]["approved"] is False
    assert admin.post(f"/api/runs/{run['id']}/resume").status_code == 400
    assert (len(server.provider.requests), server.effects) == (1, [])


def test_a_run_under_way_is_cancelled_when_its_key_is_removed(server, script):
    script(calls(("linger", {"until": "go"})), calls(("linger", {"until": "go"})), says("Done."))
    ann, bob, admin = server.caller(), server.caller(), server.client()
    runs = []
    for client in (ann, bob):
        runs.append(client.ask(background=True).json()["id"])
        until(lambda: len(server.effects) == len(runs))
    remove_key(ann.name, server.keys)
    admin.await_status(runs[0], "cancelled")
    server.open("go")
    assert admin.await_status(runs[1], "done")


@pytest.mark.parametrize("change", ["removed", "lost a scope", "broken"])
@pytest.mark.parametrize("in_script", [False, True])
def test_no_call_starts_once_its_key_has_changed(tmp_path, change, in_script):
    file, shipped = tmp_path / "keys.json", []

    def dismiss() -> None:
        remove_key("ann", file)
        if change == "broken":
            file.write_text("{")
        elif change != "removed":
            add_key("ann", path=file)

    def ship() -> None:
        shipped.append("tea")

    script = call("run_code", code="await dismiss()\nawait ship()")
    model = Script(script if in_script else [call("dismiss"), call("ship")], "Done.")
    agent = Agent(model, [dismiss, ship], code=in_script, journal=":memory:")
    key = {"Authorization": f"Bearer {add_key('ann', ['books'], path=file)}"}
    client = TestClient(create_app(agent, Keys(file)))  # With no lifespan, nothing sweeps.
    run = client.post("/api/agent", json={"question": "Go."}, headers=key).json()
    assert (run["status"], shipped) == ("done" if change == "broken" else "cancelled", [])


async def test_a_removed_keys_run_is_not_recovered_nor_approved_by_a_command(own_server, provider):
    provider.script(REFUND, says("Refunded."))
    ann = own_server.start().caller()
    run = ann.ask().json()
    own_server.stop()
    remove_key(ann.name, own_server.keys)
    journal = own_server.folder / ".callsheet/journal.db"
    command = [sys.executable, "-m", "callsheet", "runs", "approve", run["id"]]
    done = subprocess.run(command, cwd=own_server.folder, capture_output=True, text=True)
    assert done.returncode and "has been removed" in done.stderr
    async with Agent(journal=journal) as agent:  # A program that knows nothing of the keys.
        await agent.runner.decide(run["id"], Decisions.of(run["pending"][0]["id"]))
    own_server.start().client().await_status(run["id"], "cancelled")
    assert own_server.effects == []


async def test_a_programs_own_caller_needs_no_key(own_server, provider):
    provider.script(says("Refunded."))
    admin = own_server.start().client()
    model, journal = Script(call("refund", cents=5)), own_server.folder / ".callsheet/journal.db"
    async with Agent(model, [desk.refund], journal=journal, name="desk") as agent:
        run = await agent.run("Refund.", caller=Caller("ann"))
    assert decide(admin, run.as_dict(), "approve").json()["answer"] == "Refunded."


@pytest.mark.parametrize("checked", [False, True])
def test_only_an_admin_deletes_an_unknown_call_that_nobody_checked(server, script, checked):
    script(calls(("crash", {})), says("I can't tell."))
    ann = server.caller("approve")
    run = ann.ask().json()
    path = f"/api/runs/{run['id']}"
    assert ann.delete(path).status_code == 403
    if checked:
        ann.post(f"{path}/resume", json={"not_happened": {run["calls"][0]["id"]: None}})
    assert (ann if checked else server.client()).delete(path).status_code == 204


def test_a_terminal_is_shown_the_key_that_serve_made(tmp_path, provider):
    screen, terminal = pty.openpty()
    env = {name: value for name, value in os.environ.items() if not name.startswith("CALLSHEET_")}
    env |= {"PYTHONPATH": str(ROOT), "DESK_MODEL_URL": provider.url}
    command = [sys.executable, "-m", "tests.server.desk", '{"port": 0}']
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=terminal) as process:
        os.close(terminal)
        with os.fdopen(screen) as lines:
            shown = next(line for line in lines if "key" in line.lower())
            process.kill()
    assert re.match(r"Key: (\S+)", shown)[1] == (tmp_path / ".callsheet/key").read_text().strip()
