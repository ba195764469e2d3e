"""Daemon threads for sync tools. One that is stuck holds up neither other calls nor exit."""

import asyncio
import contextlib
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from callsheet.jsontext import Json

IDLE_SECONDS = 30

_Outcome = tuple[Any, BaseException | None]


class _Job(Struct, eq=False):
    work: Callable[[], Any]
    context: contextvars.Context
    unfinished: "threading.Lock"  # held until there is an outcome
    outcome: _Outcome | None = None
    future: asyncio.Future[None] | None = None  # set once the caller awaits the outcome


# The inboxes of idle threads. The list needs no lock, because each list operation is atomic.
_idle: list[queue.SimpleQueue[_Job]] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def call_anywhere(
    fn: Callable[..., Any], awaits: bool, args: list[Any], kwargs: Json
) -> object:
    """Call a user's function: here if it `awaits`, and else in a thread."""
    try:
        value = fn(*args, **kwargs) if awaits else await in_thread(lambda: fn(*args, **kwargs))
        while type(value) is not str and inspect.isawaitable(value):
            value = await value
        return value
    except SystemExit as error:
        raise as_failure(error) from error
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and not task.cancelling():
            raise as_failure(error) from error  # Something it awaited was cancelled, not the call.
        raise


async def in_thread(work: Callable[[], Any], block_for: float = 0) -> Any:
    """Run `work` in a thread, with the caller's contextvars. If cancelled, the work goes on.

    For the first `block_for` seconds the event loop waits too. That costs less CPU than waking it.
    """
    job = _Job(work, contextvars.copy_context(), threading.Lock())
    job.unfinished.acquire()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="callsheet-tool", daemon=True).start()
    inbox.put(job)
    if not (block_for and job.unfinished.acquire(timeout=block_for)):
        job.future = asyncio.get_running_loop().create_future()
        if job.outcome is None:  # Otherwise the thread may have ended too early to see the future.
            await job.future
    assert job.outcome
    value, error = job.outcome
    if error is None:
        return value
    raise as_failure(error)


def as_failure(error: BaseException) -> Exception:
    """The exception, or an ordinary one in its place if it would stop the event loop or the run."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    failure = RuntimeError(f"The tool raised {type(error).__name__}.")
    failure.__cause__ = error
    return failure


def _serve(inbox: queue.SimpleQueue[_Job]) -> None:
    while True:
        try:
            _work(inbox, inbox.get(timeout=IDLE_SECONDS))
        except queue.Empty:
            # If the inbox is no longer listed, a caller has just taken it and will send a job.
            with contextlib.suppress(ValueError):
                _idle.remove(inbox)
                return


def _work(inbox: queue.SimpleQueue[_Job], job: _Job) -> None:
    outcome: _Outcome
    try:
        outcome = job.context.run(job.work), None
    except BaseException as error:
        outcome = None, error
    _idle.append(inbox)
    job.outcome = outcome
    job.unfinished.release()
    if future := job.future:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            future.get_loop().call_soon_threadsafe(_wake, future)


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
