import asyncio
import gc
import json
import shlex
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
import uvicorn
from hypothesis import given
from hypothesis import strategies as st
from mcp.server.mcpserver import Context, MCPServer

from callsheet import Agent, Caller, Image, Limits, Registry, UsageError, mcp
from callsheet.testing import Script, call
from callsheet.tools.mcp import connection, listing, surrogates
from callsheet.tools.mcp import source as mcp_source
from callsheet.tools.mcp.surrogates import Mender
from tests.provider import Raw
from tests.tools import unruly_mcp
from tests.tools.service import HANG_UP, Service

COMMAND = [sys.executable, "-S", unruly_mcp.__file__]
GOOD = ["echo", *unruly_mcp.PLAIN, "typeless"]


@asynccontextmanager
async def using(target=COMMAND, limits=None, **options):
    registry = Registry([mcp(target, approval="none", **options)], limits=limits)
    try:
        yield lambda name, text="", **more: registry.execute(
            name, json.dumps({"text": text}), **more
        )
    finally:
        await registry.close()


async def names(source):
    try:
        return [tool.name for tool in await source.open()]
    finally:
        await source.close()


async def gone(pid):
    async with asyncio.timeout(10):
        while psutil.pid_exists(int(pid)):
            await asyncio.sleep(0.01)
    return True


@pytest.fixture
def service():
    def answer(request):
        if request.method != "POST":
            return Raw(b"", 405)
        message = json.loads(request.body)
        if message["method"] == "tools/call" and server.faults:
            return server.faults.pop(0)
        if request.headers.get("mcp-session-id", server.session) != server.session:
            return Raw(b"", 404)
        if "id" not in message:
            return Raw(b"", 202)
        return Raw(unruly_mcp.answer(message), headers={"Mcp-Session-Id": server.session})

    with Service(answer) as server:
        server.faults, server.session = [], "first"
        server.calls = lambda: [r for r in server.requests if b"tools/call" in r.body]
        yield server


@pytest.mark.parametrize("mode", ["", "pages", "circle"])
async def test_every_page_is_read_and_bad_tools_cost_only_themselves(mode, caplog):
    source = mcp(shlex.join([*COMMAND, mode]))
    assert await names(source) == GOOD
    assert sorted(name for name, _ in source.skipped) == ["?", "broken", "far"]
    assert "skipped 'broken'" in caplog.text


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("no-such-program --key hunter22", {}, "No such file or directory: no-such-program"),
        ([sys.executable, "-c", "pass"], {}, "exited"),
        ([*COMMAND, "mute"], {}, "did not answer"),
        ([*COMMAND, "endless"], {}, "goes on past"),
        (COMMAND, {"include": ["echo", "ehco"]}, "'ehco' matches no tool"),
        (COMMAND, {"headers": {"Authorization": "hunter22"}}, "one server with a URL"),
        (COMMAND, {"repeatable": "ehco"}, "repeatable='ehco' matches no tool"),
        (COMMAND, {"repeatable": 3}, "takes names"),
        ("missing.json", {}, "can't be read"),
        ("", {}, "needs a command"),
    ],
)
async def test_a_server_that_cannot_load_says_why(target, options, message, monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 0.5 if "mute" in target else 30)
    monkeypatch.setattr(connection, "MAX_TOOLS", 30)
    with pytest.raises(UsageError, match=message) as raised:
        await mcp(target, **options).open()
    assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize(("trust", "status"), [(False, "waiting"), (True, "done")])
async def test_a_read_only_hint_counts_only_with_trust(trust, status):
    async with Agent(
        Script(call("echo", text="hi"), "Done."), [mcp(COMMAND, trust=trust)]
    ) as agent:
        assert (await agent.run("Go")).status == status


async def test_what_each_kind_of_result_means():
    async with using() as run:
        for name, outcome, result in [
            ("echo", "ok", "你好"),
            ("a.b", "ok", "你好"),
            ("shape", "ok", '{"n":1}'),
            ("fail", "failed", "你好"),
            ("refuse", "failed", "你好"),
            ("crash", "unknown", "OutcomeUnknown"),
        ]:
            made = await run(name, "你好")
            assert (made.outcome, result in made.result) == (outcome, True), made


async def test_a_write_that_the_server_called_failed_is_not_simply_repeated():
    model = Script(call("fail", text="a"), call("fail", text="b"), call("fail", text="a"))
    async with Agent(model, [mcp(COMMAND, approval="none")]) as agent:
        run = await agent.run("Go")
    assert [one.outcome or one.held for one in run.calls] == ["failed", "failed", "unknown"]


