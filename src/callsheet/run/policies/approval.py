"""The policies that leave a call to someone else: to a person, or to the client that owns it."""

import asyncio
import time
from typing import Any

from callsheet.calls import Wait
from callsheet.context import Context
from callsheet.errors import ToolError
from callsheet.run.drive import logger
from callsheet.run.policies.proposal import Proposal, Refuse
from callsheet.tools.shape import Parsed
from callsheet.tools.tool import Tool


async def run_by_client(proposal: Proposal) -> Wait | None:
    """Hold a call of a client's own tool. As this is a policy, no middleware runs for it."""
    is_theirs = proposal.drive.toolbox.is_client(proposal.call.name)
    return Wait("client", "The client runs it.") if is_theirs else None


async def model_was_sure(proposal: Proposal) -> Wait | None:
    confidence = proposal.call.asked.confidence
    if confidence is None or proposal.tool.read_only or proposal.call.approved:
        return None
    return Wait("confidence", f"The model was unsure of this call ({confidence:.2f}).")


async def approved(proposal: Proposal) -> Refuse | Wait | None:
    drive, tool = proposal.drive, proposal.tool
    if proposal.call.approved:
        return _change_since_approval(proposal)
    if not callable(tool.approval):
        return Wait("approval") if tool.approval else None
    await drive.log.commit()  # Watchers see the call while the function takes its time.
    if tool.approval_reads_context:  # A limit on a sum must see every turn as it is now.
        await drive.read_whole_past()
    seconds = drive.limits.tool_seconds
    context = drive.context(proposal.call.id, time.time() + seconds)
    try:
        needed = await drive.unless_halted(ask_function, tool, proposal.parsed, context, seconds)
    except ToolError as error:
        return proposal.refuse(str(error).rstrip("."))
    return Wait("approval", needed if isinstance(needed, str) else "") if needed else None


async def ask_function(tool: Tool, parsed: Parsed, ctx: Context[Any], seconds: float) -> bool | str:
    """The verdict of a tool's approval function. A refusal or a fault raises `ToolError`."""
    try:
        return await asyncio.wait_for(tool.needs_approval(parsed, ctx), seconds)
    except ToolError:
        raise
    except Exception as error:
        logger.exception("The approval function of %r raised, in run %r.", tool.name, ctx.run_id)
        raise ToolError(f"its approval check raised {type(error).__name__}") from None


def _change_since_approval(proposal: Proposal) -> Wait | None:
    """An approval covers the arguments and the address that the call had when it was held."""
    hold = proposal.call.holds[-1]
    ref = f"change:{hold.n}"
    if proposal.call.json != proposal.shown:
        return Wait("approval", "Its arguments changed after the approval.", ref)
    if hold.write and hold.write.address not in (None, proposal.write.address):
        return Wait("approval", "The address that it goes to changed after the approval.", ref)
    return None
