"""Stops a run from going on with rights that its caller has since lost.

A run keeps the scopes that it began with, and may wait for days. So whatever takes a run up again
passes its steps through `unless_revoked`, and each call of a run under way meets `StillEntitled`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from callsheet.errors import UsageError
from callsheet.run.policies.proposal import Proposal, Refuse
from callsheet.run.state import State, StepsFor
from callsheet.steps import Decided, Noted, Opened, Step

if TYPE_CHECKING:
    from callsheet.run.runs import Runs

Revoked = Callable[[Opened], str | None]  # Why the run's caller has lost its rights, if it has.


def heed_revocation(runs: "Runs", revoked: Revoked) -> None:
    """Have these runs ask `revoked` when one is taken up again, and before each of their calls."""
    others = [policy for policy in runs.policies if not isinstance(policy, StillEntitled)]
    runs.revoked, runs.policies = revoked, (StillEntitled(revoked), *others)


class StillEntitled:
    """The policy that refuses a call, and cancels its run, once the caller has lost its rights."""

    def __init__(self, revoked: Revoked) -> None:
        self._revoked = revoked

    async def __call__(self, proposal: Proposal) -> Refuse | None:
        top = proposal.drive.top
        try:
            if not self._revoked(top.state.opened):
                return None
        except Exception:  # The keys can't be read. Nothing says that this one is gone.
            return proposal.refuse("its caller's rights can't be checked just now")
        if top is proposal.drive:
            top.clock.halt("cancel")
        else:  # An agent that a sync tool runs is on another event loop.
            top.clock.loop.call_soon_threadsafe(top.clock.halt, "cancel")
        return proposal.refuse("its caller has lost the right to it")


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
