import os
import subprocess
import sys

import pytest


@pytest.fixture
def cli(tmp_path, provider):
    """Runs the real command in an empty folder, with the scripted provider as its model."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("CALLSHEET_")}
    model = {"CALLSHEET_MODEL": "openai-chat:test", "CALLSHEET_BASE_URL": provider.url}

    def run(*words, typed="", variables=model, stdin=None):
        done = subprocess.run(
            [sys.executable, "-m", "callsheet", *map(str, words)],
            cwd=tmp_path,
            env=env | variables,
            capture_output=True,
            text=True,
            **({"input": typed} if stdin is None else {"stdin": stdin}),
        )
        assert "Traceback" not in done.stderr
        return done

    return run
