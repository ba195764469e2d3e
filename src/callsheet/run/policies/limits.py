"""Refuses the calls that a run's limits or its `tool_choice` rule out."""

from callsheet.run.call_state import CallState
from callsheet.run.policies.proposal import Proposal, Refuse, refusal
from callsheet.run.policies.repeats import hint
from callsheet.run.state import State

REPEATS = 3  # A call that gave the same result this often is not run again.


async def within_limits(proposal: Proposal) -> Refuse | None:
    state, call = proposal.drive.log.state, proposal.call
    if refused := out_of_bounds(state, call):
        return refused
    times = state.repeats.get((call.name, call.json), ("", 0))[1]
    if times < REPEATS or proposal.tool.repeatable or state.opened.is_script:
        return None
    hint(proposal.tool)
    return proposal.refuse(
        f"it gave the same result {REPEATS} times. Use that result, or try something else"
    )


def out_of_bounds(state: State, call: CallState) -> Refuse | None:
    """The refusal of a call that could not run whatever its arguments were."""
    most = state.opened.limits.calls
    calls = state.reply.calls if state.reply else []
    if state.stopped_by:
        why = f"the limit on {state.stopped_by} is reached"
    elif state.bound_by == "none":
        why = "no tool may be called for this question. Answer in text"
    elif state.bound_by not in ("auto", "required", call.name):
        why = f"call {state.bound_by} first"
    elif len(calls) > most and all(one.id != call.id for one in calls[:most]):
        why = f"one reply may hold {most} calls. Ask for this one again"
    else:
        return None
    return refusal(call, why)
