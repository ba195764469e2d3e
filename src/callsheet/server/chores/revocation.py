"""Cancels the running runs of a key that is removed or loses a scope, wherever they are driven.

A cluster's workers don't have the keys, so this is what stops their runs. It goes only by changes
that this server has seen. A key that it never knew may be a new one, which reached another server
first.
"""

from contextlib import suppress

from callsheet.errors import RunNotFound, UsageError
from callsheet.owner import Owner
from callsheet.server.chores.sweeping import keep_sweeping
from callsheet.server.keys import Keys
from callsheet.server.problems import log
from callsheet.server.service import Service

SWEEP_SECONDS = 0.25
WATCH_SECONDS = 600  # A request that was let in may open its run later, after a queue or a thread.


class RevocationSweep:
    def __init__(self, service: Service, keys: Keys) -> None:
        self._service, self._keys = service, keys

    async def keep_sweeping(self) -> None:
        await keep_sweeping(self._service, self._sweep, SWEEP_SECONDS)

    async def _sweep(self) -> None:
        with suppress(UsageError):  # The file is broken, and each request reports that.
            if changed := self._keys.changed_within(WATCH_SECONDS):
                await self._cancel_runs(changed)

    async def _cancel_runs(self, changed: set[Owner]) -> None:
        runner = self._service.runner
        ours = runner.name, self._service.plain_name
        async for line in runner.store.running():
            if line.owner not in changed or line.agent not in ours:
                continue
            with suppress(RunNotFound):
                run = await runner.get(line.id)
                if not run.state.cancelling and (why := self._keys.revoked(run.opened)):
                    await runner.cancel(line.id)
                    log.warning("run revoked", extra={"fields": {"run": line.id, "why": why}})
