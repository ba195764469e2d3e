"""The one loop: look at the state, make the next move, record it, until the run stops.

A fresh run, a resumed one and one taken over from a dead process differ only in their steps.
"""

import logging
import time
from contextlib import suppress

from msgspec.structs import replace

from callsheet.errors import CallsheetError, ModelError, UsageError
from callsheet.messages import Reply, Request
from callsheet.models.billing import Bill
from callsheet.models.pace import on_wait
from callsheet.run import spans
from callsheet.run.dispatch import dispatch, recover
from callsheet.run.drive import Drive
from callsheet.run.history import messages_of
from callsheet.run.intake import offer_tools, take_in
from callsheet.run.log import Superseded
from callsheet.run.lookalikes import borrowed_calls
from callsheet.run.output import judge, out_of
from callsheet.steps import Ended, Noted
from callsheet.tools.shape import Parsed

failures = logging.getLogger("callsheet.failures")
ANSWER_NOW = (
    "[No more tools can be called. Answer now with what you have, in the language of the "
    "question, and say what is left undone.]"
)
FAULTS = {
    "auth": "The model's key is missing or was refused",
    "context": "The conversation is too long for the model",
    "refused": "The provider refused the request",
    "timeout": "The model did not answer in time",
    "output": "The model gave no answer",
}


async def advance(drive: Drive) -> None:
    log = drive.log
    offer_tools(drive)
    recover(drive)
    if log.state.opened.lookalikes:
        drive.borrowed = await borrowed_calls(log.journal, log.state.opened)
    while log.state.status == "running":
        state = log.state
        move = state.next_move()
        if state.cancelling:
            log.add(halt(drive))
        elif move == "judge" and state.reply:
            log.add(conclude(drive, state.reply))
        elif move == "finish":
            log.add(Ended("done"))
        elif drive.clock.stop == "suspend":
            break
        elif drive.halted:
            log.add(halt(drive))
        elif move == "dispatch":
            await dispatch(drive)
        elif move == "rounds" or move == "tokens":
            log.add(Noted(move, ANSWER_NOW))
        elif move == "give up" and state.stopped_by:
            log.add(out_of(state.stopped_by))
        else:
            await ask(drive)
        if log.state.status != "running":
            await log.commit()  # A decision that slipped in meanwhile sets it running again.
    await log.commit()
    if log.state.status == "failed" and (ended := log.state.ended):
        # Only the first sentence, since the rest may quote the model.
        why = str(drive.fault or ended.message.partition(". ")[0])
        failures.warning("Run %r failed: %r", log.state.id, why)


async def ask(drive: Drive) -> None:
    """Have the model take one turn."""
    log, model = drive.log, drive.setup.model
    assert model, "Only a direct run has no model, and it never asks."
    if log.state.has_late or ((drive.past.turns or drive.past.later) and not drive.asked):
        for note in list(drive.past.updates(log.state)):
            log.add(note)
    await log.commit()
    offer_tools(drive)
    request, prefix = next_request(drive)
    sink = drive.say if drive.setup.streamed else None
    drive.asked, drive.clock.excused, began = True, 0.0, time.monotonic()
    pacing = on_wait.set(drive.clock.excuse)
    try:
        with Bill() as bill:
            reply = await drive.unless_halted(spans.around_chat(model), request, sink)
    except (ModelError, UsageError) as error:
        fault = error if isinstance(error, ModelError) else ModelError(str(error))
        log.add(replace(fail(drive, fault), wasted=bill.wasted))
        return
    finally:
        on_wait.reset(pacing)
    if reply:
        drive.said = []
        seconds = max(time.monotonic() - began - drive.clock.excused, 0)
        log.add(take_in(drive, reply, prefix, seconds))
    elif drive.clock.stop != "suspend":
        log.add(replace(halt(drive), wasted=bill.wasted))


def conclude(drive: Drive, reply: Reply) -> Ended | Noted:
    """End the run with a reply that has no calls, or have the model correct it."""
    verdict = judge(drive.state, drive.setup.shape, reply)
    if not isinstance(verdict, Parsed):
        return verdict
    drive.answer = verdict
    return Ended("done")


def next_request(drive: Drive) -> tuple[Request, str]:
    state, past, shape = drive.state, drive.past, drive.setup.shape
    tools = drive.toolbox.declarations(drive.caller)
    output = shape.schema if shape else None
    prefix = past.prefix(state.instructions, tools, output)
    choice = "none" if state.stopped_by else state.choice
    if choice not in ("auto", "none", "required"):
        wire_name = drive.toolbox.wire_name(choice, drive.caller) or ""
        choice = wire_name if wire_name in tools.by_name else "required"
    messages, stale = past.messages + messages_of(state), past.stale(state, prefix)
    return Request(messages, state.instructions, tools, choice, output, stale), prefix


def halt(drive: Drive) -> Ended:
    if stop := drive.state.cancelling or drive.clock.stop:
        return Ended("cancelled", retryable=stop == "left")
    message = f"The run took longer than its {drive.limits.run_seconds:g} s."
    return Ended("failed", "timeout", message, retryable=True, stopped_by="run_seconds")


async def abort(drive: Drive, ended: Ended) -> None:
    """End a run that `advance` was thrown out of, keeping the steps that it had not stored."""
    with suppress(CallsheetError, Superseded):
        if drive.state.status == "running":
            recover(drive)
            drive.log.add(ended)
        await drive.log.commit()


def fail(drive: Drive, error: ModelError) -> Ended:
    if error.kind == "output" and drive.state.stopped_by:
        return out_of(drive.state.stopped_by)
    drive.fault = error
    status = f" (status {error.status})" if error.status else ""
    message = f"{FAULTS.get(error.kind, 'The request to the model failed')}{status}."
    return Ended("failed", error.kind, message, error.retryable, retries=error.retries)
