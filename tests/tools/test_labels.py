import json
from dataclasses import dataclass
from typing import Any

import pytest
from pydantic import BaseModel

from callsheet import Tool, UsageError, openapi, tool
from callsheet.cli.sources import sources_of
from callsheet.jsonvalues import data_in
from callsheet.tools.labels import found_at


class Person(BaseModel):
    address: str
    boss: "Person | None" = None


@dataclass
class Folder:
    id: int
    owners: list[Person]
    extra: dict[str, str]


def share(to: list[Person], note: str = "") -> list[Folder] | None: ...


@pytest.mark.parametrize(
    "labels",
    [
        {"targets": []},
        {"targets": ["to", "to.address", "to.boss.boss.address"]},
        {"vouches": ["id", "owners.boss.address", "extra.anything"]},
        {"vouches": True, "untrusted": True},
    ],
)
def test_labels_are_kept_by_a_tool_and_by_its_wrapper(labels):
    renamed = tool(tool(share, **labels), name="other")
    assert {key: getattr(renamed, key) for key in labels} == labels


@pytest.mark.parametrize(
    ("labels", "complaint"),
    [
        ({"targets": ["too"]}, "'too', which is no argument. There are: to, note"),
        ({"targets": ["to.mail"]}, "There are: address, boss"),
        ({"targets": ["note.x"]}, "no argument"),
        ({"targets": "to"}, "a list of arguments"),
        ({"targets": True}, "a list of arguments"),
        ({"vouches": ["ID"]}, "no field of its result. There are: id, owners, extra"),
        ({"vouches": ["address"]}, "no field"),
        ({"vouches": ["owners.address.x"]}, "no field"),
        ({"vouches": "id"}, "a list of fields"),
        ({"untrusted": "yes"}, "True or False"),
    ],
)
def test_a_label_that_names_nothing_is_refused(labels, complaint):
    with pytest.raises(UsageError, match=f"Tool 'share'.*{complaint}"):
        tool(share, **labels)


@pytest.mark.parametrize("returns", [Any, str, dict, list[dict[str, int]]])
def test_any_field_may_be_named_where_none_is_declared(returns):
    def find(): ...

    find.__annotations__["return"] = returns
    assert Tool(find, vouches=["id"]).vouches == ["id"]


@pytest.mark.parametrize(
    ("text", "path", "found"),
    [
        ('[{"id": 1}, {"id": 2.50}, {"body": {"id": 3}}]', "id", ["1", "2.50"]),
        ('{"id": 1}\n{"id": 2}', "id", ["1", "2"]),
        ('{"a": [{"b": "x"}], "a.b": "y"}', "a.b", ["y", "x"]),
        ('{"id": 1} and some words', "id", []),
        ('{"body": "{\\"id\\": 1}"}', "body.id", []),
        ("[" * 100_000, "id", []),
    ],
    ids=range(6),
)
def test_a_label_names_one_depth_of_a_result(text, path, found):
    assert list(found_at(data_in(text), path)) == found


@pytest.fixture
def document(tmp_path):
    listed = {"schema": {"type": "array", "items": {"$ref": "#/components/schemas/Pet"}}}
    to = {"name": "to", "in": "query", "schema": {"type": "string"}}
    pets = {
        "get": {"operationId": "list", "responses": {"200": {"content": {"a/json": listed}}}},
        "post": {"operationId": "give", "parameters": [to]},
    }
    whole = {
        "openapi": "3.1.0",
        "servers": [{"url": "http://127.0.0.1:9"}],
        "paths": {"/pets": pets},
        "components": {"schemas": {"Pet": {"properties": {"id": {}, "name": {}}}}},
    }
    (path := tmp_path / "pets.json").write_text(json.dumps(whole))
    return str(path)


async def test_a_source_takes_labels_from_code_and_from_the_command_line(document):
    flags = [("--targets", "give=to"), ("--vouches", "list=id"), ("--vouches", "g*=*")]
    in_code = openapi(document, targets={"give": ["to"]}, vouches={"list": ["id"], "g*": True})
    for source in (in_code, *sources_of([("--openapi", document), *flags])):
        labels = [(one.untrusted, one.targets, one.vouches) for one in await source.open()]
        assert labels == [(True, None, ["id"]), (True, ["to"], True)]


@pytest.mark.parametrize(
    ("labels", "complaint"),
    [
        ({"targets": {"gift": ["to"]}}, "targets='gift' matches no tool"),
        ({"targets": {"give": ["whom"]}}, "'whom', which is no argument"),
        ({"vouches": {"list": ["ID"]}}, "no field of its result. There are: id, name"),
        ({"targets": ["to"]}, "lists by tool"),
        ({"vouches": {"list": "id"}}, "lists by tool"),
    ],
)
async def test_a_wrong_label_fails_its_source(document, labels, complaint):
    with pytest.raises(UsageError, match=complaint):
        await openapi(document, **labels).open()
