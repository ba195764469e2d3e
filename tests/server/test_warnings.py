"""`serve` says at its start what is wrong with its keys."""

import subprocess
import sys
from pathlib import Path

from callsheet.server.keys import add_key


def test_a_missing_provider_key_and_a_retired_own_key_are_named(tmp_path):
    add_key("ann", path=tmp_path / ".callsheet/keys.json")
    (tmp_path / ".callsheet/key").write_text("cs-made-by-serve")
    (tmp_path / "idle.py").write_text('import callsheet\nagent = callsheet.Agent("deepseek:any")')
    command = [Path(sys.executable).with_name("callsheet"), "serve", "idle.py", "--port", "0"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env={}, **pipes) as server:
        try:
            said = server.stderr.readline() + server.stderr.readline()
        finally:
            server.kill()
    assert ".callsheet/key is no longer accepted" in said and "cs-made" not in said
    assert "There is no key. Set DEEPSEEK_API_KEY" in said
