"""Bedrock, Vertex and Azure. Every request and every token comes from a stand-in on loopback."""

# ruff: noqa: E501  (The tables have one case on each line.)

import asyncio
import base64
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest

from callsheet import Agent, Model, ModelError, RunFailed, UsageError, extras
from callsheet.models import credentials
from callsheet.models.access import Access, Credential
from callsheet.models.credentials import Renewing
from callsheet.models.protocols import protocol_named
from tests.models.wires import AnthropicWire, GeminiWire, ResponsesWire, Turn, dumps
from tests.provider import Raw, fails, says

CLAUDE, GEMINI, RESPONSES = AnthropicWire(), GeminiWire(), ResponsesWire()
HELLO = Turn("Hello")


def whole(wire, turn=HELLO):
    return Raw(dumps(wire.whole(turn)).encode())


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch, tmp_path):
    """Hide the credentials of whoever runs the tests. conftest.py turns the metadata hosts off."""
    guards = ("AWS_EC2_METADATA_DISABLED", "AZURE_TOKEN_CREDENTIALS")
    for name in list(os.environ):
        clouds = ("AWS_", "GOOGLE_", "GCLOUD_", "CLOUD_ML_", "AZURE_", "ANTHROPIC_", "OPENAI_")
        if name.startswith(clouds) and name not in guards:
            monkeypatch.delenv(name)
    for name in (
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
        "BOTO_CONFIG",
        "CLOUDSDK_CONFIG",
    ):
        monkeypatch.setenv(name, str(tmp_path / name))


@pytest.fixture
def root(provider):
    return provider.url.removesuffix("/v1")


def access(name, **options):
    """A model's address and headers, without any request."""
    model = Model(name, **options)
    protocol = protocol_named(model._target.vendor.protocol)
    return Access(protocol, model._target, model._base_url, model._api_key, {})


RUNTIME = "https://bedrock-runtime.eu-west-1.amazonaws.com"
MANTLE = "https://bedrock-mantle.us-east-1.api.aws"
IN_PROJECT = "projects/p/locations"


@pytest.mark.parametrize(
    ("name", "base", "location", "url", "header"),
    [
        ("bedrock:eu.anthropic.claude-sonnet-5", None, "", f"{RUNTIME}/anthropic/v1/messages", "X-Api-Key"),
        ("bedrock:openai.gpt-6-sol", None, "", f"{RUNTIME}/openai/v1/responses", "Authorization"),
        ("bedrock:openai.gpt-oss-20b-1:0", None, "", f"{RUNTIME}/openai/v1/chat/completions", "Authorization"),
        ("bedrock-claude:arn:aws:x/y", f"{MANTLE}/openai/v1", "", f"{MANTLE}/anthropic/v1/messages", "Authorization"),
        ("bedrock:qwen.qwen3", f"{MANTLE}/v1", "", f"{MANTLE}/v1/chat/completions", "Authorization"),
        ("vertex:gemini-3-flash", None, "", f"https://aiplatform.googleapis.com/v1beta1/{IN_PROJECT}/global/publishers/google/models/gemini-3-flash:generateContent", "Authorization"),
        ("vertex:claude-opus-4-5@20251101", None, "eu", f"https://aiplatform.eu.rep.googleapis.com/v1/{IN_PROJECT}/eu/publishers/anthropic/models/claude-opus-4-5@20251101:rawPredict", "Authorization"),
        ("vertex:claude-x", None, "us-east5", f"https://us-east5-aiplatform.googleapis.com/v1/{IN_PROJECT}/us-east5/publishers/anthropic/models/claude-x:rawPredict", "Authorization"),
        ("vertex:g", "https://asia-east1-aiplatform.googleapis.com", "eu", f"https://asia-east1-aiplatform.googleapis.com/v1beta1/{IN_PROJECT}/asia-east1/publishers/google/models/g:generateContent", "Authorization"),
        ("azure:d", "https://r.openai.azure.com", "", "https://r.openai.azure.com/openai/v1/responses", "Api-Key"),
        ("azure-claude:d", "https://r.services.ai.azure.com", "", "https://r.services.ai.azure.com/anthropic/v1/messages", "X-Api-Key"),
    ],
)  # fmt: skip
def test_addresses(monkeypatch, name, base, location, url, header):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
    ticket = access(name, base_url=base, api_key="the-key").ticket
    assert str(ticket.urls[0]) == url
    assert [name for name, value in ticket.headers.items() if "the-key" in value] == [header]


