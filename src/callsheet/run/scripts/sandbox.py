"""Runs a script in one of pydantic-monty's worker processes, from one batch of calls to the next.

The script reaches nothing but the functions that it is given. Its clock and its random numbers are
fixed, so it takes the same course whenever it gets the same results.
"""

import atexit
import builtins
import keyword
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

import pydantic_monty as monty

from callsheet.errors import ToolError
from callsheet.jsontext import Json
from callsheet.run.scripts.signatures import Function
from callsheet.run.tasks import spawn
from callsheet.tools.results import MAX_RESULT_CHARS, render
from callsheet.tools.threads import in_thread

CALLS = 1000
MEMORY = 256 * 2**20
WORKERS = 256  # A script keeps its worker while its calls run, and an idle worker is small.
PAUSES = 20 * CALLS  # A script pauses for each call, each result and each name that it looks up.
# Between two calls, most scripts compute for less time than it takes to wake an event loop. So once
# a turn was this quick, which it never is on a busy loop, the loop waits for the next turns itself.
QUICK_SECONDS = 0.0005
BLOCKING_SECONDS = 0.005  # for all those turns together; a busy thread holds the GIL as long
# Monty has no exception classes of one's own, so `ToolError` is another name for a built-in one.
PRELUDE = "import asyncio, json\nToolError = RuntimeError"
PRELUDE_FILE = "<python-input-0>"  # as a traceback names it
# Monty asks for every call that has been written out as soon as the script awaits any one. So a
# write is a real coroutine in the script: calling it only plans it, and awaiting it asks for it.
PLAN, ASK, WRITE = "_callsheet_plan", "_callsheet_ask", "_callsheet_write"
AWAITED_WRITE = f"\nasync def {WRITE}(number): return await {ASK}(number)"
# A call and its result take two exchanges with the worker, since only the second shows what else
# the script awaits with it. A script that awaits each call at once is given its results in one.
NOW = "_callsheet_now"
CONCURRENT = frozenset({"gather", "create_task", "wait"})  # all that Monty's asyncio has for that
AWAIT = "Each tool is an async function: write `await` before its call."
# Monty gives what is no data as its `repr`.
COROUTINE = re.compile(r"<coroutine (?:external_future\(|object)")
NO_DATA = re.compile(r"Monty(StdType|Class|ClassType)Proxy\(|<function \S+ at 0x")
_SIZED, _HOLDERS = (str, bytes), (list, tuple, set, frozenset)


class Asked(NamedTuple):
    function: Function
    arguments: str  # as JSON


class Finished(NamedTuple):
    value: str
    unawaited: list[str]  # the functions that it called and never awaited, which did not run


class Failed(NamedTuple):
    message: str


Progress = list[Asked] | Finished | Failed


class Sandbox:
    """One running script. It computes in a thread, so that the event loop goes on meanwhile."""

    def __init__(
        self, code: str, functions: Mapping[str, Function], seconds: float, clock: float, seed: str
    ) -> None:
        self._code, self._functions, self._seconds = code, functions, seconds
        self._clock, self._seed = clock, seed
        self._output = monty.CollectString(MAX_RESULT_CHARS)
        self._session = ExitStack()
        self._busy = threading.Lock()
        self._is_closed = False
        self._pid: int | None = None
        self._paused: monty.FutureSnapshot | monty.FunctionSnapshot | None = None
        self._asked: dict[int, Asked] = {}  # the calls with no result yet, by Monty's number
        # the id of each awaited call's future, by the call's number
        self._futures: dict[int, int] = {}
        self._calls = 0
        self._allowance = 0.0  # what is left of `BLOCKING_SECONDS`
        self._raised: set[str] = set()

    @property
    def printed(self) -> str:
        return self._output.output

    async def go_on(self, results: Sequence[object]) -> Progress:
        """Give the script the results of its last batch, each a value or a `ToolError`."""
        began, allowance = time.monotonic(), self._allowance
        progress: Progress = await in_thread(partial(self._guarded, results), block_for=allowance)
        seconds = time.monotonic() - began
        if allowance:
            self._allowance = max(allowance - seconds, 0)
        elif seconds < QUICK_SECONDS:
            self._allowance = BLOCKING_SECONDS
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
            self._session.close()

    def _guarded(self, results: Sequence[object]) -> Progress:
        with self._busy:
            try:
                if self._is_closed:
                    return Failed("The script was stopped.")
                return self._until_batch(self._resume(results) if self._paused else self._start())
            except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
                return Failed(self._explained(error))
            except monty.MontyCrashedError as error:
                return Failed(
                    self._too_slow if error.timed_out else "The script's sandbox crashed."
                )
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
                "sleep": "zero",
            },
        )
        session = self._session.enter_context(checkout)
        session.feed_run(PRELUDE + _shadowable(self._code) + _tools(self._code, self._functions))
        self._pid = session.worker_pid
        code = "" if self._is_closed else self._code
        return session.feed_start(code, print_callback=self._output)

    def _resume(self, results: Sequence[object]) -> monty.SyncSnapshot:
        assert self._paused
        settled: dict[int, monty.ExternalSettledResult] = {}
        for number, result in zip(sorted(self._futures), results, strict=True):
            del self._asked[number]
            future = self._futures.pop(number)
            if isinstance(result, ToolError):
                self._raised.add(str(result))
                settled[future] = {"exception": RuntimeError(str(result))}
            else:
                settled[future] = {"return_value": result}
        if isinstance(self._paused, monty.FunctionSnapshot):
            return self._paused.resume(settled[self._paused.call_id])
        return self._paused.resume(settled)

    def _until_batch(self, pause: monty.SyncSnapshot) -> Progress:
        while self._calls <= CALLS:
            if isinstance(pause, monty.FutureSnapshot):
                self._paused = pause
                pending = set(pause.pending_call_ids)
                self._futures = {n: one for n, one in self._futures.items() if one in pending}
                return [self._asked[number] for number in sorted(self._futures)]
            if isinstance(pause, monty.MontyComplete):
                return self._finished(pause.output)
            if isinstance(pause, monty.NameLookupSnapshot):
                name = pause.variable_name
                pause = (
                    pause.resume(value=_named(name)) if name in self._functions else pause.resume()
                )
            elif pause.is_os_function:  # files, the environment, and modules that Monty lacks
                pause = pause.resume_not_handled()
            elif answer := self._take_call(pause):
                pause = pause.resume(answer)
            elif self._calls <= CALLS:
                self._paused, self._futures = pause, {pause.call_id: pause.call_id}
                return [self._asked[pause.call_id]]
        return Failed(f"A script may make {CALLS:,} calls, and this one was stopped at the next.")

    def _take_call(self, pause: monty.FunctionSnapshot) -> monty.ExternalResult | None:
        """Note a call, and give the script's answer to it. None if that is the call's result."""
        name, args, number = pause.function_name, list(pause.args), pause.call_id
        match args:
            case [int(planned)] if name == ASK and planned in self._asked:
                self._futures[planned] = number
                return {"future": ...}
            case [str(tool), *given] if name in (PLAN, NOW):
                name, args = tool, given
        if not (function := self._functions.get(name)):
            return {"exception": NameError(f"name {name!r} is not defined")}
        try:
            arguments: Json = function.arguments(args, pause.kwargs)
            self._asked[number] = Asked(function, _as_arguments(arguments))
        except (TypeError, ValueError) as error:
            return {"exception": error}
        self._calls += 1
        if pause.function_name == NOW:
            return None
        if pause.function_name == PLAN:
            return {"return_value": number}
        self._futures[number] = number
        return {"future": ...}

    def _finished(self, value: object) -> Finished | Failed:
        unawaited = [asked.function.name for asked in self._asked.values()]
        try:
            text = "" if value is None else _text(value, "The script's value")
        except ValueError as error:
            return Failed(str(error))
        own = re.findall(r"<coroutine object (\w+)", text)  # as from `main()` with no `await`
        return Finished(text, unawaited + [name for name in own if name != WRITE])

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
            # A gathered write is a task of its own, with no frame in the script.
            before = self._code.encode()[: awaiting.start].count(b"\n")
            line, source = before + 1, self._code.split("\n")[before]
        else:
            return message
        return f"Line {line}: {source.strip():.200}\n{message}"


