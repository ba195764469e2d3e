"""What crosses between an isolated tool's process and its parent: pickles."""

import functools
import importlib.util
import io
import pickle
import sys
import threading
from types import FunctionType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from callsheet.context import Context
from callsheet.tools.tool import Tool

to_parent: Any = None  # the pipe, in a worker
_sending = threading.Lock()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a module's objects by name, and those of `__main__` or a notebook by value."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tool):
            return functools.partial, (value.fn,)
        if isinstance(value, Context):
            calls = functools.partial(tuple, tuple(value.calls))
            plain = value.deps, value.caller, value.run_id, value.key, value.deadline
            files = functools.partial(tuple, tuple(value.files))
            return Context, (*plain, calls, _progress, files, value.user)
        if isinstance(value, FunctionType) and value.__module__ != "__main__":
            # After @tool, the function's name refers to the Tool, so pickle would not find the
            # function under it.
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


def send(*message: object) -> None:
    with _sending:
        to_parent.write(pickle.dumps(message))
        to_parent.flush()


def _progress(message: str, done: float | None, total: float | None) -> None:
    send("progress", message, done, total)
