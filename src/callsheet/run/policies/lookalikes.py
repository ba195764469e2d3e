"""The rule for a run that may be a copy of one in another conversation.

With no `Idempotency-Key` or chat id, a retry or a Regenerate looks just like a second person who
says the same. The run's first step lists the runs in question. Since they may be someone else's,
nothing is quoted from them.
"""

from callsheet.calls import Wait
from callsheet.run.call_state import CallState
from callsheet.run.policies.proposal import Proposal, Refuse
from callsheet.run.policies.repeats import is_stranded
from callsheet.run.state import State
from callsheet.steps import Ref

RETRY = (
    "The client marked this request as a retry, and a request just like it had begun a write. "
    "This may be a second time."
)
UNSETTLED = (
    "The same call waits, or has an unknown outcome, in a conversation that looks like this one. "
    "This may be a second time."
)


async def not_a_copy(proposal: Proposal) -> Refuse | Wait | None:
    if not proposal.in_ledger:
        return None
    opened, name = proposal.drive.top.state.opened, proposal.call.name
    if not proposal.tool.read_only:
        for id in opened.retry_of:
            if (other := await _read(proposal, id)) and other.has_written:
                return Wait("approval", RETRY, "retry")
    for id in opened.repeat_of:
        if (other := await _read(proposal, id)) and (fate := _fate(other, proposal)):
            text = (
                f"{name} was not run: a request just like this one {fate} minutes ago. Tell the "
                "user so, and ask whether they want it once more."
            )
            return Refuse("skipped", text, Ref(None, ""))
    for id in opened.lookalikes:
        if (other := await _read(proposal, id)) and await _is_unsettled(other, proposal):
            return Wait("unknown", UNSETTLED, "lookalike")
    return None


async def _read(proposal: Proposal, id: str) -> State | None:
    steps = await proposal.drive.top.log.journal.read(id)
    return State(steps) if steps else None


def _same_calls(other: State, proposal: Proposal) -> list[CallState]:
    return other.same_writes(proposal.write.digest)


def _may_go_on(other: State) -> bool:
    return other.status in ("running", "waiting") and not is_stranded(other)


def _fate(other: State, proposal: Proposal) -> str | None:
    """What the other run did about the same write, unless that surely had no effect."""
    for call in _same_calls(other, proposal):
        result = call.result
        if result is None and not call.started and _may_go_on(other):
            return "asked for the same call, which still waits,"
        if result and result.is_repeat:
            return "was told that the same call had been made,"
        has_failed = call.latest and call.latest.outcome == "failed"
        if call.started and (not has_failed or (result and result.doubted)):
            return "made the same call"
    return None


async def _is_unsettled(other: State, proposal: Proposal) -> bool:
    standing = await proposal.drive.top.log.journal.standing(other.id, proposal.write)
    is_open = other.status == "waiting" and any(not c.result for c in _same_calls(other, proposal))
    in_doubt = standing.last is not None and standing.last.state != "done"
    return (is_open and not is_stranded(other)) or bool(standing.open) or in_doubt
