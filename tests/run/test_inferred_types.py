"""A user's type checker knows the type of an answer."""

import subprocess
import sys

TYPED = """
from typing import assert_type
from callsheet import Agent, Context, tool

class Review: ...

@tool(read_only=True)
def add(ctx: Context[str], a: int) -> int:
    return a + len(ctx.deps)

async def main(ctx: Context[str]) -> None:
    agent = Agent("local", [add])
    assert_type(add(ctx, 1), int)
    assert_type((await agent.run("q")).answer, str)
    assert_type((await agent.run("q", output=Review)).answer, Review)
    assert_type(agent.run_sync("q", output=list[Review]).answer, list[Review])
    assert_type((await Agent("local", output=Review).run("q")).answer, Review)
    async for event in agent.stream("q"):
        if event.type == "text":
            assert_type(event.text, str)
"""


def test_mypy_infers_the_answers_type(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent"]
    done = subprocess.run([*command, tmp_path / "typed.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
