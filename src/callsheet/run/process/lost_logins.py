"""Ends a run that no process can take up, because it needs a login that its caller has lost.

A run whose tools a process lacks is left to other processes. Every process asks the same function
for the caller's login, though, so such a run would be left for ever.
"""

from typing import TYPE_CHECKING, Any

from callsheet.context import Context
from callsheet.errors import UsageError
from callsheet.run.log import Log
from callsheet.run.state import State
from callsheet.run.view import Run
from callsheet.steps import Ended, Noted, Step

if TYPE_CHECKING:
    from callsheet.run.runs import Runs

LOST = (
    "The run needs tools of its caller's login, which is gone or whose server can't be used. "
    "Sign in again, and resume it."
)


async def end_if_login_is_lost(runs: "Runs", run: Run[Any]) -> bool:
    """Call it for a running run that doesn't fit this process. It says whether it ended the run."""
    if not await _lacks_a_login(runs, run.state):
        return False
    log = await Log.load(run.journal, run.id, runs.observers)
    await log.amend(_ending)
    if log.state.cancelling:
        await (await runs.cancel(run.id)).wait()
    return True


async def _lacks_a_login(runs: "Runs", state: State) -> bool:
    opened, toolbox = state.opened, runs.toolbox
    personal = [source for source in toolbox.sources if source.personal]
    if not personal or opened.needs or opened.agent != runs.name:
        return False
    if not toolbox.declarations(state.caller).by_name.keys() <= opened.declarations.by_name.keys():
        return False  # It is the run of another program, or of another deploy.
    try:
        return not all([await one.open_for(Context(runs.deps, state.caller)) for one in personal])
    except UsageError:
        return True


def _ending(state: State) -> list[Step]:
    if state.status != "running" or state.cancelling:
        return []
    if any(call.in_flight for call in state.every_call()):
        return [Noted("cancel")]  # Cancelling records that such a write's outcome is unknown.
    return [Ended("failed", "auth", LOST, retryable=True)]
