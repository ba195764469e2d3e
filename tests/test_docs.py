"""Every Python block of the docs runs, and every link between pages leads somewhere."""

import inspect
import os
import re
from pathlib import Path

import pytest

import callsheet
import callsheet.testing
from callsheet.tools.tool import Options
from tests import forks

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
    env = {name: value for name, value in os.environ.items() if not name.startswith("CALLSHEET_")}
    done = forks.run(["-c", RUNNER, page, BLOCK.pattern], cwd=tmp_path, env=env)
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


def test_the_site_lists_every_page():
    navigation = (ROOT / "zensical.toml").read_text("utf-8")
    assert not [page for page in PAGES if f'"{page.relative_to(ROOT)}"' not in navigation]


def test_the_api_pages_have_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api-*.md"))
    shown = set(re.findall(r"^::: callsheet\.(\S+)$", pages, re.MULTILINE))
    names = {*callsheet.__all__, *(f"testing.{name}" for name in callsheet.testing.__all__)}
    assert names - shown == {"Event"}  # A union has no docstring, and runs.md lists its members.


@pytest.mark.parametrize("kind", [callsheet.Agent, callsheet.Run, callsheet.Registry])
def test_every_public_member_has_the_docstring_that_its_page_needs(kind):
    members = {name: member for name, member in vars(kind).items() if not name.startswith("_")}
    assert not [name for name, member in members.items() if not member.__doc__]


def test_the_reference_has_every_option_limit_and_flag():
    for page, names in {
        "tools.md": Options.__annotations__,
        "runs.md": callsheet.Limits.__struct_fields__,
        "models.md": list(inspect.signature(callsheet.Model).parameters)[1:],
    }.items():
        text = (ROOT / "docs" / page).read_text("utf-8")
        assert not [name for name in names if f"`{name}`" not in text]
    settings = inspect.signature(callsheet.Agent).parameters
    assert not [name for name in settings if f" {name}: " not in callsheet.Agent.__doc__]
    flags = re.findall(r'"(--[a-z-]+)"', (ROOT / "src/callsheet/cli/parser.py").read_text())
    commands = (ROOT / "docs/cli.md").read_text("utf-8")
    assert not [flag for flag in flags if flag not in commands]
