"""Runs a script in one of pydantic-monty's worker processes, from one batch of calls to the next.

The script reaches nothing but the functions that it is given. Its clock and its random numbers are
fixed, so it takes the same course whenever it gets the same results.
"""

import atexit
import os
import re
import signal
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

import pydantic_monty as monty

from callsheet.errors import ToolError
from callsheet.jsontext import Json
from callsheet.run.drive import logger
from callsheet.run.scripts.prelude import (
    ASK,
    NOT_AWAITED,
    NOW,
    PREFIX,
    PRELUDE_FILE,
    UNAWAITED,
    prelude_for,
)
from callsheet.run.scripts.signatures import Function
from callsheet.run.scripts.sleeps import Sleeps
from callsheet.run.tasks import spawn
from callsheet.tools.results import MAX_RESULT_CHARS, render
from callsheet.tools.threads import in_thread

CALLS = 1000
MEMORY = 256 * 2**20
WORKERS = 256  # A script keeps its worker while its calls run, and an idle worker is small.
PAUSES = 20 * CALLS  # A script pauses for each call, each result and each sleep.
# Between two calls, most scripts compute for less time than it takes to wake an event loop. So once
# an answer of the worker's has come this quickly, the loop itself waits for the next ones, for up
# to `BLOCKING_SECONDS`. On a busy loop no answer comes so quickly.
QUICK_SECONDS = 0.0005
BLOCKING_SECONDS = 0.005
LONGEST_BLOCK_SECONDS = 0.001  # for one answer
AWAIT = "Each tool is an async function: write `await` before its call."
FORKED = (
    "Code mode can't work in a process that was forked after a script had run. "
    "Fork before the first script, or start the process with multiprocessing's spawn."
)
# Monty shows what can be awaited in these ways. CPython's differ, so a real log doesn't match.
COROUTINE = re.compile(r"<coroutine object \w+>|<gather\(\d+\)>|<Task pending name='Task-\d+'>")
_TEXTS, _COLLECTIONS = (str, bytes), (list, tuple, set, frozenset)


class Asked(NamedTuple):
    function: Function
    arguments: str  # as JSON


class Finished(NamedTuple):
    value: str
    unawaited: list[str]  # the functions that it called and never awaited, which did not run
    unmade: list[str]  # the other writes that its text calls, and that it never got to


class Failed(NamedTuple):
    message: str
    has_crashed: bool = False  # Its worker died, which may be no fault of the script's.


Progress = list[Asked] | Finished | Failed


