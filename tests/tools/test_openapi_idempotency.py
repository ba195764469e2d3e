"""A write's idempotency key is callsheet's to choose, and lets a killed job finish."""

import json
import subprocess
import sys
import threading
import uuid

import pytest

from callsheet import Agent, UsageError
from callsheet.testing import Script, call
from tests.provider import Raw
from tests.tools.service import Service
from tests.tools.test_openapi import document, load, parameter, service  # noqa: F401

JOB = """
import sys
from callsheet import Agent, openapi
from callsheet.testing import Script, call

books = openapi("api.json", base_url=sys.argv[1], approval="none", idempotent="op")
script = call("run_code", code="for id in range(4):\\n    await op(id=id)")
model = Script(*[script] * (sys.argv[2] == "first"), "Closed.")
print(Agent(model, [books], code=True, journal="job.db").run_sync("Close.", id="十二月").answer)
"""


def posting(header="Idempotency-Key"):
    parameters = [parameter("query", "id"), parameter("header", header, required=True)]
    return document("post", parameters=parameters)


@pytest.mark.parametrize("header", ["Idempotency-Key", "X-Idempotency-Token", "idempotencyKey"])
async def test_each_write_gets_its_own_key_and_the_model_has_no_say(load, service, header):  # noqa: F811
    source = load(posting(header), approval="none")
    await Agent(Script(call("op", id=1), call("op", id=2), "Done."), [source]).run("Go.")
    assert len({uuid.UUID(request.headers[header]) for request in service.requests}) == 2
    (tool,) = await source.open()
    assert (list(tool.parameters["properties"]), tool.idempotent) == (["id"], False)


async def test_a_key_in_headers_wins(load, service):  # noqa: F811
    source = load(posting(), approval="none", headers=lambda ctx: {"Idempotency-Key": "ours"})
    await Agent(Script(call("op", id=1), "Done."), [source]).run("Go.")
    assert service.requests[0].headers.get_all("Idempotency-Key") == ["ours"]


async def test_a_name_that_matches_no_tool_is_an_error(load):  # noqa: F811
    with pytest.raises(UsageError, match="idempotent='po' matches no tool"):
        await load(posting(), idempotent="po").open()


def test_a_job_that_is_killed_in_a_write_sends_only_that_one_again(tmp_path):
    (tmp_path / "api.json").write_text(json.dumps(posting()))
    reached, killed = threading.Event(), threading.Event()

    def answer(request):
        if request.target.endswith("=2"):
            reached.set()
            killed.wait(60)
        return Raw({"ok": True})

    with Service(answer) as books:
        command = [sys.executable, "-c", JOB, books.url]
        with subprocess.Popen([*command, "first"], cwd=tmp_path) as first:
            reached.wait(60)
            first.kill()
        killed.set()
        assert subprocess.check_output([*command, "again"], cwd=tmp_path) == b"Closed.\n"
    assert [request.target[-1] for request in books.requests] == ["0", "1", "2", "2", "3"]
    keys = [request.headers["Idempotency-Key"] for request in books.requests]
    assert keys[2] == keys[3] and len(set(keys)) == 4