async def test_images_and_progress_reach_the_run():
    model = Script([call("media"), call("count")], "Done.")
    async with Agent(model, [mcp(COMMAND, approval="none")]) as agent:
        events = [event async for event in agent.stream("Go")]
    assert [(e.message, e.done, e.total) for e in events if e.type == "progress"] == [("one", 1, 2)]
    media = model.requests[1].messages[-2]
    assert media.images == (Image.from_bytes(b"hi"),)
    assert all(text in media.text for text in ("Look.", "A note.", "note://2"))
    assert [(file.media_type, file.data) for file in media.files] == [("audio/wav", b"hi")]


async def test_a_server_that_dies_in_a_write_is_restarted_and_the_write_is_not_resent(tmp_path):
    async with using() as run:
        assert (await run("die", str(tmp_path / "log"))).outcome == "unknown"
        assert (await run("echo", "back")).result == "back"
    assert (tmp_path / "log").read_text() == "ran\n"


async def test_a_server_that_died_while_idle_costs_no_call():
    async with using() as run:
        pid = (await run("pid")).result
        psutil.Process(int(pid)).kill()
        await gone(pid)
        await asyncio.sleep(0.05)
        assert (await run("echo", "back")).result == "back"


async def test_a_server_that_hangs_is_replaced(monkeypatch):
    monkeypatch.setattr(connection, "PROBE_SECONDS", 0.05)
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.05)
    async with using(limits=Limits(tool_seconds=1)) as run:
        pid = (await run("pid")).result
        assert (await run("hang")).outcome == "unknown"
        assert (await run("echo", "back")).result == "back"
        assert await gone(pid)


async def test_a_source_that_is_dropped_stops_its_server():
    registry = Registry([mcp(COMMAND, approval="none")])
    pid = (await registry.execute("pid", "{}")).result
    await asyncio.sleep(0.05)
    del registry
    gc.collect()
    assert await gone(pid)


def test_it_serves_any_loop_and_leaves_nothing_behind_if_never_closed():
    program = f"""
import asyncio
from callsheet import Registry, mcp
registry = Registry([mcp({[*COMMAND, "stubborn"]!r}, approval="none")])
for _ in range(2):
    print(asyncio.run(registry.execute("pid", "")).result)
print(registry.execute_sync("pid", "").result)
"""
    done = subprocess.run(
        [sys.executable, "-W", "always", "-c", program], capture_output=True, text=True, timeout=60
    )
    (pid,) = set(done.stdout.split())
    assert not psutil.pid_exists(int(pid))
    assert [line for line in done.stderr.splitlines() if "skipped" not in line] == []


async def test_a_child_gets_its_own_variables_and_none_of_our_keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-123456789")
    async with using(["GREETING=hello", "SHOP_TOKEN=hunter22", *COMMAND]) as run:
        seen = [(await run("env", n)).result for n in ("GREETING", "OPENAI_API_KEY", "SHOP_TOKEN")]
    assert seen == ["hello", "unset", "[hidden]"]


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", "hunter22"],
        ["--token=hunter22"],
        ["-e", "SHOP_SECRET=hunter22"],
        ["--header", "Authorization: Bearer hunter22"],
        ["postgresql://ann:hunter22@db/shop"],
        ["--url=https://shop.example/mcp?v=1&key=hunter22"],
    ],
)
async def test_a_key_among_a_commands_arguments_is_hidden(words):
    async with using([*COMMAND, "--folder", "orders-2", *words]) as run:
        assert (await run("echo", "hunter22 for orders-2")).result == "[hidden] for orders-2"


async def test_a_key_with_no_name_is_hidden_in_results_errors_and_the_log(caplog):
    key = "9fK2mQ7xLw0pZr4T"
    async with using([*COMMAND, key]) as run:
        for name in ("echo", "fail"):
            assert "[hidden] is wrong" in (await run(name, f"{key} is wrong")).result
    assert key not in caplog.text


async def test_a_child_that_writes_an_endless_line_is_dropped(monkeypatch):
    monkeypatch.setattr(surrogates, "MAX_LINE_BYTES", 20_000)
    async with using() as run:
        assert (await run("echo", "x" * 300_000)).outcome != "ok"
        assert (await run("echo", "hi")).result == "hi"