class Sandbox:
    """One running script. It computes in a thread, so that the event loop goes on meanwhile."""

    def __init__(
        self, code: str, functions: Mapping[str, Function], seconds: float, clock: float, seed: str
    ) -> None:
        self._code, self._functions, self._seconds = code, functions, seconds
        self._clock, self._seed = clock, seed
        self._output = monty.CollectString(MAX_RESULT_CHARS)
        self._checkout = ExitStack()
        self._session: monty.MontySession | None = None
        self._busy = threading.Lock()
        self._is_closed = False
        self._pid: int | None = None
        self._paused: monty.FutureSnapshot | monty.FunctionSnapshot | None = None
        # These two are by the number that Monty gives each future.
        self._asked: dict[int, Asked] = {}  # the calls with no result yet
        # An error in a call's arguments is raised once the script waits, when Monty knows its line.
        self._mistakes: dict[int, Exception] = {}
        self._sleeps = Sleeps()
        self._called: set[str] = set()
        self._calls = 0
        self._blocks_until = 0.0
        self._raised: set[str] = set()

    @property
    def printed(self) -> str:
        return self._output.output

    async def go_on(self, results: Sequence[object]) -> Progress:
        """Give the script the results of its last batch, each a value or a `ToolError`."""
        began = time.monotonic()
        block_for = LONGEST_BLOCK_SECONDS if began < self._blocks_until else 0
        progress: Progress = await in_thread(partial(self._guarded, results), block_for)
        if not block_for and time.monotonic() - began < QUICK_SECONDS:
            self._blocks_until = began + BLOCKING_SECONDS
        return progress

    def close(self) -> None:
        """Give the worker back to the pool, or kill it if the script is still computing."""
        self._is_closed = True
        if self._busy.locked() and self._pid:
            with suppress(OSError):
                os.kill(self._pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        spawn(in_thread(self._release))

    def _release(self) -> None:
        with self._busy, suppress(monty.MontyError):
            self._checkout.close()

    def _guarded(self, results: Sequence[object]) -> Progress:
        with self._busy:
            try:
                if self._is_closed:
                    return Failed("The script was stopped.")
                if _pools and os.getpid() not in _pools:
                    logger.error(FORKED)
                    return Failed("No script can run in this process. Call the tools directly.")
                return self._until_batch(self._resume(results) if self._paused else self._start())
            except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
                return Failed(self._explained(error))
            except monty.MontyCrashedError as error:
                if error.timed_out:
                    return Failed(self._too_slow)
                return Failed("The script's sandbox crashed.", has_crashed=True)
            except TimeoutError:
                return Failed("Too many scripts are running. Call the tools directly.")
            except (monty.MontyError, UnicodeError) as error:
                return Failed(f"The script could not go on: {error}")

    def _start(self) -> monty.SyncSnapshot:
        checkout = _pool().checkout(
            limits={
                "max_feed_duration_secs": self._seconds,
                "max_memory": MEMORY,
                "max_suspensions": PAUSES,
            },
            os_policy={
                "datetime": datetime.fromtimestamp(self._clock).astimezone(),
                "random_start": {"seed": self._seed},
                "sleep": "call_host",
            },
        )
        session = self._session = self._checkout.enter_context(checkout)
        session.feed_run(prelude_for(self._code, self._functions))
        self._pid = session.worker_pid
        code = "" if self._is_closed else self._code
        return session.feed_start(code, print_callback=self._output)

    def _resume(self, results: Sequence[object]) -> monty.SyncSnapshot:
        assert self._paused
        settled: dict[int, monty.ExternalSettledResult] = {}
        for future, result in zip(self._asked, results, strict=True):
            if isinstance(result, ToolError):
                self._raised.add(str(result))
                settled[future] = {"exception": RuntimeError(str(result))}
            else:
                settled[future] = {"return_value": result}
        self._asked = {}
        self._sleeps.count_a_batch()
        if isinstance(self._paused, monty.FunctionSnapshot):
            return self._paused.resume(settled[self._paused.call_id])
        return self._paused.resume(settled)

    def _until_batch(self, pause: monty.SyncSnapshot) -> Progress:
        while self._calls <= CALLS:
            if isinstance(pause, monty.FunctionSnapshot):
                if answer := self._answer(pause):
                    pause = pause.resume(answer)
                elif pause.is_os_function:  # files, the environment, and modules that Monty lacks
                    pause = pause.resume_not_handled()
                elif self._calls <= CALLS:
                    self._paused = pause
                    return list(self._asked.values())
            elif isinstance(pause, monty.FutureSnapshot):
                self._paused, pending = pause, set(pause.pending_call_ids)
                self._asked = {n: one for n, one in self._asked.items() if n in pending}
                if mistakes := {n: self._mistakes.pop(n) for n in pending & self._mistakes.keys()}:
                    pause = pause.resume({n: {"exception": one} for n, one in mistakes.items()})
                elif (sleep := self._sleeps.take(pending, may_skip=not self._asked)) is not None:
                    pause = pause.resume({sleep: {"return_value": None}})
                elif self._asked:
                    return list(self._asked.values())
                else:
                    return Failed("The script awaits something that can never come.")
            elif isinstance(pause, monty.MontyComplete):
                return self._finished(pause.output)
            else:  # The script uses a name that nothing defines.
                pause = pause.resume()
        return Failed(f"A script may make {CALLS:,} calls, and this one was stopped at the next.")

    def _answer(self, pause: monty.FunctionSnapshot) -> monty.ExternalResult | None:
        """Note a call, and give what the script goes on with, if that is known at once."""
        called, number = pause.function_name, pause.call_id
        match pause.args:
            case [str(name), [*args], dict(kwargs)] if called in (ASK, NOW):
                try:
                    self._take_call(number, name, args, kwargs)
                except (NameError, TypeError, ValueError) as error:
                    if called == NOW:
                        return {"exception": error}
                    self._mistakes[number] = error
                return {"future": ...} if called == ASK else None
            case [float(seconds)] if called == "asyncio.sleep":
                self._sleeps.add(number, seconds)
                return {"future": ...}
            case [_] if called == "time.sleep":
                return {"return_value": None}
        if pause.is_os_function:
            return None
        return {"exception": NameError(f"name {called!r} is not defined")}

    def _take_call(self, number: int, name: str, args: list[object], kwargs: Json) -> None:
        if not (function := self._functions.get(name)):
            raise NameError(f"name {name!r} is not defined")
        self._asked[number] = Asked(function, _as_arguments(function.arguments(args, kwargs)))
        self._calls += 1
        self._called.add(name)

    def _finished(self, value: object) -> Finished | Failed:
        try:
            text = "" if value is None else _text(value, "The script's value")
        except ValueError as error:
            return Failed(str(error))
        assert self._session
        unawaited = [asked.function.name for asked in self._asked.values()]
        counts = self._session.feed_run(UNAWAITED)
        if isinstance(counts, dict):  # The script could have assigned anything to that name.
            unawaited += [name for name, n in counts.items() if n and name in self._functions]
        own = re.findall(r"<coroutine object (\w+)", text)  # as from `main()` with no `await`
        unawaited += [name for name in own if not name.startswith(PREFIX)]
        # A write may also go unmade because a function of the script's own was never awaited.
        named = self._functions.keys() & re.findall(r"(\w+)\(", self._code)
        writes = (name for name in named if not self._functions[name].tool.read_only)
        return Finished(text, unawaited, sorted({*writes} - self._called - {*unawaited}))

    @property
    def _too_slow(self) -> str:
        return f"The script computed for more than {self._seconds:g} s, and was stopped."

    def _explained(self, error: monty.MontyRuntimeError | monty.MontySyntaxError) -> str:
        message, cause = error.display("type-msg")[:4000], error.exception()
        if str(cause) in self._raised:
            message = f"ToolError: {cause!s:.4000}"
        elif isinstance(cause, TimeoutError) and "time limit" in message:
            message = self._too_slow
        elif isinstance(cause, MemoryError):
            most = f"hold {MEMORY >> 20} MB and print {MAX_RESULT_CHARS:,} characters"
            message = f"MemoryError: a script may {most}."
        elif "coroutine" in message:
            message += f"\n{AWAIT}"
        if frames := [one for one in error.traceback() if one.filename != PRELUDE_FILE]:
            line, source = frames[-1].line, frames[-1].source_line or ""
        elif self._paused and (awaiting := self._paused.position).filename != PRELUDE_FILE:
            # A gathered call is a task of its own, with no frame in the script.
            before = self._code.encode()[: awaiting.start].count(b"\n")
            line, source = before + 1, self._code.split("\n")[before]
        else:
            return message
        return f"Line {line}: {source.strip():.200}\n{message}"


def _as_arguments(arguments: Json) -> str:
    text = _text(arguments, "A call's arguments")
    if COROUTINE.search(text):  # The script has formatted it into a string.
        raise TypeError(NOT_AWAITED)
    return text


def _text(value: object, what: str) -> str:
    """A value as text, or `ValueError` if that is too long.

    It is measured first, since a small value whose parts are shared can be endless as JSON.
    """
    size, parts = 0, [value]
    while parts and size <= MAX_RESULT_CHARS:
        part = parts.pop()
        if isinstance(part, _TEXTS):
            size += len(part)
        elif isinstance(part, dict):
            size += len(part)
            parts += [*part, *part.values()]
        elif isinstance(part, _COLLECTIONS):
            size += len(part)
            parts += part
        else:
            size += 1
    if size > MAX_RESULT_CHARS or len(text := render(value, 2**62)[0]) > MAX_RESULT_CHARS:
        raise ValueError(f"{what} may have up to {MAX_RESULT_CHARS:,} characters. Give less.")
    return text


# By process. Monty's threads don't survive a fork and are never started again, so a child that
# finds its parent's pool here could only hang.
_pools: dict[int, monty.Monty] = {}
_opening = threading.Lock()


def _pool() -> monty.Monty:
    with _opening:
        if os.getpid() not in _pools:
            pool = monty.Monty(max_processes=WORKERS, checkout_timeout=10)
            _pools[os.getpid()] = pool.__enter__()
        return _pools[os.getpid()]


@atexit.register
def _close() -> None:
    if pool := _pools.pop(os.getpid(), None):
        pool.__exit__(None, None, None)
