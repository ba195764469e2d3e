"""Files, each caller's own login and a key's budget, where the worker is not the server."""

import base64

import pytest

from callsheet.server.keys import add_key
from tests.cluster.harness import Cluster
from tests.cluster.plans import begin, follow_plan, outcomes, plan
from tests.provider import Provider
from tests.tools.test_mcp_login import SignedIn

SHOP = """
import os
from mcp.client.oauth import BearerAuth

from callsheet import Agent, Context, File, Model, Price, mcp, tool

@tool(read_only=True)
def reverse(ctx: Context) -> File:
    return File.from_bytes(ctx.files[0].data[::-1], "application/zip", name="倒.zip")

def login(ctx):
    name = ctx.caller.id
    return BearerAuth(f"token-of-{{name}}") if name in ("ann", "bob", "gil") else None

price = Price(input=100_000, output=100_000)  # A reply of the provider's 15 tokens costs $1.50.
model = Model("openai-chat:test", base_url=os.environ["DESK_MODEL_URL"], price=price)
agent = Agent(model, [reverse, mcp({url!r}, auth=login)])
"""


@pytest.fixture(scope="module")
def issuer():
    with SignedIn() as server:
        yield server


@pytest.fixture(scope="module")
def shop(tmp_path_factory, postgres, temporal, issuer):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "shop.py").write_text(SHOP.format(url=issuer.mcp))
    postgres.start()
    temporal.start()
    with Provider() as provider:
        provider.default = follow_plan
        cluster = Cluster(folder, provider, postgres.new_database(), temporal)
        try:
            cluster.add_server("shop.py")
            cluster.add_worker("shop.py")
            cluster.url = cluster.fill(servers=1, workers=1).servers[0].url
            yield cluster
        finally:
            cluster.stop()


def holder(shop, name, **options):
    return shop.client(add_key(name, path=shop.keys, **options), name)


def test_a_file_reaches_the_worker_and_comes_back_to_its_owner(shop):
    data, owner = b"%PDF-1.7" + bytes(range(256)) * 12_000, holder(shop, "cy")
    shop.provider.script(lambda _: follow_plan({"messages": [asking(("reverse", {}))]}))
    shop.provider.script(lambda _: follow_plan({"messages": [asking()]}))
    upload = {"name": "报告.pdf", "data": base64.b64encode(data).decode()}
    run = owner.ask("Reverse it.", files=[upload]).json()
    assert upload["data"] in str(shop.provider.requests[-2])
    path = f"/api/runs/{run['id']}/files/{run['files'][0]['digest']}"
    assert owner.get(path).content == data[::-1]
    assert holder(shop, "di").get(path).status_code == 404


def asking(*steps):
    return {"role": "user", "content": plan(*steps)}


def test_a_worker_calls_with_the_token_of_the_runs_caller(shop, issuer):
    for name in ("ann", "bob"):
        run = holder(shop, name).ask(plan((f"only_{name}", {}))).json()
        decision = {"approve": [run["pending"][0]["id"]]}
        run = shop.client().post(f"/api/runs/{run['id']}/resume", json=decision).json()
        assert run["calls"][0]["result"] == f"{name} with [hidden]"
        assert "token-of" not in shop.client().get(f"/api/runs/{run['id']}/steps").text
    assert issuer.sent("tools/call") == ["Bearer token-of-ann", "Bearer token-of-bob"]
    assert outcomes(holder(shop, "eve").ask(plan(("only_ann", {}))).json()) == ["invalid"]
    assert "token-of" not in shop.output


def test_a_run_whose_login_was_revoked_in_the_queue_fails_and_can_be_resumed(shop, issuer):
    issuer.users["token-of-gil"] = "gil"
    owner = holder(shop, "gil")
    with shop.workers[0].frozen():
        id = begin(owner, ("whoami", {}))
        del issuer.users["token-of-gil"]
    assert "Sign in again" in owner.await_status(id, "failed")["error"]["message"]
    issuer.users["token-of-gil"] = "gil"
    assert owner.post(f"/api/runs/{id}/resume", json={}).json()["status"] == "waiting"


def test_a_worker_holds_a_run_to_its_keys_budget(shop):
    owner, steps = holder(shop, "fay", budget=2), [("missing", {"n": n}) for n in range(3)]
    stopped = owner.ask(plan(*steps))
    run = stopped.json()
    assert (stopped.status_code, run["stopped_by"], run["cost"]) == (402, "budget", 3)
    assert owner.ask(plan()).status_code == 402
    assert owner.get("/api/spending").json()["spent"] == 3
