import asyncio
import importlib.util
import os
import subprocess
import sys
import threading

import psutil
import pytest

from callsheet import Caller, Context, ToolError

SOURCE = """
import dataclasses, os, pathlib, subprocess, sys, threading, time
from callsheet import Context, ToolError, tool

@dataclasses.dataclass
class Point:
    x: int

class Refusal(ToolError):
    def __init__(self, what, why):
        super().__init__(f"{what}: {why}")

@tool(isolated=True)
async def move(ctx: Context, point: Point):
    assert isinstance(point, Point)
    ctx.progress("moving", 1, 2)
    return Point(point.x + ctx.deps), ctx.caller.id, os.getpid()

@tool(isolated=True)
def act(how: str):
    if how == "refuse":
        raise Refusal("no", "closed")
    return {"lock": threading.Lock, "exit": sys.exit, "die": lambda: os._exit(1)}[how]()

@tool(isolated=True)
def hang(file: str):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    pathlib.Path(file + "~").write_text(f"{os.getpid()} {child.pid}")
    os.rename(file + "~", file)
    time.sleep(60)
"""


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    path = tmp_path_factory.mktemp("isolated") / "my tools.py"
    path.write_text(SOURCE + "LOCK = threading.Lock()\n")
    spec = importlib.util.spec_from_file_location("loaded_by_path", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    yield module
    del sys.modules[spec.name]


async def run(tool, text, deps=1, **more):
    return await tool.invoke(tool.check(text), Context(deps, Caller("ann"), **more))


async def pids_in(file):
    while not file.exists():
        await asyncio.sleep(0.02)
    return [psutil.Process(int(pid)) for pid in file.read_text().split()]


async def until_dead(processes):
    async with asyncio.timeout(10):
        for process in processes:
            try:
                while process.status() != psutil.STATUS_ZOMBIE:
                    await asyncio.sleep(0.02)
            except psutil.NoSuchProcess:
                pass


async def test_a_tool_from_a_file_runs_in_a_process_that_is_kept(tools):
    heard = []
    first = await run(tools.move, '{"point": {"x": 1}}', _report=lambda *a: heard.append(a))
    assert first[:2] == (tools.Point(2), "ann") and first[2] != os.getpid()
    assert heard == [("moving", 1, 2)]
    assert await run(tools.move, '{"point": {"x": 1}}') == first


async def test_every_outcome_crosses_back(tools):
    assert "lock" in await run(tools.act, '{"how": "lock"}')
    for how, error in [("refuse", ToolError), ("?", KeyError), ("exit", RuntimeError)]:
        with pytest.raises(error):
            await run(tools.act, f'{{"how": "{how}"}}')
    with pytest.raises(RuntimeError, match="terminated"):
        await run(tools.act, '{"how": "die"}')


async def test_deps_that_cannot_cross_start_nothing(tools, caplog):
    with pytest.raises(ToolError, match="could not be started"):
        await run(tools.move, '{"point": {"x": 1}}', threading.Lock())
    assert "pickle" in caplog.text


async def test_cancelling_kills_the_process_and_its_children(tools, tmp_path):
    task = asyncio.create_task(run(tools.hang, repr({"file": str(tmp_path / "pids")})))
    processes = await pids_in(tmp_path / "pids")
    task.cancel()
    await asyncio.wait([task])
    await until_dead(processes)
    assert task.cancelled()


MAIN = """
import asyncio
from callsheet import Caller
ctx = Context(1, Caller("ann"))
point = asyncio.run(move.invoke(move.check('{"point": {"x": 1}}'), ctx))[0]
print(point == Point(2), flush=True)
call = hang.invoke(hang.check('{"file": "pids"}'), ctx)
threading.Thread(target=asyncio.run, args=(call,), daemon=True).start()
sys.stdin.read()
"""


@pytest.mark.parametrize(("start", "killed"), [(["main.py"], True), (["-c", SOURCE + MAIN], False)])
async def test_a_tool_of_main_runs_and_ends_with_its_program(tmp_path, start, killed):
    (tmp_path / "main.py").write_text(SOURCE + MAIN)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *start], cwd=tmp_path, text=True, **pipes) as program:
        try:
            assert program.stdout.readline() == "True\n"
            processes = await pids_in(tmp_path / "pids")
            program.kill() if killed else program.stdin.close()
            await until_dead(processes)
        finally:
            program.kill()
