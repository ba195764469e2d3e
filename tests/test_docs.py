"""Every Python block of the docs runs, and every link between pages leads somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import callsheet

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)

# A page's blocks share a namespace. A hosted model is stood in for, so that nothing is sent.
RUNNER = """
import ast, asyncio, inspect, re, sys
from callsheet import Model, Reply

async def stand_in(self, request, sink):
    return Reply("An answer.")

Model.send = stand_in
page = open(sys.argv[1], encoding="utf-8").read()
with asyncio.Runner() as runner:
    for block in re.finditer(sys.argv[2], page, re.MULTILINE | re.DOTALL):
        source = "\\n" * page.count("\\n", 0, block.start(1)) + block[1]
        code = compile(source, sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(result := eval(code, globals())):
            runner.run(result)
"""


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path):
    command = [sys.executable, "-c", RUNNER, page, BLOCK.pattern]
    env = {name: value for name, value in os.environ.items() if not name.startswith("CALLSHEET_")}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_links_lead_somewhere():
    broken = [
        f"{page.name}: {target}"
        for page in PAGES
        for target in re.findall(
            r"\]\((?!\w+:|#)([^)#\s]+)", BLOCK.sub("", page.read_text("utf-8"))
        )
        if not (page.parent / target).exists()
    ]
    assert not broken


def test_the_reference_has_every_public_name_limit_and_flag():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    names = [*callsheet.__all__, *callsheet.Limits.__struct_fields__]
    for kind in (callsheet.Agent, callsheet.Run, callsheet.Registry):
        names += [name for name in vars(kind) if not name.startswith("_")]
    assert not [name for name in names if not re.search(rf"`[^`]*\b{name}\b", reference)]
    flags = re.findall(r'"(--[a-z-]+)"', (ROOT / "src/callsheet/cli/parser.py").read_text())
    commands = (ROOT / "docs/cli.md").read_text("utf-8")
    assert not [flag for flag in flags if flag not in commands]
