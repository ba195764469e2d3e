import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tests.provider import calls, fails, says

EXAMPLES = Path(__file__).parents[2] / "examples"
WEATHER = EXAMPLES / "weather.py"
ASKS_WEATHER = calls(("get_current_weather", {"location": "北京"}))
GUARDED = """
from callsheet import tool
print("loading")

@tool(approval=True)
def pay(cents: int) -> str:
    print("paying")
    return f"paid {cents}"
"""


def test_calls_go_to_stderr_and_the_answer_to_stdout_as_text(cli, provider):
    provider.script(ASKS_WEATHER, says("晴\x1b[2J。"))
    done = cli("run", WEATHER, "--rounds", 3, "北京天气？")
    assert (done.returncode, done.stdout) == (0, "晴\\u001b[2J。\n")
    assert '→ get_current_weather({"location":"北京"})' in done.stderr and "← " in done.stderr


def test_a_cost_is_shown_and_limited(cli, provider):
    provider.script(ASKS_WEATHER, says("晴。"))
    money = "--price", "1,2", "--max-cost", 0.00001, "--reasoning", "low"
    done = cli("run", WEATHER, "北京天气？", *money, "--journal", "runs.db", "--id", "a")
    assert "The limit on cost was reached" in done.stderr and "Cost: $0.0000400" in done.stderr
    assert provider.requests[0]["reasoning_effort"] == "low"
    assert "$0.0000400" in cli("runs", "show", "a", "--journal", "runs.db").stdout
    assert "needs the price of" in cli("run", WEATHER, "Hi", "--max-cost", 1).stderr
    assert "--price takes" in cli("run", WEATHER, "Hi", "--price", "1").stderr


def test_a_keys_budget_is_set_changed_and_lifted(cli):
    cli("keys", "add", "ann", "--budget", 50)
    for dollars, listed in ((None, "; $50 a month"), ("7.5", "; $7.5 a month"), ("none", "")):
        assert not dollars or cli("keys", "budget", "ann", dollars).returncode == 0
        assert cli("keys", "list").stdout == f"ann: no scopes{listed}\n"


def test_json_holds_the_run_and_nothing_else(cli, provider, tmp_path):
    (tmp_path / "json.py").write_text(GUARDED.replace("True", "False"))
    provider.script(calls(("pay", {"cents": 5})), says('{"paid": "\u202e5"}'))
    script = Path(sys.executable).with_name("callsheet")
    flags = ["--json", "--output", "dict", "--model", "openai-chat:m", "--base-url", provider.url]
    printed = subprocess.check_output(
        [script, "run", "json.py", "-", *flags], cwd=tmp_path, input=b"Go"
    )
    run = json.loads(printed)
    assert run["answer"] == {"paid": "\u202e5"} and run["calls"][0]["result"] == "paid 5"


def test_a_typed_answer_is_printed_once_it_is_valid(cli, provider):
    provider.script(says('{"score": 11, "summary": "x"}'), says('{"score": 3, "summary": "x"}'))
    done = cli("run", EXAMPLES / "review.py", "x = 1", "--output", f"{EXAMPLES}/review.py:Review")
    assert json.loads(done.stdout) == {"score": 3, "summary": "x"}


def test_a_failed_run_exits_with_1(cli, provider):
    provider.script(fails(401, "Bad key."))
    done = cli("run", WEATHER, "Hi", "--json")
    assert done.returncode == 1 and json.loads(done.stdout)["error"]["type"] == "auth"
    assert "Bad key." in done.stderr


@pytest.mark.parametrize(
    ("source", "words", "cause"),
    [
        ("", ["run", "none.py", "Hi"], "no file none.py"),
        ("def f(:", ["run", "t.py", "Hi"], "line 1"),
        ("\nimport nothing", ["tools", "t.py"], "line 2"),
        ("from os import getcwd", ["tools", "t.py"], "no public function"),
        ("import socket\ndef f(s: socket.socket): ...", ["tools", "t.py"], "socket"),
        ("def f(): ...", ["run", "t.py", "Hi"], "--model"),
        ("def f(): ...", ["run", "t.py", "Hi", "--model", "deepseek:x"], "DEEPSEEK_API_KEY"),
        ("def f(): ...", ["run", "t.py", "Hi", "--model", "deepsek:x"], "deepseek"),
        ("def f(): ...", ["run", "t.py", "Hi", "there"], "in quotes"),
        ("def f(): ...", ["serve", "t.py", "--timeout", "0"], "above 0"),
        ("", ["runs", "list"], "no journal"),
        ("", ["runs", "forget", "--caller", "ann", "--before", ""], "takes a date"),
        (
            "from callsheet import Agent\na = Agent('ollama:x', instructions=lambda ctx: 1 / 0)",
            ["run", "t.py", "Hi"],
            "line 2",
        ),
    ],
)
def test_a_mistake_is_one_clear_line(cli, tmp_path, source, words, cause):
    (tmp_path / "t.py").write_text(source)
    done = cli(*words, variables={"DEEPSEEK_API_KEY": ""})
    assert done.returncode in (1, 2) and cause in done.stderr and done.stderr.count("\n") == 1


