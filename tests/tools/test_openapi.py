"""From a document to the bytes that a service receives, and back to what the model reads."""

import json
from email import message_from_bytes
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callsheet import Agent, Caller, Image, Registry, ToolError, UsageError, openapi
from callsheet.testing import Script, call
from callsheet.tools.openapi.request import FORM, MULTIPART, Endpoint, Slot
from tests.provider import Raw
from tests.tools.service import HANG_UP, Service

KEY = {"X-Shop": "hunter2/hunter2"}
LIST, OBJECT = ["a b", "c,d"], {"R": 1, "G": True}


def parameter(place, name="v", **more):
    return {"in": place, "name": name, "schema": {}, **more}


def body(schema, media="application/json"):
    return {"required": True, "content": {media: {"schema": schema}}}


def document(method="get", path="/x", top=None, **operation):
    paths = {path: {method: {"operationId": "op", **operation}}}
    return {"openapi": "3.0.3", "paths": paths, **(top or {})}


@pytest.fixture
def service():
    with Service() as server:
        yield server


@pytest.fixture
def load(service, tmp_path):
    def load(document, **options):
        (tmp_path / "api.json").write_text(json.dumps(document))
        return openapi(tmp_path / "api.json", **{"base_url": service.url, **options})

    return load


@pytest.fixture
def run(load):
    async def run(document, arguments=None, **options):
        registry = Registry([load(document, approval="none", **options)])
        return await registry.execute("op", json.dumps(arguments or {}))

    return run


@pytest.mark.parametrize(("method", "shown"), [("patch", {}), ("put", {"replicas": 1})])
async def test_an_approver_sees_no_default_that_a_patch_would_not_set(load, method, shown):
    fields = {"properties": {"name": {}, "replicas": {"type": "integer", "default": 1}}}
    source = load(document(method, requestBody=body(fields)))
    run = await Agent(Script(call("op", name="a")), [source]).run("Go")
    assert run.pending[0].arguments == {"name": "a", **shown}


@pytest.mark.parametrize(
    ("place", "style", "explode", "value", "sent"),
    [
        ("path", "simple", False, "a/b?c#d 北", "/x/a%2Fb%3Fc%23d%20%E5%8C%97"),
        ("path", "simple", False, "%2e%2e", "/x/%252e%252e"),
        ("path", "simple", False, LIST, "/x/a%20b,c%2Cd"),
        ("path", "simple", False, OBJECT, "/x/R,1,G,true"),
        ("path", "simple", True, OBJECT, "/x/R=1,G=true"),
        ("path", "label", False, LIST, "/x/.a%20b,c%2Cd"),
        ("path", "label", True, OBJECT, "/x/.R=1.G=true"),
        ("path", "matrix", False, OBJECT, "/x/;v=R,1,G,true"),
        ("path", "matrix", True, LIST, "/x/;v=a%20b;v=c%2Cd"),
        ("path", "matrix", True, OBJECT, "/x/;R=1;G=true"),
        ("query", "form", True, "a&b=c+", "/x?v=a%26b%3Dc%2B"),
        ("query", "form", True, None, "/x"),
        ("query", "form", True, 5.0, "/x?v=5"),
        ("query", "form", True, LIST, "/x?v=a%20b&v=c%2Cd"),
        ("query", "form", True, OBJECT, "/x?R=1&G=true"),
        ("query", "form", False, LIST, "/x?v=a%20b,c%2Cd"),
        ("query", "spaceDelimited", False, [1, 2], "/x?v=1%202"),
        ("query", "pipeDelimited", False, [1, 2], "/x?v=1%7C2"),
        ("query", "deepObject", True, {"a": {"b": 1}}, "/x?v%5Ba%5D%5Bb%5D=1"),
        ("header", "simple", True, OBJECT, "R=1,G=true"),
        ("cookie", "form", True, "a;b", "v=a%3Bb"),
    ],
)
async def test_parameter_styles(run, service, place, style, explode, value, sent):
    parameters = [parameter(place, style=style, explode=explode)]
    await run(
        document(path="/x/{v}" if place == "path" else "/x", parameters=parameters), {"v": value}
    )
    (request,) = service.requests
    seen = {"header": request.headers["v"], "cookie": request.headers["cookie"]}
    assert seen.get(place, request.target) == sent


