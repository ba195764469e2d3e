"""Opens, continues and stops runs. Each way in ends with a `Live`.

The library, the CLI, the service and cluster workers all come through here.
"""

import asyncio
import inspect
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from msgspec.structs import replace

from callsheet.context import Caller, Context
from callsheet.errors import CallsheetError, IdTaken, UsageError
from callsheet.journal.base import Conflict, Journal, Store
from callsheet.journal.memory import Memory
from callsheet.limits import Limits
from callsheet.messages import NO_TOOLS, Declaration, Reply
from callsheet.models.model import Model
from callsheet.run.decisions import FINAL, Decisions
from callsheet.run.drive import Kit, Middleware, admit, spawn
from callsheet.run.live import Handover, Live, Role
from callsheet.run.options import check_options, check_same_run, checked_name, read_choice
from callsheet.run.output import shape_of
from callsheet.run.past import Past
from callsheet.run.question import Question, read_question
from callsheet.run.record import Observer, Record, not_found
from callsheet.run.state import State
from callsheet.run.view import Run
from callsheet.steps import Decided, Ended, Noted, Opened, Replied, Step
from callsheet.tools.shape import Shape
from callsheet.tools.toolbox import Toolbox

Instructions = str | Callable[[Context[Any]], str | Awaitable[str]]


