"""`--tenant` in the commands."""

import json

from tests.provider import says


def test_keys_of_one_name_are_added_listed_and_removed_by_tenant(cli):
    for tenant in ("甲", "乙"):
        assert cli("keys", "add", "mei", "--tenant", tenant).returncode == 0
    assert "has a key already" in cli("keys", "add", "mei", "--tenant", "甲").stderr
    assert "A tenant must be text" in cli("keys", "add", "mei", "--tenant", "").stderr
    assert "--tenant" in cli("keys", "remove", "mei").stderr
    cli("keys", "remove", "mei", "--tenant", "甲")
    assert cli("keys", "list").stdout == "mei (tenant 乙): no scopes\n"


def test_runs_are_asked_listed_and_forgotten_by_tenant(cli, provider, tmp_path):
    (tmp_path / "tools.py").write_text("from callsheet import Agent\nagent = Agent()\n")
    provider.script(says("One."), says("Two."))
    journal = "--journal", "runs.db"
    for tenant in "ab":
        cli("run", "tools.py", f"Secret {tenant}", "--thread", "t", "--tenant", tenant, *journal)
    assert "Secret a" not in str(provider.requests[-1])
    assert "a/cli" in cli("runs", "list", "--tenant", "a", *journal).stdout
    assert "0 runs" in cli("runs", "forget", "--tenant", "", "--caller", "cli", *journal).stdout
    assert "1 run." in cli("runs", "forget", "--tenant", "a", *journal).stdout
    left = json.loads(cli("runs", "list", "--json", *journal).stdout)
    assert [run["tenant"] for run in left] == ["b"]
