"""The guard: after untrusted text, a call waits unless whom it reaches is vouched for.

`run/guard/exposure.py` says when it applies, `run/guard/doubts.py` which values of a call it
doubts, and `journal/provenance.py` what is vouched for. docs/guard.md has the rule and its limits.
"""

from callsheet.calls import Wait
from callsheet.digests import key_of
from callsheet.run.guard.exposure import guard_of
from callsheet.run.policies.proposal import Proposal
from callsheet.tools.tool import Tool

NO_TARGET = "It comes after untrusted text, and {} whom or what it reaches."


async def vouched_for(proposal: Proposal) -> Wait | None:
    drive, call, tool = proposal.drive, proposal.call, proposal.tool
    if not drive.top.state.exposed or drive.state.opened.direct:
        return None
    if not applies(tool, guard := guard_of(drive)):
        return None
    from callsheet.run.guard import doubts

    # Only the model's own arguments are judged. A person vouches for what their edit put in.
    reached, has_target = doubts.reached_by(tool, call.asked.inner or call.asked.arguments)
    ref = "guard:" + key_of(*reached)
    if proposal.is_covered(ref):
        return Wait("guard", call.holds[-1].waits[ref], ref, doubts=call.holds[-1].doubts)
    kept = doubts.reached_by(tool, proposal.parsed.json)[0] if call.edit else reached
    if doubted := await doubts.unvouched(drive, [reached[key] for key in reached if key in kept]):
        return Wait("guard", doubts.why(doubted), ref, doubts=tuple(doubted))
    if not has_target and not call.approved and waits_with_no_target(tool, guard):
        lack = "its tool has no targets= to say" if tool.targets is None else "it doesn't say"
        return Wait("guard", NO_TARGET.format(lack), ref)
    return None


def applies(tool: Tool, guard: bool | None) -> bool:
    """Whether an agent with this `guard` ever holds the tool's calls."""
    if tool.child:  # The calls that its child makes are guarded in its place.
        return False
    if guard is None:
        return tool.guarded == "by default"
    return guard and tool.guarded != "never"


def lacks_targets(tool: Tool, guard: bool | None) -> bool:
    """Whether every call of the tool waits after untrusted text, and has no `targets` to go by."""
    always_waits = waits_with_no_target(tool, guard) or tool.approval is True
    return applies(tool, guard) and tool.targets is None and not tool.read_only and always_waits


def waits_with_no_target(tool: Tool, guard: bool | None) -> bool:
    """Whether the guard holds a call that gives no target a value.

    It need not if every call waits anyway. By default it also leaves that to an approval function.
    """
    reaches_nobody = tool.read_only or (tool.targets is not None and not tool.targets)
    is_decided = tool.approval is True or (callable(tool.approval) and guard is None)
    return not reaches_nobody and not is_decided
