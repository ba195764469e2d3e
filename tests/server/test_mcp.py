"""`/mcp`, through the official client, our own `mcp()` and plain HTTP."""

import base64
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from callsheet import Agent, Caller, File, Image, create_app, mcp, tool
from callsheet.testing import Script, call
from tests.server.harness import until

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


def request(name, arguments, method="tools/call"):
    params = {"name": name, "arguments": "@", "_meta": META}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": method,
        "Mcp-Name": name,
    }
    return {"content": body.replace('"@"', text), "headers": headers}


def ask(client, name, arguments=None, method="tools/call"):
    return client.post("/mcp", **request(name, arguments or {}, method)).json()["result"]


def outcome(result):
    assert result["isError"] == (result["_meta"]["callsheet/outcome"] != "ok")
    return result["_meta"]["callsheet/outcome"]


def decide(server, result, verb):
    owner, id = server.client(), result["_meta"]["callsheet/run"]
    call = owner.run(id)["calls"][0]["id"]
    body = {verb: [call] if verb == "approve" else {call: ""}}
    owner.post(f"/api/runs/{id}/resume", json=body).raise_for_status()


@pytest.fixture
def mounted(tmp_path):
    """A client of these tools under a prefix and a public name, with no lifespan."""

    def mount(*tools, middleware=(), **options):
        agent = Agent(tools=tools, middleware=middleware, journal=tmp_path / "runs.db")
        app = create_app(agent, lambda request: Caller("ann"), **options)
        return TestClient(Starlette(routes=[Mount("/a", app)]), "https://tools.test/a")

    return mount


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_lists_calls_and_hears_progress(server, ann, mode):
    heard = []

    async def hear(done, total, message):
        heard.append(message)
        server.open(mode)  # A cluster drops progress that comes after the result.

    async with httpx2.AsyncClient(headers=ann.headers, trust_env=False, timeout=30) as http:
        transport = streamable_http_client(f"{server.url}/mcp", http_client=http)
        async with Client(transport, mode=mode) as client:
            tools = {one.name: one for one in (await client.list_tools()).tools}
            asked = {"item": "茶", "until": mode}
            found = await client.call_tool("look", asked, progress_callback=hear)
            hidden = await client.call_tool("audit", {})
    assert tools["look"].annotations.read_only_hint and "audit" not in tools
    assert tools["ship"].annotations.read_only_hint is False
    assert (found.content[0].text, found.is_error, heard) == ("茶 is in stock", False, ["looking"])
    assert hidden.is_error and "no tool named" in hidden.content[0].text
    assert ann.run(found.meta["callsheet/run"])["calls"][0]["outcome"] == "ok"


async def test_our_own_source_uses_it(server):
    caller = server.caller("books")
    source = mcp(f"{server.url}/mcp", headers={"Authorization": f"Bearer {caller.key}"}, trust=True)
    async with Agent(Script([call("audit"), call("look", item="tea")], "Done."), [source]) as agent:
        run = await agent.run("Go")
    assert [one.result for one in run.calls] == ["balanced", "tea is in stock"]


@pytest.mark.parametrize(("verb", "ends"), [("approve", "ok"), ("deny", "denied")])
def test_a_call_waits_once_and_its_outcome_is_given_once(server, ann, verb, ends):
    with ThreadPoolExecutor() as pool:
        asked = list(pool.map(lambda n: ask(ann, "refund", {"cents": n}), [5, 5, "5", 5.0]))
    [run] = ann.runs()
    assert {outcome(one) for one in asked} == {"waiting"} and server.effects == []
    assert f"{server.url}/#/runs/{run['id']}" in asked[0]["content"][0]["text"]
    assert ask(server.caller(), "refund", {"cents": 5})["_meta"]["callsheet/run"] != run["id"]
    decide(server, asked[0], verb)
    told = ask(ann, "refund", {"cents": 5})
    assert outcome(told) == ends and "earlier" in told["content"][1]["text"]
    assert ann.run(run["id"])["status"] == "done"
    assert outcome(ask(ann, "refund", {"cents": 5})) == "waiting"
    assert server.effects == ["refund 5"] * (verb == "approve")


def test_a_write_of_unknown_outcome_waits_however_often_it_is_denied(server, ann):
    first = ask(ann, "crash")
    assert outcome(first) == "unknown" and "hunter2" not in str(first)
    for _ in range(2):
        held = ask(ann, "crash")
        assert outcome(held) == "waiting"
        decide(server, held, "deny")
        assert outcome(ask(ann, "crash")) == "denied"
    assert server.effects == ["crash"]
    decide(server, first, "not_happened")
    assert (outcome(ask(ann, "crash")), server.effects) == ("unknown", ["crash"] * 2)


