"""Documents as real generators write them: inheritance, discriminators and bad habits."""

import json

import pytest

from callsheet import Registry, UsageError, mcp, openapi
from tests.provider import Raw
from tests.tools.test_openapi import body, document, load, parameter, run, service  # noqa: F401

# ruff: noqa: F811
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def thing(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def posting(schema, **schemas):
    if isinstance(schemas.get("Pet", {}).get("discriminator"), str):
        whole = {"in": "body", "name": "pet", "required": True, "schema": schema}
        paths = document("post", parameters=[whole])["paths"]
        text = json.dumps({"swagger": "2.0", "paths": paths, "definitions": schemas})
        return json.loads(text.replace("#/components/schemas", "#/definitions"))
    return document("post", top={"components": {"schemas": schemas}}, requestBody=body(schema))


def pets(closed=False, **parent):
    more = {"additionalProperties": False} if closed else {}
    base = thing(["id", "kind"], id={**NUMBER, "readOnly": True}, kind=TEXT, friend=ref("Pet"))
    return {
        "Pet": base | more | parent,
        "Cat": {"allOf": [ref("Pet"), thing(["lives", "id"], lives=NUMBER) | more]},
        "Dog": {"allOf": [ref("Pet")], **thing(["bark"], bark=TEXT), **more},
        "Fish": {"allOf": [ref("Pet")]},
    }


MAPPED = {"propertyName": "kind", "mapping": {"cat": ref("Cat")["$ref"], "dog": "Dog"}}
LISTED = [ref("Cat"), ref("Dog"), ref("Fish")]
FAMILIES = {
    "plain": pets(discriminator={"propertyName": "kind"}),
    "swagger": pets(discriminator="kind"),
    "mapped": pets(discriminator=MAPPED),
    "springdoc": pets(discriminator={"propertyName": "kind"}, oneOf=LISTED),
    "listed only": pets(oneOf=LISTED),
    "swashbuckle": pets(closed=True, discriminator=MAPPED, oneOf=LISTED),
}
CAT, DOG = {"kind": "cat", "lives": 9}, {"kind": "dog", "bark": "loud"}


@pytest.mark.parametrize("family", FAMILIES)
async def test_a_parent_stands_for_any_of_its_children(run, service, family):
    api = posting(ref("Pet"), **FAMILIES[family])
    good = [CAT, DOG | {"friend": CAT}]
    for pet in good:
        made = await run(api, {"body": pet})
        assert made.outcome == "ok", made.result
    # Without a mapping, nothing says that a "cat" is not a Fish.
    wrong = [CAT | {"lives": "many"}] if family in ("mapped", "swashbuckle") else []
    for pet in ({"lives": 9}, CAT | {"wings": 2}, *wrong):
        assert (await run(api, {"body": pet})).outcome == "invalid", pet
    assert [json.loads(request.body) for request in service.requests] == good


@pytest.mark.parametrize("family", FAMILIES)
async def test_a_child_has_its_own_and_its_parents_fields(run, family):
    schemas = FAMILIES[family]
    assert (await run(posting(ref("Cat"), **schemas), CAT)).outcome == "ok"
    api = posting(thing(cats={"type": "array", "items": ref("Cat")}), **schemas)
    outcomes = [(await run(api, {"cats": [pet]})).outcome for pet in (CAT, DOG, CAT | {"id": 1})]
    assert outcomes == ["ok", "invalid", "invalid"]


@pytest.mark.parametrize(
    ("union", "good", "bad"),
    [
        ({"oneOf": [ref("Cat"), ref("Dog")]}, CAT, CAT | {"kind": "dog"}),
        ({"anyOf": [ref("Cat"), ref("Dog")]}, DOG, DOG | {"kind": "Dog"}),
        ({"allOf": [ref("Pet")], "description": "A wrapper"}, CAT, CAT | {"kind": "dog"}),
        ({"oneOf": [ref("Cat"), TEXT]}, "any cat", DOG),
        (ref("Pet"), {"kind": "Pet"}, {"kind": "cat"}),
    ],
)
async def test_a_discriminators_mapping_is_checked(run, union, good, bad):
    listed = {"discriminator": MAPPED} if union.keys() & {"oneOf", "anyOf"} else {}
    schemas = FAMILIES["mapped"]
    api = posting(thing(pet=union | listed), **{n: schemas[n] for n in ("Pet", "Cat", "Dog")})
    assert [(await run(api, {"pet": v})).outcome for v in (good, bad)] == ["ok", "invalid"]


async def test_a_schema_may_extend_itself_in_place(run):
    node = thing(n=NUMBER, next={"allOf": [ref("Node"), thing(["label"], label=TEXT)]})
    api = posting(ref("Node"), Node=node)
    values = [{"next": {"label": "a", "next": last}} for last in ({"label": "b"}, {"n": 1})]
    assert [(await run(api, value)).outcome for value in values] == ["ok", "invalid"]


@pytest.mark.parametrize(
    "made",
    [
        {"allOf": [ref("Id")]},
        {"allOf": [NUMBER, {"readOnly": True}]},
        {"$ref": "other.yaml#/Id", "readOnly": True},
    ],
)
async def test_a_read_only_field_is_not_asked_for_however_it_is_marked(run, made):
    item = thing(["made"], made=made, password={**TEXT, "writeOnly": True})
    api = posting(thing(["made"], made=made, item=item), Id={**NUMBER, "readOnly": True})
    assert (await run(api, {"item": {"password": "x"}})).outcome == "ok"


@pytest.mark.parametrize("name", ["请求«List«用户»»", "新增/修改用户", "a b", "100%", "a~b"])
async def test_a_ref_that_was_never_escaped(run, name):
    api = posting(thing(v=ref(name)), **{name: NUMBER})
    assert [(await run(api, {"v": v})).outcome for v in (1, "x")] == ["ok", "invalid"]


@pytest.mark.parametrize(
    ("example", "outcome"), [("2024-05-01 08:00:00", "ok"), ("2024-05-01T08:00:00Z", "invalid")]
)
async def test_a_format_that_its_own_example_breaks_is_not_enforced(run, example, outcome):
    api = posting(thing(at={**TEXT, "format": "date-time", "example": example}))
    assert (await run(api, {"at": "2025-01-02 03:04:05"})).outcome == outcome


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("/x/:id/y:run", "/x/7/y:run"),
        ("/x/{id:[0-9]{1,3}}/y", "/x/7/y"),
        ("/x/{id:(?:a|\\d)+}", "/x/7"),
        ("/x/{id+}", "/x/7"),
        ("/x/{+id}:run", "/x/7:run"),
        ("/x/{*id}", "/x/7"),
        ("/x/{id}{?page,size}", "/x/7"),
    ],
)
async def test_a_path_in_its_routers_own_spelling(run, service, path, sent):
    await run(document(path=path, parameters=[parameter("path", "id")]), {"id": 7})
    assert [request.target for request in service.requests] == [sent]


