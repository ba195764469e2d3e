"""The front door: a model, some tools, and the ways to run them."""

import asyncio
import copy
import os
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import date, datetime, time
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, Unpack, overload

from msgspec.structs import replace
from typing_extensions import TypeForm, TypeVar

from callsheet.calls import Ids, Reasons
from callsheet.context import Caller
from callsheet.errors import UsageError
from callsheet.journal.base import Store, Summary
from callsheet.limits import Limits
from callsheet.models.model import Model
from callsheet.owner import Owner
from callsheet.run.drive import calling
from callsheet.run.output import shape_of
from callsheet.run.parts import Instructions, OnWaiting
from callsheet.run.process.handle import Handle
from callsheet.run.question import Question
from callsheet.run.runs import Runs
from callsheet.run.setup import Middleware
from callsheet.run.view import Run
from callsheet.run.watching.stream import Stream
from callsheet.steps import Status
from callsheet.tools.tool import Tool
from callsheet.tools.toolbox import Toolbox, ToolLike

if TYPE_CHECKING:
    from callsheet.run.waits.decisions import Decisions

T = TypeVar("T", default=str)
U = TypeVar("U")
JournalLike = str | os.PathLike[str] | Store | None

_KINDS: dict[str, tuple[Any, str]] = {
    "model": (Model | str | None, 'a Model, or text like "vendor:name"'),
    "instructions": ((str, Callable), "text, or a function of the context"),
    "output": (object, ""),
    "deps": (object, ""),
    "limits": (Limits, "Limits(...)"),
    "journal": (object, ""),
    "middleware": (list | tuple, "a list of async functions"),
    "name": (str, "text"),
    "on_waiting": ((Callable, type(None)), "a function of the run"),
    "summarize": (bool | Model | str, "True, or the model that writes the summaries"),
    "guard": (bool | None, "True, False or None"),
    "code": (bool, "True or False"),
    "toolbox": (Toolbox, "a Toolbox"),
}
_overrides: ContextVar[Mapping[object, Runs] | None] = ContextVar("overrides", default=None)


class RunOptions(TypedDict, total=False):
    after: Run[Any] | str | None
    thread: str | None
    id: str | None
    caller: Caller | None
    deps: Any
    tool_choice: str | None
    detached: bool


class ResumeOptions(TypedDict, total=False):
    approve: Ids
    deny: Reasons
    edit: Mapping[str, Mapping[str, object]] | None
    results: Mapping[str, object] | None
    happened: Reasons
    not_happened: Reasons
    by: str | None


