"""OAuth, against one loopback service that is both the MCP server and its authorization server."""

import json
import logging
import os
import sys
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
import pytest
from mcp.client.oauth import BearerAuth, ClientCredentialsAuth, InMemoryOAuthStore, OAuthApp

from callsheet import Agent, Caller, Registry, UsageError, create_app, mcp
from callsheet.server.chores.recovery import Recovery
from callsheet.server.service import Service as ServedAgent
from callsheet.server.settings import Settings
from callsheet.testing import Script, call
from tests import forks
from tests.provider import Raw
from tests.tools.service import Service

ANN, BOB = Caller("ann"), Caller("bob")


class SignedIn(Service):
    """`users` has the tokens. A user has `whoami`, which echoes theirs, and one more tool."""

    def __init__(self):
        super().__init__(self.respond)
        self.mcp = f"{self.url}/mcp"
        self.users = {"token-of-ann": "ann", "token-of-bob": "bob"}
        self.issued = 0

    def sent(self, method):
        return [r.headers["authorization"] for r in self.requests if method.encode() in r.body]

    def respond(self, request):
        address = urlsplit(request.target)
        if address.path == "/mcp":
            return self.as_mcp(request)
        if "protected-resource" in address.path:
            return Raw({"resource": self.mcp, "authorization_servers": [self.url]})
        if address.path == "/register":
            return Raw({**json.loads(request.body), "client_id": "new"}, 201)
        if address.path == "/authorize":
            asked = dict(parse_qsl(address.query))
            back = urlencode({"code": "code", "state": asked["state"]})
            return Raw(b"", 302, headers={"Location": f"{asked['redirect_uri']}?{back}"})
        if address.path == "/token":
            self.issued += 1
            self.users[token := f"issued-token-{self.issued}"] = "robot"
            return Raw({"access_token": token, "token_type": "Bearer", "expires_in": 3600})
        return Raw(
            {
                "issuer": self.url,
                "authorization_endpoint": f"{self.url}/authorize",
                "token_endpoint": f"{self.url}/token",
                "registration_endpoint": f"{self.url}/register",
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
            }
        )

    def as_mcp(self, request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not (user := self.users.get(token)):
            return Raw(b"", 401, headers={"WWW-Authenticate": "Bearer"})
        if request.method != "POST":
            return Raw(b"", 405)
        if "id" not in (message := json.loads(request.body)):
            return Raw(b"", 202)
        info = {"name": "test", "version": "1"}
        result = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": info},
            "ping": {},
            "tools/list": {"tools": [{"name": "whoami"}, {"name": f"only_{user}"}]},
            "tools/call": {"content": [{"type": "text", "text": f"{user} with {token}"}]},
        }.get(message["method"])
        unknown = {"error": {"code": -32601, "message": "Unknown"}}
        answer = unknown if result is None else {"result": result}
        return Raw({"jsonrpc": "2.0", "id": message["id"], **answer})


@pytest.fixture
def server():
    with SignedIn() as server:
        yield server


def own_token(ctx):
    return BearerAuth(f"token-of-{ctx.caller.id}") if ctx.caller else None


async def test_each_caller_has_their_own_tools_and_one_session(server):
    async with Registry([mcp(server.mcp, auth=own_token, approval="none")]) as registry:
        for caller in (ANN, BOB, ANN, BOB):
            declared = await registry.declared(caller)
            assert list(declared.by_name) == ["whoami", f"only_{caller.id}"]
            made = await registry.execute("whoami", "{}", caller=caller)
            assert made.result == f"{caller.id} with [hidden]"
        assert (await registry.execute("only_ann", "{}", caller=BOB)).outcome == "invalid"
        assert registry.declarations() == []
    assert server.sent('"initialize"') == ["Bearer token-of-ann", "Bearer token-of-bob"]


