"""`callsheet mcp`, and `--mcp` and `--openapi` with no Python file."""

import json
import re
import shlex
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
from mcp import Client, StdioServerParameters

from tests import forks
from tests.provider import Raw, calls, says
from tests.server.harness import Client as HttpClient
from tests.server.test_mcp import ask
from tests.tools.service import Service

TOOLS = """
import os, sys
from decimal import Decimal
from callsheet import tool
os.system("echo loading")

@tool(read_only=True)
def echo(amount: Decimal) -> str:
    print("echoing")
    os.system("echo a child")
    return f"{amount}{sys.stdin.read()}"

@tool(approval=True)
def pay(cents: int) -> str:
    return f"paid {cents} from {os.environ['ACCOUNT']}"

@tool(scope="books")
def audit() -> str:
    return "balanced"
"""
DOCUMENT = """
openapi: 3.1.0
paths:
  /orders/{id}:
    parameters: [{in: path, name: id, schema: {type: integer}}]
    get: {operationId: order}
    post: {operationId: broken, parameters: [$ref: "#/nowhere"]}
    delete: {operationId: drop}
"""
CALLSHEET = [sys.executable, "-m", "callsheet"]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "shop.py").write_text(TOOLS)
    return str(tmp_path / "shop.py")


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "shop.yaml").write_text(DOCUMENT)
    with Service() as service:
        service.flags = ["--openapi", str(tmp_path / "shop.yaml"), "--api-url", service.url]
        yield service


@contextmanager
def started(*words, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*CALLSHEET, *words], **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def serving(*words):
    return forks.mcp_server("-m", "callsheet", "mcp", *words)


def client_of(*words, mode="auto", **env):
    program, *args = serving(*words)
    return Client(StdioServerParameters(command=program, args=args, env=env, cwd="/"), mode=mode)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_call_over_stdio_is_approved_at_a_terminal(cli, file, tmp_path, mode):
    async with client_of(file, mode=mode, ACCOUNT="till") as client:
        assert [one.name for one in (await client.list_tools()).tools] == ["echo", "pay"]
        first, second = [await client.call_tool("pay", {"cents": 5}) for _ in range(2)]
        assert first.is_error and first.content == second.content
        words = shlex.split(re.search(r"callsheet (runs .*) \(", first.content[0].text)[1])
        assert words[-1] == str(tmp_path / ".callsheet/journal.db")
        assert cli(*words).returncode == 0
        paid = await client.call_tool("pay", {"cents": 5})
    assert (paid.is_error, paid.content[0].text) == (False, "paid 5 from till")


def test_stdout_holds_only_the_protocol_and_digits_are_kept(file):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    with started("mcp", file, "--scope", "books") as process:

        def send(method, params):
            line = f'{{"jsonrpc": "2.0", "id": 1, "method": "{method}", "params": {params}}}'
            print(line, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())["result"]

        send("initialize", json.dumps(hello))
        assert len(send("tools/list", "{}")["tools"]) == 3
        result = send("tools/call", '{"name":"echo","arguments":{"amount":1.00000000000000000001}}')
        assert result["content"][0]["text"] == "1.00000000000000000001"
        assert send("tools/call", '{"name":"echo","arguments":{"amount":1,"amount":2}}')["isError"]
        params = json.dumps({"name": "echo", "arguments": {"id": 5, "amount": "9" * 11_000_000}})
        for line in ('{"id": 7, "params": %s}', '{"params": %s, "id": 7, "jsonrpc": "2.0"}'):
            print(line % params, file=process.stdin, flush=True)
            refusal = json.loads(process.stdout.readline())
            assert refusal["id"] == 7 and "over 10,000,000 bytes" in refusal["error"]["message"]
        assert len(send("tools/list", "{}")["tools"]) == 3
        assert (process.communicate()[0], process.returncode) == ("", 0)


async def test_a_document_becomes_an_mcp_server(shop, tmp_path):
    async with client_of(*shop.flags, HOME=str(tmp_path)) as client:
        results = [await client.call_tool(name, {"id": 7}) for name in ("order", "drop")]
    assert [one.meta["callsheet/outcome"] for one in results] == ["ok", "waiting"]
    assert [(one.method, one.target) for one in shop.requests] == [("GET", "/orders/7")]
    assert (tmp_path / ".callsheet/journal.db").exists()


def test_tools_lists_both_kinds_and_names_what_it_skipped(cli, file, shop):
    done = cli("tools", *shop.flags[:2], "--mcp", shlex.join(serving(file)), "--json")
    assert {one["name"] for one in json.loads(done.stdout)} == {"echo", "pay", "order", "drop"}
    assert "broken" in done.stderr


