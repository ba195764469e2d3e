"""The rule that a write runs again only if the user asked after hearing of the last one.

The journal's ledger says how the same write stands in the conversation, and `not_a_repeat` decides
from that. Its reading becomes the proposal's `basis`: the call starts or is held only if the ledger
is still the same then, and otherwise the policies are asked again. So of two turns that want one
write at the same moment, exactly one gets it.
"""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING
from weakref import WeakSet

from callsheet.calls import Wait
from callsheet.journal.base import Journal
from callsheet.run import run_again
from callsheet.run.call_state import CallState
from callsheet.run.drive import logger
from callsheet.run.policies.proposal import Proposal, Refuse, explain
from callsheet.run.state import State
from callsheet.steps import Ref
from callsheet.tools.tool import Tool

if TYPE_CHECKING:
    from callsheet.journal.ledger import Same

KEY = "ledger:"  # starts the key of each wait that is made here
IN_DOUBT = ("unknown", "doubted", "confirmed", "suspended")
FATES = {
    "started": "It has begun, and may have taken effect.",
    "suspended": "It has begun, and may have taken effect.",
    "unknown": "Its outcome is unknown: it may have taken effect.",
    "doubted": "Its server reported an error, but it may have taken effect.",
    "confirmed": "A person confirmed that it took effect, so this would be a second time.",
    "done": "It took effect, so this would be a second time.",
}
NOT_REPEATED = "Nothing was repeated, and the user can ask again."
_hinted: WeakSet[Tool] = WeakSet()


async def not_a_repeat(proposal: Proposal) -> Refuse | Wait | None:
    tool, call = proposal.tool, proposal.call
    if not proposal.in_ledger:
        return None
    proposal.basis, still_open, last = await _read_ledger(proposal)
    # An approved call doesn't yield to a waiting copy. That copy is checked on its own approval.
    if not call.approved and (first := await _waiting_copy(proposal, still_open)):
        return proposal.refuse("the same call already waits for approval. Tell the user so", first)
    if last is None or tool.read_only or _was_approved_in_spite_of(proposal, last):
        return None
    if last.state == "suspended" and last.live:
        why = "the same call has begun, and waits for its result. Tell the user so"
        return proposal.refuse(why, Ref(last.run, last.call))
    # An MCP client has no turns. It is told of its last call before a new one is opened.
    is_new_request = proposal.drive.top.state.opened.direct and not last.own
    is_unfinished = last.state == "started" and (last.inherited or is_new_request)
    if last.state in IN_DOUBT or (is_unfinished and not last.meanwhile):
        return Wait("unknown", _why(last), f"{KEY}{last.begun}")
    if last.meanwhile:
        return Wait("approval", _why(last), f"{KEY}{last.begun}")
    if last.heard or is_new_request or tool.repeatable or (call.again and last.own):
        return None
    return await _skip(proposal, last)


async def _waiting_copy(proposal: Proposal, still_open: "Sequence[Same]") -> Ref | None:
    """The same call in another turn, or in another run of this turn, that this one yields to."""
    for other in still_open:
        if other.run and (other.state == "waiting" or other.earlier):
            steps = await proposal.drive.top.log.journal.read(other.run)
            if steps and not is_stranded(State(steps)):
                return Ref(other.run, other.call)
    top, own = proposal.drive.top.state, proposal.drive.state.calls
    for call in top.waits() if top.children else ():
        if call.write == proposal.write and call.id not in own and not call.suspended:
            return Ref(top.id, call.id)
    return None


def is_stranded(state: State) -> bool:
    """Whether the run waits only for answers to questions, or for waits that have expired.

    Nobody can approve its open calls then, and the user may never answer. So those calls must not
    keep another turn from making them. If the run does go on, each meets the ledger again.
    """
    now = time.time()
    return state.status == "waiting" and all(c.is_question or c.is_due(now) for c in state.waits())


async def _read_ledger(proposal: Proposal) -> "tuple[int, Sequence[Same], Same | None]":
    """How the write stands, as the fields of a `ledger.Standing`."""
    drive, top, write = proposal.drive, proposal.drive.top, proposal.write
    if drive.log.root.is_mirrored:  # The tree learns of its calls only as they are stored.
        await drive.log.commit()
    if top.is_alone and [one.id for one in top.state.same_writes(write.digest)] == [
        proposal.call.id
    ]:
        # Nothing stands in an empty ledger, whose clock is 0. If another run has joined it, that
        # basis is stale.
        return 0, (), None
    await drive.log.commit()
    return await top.log.journal.standing(top.state.id, write)


