"""callsheet as an MCP client: the conformance suite, the reference server and sample configs."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from callsheet import Agent, mcp
from callsheet.testing import Script, call
from callsheet.tools.mcp.config import configured

SHARED = Path(__file__).parents[3] / "shared"
CONFIGS = SHARED / "samples" / "mcp-configs"
LOOPBACK = f"--require {SHARED / 'mcp-conformance' / 'loopback.cjs'}"
AUTH = [
    "auth/metadata-default",
    *(f"auth/metadata-var{number}" for number in (1, 2, 3)),
    "auth/basic-cimd",
    "auth/pre-registration",
    "auth/scope-from-www-authenticate",
    "auth/scope-from-scopes-supported",
    "auth/scope-omitted-when-undefined",
    "auth/scope-step-up",
    "auth/scope-retry-limit",
    *(f"auth/token-endpoint-auth-{method}" for method in ("basic", "post", "none")),
]
SCENARIOS = {
    "2026-07-28": [
        "tools_call",
        "request-metadata",
        "http-standard-headers",
        "http-custom-headers",
        "http-invalid-tool-headers",
        "json-schema-ref-no-deref",
        "json-schema-2020-12-preservation",
        *AUTH,
    ],
    "2025-11-25": ["initialize", "tools_call", *AUTH, "auth/client-credentials-basic"],
}


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


@pytest.mark.parametrize(
    ("revision", "scenario"), [(r, s) for r, names in SCENARIOS.items() for s in names]
)
def test_conformance(revision, scenario, tmp_path):
    client = shlex.join([sys.executable, str(Path(__file__).with_name("conformance_client.py"))])
    options = ["--command", client, "--spec-version", revision, "--scenario", scenario]
    done = subprocess.run(
        [program("conformance"), "client", *options],
        env={**os.environ, "NODE_OPTIONS": LOOPBACK},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


async def test_a_run_uses_server_everything():
    source = mcp([f"NODE_OPTIONS={LOOPBACK}", program("mcp-server-everything")], trust=True)
    calls = [
        call("get-sum", a=2, b=3),
        call("get-tiny-image"),
        call("trigger-long-running-operation", duration=0.3, steps=3),
        call("get-structured-content", location="Chicago"),
        call("get-sum", a=2),
    ]
    model = Script(calls, "Done.")
    async with Agent(model, [source]) as agent:
        events = [event async for event in agent.stream("Go")]
    run = events[-1].run
    assert (len(model.requests[0].tools.tools), source.skipped) == (13, [])
    assert [call.outcome for call in run.calls] == ["ok"] * 4 + ["invalid"]
    assert "is 5" in run.calls[0].result
    assert model.requests[1].messages[-4].images[0].url.startswith("data:image/png")
    assert [event.done for event in events if event.type == "progress"][:2] == [1, 2]


@pytest.fixture
def npx(tmp_path, monkeypatch):
    """Stands in for the download alone: it starts the installed server."""
    server = shlex.join(["env", f"NODE_OPTIONS={LOOPBACK}", program("mcp-server-everything")])
    (tmp_path / "npx").write_text(f"#!/bin/sh\nexec {server}\n")
    (tmp_path / "npx").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)


async def test_the_claude_desktop_config(npx):
    source = mcp(CONFIGS / "claude_desktop_config.json", approval="none")
    model = Script([call("everything_get-env"), call("everything_again_get-env")], "Done.")
    async with Agent(model, [source]) as agent:
        run = await agent.run("Go")
        assert len(await source.open()) == 26
    assert [("$5" in call.result, call.outcome) for call in run.calls] == [
        (False, "ok"),
        (True, "ok"),
    ]


@pytest.mark.parametrize("name", ["cursor-mcp.json", "vscode-mcp.json"])
async def test_configs_with_variables(name, npx, monkeypatch):
    monkeypatch.delenv("ORDERS_TOKEN", raising=False)  # So its address is never called.
    source = mcp(CONFIGS / name)
    assert len(await source.open()) == 13
    await source.close()
    assert "ORDERS_TOKEN" in dict(source.skipped)["orders"]
    monkeypatch.setenv("ORDERS_TOKEN", "t")
    assert configured(CONFIGS / name)["orders"].headers == {"authorization": "Bearer t"}
