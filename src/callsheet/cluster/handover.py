"""Tells Temporal which runs need a worker.

Every run that the journal shows as `running` needs one. A server hands its runs over at once, but
that is only a short cut, and may fail. The workers sweep the journal for any that were missed.
"""

import asyncio
import hashlib
import re
import time
from collections.abc import AsyncIterator, Container
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy

from callsheet.agent import Agent
from callsheet.cluster.temporal import Temporal, log
from callsheet.cluster.workflow import SILENCE, RunWorkflow
from callsheet.errors import JournalError
from callsheet.journal.base import Store
from callsheet.jsontext import encode

ASK_SECONDS = 5
SWEEP_SECONDS = 2
REMIND_SECONDS = 60  # how long until a run that has not moved is handed over again
PAGE = 500


def workflow_id(queue: str, run: str) -> str:
    """Temporal limits an id's length and characters, and a run's id may be any text."""
    if re.fullmatch(r"[\w.-]{1,64}", run, re.ASCII):
        return f"{queue}/{run}"
    return f"{queue}/~{hashlib.sha256(encode(run)).hexdigest()}"


async def hand_over(client: Client, queue: str, run: str, *, wake: bool) -> bool:
    """Make sure that the run has a workflow. With `wake`, the workflow checks the run once more.

    Starting and signalling are one call, so a workflow that is just completing loses nothing.
    """
    try:
        async with asyncio.timeout(ASK_SECONDS):
            await client.start_workflow(
                RunWorkflow.run,
                run,
                id=workflow_id(queue, run),
                task_queue=queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                start_signal="wake" if wake else None,
                # A workflow task that went to a frozen worker is given to another after this long.
                task_timeout=SILENCE - timedelta(seconds=1),
            )
    except Exception as error:  # The SDK raises several kinds. The next sweep tries again.
        why = str(error) or type(error).__name__
        log.warning("handover postponed", extra={"fields": {"run": run, "why": why}})
        return False
    return True


@asynccontextmanager
async def handing_over(temporal: Temporal, agent: Agent[Any]) -> AsyncIterator[None]:
    """Within the block, workers drive the agent's runs, and this process only follows them."""
    client = await temporal.client(lazy=True)
    asking: set[asyncio.Task[bool]] = set()

    def ask(run: str) -> None:
        task = asyncio.create_task(hand_over(client, temporal.queue, run, wake=True))
        asking.add(task)
        task.add_done_callback(asking.discard)

    agent.runner.handover = ask
    try:
        yield
    finally:
        agent.runner.handover = None
        await asyncio.gather(*asking)


class Sweep:
    """Hands over each running run of `agents` that has no driver and gets no new steps."""

    def __init__(self, client: Client, queue: str, store: Store, agents: Container[str]) -> None:
        self._client, self._queue, self._store, self._agents = client, queue, store, agents
        self._due: dict[tuple[str, float], float] = {}  # by a run's id and its last step's time

    async def keep_sweeping(self) -> None:
        while True:
            try:
                await self._sweep()
            except JournalError as error:
                log.error("The journal failed: %s", error)
            # Every worker reads the whole list, so a long one is read less often.
            await asyncio.sleep(SWEEP_SECONDS * max(len(self._due) / PAGE, 1))

    async def _sweep(self) -> None:
        seen = [
            (run.id, run.updated)
            async for run in self._store.running()
            if run.agent in self._agents
        ]
        now = time.monotonic()
        # A run that is seen for the first time is most likely on its way, and is due next time.
        before, self._due = self._due, {key: self._due.get(key, now) for key in reversed(seen)}
        for key, due in self._due.items():
            if key in before and due <= now and await self._store.has_no_driver(key[0]):
                if not await hand_over(self._client, self._queue, key[0], wake=False):
                    return
                self._due[key] = now + REMIND_SECONDS