def _was_approved_in_spite_of(proposal: Proposal, last: "Same") -> bool:
    call = proposal.call
    if call.approved and not call.holds[-1].waits:  # A migrated hold names only its kind.
        return call.holds[-1].reason == "unknown" and not last.meanwhile
    return proposal.is_covered(f"{KEY}{last.begun}")


def _why(last: "Same | None") -> str:
    if last is None:
        return "The same call was made before, and has since been found to have had no effect."
    when = "by another turn, while this one was open" if last.meanwhile else "before"
    return f"The same call was made {when}. {FATES[last.state]}"


async def update_whys(journal: Journal, state: State) -> None:
    """Tell whoever looks at a waiting repeat how the earlier write stands by now."""
    for call in state.waits():
        waits = call.holds[-1].waits
        if call.write and any(key.startswith(KEY) for key in waits):
            why = _why((await journal.standing(state.id, call.write)).last)
            call.why = explain(why if key.startswith(KEY) else own for key, own in waits.items())


async def _skip(proposal: Proposal, last: "Same") -> Refuse | None:
    """Skip a repeated write, and give the model the earlier result. None lets the call run.

    The text says what to do, and ends with that result. If it said what not to call, a small model
    would apologise for a failure, though the write was made.
    """
    drive = proposal.drive
    earlier = await _earlier_call(proposal, last)
    if drive.state.opened.is_script:
        if last.own and _script_means_it_again(proposal):
            return None
        hint(proposal.tool)
        return _earlier_value(proposal, last, earlier)
    hint(proposal.tool)
    outdated = last.own and earlier is not None and run_again.is_outdated(drive, earlier)
    if outdated and earlier and earlier.latest:
        text = run_again.advice(drive, proposal.call.name, earlier.latest)
    elif last.state == "started":
        text = f"[The same call is under way, and its outcome is not known yet. {NOT_REPEATED}]"
    elif earlier and earlier.latest:
        notice = f"[The same call was already made. {NOT_REPEATED} Go on from its result:]"
        text = f"{notice}\n{earlier.latest.text}"
    else:
        text = f"[The same call was already made, in a turn that has been deleted. {NOT_REPEATED}]"
    return Refuse("skipped", text, Ref(last.run, last.call), outdated)


def _script_means_it_again(proposal: Proposal) -> bool:
    """Whether this very script asked for the write before, and has made a new one since.

    That is on, off, on. What an earlier script did is no such sign: a model mends a script that
    failed by sending it again, with all the writes that it had already made.
    """
    drive = proposal.drive
    same = drive.state.writes.get(proposal.write.digest, ())
    before = [call for call in same if call.outcome in ("ok", "skipped")]
    return bool(before) and run_again.is_outdated(drive, before[-1])


def _earlier_value(proposal: Proposal, last: "Same", earlier: CallState | None) -> Refuse:
    """A script goes on with the bare result of the earlier call, and can't if there is none."""
    about = Ref(last.run, last.call)
    if not earlier or not (result := earlier.latest):
        return proposal.refuse("the same call was already made, and its result is not known", about)
    text = (getattr(result, "whole", "") or result.text).removeprefix(earlier.preface)
    return Refuse("skipped", text, about, is_text=getattr(result, "is_text", False))


async def _earlier_call(proposal: Proposal, last: "Same") -> CallState | None:
    drive = proposal.drive.top
    if last.run == drive.state.id:
        return drive.state.find(last.call)
    if not (steps := await drive.log.journal.read(last.run) if last.run else []):
        return None
    if (state := State(steps)).exposed:  # The result may carry what an agent in that tool read.
        proposal.drive.exposing += (proposal.call.id,)
    return state.find(last.call)


def hint(tool: Tool) -> None:
    """Tell the developer, once for each tool, how to mark one that is meant to be called again."""
    if tool not in _hinted:
        _hinted.add(tool)
        logger.warning(
            "The model repeated a call of %r, which was not run again. If the tool changes "
            "nothing, mark it read_only=True. If it is meant to be repeated, like a key press or "
            "a poll, mark it repeatable=True.",
            tool.name,
        )
