"""Real documents. Every call goes to a mock, or to an Alertmanager of our own, on loopback."""

import asyncio
import json
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from callsheet import Agent, Registry, openapi
from callsheet.testing import Script, call
from tests.tools.service import Service

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "openapi"
OPERATIONS = {
    "petstore.yaml": 19,
    "qdrant.json": 69,
    "openai.yaml": 288,
    "pokeapi.yaml": 100,
    "parameter-styles.json": 25,
    "alertmanager.yaml": 9,
    "go-admin.json": 76,
}
NESTED = {"must": [{"should": [{"key": "city", "match": {"value": "北京"}}]}]}
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
STYLED = {"primitive": "a", "array": ["b", "c"], "object": {"name": "d"}}


@pytest.mark.parametrize(("name", "count"), OPERATIONS.items())
async def test_every_operation_loads(name, count):
    source = openapi(SAMPLES / name)
    assert (len(await source.open()), source.skipped) == (count, [])


@pytest.mark.parametrize(
    ("name", "tool", "arguments", "line", "body"),
    [
        (
            "petstore.yaml",
            "findPetsByTags",
            {"tags": ["a", "b"]},
            "GET /pet/findByTags?tags=a&tags=b",
            None,
        ),
        (
            "petstore.yaml",
            "updateUser",
            {"username": "a", "body_username": "b"},
            "PUT /user/a",
            {"username": "b"},
        ),
        (
            "qdrant.json",
            "count_points",
            {"collection_name": "c", "filter": NESTED},
            "POST /collections/c/points/count",
            {"filter": NESTED},
        ),
        ("openai.yaml", "createChatCompletion", CHAT, "POST /chat/completions", CHAT),
        (
            "openai.yaml",
            "beta_getResponse",
            {"response_id": "r", "stream": False},
            "GET /responses/r?beta=true&stream=false",
            None,
        ),
        ("pokeapi.yaml", "pokemon_retrieve", {"id": "eevee"}, "GET /api/v2/pokemon/eevee/", None),
        (
            "parameter-styles.json",
            "paths_matrix_exploded",
            STYLED,
            "POST /anything/path/matrix/;primitive=a/;array=b;array=c/;name=d",
            None,
        ),
        (
            "go-admin.json",
            "put_api_v1_dept_by_deptId",
            {"deptId": 3, "deptName": "市场部"},
            "PUT /api/v1/dept/3",
            {"deptName": "市场部"},
        ),
    ],
)
async def test_requests(name, tool, arguments, line, body):
    with Service() as service:
        source = openapi(SAMPLES / name, base_url=service.url, include=tool, approval="none")
        made = await Registry([source]).execute(tool, json.dumps(arguments))
    assert made.outcome == "ok", made.result
    sent = [(f"{r.method} {r.target}", json.loads(r.body or "null")) for r in service.requests]
    assert sent == [(line, body)]


@pytest.fixture
async def alertmanager(tmp_path):
    program = shutil.which("prometheus-alertmanager") or pytest.skip("no prometheus-alertmanager")
    (tmp_path / "config.yml").write_text("route: {receiver: none}\nreceivers: [{name: none}]\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--config.file=config.yml", "--storage.path=.", "--cluster.listen-address="]
    command = [program, *options, f"--web.listen-address=127.0.0.1:{port}"]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                await asyncio.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


async def test_a_run_against_a_real_alertmanager(alertmanager):
    silence = {
        "matchers": [{"name": "city", "value": "北京", "isRegex": False}],
        "startsAt": "2020-01-01T00:00:00Z",
        "endsAt": "2999-01-01T00:00:00Z",
        "createdBy": "callsheet",
        "comment": "维护",
    }
    model = Script(
        call("postAlerts", body=[{"labels": {"city": city}} for city in ("北京", "Oslo")]),
        call("getAlerts", filter=['city="北京"'], active=True),
        call("postSilences", **silence),
        lambda request: call("deleteSilence", **json.loads(request.messages[-1].text)),
        call("getSilences"),
        call("getAlerts", filter=["=="]),
        "Done.",
    )
    source = openapi(SAMPLES / "alertmanager.yaml", base_url=alertmanager)
    async with Agent(model, [source]) as agent:
        run, approved = await agent.run("Go"), []
        while run.status == "waiting":
            approved.append(run.pending[0].name)
            run = await agent.resume(run, approve=[run.pending[0].id])
    assert [call.outcome for call in run.calls] == ["ok"] * 5 + ["failed"], run.calls
    assert approved == ["postAlerts", "postSilences", "deleteSilence"]
    assert [alert["labels"] for alert in json.loads(run.calls[1].result)] == [{"city": "北京"}]
    (expired,) = json.loads(run.calls[4].result)
    assert (expired["comment"], expired["status"]["state"]) == ("维护", "expired")
    assert "HTTP 400" in run.calls[5].result