@pytest.mark.parametrize(
    ("base", "sent"),
    [
        ("https://r.openai.azure.com", True),
        ("http://r.openai.azure.com", False),
        ("https://r.openai.azure.com.test", False),
    ],
)
def test_a_key_from_the_environment_goes_only_to_the_clouds_own_hosts(monkeypatch, base, sent):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "the-key")
    assert ("Api-Key" in access("azure:d", base_url=base).ticket.headers) == sent


@pytest.mark.parametrize("name", ["bedrock:m", "vertex:m", "azure:m"])
async def test_no_login_goes_to_another_address(provider, root, monkeypatch, name):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    provider.script(fails(401))
    with pytest.raises(ModelError, match="No key was sent"):
        await Model(name, base_url=root).ask("Hi")
    assert "authorization" not in provider.headers[0]


@pytest.mark.parametrize(
    ("name", "variables", "words"),
    [
        ("bedrock:m", {}, "Set AWS_REGION"),
        ("bedrock:m", {"AWS_REGION": "a.test/"}, "AWS_REGION must be a region"),
        ("bedrock:m", {"AWS_PROFILE": "absent"}, "absent"),
        ("vertex:m", {}, "Set GOOGLE_CLOUD_PROJECT"),
        ("azure-claude:m", {}, "ANTHROPIC_FOUNDRY_BASE_URL"),
    ],
)
def test_a_missing_setting_is_named(monkeypatch, name, variables, words):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    with pytest.raises(UsageError, match=words):
        Model(name, api_key="k").check()


@pytest.mark.parametrize(
    ("cloud", "variable", "words"),
    [
        ("bedrock", "AWS_BEDROCK_BASE_URL", "AWS_PROFILE"),
        ("vertex", "GOOGLE_VERTEX_BASE_URL", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("azure", "AZURE_OPENAI_BASE_URL", "az login"),
    ],
)
async def test_a_missing_credential_says_what_to_set(provider, monkeypatch, cloud, variable, words):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv(variable, provider.url)
    with pytest.raises(ModelError, match=words) as caught:
        await Model(f"{cloud}:m").ask("Hi")
    assert (caught.value.kind, caught.value.retries, provider.requests) == ("auth", (), [])
    monkeypatch.setitem(extras._MODULES, cloud, ("absent.library",))
    with pytest.raises(ModelError, match=rf"pip install \"\.\[{cloud}\]\""):
        Model(f"{cloud}:m").check()


# Each official SDK is given the same conversation, in its own terms.
CACHED = {"cache_control": {"type": "ephemeral"}}
CLAUDE_HI = {
    "max_tokens": 16384,
    "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"} | CACHED]}],
}
RESPONSES_HI = {"input": [{"role": "user", "content": "Hi"}], "store": False}


def mantle_claude(root, model):
    from anthropic import AnthropicBedrockMantle

    client = AnthropicBedrockMantle(
        api_key="tok", base_url=f"{root}/anthropic", aws_region="us-east-1"
    )
    client.messages.create(model=model, **CLAUDE_HI)


def bedrock_client(root):
    from openai import OpenAI
    from openai.providers import bedrock

    return OpenAI(provider=bedrock(base_url=f"{root}/openai/v1", api_key="tok"))


def bedrock_responses(root, model):
    bedrock_client(root).responses.create(
        model=model, include=["reasoning.encrypted_content"], **RESPONSES_HI
    )


def bedrock_chat(root, model):
    bedrock_client(root).chat.completions.create(model=model, messages=RESPONSES_HI["input"])