SPRINGDOC = """
openapi: 3.0.1
servers: [{url: "http://127.0.0.1:{port}/{base}", variables: {port: {default: %d}, base: {default: v1}}}]
paths:
  /部门/{id}:
    parameters:
      - &id {in: path, name: id, schema: {type: integer}}
      - {<<: *id, in: query, name: 级别, required: true}
  /用户/{id}:
    parameters: [$ref: "#/components/parameters/Id", {in: query, name: 级别, required: true}]
    put:
      operationId: 修改用户
      parameters: [{<<: *id, in: query, name: 级别}]
      requestBody: {content: {"*/*": {schema: {properties: {姓名: {type: string}}}}}}
      responses: {200: {description: 成功}}
components:
  parameters:
    Id: {$ref: "#/paths/~1%%E9%%83%%A8%%E9%%97%%A8~1%%7Bid%%7D/parameters/0"}
"""  # noqa: E501


async def test_anchors_overrides_and_escaped_refs_in_chinese(service, tmp_path):
    (tmp_path / "api.yaml").write_text(SPRINGDOC % service.server_port, encoding="utf-8")
    registry = Registry([openapi(tmp_path / "api.yaml", approval="none")])
    (tool,) = (await registry.declared()).tools
    made = [
        await registry.execute(tool.name, json.dumps({"id": v, "姓名": "李"})) for v in ("x", 1)
    ]
    assert [call.outcome for call in made] == ["invalid", "ok"]
    sent = [(r.target, r.headers["content-type"], r.body.decode()) for r in service.requests]
    assert sent == [("/v1/%E7%94%A8%E6%88%B7/1", "application/json", '{"姓名":"李"}')]


async def test_a_key_goes_only_where_its_scheme_says(run, service):
    schemes = {"q": {"$ref": "#/x-key"}, "c": {"type": "apiKey", "in": "cookie", "name": "sid"}}
    top = {"components": {"securitySchemes": schemes}, "x-key": {"in": "query", "name": "ak"}}
    await run(document(top=top), headers={"ak": "1", "sid": "2", "X-Other": "3"})
    (request,) = service.requests
    seen = [request.headers[name] for name in ("cookie", "ak", "sid", "x-other")]
    assert (request.target, seen) == ("/x?ak=1", ["sid=2", None, None, "3"])


async def test_a_query_object_cannot_set_another_parameter(run, service):
    parameters = [parameter("query", "page"), parameter("query", "mode", schema={"enum": ["a"]})]
    api = document(parameters=parameters)
    assert (await run(api, {"page": {"mode": "b"}, "mode": "a"})).outcome == "failed"
    await run(api, {"page": {"size": 5, "sort": ["名", "id"]}, "mode": "a"})
    assert [r.target for r in service.requests] == ["/x?size=5&sort=%E5%90%8D&sort=id&mode=a"]


@pytest.mark.parametrize("shared", [ref("Wide"), thing(v=ref("Wide"))])
async def test_a_document_that_multiplies_its_schemas_is_refused_before_any_is_compiled(
    load, monkeypatch, shared
):
    api = posting(shared, Wide=thing(**{f"p{n}": {**TEXT, "minLength": 1} for n in range(5000)}))
    api["paths"] |= {f"/{n}": {"$ref": "#/paths/~1x"} for n in range(2000)}
    assert len(await load(api, include="op").open()) == 1
    monkeypatch.delattr("callsheet.Tool.from_schema")
    with pytest.raises(UsageError, match=r"too large together.*include"):
        await load(api).open()


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "ALL_PROXY"])
async def test_calls_take_the_proxy_that_models_take(run, service, monkeypatch, variable):
    for name in ("http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv(variable, service.url)
    await run(document(), base_url="http://shop.invalid")
    await run(document())
    assert [request.target for request in service.requests] == ["http://shop.invalid/x", "/x"]
    service.answer = lambda request: Raw(b"", 403)
    with pytest.raises(UsageError, match="HTTP 403"):
        await mcp("http://shop.invalid/mcp").open()
    assert service.requests[-1].target == "http://shop.invalid/mcp"
    monkeypatch.setenv(variable, service.url.replace("http", "socks5"))
    made = await run(document("post"), base_url="http://shop.invalid")
    assert (made.outcome, "not an HTTP proxy" in made.result) == ("failed", True)
