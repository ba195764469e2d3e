"""Code mode at a terminal."""

import json

from tests.cli.test_waits import TOOLS
from tests.provider import calls, says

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
