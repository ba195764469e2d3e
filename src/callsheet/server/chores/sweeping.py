"""Repeats a sweep of the journal for as long as the service admits runs."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from callsheet.errors import JournalError
from callsheet.server.problems import Problem, log
from callsheet.server.service import Service


async def keep_sweeping(
    service: Service, sweep: Callable[[], Awaitable[None]], seconds: float
) -> None:
    while not service.draining:
        try:
            with suppress(Problem):  # The pool is full. The next sweep may find room.
                await sweep()
        except JournalError as error:
            log.error("The journal failed: %s", error)
        await asyncio.sleep(seconds)
