"""Code mode at a terminal."""

import json
import os

from tests.cli.test_waits import TOOLS
from tests.cluster.harness import Member
from tests.provider import calls, says
from tests.server.harness import KEY, Client

SCRIPT = calls(("run_code", {"code": "[await refund(cents=5), 6 * 7]"}))


def test_a_script_waits_and_the_command_line_decides_its_call(cli, tmp_path, provider):
    (tmp_path / "tools.py").write_text(TOOLS)
    provider.replies += [SCRIPT, says("Refunded.")]
    flags = "--journal", "runs.db"
    run = json.loads(cli("run", "tools.py", "Refund.", "--code", "--json", *flags).stdout)
    assert run["pending"][0]["asker"] == "script"
    approve = "runs", "approve", "tools.py", run["id"], *flags
    assert "--code" in cli(*approve).stderr
    assert "Refunded." in cli(*approve, "--code").stdout
    assert provider.requests[-1]["messages"][-1]["content"].endswith('["refunded 5", 42]')
    assert "· held" in cli("runs", "show", run["id"], *flags).stdout


def test_a_chat_takes_code_too(cli, tmp_path, provider):
    (tmp_path / "tools.py").write_text(TOOLS)
    provider.replies += [calls(("run_code", {"code": "6 * 7"})), says("It is 42.")]
    assert "It is 42." in cli("chat", "tools.py", "--code", typed="Six sevens?\n").stdout
    assert provider.requests[-1]["messages"][-1]["content"] == "42"


def test_a_chat_asks_about_a_scripts_call(cli, tmp_path, provider):
    (tmp_path / "tools.py").write_text(TOOLS)
    provider.replies += [SCRIPT, says("Refunded.")]
    assert "Refunded." in cli("chat", "tools.py", "--code", typed="Refund.\ny\n").stdout
    assert provider.requests[-1]["messages"][-1]["content"].endswith('["refunded 5", 42]')


def test_a_served_script_waits_and_goes_on_after_a_restart(tmp_path, provider):
    (tmp_path / "tools.py").write_text(TOOLS)
    provider.replies += [SCRIPT, says("Refunded.")]
    env = {name: value for name, value in os.environ.items() if not name.startswith("CALLSHEET_")}
    model = "--model", "openai-chat:test", "--base-url", provider.url

    def post(path, body):
        command = "callsheet", "serve", "tools.py", "--code", "--port", "0", *model
        server = Member(command, tmp_path, env | {"CALLSHEET_API_KEY": KEY})
        try:
            with Client(server.ready().url, KEY) as client:
                return client.post(path, json=body).json()
        finally:
            server.kill()

    run = post("/api/agent", {"question": "Refund."})
    run = post(f"/api/runs/{run['id']}/resume", {"approve": [run["pending"][0]["id"]]})
    assert run["answer"] == "Refunded."
    assert provider.requests[-1]["messages"][-1]["content"].endswith('["refunded 5", 42]')
