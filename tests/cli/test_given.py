"""A write runs again only after the command line has shown its owner an answer."""

import json

import pytest

from tests.provider import calls, fails, says

PAY, SIGN = calls(("pay", {"cents": 5})), calls(("sign", {}))
TOOLS = """
from callsheet import tool

@tool
def pay(cents: int) -> str:
    return "Paid."

@tool(approval=True)
def sign() -> str:
    return "Signed."
"""


@pytest.fixture
def ask(cli, provider, tmp_path):
    (tmp_path / "desk.py").write_text(TOOLS)

    def ask(*replies):
        provider.script(*replies)
        done = cli("run", "desk.py", "Pay", "--journal", "runs.db", "--thread", "t", "--json")
        return json.loads(done.stdout)

    return ask


@pytest.mark.parametrize(("ending", "outcome"), [(says("Paid."), "ok"), (fails(400), "skipped")])
def test_a_repeat_runs_only_after_an_answer(ask, ending, outcome):
    ask(PAY, ending)
    assert ask(PAY, says("Done."))["calls"][0]["outcome"] == outcome


def test_the_answer_after_an_approval_is_given(ask, cli, provider):
    run = ask(PAY, SIGN)
    provider.script(says("Paid and signed."))
    assert cli("runs", "approve", "desk.py", run["id"], "--journal", "runs.db").returncode == 0
    assert ask(PAY, says("Done."))["calls"][0]["outcome"] == "ok"
