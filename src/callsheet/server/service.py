"""What every route shares: who is calling, what they may see, and how a run is admitted.

No state of a run is kept here. It is all in the journal, so the next request may reach any process.
"""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from callsheet.agent import Agent
from callsheet.context import Caller
from callsheet.errors import Suspended, UsageError
from callsheet.journal.home import JOURNAL
from callsheet.journal.stores import open_store
from callsheet.run import Decisions, Handle, Run, Runs, heed_revocation, misfit, not_found
from callsheet.server.admission import Pool, Rates
from callsheet.server.keys import Keys
from callsheet.server.marks import Marks
from callsheet.server.problems import STOPPING, Problem, busy, log
from callsheet.server.rights import reach
from callsheet.server.settings import Settings
from callsheet.server.telemetry import Telemetry
from callsheet.tools.toolbox import Toolbox

Auth = Callable[[Request], Caller | Awaitable[Caller | None] | None]
WATCHERS = 10_000


def default_journal() -> str | os.PathLike[str]:
    return os.environ.get("CALLSHEET_JOURNAL") or JOURNAL


async def check_tools(runner: Runs, run: Run[Any], decisions: Decisions | None = None) -> None:
    """Raise if the run was started with tools that this server lacks.

    Another program may keep its runs in the same journal, and going on with one here would spoil
    it.
    """
    fault = await runner.misfit(run, decisions)
    if fault and not fault.is_harmless:
        raise UsageError(
            f"Run {run.id} was started with other tools. {fault.why} Go on with it in "
            "the program that started it, or cancel it. Nothing was changed."
        )


@contextmanager
def _checking_callers() -> Iterator[None]:
    try:
        yield
    except UsageError as error:  # A broken keys file is the server's fault, not the caller's.
        log.error("Callers can't be checked: %s", error)
        raise busy("The server can't check keys just now. See its log.") from None


async def can_drive(runner: Runs, run: Run[Any]) -> bool:
    """Whether this server, or its cluster, can go on with a run once that stops waiting."""
    try:
        tools = (await runner.setup_for(run.opened)).toolbox
    except UsageError:
        return False
    fault = None if runner.handover else misfit(run.state, tools)
    return fault is None or fault.is_harmless


class Service:
    def __init__(self, agent: Agent[Any], auth: Auth, settings: Settings) -> None:
        self.agent, self.settings = agent, settings
        self.name = agent.runner.name or "callsheet"
        self.plain_name = f"{self.name}-plain"
        self.pool = Pool(settings.pool, settings.queue)
        self.watchers = Pool(WATCHERS)
        self.telemetry = Telemetry()
        self.marks = Marks()
        self.draining: asyncio.Task[None] | None = None
        self.own_url = ""  # where `serve` listens, for links that no request leads to
        self._auth = auth
        self._auth_is_async = any(map(inspect.iscoroutinefunction, (auth, type(auth).__call__)))
        self._rates = Rates()
        self._journal = agent.runner.journal or open_store(default_journal())
        self._no_tools = Toolbox(())
        agent.runner.observers.append(self.telemetry.observe)
        agent.runner.keeps_accounts = True
        self.keys = auth if isinstance(auth, Keys) else None
        if self.keys:
            agent.runner.budget_of = _checking_callers()(self.keys.budget_of)
            heed_revocation(agent.runner, _checking_callers()(self.keys.revoked))

    @property
    def runner(self) -> Runs:
        runner = self.agent.runner
        return runner if runner.journal else replace(runner, journal=self._journal)

    def runner_named(self, name: str) -> Runs:
        """The agent's runs, or under `plain_name` those of its bare model, which need no worker."""
        if name != self.plain_name:
            return self.runner
        return replace(
            self.runner,
            name=name,
            toolbox=self._no_tools,
            instructions="",
            shape=None,
            handover=None,
        )

    async def identify(self, request: Request) -> Caller:
        """The request's caller, or 401."""
        with _checking_callers():
            if self._auth_is_async:
                caller = self._auth(request)
            else:  # A sync `auth` may wait for a database, so it runs in a thread.
                caller = await run_in_threadpool(self._auth, request)
            if inspect.isawaitable(caller):
                caller = await caller
        if caller is None:
            message = "Send a valid key, as `Authorization: Bearer KEY`."
            raise Problem(401, "unauthorized", message, headers={"www-authenticate": "Bearer"})
        if not isinstance(caller, Caller):
            raise TypeError(f"auth must return a Caller or None, not {type(caller).__name__}.")
        request.scope["callsheet"]["caller"] = caller.id
        if caller.tenant:
            request.scope["callsheet"]["tenant"] = caller.tenant
        return caller

    async def find(self, caller: Caller, id: str) -> Run[Any]:
        """A run that the caller may read. Another's looks just like one that doesn't exist."""
        run = await self.runner.get(id)
        if not reach(caller).covers(run.opened.owner):
            raise not_found(id)
        return run

    def rate_of(self, caller: Caller) -> float | None:
        own = self.keys.rate(caller) if self.keys else None
        return own or self.settings.rate

    async def admit(self, caller: Caller | None, begin: Callable[[], Awaitable[Handle]]) -> Handle:
        """Begin a run within the caller's rate and the pool, where it stays until it stops."""
        if caller and (rate := self.rate_of(caller)):
            self._rates.spend(caller.owner, rate)
        try:
            await self.pool.enter(self.telemetry.queued.track_inprogress)
        except Problem:
            if caller:
                self._rates.refund(caller.owner)
            raise
        try:
            if self.draining:
                raise busy(STOPPING)
            handle = await begin()
        except BaseException:
            self.pool.leave()
            raise
        self.telemetry.active.inc()
        handle.task.add_done_callback(self._stopped)
        return handle

    def drain(self) -> asyncio.Task[None]:
        """Admit no more runs, and give those under way some time before they are suspended."""
        self.draining = self.draining or asyncio.create_task(self._drain())
        return self.draining

    async def _drain(self) -> None:
        log.info("draining", extra={"fields": {"seconds": self.settings.drain_seconds}})
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self.settings.drain_seconds
        for _ in range(2):  # A run that waited for its thread's turn may open during the first.
            await self.runner.drain(max(deadline - loop.time(), 0))

    def _stopped(self, task: asyncio.Task[Any]) -> None:
        self.pool.leave()
        self.telemetry.active.dec()
        if not task.cancelled() and not isinstance(error := task.exception(), Suspended | None):
            log.error("A run was interrupted.", exc_info=error)
