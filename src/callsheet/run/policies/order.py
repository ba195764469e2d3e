"""A write may rest on the calls before it in its reply, so it runs only if those went well."""

from callsheet.run.policies.proposal import Proposal, Refuse

SPOILING = ("invalid", "failed", "denied", "refused", "unknown")


async def after_success(proposal: Proposal) -> Refuse | None:
    state, call = proposal.drive.state, proposal.call
    if proposal.tool.read_only or not state.reply:
        return None
    for earlier in state.reply.calls:
        if earlier.id == call.id:
            break
        other = state.calls[earlier.id]
        if other.outcome in SPOILING:
            why = f"the call to {earlier.wire_name} before it ended as {other.outcome}"
        elif any(one.is_question for one in other.every_call()):  # The answer may have been "no".
            why = "you asked for it before you had the user's answer"
        else:
            continue
        text = f"{call.name} was not run, because {why}. Ask again if it is still wanted."
        return Refuse("skipped", text)
    return None
