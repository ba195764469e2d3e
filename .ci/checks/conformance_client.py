"""The client that the MCP conformance suite drives. Its last argument is the server's URL."""

import asyncio
import json
import os
import sys

from callsheet import Registry, mcp

SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True}


def calls(source, schemas):
    """The calls that the scenario asks for, or else one of each tool."""
    if "json_schema_echo" in schemas:
        received = source.listed["json_schema_2020_12_tool"]["inputSchema"]
        # The schema that checks calls has everything but the dialect's name.
        assert {"$schema": received["$schema"], **schemas["json_schema_2020_12_tool"]} == received
        yield "json_schema_echo", {"schema": received}
    elif asked := json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls"):
        # The suite accepts a value that is null or left out, and its null breaks its own schema.
        for call in asked:
            yield call["name"], {k: v for k, v in call["arguments"].items() if v is not None}
    else:
        for name, schema in schemas.items():
            fields = schema.get("properties")
            yield name, {key: SAMPLES[fields[key]["type"]] for key in schema.get("required", ())}


async def main():
    source = mcp(sys.argv[-1], approval="none")
    registry = Registry([source])
    for name, arguments in calls(source, {t.name: t.parameters for t in await source.open()}):
        call = await registry.execute(name, json.dumps(arguments))
        assert call.outcome == "ok", call.result


if __name__ == "__main__":
    asyncio.run(main())