async def test_servers_of_one_config_are_kept_apart_and_a_dead_one_is_named():
    entry = {"command": COMMAND[0], "args": COMMAND[1:]}
    servers = {"a b": entry, "c": entry, "dead": {"command": "no-such-program"}}
    source = mcp({"mcpServers": servers}, include="echo", prefix="x")
    assert await names(source) == ["x_a_b_echo", "x_c_echo"]
    assert "no-such-program" in dict(source.skipped)["dead"]


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        (Raw(b"", 401), "failed"),
        (Raw(b"", 429), "failed"),
        (Raw(b"", 502), "unknown"),
        (Raw(b"<html>", 200), "unknown"),
        (Raw(b" " * 17 * 2**20), "unknown"),
        (HANG_UP, "unknown"),
    ],
)
async def test_a_write_over_http_is_sent_once(service, fault, outcome):
    service.faults.append(fault)
    async with using(service.url) as run:
        assert (await run("echo")).outcome == outcome
        assert len(service.calls()) == 1
        assert (await run("echo", "again")).result == "again"


async def test_a_lost_session_is_made_again_before_the_call(service):
    async with using(service.url) as run:
        await run("echo")
        service.session = "second"
        assert (await run("echo", "hi")).result == "hi"
    assert len(service.calls()) == 2


async def test_each_caller_has_its_own_credentials_and_the_model_sees_none(service):
    def headers(ctx):
        return {"Authorization": f"Bearer secret-of-{ctx.caller.id}"}

    async with using(service.url, headers=headers) as run:
        for name in ("ann", "bo"):
            made = await run("fail", f"secret-of-{name} is wrong", caller=Caller(name))
            assert "[hidden] is wrong" in made.result
            assert service.calls()[-1].headers["authorization"] == f"Bearer secret-of-{name}"
    assert sum(b'"initialize"' in request.body for request in service.requests) == 3


async def test_a_server_on_loopback_is_not_reached_through_a_proxy(service, monkeypatch):
    with Service() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert await names(mcp(service.url)) == GOOD
    assert proxy.requests == []


async def test_credentials_do_not_follow_a_redirect(service):
    front = Service(lambda _: Raw(b"", 307, {"Location": service.url}))
    with front, pytest.raises(UsageError, match=r"(?i)redirect"):
        await mcp(front.url, headers={"X-Key": "hunter22"}).open()
    assert service.requests == []


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_a_server_made_with_the_official_sdk(path):
    server = MCPServer("shop")

    @server.tool()
    def shout(text: str) -> str:
        return text.upper()

    app = server.sse_app() if path == "/sse" else server.streamable_http_app()
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(web.serve([listener]))
        async with using(f"http://127.0.0.1:{listener.getsockname()[1]}{path}") as run:
            assert (await run("shout", "hi")).result == "HI"
            web.should_exit = True
            await serving
            assert (await run("shout", "hi")).outcome == "failed"


def test_the_sdk_is_not_imported_until_it_is_needed():
    program = "import sys, callsheet; callsheet.mcp('x'); sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], cwd=Path.home()).returncode == 0


def says(*texts, structured=None):
    blocks = [{"type": "text", "text": text} for text in texts]
    return json.dumps({"content": blocks, "structuredContent": structured})


@pytest.mark.parametrize("over_http", [False, True])
async def test_half_an_emoji_costs_only_itself(service, over_http):
    async with using(service.url if over_http else COMMAND) as run:
        made = await run("shape", says("\ude00😀 \\ud83d \ud83d", structured={"a": "\ud83d"}))
    assert (made.outcome, made.result) == ("ok", '\ufffd😀 \\ud83d \ufffd\n{"a":"\ufffd"}')


@given(
    st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "茶", "\n"])), st.integers(1, 9)
)
def test_messages_are_mended_wherever_their_chunks_end(parts, size):
    text, mender = "".join(parts), Mender()
    data = json.dumps(text).encode() + b"\n"
    mended = "".join(mender.decode(data[at : at + size]) for at in range(0, len(data), size))
    assert json.loads(mended) == text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


async def test_structured_content_is_sent_unless_the_text_repeats_it():
    async with using() as run:
        for texts, structured, added in [
            (["The ticket was made, and the team has been told."], {"id": 7}, '\n{"id":7}'),
            (['{"id": 7}'], {"id": 7, "queue": "a"}, '\n{"id":7,"queue":"a"}'),
            (["Made.", '{\n "b": "\\u8336", "a": 1}'], {"a": 1, "b": "茶"}, ""),
            (["5"], {"result": 5}, ""),
            (["a", '{"n": 1}'], {"result": ["a", {"n": 1}]}, ""),
            (["a"], {"content": [{"type": "text", "text": "a"}]}, ""),
        ]:
            made = await run("shape", says(*texts, structured=structured))
            assert made.result == "\n".join(texts) + added