@pytest.mark.parametrize(
    "arguments",
    [
        *({"v": v} for v in ("", ".", "..", "../admin", "a\\..", "..;", [], None, "me", "1/keys")),
        {"v": "1", "h": "a\r\nHost: other"},
        {"v": "1", "q": {"_method": "DELETE"}},
        {"v": "1", "Host": "other"},
    ],
)
async def test_no_argument_changes_the_endpoint(run, service, arguments):
    places = {"v": "path", "h": "header", "q": "query", "Host": "header"}
    api = document(path="/x/{v}", parameters=[parameter(p, name) for name, p in places.items()])
    api["paths"] |= {"/x/me": {"get": {}}, "/x/{v}/keys": {"get": {}}}
    assert (await run(api, arguments, include="op")).outcome in ("failed", "invalid")
    assert service.requests == []


@given(st.text() | st.text("./\\%2e?#"))
def test_a_path_value_is_one_segment_or_is_refused(value):
    endpoint = Endpoint("GET", "/a/{v}/b", [])
    endpoint.slots["v"] = Slot("path", "v", "simple")
    try:
        target = endpoint.request({"v": value}, {}, []).target
    except ToolError:
        assert not value or "." in value
    else:
        assert [unquote(step) for step in target.split("/")] == ["", "a", value, "b"]
        assert not set(target) & set("?#\\ ")


async def test_a_name_in_both_path_and_body_is_two_arguments(run, service):
    fields = {"id": {"type": "integer"}, "made": {"readOnly": True}, "n": {"default": 3}}
    schema = {"allOf": [{"properties": fields}, {"required": ["id", "made"]}]}
    api = document("patch", "/x/{id}?beta=true#2", requestBody=body(schema))
    assert (await run(api, {"id": 1, "body_id": 2})).outcome == "ok"
    assert [(r.target, r.body) for r in service.requests] == [("/x/1?beta=true", b'{"id":2}')]


@pytest.mark.parametrize(
    ("media", "schema", "arguments", "sent"),
    [
        ("application/json", {"type": "array"}, {"body": [1]}, b"[1]"),
        ("application/json", {"type": "object"}, {"body": {"a": None}}, b'{"a":null}'),
        ("application/merge-patch+json", {"properties": {"a": {}}}, {}, b"{}"),
        (FORM, {"properties": {"a": {}, "b": {}}}, {"a": "&", "b": [1, 2]}, b"a=%26&b=1&b=2"),
        (FORM, {"type": "object"}, {"body": {"a": 1}}, b"a=1"),
        ("application/xml", {"type": "object"}, {"body": "<a>北</a>"}, "<a>北</a>".encode()),
    ],
)
async def test_bodies(run, service, media, schema, arguments, sent):
    await run(document("post", requestBody=body(schema, media)), arguments)
    assert [(r.headers["content-type"], r.body) for r in service.requests] == [(media, sent)]


async def test_a_file_field_takes_content_and_never_a_path(run, service):
    schema = {"properties": {"file": {"type": "string", "format": "binary"}, "meta": {}}}
    await run(
        document("post", requestBody=body(schema, MULTIPART)), {"file": __file__, "meta": OBJECT}
    )
    (request,) = service.requests
    head = f"Content-Type: {request.headers['content-type']}\n\n".encode()
    parts = message_from_bytes(head + request.body).get_payload()
    sent = [(part.get_filename(), part.get_payload()) for part in parts]
    assert sent == [("file", __file__), (None, '{"R":1,"G":true}')]


