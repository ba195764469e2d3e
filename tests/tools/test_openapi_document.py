import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from callsheet import UsageError, openapi
from callsheet.tools.openapi.document import parse

HEAD = "openapi: 3.0.0\npaths: {}\n"
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))


def values(keys, leaves):
    return st.recursive(
        leaves, lambda v: st.lists(v, max_size=3) | st.dictionaries(keys, v, max_size=4)
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[no, on, 2024-01-01, 12:30, 007, =]", ["no", "on", "2024-01-01", "12:30", "007", "="]),
        ("[1e3, -.5, 2, '2', true, ~]", [1000.0, -0.5, 2, "2", True, None]),
        ("{200: a, null: b}", {"200": "a", "null": "b"}),
        ("[&a {x: 1, y: 1}, {y: 2, <<: *a}]", [{"x": 1, "y": 1}, {"x": 1, "y": 2}]),
        ("!!python/name:os.system ''", ""),
    ],
)
def test_yaml_is_read_as_openapi_means_it(text, value):
    assert parse(f"{HEAD}v: {text}".encode())["v"] == value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [f"{HEAD}v: 北", '{"swagger": 2.0, "paths": {},\n"v": "北"}'])
def test_a_file_as_windows_saves_it(text, encoding):
    assert parse(f"\n{text}\n".replace("\n", "\r\n").encode(encoding))["v"] == "北"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + BOMB, "aliases"),
        (HEAD + "v: &v [*v]", "line 3"),
        (HEAD + "v: " + "[" * 200_000, "nest"),
        (HEAD + "v:\n" + "- " * 200_000, "nest"),
        ('{"a":' * 200_000, "nested too deeply"),
        (HEAD + "v: [\n", "line 4"),
        ("<!DOCTYPE html>", "web page"),
        ("", "not OpenAPI"),
        ("openapi: 3.1.0", 'no "paths"'),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_document_says_why(text, message):
    with pytest.raises(UsageError, match=message):
        parse(text.encode())


@given(values(st.text("ab 北"), st.none() | st.booleans() | st.integers() | st.text("ab1: 北#\n")))
def test_what_pyyaml_writes_is_read_back(value):
    assert parse((HEAD + yaml.safe_dump({"v": value})).encode())["v"] == value


WORDS = st.sampled_from(
    "name in query body formData schema type array object items properties required allOf oneOf "  # noqa: SIM905
    "discriminator mapping propertyName readOnly format example "
    "$ref #/paths content application/json style enum nullable url variables".split()
)


@settings(max_examples=150)
@given(
    st.sampled_from(["parameters", "requestBody", "servers", "tags", "schema"]),
    values(WORDS, WORDS | st.none() | st.booleans() | st.integers()),
)
async def test_no_malformed_operation_costs_another(tmp_path_factory, key, value):
    bad = {"parameters": [{"in": "query", "name": "v", key: value}], key: value}
    path = tmp_path_factory.getbasetemp() / "malformed.json"
    path.write_text(json.dumps({"openapi": "3.1.0", "paths": {"/x": {"get": {}, "put": bad}}}))
    source = openapi(path, base_url="http://127.0.0.1")
    loaded = [tool.name for tool in await source.open()]
    assert loaded + [name for name, _ in source.skipped] == ["get_x", "put_x"]
