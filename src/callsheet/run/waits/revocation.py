"""Stops a stored run from going on with rights that its caller has since lost.

A run keeps the scopes that it began with, and may wait for days. So whatever takes a run up again
passes its steps through `unless_revoked`.
"""

from collections.abc import Callable

from callsheet.errors import UsageError
from callsheet.run.state import State, StepsFor
from callsheet.steps import Decided, Noted, Opened, Step

Revoked = Callable[[Opened], str | None]  # Why the run's caller has lost its rights, if it has.


def unless_revoked(revoked: Revoked | None, steps_for: StepsFor) -> StepsFor:
    """Wrap `steps_for`, so that a run whose caller has lost its rights does not go on.

    An approval or a resume is refused. Anything else, such as a denial or a result, is stored, and
    the run is then cancelled.
    """
    if revoked is None:
        return steps_for

    def checked(state: State) -> list[Step]:
        steps = steps_for(state)
        goes_on = state.status == "running" or any(step.moves for step in steps)
        if not goes_on or not (why := revoked(state.opened)):
            return steps
        if any(map(_asks_for_more, steps)):
            raise UsageError(f"Run {state.id} can't go on. {why} Cancel it. Nothing was changed.")
        return steps if state.cancelling == "cancel" else [*steps, Noted("cancel")]

    return checked


def _asks_for_more(step: Step) -> bool:
    if isinstance(step, Decided):
        return step.approved and step.result is None
    return isinstance(step, Noted) and step.why == "resumed"