@pytest.mark.parametrize(("suffix", "path"), [("", "/v2/x"), ("/v3/", "/v3/x"), ("/", "/x")])
async def test_swagger_2(run, service, suffix, path):
    array = {"type": "array", "items": {"type": "integer"}}
    parameters = [
        {"in": "query", "name": "a", **array},
        {"in": "query", "name": "b", "collectionFormat": "multi", **array},
        {"in": "formData", "name": "c", "collectionFormat": "pipes", "required": True, **array},
    ]
    api = {
        "swagger": "2.0",
        "basePath": "/v2/",
        "paths": document("post", parameters=parameters)["paths"],
    }
    await run(api, dict.fromkeys("abc", (1, 2)), base_url=service.url + suffix)
    assert [(r.target, r.body) for r in service.requests] == [(f"{path}?a=1,2&b=1&b=2", b"c=1%7C2")]


@pytest.mark.parametrize(
    ("tree", "outcome"),
    [
        ({"size": 1, "kids": [{"kids": [{"size": None}]}]}, "ok"),
        ({"kids": [{"kids": [{"size": 0}]}]}, "invalid"),
        ({"kids": [{"colour": "red"}]}, "invalid"),
    ],
)
async def test_a_recursive_schema_is_checked_at_every_depth(run, tree, outcome):
    ref = {"$ref": "#/components/schemas/树"}
    size = {"type": "integer", "nullable": True, "minimum": 0, "exclusiveMinimum": True}
    schema = {"type": "object", "properties": {"size": size, "kids": {"items": ref}}}
    api = document("post", top={"components": {"schemas": {"树": schema}}}, requestBody=body(ref))
    assert (await run(api, tree)).outcome == outcome


@pytest.mark.parametrize("name", ["ctx", "self", "from", "$top", "filter[a]", "a.b", "查询"])
async def test_any_parameter_name_reaches_the_service(load, service, name):
    source = load(document(parameters=[parameter("query", name)]), approval=lambda ctx: False)
    registry = Registry([source])
    (declared,) = (await registry.declared()).tools[0].parameters["properties"]
    await registry.execute("op", json.dumps({declared: 1}))
    assert [unquote(request.target) for request in service.requests] == [f"/x?{name}=1"]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "enum": [1, True]}, "true", "2"),
        ({"type": "integer", "enum": ["1", "2"]}, 1, "x"),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"type": "long", "maximum": "9"}, 9, 10),
        ({"type": "string", "pattern": "[", "minLength": 2}, "ab", "a"),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, 1, "x"),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"a": 1}, {"a": 1, "b": 1}),
    ],
)
async def test_schemas_as_generators_write_them(run, schema, good, bad):
    api = document("post", requestBody=body({"properties": {"v": schema}}))
    assert [(await run(api, {"v": v})).outcome for v in (good, bad)] == ["ok", "invalid"]


async def test_a_bad_operation_is_named_and_the_rest_load(load, service, caplog):
    api = document()
    api["paths"] |= {
        "/far": {"post": {"requestBody": body({"$ref": f"{service.url}/a.json"})}},
        "/lost": {"get": {"parameters": [{"$ref": "#/nothing"}]}},
        "/loop": {"$ref": "#/paths/~1loop"},
        "/odd": {"get": {"parameters": [7]}},
        "/where": {"get": {"parameters": [parameter("url")]}},
        "/twin/{id}": {"get": {"operationId": "op"}},
    }
    source = load(api, prefix="shop")
    assert [tool.name for tool in await source.open()] == ["shop_op", "shop_get_twin_by_id"]
    reasons = {
        "post_far": "outside",
        "get_lost": "no schema",
        "/loop": "circle",
        "get_odd": "format",
    }
    reasons["get_where"] = "no place"
    assert all(word in dict(source.skipped)[name] for name, word in reasons.items())
    assert "skipped 'post_far'" in caplog.text
    assert service.requests == []


