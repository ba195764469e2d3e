"""Files in questions and results: what each model is sent, and what the journal keeps."""

import codecs
import json
import pickle
import zlib

import pytest

from callsheet import (
    Agent,
    Caller,
    Context,
    File,
    Image,
    Later,
    Limits,
    Registry,
    UsageError,
    files,
    tool,
)
from callsheet.exports import export, read_export
from callsheet.journal.files import _in_memory
from callsheet.jsontext import encode
from callsheet.messages import Prompt, Request
from callsheet.models.attachments import Splice
from callsheet.replay import replay
from callsheet.testing import Script, call
from tests.models.sdk_types import check_request
from tests.models.wires import WIRES, Turn, dumps
from tests.provider import Raw, calls, fails, says

PDF = File.from_bytes(b"%PDF-1.7 /Type /Page \xff" + bytes(range(256)), name="报告.pdf")
LARGE = File.from_bytes(b"%PDF-1.7" + bytes(range(251)) * 10_000, name="large.pdf")
NOTES = File.from_bytes("茶: 450".encode(), name="notes.md")
ZIP = File.from_bytes(b"PK\3\4\0\0", name="all.zip")


@tool(read_only=True)
def fetch() -> list[str | File]:
    return ["Found two.", LARGE, NOTES]


@pytest.mark.parametrize(
    ("data", "media_type", "text"),
    [
        ("a,茶\n1,2\n".encode(), None, "a,茶\n1,2\n"),
        (codecs.BOM_UTF8 + "a,茶\r\n1,2\r\n".encode(), None, "a,茶\n1,2\n"),
        ("a,茶".encode("utf-16"), None, "a,茶"),
        ("订单,金额".encode("gbk"), "Text/CSV; charset=GBK", "订单,金额"),
        ("订单,金额".encode("gbk"), None, None),
        (b"", None, ""),
        (b"PK\3\4\0\0", None, None),
    ],
)
def test_text_is_read_as_users_save_it(data, media_type, text):
    assert File.from_bytes(data, media_type, name="a.csv").text == text


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("../../a.pdf", "a.pdf"),
        ("C:\\a\r\nb.pdf", "a  b.pdf"),
        ("..", "file.pdf"),
        ("", "file.pdf"),
    ],
)
def test_a_name_is_one_line_with_no_folder(name, plain):
    assert File.from_bytes(b"%PDF-", name=name).name == plain


def test_a_pdfs_pages_are_counted_also_where_they_are_compressed():
    objects = b"<</Type/Pages/Count 3>>" + b"<</Type /Page>>" * 3
    packed = b"<</Type/ObjStm/Filter/FlateDecode>>\nstream\r\n" + zlib.compress(objects)
    pictures = bytes(1_000_000)
    counts = [File.from_bytes(b"%PDF-" + one + pictures).pages for one in (objects, packed, b"")]
    assert counts == [3, 3, 21]


def test_a_bad_file_is_refused_with_its_cause(tmp_path):
    with (tmp_path / "huge.pdf").open("wb") as huge:
        huge.truncate(files.MAX_FILE_BYTES + 1)
    for make, message in [
        (lambda: File.from_file(tmp_path / "huge.pdf"), "huge.pdf is too large.*50 MB"),
        (lambda: File.from_file(tmp_path / "none.pdf"), "No such file"),
        (lambda: File.from_file(tmp_path), "Is a directory"),
        (lambda: File.from_bytes("text"), "must be bytes"),
        (lambda: File.from_bytes(b"", "a/b\r\nc: d"), "not a media type"),
        (lambda: File.from_base64("not base64!"), "not base64"),
    ]:
        with pytest.raises(UsageError, match=message):
            make()


@pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.protocol)
async def test_each_protocol_gets_the_files_of_a_question_and_a_result(provider, wire):
    turns = Turn(calls=[("call_a", "fetch", "{}")]), Turn("Read.")
    provider.script(*(Raw(dumps(wire.whole(turn)).encode()) for turn in turns))
    agent = Agent(provider.model(f"{wire.protocol}:test"), [fetch])
    run = await agent.run(["Read these.", PDF, ZIP])
    assert (run.answer, run.files) == ("Read.", [LARGE, NOTES])
    for request in provider.requests:
        check_request(wire.protocol, request)
    sent = json.dumps(provider.requests[1], ensure_ascii=False)
    assert [sent.count(file.base64) for file in (PDF, LARGE, NOTES, ZIP)] == [1, 1, 0, 0]
    assert all(word in sent for word in ("报告.pdf", "large.pdf", "茶: 450", "all.zip"))


@pytest.mark.parametrize("calling", ["auto", "react"])
async def test_only_the_model_that_takes_no_pdf_gets_a_note(provider, calling):
    provider.script(Raw({}, 401), says("Final Answer: Read."))
    fallback = provider.model(calling=calling)
    model = provider.model("deepseek:deepseek-flash", fallback=fallback, calling=calling)
    await Agent(model, [fetch]).run(["Read it.", PDF])
    first, second = map(json.dumps, provider.requests)
    assert "can't read its content" in first and PDF.base64 not in first
    assert "can't read its content" not in second and PDF.base64 in second


