"""The OpenAPI document is true, and no request that it suggests breaks the server."""

import subprocess

import pytest

from tests.provider import calls, says
from tests.server.harness import ROOT

# It needs an older jsonschema-rs than callsheet does, so it has an environment of its own.
PROGRAM = ROOT / ".tools/schemathesis/bin/schemathesis"
INSTALL = "uv venv .tools/schemathesis && uv pip install -p .tools/schemathesis schemathesis"
CHECKS = "not_a_server_error,response_schema_conformance"


@pytest.mark.skipif(not PROGRAM.exists(), reason=f"needs: {INSTALL}")
def test_schemathesis_finds_no_server_error(own_server, provider, tmp_path):
    def model(request):
        if request["messages"][-1]["role"] == "tool":
            return says("{}")
        return calls(("look", {"item": "tea"}), ("refund", {"cents": 5}))

    provider.default = model
    client = own_server.start().client()
    run = client.ask().json()
    # Real ids, so that it gets past the 404s.
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.id" = "{run["id"]}"\n')
    for deletes in ("--exclude-method", "--include-method"):  # Last, as the others need the run.
        command = [
            *(PROGRAM, "run", f"{own_server.url}/openapi.json", deletes, "DELETE"),
            *("--header", f"Authorization: Bearer {client.key}", "--checks", CHECKS),
            *("--max-examples", "15", "--seed", "1", "--phases", "coverage,fuzzing"),
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert client.get(f"/api/runs/{run['id']}").status_code == 404
    assert '"status":500' not in own_server.output
    assert len(provider.requests) > 10
