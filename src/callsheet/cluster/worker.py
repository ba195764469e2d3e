"""Drives the runs that Temporal gives to this process.

Temporal says when a run needs another worker. The earlier worker then stops at its next append,
since only one process can add a given step. So a worker needs no lock to be safe. It still holds
the run's lock when it can, as a sign of life: a missed heartbeat may be Temporal's own fault, and
is not reason enough to call a write `unknown`.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import PollerBehaviorSimpleMaximum
from temporalio.worker import Worker as TemporalWorker

from callsheet.cluster.handover import Sweep
from callsheet.cluster.temporal import log
from callsheet.cluster.workflow import DRIVE, HEARTBEAT, RunWorkflow
from callsheet.errors import JournalError, RunNotFound, Suspended, UsageError
from callsheet.run import Handle, Misfit, Run, Runs, end_if_login_is_lost

LOOK_SECONDS = 0.5
OFFERS = 6  # How often a run is offered to others, before a worker with other tools takes it.
OUTAGE_SECONDS = 300  # How long results that the journal could not take are kept.
GOODBYE_SECONDS = 5
POLLS = PollerBehaviorSimpleMaximum(2)  # Each open poll of a frozen worker swallows one task.


class Worker:
    def __init__(self, runner: Runs, others: Mapping[str, Runs]) -> None:
        """`others` drive the runs of other agents' names. They share the journal of `runner`."""
        self._runner, self._others, self._store = runner, others, runner.store
        self._turns: dict[str, asyncio.Task[bool | Misfit]] = {}
        self._suspended = False

    async def work(
        self, client: Client, queue: str, stop: asyncio.Event, *, pool: int, drain_seconds: float
    ) -> None:
        """Take runs until `stop` is set. Then drain, and give the rest to other workers."""
        self._store.broadcast = True
        polling = TemporalWorker(
            client,
            task_queue=queue,
            workflows=[RunWorkflow],
            activities=[self._activity],
            max_concurrent_activities=pool,
            workflow_task_poller_behavior=POLLS,
            activity_task_poller_behavior=POLLS,
            # No workflow is cached. Its short history replays at once, on whichever worker is free.
            max_cached_workflows=0,
            max_heartbeat_throttle_interval=HEARTBEAT,
            graceful_shutdown_timeout=timedelta(days=1),  # The drain below ends the activities.
        )
        sweep = Sweep(client, queue, self._store, {self._runner.name, *self._others})
        running = asyncio.create_task(polling.run())
        running.add_done_callback(lambda _: stop.set())
        sweeping = asyncio.create_task(sweep.keep_sweeping())
        await stop.wait()
        log.info("draining", extra={"fields": {"seconds": drain_seconds}})
        sweeping.cancel()
        leaving = asyncio.create_task(polling.shutdown())
        if self._turns:
            await asyncio.wait(self._turns.values(), timeout=drain_seconds)
        self._suspended = True
        await self._runner.drain(0)
        if self._turns:
            await asyncio.wait(self._turns.values())
        await asyncio.wait([leaving], timeout=GOODBYE_SECONDS)  # Temporal may be down.
        if running.done():
            running.result()

    @activity.defn(name=DRIVE)
    async def _activity(self, id: str) -> bool:
        """Drive one run. Temporal stores any error that is raised here, so none quotes the run."""
        attempt = activity.info().attempt
        # Temporal gave up on an earlier turn, which still runs here.
        while earlier := self._turns.get(id):
            await _heartbeating(earlier)
        turn = self._turns[id] = asyncio.create_task(self._turn(id, insist=attempt > OFFERS))
        turn.add_done_callback(partial(self._turn_ended, id))
        await _heartbeating(turn)
        if error := turn.exception():
            most = 2 if isinstance(error, JournalError) else 60
            raise _try_again(type(error).__name__, min(attempt, most))
        if isinstance(outcome := turn.result(), Misfit):
            log.warning("run left to others", extra={"fields": {"run": id, "why": outcome.why}})
            raise _try_again("OtherTools", min(attempt / 5, 30))
        return outcome

    def _turn_ended(self, id: str, turn: asyncio.Task[bool | Misfit]) -> None:
        del self._turns[id]
        if not turn.cancelled() and (error := turn.exception()):
            trace = None if isinstance(error, JournalError) else error
            fields = {"run": id, "why": str(error)}
            log.error("run interrupted", exc_info=trace, extra={"fields": fields})

    async def _turn(self, id: str, insist: bool) -> bool | Misfit:
        """Drive the run, and say whether it has stopped.

        If another process holds its lock and is in the middle of a write, this waits for that
        first.
        """
        try:
            while not self._suspended:
                locked = await self._store.lock(id)
                run = await self._runner.get(id)
                if run.status != "running":
                    return True
                if locked or not self._is_writing(run):
                    runner = self._others.get(run.opened.agent, self._runner)
                    if fault := await _misfit(runner, run, insist):
                        return (insist and await end_if_login_is_lost(runner, run)) or fault
                    return await self._drive(runner, run)
                await asyncio.sleep(LOOK_SECONDS)
            return False
        except RunNotFound:
            why = "It was forgotten, or servers with another journal use this task queue."
            log.warning("run not found", extra={"fields": {"run": id, "why": why}})
            return True
        finally:
            await self._store.unlock(id)

    def _is_writing(self, run: Run[Any]) -> bool:
        """Whether a write has started, and its own timeout has not yet made it `unknown`."""
        for state in run.state.tree():
            limits = state.opened.limits
            for call in state.open.values():
                tool = self._runner.toolbox.tools.get(call.name)
                # The timeout of a sub-agent's tool is not known here, but is within its deadline.
                usual = limits.run_seconds if state.is_nested else limits.tool_seconds
                seconds = (tool and tool.timeout) or usual
                if call.in_flight and call.started and time.time() < call.started.at + seconds + 1:
                    return True
        return False

    async def _drive(self, runner: Runs, run: Run[Any]) -> bool:
        if self._suspended:
            return False
        handle = await runner.work(run)
        while not (await asyncio.wait([handle.task], timeout=LOOK_SECONDS))[0]:
            with suppress(JournalError):
                # Another process may have let go of the lock by now.
                await self._store.lock(run.id)
        try:
            stopped = handle.task.result().status != "running"
        except Suspended:
            return False
        except JournalError:
            await self._save_results(handle)
            raise
        if not handle.has_driven:
            log.info("run superseded", extra={"fields": {"run": run.id}})
        return stopped

    async def _save_results(self, handle: Handle) -> None:
        """Wait for the journal, since a write whose result is dropped becomes `unknown`."""
        if not handle.has_unstored_results:
            return
        log.warning("results wait for the journal", extra={"fields": {"run": handle.id}})
        deadline = time.monotonic() + OUTAGE_SECONDS
        while time.monotonic() < deadline and not self._suspended:
            with suppress(JournalError):
                await handle.store_results()
                return
            await asyncio.sleep(LOOK_SECONDS)


async def _misfit(runner: Runs, run: Run[Any], insist: bool) -> Misfit | None:
    """Why the run is better left to another worker. With `insist`, any usable tools will do."""
    try:
        fault = await runner.misfit(run)
    except UsageError as error:
        return Misfit(str(error))
    if fault and fault.usable and insist:
        fields = {"run": run.id, "why": fault.why}
        log.warning("run taken with other tools", extra={"fields": fields})
        return None
    return fault


async def _heartbeating(task: asyncio.Task[bool | Misfit]) -> None:
    """Wait for the task. If Temporal cancels the activity, the task goes on until superseded."""
    try:
        while not (await asyncio.wait([task], timeout=HEARTBEAT.total_seconds() / 2))[0]:
            activity.heartbeat()
    except asyncio.CancelledError:
        raise _try_again("Silent", LOOK_SECONDS) from None


def _try_again(kind: str, seconds: float) -> ApplicationError:
    return ApplicationError(
        "The run was not driven to a stop. See the worker's log.",
        type=kind,
        next_retry_delay=timedelta(seconds=seconds),
        category=ApplicationErrorCategory.BENIGN,  # We have logged it, so the SDK need not.
    )