def _tools(code: str, functions: Mapping[str, Function]) -> str:
    """The definitions that the script needs for the tools that it names."""
    words = re.findall(r"\w+", code)
    mentions = [word for word in words if word in functions]
    named = sorted(set(mentions))
    awaited = [name for name in re.findall(r"\bawait +(\w+)\(", code) if name in functions]
    if awaited == mentions and CONCURRENT.isdisjoint(words):
        return "".join(
            f"\nasync def {name}(*args, **kwargs): return {NOW}({name!r}, *args, **kwargs)"
            for name in named
        )
    definitions = "".join(
        f"\ndef {name}(*args, **kwargs): return {WRITE}({PLAN}({name!r}, *args, **kwargs))"
        for name in named
        if not functions[name].tool.read_only
    )
    return definitions and AWAITED_WRITE + definitions


def _shadowable(code: str) -> str:
    """Code that makes a global of each built-in name that the script uses for a loop's variable.

    Monty 1.7 reads the built-in `id` in `[f(id) for id in ids]`, unless `id` is a global.
    """
    targets = re.findall(r"\bfor\b([\w\s,()\[\]*]{1,200}?)\bin\b", code)
    names = set(re.findall(r"\w+", " ".join(targets))).intersection(dir(builtins))
    names -= set(keyword.kwlist)
    return "".join(f"\ntry: {name} = {name}\nexcept NameError: pass" for name in sorted(names))


def _as_arguments(arguments: Json) -> str:
    """A call's arguments as JSON. What is no data is refused."""
    text = _text(arguments, "A call's arguments")
    if COROUTINE.search(text):
        raise TypeError("An argument holds a coroutine that was not awaited.")
    if NO_DATA.search(text):
        raise TypeError("A tool takes only JSON values: no function, class or object.")
    return text


def _named(name: str) -> Callable[[], None]:
    """A stand-in for a tool. Monty needs only its name, and pauses when the script calls it."""

    def function() -> None: ...

    function.__name__ = name
    return function


def _text(value: object, what: str) -> str:
    """A value as text, or `ValueError` if that is too long.

    It is measured first, since a small value whose parts are shared can be endless as JSON.
    """
    size, parts = 0, [value]
    while parts and size <= MAX_RESULT_CHARS:
        part = parts.pop()
        if isinstance(part, _SIZED):
            size += len(part)
        elif isinstance(part, dict):
            size += len(part)
            parts += [*part, *part.values()]
        elif isinstance(part, _HOLDERS):
            size += len(part)
            parts += part
        else:
            size += 1
    if size > MAX_RESULT_CHARS or len(text := render(value, 2**62)[0]) > MAX_RESULT_CHARS:
        raise ValueError(f"{what} may have up to {MAX_RESULT_CHARS:,} characters. Give less.")
    return text


# By process, since a forked child must not share its parent's workers.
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