def vertex_claude(root, model):
    from anthropic import AnthropicVertex

    client = AnthropicVertex(
        region="global", project_id="p", access_token="tok", base_url=f"{root}/v1"
    )
    client.messages.create(model=model, **CLAUDE_HI)


def vertex_gemini(root, model):
    from google import genai
    from google.oauth2.credentials import Credentials

    place = {"project": "p", "location": "global", "http_options": {"base_url": root}}
    with genai.Client(vertexai=True, credentials=Credentials("tok"), **place) as client:
        client.models.generate_content(model=model, contents="Hi")


def azure_entra(root, model):
    from openai import OpenAI

    client = OpenAI(base_url=f"{root}/openai/v1", api_key=lambda: "tok")
    client.responses.create(model=model, **RESPONSES_HI)


def foundry_entra(root, model):
    from anthropic import AnthropicFoundry

    client = AnthropicFoundry(base_url=f"{root}/anthropic", azure_ad_token_provider=lambda: "tok")
    client.messages.create(model=model, **CLAUDE_HI)


@pytest.mark.parametrize(
    ("name", "sdk", "reply"),
    [
        ("bedrock:anthropic.claude-sonnet-5", mantle_claude, whole(CLAUDE)),
        ("bedrock:us.openai.gpt-6-sol", bedrock_responses, whole(RESPONSES)),
        ("bedrock:zai.glm-4.7", bedrock_chat, says("Hello")),
        ("vertex:claude-opus-4-5@20251101", vertex_claude, whole(CLAUDE)),
        ("vertex:gemini-3-flash", vertex_gemini, whole(GEMINI)),
        ("azure:mine", azure_entra, whole(RESPONSES)),
        ("azure-claude:mine", foundry_entra, whole(CLAUDE)),
    ],
)
async def test_the_official_sdk_sends_the_same(provider, root, monkeypatch, name, sdk, reply):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    provider.default = reply
    sdk(root, name.partition(":")[2])
    assert (await Model(name, base_url=root, api_key=lambda: "tok").ask("Hi")).text == "Hello"
    assert provider.paths[1] == provider.paths[0]
    assert provider.requests[1] == provider.requests[0]
    for headers in provider.headers:
        assert {n: v for n, v in headers.items() if v.endswith("tok")} == {
            "authorization": "Bearer tok"
        }


def add(a: int) -> int:
    return a + 1


async def test_vertex_gets_no_call_ids_and_claude_none_of_geminis_state(
    provider, root, monkeypatch
):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    turn = Turn("Adding.", (("c1", "add", '{"a": 1}'),), thinks=True)
    provider.script(whole(GEMINI, turn), fails(400), whole(CLAUDE))
    given = {"base_url": root, "api_key": "tok"}
    claude = Model("vertex:claude-sonnet-5", temperature=0, **given)
    run = await Agent(Model("vertex:gemini-3-flash", fallback=claude, **given), [add]).run("Add")
    assert list(run.usage_by_model) == ["vertex:gemini-3-flash", "vertex:claude-sonnet-5"]
    to_gemini, to_claude = map(json.dumps, provider.requests[1:])
    assert '"id"' not in to_gemini and "thoughtSignature" in to_gemini
    assert "thoughtSignature" not in to_claude and "tool_result" in to_claude
    assert provider.requests[2]["anthropic_version"] == "vertex-2023-10-16"


async def test_bedrock_is_asked_again_without_what_it_refuses(provider, root):
    from callsheet import tool

    refusals = ["tools.0.custom.strict", "output_config.format"]
    provider.script(*(fails(400, f"{field}: Extra inputs are not permitted") for field in refusals))
    provider.script(whole(CLAUDE, Turn('{"value": 3}')))
    model = Model("bedrock:anthropic.claude-sonnet-5", base_url=root, api_key="k")
    assert (await Agent(model, [tool(add, strict=True)]).run("Add", output=int)).answer == 3
    assert "strict" not in provider.requests[2]["tools"][0]
    assert "output_config" not in provider.requests[2]


def signed_url(header):
    return base64.b64decode(header.removeprefix("Bearer bedrock-api-key-")).decode()


