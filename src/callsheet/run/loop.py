"""The one loop: look at the state, make the next move, record it, until the run stops.

A fresh run, a resumed one and one taken over from a dead process differ only in their steps.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from callsheet.errors import CallsheetError
from callsheet.messages import Reply
from callsheet.run import asking
from callsheet.run.dispatch import dispatch, recover
from callsheet.run.drive import Drive
from callsheet.run.guard.exposure import look_back
from callsheet.run.intake import offer_tools
from callsheet.run.log import Superseded
from callsheet.run.output import done, judge
from callsheet.run.state import Move
from callsheet.steps import Ended, Noted
from callsheet.tools.shape import Parsed

Turn = Callable[[Drive, Move], Awaitable[None]]
failures = logging.getLogger("callsheet.failures")


async def advance(drive: Drive, take_turn: Turn = asking.take_turn) -> None:
    """Make moves until the run stops.

    `take_turn` gets the next reply: from the model, or for a script from the script itself.
    """
    log, clock = drive.log, drive.clock
    await prepare(drive)
    while log.state.status == "running":
        state = log.state
        move = state.next_move()
        if clock.followers and drive.halted and clock.stop != "suspend":
            await drive.outlast_children()
        elif state.cancelling:
            log.add(drive.ending())
        elif move == "judge" and state.reply:
            log.add(conclude(drive, state.reply))
        elif move == "finish":
            log.add(Ended("done"))
        elif drive.halted:
            if clock.stop == "suspend":
                break
            log.add(drive.ending())
        elif move == "dispatch":
            await dispatch(drive)
        else:
            await take_turn(drive, move)
        if log.state.status != "running":
            await log.commit()  # A decision that slipped in meanwhile sets it running again.
    await log.commit()
    # A script's failure is only a result for the model, so it is not logged.
    is_script = take_turn is not asking.take_turn
    if log.state.status == "failed" and (ended := log.state.ended) and not is_script:
        # The log gets only the first sentence, since the rest may quote the model.
        why = str(drive.fault or ended.message.partition(". ")[0])
        failures.warning("Run %r failed: %r", log.state.id, why)


async def prepare(drive: Drive) -> None:
    """Settle what a dead process left open, and learn what other runs mean for this one."""
    state = drive.log.state
    if state.calls:
        offer_tools(drive)
        recover(drive)
    await look_back(drive)
    if state.opened.lookalikes:
        from callsheet.run.conversations.matching import borrowed_calls

        drive.borrowed = await borrowed_calls(drive.log.journal, state.opened)


def conclude(drive: Drive, reply: Reply) -> Ended | Noted:
    """End the run with a reply that has no calls, or have the model correct it."""
    verdict = judge(drive.log.state, drive.setup.shape, reply)
    if not isinstance(verdict, Parsed):
        return verdict
    drive.answer = verdict
    return done(verdict)


async def abort(drive: Drive, ended: Ended) -> None:
    """End a run that `advance` was thrown out of, keeping the steps that it had not stored."""
    with suppress(CallsheetError, Superseded):
        if drive.state.status == "running":
            recover(drive)
            drive.log.add(ended)
        await drive.log.commit()