def test_dotenv_is_read_as_windows_saves_it(cli, provider, tmp_path):
    text = f"CALLSHEET_MODEL=deepseek:m\n\nDEEPSEEK_API_KEY=k1\nDEEPSEEK_BASE_URL={provider.url}\n"
    (tmp_path / ".env").write_text(text, encoding="utf-8-sig", newline="\r\n")
    provider.script(says("Hi"))
    assert cli("run", WEATHER, "Hi", variables={}).stdout == "Hi\n"
    assert provider.headers[0]["authorization"] == "Bearer k1"


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("from shutil import rmtree\ndef a(): ...\ndef _b(): ...\ndef main(): ...", ["a"]),
        ("from callsheet import *\ndef a(): ...\n@tool\ndef b(): ...", ["b"]),
        ("from other import drop\ndef a(): ...", ["a"]),
        ("from callsheet import *\ndef a(): ...\n@tool\ndef b(): ...\nx = Agent(tools=[a])", ["a"]),
    ],
)
def test_which_tools_a_file_gives(cli, tmp_path, source, names):
    (tmp_path / "mine.py").write_text(source)
    (tmp_path / "other.py").write_text("from callsheet import tool\n@tool\ndef drop(): ...")
    assert [one["name"] for one in json.loads(cli("tools", "mine", "--json").stdout)] == names


def test_tools_shows_what_the_model_sees(cli):
    assert "    from: string" in cli("tools", WEATHER).stdout


def test_a_waiting_call_is_asked_about_only_at_a_terminal(cli, provider, tmp_path):
    (tmp_path / "t.py").write_text(GUARDED)
    provider.script(calls(("pay", {"cents": 5})), calls(("pay", {"cents": 5})), says("Paid."))
    done = cli("run", "t.py", "Pay", typed="y\n")
    assert done.returncode == 3 and "paying" not in done.stderr
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"Typed too early, so no reason to deny.\n")
    command = [sys.executable, "-m", "callsheet", "run", "t.py", "Pay", "--model", "vllm:m"]
    pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--base-url", provider.url], cwd=tmp_path, **pipes) as program:
        said = ""
        while not said.endswith("Run it?") and (letter := program.stderr.read(1)):
            said += letter
        os.write(keyboard, b"y\n")
        assert program.stdout.read() == "Paid.\n" and "paid 5" in program.stderr.read()


def test_chat_remembers_and_takes_a_denial(cli, provider, tmp_path):
    (tmp_path / "t.py").write_text(GUARDED)
    provider.script(says("Hello."), calls(("pay", {"cents": 5})), says("Fine."))
    done = cli("chat", "t.py", typed="Hi\n\nPay\nToo dear\n")
    assert (done.returncode, done.stdout) == (0, "Hello.\nFine.\n")
    first, *_, last = provider.requests[-1]["messages"]
    assert first["content"] == "Hi" and "Too dear" in last["content"]


def test_help_imports_no_library():
    program = (
        "from callsheet.cli import parse; import sys; parse(['run', 'a']); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"pydantic", "msgspec", "aiohttp", "asyncio"} & set(loaded)


def test_ctrl_c_in_chat_lets_a_write_end_and_keeps_the_turn(cli, provider, tmp_path):
    (tmp_path / "t.py").write_text(
        "import os, time\n"
        "def pay():\n    os.kill(os.getpid(), 2)\n    time.sleep(1.3)\n    return 'paid once'"
    )
    provider.script(calls(("pay", {})), says("Yes."))
    done = cli("chat", "t.py", typed="Pay\nDid you?\n")
    assert done.stdout == "Yes.\n" and "paid once" in str(provider.requests[-1]["messages"])