async def test_a_service_lists_and_calls_with_each_callers_login(server):
    source = mcp(server.mcp, auth=own_token, approval="none")
    async with Agent(Script(call("whoami"), "Bob."), [source], journal=":memory:") as agent:
        app = create_app(agent, lambda request: Caller(request.headers["who"]))
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client:
            as_bob = {"who": "bob", "Accept": "application/json, text/event-stream"}
            assert (
                "only_ann" in (await client.get("http://t/api/tools", headers={"who": "ann"})).text
            )
            for path, body in [
                ("mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
                ("api/agent", {"question": "Who am I?"}),
            ]:
                text = (await client.post(f"http://t/{path}", json=body, headers=as_bob)).text
                assert "whoami" in text and "only_ann" not in text and "token-of" not in text
    assert server.sent("tools/call") == ["Bearer token-of-bob"]


async def test_a_login_that_comes_from_deps_is_not_shared(server):
    source = mcp(server.mcp, auth=lambda ctx: BearerAuth(f"token-of-{ctx.deps}"), approval="none")
    async with Registry([source]) as registry:
        for user in ("ann", "bob"):
            assert user in (await registry.execute("whoami", "{}", deps=user)).result


async def test_an_approved_call_has_its_callers_token_which_is_stored_nowhere(
    server, tmp_path, caplog
):
    def agent(*replies):
        return Agent(Script(*replies), [mcp(server.mcp, auth=own_token)], journal=tmp_path / "j.db")

    caplog.set_level(logging.DEBUG, "callsheet")
    async with agent(call("whoami")) as first:
        run = await first.run("Who am I?", caller=BOB)
    async with agent("Bob.") as second:
        run = await second.resume(run.id, approve=[run.pending[0].id])
    assert (run.status, server.sent("tools/call")) == ("done", ["Bearer token-of-bob"])
    assert not any(b"token-of" in path.read_bytes() for path in tmp_path.glob("j.db*"))
    assert "token-of" not in caplog.text


async def test_a_write_with_a_revoked_token_has_failed_and_is_not_unknown(server):
    def revoke() -> None:
        server.users.clear()

    source = mcp(server.mcp, auth=own_token, approval="none")
    async with Agent(Script(call("revoke"), call("whoami"), "No."), [source, revoke]) as agent:
        made = (await agent.run("Go.", caller=ANN)).calls[1]
    assert made.outcome == "failed"
    assert "has to sign in" in made.result


async def test_a_caller_who_has_not_signed_in_is_told_and_costs_others_nothing(server):
    app = OAuthApp("test", store=InMemoryOAuthStore(), redirect_uri=server.url + "/{issuer_hash}")

    def login(ctx):
        return own_token(ctx) if ctx.caller == ANN else app.auth(server.mcp, user_id="bob")

    async with Agent(Script("Hello."), [mcp(server.mcp, auth=login)]) as agent:
        with pytest.raises(UsageError, match="has to sign in"):
            await agent.run("Hello.", caller=BOB)
        assert (await agent.run("Hello.", caller=ANN)).status == "done"


@pytest.mark.parametrize(("is_writing", "status"), [(False, "failed"), (True, "cancelled")])
async def test_a_restarted_server_ends_a_run_whose_caller_has_signed_out(
    server, tmp_path, is_writing, status
):
    def agent(auth, journal):
        source = mcp(server.mcp, auth=auth, approval="none")
        return Agent(Script(call("whoami"), "Ann."), [source], journal=tmp_path / journal)

    async with agent(own_token, "whole.db") as first:
        run = await first.run("Who am I?", caller=ANN)
    async with agent(lambda ctx: None, "crashed.db") as second:
        await second.runner.store.append(run.steps[: 3 if is_writing else 1])
        await Recovery(ServedAgent(second, lambda request: None, Settings()))._sweep()
        run = await second.get(run.id)
    assert (run.status, [one.outcome for one in run.calls]) == (status, ["unknown"] * is_writing)


async def test_a_machines_token_is_renewed_and_its_call_is_made_once(server):
    client = {"issuer": server.url, "client_id": "robot", "client_secret": "secret", "scopes": []}
    source = mcp(server.mcp, auth=ClientCredentialsAuth(server.mcp, **client), approval="none")
    async with Registry([source]) as registry:
        await registry.declared()
        server.users.clear()
        assert (await registry.execute("whoami", "{}")).result == "robot with [hidden]"
    assert server.sent("tools/call") == ["Bearer issued-token-2"]


@pytest.mark.parametrize(
    ("target", "auth", "message"),
    [
        ("http://127.0.0.1:1/mcp", "a-token", "auth takes an auth object"),
        ("python server.py", BearerAuth("t"), "one server's URL"),
        ({"mcpServers": {}}, BearerAuth("t"), "one server's URL"),
        ({"mcpServers": {}}, own_token, "one server's URL"),
    ],
)
def test_a_login_that_could_reach_the_wrong_server_is_refused(target, auth, message):
    with pytest.raises(UsageError, match=message):
        mcp(target, auth=auth)


async def test_an_auth_function_that_gives_text_does_not_show_it(server):
    with pytest.raises(UsageError, match=r"It gave a str\.$"):
        await Registry([mcp(server.mcp, auth=lambda ctx: "token-of-ann")]).declared()


def test_the_command_line_signs_in_once(server, tmp_path):
    visit = "import sys, urllib.request as u; u.build_opener(u.ProxyHandler({})).open(sys.argv[1])"
    (tmp_path / "browser.py").write_text(visit)

    def tools(*flags):
        return forks.run(
            ["-m", "callsheet", "tools", "--mcp", server.mcp, *flags],
            env={**os.environ, "BROWSER": f"{sys.executable} browser.py %s"},
            cwd=tmp_path,
            imported=forks.MCP,
        )

    assert "pass --login" in tools().stderr
    for _ in range(2):
        assert "only_robot" in tools("--login").stdout
    assert server.issued == 1
    assert (tmp_path / ".callsheet" / "oauth.sqlite3").stat().st_mode & 0o077 == 0
