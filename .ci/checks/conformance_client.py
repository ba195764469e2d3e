"""The client that the MCP conformance suite drives. Its last argument is the server's URL."""

import asyncio
import json
import os
import sys

import httpx2
from mcp.client.oauth import BrowserAuth, ClientCredentialsAuth, RegisteredClient, ServerSettings

from callsheet import Registry, mcp

SCENARIO = os.environ.get("MCP_CONFORMANCE_SCENARIO", "")
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True}


def calls(source, schemas):
    """The calls that the scenario asks for, or else one of each tool."""
    if "json_schema_echo" in schemas:
        received = source.listed["json_schema_2020_12_tool"]["inputSchema"]
        # The schema that checks calls has everything but the dialect's name.
        assert {"$schema": received["$schema"], **schemas["json_schema_2020_12_tool"]} == received
        yield "json_schema_echo", {"schema": received}
    elif asked := CONTEXT.get("toolCalls"):
        # The suite accepts a value that is null or left out, and its null breaks its own schema.
        for call in asked:
            yield call["name"], {k: v for k, v in call["arguments"].items() if v is not None}
    else:
        for name, schema in schemas.items():
            fields = schema.get("properties")
            yield name, {key: SAMPLES[fields[key]["type"]] for key in schema.get("required", ())}


async def agree(url):
    """Stands in for the person. The suite's login page redirects at once."""

    async def visit():
        async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
            await browser.get(url)

    agree.visit = asyncio.create_task(visit())


async def login(url):
    if not SCENARIO.startswith("auth/"):
        return None
    settings = {}
    if "client_id" in CONTEXT:  # The suite gives a registered client, but not its issuer.
        found = await BrowserAuth("callsheet").for_server(url).discover()
        client = {name: CONTEXT[name] for name in ("client_id", "client_secret")}
        client["issuer"] = found.authorization_server.issuer
        if "client-credentials" in SCENARIO:
            return ClientCredentialsAuth(url, scopes=[], **client)
        settings[url] = ServerSettings(client=RegisteredClient(**client))
    return BrowserAuth(
        "callsheet",
        open_url=agree,
        server_settings=settings,
        # The suite expects this name for the client, and nothing fetches it.
        client_metadata_url="https://conformance-test.local/client-metadata.json",
    )


async def main():
    source = mcp(sys.argv[-1], approval="none", auth=await login(sys.argv[-1]))
    registry = Registry([source])
    for name, arguments in calls(source, {t.name: t.parameters for t in await source.open()}):
        call = await registry.execute(name, json.dumps(arguments))
        assert call.outcome == "ok", call.result


if __name__ == "__main__":
    asyncio.run(main())