@dataclass
class Runner:
    toolbox: Toolbox
    model: Model | None = None
    instructions: Instructions = ""
    shape: Shape | None = None
    deps: Any = None
    limits: Limits = field(default_factory=Limits)
    journal: Store | None = None
    middleware: Sequence[Middleware] = ()
    name: str = ""
    observers: list[Observer] = field(default_factory=list)
    handover: Handover | None = None  # if set, other processes drive, and this one only follows
    lives: set[Live] = field(default_factory=set)

    @property
    def store(self) -> Store:
        if self.journal is None:
            raise UsageError('Run ids and threads need a journal: Agent(..., journal="runs.db").')
        return self.journal

    async def start(
        self,
        question: Question,
        *,
        after: Run[Any] | str | None = None,
        thread: str | None = None,
        id: str | None = None,
        caller: Caller | None = None,
        output: Any = None,
        deps: Any = None,
        tool_choice: str | None = None,
        client_tools: Sequence[Declaration] = (),
        streamed: bool = False,
        events: bool = False,
    ) -> Live:
        """Open a run, or join the one with that id. On return its first step is stored.

        `streamed` has the model stream, for watchers. `events` also keeps them for the `Live`.
        """
        check_options(after, thread, id, caller)
        if self.model is None:
            raise UsageError('There is no model. Give one, as in Agent("deepseek:deepseek-chat").')
        system, messages = read_question(question)
        kit = await self._kit(output, deps, client_tools, streamed or events)
        needs: list[Literal["deps", "output"]] = []
        if deps is not None and deps is not self.deps:
            needs.append("deps")
        if kit.shape and kit.shape is not self.shape and not isinstance(output, dict):
            needs.append("output")
        opened = Opened(
            run=id or _new_run_id(),
            question=messages,
            declarations=kit.toolbox.declarations(caller),
            limits=self.limits,
            output=kit.shape.schema if kit.shape else None,
            tool_choice=read_choice(tool_choice, kit.toolbox, caller),
            client_tools=tuple(client_tools),
            needs=tuple(needs),
            streamed=kit.streamed,
            thread=thread,
        )
        self._sign(opened, caller)
        since = 0 if events else None
        join = partial(self._join, opened, system, output, deps, since)
        if id is not None and await self.store.read(id):
            return await join()
        instructions = await self._instructions(Context(kit.deps, caller, opened.run))
        opened.instructions = "\n\n".join(filter(None, (instructions, system)))
        while True:
            journal, past = await self._place(opened, after)
            with suppress(Conflict):
                return await self._open(Record(journal, State([opened]), past, 0), kit, since)
            if await journal.read(opened.run):
                return await join()

    async def start_calls(
        self,
        reply: Reply,
        *,
        caller: Caller | None = None,
        deps: Any = None,
        events: bool = False,
        unattended: bool = False,
        thread: str | None = None,
        turn: int = 0,
        parent: State | None = None,
    ) -> Live:
        """Open a direct run: check and make the calls of a reply that came from outside.

        It raises `Conflict` if that turn of the thread is taken. Only `parent` counts as its past.
        """
        kit = await self._kit(None, deps, (), False)
        kit.model, kit.shape, kit.unattended = None, None, unattended
        opened = Opened(
            run=_new_run_id(), question=[], declarations=NO_TOOLS, limits=self.limits, direct=True
        )
        self._sign(opened, caller)
        opened.thread, opened.turn = thread, turn
        if parent:
            opened.parent, opened.parent_steps = parent.id, len(parent.steps)
        past = Past.of(opened, [parent.steps] if parent else [])
        record = Record(self.journal or Memory(), State([opened]), past, 0)
        admit(reply, kit, caller, set())
        record.add(Replied(reply))
        return await self._open(record, kit, 0 if events else None)

    async def resume(
        self,
        run: Run[Any] | str,
        decisions: Decisions | None = None,
        *,
        output: Any = None,
        deps: Any = None,
        streamed: bool = False,
        events: bool = False,
    ) -> Live:
        """Store the decisions, if any, and go on with the run."""
        decisions = decisions or Decisions.of()
        record = await self.load(run)
        since = record.stored if events else None
        if decisions.only_checks:
            await record.amend(decisions.steps)
            return self._launch(record, self._onlooker(record.state), "watch", since)
        kit = await self.kit_for(record.state.opened, output, deps)
        kit.streamed |= streamed or events
        caller = record.state.caller
        for call in record.state.pending:
            if call.id in decisions.approve and not kit.toolbox.wire_name(call.name, caller):
                raise UsageError(
                    f"This agent has no tool {call.name!r}, which run {record.state.id} waits on. "
                    "Approve it with the agent that has, or deny it. Nothing was changed."
                )
        return await self._go_on(record, decisions.steps, kit, since)

    async def watch(self, run: Run[Any] | str, since: int = 0) -> Live:
        record = await self.load(run)
        if not 0 <= since <= record.stored:
            raise UsageError(f"Run {record.state.id} has {record.stored} steps, not {since}.")
        live = self._launch(record, self._onlooker(record.state), "watch", since)
        await asyncio.sleep(0)  # It listens now, so no draft falls between these and the next.
        for other in list(self.lives):
            if other.id == live.id and other.drive and record.narrator:
                for draft in list(other.drive.drafts):
                    record.narrator.draft(draft)
        return live

    async def cancel(self, run: Run[Any] | str) -> Live:
        def steps(state: State) -> list[Step]:
            if state.status == "running":
                return [] if state.cancelling == "cancel" else [Noted("cancel")]
            return [Ended("cancelled")] if state.status == "waiting" else []

        record = await self.load(run)
        await record.amend(steps)
        return self._launch(record, self._onlooker(record.state), "cancel")

    async def follow(self, record: Record, *, drive: bool = False, events: bool = False) -> Live:
        """Follow a run until it stops. If it has no driver, `drive` it or else cancel it."""
        state = record.state
        kit = await self.kit_for(state.opened) if drive else self._onlooker(state)
        since = record.stored if events else None
        return self._launch(record, kit, "drive" if drive else "outlast", since)

    def work(self, record: Record, kit: Kit) -> Live:
        """Drive a run that a cluster gave to this process, until it stops or another takes it."""
        return self._launch(record, kit, "work")

    async def get(self, run: Run[Any] | str) -> Run[Any]:
        record = await self.load(run)
        return Run(record, self._shape_for(record.state.opened))

    async def drain(self, seconds: float) -> None:
        """Let this event loop's runs finish. After `seconds` they stop, to be resumed later."""
        loop = asyncio.get_running_loop()
        lives = [live for live in list(self.lives) if live.task.get_loop() is loop]
        if lives:
            await asyncio.wait([live.task for live in lives], timeout=seconds)
            for live in lives:
                live.stop("cancel" if isinstance(live.record.journal, Memory) else "suspend")
            await asyncio.wait([live.task for live in lives])

    async def load(self, run: Run[Any] | str) -> Record:
        if isinstance(run, Run):
            journal = run.journal if type(run.journal) is Memory else self.journal
            record = await Record.load(journal or run.journal, run.id)
        else:
            record = await Record.load(self.store, checked_name("A run's id", run))
        record.observers = self.observers
        return record

    async def kit_for(self, opened: Opened, output: Any = None, deps: Any = None) -> Kit:
        """What a stored run needs to go on. It raises if this agent can't supply that."""
        if opened.agent != self.name and opened.agent:
            raise UsageError(f"Run {opened.run} belongs to the agent named {opened.agent!r}.")
        if self.model is None and not opened.direct:
            raise UsageError(f"Run {opened.run} needs a model to go on, and there is none.")
        given = {"deps": deps, "output": output}
        if missing := [f"{name}=" for name in opened.needs if given[name] is None]:
            raise UsageError(
                f"Run {opened.run} was started with its own {' and '.join(missing)}, which a "
                "journal does not hold. Pass the same to resume(). Nothing was changed."
            )
        kit = await self._kit(output, deps, opened.client_tools, opened.streamed)
        if opened.direct:
            kit.model = None
        if output is None:
            kit.shape = self._shape_for(opened)
        elif (kit.shape.schema if kit.shape else None) != opened.output:
            raise UsageError(f"Run {opened.run} was started with another output type.")
        return kit

    async def _kit(
        self, output: Any, deps: Any, client_tools: Sequence[Declaration], streamed: bool
    ) -> Kit:
        await self.toolbox.open()
        toolbox = self.toolbox.with_client_tools(client_tools) if client_tools else self.toolbox
        shape = self.shape if output is None else shape_of(output)
        deps = self.deps if deps is None else deps
        return Kit(self.model, toolbox, deps, shape, self.middleware, streamed)

    def _onlooker(self, state: State) -> Kit:
        return Kit(None, self.toolbox, shape=self._shape_for(state.opened))

    def _shape_for(self, opened: Opened) -> Shape | None:
        """The agent's own type if the run asked for that, or else the stored schema."""
        if self.shape and self.shape.schema == opened.output:
            return self.shape
        return shape_of(opened.output)

    def _sign(self, opened: Opened, caller: Caller | None) -> None:
        opened.agent, opened.at = self.name, time.time()
        if caller:
            opened.caller, opened.scopes = caller.id, tuple(sorted(caller.scopes))

    async def _instructions(self, context: Context[Any]) -> str:
        if isinstance(self.instructions, str):
            return self.instructions
        text = self.instructions(context)
        if inspect.isawaitable(text):
            text = await asyncio.wait_for(text, self.limits.run_seconds)
        return str(text or "")

    async def _place(self, opened: Opened, after: Run[Any] | str | None) -> tuple[Journal, Past]:
        """Find the run's journal and its place in a conversation."""
        if opened.thread is not None:
            after = await self._last_turn(opened)
        if after is None:
            return self.journal or Memory(), Past()
        if isinstance(after, Run):
            id, source = after.id, self.journal or after.journal
            if type(after.journal) is Memory and self.journal:
                raise UsageError(
                    f"Run {id} was made with no journal, so this agent can't follow it. "
                    "Ask with its `messages` and the new question instead."
                )
        else:
            id, source = after, self.store
        lineage = await source.lineage(id)
        parent = lineage[-1][0] if lineage else None
        if not isinstance(parent, Opened):
            raise not_found(id)
        if parent.caller != opened.caller:
            raise not_found(id, " for this caller. Pass the caller= that it was started with")
        steps = len(after.steps if isinstance(after, Run) else lineage[-1])
        past = Past.after(lineage, steps, self.limits.history_chars)
        opened.parent, opened.parent_steps, opened.at = id, steps, time.time()
        opened.turn, opened.kept = parent.turn + 1, len(past.shown)
        return self.journal or Memory(await source.lineage(id, whole=True)), past

    async def _last_turn(self, opened: Opened) -> str | None:
        """The thread's latest run, once it has stopped."""
        while id := await self.store.latest(opened.caller, opened.thread or ""):
            state = State(await self.store.read(id) or [opened])
            if state.status != "running" or id == opened.run:
                return id
            # What a person has approved is carried out, even if nobody has taken it up yet.
            drive = isinstance(state.steps[-1], Decided) and not state.opened.needs
            drive = drive and state.opened.agent == self.name
            await asyncio.shield((await self.follow(await self.load(id), drive=drive)).task)
        return None

    async def _open(self, record: Record, kit: Kit, since: int | None) -> Live:
        journal, id = record.journal, record.state.id
        record.observers = self.observers
        locked = not self._handover_for(record, kit) and await journal.lock(id)
        try:
            if not await record.try_commit():
                raise Conflict
        except BaseException as error:
            if locked:
                await asyncio.shield(journal.unlock(id))
            if isinstance(error, asyncio.CancelledError) and self.journal:
                spawn(self._abandon(id))
            raise
        return self._launch(record, kit, "drive", since, locked)

    async def _abandon(self, id: str) -> None:
        """The caller left while the run was being started, which may have happened all the same."""
        with suppress(CallsheetError):
            record = await self.load(id)
            kit = self._onlooker(record.state)
            if self._handover_for(record, kit):
                await self._launch(record, kit, "drive").leave()
            else:
                await self._launch(record, kit, "outlast").wait()

    async def _join(
        self, wanted: Opened, system: str, output: Any, deps: Any, since: int | None
    ) -> Live:
        record = await self.load(wanted.run)
        opened = record.state.opened
        check_same_run(opened, wanted, system)
        if record.state.status in ("done", "waiting"):  # Only going on needs the run's own deps.
            opened = replace(opened, needs=())
        elif "*" not in wanted.scopes and (lost := set(opened.scopes) - set(wanted.scopes)):
            raise IdTaken(
                f"Run {wanted.run!r} has the scope {min(lost)!r}, and its caller no more."
            )
        kit = await self.kit_for(opened, output, deps)
        kit.streamed = wanted.streamed

        def steps(state: State) -> list[Step]:
            return (
                [] if state.ended and state.ended.failure in FINAL else Decisions.of().steps(state)
            )

        return await self._go_on(record, steps, kit, since)

    async def _go_on(
        self, record: Record, steps: Callable[[State], list[Step]], kit: Kit, since: int | None
    ) -> Live:
        stopped = record.state.status != "running"
        try:
            await record.amend(steps)
        except asyncio.CancelledError:
            if stopped and self.journal:
                spawn(self._abandon(record.state.id))
            raise
        return self._launch(record, kit, "drive", since)

    def _handover_for(self, record: Record, kit: Kit) -> Handover | None:
        """A run that rests on something the journal does not hold stays in this process."""
        return None if kit.unattended or record.state.opened.needs else self.handover

    def _launch(
        self, record: Record, kit: Kit, role: Role, since: int | None = None, locked: bool = False
    ) -> Live:
        handover = self._handover_for(record, kit)
        live = Live(record, kit, role, since=since, locked=locked, handover=handover)
        self.lives.add(live)
        live.task.add_done_callback(lambda _: self.lives.discard(live))
        return live


def _new_run_id() -> str:
    return f"{time.time_ns() // 1_000_000:011x}{os.urandom(7).hex()}"  # In order, for the index.