async def test_include_takes_names_and_patterns(load):
    api = {"openapi": "3.1.0", "paths": {p: {"get": {}, "put": {}} for p in ("/a", "/b")}}
    tools = await load(api, include=["put_a", "GET /*"]).open()
    assert [tool.name for tool in tools] == ["get_a", "put_a", "get_b"]
    with pytest.raises(UsageError, match="matches no tool"):
        await load(api, include=["put_a", "post*"]).open()


@pytest.mark.parametrize(
    ("method", "options", "status"),
    [
        ("get", {}, "done"),
        ("head", {}, "done"),
        ("delete", {}, "waiting"),
        ("get", {"approval": "all"}, "waiting"),
        ("post", {"approval": False}, "done"),
        (
            "post",
            {"approval": lambda name, arguments: (name, arguments) == ("op", {"v": 1})},
            "waiting",
        ),
        ("post", {"approval": lambda ctx, read_only: read_only or not ctx.run_id}, "done"),
    ],
)
async def test_approval(load, service, method, options, status):
    source = load(document(method, parameters=[parameter("query")]), **options)
    async with Agent(Script(call("op", v=1), "Done."), [source]) as agent:
        run = await agent.run("Go")
        assert (run.status, len(service.requests)) == (status, status == "done")
        if status == "waiting":
            await agent.resume(run, approve=[run.pending[0].id])
    assert [request.target for request in service.requests] == ["/x?v=1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"approval": "write"}, "approval must be"),
        ({"approval": lambda cents: True}, "any of ctx, name"),
        ({"headers": {"X-Key": None}}, "X-Key must be"),
        ({"headers": {"X-Key": "a\nb"}}, "X-Key must be"),
        ({"base_url": "localhost:80"}, "must be an address"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, message):
    with pytest.raises(UsageError, match=message):
        openapi("api.json", **options)


@pytest.mark.parametrize(
    ("method", "reply", "outcome", "text"),
    [
        ("get", Raw(b'{"a": "\\u5317", "n": 1.10}'), "ok", '{"a":"北","n":1.10}'),
        (
            "get",
            Raw("北".encode("gbk"), 200, {"Content-Type": "text/plain; charset=gbk"}),
            "ok",
            "北",
        ),
        ("get", Raw(b"\0\1"), "ok", 'is in "x"'),
        ("get", Raw(b"down", 503), "failed", "down"),
        ("get", Raw(b"x" * 17 * 2**20), "failed", "over 16 MB"),
        ("get", Raw(b"[1", drop=True), "failed", "broke off"),
        ("put", Raw(b"done", 200, {"Content-Type": "text/plain; charset=hex"}), "ok", "done"),
        ("delete", Raw(b"", 204), "ok", "HTTP 204"),
        ("post", Raw(b"[1", 201, drop=True), "ok", "broke off"),
        ("post", Raw(b"", 303, {"Location": "/y"}), "ok", "/y"),
        ("post", Raw(b"", 307, {"Location": "/y"}), "failed", "not followed"),
        ("post", Raw({"why": "too late"}, 422), "failed", "too late"),
        ("post", Raw(b"", 302, {"Location": "/y"}), "unknown", ""),
        ("post", Raw(b"", 500), "unknown", ""),
        *((method, HANG_UP, "unknown", "") for method in ("post", "put", "delete")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_each_response_means(run, service, method, reply, outcome, text):
    service.replies.append(reply)
    made = await run(document(method))
    assert (made.outcome, text in made.result, len(service.requests)) == (outcome, True, 1), made


async def test_an_image_is_shown_to_the_model(load, service):
    service.replies.append(Raw(b"png", headers={"Content-Type": "image/png"}))
    model = Script(call("op"), "Done.")
    await Agent(model, [load(document())]).run("Go")
    assert model.requests[1].messages[-1].images == (Image.from_bytes(b"png"),)


async def test_a_write_that_could_not_be_sent_has_failed(run):
    with Service() as closed:
        pass
    for base_url in (closed.url, None):
        made = await run(document("post"), base_url=base_url)
        assert (made.outcome, "Nothing was sent" in made.result) == ("failed", True)


@pytest.mark.parametrize("status", [200, 401])
async def test_credentials_are_sent_but_never_shown(load, service, status):
    schemes = {"k": {"type": "apiKey", "in": "query", "name": "appid"}}
    parameters = [parameter("header", "x-shop"), parameter("header", "Authorization")]
    parameters.append(parameter("query", "appid", required=True))
    api = document(top={"components": {"securitySchemes": schemes}}, parameters=parameters)
    service.answer = lambda request: Raw([request.target, dict(request.headers)], status)
    model = Script(call("op"), "Done.")
    await Agent(model, [load(api, headers={**KEY, "appid": "open sesame"})]).run("Go")
    (request,) = service.requests
    assert (request.target, request.headers["x-shop"]) == ("/x?appid=open%20sesame", KEY["X-Shop"])
    assert model.requests[0].tools.tools[0].parameters["properties"] == {}
    assert "[hidden]" in repr(model.requests)
    assert not any(secret in repr(model.requests) for secret in ("hunter2", "sesame"))


async def test_callers_share_a_connection_but_no_credentials_or_cookies(load, service):
    service.replies.append(Raw({}, headers={"Set-Cookie": "user=ann"}))
    source = load(document(), headers=lambda ctx: {"X-Key": ctx.caller.id}, scope="shop")
    registry = Registry([source])
    for caller in (Caller("ann", ["shop"]), Caller("bo", ["shop"]), Caller("cy")):
        await registry.execute("op", "{}", caller=caller)
    sent = [(r.headers["x-key"], r.headers["cookie"]) for r in service.requests]
    assert sent == [("ann", None), ("bo", None)]
    assert len({request.port for request in service.requests}) == 1


async def test_a_redirect_is_followed_only_within_the_service(run, service):
    with Service() as other:
        service.replies += [Raw(b"", 302, {"Location": to}) for to in ("/y", other.url)]
        made = await run(document(), headers=KEY)
    assert [request.target for request in service.requests] == ["/x", "/y"]
    assert (made.outcome, other.requests) == ("failed", [])


async def test_a_document_behind_the_services_own_login(service):
    service.replies += [Raw(b"", 401), Raw(document(top={"servers": [{"url": "v1"}]}))]
    source = openapi(f"{service.url}/docs/api.json", headers=KEY)
    await Registry([source]).execute("op", "{}")
    assert source.base_url == f"{service.url}/docs/v1"
    assert [bool(request.headers["x-shop"]) for request in service.requests] == [False, True, True]


async def test_a_fetched_document_does_not_choose_who_gets_credentials(service):
    with Service(lambda _: Raw(document(top={"servers": [{"url": service.url}]}))) as shelf:
        with pytest.raises(UsageError, match=f"another host, {service.url}"):
            await openapi(shelf.url, headers=KEY).open()
        shelf.replies.append(Raw(b"", 401))
        with pytest.raises(UsageError, match="HTTP 401"):
            await openapi(shelf.url, base_url=service.url, headers=KEY).open()
    assert not any(request.headers["x-shop"] for request in shelf.requests)


async def test_nor_does_one_operation(load, run, service):
    with Service() as other:
        api = document(top={"servers": [{"url": service.url}]}, servers=[{"url": other.url}])
        source = load(api, base_url=None, headers=KEY)
        assert await source.open() == []
        assert "would take your headers" in dict(source.skipped)["op"]
        await run(api, headers=KEY)
        await run(api, base_url=None)
    assert [request.headers["x-shop"] for request in other.requests] == [None]
    assert len(service.requests) == 1


async def test_a_tools_address_is_where_its_calls_go(load):
    top = {"servers": [{"url": "http://127.0.0.1:1/v1"}]}
    (one,) = await load(document("post", top=top), base_url=None, repeatable="POST /*").open()
    assert (one.address, one.repeatable) == ("http://127.0.0.1:1/v1", True)
