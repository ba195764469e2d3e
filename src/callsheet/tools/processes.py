"""Processes for isolated tools. Each has an executor of its own, since a kill takes all of one."""

import asyncio
import dataclasses
import functools
import importlib.util
import inspect
import io
import logging
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FunctionType
from typing import Any

import cloudpickle
import loky
import psutil

from callsheet.context import Context
from callsheet.errors import ToolError
from callsheet.jsontext import Json
from callsheet.tools.results import render
from callsheet.tools.signature import innermost
from callsheet.tools.threads import as_failure, in_thread
from callsheet.tools.tool import Tool

MAX_IDLE = 4
IDLE_SECONDS = 60
log = logging.getLogger("callsheet")
_idle: list[Any] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def in_process(fn: Callable[..., Any], args: list[Any], kwargs: Json) -> object:
    """Call `fn` in another process. Cancelling kills that process and its children."""
    try:
        job = _pickled((fn, args, kwargs))
    except Exception as error:
        log.exception("An isolated tool, with its arguments and deps, must be fit to pickle.")
        raise ToolError("The tool could not be started.") from error
    executor, future = _submit(_work, sys.path, os.getcwd(), _home(fn), job)  # noqa: PTH109
    try:
        # Shielded, because loky trips over a cancelled future while it kills.
        waiting = asyncio.wrap_future(future)
        waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
        answer, fallback = await asyncio.shield(waiting)
    except BaseException:
        await in_thread(functools.partial(executor.shutdown, kill_workers=True))
        raise
    if len(_idle) < MAX_IDLE:
        _idle.append(executor)
    else:
        executor.shutdown(wait=False)
    try:
        value, failure = pickle.loads(answer)
    except Exception:
        value, failure = fallback
    if failure is not None:
        raise failure
    return value


def _submit(*job: Any) -> tuple[Any, Any]:
    while True:
        try:
            executor = _idle.pop()
            return executor, executor.submit(*job)
        except loky.BrokenProcessPool:
            continue  # Its process died while idle.
        except IndexError:
            executor = loky.ProcessPoolExecutor(
                1, timeout=IDLE_SECONDS, initializer=_die_with, initargs=(os.getpid(),)
            )
            return executor, executor.submit(*job)


def _home(fn: Callable[..., Any]) -> tuple[str, str] | None:
    """The name and file of a tool's module, which may have been loaded by its path."""
    name = getattr(innermost(fn), "__module__", "__main__")
    path = getattr(sys.modules.get(name), "__file__", None)
    return (name, path) if path and name != "__main__" else None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """What a module holds goes by name. What `__main__` or a notebook holds goes by value."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tool):
            return _same, (value.fn,)
        if isinstance(value, Context):
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr}
            calls = functools.partial(tuple, tuple(value.calls))
            return functools.partial(Context, value.deps, _calls=calls, **fields), ()
        if isinstance(value, FunctionType) and value.__module__ != "__main__":
            # Its name now belongs to the Tool, so pickle would not find it.
            found = getattr(sys.modules.get(value.__module__), value.__qualname__, None)
            if isinstance(found, Tool) and found.fn is value:
                return _undecorated, (value.__module__, value.__qualname__)
        return super().reducer_override(value)


def _pickled(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def _same(value: object) -> object:
    return value


def _undecorated(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name).fn


# The rest runs in the worker.


def _die_with(parent: int) -> None:
    """A write must not go on after its run has crashed and been taken over."""

    def watch() -> None:
        me = psutil.Process()
        while me.ppid() == parent:
            time.sleep(0.2)
        for child in me.children(recursive=True):
            child.kill()
        me.kill()

    threading.Thread(target=watch, daemon=True).start()


def _work(
    path: list[str], folder: str, home: tuple[str, str] | None, job: bytes
) -> tuple[bytes, tuple[object, Exception | None]]:
    """Give the pickled outcome, and a plain one for when that can't be unpickled."""
    sys.path[:] = path
    os.chdir(folder)
    value: object = None
    failure: Exception | None = None
    try:
        if home:
            _load(*home)
        fn, args, kwargs = pickle.loads(job)
        value = fn(*args, **kwargs)
        if inspect.isawaitable(value):
            value = asyncio.run(asyncio.wait_for(value, None))
    except BaseException as error:
        value, failure = None, error if isinstance(error, Exception) else as_failure(error)
        failure.add_note(traceback.format_exc())
    plain: tuple[object, Exception | None]
    if failure is None:
        plain = render(value, 1_000_000)[0], None
    else:
        plain = (
            None,
            ToolError(str(failure))
            if isinstance(failure, ToolError)
            else RuntimeError(repr(failure)),
        )
    try:
        return _pickled(plain if isinstance(failure, ToolError) else (value, failure)), plain
    except Exception:
        return b"", plain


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
