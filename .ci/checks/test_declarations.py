"""Real tools' schemas can be declared in every protocol, or are refused by name with the cause."""

import json
from pathlib import Path

import jsonschema_rs
import pytest

from callsheet import Registry, Tool, UsageError
from callsheet.subschemas import nodes
from tests.models.sdk_types import check_request

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "tool-schemas.jsonl"
ROWS = [json.loads(line) for line in SAMPLES.read_text(encoding="utf-8").splitlines()]
REQUESTS = {
    "openai-chat": {"model": "m", "messages": []},
    "openai-responses": {"model": "m"},
    "anthropic": {"model": "m", "messages": [], "max_tokens": 1},
    "gemini": {},
}
NEVER_STRICT = {"allOf", "oneOf", "not", "if", "minLength", "maxLength", "patternProperties"}


def ignore(**arguments):
    return None


def schema_in(declared):
    entry = declared.get("function") or declared.get("functionDeclarations", [declared])[0]
    return next(
        entry[k] for k in ("parameters", "input_schema", "parametersJsonSchema") if k in entry
    )


def test_the_samples_are_all_there():
    assert len(ROWS) == 100


@pytest.mark.parametrize("strict", [False, True], ids=["loose", "strict"])
@pytest.mark.parametrize("protocol", REQUESTS)
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["name"])
def test_a_declaration(row, protocol, strict):
    name = row["name"]
    try:
        tool = Tool.from_schema(
            name, row["description"] or "", row["input_schema"], ignore, strict=strict
        )
        declared = Registry([tool]).declarations(protocol)
    except UsageError as error:
        assert strict and protocol != "gemini", error
        assert any(cause in str(error) for cause in ("free-form", "no type", "recursive")), error
        assert name.replace(".", "_") in str(error)
        return
    check_request(protocol, REQUESTS[protocol] | {"tools": json.loads(json.dumps(declared))})
    schema = schema_in(declared[0])
    jsonschema_rs.Draft202012Validator(schema, offline=True)
    assert schema["type"] == "object"
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}
    for node in nodes(schema) if strict and protocol != "gemini" else ():
        assert not node.keys() & NEVER_STRICT
        if "properties" in node:
            assert node["additionalProperties"] is False
            assert protocol == "anthropic" or node["required"] == list(node["properties"])
