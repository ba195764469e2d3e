"""What callsheet 0.2.0 exported, pickled and kept as keys still opens.

That release wrote the files in stored/, with the tools below. Only the keys' hashes were replaced,
by those of the sample secrets. Its journals are in journal/test_upgrade.py.
"""

import pickle
import shutil
from pathlib import Path

from starlette.testclient import TestClient

from callsheet import Agent, Caller, create_app, tool
from callsheet.server.keys import add_key, keys_file, list_keys
from callsheet.testing import Script, call, replay

STORED = Path(__file__).with_name("stored")


@tool(read_only=True)
def balance() -> int:
    return 5


def pay(cents: int) -> str:
    return f"paid {cents}"


@tool(approval=True)
def refund(cents: int) -> str:
    return "已退款"


async def test_an_export_of_a_second_turn_replays_alike():
    result = await replay(Agent(tools=[balance, pay, refund]), STORED / "export-0.2.0.json")
    assert (result.difference, result.run.answer) == (None, "退好了。")
    assert [one.name for one in result.run.calls] == ["balance", "pay", "refund"]


async def test_pickled_runs_open_and_an_unknown_write_is_not_made_again():
    waiting, unsure, typed, failed = pickle.loads((STORED / "runs-0.2.0.pickle").read_bytes())
    assert (waiting.pending[0].arguments, len(waiting.messages)) == ({"cents": 9}, 15)
    assert (typed.answer, failed.error.kind) == ({"a": 1}, "auth")
    agent = Agent(Script(call("pay", cents=13)), [pay])
    run = await agent.run("Try again.", after=unsure, caller=Caller("ann"))
    assert [one.held for one in run.pending] == ["unknown"]


def test_old_keys_sign_in_and_stay_when_another_is_added(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CALLSHEET_API_KEY", raising=False)
    keys_file().parent.mkdir()
    shutil.copyfile(STORED / "keys-0.2.0.json", keys_file())
    client = TestClient(create_app(Agent(Script(), journal=":memory:")))

    def status(name):
        headers = {"Authorization": f"Bearer cs-sample-key-of-{name}"}
        return client.get("/api/runs", headers=headers).status_code

    assert [status(name) for name in ("ann", "fay", "eve")] == [200, 200, 401]
    add_key("mei", tenant="tea")
    assert status("ann") == 200
    assert [(key.name, key.scopes, key.rate, key.tenant) for key in list_keys()] == [
        ("ann", (), 30, None),
        ("fay", ("approve", "billing"), None, None),
        ("mei", (), None, "tea"),
    ]
