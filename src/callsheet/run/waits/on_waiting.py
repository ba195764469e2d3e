"""Calls an agent's `on_waiting` function at least once for each new wait.

A journal keeps the wait until the function has returned (`journal/untold.py`). The run's driver
calls it first. If that process dies or the function fails, any process with the agent calls it
later. Whoever calls it holds a lock meanwhile, which dies with its process.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from callsheet.errors import JournalError
from callsheet.journal.base import Store
from callsheet.journal.records import Delivery
from callsheet.run.drive import logger
from callsheet.run.history.past import read_past
from callsheet.run.parts import OnWaiting
from callsheet.run.state import State
from callsheet.run.tasks import spawn
from callsheet.run.view import Run
from callsheet.tools.functions import is_async
from callsheet.tools.threads import call_anywhere

LOOK_SECONDS = 2  # between two looks for an agent's missed waits
LINGER_SECONDS = 1  # How long a run or the agent's start waits for those to be told.

_looked: WeakKeyDictionary[Store, dict[str, float]] = WeakKeyDictionary()  # by the agent's name


async def tell(on_waiting: OnWaiting, run: Run[Any], has_driven: bool) -> None:
    """Tell of a stopped run's wait. The run is unlocked by now, so the function may decide it."""
    has_paused = has_driven and run.status == "waiting"
    if not isinstance(store := run.journal, Store):
        if has_paused and _has_a_new_wait(run.state):
            await _call(on_waiting, run)
        return
    if has_paused:
        with suppress(JournalError):  # The wait stays in the journal, for a later look.
            for wait in await store.untold_of(run.id):
                await _deliver(on_waiting, store, wait, run)
    await tell_missed(on_waiting, store, run.opened.agent)


async def tell_missed(on_waiting: OnWaiting, store: Store, agent: str) -> None:
    """Tell of the agent's waits that are overdue, unless this process has only just looked."""
    looked, now = _looked.setdefault(store, {}), time.time()
    if now < (last := looked.get(agent, 0.0)) + LOOK_SECONDS:
        return
    looked[agent] = now
    # A new wait is left to its driver, but at our start that driver may be the process we replace.
    by = now - LOOK_SECONDS if last else now
    with suppress(JournalError):
        if waits := await store.untold(agent, by):
            tasks = [spawn(_deliver(on_waiting, store, wait)) for wait in waits]
            await asyncio.wait(tasks, timeout=LINGER_SECONDS)


async def _deliver(
    on_waiting: OnWaiting, store: Store, wait: Delivery, run: Run[Any] | None = None
) -> None:
    with suppress(JournalError):
        if not await store.lock(lock := f"\0telling {wait.number} {wait.n}"):
            return
        try:
            if wait not in await store.untold_of(wait.run):  # Someone else tried it just now.
                return
            if run is None or len(run.steps) <= wait.n:
                run = await _read(store, wait.run)
            again = None
            if run and _still_waits(run.state, wait.n) and not await _call(on_waiting, run):
                again = time.time() + wait.pause
            await store.settle_untold(wait, again)
        finally:
            await asyncio.shield(store.unlock(lock))


async def _read(store: Store, id: str) -> Run[Any] | None:
    if not (steps := await store.read(id)):
        return None
    state = State(steps)
    return Run(store, state, await read_past(store, state))


async def _call(on_waiting: OnWaiting, run: Run[Any]) -> bool:
    """Call the function, and say whether it returned."""
    try:
        telling = call_anywhere(on_waiting, is_async(on_waiting), [run], {})
        await asyncio.wait_for(telling, run.opened.limits.tool_seconds)
    except Exception:
        logger.exception("on_waiting failed for run %r, which waits all the same.", run.id)
        return False
    return True


def _still_waits(state: State, n: int) -> bool:
    """Whether a call that was held before step `n` waits yet. A client knows of its own calls."""
    holds = (call.holds[-1] for call in state.waits() if state.status in ("waiting", "running"))
    return any(hold.n < n and hold.reason != "client" for hold in holds)


def _has_a_new_wait(state: State) -> bool:
    """Whether a call was held since the run last waited."""
    pauses = state.pauses()
    before = pauses[-2] if len(pauses) > 1 else 0
    holds = (call.holds[-1] for call in state.waits())
    return any(hold.n >= before and hold.reason != "client" for hold in holds)