def test_each_answered_write_runs(server, ann):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: ask(ann, "ship", {"item": "tea"}), range(6)))
    assert ([outcome(one) for one in results], server.effects) == (["ok"] * 6, ["ship tea"] * 6)


def test_asking_again_after_hanging_up_repeats_no_write(server, ann):
    arguments = {"item": "tea", "until": "later"}
    sent = request("ship", arguments)
    with server.half_asked(ann, json.loads(sent["content"]), sent["headers"], "/mcp"):
        until(lambda: server.effects)
    id = ann.runs()[0]["id"]
    until(lambda: ann.run(id)["steps"][-1].get("why") == "left")
    server.open("later")
    assert (outcome(ask(ann, "ship", arguments)), server.effects) == ("ok", ["ship tea"])
    assert (outcome(ask(ann, "ship", arguments)), server.effects) == ("ok", ["ship tea"] * 2)


def test_keys_rates_and_the_body_limit_hold(server, ann):
    assert server.client("wrong").post("/mcp", **request("look", {})).status_code == 401
    assert ann.post("/mcp", **request("look", {"item": "x" * 200_000})).status_code == 413
    assert ann.post("/mcp", **request("look", "{")).json()["error"]["code"] == -32700
    assert ann.get("/mcp").status_code == 405
    slow = server.caller(rate=1)
    first, second = (ask(slow, "look", {"item": "tea"}) for _ in range(2))
    assert not first["isError"] and second["isError"] and "a minute" in str(second)


def test_workers_share_one_approval(own_server):
    server = own_server.start(workers=2)
    with ThreadPoolExecutor(8) as pool:
        asked = pool.map(lambda _: ask(server.client(), "refund", {"cents": 5}), range(16))
        assert len({one["_meta"]["callsheet/run"] for one in asked}) == 1


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ('{"amount": 0.12345678901234567890123}', "0.12345678901234567890123"),
        ('{"amount": 1, "amount": 2}', None),
        ('{"amount": NaN}', None),
        ('{"amount": 1, "to": 2}', None),
        ("null", None),
    ],
)
def test_the_checks_get_the_arguments_as_sent(mounted, arguments, said):
    ran = []

    def pay(amount: Decimal) -> None:
        ran.append(str(amount))

    assert ask(mounted(pay), "pay", arguments)["isError"] == (said is None)
    assert ran == ([said] if said else [])


def test_a_large_catalogue_has_its_real_tools_with_middleware_and_images(mounted):
    seen = []

    async def audit(call, ctx, proceed):
        seen.append((call.name, ctx.caller.id))
        return await proceed()

    names = [f"draw_{n}" for n in range(70)]
    tools = [tool(lambda: Image.from_bytes(b"png"), name=n, description="Draw.") for n in names]
    client = mounted(*tools, middleware=[audit])
    assert [one["name"] for one in ask(client, "", method="tools/list")["tools"]] == names
    image = ask(client, "draw_69")["content"][-1]
    assert image == {"type": "image", "mimeType": "image/png", "data": "cG5n"}
    assert outcome(ask(client, "search_tools", {"query": "draw"})) == "invalid"
    assert seen == [("draw_69", "ann")]


@pytest.mark.parametrize(
    ("origin", "host", "options", "status"),
    [
        ("https://tools.test", "tools.test", {}, 403),
        ("https://tools.test", "tools.test", {"public_url": "https://tools.test/a"}, 200),
        ("https://app.test", "tools.test", {"cors": ["https://app.test"]}, 200),
        ("http://localhost:8000", "localhost:8000", {}, 200),
        ("http://localhost:3000", "localhost:8000", {}, 403),
        ("null", "localhost:8000", {}, 403),
    ],
)
def test_only_known_origins_may_call(mounted, origin, host, options, status):
    sent = request("", {}, "tools/list")
    sent["headers"] |= {"Origin": origin, "Host": host}
    assert mounted(**options).post("/mcp", **sent).status_code == status


def test_without_the_extra_only_this_route_fails(mounted, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    client = mounted()
    response = client.post("/mcp", **request("look", {}))
    assert (response.status_code, "[mcp]" in response.text) == (501, True)
    assert client.get("/api/me").status_code == 200


@pytest.mark.parametrize(
    ("data", "field"),
    [
        ("\ufeffid,茶\r\n".encode(), "text"),
        (("id,name\r\n" * 500 + "1,José").encode("cp1252"), "blob"),
        ("id,茶".encode("utf-16"), "blob"),
    ],
)
def test_a_tools_file_arrives_with_every_byte(mounted, data, field):
    export = tool(lambda: File.from_bytes(data, name="a.csv"), name="export", description="Export.")
    sent = ask(mounted(export), "export")["content"][-1]["resource"][field]
    assert (sent.encode() if field == "text" else base64.b64decode(sent)) == data
