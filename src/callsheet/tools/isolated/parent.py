"""Worker processes for isolated tools. Each runs one call at a time, so it can be killed alone.

Pickles go to a worker on its stdin and come back on its stdout; `child.py` is the other end.
"""

import atexit
import contextlib
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from callsheet.context import Context
from callsheet.errors import ToolError
from callsheet.jsontext import Json
from callsheet.tools.functions import innermost
from callsheet.tools.isolated.child import kill_tree
from callsheet.tools.isolated.wire import pickled
from callsheet.tools.reading import Reader
from callsheet.tools.threads import in_thread

MAX_IDLE = 4
log = logging.getLogger("callsheet")
_START = (
    "import sys; sys.path[:] = sys.argv[1:];"
    "from callsheet.tools.isolated.child import serve; serve()"
)


class _Worker:
    def __init__(self) -> None:
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the run, which lets a started write finish.
        )
        _alive.add(self)

    def call(self, job: object, ctx: Context[Any]) -> Any:
        try:
            pickle.dump(job, self.process.stdin)
            self.process.stdin.flush()
            while (message := pickle.load(self.process.stdout))[0] == "progress":
                ctx.progress(*message[1:])
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            raise RuntimeError("The tool's process was terminated before it answered.") from None
        return message[1:]

    def kill(self) -> None:
        _alive.discard(self)
        # A process id can't be reused until the process has been waited for.
        if self.process.returncode is None:
            kill_tree(self.process.pid)
        self.process.wait()
        self.process.stdout.raw.close()  # The buffer's lock may be held by a call that is reading.
        with contextlib.suppress(OSError):
            self.process.stdin.close()


_alive: set[_Worker] = set()
_idle: list[_Worker] = []


@atexit.register
def _kill_all() -> None:
    for worker in list(_alive):
        worker.kill()


def _disown_all() -> None:
    _alive.clear()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


async def in_process(
    fn: Callable[..., Any], args: list[Any], kwargs: Json, reader: Reader, ctx: Context[Any]
) -> object:
    """Call `fn` and read its result in another process. Cancelling kills it and its children."""
    try:
        call = pickled((fn, args, kwargs, reader))
    except Exception as error:
        log.exception("An isolated tool, with its arguments and deps, must be fit to pickle.")
        raise ToolError("The tool could not be started.") from error
    job = sys.path, os.getcwd(), dict(os.environ), _home(fn), call  # noqa: PTH109
    worker = _take()
    try:
        answer, fallback = await in_thread(lambda: worker.call(job, ctx))
    except BaseException:
        await in_thread(worker.kill)
        raise
    if len(_idle) < MAX_IDLE:
        _idle.append(worker)
    else:
        worker.kill()
    try:
        value, failure = pickle.loads(answer)
    except Exception:
        value, failure = fallback
    if failure is not None:
        raise failure
    return value


def _take() -> _Worker:
    with contextlib.suppress(IndexError):
        while (worker := _idle.pop()).process.poll() is not None:
            worker.kill()
        return worker
    return _Worker()


def _home(fn: Callable[..., Any]) -> tuple[str, str] | None:
    """The name and file of a tool's module, which may have been loaded by its path."""
    name = getattr(innermost(fn), "__module__", "__main__")
    path = getattr(sys.modules.get(name), "__file__", None)
    return (name, path) if path and name != "__main__" else None
