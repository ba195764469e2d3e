"""The inside of an isolated tool's process."""

import asyncio
import contextlib
import importlib.util
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from typing import Any, BinaryIO

import psutil

from callsheet.errors import ToolError
from callsheet.tools.isolated import wire
from callsheet.tools.results import MAX_RESULT_CHARS, render
from callsheet.tools.threads import as_failure

_Outcome = tuple[object, Exception | None]


def kill_tree(pid: int) -> None:
    """Kill a worker's descendants and its process group, which holds those that were orphaned."""
    with contextlib.suppress(psutil.Error):
        worker = psutil.Process(pid)
        children = worker.children(recursive=True)
        if pid != os.getpid():
            # The worker dies before its children, or it would carry on when one of them died.
            worker.kill()
        for child in children:
            with contextlib.suppress(psutil.Error):
                child.kill()
    if hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def serve() -> None:
    # The tool must not read the jobs, nor print among the answers.
    from_parent, wire.to_parent = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(from_parent, jobs), daemon=True).start()
    while True:
        outcome = _run(*jobs.get())
        answer = b""
        # A ToolError goes by its text alone, which can't fail to unpickle.
        if not isinstance(outcome[1], ToolError):
            with contextlib.suppress(Exception):
                answer = wire.pickled(outcome)
        wire.send("done", answer, _plain(*outcome))


def _listen(from_parent: BinaryIO, jobs: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            jobs.put(pickle.load(from_parent))
    finally:  # The parent is gone, and a write must not go on once its run is taken over.
        kill_tree(os.getpid())
        os._exit(1)


def _run(
    path: list[str], folder: str, env: dict[str, str], home: tuple[str, str] | None, call: bytes
) -> _Outcome:
    try:
        sys.path[:] = path
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(env)
        if home:
            _load(*home)
        fn, args, kwargs, reader = pickle.loads(call)
        value = reader.begin(fn(*args, **kwargs))
        if reader.needs_loop(value):
            value = asyncio.run(reader.finish(value))
        return value, None
    except BaseException as error:
        failure = as_failure(error)
        failure.add_note(traceback.format_exc())
        return None, failure


def _plain(value: object, failure: Exception | None) -> _Outcome:
    """An outcome of plain text, which is used if the real one can't be pickled or unpickled."""
    if failure is None:
        return render(value, MAX_RESULT_CHARS)[0], None
    if isinstance(failure, ToolError):
        return None, ToolError(str(failure))
    return None, RuntimeError(failure.__notes__[-1])


def _load(name: str, file: str) -> None:
    if getattr(sys.modules.get(name), "__file__", None) == file:
        return
    try:
        found = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        found = None
    if found and found.origin == file:
        return  # An ordinary import will do.
    spec = importlib.util.spec_from_file_location(name, file)
    if spec and spec.loader:
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
