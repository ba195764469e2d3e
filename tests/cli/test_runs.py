"""The shop example, from a waiting refund to a forgotten run."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.provider import calls, says

SHOP = Path(__file__).parents[2] / "examples/shop.py"


@pytest.fixture
def waiting(cli, provider):
    refunds = (calls(("refund", {"order": 2, "cents": cents})) for cents in (4000, 4900))
    provider.script(*refunds, says("Done."))
    done = cli("run", SHOP, "退款 order 2", "--json", "--journal", "runs.db")
    assert done.returncode == 3
    return json.loads(done.stdout)["id"]


@pytest.fixture
def runs(cli):
    return lambda *words: cli("runs", *words, "--journal", "runs.db")


def refunds(folder):
    with closing(sqlite3.connect(folder / "shop.db")) as db:
        return [cents for (cents,) in db.execute("SELECT cents FROM refunds ORDER BY cents")]


def test_approve_show_replay_and_forget(cli, runs, waiting, tmp_path):
    assert "退款 order 2" in runs("list", "--status", "waiting").stdout
    assert runs("approve", SHOP, waiting, "--by", "ann").stdout == "Done.\n"
    assert runs("approve", SHOP, waiting).returncode == 0 and refunds(tmp_path) == [4000, 4900]
    assert "by ann" in runs("show", waiting).stdout

    (tmp_path / "run.json").write_text(runs("export", waiting).stdout)
    (tmp_path / "lax.py").write_text(SHOP.read_text().replace("5000", "50000"))
    assert cli("replay", SHOP, waiting, "--journal", "runs.db").returncode == 0
    changed = cli("replay", "lax.py", "run.json")
    assert changed.returncode == 1 and "approval of refund" in changed.stdout

    assert json.loads(runs("forget", waiting, "--json").stdout) == {"forgotten": 1}
    assert json.loads(runs("list", "--json").stdout) == []


def test_a_decision_made_without_the_tools_is_resumed_later(runs, waiting, provider, tmp_path):
    assert "Recorded" in runs("deny", waiting, "--reason", "Worn.").stdout
    assert json.loads(runs("resume", SHOP, waiting, "--json").stdout)["answer"] == "Done."
    assert "Worn." in provider.requests[-1]["messages"][-1]["content"]
    assert refunds(tmp_path) == [4000]


def test_going_on_with_no_model_says_what_to_pass(cli, runs, waiting):
    done = cli("runs", "approve", SHOP, waiting, "--journal", "runs.db", variables={})
    assert done.returncode == 2 and "--model" in done.stderr and "openai-chat:test" in done.stderr
    assert waiting in runs("list", "--status", "waiting").stdout


def test_the_first_named_key_says_that_the_servers_own_key_will_stop_working(cli, tmp_path):
    (tmp_path / ".callsheet").mkdir(exist_ok=True)
    (tmp_path / ".callsheet/key").write_text("cs-made-by-serve")
    assert "no longer takes the key" in cli("keys", "add", "ann").stderr
    assert "no longer takes the key" not in cli("keys", "add", "bob").stderr


def test_keys_are_shown_once(cli, tmp_path):
    key = cli("keys", "add", "ann", "--scope", "approve,admin").stdout.strip()
    assert key not in (tmp_path / ".callsheet/keys.json").read_text()
    assert cli("keys", "list").stdout == "ann: admin, approve\n"
    assert cli("keys", "remove", "ann").returncode == 0 and not cli("keys", "list").stdout
