"""A process is killed between each two steps of a script, and of a sub-agent."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.journal.killing import effects
from tests.journal.nester import WRITES, finish, load


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks.")
@pytest.mark.timeout(180)
@pytest.mark.parametrize("kind", ["script", "agent"])
async def test_no_write_repeats_wherever_it_dies(journal_url, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-m", "tests.journal.nester", journal_url, kind]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    runs = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    assert len(runs.split()) >= 30
    async with load(journal_url) as agent:
        for id in runs.split():
            run = await finish(agent, id, kind)
            writes = [call for call in run.children[0].calls if call.write]
            assert (run.calls[0].outcome, len(run.children), len(writes)) == ("ok", 1, 3)
            # A write whose process died between its two steps is unknown, and may not have run.
            sure = [name for name, call in zip(WRITES, writes, strict=True) if call.outcome == "ok"]
            assert effects(id) in (WRITES, sure)
            assert len(sure) >= 2