async def test_a_picture_is_seen_as_an_image(provider):
    provider.script(says("A cat."))
    await Agent(provider.model()).run(File.from_bytes(b"\x89PNG", name="cat.png"))
    [_, image] = provider.requests[0]["messages"][0]["content"]
    assert image["image_url"]["url"] == "data:image/png;base64,iVBORw=="


async def test_a_registry_gives_a_file_in_the_protocols_form():
    use = {"type": "tool_use", "id": "a", "name": "fetch", "input": {}}
    response = {"type": "message", "role": "assistant", "content": [use], "stop_reason": "tool_use"}
    text, document = (await Registry([fetch]).answer(response))[1]["content"][0]["content"]
    assert "茶: 450" in text["text"] and document["source"]["data"] == LARGE.base64


@pytest.mark.parametrize("size", [0, 1, 2, 3, 3 * 2**16 + 1])
async def test_a_spliced_body_is_the_whole_body(size):
    file = File.from_bytes(b"\xfb" * size, "application/pdf")
    splice = Splice(Request([Prompt("a", files=(file, file))]))
    chunks = splice.into(encode([one.base64 for one in splice.request.messages[0].files]))
    body = b"".join([chunk async for chunk in chunks])
    assert (len(chunks), json.loads(body)) == (len(body), [file.base64] * 2)


async def stored_bytes(agent):
    store = agent.runner.store
    query = "SELECT COALESCE(SUM(LENGTH(body)), 0) FROM callsheet_"
    return [
        await store.reader.do(lambda db, t=t: db.query(query + t)[0][0]) for t in ("files", "steps")
    ]


async def test_a_file_is_stored_once_for_each_owner_and_goes_with_its_last_run(journal_url):
    ours, theirs = Caller("ann", tenant="a"), Caller("ann", tenant="b")
    model = Script(call("fetch"), "One.", "Two.", "Three.")
    async with Agent(model, [fetch], journal=journal_url) as agent:
        await agent.run(["First.", LARGE], id="1", thread="t", caller=ours)
        await agent.run(["Again.", LARGE], id="2", thread="t", caller=ours)
        await agent.run(["Mine.", LARGE], id="3", caller=theirs)
        in_files, in_steps = await stored_bytes(agent)
        assert in_files == 2 * LARGE.size + NOTES.size and in_steps < 10_000
        for id, left in (("1", 2), ("3", 1), ("2", 0)):
            await agent.forget(id)
            assert (await stored_bytes(agent))[0] == left * LARGE.size


async def test_a_file_is_read_back_after_its_first_run_is_forgotten(journal_url):
    def make():  # Nothing else holds it, so it has to come from the database.
        return File.from_bytes(LARGE.data[::-1], "application/pdf", "other.pdf")

    async with Agent(Script("One.", "Two."), journal=journal_url) as agent:
        for id in "12":
            await agent.run(["Read it.", make()], id=id)
        await agent.forget("1")
    _in_memory.clear()
    async with Agent(Script("Three."), journal=journal_url) as agent:
        assert (await agent.run("And?", after="2")).status == "done"
        assert agent.runner.model.requests[0].messages[0].files == (make(),)


async def test_a_forgotten_file_leaves_no_trace_on_disk(tmp_path):
    secret = File.from_bytes(b"%PDF-" + b"the secret plan " * 1000)
    async with Agent(Script("Read."), journal=tmp_path / "j.db") as agent:
        await agent.forget((await agent.run(secret)).id)
    assert not any(b"the secret plan" in path.read_bytes() for path in tmp_path.iterdir())


async def test_files_survive_an_export_and_a_pickle(tmp_path):
    async with Agent(Script(call("fetch"), "Read."), [fetch], journal=tmp_path / "j.db") as agent:
        run = await agent.run(["Half an emoji: \ud83d", PDF])
        (tmp_path / "run.json").write_bytes(encode(await export(run.journal, run.id)))
        replayed = await replay(agent, tmp_path / "run.json")
    assert read_export(tmp_path / "run.json").runs[0][0].question[0].files == (PDF,)
    assert replayed.difference is None
    for copy in (pickle.loads(pickle.dumps(run)), replayed.run):
        assert (copy.opened.question[0].files, copy.files) == ((PDF,), [LARGE, NOTES])


async def test_an_id_is_not_reused_for_another_file():
    agent = Agent(Script("Read."), journal=":memory:")
    for _ in range(2):
        assert (await agent.run(["Read it.", PDF], id="1")).answer == "Read."
    with pytest.raises(UsageError, match="another question"):
        await agent.run(["Read it.", LARGE], id="1")


