"""The policies, which say whether a valid call may run now. A new rule is one more in this list.

Each is asked in order, just before the call would start. The first refusal ends the call. If there
is none, the call waits for every `Wait` that was returned and that no approval has covered.
"""

from functools import lru_cache

from callsheet.calls import Wait
from callsheet.run.guard.exposure import mark
from callsheet.run.policies import approval, guard, limits, lookalikes, order, repeats
from callsheet.run.policies.proposal import Policy, Proposal, Refuse
from callsheet.steps import Held, Result

POLICIES: tuple[Policy, ...] = (
    limits.within_limits,
    order.after_success,
    repeats.not_a_repeat,
    lookalikes.not_a_copy,
    approval.run_by_client,
    approval.model_was_sure,
    guard.vouched_for,
    approval.approved,
)


# These have nothing to say about a plain read, so such a call doesn't ask them.
NOT_ABOUT_PLAIN_READS = (
    order.after_success,
    repeats.not_a_repeat,
    lookalikes.not_a_copy,
    approval.run_by_client,
    approval.model_was_sure,
    guard.vouched_for,
    approval.approved,
)


def _is_plain_read(proposal: Proposal) -> bool:
    """Whether the call is a read that needs no approval and was never held, in a run that has no
    client's tools and has read no untrusted text.
    """
    if not proposal.tool.read_only or proposal.in_ledger or proposal.call.holds:
        return False
    drive = proposal.drive
    return not (drive.log.state.opened.client_tools or drive.top.log.state.exposed)


@lru_cache(maxsize=8)
def _for_plain_reads(policies: tuple[Policy, ...]) -> tuple[Policy, ...]:
    return tuple(policy for policy in policies if policy not in NOT_ABOUT_PLAIN_READS)


async def consult(proposal: Proposal) -> Held | Result | None:
    """The step that keeps the call from running, if there is one."""
    if proposal.call.children and proposal.call.child:
        return None  # It was let through before, and its child is only going on.
    waits: list[Wait] = []
    policies = proposal.drive.setup.policies
    for policy in _for_plain_reads(policies) if _is_plain_read(proposal) else policies:
        if (verdict := await policy(proposal)) is None:
            continue
        if isinstance(verdict, Refuse):
            return mark(proposal.drive, verdict.result(proposal.call))
        waits.append(verdict)
    if waits and (uncovered := [wait for wait in waits if not proposal.is_covered(wait.key)]):
        return proposal.held(uncovered[0].kind, waits)
    return None


def unattended(policy: Policy) -> Policy:
    """The policy for a place where nobody can approve: a call that would wait is refused."""

    async def refusing(proposal: Proposal) -> Refuse | Wait | None:
        if isinstance(verdict := await policy(proposal), Wait):
            return proposal.refuse("it needs a person's approval, and nobody can give that here")
        return verdict

    return refusing
