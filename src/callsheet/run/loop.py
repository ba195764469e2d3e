"""The one loop: look at the state, make the next move, record it, until the run stops.

A fresh run, a resumed one and one taken over from a dead process differ only in their steps.
"""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from callsheet.errors import CallsheetError, ModelError, UsageError
from callsheet.events import ResetEvent
from callsheet.messages import Reply
from callsheet.models.billing import Bill, pricing
from callsheet.models.pace import on_wait
from callsheet.models.prices import load_catalogue
from callsheet.run import money, spans
from callsheet.run.dispatch import dispatch, recover
from callsheet.run.drive import Drive
from callsheet.run.exposure import look_back
from callsheet.run.framing import Frame
from callsheet.run.intake import offer_tools, take_in
from callsheet.run.log import Superseded
from callsheet.run.lookalikes import borrowed_calls
from callsheet.run.output import judge, out_of
from callsheet.steps import Ended, Noted, Replied, spending
from callsheet.tools.shape import Parsed

failures = logging.getLogger("callsheet.failures")
ANSWER_NOW = (
    "[No more tools can be called. Answer now with what you have, in the language of the "
    "question, and say what is left undone.]"
)
CUT_OFF = (
    "The server read only a part of the question, which is longer than its context window. "
    "Send less, or raise the window, as with OLLAMA_CONTEXT_LENGTH."
)
FAULTS = {
    "auth": "The model's key is missing or was refused",
    "context": "The conversation is too long for the model",
    "refused": "The provider refused the request",
    "timeout": "The model did not answer in time",
    "output": "The model gave no answer",
}


async def advance(drive: Drive, play: Callable[[Drive], Awaitable[None]] | None = None) -> None:
    """`play` makes a script's next reply, where any other run asks its model."""
    log = drive.log
    offer_tools(drive)
    recover(drive)
    await look_back(drive)
    if log.state.opened.lookalikes:
        drive.borrowed = await borrowed_calls(log.journal, log.state.opened)
    while log.state.status == "running":
        state = log.state
        move = state.next_move()
        if log.above and move == "ask" and not state.stopped_by:
            limits = (one.state.spent_limit() for one in drive.payers)
            move = next((limit for limit in limits if limit), move)
        if drive.clock.followers and drive.halted and drive.clock.stop != "suspend":
            await drive.outlast_children()
        elif state.cancelling:
            log.add(halt(drive))
        elif move == "judge" and state.reply:
            log.add(conclude(drive, state.reply))
        elif move == "finish":
            log.add(Ended("done"))
        elif drive.halted:
            if drive.clock.stop == "suspend":
                break
            log.add(halt(drive))
        elif move == "dispatch":
            await dispatch(drive)
        elif play:
            await play(drive)
        elif move == "rounds" or move == "tokens" or move == "cost":
            log.add(Noted(move, ANSWER_NOW))
        elif move == "give up" and state.stopped_by:
            log.add(out_of(state.stopped_by))
        elif any(one.state.opened.priced or one.state.is_metered for one in drive.payers):
            await ask_at_a_price(drive)
        else:
            await ask(drive)
        if log.state.status != "running":
            await log.commit()  # A decision that slipped in meanwhile sets it running again.
    await log.commit()
    if log.state.status == "failed" and (ended := log.state.ended) and not play:
        # Only the first sentence, since the rest may quote the model.
        why = str(drive.fault or ended.message.partition(". ")[0])
        failures.warning("Run %r failed: %r", log.state.id, why)


async def ask_at_a_price(drive: Drive) -> None:
    """As `ask`, for a run that needs each cost at once, and may have a budget to keep."""
    log, models = drive.log, money.models_of(drive.setup)
    await load_catalogue(model.name for model in models)
    for payer in (one for one in drive.payers if one.state.is_metered):
        await log.commit()  # This books the run's own last reply.
        if ended := await money.stop(payer.state, payer.log.journal, models):
            log.add(ended)
            return
    token = pricing.set(True)
    try:
        await ask(drive)
    finally:
        pricing.reset(token)


async def ask(drive: Drive) -> None:
    """Have the model take one turn."""
    log, model = drive.log, drive.setup.model
    assert model, "Only a direct run has no model, and it never asks."
    if log.state.has_late or ((drive.past.turns or drive.past.later) and not drive.asked):
        for note in list(drive.past.updates(log.state)):
            await look_back(drive)
            log.add(note)
    frame = await next_frame(drive)
    await log.commit()
    sink = drive.say if drive.setup.streamed else None
    drive.asked, drive.clock.excused, began = True, 0.0, time.monotonic()
    pacing = on_wait.set(drive.excuse)
    try:
        with Bill() as bill:
            reply = await drive.unless_halted(spans.around_chat(model), frame.request, sink)
    except (ModelError, UsageError) as error:
        fault = error if isinstance(error, ModelError) else ModelError(str(error))
        if not drive.framing.mend(drive, frame, fault, bill.wasted):
            log.add(replace(fail(drive, fault), wasted=bill.wasted))
        elif drive.said:
            drive.say(ResetEvent())
        return
    finally:
        on_wait.reset(pacing)
    if any(one.state.is_metered for one in drive.payers):
        if reply:
            reply = money.with_estimate(reply, frame.request, model)
        else:
            bill.wasted += money.unreported(model, frame.request, drive.said, bill.wasted)
    if reply:
        hear(drive, frame, reply, max(time.monotonic() - began - drive.clock.excused, 0))
    elif drive.clock.stop != "suspend":
        log.add(replace(halt(drive), wasted=bill.wasted))


async def next_frame(drive: Drive) -> Frame:
    """The next request, trimmed to fit, with a summary of what it leaves out if one is wanted."""
    frame = fitted(drive)
    if (summarizer := drive.setup.summarizer) and frame.size <= drive.framing.room(drive):
        from callsheet.run import summaries

        if summaries.is_due(drive):
            await drive.log.commit()
            await summaries.summarize(drive, summarizer)
            frame = fitted(drive)
    return frame


def fitted(drive: Drive) -> Frame:
    while True:
        offer_tools(drive)
        frame = drive.framing.frame(drive)
        why = drive.framing.overflows(drive, frame)
        if not (why and drive.framing.trim(drive, frame, why)):
            return frame


def hear(drive: Drive, frame: Frame, reply: Reply, seconds: float) -> None:
    """Take a reply in, unless its usage shows that the model had no room for it or its request."""
    if overflow := drive.framing.check(drive, frame, reply):
        spent = spending(Replied(reply))
        goes_on = drive.framing.shrink(drive, frame, overflow, spent)
        if goes_on or reply.finish != "cut":
            if drive.said:
                drive.say(ResetEvent())
            if not goes_on:
                drive.log.add(replace(fail(drive, ModelError(CUT_OFF, "context")), wasted=spent))
            return
    drive.said = []
    drive.log.add(take_in(drive, reply, frame, seconds))


def conclude(drive: Drive, reply: Reply) -> Ended | Noted:
    """End the run with a reply that has no calls, or have the model correct it."""
    verdict = judge(drive.state, drive.setup.shape, reply)
    if not isinstance(verdict, Parsed):
        return verdict
    drive.answer = verdict
    return Ended("done")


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
