"""Drives the runs that Temporal gives to this process, with the one loop.

Temporal says when a run needs another worker, and the unique append stops the one before, so no
worker needs the run's lock. It holds the lock when it can, as a sign of life: a missed heartbeat
may be Temporal's own fault, and is not reason enough to call a write `unknown`.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import PollerBehaviorSimpleMaximum
from temporalio.worker import Worker as TemporalWorker

from callsheet.cluster.handover import Sweep
from callsheet.cluster.temporal import log
from callsheet.cluster.workflow import DRIVE, HEARTBEAT, RunWorkflow
from callsheet.errors import JournalError, RunNotFound, Suspended, UsageError
from callsheet.run.drive import Kit
from callsheet.run.fit import Misfit, misfit
from callsheet.run.record import Record, Superseded
from callsheet.run.runner import Runner
from callsheet.steps import Result, Started

LOOK_SECONDS = 0.5
OFFERS = 6  # How often a run is offered to others, before a worker with other tools takes it.
OUTAGE_SECONDS = 300  # How long results that the journal could not take are kept.
GOODBYE_SECONDS = 5
POLLS = PollerBehaviorSimpleMaximum(2)  # Each open poll of a frozen worker swallows one task.


class Worker:
    def __init__(self, runner: Runner, others: Mapping[str, Runner]) -> None:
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
            max_cached_workflows=0,  # A short history replays at once, and waits for no one worker.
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
        """Temporal keeps what is raised here, so that never quotes the run."""
        attempt = activity.info().attempt
        while earlier := self._turns.get(id):  # Temporal gave up on it, but it is alive.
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
        """Drive the run if that does no harm, and say whether it has stopped."""
        try:
            while not self._suspended:
                locked = await self._store.lock(id)
                record = await self._runner.load(id)
                if record.state.status != "running":
                    return True
                if locked or not self._is_writing(record):
                    kit = await self._kit(record, insist)
                    return kit if isinstance(kit, Misfit) else await self._drive(record, kit)
                await asyncio.sleep(LOOK_SECONDS)
            return False
        except RunNotFound:
            why = "It was forgotten, or servers with another journal use this task queue."
            log.warning("run not found", extra={"fields": {"run": id, "why": why}})
            return True
        finally:
            await self._store.unlock(id)

    def _is_writing(self, record: Record) -> bool:
        """Whether a write has started, and its own timeout has not yet made it `unknown`."""
        state = record.state
        for id in state.open.keys() & state.started.keys():
            tool = self._runner.toolbox.tools.get(state.calls[id].name)
            seconds = (tool and tool.timeout) or state.opened.limits.tool_seconds
            if time.time() < state.started[id].at + seconds + 1:
                return True
        return False

    async def _kit(self, record: Record, insist: bool) -> Kit | Misfit:
        state = record.state
        runner = self._others.get(state.opened.agent, self._runner)
        if state.cancelling:  # Any worker can end it.
            return Kit(None, runner.toolbox)
        try:
            kit = await runner.kit_for(state.opened)
        except UsageError as error:
            return Misfit(str(error))
        if fault := misfit(state, kit.toolbox):
            if not (fault.usable and insist):
                return fault
            fields = {"run": state.id, "why": fault.why}
            log.warning("run taken with other tools", extra={"fields": fields})
        return kit

    async def _drive(self, record: Record, kit: Kit) -> bool:
        if self._suspended:
            return False
        live = self._runner.work(record, kit)
        while not (await asyncio.wait([live.task], timeout=LOOK_SECONDS))[0]:
            with suppress(JournalError):
                await self._store.lock(live.id)  # If it was another's, that one may have let go.
        try:
            stopped = live.task.result().status != "running"
        except Suspended:
            return False
        except JournalError:
            await self._save_results(record)
            raise
        if not live.drive:
            log.info("run superseded", extra={"fields": {"run": live.id}})
        return stopped

    async def _save_results(self, record: Record) -> None:
        """Wait for the journal, since a write whose result is dropped becomes `unknown`."""
        kinds = {type(step) for step in record.state.steps[record.stored :]}
        if Result not in kinds or Started in kinds:  # That write never began, and must not seem to.
            return
        log.warning("results wait for the journal", extra={"fields": {"run": record.state.id}})
        deadline = time.monotonic() + OUTAGE_SECONDS
        while time.monotonic() < deadline and not self._suspended:
            with suppress(JournalError):
                with suppress(Superseded):
                    await record.commit()
                return
            await asyncio.sleep(LOOK_SECONDS)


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
