"""Gives up the waits whose time has run out, and goes on with their runs."""

import time
from contextlib import suppress

from callsheet.errors import JournalError, RunNotFound
from callsheet.journal.records import Expiry
from callsheet.run import Decisions
from callsheet.server.chores.sweeping import keep_sweeping
from callsheet.server.problems import Problem, log
from callsheet.server.service import Service, check_tools

SWEEP_SECONDS = 1
RETRY_SECONDS = 60
PAGE = 100


class ExpirySweep:
    """Looks for expired waits again and again, until the service drains.

    A wait stays in the list if only another program can drive its run. So each sweep begins after
    the last such wait, and all are tried again every `RETRY_SECONDS`.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._last_passed: Expiry | None = None
        self._retry_at = 0.0

    async def keep_sweeping(self) -> None:
        await keep_sweeping(self._service, self._sweep, SWEEP_SECONDS)

    async def _sweep(self) -> None:
        if time.monotonic() > self._retry_at:
            self._last_passed, self._retry_at = None, time.monotonic() + RETRY_SECONDS
        after = self._last_passed
        while page := await self._service.runner.store.expired(after, PAGE):
            after = page[-1]
            for expiry in page:
                try:
                    with suppress(RunNotFound):
                        await self._expire(expiry.run)
                except (Problem, JournalError):
                    raise
                except Exception as error:
                    self._last_passed = expiry
                    fields = {"run": expiry.run, "why": str(error)}
                    log.warning("expiry left to the run's own program", extra={"fields": fields})

    async def _expire(self, id: str) -> None:
        service = self._service
        run = await service.runner.get(id)
        runner = service.runner_named(run.opened.agent)
        if not runner.handover:
            await check_tools(runner, run, Decisions.of())
        await service.admit(None, lambda: runner.expire(id))
        log.info("wait expired", extra={"fields": {"run": id}})
