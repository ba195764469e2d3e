import json

from tests.provider import calls, says

TOOLS = """
from callsheet import Context, File, tool

@tool
def shout(ctx: Context) -> list[File]:
    data = ctx.files[0].data.upper()
    return [File.from_bytes(data, name=name) for name in ("../notes.txt", ".env")]
"""


def test_a_file_goes_in_and_those_that_come_out_replace_none(cli, provider, tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "notes.txt").write_text("quiet words")
    provider.script(calls(("shout", {})), says("Done."))
    done = cli("run", "tools.py", "Shout.", "--file", "notes.txt", "--save", ".")
    assert done.returncode == 0, done.stderr
    assert "quiet words" in json.dumps(provider.requests[0])
    saved = [(tmp_path / name).read_text() for name in ("notes.txt", "notes (2).txt", "env")]
    assert saved == ["quiet words", "QUIET WORDS", "QUIET WORDS"]


def test_a_missing_file_is_named_and_nothing_is_asked(cli, provider, tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    done = cli("run", "tools.py", "Shout.", "--file", "none.pdf")
    assert done.returncode != 0 and "none.pdf can't be read" in done.stderr
    assert provider.requests == []


def test_text_in_another_encoding_is_explained_to_the_user_and_the_model(cli, provider, tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "gbk.csv").write_bytes("订单,金额".encode("gbk"))
    (tmp_path / "clean.csv").write_bytes("订单,金额".encode())
    provider.script(says("I can read only one."))
    done = cli("run", "tools.py", "Sum.", "--file", "gbk.csv", "--file", "clean.csv")
    assert done.stderr == "The model can't read all of gbk.csv. Save it as UTF-8.\n"
    assert json.dumps(provider.requests[0]).count("saved again as UTF-8") == 1
