"""Forgets old runs, for `serve --keep DAYS`."""

import asyncio
import time

from callsheet.errors import JournalError
from callsheet.journal.base import Store
from callsheet.server.problems import log

DAY = 86_400
LONGEST_PAUSE = 3600  # seconds


async def keep_forgetting(store: Store, days: float) -> None:
    """Forget old runs from time to time. Those that wait or have an unchecked call are spared."""
    while True:
        try:
            if count := await store.forget(before=time.time() - days * DAY):
                log.info("runs forgotten", extra={"fields": {"runs": count, "days": days}})
        except JournalError as error:
            log.error("The journal failed: %s", error)
        await asyncio.sleep(min(max(days * DAY / 10, 1), LONGEST_PAUSE))