class Agent(Generic[T]):
    """A model and its tools. It holds no run's state, so one agent serves any number at once.

    Args:
        model: A `Model`, or its name as `"vendor:name"`.
        tools: Functions, `Tool`s, and sources such as `mcp()` and `openapi()`.
        instructions: The system prompt, or a function of the `Context` that gives it.
        output: The type or JSON Schema of the answer. By default the answer is text.
        deps: What tools get as `ctx.deps`. It is never stored.
        limits: The bounds of each run.
        journal: Where runs are kept: a SQLite file, a `postgresql://` URL or `":memory:"`. Ids,
            threads and going on in another process all need one.
        middleware: Async functions of `call`, `ctx` and `proceed`, which wrap every call that runs.
        name: Only an agent of this name continues its runs. It is also the name that the service
            and `as_tool` show.
        on_waiting: A function that gets the `Run` for each new wait. With a journal, it is called
            again if it fails or its process dies.
        summarize: Whether to sum up the turns that no longer fit, or the model that should.
        guard: Whether to hold calls that a stranger's words may have aimed. By default it applies
            after an `untrusted` tool's result. True trusts no result, and False turns it off.
        code: Whether the model may call the tools from a Python script, with `run_code`.
    """

    def __init__(
        self,
        model: Model | str | None = None,
        tools: Iterable[ToolLike] = (),
        *,
        instructions: Instructions = "",
        output: TypeForm[T] | dict[str, Any] | None = None,
        deps: Any = None,
        limits: Limits | None = None,
        journal: JournalLike = None,
        middleware: Sequence[Middleware] = (),
        name: str = "",
        on_waiting: OnWaiting | None = None,
        summarize: bool | Model | str = False,
        guard: bool | None = None,
        code: bool = False,
    ) -> None:
        settings = _settings(
            model=model,
            instructions=instructions or "",
            output=output,
            deps=deps,
            limits=limits or Limits(),
            journal=journal,
            middleware=middleware,
            name=name or "",
            on_waiting=on_waiting,
            summarize=summarize,
            guard=guard,
            code=code,
        )
        self._runner = Runs(Toolbox(tools), **settings)

    @property
    def runner(self) -> Runs:
        """The agent's inner parts, under any `override`. They are not a stable interface."""
        overrides = _overrides.get()
        return overrides.get(self, self._runner) if overrides else self._runner

    @overload
    async def run(self, question: Question, **options: Unpack[RunOptions]) -> Run[T]: ...
    @overload
    async def run(
        self, question: Question, *, output: type[U], **options: Unpack[RunOptions]
    ) -> Run[U]: ...
    @overload
    async def run(
        self, question: Question, *, output: object, **options: Unpack[RunOptions]
    ) -> Run[Any]: ...
    async def run(
        self, question: Question, *, output: object = None, **options: Unpack[RunOptions]
    ) -> Run[Any]:
        """Loop to an answer, or to a call that waits.

        Args:
            question: Text, a list of text, `Image`s and `File`s, or Chat Completions messages.
            output: The answer's type, in place of the agent's.

        Keyword Args:
            after (Run | str): The run that this one follows in a conversation.
            thread (str): Follow the caller's latest run of this name, of 1 to 512 characters.
            id (str): Your own id, of 1 to 512 characters. A known one gives or continues that run.
            caller (Caller): Who the run belongs to.
            deps (Any): In place of the agent's. A resume must be given it again.
            tool_choice (str): `"auto"`, `"none"`, `"required"` or a tool's name.
            detached (bool): Stand alone: continue no conversation that the messages match, and be
                no child of the run whose tool calls this.

        Raises:
            RunFailed: The run ended with no answer.
        """
        return await self._finish(await self.runner.start(question, output=output, **options))

    @overload
    def run_sync(self, question: Question, **options: Unpack[RunOptions]) -> Run[T]: ...
    @overload
    def run_sync(
        self, question: Question, *, output: type[U], **options: Unpack[RunOptions]
    ) -> Run[U]: ...
    @overload
    def run_sync(
        self, question: Question, *, output: object, **options: Unpack[RunOptions]
    ) -> Run[Any]: ...
    def run_sync(
        self, question: Question, *, output: object = None, **options: Unpack[RunOptions]
    ) -> Run[Any]:
        """`run`, for blocking code."""
        return _blocking(self.run(question, output=output, **options))

    def stream(
        self, question: Question, *, output: object = None, **options: Unpack[RunOptions]
    ) -> Stream:
        """`run`, as events for `async for`. Leaving the loop cancels the run.

        A failure is the last event, and is not raised.
        """
        runner = self.runner
        return Stream(
            runner, partial(runner.start, question, output=output, events=True, **options)
        )

    @overload
    async def resume(
        self,
        run_or_id: Run[U],
        *,
        output: object = ...,
        deps: Any = ...,
        **how: Unpack[ResumeOptions],
    ) -> Run[U]: ...
    @overload
    async def resume(
        self, run_or_id: str, *, output: type[U], deps: Any = ..., **how: Unpack[ResumeOptions]
    ) -> Run[U]: ...
    @overload
    async def resume(
        self, run_or_id: str, *, output: object = ..., deps: Any = ..., **how: Unpack[ResumeOptions]
    ) -> Run[T]: ...
    async def resume(
        self,
        run_or_id: Run[Any] | str,
        *,
        output: object = None,
        deps: Any = None,
        **how: Unpack[ResumeOptions],
    ) -> Run[Any]:
        """Decide waiting calls and go on. With no decision, continue a run that was stopped.

        Args:
            run_or_id: The run, or its id in the journal.
            output: The run's own answer type, if it was given one.
            deps: The run's own `deps`, if it was given any.

        Keyword Args:
            approve (list): The ids of the calls that may run.
            deny (dict): For each call's id, the reason that the model is given.
            edit (dict): For each call's id, the arguments to replace. It also approves the call.
            results (dict): For each call's id, the answer to its question, or a result to give in
                place of running it.
            happened (dict): For each `unknown` call that took effect, what was found.
            not_happened (dict): The same, for those that had no effect.
            by (str): Who decided. It is only a record.
        """
        handle = await self.runner.resume(run_or_id, _decisions(how), output=output, deps=deps)
        return await self._finish(handle)

    def resume_sync(
        self,
        run_or_id: Run[U] | str,
        *,
        output: object = None,
        deps: Any = None,
        **how: Unpack[ResumeOptions],
    ) -> Run[Any]:
        """`resume`, for blocking code."""
        return _blocking(self.resume(run_or_id, output=output, deps=deps, **how))

    def resume_stream(
        self,
        run_or_id: Run[Any] | str,
        *,
        output: object = None,
        deps: Any = None,
        **how: Unpack[ResumeOptions],
    ) -> Stream:
        """`resume`, as events."""
        runner, decisions = self.runner, _decisions(how)
        return Stream(
            runner,
            partial(runner.resume, run_or_id, decisions, output=output, deps=deps, events=True),
        )

    async def complete(
        self,
        key: str,
        result: object = None,
        *,
        error: str | None = None,
        output: object = None,
        deps: Any = None,
    ) -> Run[Any]:
        """Give the result of the job whose tool had this `ctx.key`, and go on with its run.

        `error` says that the job failed and had no effect. Only the first report counts.
        """
        from callsheet.run.waits.completion import complete_job

        handle = await complete_job(self.runner, key, result, error=error, output=output, deps=deps)
        # A job is not the run's owner, so the run is not recorded as answered.
        run = await handle.wait()
        if handle.has_driven and (failure := run.error):
            raise failure
        return run

    def complete_sync(
        self,
        key: str,
        result: object = None,
        *,
        error: str | None = None,
        output: object = None,
        deps: Any = None,
    ) -> Run[Any]:
        """`complete`, for blocking code."""
        return _blocking(self.complete(key, result, error=error, output=output, deps=deps))

    def watch(self, id: Run[Any] | str, since: int = 0) -> Stream:
        """A run's events from step `since` on, until it stops. Leaving cancels nothing."""
        return Stream(self.runner, partial(self.runner.watch, id, since))

    async def cancel(self, id: Run[Any] | str) -> Run[T]:
        """Start nothing new in the run, in whichever process it is, and wait until it stops."""
        return await (await self.runner.cancel(id)).wait()

    async def get(self, id: Run[Any] | str) -> Run[T]:
        """The run as it is now. Raises `RunNotFound` if the journal has no such run."""
        run = await self.runner.get(id)
        await self.runner.give(run)
        return run

    async def runs(
        self,
        status: Status | None = None,
        caller: Caller | str | None = None,
        thread: str | None = None,
        *,
        tenant: str | None = None,
        user: str | None = None,
        unknown: bool = False,
        before: str | None = None,
        limit: int = 50,
    ) -> list[Summary]:
        """A page of runs, newest first. For the next page pass the last one's `cursor`.

        `user` is the end user whose `thread` is meant, if requests to the service named one.
        """
        if limit < 1:
            raise UsageError(f"limit must be at least 1, not {limit}.")
        caller, tenant = _owner_of(caller, tenant)
        return await self.runner.store.runs(
            status=status,
            caller=caller,
            tenant=tenant,
            thread=thread,
            user=user,
            unknown=unknown,
            before=before,
            limit=limit,
        )

    async def forget(
        self,
        id: Run[Any] | str | None = None,
        *,
        caller: Caller | str | None = None,
        tenant: str | None = None,
        before: date | float | None = None,
    ) -> int:
        """Delete the runs that match every filter, but none that is running. Returns how many.

        `before` is a `datetime`, a `date` or Unix time. It also spares runs that wait, or that have
        an unknown call that nobody has checked.
        """
        if isinstance(before, date):
            day = before if isinstance(before, datetime) else datetime.combine(before, time())
            before = day.timestamp()
        id = id.id if isinstance(id, Run) else id
        caller, tenant = _owner_of(caller, tenant)
        return await self.runner.store.forget(id=id, caller=caller, tenant=tenant, before=before)

    def as_tool(
        self, name: str | None = None, description: str | None = None, **options: Any
    ) -> Tool:
        """A tool that gives this agent a `question`, as a child of the run that calls it.

        The options are those of a tool: `read_only`, `scope`, `approval`, `approver` and `expires`.
        """
        from callsheet.run.children.agents import as_tool

        async def answer(question: str) -> T:
            return (await self.run(question)).answer

        return as_tool(lambda: self.runner, answer, name, description, options)

    def replace(self, **changes: Any) -> Self:
        """The agent with some settings changed. The two share their runs, so close only one."""
        agent = copy.copy(self)
        observers = list(self.runner.observers)
        settings = _settings(**changes)
        agent._runner = replace(self.runner, observers=observers, **settings)
        return agent

    @contextmanager
    def override(self, **changes: Any) -> Iterator[Self]:
        """Use another `model`, `journal` or `deps` in this block, and in what it starts."""
        runner = self.replace(**changes)._runner
        token = _overrides.set({**(_overrides.get() or {}), self: runner})
        try:
            yield self
        finally:
            _overrides.reset(token)

    async def close(self) -> None:
        """Let go of connections, files and servers. A run in progress stops, to be resumed.

        `async with agent:` does this at its end.
        """
        runner = self.runner
        await runner.drain(0)
        await runner.toolbox.close()
        for model in (runner.model, runner.summarize):
            if isinstance(model, Model):
                await model.close()
        if runner.journal:
            await runner.journal.close()

    async def __aenter__(self) -> Self:
        if self.runner.on_waiting:
            await self.runner.tell_missed()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def _finish(self, handle: Handle) -> Run[Any]:
        run = await handle.wait()
        if error := run.error:
            raise error
        await self.runner.give(run)
        return run

    def __repr__(self) -> str:
        runner = self.runner
        model = runner.model.name if runner.model else "no model"
        return f"<Agent {model}: {', '.join(runner.toolbox.tools) or 'no tools':.300}>"