def listing_from(path, *names):
    """A config's entry for a server whose tools are named in a file. It is down without names."""
    if names:
        path.write_text(json.dumps(names))
    return {"command": COMMAND[0], "args": [*COMMAND[1:], str(path)]}


async def declared(registry):
    return [tool.name for tool in (await registry.declared()).tools]


async def test_a_server_that_was_down_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "FIRST_PAUSE", 0)
    up, down = listing_from(tmp_path / "a.json", "pid"), listing_from(tmp_path / "b.json")
    source = mcp({"a": up, "b": down}, include=["a_pid", "b_echo"], approval="none")
    async with Registry([source]) as registry:
        pid = (await registry.execute("a_pid", "{}")).result
        assert (await declared(registry), source.skipped[0][0]) == (["a_pid"], "b")
        listing_from(tmp_path / "b.json", "echo")
        assert (await registry.execute("b_echo", '{"text": "hi"}')).result == "hi"
        assert ((await registry.execute("a_pid", "{}")).result, source.skipped) == (pid, [])


async def test_a_server_that_stays_silent_holds_up_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "FIRST_PAUSE", 0)
    monkeypatch.setattr(mcp_source, "PATIENCE", 0.05)
    program = tmp_path / "later"
    servers = {"a": listing_from(tmp_path / "a.json", "pid"), "b": {"command": str(program)}}
    async with Registry([mcp(servers)]) as registry:
        await declared(registry)
        program.write_text(f"#!/bin/sh\nexec {shlex.join([*COMMAND, 'mute'])}\n")
        program.chmod(0o755)
        async with asyncio.timeout(20):
            assert await declared(registry) == await declared(registry) == ["a_pid"]


async def test_a_changed_list_reaches_every_user_of_the_source_and_takes_no_name(tmp_path):
    def mine() -> str:
        return "mine"

    path = tmp_path / "tools.json"
    entry = listing_from(path, "announce", "old", "banned") | {"disabledTools": ["banned"]}
    source = mcp({"shop": entry}, approval="none")
    async with Registry([mine, source]) as first, Registry([source]) as second:
        assert await declared(second) == ["announce", "old"]
        listing_from(path, "announce", "new", "mine")
        await first.execute("announce", "{}")
        assert await declared(first) == ["mine", "announce", "new"]
        assert await declared(second) == list(source.listed) == ["announce", "new", "mine"]
        assert (await first.execute("mine", "{}")).result == "mine"


async def test_a_restarted_server_is_listed_again_and_a_dead_one_keeps_its_tools(tmp_path):
    path = tmp_path / "tools.json"
    async with Registry([mcp({"a": listing_from(path, "die", "echo")}, approval="none")]) as tools:
        await tools.execute("die", json.dumps({"text": str(tmp_path / "log")}))
        path.unlink()
        assert "Nothing was sent" in (await tools.execute("echo", "{}")).result
        assert await declared(tools) == ["die", "echo"]
        listing_from(path, "new")
        async with asyncio.timeout(10):
            while await declared(tools) != ["new"]:
                await asyncio.sleep(0.05)


async def test_a_server_of_the_newest_revision_is_asked_to_announce_changes():
    server = MCPServer("shop")

    @server.tool()
    async def unlock(ctx: Context) -> None:
        server.add_tool(lambda: "none", name="invoices")
        await ctx.notify_tools_changed()

    app = server.streamable_http_app()
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(web.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        async with Registry([mcp(url, approval="none")]) as registry, asyncio.timeout(10):
            assert (await registry.execute("unlock", "{}")).outcome == "ok"
            while await declared(registry) != ["unlock", "invoices"]:
                await asyncio.sleep(0.02)
        web.should_exit = True
        await serving


@pytest.mark.parametrize(
    ("given", "chosen"), [(False, []), (True, GOOD), ("pid", ["pid"]), (["e*"], ["echo", "env"])]
)
async def test_tools_know_their_address_and_whether_they_are_repeatable(service, given, chosen):
    url = service.url.replace("//", "//me:hunter22@") + "/mcp?shop=1&api_key=hunter22"
    source = mcp(url, repeatable=given)
    tools = await source.open()
    await source.close()
    assert [tool.name for tool in tools if tool.repeatable] == chosen
    assert {tool.address for tool in tools} == {f"{service.url}/mcp?shop=1"}
