"""Calls an agent's `on_waiting` function when a run has come to wait for something new."""

import asyncio
from typing import Any

from callsheet.run.drive import logger
from callsheet.run.parts import OnWaiting
from callsheet.run.state import State
from callsheet.run.view import Run
from callsheet.tools.functions import is_async
from callsheet.tools.threads import call_anywhere


async def tell(on_waiting: OnWaiting, run: Run[Any]) -> None:
    """Call `on_waiting`. The run is stored and unlocked by now, so the function may decide it."""
    if not _has_a_new_wait(run.state):
        return
    try:
        telling = call_anywhere(on_waiting, is_async(on_waiting), [run], {})
        await asyncio.wait_for(telling, run.opened.limits.tool_seconds)
    except Exception:
        logger.exception("on_waiting failed for run %r, which waits all the same.", run.id)


def _has_a_new_wait(state: State) -> bool:
    """Whether a call was held since the run last waited. A client's own tools don't count."""
    pauses = state.pauses()
    before = pauses[-2] if len(pauses) > 1 else 0
    holds = (call.holds[-1] for call in state.waits())
    return any(hold.n >= before and hold.reason != "client" for hold in holds)
