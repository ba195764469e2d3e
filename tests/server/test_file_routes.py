"""Files through the native API, /v1 and MCP, on an app that is served in this process."""

import httpx2
import pytest

from callsheet import Agent, Caller, Context, File, create_app, tool
from callsheet.server import bodies
from callsheet.server.problems import Problem
from callsheet.testing import Script, call

PDF = File.from_bytes(b"%PDF-1.7" + bytes(range(256)), name="报告.pdf")
PAGE = File.from_bytes(b"<script>alert(1)</script>", name='a".html')
UPLOAD = {"name": PDF.name, "data": PDF.base64}
CALLERS = {
    "ann": Caller("ann", tenant="a"),
    "bob": Caller("bob", tenant="a"),
    "namesake": Caller("ann", ["*"], tenant="b"),
}


@tool(read_only=True)
def fetch(ctx: Context) -> list[File]:
    return [PAGE, PDF]


@pytest.fixture
def model():
    return Script()


@pytest.fixture
async def client(model):
    async with Agent(model, [fetch], journal=":memory:") as agent:
        app = create_app(agent, lambda request: CALLERS[request.headers["who"]], body_bytes=50_000)
        options = {"base_url": "http://test", "headers": {"who": "ann"}}
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), **options) as client:
            yield client


async def test_a_file_is_downloaded_by_its_owner_alone_and_never_as_a_page(client, model):
    model.replies += [call("fetch"), "Here.", "Hello."]
    run = (await client.post("/api/agent", json={"question": "Go.", "files": [UPLOAD]})).json()
    assert model.requests[0].messages[0].files == (PDF,)
    assert run["files"] == [PAGE.as_dict(), PDF.as_dict()]
    assert PDF.base64 not in (await client.get(f"/api/runs/{run['id']}")).text
    assert PDF.base64 in (await client.get(f"/api/runs/{run['id']}/export")).text

    address = f"/api/runs/{run['id']}/files/{PAGE.digest}"
    saved = await client.get(address)
    assert (saved.content, saved.headers["content-type"]) == (PAGE.data, "application/octet-stream")
    assert saved.headers["content-disposition"].startswith('attachment; filename="a_.html"')
    assert saved.headers["x-content-type-options"] == "nosniff"
    for who in ("bob", "namesake"):
        assert (await client.get(address, headers={"who": who})).status_code == 404
    own = await client.post("/api/agent", json={"question": "Hi."}, headers={"who": "bob"})
    by_digest = f"/api/runs/{own.json()['id']}/files/{PAGE.digest}"
    assert (await client.get(by_digest, headers={"who": "bob"})).status_code == 404
    await client.delete(f"/api/runs/{run['id']}")
    assert (await client.get(address)).status_code == 404


@pytest.mark.parametrize(
    ("file", "status", "words"),
    [
        ({"name": "a.pdf", "data": "%PDF"}, 400, "is not base64"),
        ({"name": "a.pdf", "data": "文件"}, 400, "is not base64"),
        ({"name": "a.pdf", "data": "", "media_type": "pdf"}, 400, "not a media type"),
        ({"name": "a.pdf", "data": "A" * 60_000}, 413, "larger than 50,000"),
    ],
)
async def test_a_bad_upload_is_refused_with_its_cause(client, file, status, words):
    answer = await client.post("/api/agent", json={"question": "Go.", "files": [file]})
    assert answer.status_code == status and words in answer.json()["error"]["message"]


async def test_a_chat_clients_history_is_known_by_its_file(client, model):
    async def last_run(file, *more):
        part = {"type": "file", "file": {"filename": file.name, "file_data": file.data_url}}
        asked = {"role": "user", "content": [{"type": "text", "text": "Read it."}, part]}
        await client.post("/v1/chat/completions", json={"messages": [asked, *more]})
        [line, *_] = (await client.get("/api/runs")).json()["runs"]
        return (await client.get(f"/api/runs/{line['id']}")).json()

    model.replies += ["Read."] * 3
    more = {"role": "assistant", "content": "Read."}, {"role": "user", "content": "And?"}
    first = await last_run(PDF)
    assert (await last_run(PDF, *more))["parent"] == first["id"]
    assert model.requests[1].messages[0].files == (PDF,)
    assert (await last_run(File.from_bytes(b"%PDF-", name=PDF.name), *more))["parent"] is None


async def test_a_file_id_is_refused(client):
    asked = {"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]}
    answer = await client.post("/v1/chat/completions", json={"messages": [asked]})
    assert answer.status_code == 400 and "needs file_data" in answer.text


async def test_an_mcp_client_gets_embedded_resources(client):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "fetch"}}
    accept = {"Accept": "application/json, text/event-stream"}
    answer = await client.post("/mcp", json=body, headers=accept)
    assert f'"blob":"{PDF.base64}"' in answer.text and '"mimeType":"text/html"' in answer.text


@pytest.mark.parametrize(
    "value", ["1.50", "1e999", "NaN", '"\\ud83d"', '{"a":1,"a":2}', "[" * 300 + "]" * 300, "9" * 40]
)
@pytest.mark.parametrize("exact", [False, True])
def test_a_large_body_is_read_as_a_small_one_is(value, exact):
    def read(padding):
        try:
            return repr(bodies.parse(f"[{value}]{' ' * padding}".encode(), exact))
        except Problem as problem:
            return str(problem)

    assert read(bodies.LARGE) == read(0)