async def test_a_job_reports_a_file():
    def export_all(ctx: Context) -> Later:
        keys.append(ctx.key)
        return Later()

    keys, model = [], Script(call("export_all"), "Here.")
    agent = Agent(model, [export_all], journal=":memory:")
    await agent.run("Export.")
    run = await agent.complete(keys[0], ZIP)
    assert (run.files, run.calls[0].result) == ([ZIP], 'The result is in "all.zip".')


@pytest.mark.parametrize("value", [PDF, NOTES, Image.from_bytes(b"png")])
async def test_messages_that_are_passed_back_continue_their_run(value):
    def make():
        return value

    agent = Agent(Script(call("make"), "One.", "Two."), [make], journal=":memory:")
    first = await agent.run(["Go.", ZIP])
    second = await agent.run([*first.messages, {"role": "user", "content": "And?"}])
    assert (second.opened.parent, second.opened.question) == (first.id, [Prompt("And?")])


async def test_a_long_text_file_is_cut_like_any_result_and_can_be_recalled(provider):
    def dump() -> File:
        return File.from_bytes(b"row\n" * 50_000 + b"needle 4821\n", name="rows.csv")

    provider.script(calls(("dump", {})), calls(("recall", {"query": "needle"})), says("Found."))
    run = await Agent(provider.model(), [dump], limits=Limits(result_chars=2000)).run("Go.")
    shown = provider.requests[1]["messages"][-1]["content"]
    assert len(shown) < 2200 and "row\nrow" in shown and "To read on, call recall" in shown
    assert "needle 4821" in run.calls[1].result and run.files == [dump()]
    response = {"choices": [calls(("dump", {}))]}
    answer = await Registry([dump], limits=Limits(result_chars=2000)).answer(response)
    assert 2000 < len(answer[-1]["content"]) < 2200 and len(answer) == 2


async def test_a_pdf_that_the_provider_refuses_becomes_a_note(provider):
    provider.script(fails(400, "unknown variant `file`"), says("I can't read it."), says("Hi."))
    agent = Agent(provider.model())
    run = await agent.run("Hello.", after=await agent.run(["Read it.", PDF, NOTES]))
    assert run.answer == "Hi."
    for request in provider.requests[1:]:
        sent = json.dumps(request, ensure_ascii=False)
        assert "can't read its content" in sent and "茶: 450" in sent and PDF.base64 not in sent


def names(ctx: Context) -> list[str]:
    return [file.name for file in ctx.files]


@pytest.mark.parametrize("isolated", [False, True])
async def test_a_tool_has_the_files_of_its_conversation_and_no_others(isolated):
    model = Script(call("fetch"), "One.", call("names"), "Two.", call("names"), "Three.")
    agent = Agent(model, [fetch, tool(names, isolated=isolated)], journal=":memory:")
    await agent.run(["First.", PDF], thread="t")
    ours = await agent.run(["Second.", ZIP], thread="t")
    theirs = await agent.run("Mine.", thread="t", caller=Caller("bob"))
    assert json.loads(ours.calls[0].result) == ["报告.pdf", "large.pdf", "notes.md", "all.zip"]
    assert theirs.calls[0].result == "[]"


@pytest.mark.parametrize(
    ("text", "codec", "name", "is_garbled"),
    [
        ("1000000000000000000000000000000000000000001,已付\n" * 2, "gbk", "orders.csv", True),
        ("id,name\n" * 500 + "1,José", "cp1252", "people.csv", True),
        ('{"订单": "已付款，待发货"}', "gbk", "orders.json", True),
        ("Its log has a \ufffd of its own.", "utf-8", "log.txt", False),
    ],
)
async def test_the_model_is_told_when_any_of_a_text_is_garbled(
    provider, text, codec, name, is_garbled
):
    file = File.from_bytes(text.encode(codec), name=name)
    provider.script(says("Read."))
    await Agent(provider.model()).run(file)
    assert file.is_garbled == is_garbled == ("saved again as UTF-8" in str(provider.requests[0]))


def test_a_windows_code_page_names_a_charset():
    assert File.from_bytes("已付".encode("gbk"), "text/csv; charset=CP936").text == "已付"


@pytest.mark.parametrize("given", [None, "image/png"])
def test_a_picture_has_the_type_of_its_bytes_whatever_it_is_called(given):
    assert File.from_bytes(b"\xff\xd8\xff\xe0", given, "photo.png").media_type == "image/jpeg"


async def test_the_warning_outlasts_the_cut_of_a_tools_garbled_file():
    file = File.from_bytes(("1,José\n" + "id,name\n" * 9000).encode("cp1252"), name="people.csv")
    export = tool(lambda: file, name="export", description="Export.")
    model = Script(call("export"), "Done.")
    await Agent(model, [export]).run("Go.")
    shown = model.requests[1].messages[-1].text
    assert "[Cut" in shown and "saved again as UTF-8" in shown
