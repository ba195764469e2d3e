"""The order in which the calls of a reply run. Whether one may run is for the policies to say.

Neighbouring reads run together. A write runs alone, in the model's order, and only after its
`started` step is on disk. A client's own calls come after all of ours. A child that only reads
counts as a read, and any other runs alone.
"""

import asyncio
from collections import deque
from contextlib import suppress

from callsheet.calls import HoldReason
from callsheet.errors import JournalError
from callsheet.run.attempt import Attempt
from callsheet.run.call_state import UNKNOWN, CallState
from callsheet.run.drive import Drive
from callsheet.run.guard.exposure import mark
from callsheet.run.policies import consult
from callsheet.run.policies.limits import out_of_bounds
from callsheet.run.policies.proposal import Proposal
from callsheet.steps import Ended, Held, Result, Started
from callsheet.tools.shape import Invalid

PATIENCE = (0.2, 1.0, 3.0)  # Pauses between tries to store a write's result, which can't be redone.

# While a call waits for one of these, the reads after it in its reply go on. Its writes never do.
READS_PASS: tuple[HoldReason, ...] = ("client", "later")


async def dispatch(drive: Drive) -> None:
    """Deal with the next group of open calls: some reads, or one call that must be alone."""
    log, state = drive.log, drive.log.state
    steps = len(state.steps)
    reads: list[Proposal] = []
    is_behind_a_wait = False
    calls = list(state.open.values())
    if has_client_tools := bool(state.opened.client_tools):
        calls.sort(key=lambda call: drive.toolbox.is_client(call.name))
    for call in calls:
        if call.holds and call.waiting:
            if call.holds[-1].reason not in READS_PASS:
                break
            is_behind_a_wait = True
        elif isinstance(proposal := _propose(drive, call), Result):
            log.add(mark(drive, proposal))
        elif call.children and call.waits_for_child:
            if not proposal.tool.read_only:
                break
            is_behind_a_wait = True
        elif not proposal.tool.read_only or proposal.tool.approval:
            if reads or is_behind_a_wait:
                break
            return await _run_alone(proposal)
        elif has_client_tools and reads and drive.toolbox.is_client(call.name):
            break
        elif (obstacle := await consult(proposal)) is None:
            reads.append(proposal)
        else:
            log.add(obstacle)
            if isinstance(obstacle, Held) and obstacle.reason not in READS_PASS:
                break
    if reads:
        await _run_reads(drive, reads)
    elif len(log.state.steps) == steps:
        log.add(Ended("waiting"))
    return None


def recover(drive: Drive) -> None:
    """Settle the writes that a dead process had started. An idempotent one is left to run again."""
    for call in [call for state in drive.state.tree() for call in state.open.values()]:
        if call.in_flight and call.started and (call.is_copy or not call.started.idempotent):
            drive.log.add(drive.state.addressed(mark(drive, _interrupted(call))))


def _interrupted(call: CallState) -> Result:
    began = call.started.at if call.started else None
    return Result(call.id, "unknown", f"{call.name} was interrupted. {UNKNOWN}", began=began)


def _propose(drive: Drive, call: CallState) -> Proposal | Result:
    """The call with its tool and its checked arguments, or its result if nothing is left to run."""
    if call.decision and not call.in_flight and (result := call.decided_result()):
        return result
    if call.asked.error is not None:
        refused = out_of_bounds(drive.state, call)
        return refused.result(call) if refused else Result(call.id, "invalid", call.asked.error)
    # After a restart the call meets today's tool, which may have changed.
    known = None if call.edit else drive.checked.get(call.id)
    if known and not call.started:
        return Proposal(drive, call, known)
    checked = known or drive.toolbox.again(call.to_check, drive.caller)
    if (
        call.started
        and call.in_flight
        and (isinstance(checked, Invalid) or not checked.tool.idempotent)
    ):
        return _interrupted(call)
    if isinstance(checked, Invalid):
        return Result(call.id, "invalid", checked.message)
    return Proposal(drive, call, checked)


async def _run_reads(drive: Drive, reads: list[Proposal]) -> None:
    log, clock = drive.log, drive.clock
    await log.commit()
    queue = deque(reads)
    running: list[Attempt] = []
    try:
        while (queue or running) and not clock.stop and not log.state.cancelling:
            room = 0 if drive.halted else drive.limits.parallel
            while queue and len(running) < room:
                running.append(_attempt(queue.popleft()))
            if not running:
                return
            await asyncio.sleep(0)  # Each new attempt begins, and a quick one ends.
            if not clock.bell.is_set:
                await clock.bell.wait()
            clock.bell.clear()
            for attempt in running[:]:
                if attempt.step:
                    running.remove(attempt)
                    if step := attempt.take():
                        log.add(step)
            if running or queue:  # The last results are stored with the loop's next step.
                await log.commit()
    finally:
        for attempt in running:
            attempt.abandon()
        for attempt in running:
            await attempt.outlast()


def _attempt(proposal: Proposal) -> Attempt:
    if not proposal.tool.child:
        return Attempt(proposal)
    from callsheet.run.children.attempt import ChildAttempt

    return ChildAttempt(proposal)


async def _run_alone(proposal: Proposal) -> None:
    """Ask the policies, and then hold, refuse or run the call."""
    drive, call, tool = proposal.drive, proposal.call, proposal.tool
    if call.in_flight:  # It is idempotent, and was interrupted.
        await drive.log.commit(sync=True)
        return await _run_write(proposal)
    claims = drive.top.state.claims
    step: Held | Result | Started | None = await consult(proposal)
    if isinstance(step, Result):
        return drive.log.add(step)
    if drive.halted:
        return None
    if step is None:
        if tool.read_only or tool.child:
            return await _run_reads(drive, [proposal])
        write = proposal.write
        step = Started(call.id, write.digest, tool.idempotent, write.address)
    if not await drive.log.commit_on(proposal.basis, claims, step):
        drive.top.is_alone = False  # The loop comes back to this call, and the policies read anew.
    elif drive.state.calls[call.id].in_flight:
        await _run_write(proposal)
    return None


async def _run_write(proposal: Proposal) -> None:
    log, bell = proposal.drive.log, proposal.drive.clock.bell
    attempt = Attempt(proposal)
    while not attempt.step:  # Even a cancelled run waits for a write, up to the write's timeout.
        await bell.wait()
        bell.clear()
    stored = False
    try:
        log.add(attempt.step)
        for pause in PATIENCE:
            with suppress(JournalError):
                await log.commit()
                break
            await asyncio.sleep(pause)
        await log.commit()
        stored = True
    finally:
        attempt.expect_late(stored)
