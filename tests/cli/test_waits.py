"""Questions, edits and jobs at a terminal."""

import json

import pytest

from tests.provider import calls, says

TOOLS = """
from callsheet import Ask, Later, tool

@tool
def which() -> Ask:
    return Ask("哪个订单？", int)

@tool(approval=True)
def refund(cents: int) -> str:
    return f"refunded {cents}"

@tool
def export() -> Later:
    return Later()
"""


@pytest.fixture
def run(cli, tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    return lambda *words, **options: cli(*words, "--journal", "runs.db", **options)


def last_result(provider):
    return provider.requests[-1]["messages"][-1]["content"]


def test_in_a_chat_a_question_is_the_reply_and_the_next_message_answers_it(run, provider):
    provider.script(calls(("which", {})), calls(("which", {})), says("Found."))
    chat = ("chat", "tools.py", "--thread", "t")
    assert run(*chat, typed="Help\nthe red one\n").stdout == "哪个订单？\n" * 2
    assert last_result(provider) == "the red one"  # It is no number, so it began a new turn.
    assert run(*chat, typed="7\n").stdout == "Found.\n" and last_result(provider) == "7"


def test_in_a_chat_json_edits_a_call_and_a_bad_edit_asks_again(run, provider):
    provider.script(calls(("refund", {"cents": 9})), says("Done."))
    done = run("chat", "tools.py", typed='Pay\n{"cents": \n{"cents": "x"}\n{"cents": 4}\n')
    assert done.stderr.count("Run it?") == 3 and last_result(provider).endswith("refunded 4")


def test_each_kind_of_wait_is_ended_by_a_later_command(run, provider):
    steps = ("which", {}), ("refund", {"cents": 9}), ("export", {})
    provider.script(*map(calls, steps), says("Done."))
    started = run("run", "tools.py", "Go", "--id", "r")
    assert started.returncode == 3 and "callsheet runs answer r" in started.stderr
    assert run("runs", "answer", "r", "--text", "red").returncode == 2
    waiting = json.loads(run("runs", "answer", "tools.py", "r", "--text", "7", "--json").stdout)
    edit = "r", waiting["pending"][0]["id"], "--edit", '{"cents": 4}', "--by", "fay"
    assert "checked by its tool" in run("runs", "approve", *edit).stderr
    key = run("runs", "approve", "tools.py", *edit).stderr.partition("runs complete ")[2].split()[0]
    assert "Recorded" in run("runs", "complete", key, "--result", "may.csv").stdout
    assert run("runs", "complete", "tools.py", key, "--result", "again").stdout == "Done.\n"
    shown = run("runs", "show", "r").stdout
    assert 'by fay {"cents":9} → {"cents":4}' in shown and last_result(provider) == "may.csv"
    assert run("replay", "tools.py", "r").returncode == 0


def test_ctrl_c_at_an_approval_cancels_the_turn(run, provider, tmp_path):
    interrupting = """
import io, sys

class Keyboard(io.StringIO):
    def readline(self):
        if (line := super().readline()) == "^C\\n":
            raise KeyboardInterrupt
        return line

sys.stdin = Keyboard(sys.stdin.read())
"""
    (tmp_path / "tools.py").write_text(TOOLS + interrupting)
    provider.script(*[calls(("refund", {"cents": 9}))] * 2, says("Done."))
    done = run("chat", "tools.py", typed="Pay\n^C\nPay after all\ny\n")
    assert "Stopped." in done.stderr and last_result(provider) == "refunded 9"
    assert "waiting" not in run("runs", "list").stdout
