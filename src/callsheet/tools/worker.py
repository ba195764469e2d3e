"""The inside of an isolated tool's process, and the pickling that both ends share."""

import asyncio
import contextlib
import functools
import importlib.util
import inspect
import io
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from types import FunctionType
from typing import Any, BinaryIO

import cloudpickle  # type: ignore[import-untyped]
import psutil

from callsheet.context import Context
from callsheet.errors import ToolError
from callsheet.tools.results import render
from callsheet.tools.threads import as_failure
from callsheet.tools.tool import Tool

_Outcome = tuple[object, Exception | None]
_sending = threading.Lock()
_to_parent: BinaryIO


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """What a module holds goes by name. What `__main__` or a notebook holds goes by value."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tool):
            return functools.partial, (value.fn,)
        if isinstance(value, Context):
            calls = functools.partial(tuple, tuple(value.calls))
            plain = value.deps, value.caller, value.run_id, value.key, value.deadline
            return Context, (*plain, calls, _progress)
        if isinstance(value, FunctionType) and value.__module__ != "__main__":
            # Its name now belongs to the Tool, so pickle would not find it.
            found: Any = sys.modules.get(value.__module__)
            for name in value.__qualname__.split("."):
                found = getattr(found, name, None)
            if isinstance(found, Tool) and found.fn is value:
                return _undecorated, (value.__module__, value.__qualname__)
        return super().reducer_override(value)


def pickled(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def _undecorated(module: str, path: str) -> object:
    found: Any = functools.reduce(getattr, path.split("."), importlib.import_module(module))
    return found.fn


def kill_tree(pid: int) -> None:
    """Kill a worker's descendants and its process group, which holds those that were orphaned."""
    with contextlib.suppress(psutil.Error):
        worker = psutil.Process(pid)
        children = worker.children(recursive=True)
        if pid != os.getpid():
            worker.kill()  # First, or it would carry on when it saw its child die.
        for child in children:
            with contextlib.suppress(psutil.Error):
                child.kill()
    if hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def serve() -> None:
    global _to_parent
    # The tool must not read the jobs, nor print among the answers.
    from_parent, _to_parent = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(from_parent, jobs), daemon=True).start()
    while True:
        outcome = _run(*jobs.get())
        answer = b""
        if not isinstance(outcome[1], ToolError):  # Only its text matters, and that must arrive.
            with contextlib.suppress(Exception):
                answer = pickled(outcome)
        _send("done", answer, _plain(*outcome))


def _listen(from_parent: BinaryIO, jobs: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            jobs.put(pickle.load(from_parent))
    finally:  # The parent is gone, and a write must not go on once its run is taken over.
        kill_tree(os.getpid())
        os._exit(1)


def _send(*message: object) -> None:
    with _sending:
        _to_parent.write(pickle.dumps(message))
        _to_parent.flush()


def _progress(message: str, done: float | None, total: float | None) -> None:
    _send("progress", message, done, total)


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
        fn, args, kwargs = pickle.loads(call)
        value = fn(*args, **kwargs)
        if inspect.isawaitable(value):
            value = asyncio.run(asyncio.wait_for(value, None))
        return value, None
    except BaseException as error:
        failure = as_failure(error)
        failure.add_note(traceback.format_exc())
        return None, failure


def _plain(value: object, failure: Exception | None) -> _Outcome:
    """An outcome that is sure to cross, for when the real one can't be pickled or unpickled."""
    if failure is None:
        return render(value, 1_000_000)[0], None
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
