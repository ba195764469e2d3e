import os

import pytest

from tests import forks


@pytest.fixture
def cli(tmp_path, provider):
    """Runs the real command in an empty folder, with the scripted provider as its model."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("CALLSHEET_")}
    model = {"CALLSHEET_MODEL": "openai-chat:test", "CALLSHEET_BASE_URL": provider.url}

    def run(*words, typed="", variables=model):
        done = forks.run(
            ["-m", "callsheet", *words],
            cwd=tmp_path,
            env=env | variables,
            input=typed,
            imported=forks.MCP if "--mcp" in words else forks.AGENT,
        )
        assert "Traceback" not in done.stderr
        return done

    return run