async def test_bedrock_signs_a_key_with_a_profile(provider, root, monkeypatch, tmp_path):
    (tmp_path / "AWS_CONFIG_FILE").write_text("[profile shop]\nregion = eu-west-3\n")
    keys = "[shop]\naws_access_key_id = AKIDSHOP\naws_secret_access_key = secret\n"
    (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text(keys)
    monkeypatch.setenv("AWS_PROFILE", "shop")
    monkeypatch.setenv("AWS_BEDROCK_BASE_URL", root)
    provider.script(says("Hello"), fails(403, "Not authorized"), says("Hello"))
    model = Model("bedrock:zai.glm-4.7")
    await model.ask("Hi")
    url = signed_url(provider.headers[0]["authorization"])
    assert "AKIDSHOP" in url and "eu-west-3%2Fbedrock" in url
    with pytest.raises(ModelError, match="bedrock:InvokeModel"):
        await model.ask("Hi")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "the-key")
    await Model("bedrock:zai.glm-4.7").ask("Hi")
    assert provider.headers[2]["authorization"] == "Bearer the-key"


@pytest.mark.parametrize(("life", "keys"), [(3600, 1), (60, 2)])
async def test_a_bedrock_key_ends_with_its_credentials(
    provider, root, monkeypatch, tmp_path, life, keys
):
    (tmp_path / "issue.py").write_text(
        "import datetime as d, json, uuid\n"
        f"end = (d.datetime.now(d.UTC) + d.timedelta(seconds={life})).isoformat()\n"
        "print(json.dumps({'Version': 1, 'AccessKeyId': 'A', 'SecretAccessKey': 's',\n"
        "    'SessionToken': uuid.uuid4().hex, 'Expiration': end}))"
    )
    process = f"credential_process = {sys.executable} {tmp_path / 'issue.py'}"
    (tmp_path / "AWS_CONFIG_FILE").write_text(f"[default]\nregion = us-east-1\n{process}\n")
    monkeypatch.setenv("AWS_BEDROCK_BASE_URL", root)
    provider.default = says("Hello")
    model = Model("bedrock:m")
    await model.ask("Hi")
    await model.ask("Hi")
    assert len({headers["authorization"] for headers in provider.headers}) == keys


