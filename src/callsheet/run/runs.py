"""The one door to an agent's runs. The library, the CLI, the service and workers all use it.

Whatever starts, continues or follows a run gives a `Handle`.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import field
from msgspec.structs import replace

from callsheet.errors import CallsheetError, JournalError, UsageError
from callsheet.journal.base import Journal
from callsheet.journal.memory import Memory
from callsheet.messages import Declaration
from callsheet.run import opening
from callsheet.run.call_state import CallState
from callsheet.run.drive import Drive, calling, is_called_from, logger
from callsheet.run.history.past import Past
from callsheet.run.log import Log, Observer, not_found
from callsheet.run.options import checked_name, has_system
from callsheet.run.output import shape_of
from callsheet.run.parts import Parts
from callsheet.run.policies.repeats import update_whys
from callsheet.run.process import plans
from callsheet.run.process.handle import Handle, under_way
from callsheet.run.process.plans import Handover, Plan
from callsheet.run.setup import Setup
from callsheet.run.state import State, StepsFor
from callsheet.run.tasks import spawn
from callsheet.run.view import Run
from callsheet.steps import Ended, Noted, Opened, Step

if TYPE_CHECKING:
    from callsheet.run.conversations.matching import Match
    from callsheet.run.conversations.supplied import Supplied
    from callsheet.run.money import BudgetOf
    from callsheet.run.process.misfit import Misfit
    from callsheet.run.waits.decisions import Decisions
    from callsheet.run.waits.revocation import Revoked


class Runs(Parts):
    observers: list[Observer] = field(default_factory=list)
    handover: Handover | None = None  # if set, other processes drive, and this one only follows
    revoked: "Revoked | None" = None  # asked whenever a stored run is taken up again
    budget_of: "BudgetOf | None" = None  # asked whenever a stopped run goes on
    keeps_accounts: bool = False  # whether runs are priced as they go, for the report of spending
    identity: object = field(default_factory=object)  # shared by the copies of one agent

    start = opening.start  # starts a run of a question
    start_calls = opening.start_calls  # starts a run of calls from outside, with no model

    async def resume(
        self,
        run: Run[Any] | str,
        decisions: "Decisions | None" = None,
        *,
        output: Any = None,
        deps: Any = None,
        streamed: bool = False,
        events: bool = False,
    ) -> Handle:
        """Store the decisions, if any, and go on with the run."""
        from callsheet.run.waits.decisions import Decisions

        decisions = decisions or Decisions.of()
        log, past = await self.load(run)
        opened, since = log.state.opened, log.stored if events else None
        if decisions.only_checks:
            await log.amend(decisions.steps)
            return self._follow(log, past, self._watching(opened), since)
        setup = await self.setup_for(opened, output, deps, opened.streamed or streamed or events)
        for call in log.state.waits():
            if call.ticket in decisions.approve and not await _setup_with(log.state, setup, call):
                raise UsageError(
                    f"This agent has no tool {call.name!r}, which run {opened.run} waits on. "
                    f"Approve it with the agent that has{_through(call)}, or deny it. "
                    "Nothing was changed."
                )
        if decisions.edit:
            decisions = await _with_checked_edits(decisions, log, setup)
        return await self.go_on(log, past, setup, decisions.steps, since)

    async def match(
        self, supplied: "Supplied", named: Sequence[str] = (), before: int | None = None
    ) -> "Match":
        """Find the stored turn that a history continues. `start` takes the result."""
        from callsheet.run.conversations import matching

        return await matching.match(self.store, supplied, named, before)

    def was_asked_with(
        self, run: Run[Any], system: str, client_tools: Sequence[Declaration], output: Any
    ) -> bool:
        """Whether a run of this agent's began with these settings."""
        opened, shape = run.opened, self.shape if output is None else shape_of(output)
        wanted = self.name, tuple(client_tools), shape.schema if shape else None
        is_same = wanted == (opened.agent, opened.client_tools, opened.output)
        return is_same and has_system(opened, system)

    async def decide(self, run: Run[Any] | str, decisions: "Decisions") -> Run[Any]:
        """Only store the decisions. Whichever process has the run's tools can then go on."""
        log, past = await self.load(run)
        await log.amend(self._with_rights(decisions.steps))
        return Run(log.journal, log.state, past, self.shape_for(log.state.opened))

    async def expire(self, run: Run[Any] | str) -> Handle:
        """Give up the run's waits that have expired, and go on with it."""
        from callsheet.run.waits.decisions import expiries

        log, past = await self.load(run)
        return await self.go_on(log, past, await self.setup_for(log.state.opened), expiries, None)

    async def watch(self, run: Run[Any] | str, since: int = 0) -> Handle:
        log, past = await self.load(run)
        if not 0 <= since <= log.stored:
            raise UsageError(f"Run {log.state.id} has {log.stored} steps, not {since}.")
        handle = self._follow(log, past, self._watching(log.state.opened), since)
        await asyncio.sleep(0)  # The handle starts to listen, so that it misses no later draft.
        for other in under_way(self.identity):
            if other.id == handle.id:
                other.tell_drafts(handle)
        return handle

    async def cancel(self, run: Run[Any] | str) -> Handle:
        def steps(state: State) -> list[Step]:
            if state.status == "running":
                return [] if state.cancelling == "cancel" else [Noted("cancel")]
            return [Ended("cancelled")] if state.status == "waiting" else []

        log, past = await self.load(run)
        await log.amend(steps)
        if is_called_from(log.state.id):
            return self.look_at(log, past)
        in_cluster = self.handover_for(log.state.opened) is not None
        return self._follow(log, past, partial(plans.finish_cancelling, in_cluster=in_cluster))

    async def recover(self, run: Run[Any]) -> Handle:
        """Take up a run whose driver is gone. One that was being stopped is only ended.

        So is one that a tool was waiting for. Alone, it would write outside its parent's ledger.
        """
        is_orphan = run.opened.within is not None and not run.state.stood_still
        return await (self.outlast(run) if run.state.cancelling or is_orphan else self.join(run))

    async def join(self, run: Run[Any] | str, *, events: bool = False) -> Handle:
        """See a run through, and drive it if nobody does."""
        log, past = await self.load(run)
        setup, since = await self.setup_for(log.state.opened), log.stored if events else None
        return await self.go_on(log, past, setup, lambda state: [], since)

    async def outlast(self, run: Run[Any] | str) -> Handle:
        """Follow a run until it stops. If its driver is gone, cancel it."""
        log, past = await self.load(run)
        return self._follow(log, past, self._outlasting(log.state.opened))

    async def work(self, run: Run[Any]) -> Handle:
        """Drive a run that a cluster gave to this process, until it stops or another takes it."""
        state = State(run.steps)
        log = Log(run.journal, state, len(state.steps), self.observers)
        if state.cancelling:  # Any worker can end it, whatever its tools are.
            return self._follow(log, Past(), plans.work)
        return self.launch(log, Past(), await self.setup_for(state.opened), plans.work)

    async def misfit(self, run: Run[Any], decisions: "Decisions | None" = None) -> "Misfit | None":
        """Why this process's tools could spoil the run, if it went on here after those decisions.

        It raises `UsageError` if the run needs something else that this process lacks.
        """
        from callsheet.run.process.misfit import Misfit, misfit, needs_its_tool

        state = State(run.steps)
        for step in replace(decisions, edit={}).steps(state) if decisions else ():
            state.add(step)
        if state.cancelling:
            return None
        setup = await self.setup_for(state.opened)
        if state.status != "running":
            return None
        children = (one for one in state.nested.values() if one.status == "running")
        for call in [call for one in children if not one.is_copy for call in one.open.values()]:
            if needs_its_tool(call) and not await _setup_with(state, setup, call):
                return Misfit(f"This process lacks a tool of the run's child: {call.name:.100}.")
        return misfit(state, setup.toolbox)

    async def get(self, run: Run[Any] | str) -> Run[Any]:
        """A run as it stands. It may be a child."""
        id, log, past = await self._load_tree(run)
        if id != log.state.id:
            return Run(log.journal, log.state.nested[id], Past())
        return Run(log.journal, log.state, past, self.shape_for(log.state.opened))

    async def give(self, run: Run[Any]) -> None:
        """Record that the run's owner has its answer, and so may ask for its writes again.

        Call it once the answer is returned or sent. If it is never called, a repeat is skipped.
        """
        if run.state.answers_for_writes:
            try:
                await run.journal.give(run.id)
            except JournalError as error:
                logger.error("Run %r is not recorded as answered: %s", run.id, error)

    async def drain(self, seconds: float) -> None:
        """Let this event loop's runs finish. After `seconds` they stop, to be resumed later."""
        loop = asyncio.get_running_loop()
        if ours := [
            handle for handle in under_way(self.identity) if handle.task.get_loop() is loop
        ]:
            await asyncio.wait([handle.task for handle in ours], timeout=seconds)
            for handle in ours:
                handle.suspend()
            await asyncio.wait([handle.task for handle in ours])

    def driven_here(self) -> set[str]:
        """The ids of the runs that this process drives now."""
        return {handle.id for handle in under_way(self.identity) if handle.has_driven}

    # The rest is for the modules of this package.

    async def load(self, run: Run[Any] | str) -> tuple[Log, Past]:
        id, log, past = await self._load_tree(run)
        if id != log.state.id:
            raise is_a_child(id, log.state.id)
        return log, past

    def log_of(self, journal: Journal, state: State, stored: int, above: Drive | None) -> Log:
        """With `above`, it is the log of an agent that a tool of that drive runs."""
        if above is None:
            return Log(journal, state, stored, self.observers)
        from callsheet.run.children.inline import MirroredLog

        return MirroredLog(journal, state, stored, self.observers, above)

    async def _load_tree(self, run: Run[Any] | str) -> tuple[str, Log, Past]:
        """The run's id, and the log that holds it: a child's is that of its top-level run."""
        if isinstance(run, Run):
            id = run.id
            journal = run.journal if type(run.journal) is Memory else self.journal or run.journal
        else:
            id, journal = checked_name("A run's id", run), self.store
        lineage = await journal.lineage(id)
        if not lineage and (root := id.rpartition(":")[0]):  # A child's id is its call's `ctx.key`.
            lineage = await journal.lineage(root)
        state = State(lineage[-1]) if lineage else None
        if state is None or (id != state.id and id not in state.nested):
            raise not_found(id)
        await update_whys(journal, state)
        host = calling.get()  # A tool may resume the agent that it has run.
        is_child = host and not host[0].is_over and state.id in host[0].log.root.copied
        log = self.log_of(journal, state, len(state.steps), host[0] if host and is_child else None)
        return id, log, Past.of(state.opened, lineage[:-1])

    async def go_on(
        self,
        log: Log,
        past: Past,
        setup: Setup,
        steps: StepsFor,
        since: int | None,
    ) -> Handle:
        """Add the steps that continue a stored run, and see it through."""
        stopped = log.state.status != "running"
        try:
            await log.amend(self._with_rights(steps))
        except asyncio.CancelledError:
            if stopped and self.journal:
                spawn(self.abandon(log.state.id))
            raise
        if is_called_from(log.state.id):
            return self.look_at(log, past)
        return self.launch(log, past, setup, self._driving(log.state.opened), since)

    async def open(
        self, log: Log, past: Past, setup: Setup, since: int | None, basis: int | None = None
    ) -> Handle | None:
        """Store a new run's first steps and start it. None if its id or its turn is taken."""
        journal, opened = log.journal, log.state.opened
        locked = not self.handover_for(opened) and await journal.lock(opened.run)
        stored = False
        try:
            stored = await log.try_commit(basis=basis)
        except asyncio.CancelledError:
            if self.journal:
                spawn(self.abandon(opened.run))
            raise
        finally:
            if locked and not stored:
                await asyncio.shield(journal.unlock(opened.run))
        plan = plans.drive_new if locked else self._driving(opened)
        return self.launch(log, past, setup, plan, since) if stored else None

    async def abandon(self, id: str) -> None:
        """End a run whose caller left while it was being started, in case it did start."""
        with suppress(CallsheetError):
            log, past = await self.load(id)
            if self.handover_for(log.state.opened):
                await self._follow(log, past, self._driving(log.state.opened)).leave()
            else:
                await self._follow(log, past, plans.outlast).wait()

    def launch(
        self, log: Log, past: Past, setup: Setup, plan: Plan, since: int | None = None
    ) -> Handle:
        return Handle(log, past, setup, plan, since, self.identity)

    def look_at(self, log: Log, past: Past) -> Handle:
        """A handle that gives the run as it stands, even if it is running."""
        return self._follow(log, past, plans.look)

    def handover_for(self, opened: Opened) -> Handover | None:
        """The cluster's handover, or None if the run needs `deps` or a type from this process."""
        return None if opened.needs else self.handover

    def _with_rights(self, steps: StepsFor) -> StepsFor:
        """The steps, held to what the run's caller may do and spend by now."""
        from callsheet.run.money import with_budget
        from callsheet.run.waits.revocation import unless_revoked

        return unless_revoked(self.revoked, with_budget(self.budget_of, steps))

    def _follow(self, log: Log, past: Past, plan: Plan, since: int | None = None) -> Handle:
        return self.launch(log, past, self.setup_to_look_at(log.state.opened), plan, since)

    def _driving(self, opened: Opened) -> Plan:
        handover = self.handover_for(opened)
        return partial(plans.hand_over, handover) if handover else plans.see_through

    def _watching(self, opened: Opened) -> Plan:
        return partial(plans.watch, in_cluster=self.handover_for(opened) is not None)

    def _outlasting(self, opened: Opened) -> Plan:
        """The plan of `outlast`. A cluster's run with no driver may be queued, so it is only
        watched.
        """
        return self._watching(opened) if self.handover_for(opened) else plans.outlast


def is_a_child(id: str, root: str = "") -> UsageError:
    root = root or id.rpartition(":")[0]
    return UsageError(f"Run {id} is a child of run {root}. Give that one instead.")


def _through(call: CallState) -> str:
    if call.asker and call.asker.is_script:
        return " and is in code mode (code=True, or --code)"
    return f" it in its sub-agent {call.asker.agent!r}" if call.asker else ""


async def _setup_with(state: State, setup: Setup, call: CallState) -> Setup | None:
    """The setup of the run in this tree that made the call, if it has the call's tool."""
    found: Setup | None = setup
    if call.asker:
        from callsheet.run.children.child import setup_of

        found = await setup_of(state, setup, state.nested[call.asker.run])
    return found if found and found.toolbox.wire_name(call.name, state.caller) else None


async def _with_checked_edits(decisions: "Decisions", log: Log, setup: Setup) -> "Decisions":
    from callsheet.run.waits.edits import checked_edit

    checked = {
        id: await checked_edit(
            log, await _setup_with(log.state, setup, call) or setup, call, decisions.edit[id]
        )
        for id, call in decisions.open_edits(log.state)
    }
    return replace(decisions, checked=checked)
