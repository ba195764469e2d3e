"""Scripts over the tools of an MCP server and of an OpenAPI document."""

import json

import pytest

from callsheet import mcp, openapi
from tests import forks
from tests.provider import Raw
from tests.run.test_scripts import coder
from tests.tools.service import Service

SERVER = """
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

server = MCPServer("shop")

class Item(BaseModel):
    name: str
    cents: int

@server.tool()
def items() -> list[Item]:
    return [Item(name="tea", cents=3), Item(name="jam", cents=4)]

@server.tool()
def postcode() -> str:
    return "10001"

server.run()
"""


def signatures(agent):
    return agent.runner.model.requests[0].tools.by_name["run_code"].description.splitlines()[2:]


async def test_an_mcp_tool_gives_its_structured_value():
    source = mcp(forks.mcp_server("-c", SERVER), approval="none")
    code = "[sum(item['cents'] for item in await items()), await postcode()]"
    async with coder([source], code) as agent:
        assert (await agent.run("Go.")).answer.endswith('[7, "10001"]')
    assert signatures(agent) == [
        'async def items() -> list[{"name": str, "cents": int}]',
        "async def postcode() -> str",
    ]


@pytest.mark.parametrize(
    ("more", "shown"), [("猫😀", "猫😀"), ("cut \ud83d", "cut ?"), (float("nan"), "nan")]
)
async def test_an_openapi_tool_gives_its_json(tmp_path, more, shown):
    reference = {"$ref": "#/components/schemas/Pet"}
    pet = {"type": "object", "properties": {"age": {"type": "integer"}, "mother": reference}}
    operation = {
        "operationId": "get-pet",
        "parameters": [{"name": "pet-id", "in": "query", "schema": {"type": "integer"}}],
        "responses": {"200": {"content": {"application/json": {"schema": reference}}}},
    }
    paths, components = {"/pets": {"get": operation}}, {"schemas": {"Pet": pet}}
    document = {"openapi": "3.0.3", "paths": paths, "components": components}
    (tmp_path / "api.json").write_text(json.dumps(document))
    with Service() as service:
        service.replies.append(Raw(json.dumps({"age": 3, "more": more}).encode()))
        source = openapi(tmp_path / "api.json", base_url=service.url)
        code = "pet = await get_pet(pet_id=7)\nf\"{pet['age'] + 1} {pet['more']}\""
        async with coder([source], code) as agent:
            assert (await agent.run("Go.")).answer == f"4 {shown}"
    assert signatures(agent)[0].startswith('async def get_pet(pet_id: int = ...) -> {"age": int, ')
