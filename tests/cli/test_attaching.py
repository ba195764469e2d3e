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