@pytest.mark.parametrize("command", ["run", "chat"])
def test_a_question_uses_a_document(cli, provider, shop, command):
    provider.script(calls(("order", {"id": 7})), says("It is on its way."))
    words = [command, *shop.flags, "--header", "X-Key: secret", *["Where?"] * (command == "run")]
    done = cli(*words, typed="Where?\n")
    assert (done.returncode, done.stdout) == (0, "It is on its way.\n")
    assert [(one.target, one.headers["x-key"]) for one in shop.requests] == [
        ("/orders/7", "secret")
    ]


def test_a_header_takes_its_key_from_dotenv(cli, provider, shop, tmp_path):
    for header, cause in (("X-Key: ${SHOP_KEY}", "not set"), ("Authorization: Bearer", "no value")):
        assert cause in cli("tools", *shop.flags, "--header", header).stderr
    assert cli("tools", *shop.flags, "--header", "X-Plan: basic").returncode == 0
    (tmp_path / ".env").write_text("SHOP_KEY=secret")
    provider.script(calls(("order", {"id": 7})), says("Done."))
    cli("run", "Where?", *shop.flags, "--header", "X-Key: Token ${SHOP_KEY}")
    assert shop.requests[0].headers["x-key"] == "Token secret"


def test_a_run_that_uses_an_mcp_server_waits_for_approval(cli, provider, file):
    provider.script(calls(("echo", {"amount": 2})), says("Two."))
    flags = ["--mcp", shlex.join(serving(file)), "--journal", "runs.db", "--json"]
    run = json.loads(cli("run", *flags, "Echo 2").stdout)
    assert run["status"] == "waiting"
    run = json.loads(cli("runs", "approve", run["id"], *flags).stdout)
    assert (run["answer"], run["calls"][0]["result"]) == ("Two.", "2")


def test_serve_offers_both_kinds(cli, provider, shop, file, tmp_path, monkeypatch):
    assert "no model" in cli("serve", *shop.flags, "--port", 0, variables={}).stderr
    monkeypatch.setenv("CALLSHEET_API_KEY", "the-single-key")
    provider.script(calls(("order", {"id": 7})), says("Soon."))
    flags = [*shop.flags, "--mcp", shlex.join(serving(file)), "--port", "0"]
    model = ["--model", "openai-chat:test", "--base-url", provider.url]
    with started("serve", *flags, *model, cwd=tmp_path) as process:
        with HttpClient(process.stdout.readline().split()[-1], "the-single-key") as client:
            assert client.ask().json()["answer"] == "Soon."
            assert not ask(client, "order", {"id": 8})["isError"]
            assert ask(client, "echo", {"amount": 1})["_meta"]["callsheet/outcome"] == "waiting"
        process.terminate()
        assert process.wait() == 0
    assert [one.target for one in shop.requests] == ["/orders/7", "/orders/8"]


def test_chat_asks_before_calling_an_mcp_server(cli, provider, file):
    provider.script(calls(("echo", {"amount": 2})), says("Two."))
    done = cli("chat", "--mcp", shlex.join(serving(file)), typed="Echo 2\n")
    assert "Waiting: echo" in done.stderr and len(provider.requests) == 1


def test_an_option_belongs_to_the_source_before_it(cli, shop, file, provider):
    server = shlex.join(serving(file))
    flags = ["--mcp", server, "--include", "echo", *shop.flags, "--header", "X-Key: secret"]
    provider.script(calls(("order", {"id": 7})), says("Found."))
    assert cli("run", *flags, "Where?").stdout == "Found.\n"
    declared = {tool["function"]["name"] for tool in provider.requests[0]["tools"]}
    assert declared == {"echo", "order", "drop"}
    assert "after the --mcp" in cli("tools", "--header", "X-Key: secret", *flags).stderr


def test_a_killed_job_sends_its_idempotent_write_again(cli, shop, provider, tmp_path):
    arrived, killed = threading.Event(), threading.Event()

    def answer(request):
        arrived.set()
        killed.wait(30)
        return Raw({"dropped": True})

    shop.answer = answer
    provider.script(calls(("drop", {"id": 7})), says("Dropped."))
    words = ["run", *shop.flags, "--approval", "none", "--idempotent", "drop", "Drop 7."]
    words += ["--id", "job", "--journal", str(tmp_path / "job.db")]
    with started(*words, "--model", "openai-chat:test", "--base-url", provider.url, cwd=tmp_path):
        assert arrived.wait(30)
    killed.set()
    assert '← {"dropped":true}' in cli(*words).stderr
    assert [one.method for one in shop.requests] == ["DELETE", "DELETE"]
    misplaced = cli("tools", "--mcp", "server", "--idempotent", "drop")
    assert "Put --idempotent after the --openapi" in misplaced.stderr