def _decisions(how: ResumeOptions) -> "Decisions":
    from callsheet.run.waits.decisions import Decisions

    return Decisions.of(**how)


def _blocking(work: Coroutine[Any, Any, U]) -> U:
    """Do the work of a `_sync` call.

    In an async tool it starts no child of that tool's run. The call blocks the run's event loop,
    and a child would wait for that loop for ever.
    """
    from callsheet.background import wait_for

    host = calling.get()
    if host and host[0].clock.loop is asyncio._get_running_loop():
        calling.set(None)
    return wait_for(work)


def _owner_of(caller: Caller | str | None, tenant: str | None) -> Owner:
    if not isinstance(caller, Caller):
        return Owner(caller, tenant)
    if tenant not in (None, caller.tenant):
        raise UsageError(f"The caller {caller.id!r} is not of the tenant {tenant!r:.60}.")
    return caller.owner


def _settings(**given: Any) -> dict[str, Any]:
    """The constructor's settings as the runner holds them."""
    for name, value in given.items():
        if name not in _KINDS:
            raise UsageError(f"An agent has no setting {name!r}. It has: {', '.join(_KINDS)}.")
        kind, words = _KINDS[name]
        if not isinstance(value, kind):
            raise UsageError(f"{name}= takes {words}, not {value!r:.60}.")
    for name in ("model", "summarize"):
        if isinstance(given.get(name), str):
            given[name] = Model(given[name])
    if given.get("code"):
        from callsheet.extras import require

        require("code", "Code mode")
    if "output" in given:
        given["shape"] = shape_of(given.pop("output"))
    if (journal := given.get("journal")) is not None and not isinstance(journal, Store):
        from callsheet.journal.stores import open_store

        given["journal"] = open_store(journal)
    return given
