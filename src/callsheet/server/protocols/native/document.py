"""The OpenAPI document of the native API, made from its table of operations."""

import re
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec

from callsheet.files import PDF, UNKNOWN_TYPE
from callsheet.jsontext import Json
from callsheet.server.protocols.native.routes import OPERATIONS, Operation
from callsheet.server.protocols.native.shapes import Delivery, Failure, Run
from callsheet.subschemas import rewrite

EVENT = {
    "type": "object",
    "properties": {key: {"type": "string"} for key in ("event", "id", "data")},
}
EVENTS = {"text/event-stream": {"schema": EVENT}}
NOT_JSON: Json = {"watch_run": EVENTS, "download_file": {PDF: {}, UNKNOWN_TYPE: {}}}
TEXT: Json = {"schema": {"type": "string"}}
HEADERS = dict.fromkeys(("ask", "name_run", "withdraw"), "Idempotency-Key")
HEADERS["watch_run"] = "Last-Event-ID"


@cache
def document() -> Json:
    shapes = list({Failure, *(s for one in OPERATIONS for s in (one.takes, one.gives) if s)})
    refs, schemas = msgspec.json.schema_components(
        shapes, ref_template="#/components/schemas/{name}"
    )
    schemas = {name: rewrite(schema, _as_sent) for name, schema in schemas.items()}
    call = schemas["Call"]  # On the wire its arguments are a value, not text.
    call["properties"] = {"arguments": {"type": "object"}} | call["properties"]
    del call["properties"]["json"]
    call["required"] = ["id", "name", "arguments"]
    json = {
        shape: {"application/json": {"schema": ref}}
        for shape, ref in zip(shapes, refs, strict=True)
    }
    paths: dict[str, Json] = {}
    for one in OPERATIONS:
        path = paths.setdefault(one.path.replace(":path", ""), {})
        path[one.method.lower()] = _operation(one, json, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "callsheet", "version": version("callsheet")},
        "paths": paths,
        "security": [{"key": []}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _as_sent(node: Json) -> Json:
    """msgspec describes a `Decimal` as text, but we send it as a number."""
    return node | {"type": "number"} if node.get("format") == "decimal" else node


def _operation(one: Operation, json: dict[Any, Json], schemas: Json) -> Json:
    name = one.handler.__name__
    in_path = re.findall(r"\{(\w+)", one.path)
    parameters = [{"name": key, "in": "path", "required": True} | TEXT for key in in_path]
    if name in HEADERS:
        parameters.append({"name": HEADERS[name], "in": "header"} | TEXT)
    content = json.get(one.gives, NOT_JSON.get(name))
    responses: Json = {"default": {"description": "An error.", "content": json[Failure]}}
    described: Json = {
        "operationId": name,
        "summary": one.handler.__doc__,
        "parameters": parameters,
    }
    if one.takes and one.method == "GET":
        fields = schemas[one.takes.__name__]["properties"]
        parameters += ({"name": key, "in": "query", "schema": fields[key]} for key in fields)
    elif one.takes:
        described["requestBody"] = {"required": True, "content": json[one.takes]}
        if issubclass(one.takes, Delivery):
            responses["202"] = {"description": "The run waits or goes on.", "content": json[Run]}
            content = json[Run] | EVENTS
    success: Json = {"description": "Success."}
    responses |= {"200": success | {"content": content}} if content else {"204": success}
    return described | {"responses": responses}
