"""Continues the runs that the journal shows as running, but whose process has stopped or died."""

import asyncio
from contextlib import suppress

from callsheet.errors import JournalError, RunNotFound, UsageError
from callsheet.run import end_if_login_is_lost
from callsheet.server.chores.sweeping import keep_sweeping
from callsheet.server.problems import Problem, log
from callsheet.server.service import Service, check_tools

SWEEP_SECONDS = 2


class Recovery:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._skipped: set[str] = set()  # runs that this process can't drive

    async def keep_sweeping(self) -> None:
        await keep_sweeping(self._service, self._sweep, SWEEP_SECONDS)

    async def _sweep(self) -> None:
        runner = self._service.runner
        running = [
            run.id
            async for run in runner.store.running()
            # In a cluster, the workers recover every run but those of the bare model.
            if not runner.handover or run.agent == self._service.plain_name
        ]
        self._skipped.intersection_update(running)
        ours = runner.driven_here()
        for id in reversed(running):
            if id in ours or id in self._skipped or not await runner.store.has_no_driver(id):
                continue
            try:
                with suppress(RunNotFound):
                    await self._continue(id)
            except (Problem, JournalError):
                raise
            except Exception as error:
                self._skipped.add(id)
                log.warning("run skipped", extra={"fields": {"run": id, "why": str(error)}})

    async def _continue(self, id: str) -> None:
        service = self._service
        run = await service.runner.get(id)
        if run.status != "running":
            return
        runner = service.runner_named(run.opened.agent)
        try:
            await check_tools(runner, run)
        except UsageError:
            if await end_if_login_is_lost(runner, run):
                return
            raise
        handle = await service.admit(None, lambda: runner.recover(run))
        log.info("run continued", extra={"fields": {"run": id}})

        def skip_if_broken(task: asyncio.Task[object]) -> None:
            if not task.cancelled() and not isinstance(task.exception(), JournalError | None):
                self._skipped.add(id)

        handle.task.add_done_callback(skip_if_broken)