class TokenServer(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.server.asked.append(form["assertion"][0])
        token = {"access_token": f"google-token-{len(self.server.asked)}", "expires_in": 3600}
        body = json.dumps(self.server.refusal or token).encode()
        self.send_response(400 if self.server.refusal else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def google(monkeypatch, tmp_path, root):
    """A service account's file, and the server that gives it tokens."""
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    server = ThreadingHTTPServer(("127.0.0.1", 0), TokenServer)
    server.asked, server.refusal = [], None
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "shop", "client_email": "a@shop.test"}
    account |= {"private_key": key.decode(), "token_uri": f"http://127.0.0.1:{server.server_port}"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", root)
    yield server
    server.shutdown()
    server.server_close()


async def test_vertex_logs_in_once_for_all_runs(provider, google, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "payer")
    provider.default = whole(GEMINI)
    agent = Agent("vertex:gemini-3-flash")
    runs = await asyncio.gather(*(agent.run("Hi") for _ in range(20)))
    assert {run.answer for run in runs} == {"Hello"} and len(google.asked) == 1
    assert provider.paths[0].startswith("/v1beta1/projects/shop/locations/global/")
    assert provider.headers[0]["authorization"] == "Bearer google-token-1"
    assert provider.headers[0]["x-goog-user-project"] == "payer"


async def test_a_revoked_token_is_replaced_once_and_never_shown(provider, google, monkeypatch):
    monkeypatch.setattr(credentials, "PAUSE_SECONDS", 0)
    provider.script(fails(401), whole(GEMINI), fails(401), fails(401, "google-token-3 is bad"))
    model = Model("vertex:gemini-3-flash")
    assert (await model.ask("Hi")).text == "Hello"
    with pytest.raises(ModelError, match=r"\[hidden\] is bad.*Vertex AI User"):
        await model.ask("Hi")
    assert [headers["authorization"][-1] for headers in provider.headers] == list("1223")


async def test_a_refused_login_gives_its_cause_and_falls_back(provider, google):
    google.refusal = {"error": "invalid_grant", "error_description": "Account not found"}
    with pytest.raises(ModelError, match=r"GOOGLE_APPLICATION_CREDENTIALS.*Account not found"):
        await Model("vertex:m").ask("Hi")
    provider.script(says("Hello"))
    assert (await Model("vertex:m", fallback=provider.model()).ask("Hi")).text == "Hello"


async def test_azure_logs_in_with_entra(provider, root, monkeypatch, tmp_path):
    az = tmp_path / "az"
    token = {"accessToken": "entra-token", "expires_on": int(time.time()) + 3600}
    az.write_text(f"#!/bin/sh\necho \"$@\" >> {tmp_path}/asked\necho '{json.dumps(token)}'\n")
    az.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")
    monkeypatch.setenv("AZURE_OPENAI_BASE_URL", root)
    provider.default = whole(RESPONSES)
    model = Model("azure:mine")
    await asyncio.gather(model.ask("Hi"), model.ask("Hi"))
    assert provider.headers[1]["authorization"] == "Bearer entra-token"
    assert "api-key" not in provider.headers[1]
    [asked] = (tmp_path / "asked").read_text().splitlines()
    assert "https://cognitiveservices.azure.com" in asked


async def test_a_token_is_renewed_before_its_end_while_requests_go_on(monkeypatch):
    now, gate, fetched = [0.0], threading.Semaphore(1), []
    monkeypatch.setattr(credentials.time, "time", lambda: now[0])

    def fetch():
        assert gate.acquire(timeout=10)
        fetched.append(threading.current_thread())
        return Credential(str(len(fetched)), now[0] + 3600)

    login = Renewing(fetch)
    assert (await login.current()).token == "1"
    now[0] = 3400
    assert [(await login.current()).token for _ in range(5)] == ["1"] * 5
    now[0] = 3590
    leaver, stayer = (asyncio.create_task(login.current()) for _ in range(2))
    await asyncio.sleep(0)
    leaver.cancel()
    gate.release()
    assert (await stayer).token == "2"
    assert len(fetched) == 2 and threading.current_thread() not in fetched


@pytest.mark.parametrize("awaits", [False, True])
async def test_a_key_function_is_asked_for_each_attempt(provider, awaits):
    threads = []

    def key():
        threads.append(threading.current_thread())
        return f"secret-{len(threads)}\n"

    async def async_key():
        return key()

    provider.script(fails(503), fails(401, "secret-2 is wrong"))
    model = provider.model(api_key=async_key if awaits else key)
    model.backoff = 0
    with pytest.raises(ModelError, match=r"\[hidden\] is wrong"):
        await model.ask("Hi")
    assert [h["authorization"] for h in provider.headers] == ["Bearer secret-1", "Bearer secret-2"]
    assert (threading.current_thread() in threads) == awaits


@pytest.mark.parametrize(
    ("key", "words"),
    [
        (lambda: None, "gave NoneType"),
        (lambda: " ", "gave empty text"),
        (lambda: "a\r\nX: b", "a character that no key has"),
        (lambda: {}["vault"], "raised KeyError: 'vault'"),
        (sys.exit, "SystemExit"),
    ],
)
async def test_a_bad_key_function_fails_the_run_and_sends_nothing(provider, key, words):
    with pytest.raises(RunFailed, match=words) as caught:
        await Agent(provider.model(api_key=key)).run("Hi")
    assert caught.value.kind == "auth" and not provider.requests


async def test_a_key_function_that_hangs_is_given_up(provider, monkeypatch):
    monkeypatch.setattr("callsheet.models.access.FETCH_SECONDS", 0.05)
    over = threading.Event()
    with pytest.raises(ModelError, match="No credential"):
        await provider.model(api_key=over.wait, retries=0).ask("Hi")
    over.set()
