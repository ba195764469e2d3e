"""OpenAPI tools that upload and return files."""

import json
from email import message_from_bytes, policy

import pytest

from callsheet import Agent, File, openapi
from callsheet.testing import Script, call
from tests.provider import Raw
from tests.tools import test_openapi
from tests.tools.test_openapi import body, document

PDF = File.from_bytes(b"%PDF-1.7\r\n" + bytes(range(256)), name="报告.pdf")
BINARY = {"type": "string", "format": "binary"}


service = test_openapi.service  # the fixture


@pytest.fixture
def run(service, tmp_path):
    async def run(api, headers=None, **arguments):
        (tmp_path / "api.json").write_text(json.dumps(api))
        options = {"base_url": service.url, "approval": "none", "headers": headers}
        source = openapi(tmp_path / "api.json", **options)
        return await Agent(Script(call("op", **arguments), "Done."), [source]).run(["Go.", PDF])

    return run


async def test_a_form_carries_a_file_of_the_conversation(run, service):
    fields = {"properties": {"scans": {"type": "array", "items": BINARY}, "note": {}}}
    api = document("post", requestBody=body(fields, "multipart/form-data"))
    await run(api, scans=["file:报告.pdf", "Some text."], note="file:报告.pdf")
    [request] = service.requests
    head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
    parts = list(message_from_bytes(head + request.body, policy=policy.HTTP).iter_parts())
    sent = [part.get_payload(decode=True) for part in parts]
    assert sent == [PDF.data, b"Some text.", "file:报告.pdf".encode()]
    assert (parts[0].get_filename(), parts[0].get_content_type()) == (PDF.name, "application/pdf")


async def test_a_file_is_a_whole_body_and_no_other_can_be_named(run, service, tmp_path):
    api = document("put", requestBody=body(BINARY, "application/pdf"))
    await run(api, body="file:报告.pdf")
    [made] = (await run(api, body=f"file:{tmp_path / 'api.json'}")).calls
    assert made.outcome == "failed" and "The files here are: file:报告.pdf." in made.result
    assert [request.body for request in service.requests] == [PDF.data]


@pytest.mark.parametrize(
    ("data", "media_type", "disposition", "name"),
    [
        (PDF.data, "application/pdf", "inline", "x"),
        (b"a,b\n", "text/csv", "attachment; filename*=UTF-8''%E8%8C%B6.csv", "茶.csv"),
        (b"PK\3\4\0", "application/zip", 'attachment; filename="../../all.zip"', "all.zip"),
    ],
)
async def test_a_download_is_a_file(run, service, data, media_type, disposition, name):
    headers = {"Content-Type": media_type, "Content-Disposition": disposition}
    service.replies.append(Raw(data, headers=headers))
    assert (await run(document())).files == [File.from_bytes(data, media_type, name)]


async def test_a_text_file_does_not_echo_a_credential(run, service):
    headers = {"Content-Type": "text/plain", "Content-Disposition": "attachment"}
    service.replies.append(Raw(b"Your key is hunter22.", headers=headers))
    [file] = (await run(document(), {"X-Api-Key": "hunter22"})).files
    assert file.data == b"Your key is [hidden]."
