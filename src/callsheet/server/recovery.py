"""Continues runs that are open in the journal and have no driver: theirs stopped or died."""

import asyncio
from contextlib import suppress

from callsheet.errors import JournalError, RunNotFound
from callsheet.server.problems import Problem, log
from callsheet.server.service import Service, check_tools

SWEEP_SECONDS = 2


class Recovery:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._skipped: set[str] = set()  # runs that this process can't drive

    async def keep_sweeping(self) -> None:
        while not self._service.draining:
            try:
                await self._sweep()
            except JournalError as error:
                log.error("The journal failed: %s", error)
            await asyncio.sleep(SWEEP_SECONDS)

    async def _sweep(self) -> None:
        runner = self._service.runner
        running = [
            run.id
            async for run in runner.store.running()
            if not runner.handover or run.agent == self._service.plain_name  # Else a worker's.
        ]
        self._skipped.intersection_update(running)
        ours = {live.id for live in list(runner.lives) if live.drive}
        for id in reversed(running):
            if id in ours or id in self._skipped or not await runner.store.has_no_driver(id):
                continue
            try:
                with suppress(RunNotFound):
                    await self._continue(id)
            except Problem:  # The next sweep may find room.
                return
            except JournalError:
                raise
            except Exception as error:
                self._skipped.add(id)
                log.warning("run skipped", extra={"fields": {"run": id, "why": str(error)}})

    async def _continue(self, id: str) -> None:
        service = self._service
        record = await service.runner.load(id)
        state = record.state
        if state.status != "running":
            return
        runner = service.runner_named(state.opened.agent)
        goes_on = not state.cancelling  # Else it was being stopped, which any process can finish.
        if goes_on:
            await check_tools(runner, state)
        live = await service.admit(None, lambda: runner.follow(record, drive=goes_on))
        log.info("run continued", extra={"fields": {"run": id}})

        def skip_if_broken(task: asyncio.Task[object]) -> None:
            if not task.cancelled() and not isinstance(task.exception(), JournalError | None):
                self._skipped.add(id)

        live.task.add_done_callback(skip_if_broken)
