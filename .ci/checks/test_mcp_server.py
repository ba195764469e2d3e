"""callsheet as an MCP server under the conformance suite, and the CLI on the sample documents."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import uvicorn

from callsheet import Agent, Caller, Context, Tool, ToolError, create_app, tool

SHARED = Path(__file__).parents[3] / "shared"
SUITE = SHARED / "mcp-conformance"
BOTH = ["tools-list", "tools-call-simple-text", "tools-call-error", "tools-call-with-progress"]
SCENARIOS = {
    "2026-07-28": [
        *BOTH,
        "json-schema-2020-12",
        "http-header-validation",
        "dns-rebinding-protection",
        "server-sse-multiple-streams",
        "server-stateless",
        "caching",
    ],
    "2025-11-25": [*BOTH, "server-initialize", "ping"],
}
OPERATIONS = {
    "alertmanager.yaml": 9,
    "go-admin.json": 76,
    "openai.yaml": 288,
    "parameter-styles.json": 25,
    "petstore.yaml": 19,
    "pokeapi.yaml": 100,
    "qdrant.json": 69,
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {
        "address": {
            "$anchor": "addressDef",
            "type": "object",
            "properties": {"street": {"type": "string"}, "city": {"type": "string"}},
        }
    },
    "properties": {
        "name": {"type": "string"},
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": {"type": "string", "enum": ["phone", "email"]},
        "phone": {"type": "string"},
        "email": {"type": "string"},
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


def simple_text() -> str:
    """Say something."""
    return "This is a simple text response for testing."


def error_handling() -> str:
    """Fail."""
    raise ToolError("This tool intentionally returns an error for testing")


async def tool_with_progress(ctx: Context) -> str:
    """Take three steps."""
    for done in (0, 50, 100):
        ctx.progress("working", done, 100)
        await asyncio.sleep(0.05)
    return "Done."


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    functions = (simple_text, error_handling, tool_with_progress)
    tools = [tool(fn, name=f"test_{fn.__name__}") for fn in functions]
    about = "Tool with JSON Schema 2020-12 features"
    tools.append(Tool.from_schema("json_schema_2020_12_tool", about, SCHEMA, lambda **_: "ok"))
    agent = Agent(tools=tools, journal=tmp_path_factory.mktemp("mcp") / "journal.db")
    app = create_app(agent, lambda request: Caller("suite"))  # The suite sends no key.
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize(
    ("revision", "scenario"), [(r, s) for r, names in SCENARIOS.items() for s in names]
)
def test_conformance(url, revision, scenario, tmp_path):
    program = shutil.which("conformance") or pytest.skip("conformance is not on PATH")
    options = ["--url", url, "--spec-version", revision, "--scenario", scenario]
    done = subprocess.run(
        [program, "server", *options, "--expected-failures", SUITE / "expected-failures.yml"],
        env={**os.environ, "NODE_OPTIONS": f"--require {SUITE / 'loopback.cjs'}"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("name", "count"), OPERATIONS.items())
def test_tools_lists_each_operation_or_names_it_as_skipped(name, count, tmp_path):
    words = ["tools", "--openapi", SHARED / "samples" / "openapi" / name, "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "callsheet", *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    names = {entry["name"] for entry in json.loads(done.stdout)}
    assert len(names) == count - done.stderr.count(": skipped ") >= 0.95 * count
