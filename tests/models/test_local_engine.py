"""The process that serves a model: sharing, privacy, queueing, cancelling, errors and exit."""

import asyncio
import multiprocessing
import os
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from callsheet import Agent, Limits, Model, RunFailed
from callsheet.errors import ModelError
from callsheet.messages import Declaration, Declarations, Image, Prompt, Request
from callsheet.models.faults import NoToolSupport
from callsheet.models.local.engine import engine_for, stop_all
from callsheet.testing import Script, fail
from tests.models.weights import embedded, need_extra, write_tiny

HELLO = Request([Prompt("Hello")])
PROGRAM = """
import asyncio, sys
from callsheet import Model
from callsheet.messages import Prompt, Request

async def main():
    model, started = Model(f"local:{sys.argv[1]}", max_tokens=10**6), asyncio.Event()
    task = asyncio.create_task(model.complete(Request([Prompt("Hi")]), lambda _: started.set()))
    await started.wait()
    print("started", flush=True)
    await asyncio.to_thread(sys.stdin.readline)

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    need_extra()
    from callsheet.models.local import convert

    folder = write_tiny(tmp_path_factory.mktemp("tiny"))
    convert.write(convert.describe(folder), folder, folder / "tiny.gguf")
    yield (folder / "tiny.gguf").resolve()
    stop_all()


@pytest.fixture
def copy(tiny, tmp_path):
    """The same model under a name that no engine has loaded."""
    (tmp_path / "copy.gguf").write_bytes(tiny.read_bytes())
    return tmp_path / "copy.gguf"


def test_naming_the_model_imports_nothing_heavy():
    code = "import sys, callsheet.models.local; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"xllamacpp", "gguf", "numpy", "huggingface_hub", "aiohttp"} & set(loaded)


async def test_without_the_extra_the_error_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ModelError, match=r'pip install "\.\[local\]"'):
        await embedded().send(HELLO, None)


async def test_images_are_refused_before_anything_is_loaded():
    with pytest.raises(ModelError, match="text only"):
        await embedded("missing.gguf").send(Request([Prompt("?", (Image.from_bytes(b""),))]), None)


async def test_a_stream_and_a_whole_reply_agree(tiny):
    model, deltas = embedded(tiny, max_tokens=4), []
    for reply in (await model.send(HELLO, None), await model.send(HELLO, deltas.append)):
        assert (reply.text, reply.finish, reply.usage.output_tokens) == ("!!!!", "cut", 4)
    assert [delta.text for delta in deltas] == ["!"] * 4


async def test_an_argument_with_no_description_gets_its_name_as_one(tiny):
    properties = {"first_name": {"type": "string"}, "age": {"description": "Years."}, "rest": True}
    tools = Declarations.of([Declaration("add", "", {"type": "object", "properties": properties})])
    body = embedded(tiny).body(Request([Prompt("?")], tools=tools), await engine_for(str(tiny)))
    described = {"first_name": {"type": "string", "description": "First name."}}
    assert body["tools"][0]["function"]["parameters"]["properties"] == properties | described
    assert properties["first_name"] == {"type": "string"}


async def test_a_template_that_drops_tools_says_so(tiny):
    tools = Declarations.of([Declaration("now", "The time.", {"type": "object"})])
    with pytest.raises(NoToolSupport):
        await embedded(tiny).send(Request([Prompt("When?")], tools=tools), None)


async def test_many_runs_on_many_loops_share_one_process_and_get_their_own_replies(copy):
    async def crowd():
        asks = (embedded(copy, max_tokens=n).send(HELLO, None) for n in range(1, 21))
        return [len(reply.text) for reply in await asyncio.gather(*asks)]

    before = set(psutil.Process().children())
    threads = [asyncio.to_thread(asyncio.run, crowd()) for _ in range(3)]
    assert await asyncio.gather(crowd(), *threads) == [list(range(1, 21))] * 4
    assert len(set(psutil.Process().children()) - before) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
async def test_a_fork_gets_its_own_process_and_leaves_the_parents_alone(tiny):
    engine = await engine_for(str(tiny))

    def child():
        reply = asyncio.run(embedded(tiny, max_tokens=2).send(HELLO, None))
        stop_all()
        sys.exit(reply.text != "!!")

    fork = multiprocessing.get_context("fork").Process(target=child)
    fork.start()
    fork.join()
    assert fork.exitcode == 0
    assert await engine_for(str(tiny)) is engine
    assert (await embedded(tiny, max_tokens=2).send(HELLO, None)).text == "!!"


async def test_no_port_is_open_and_the_socket_is_private(tiny):
    engine = await engine_for(str(tiny))
    connections = psutil.Process(engine.process.pid).net_connections("all")
    assert {connection.family for connection in connections} == {socket.AF_UNIX}
    folder = Path(engine.private)
    assert {Path(c.laddr).parent for c in connections if c.laddr} == {folder}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("sink", [None, lambda delta: None], ids=["whole", "streamed"])
async def test_cancelling_stops_a_reply_and_those_queued_behind_it(copy, monkeypatch, sink):
    monkeypatch.setenv("CALLSHEET_LOCAL_CONTEXT", "200000")  # Filling this takes many minutes.
    endless = embedded(copy, max_tokens=10**6)
    await endless.prepare()
    tasks = [asyncio.create_task(endless.send(HELLO, sink)) for _ in range(3)]
    await asyncio.sleep(0.3)
    assert all(task.cancel() for task in tasks)
    async with asyncio.timeout(30):
        assert (await embedded(copy, max_tokens=2).send(HELLO, None)).text == "!!"


async def test_a_crash_is_a_passing_fault_and_the_model_comes_back(copy):
    engine = await engine_for(str(copy))
    with pytest.raises(ModelError) as caught:
        await embedded(copy, max_tokens=10**6).send(HELLO, lambda _: engine.process.kill())
    assert caught.value.retryable
    engine.process.wait()
    assert (await embedded(copy, max_tokens=2).send(HELLO, None)).text == "!!"
    assert not Path(engine.private).exists()


@pytest.mark.parametrize("sink", [None, print], ids=["whole", "streamed"])
async def test_a_full_context_is_final_and_names_the_setting(tiny, sink):
    with pytest.raises(ModelError, match="CALLSHEET_LOCAL_CONTEXT") as caught:
        await embedded(tiny).send(Request([Prompt("word " * 4000)]), sink)
    assert (caught.value.kind, caught.value.retryable) == ("context", False)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"<html>Not found</html>" * 10, "not a whole GGUF"),
        (lambda data: data[:2000], "not a whole GGUF"),
        (lambda data: data[:-2000], "could not load .*corrupted or incomplete"),
    ],
)
async def test_a_bad_file_is_one_clear_error(copy, capfd, damage, message):
    copy.write_bytes(damage(copy.read_bytes()))
    with pytest.raises(ModelError, match=message):
        await embedded(copy).prepare()
    assert capfd.readouterr() == ("", "")


async def test_a_missing_system_library_is_named(copy, monkeypatch):
    (copy.parent / "xllamacpp.py").write_text("raise ImportError('libgomp.so.1: no such file')")
    monkeypatch.setenv("PYTHONPATH", str(copy.parent), prepend=os.pathsep)
    with pytest.raises(ModelError, match="apt install libgomp1"):
        await embedded(copy).prepare()


@pytest.fixture
def slow_to_load(copy, monkeypatch):
    """Its process needs a second to start."""
    (copy.parent / "sitecustomize.py").write_text("import time; time.sleep(1)")
    monkeypatch.setenv("PYTHONPATH", str(copy.parent), prepend=os.pathsep)
    return Model(f"local:{copy}", max_tokens=2)


@pytest.mark.parametrize("as_fallback", [False, True])
async def test_loading_is_off_the_runs_clock(slow_to_load, as_fallback):
    model = Script(fail(401), fallback=slow_to_load) if as_fallback else slow_to_load
    with pytest.raises(RunFailed) as failure:
        await Agent(model, limits=Limits(run_seconds=0.9)).run("Hello")
    assert (failure.value.run.stopped_by, failure.value.text) == ("max_tokens", "!!")


async def test_a_run_can_be_cancelled_while_its_model_loads(slow_to_load):
    agent = Agent(slow_to_load, journal=":memory:")
    run = asyncio.create_task(agent.run("Hello", id="a"))
    while not await agent.runs():
        await asyncio.sleep(0.01)
    assert (await agent.cancel("a")).status == (await run).status == "cancelled"


async def test_a_bad_setting_is_named(copy, monkeypatch):
    monkeypatch.setenv("CALLSHEET_LOCAL_THREADS", "many")
    with pytest.raises(ModelError, match="CALLSHEET_LOCAL_THREADS must be"):
        await embedded(copy).prepare()


@pytest.mark.parametrize("killed", [False, True])
def test_a_program_that_ends_in_mid_reply_leaves_nothing_behind(tiny, killed):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", PROGRAM, tiny], text=True, **pipes) as program:
        assert program.stdout.readline() == "started\n"
        (worker,) = psutil.Process(program.pid).children()
        (folder,) = {Path(c.laddr).parent for c in worker.net_connections("unix") if c.laddr}
        if killed:
            program.kill()
        assert program.communicate("\n") == ("", "")
    assert program.returncode == (-signal.SIGKILL if killed else 0)
    while is_alive(worker):
        psutil.wait_procs([worker], timeout=0.05)
    assert not folder.exists()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
