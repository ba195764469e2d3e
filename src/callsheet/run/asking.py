"""The model's turn: fit the request to its window, ask, and take in the reply or the failure."""

import time

from msgspec.structs import replace

from callsheet.errors import ModelError, OverBudget, UsageError
from callsheet.events import ResetEvent
from callsheet.messages import Reply
from callsheet.models.billing import Bill, estimating, headroom, pricing
from callsheet.models.model import Model
from callsheet.models.pace import on_wait
from callsheet.models.prices import load_catalogue
from callsheet.run import spans
from callsheet.run.drive import Drive
from callsheet.run.guard.exposure import look_back
from callsheet.run.history.framing import Frame
from callsheet.run.intake import offer_tools, take_in
from callsheet.run.output import out_of
from callsheet.run.state import Move
from callsheet.steps import Ended, Noted, Replied, spending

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


async def take_turn(drive: Drive, move: Move) -> None:
    """Ask the model, unless the move is to tell it that a limit is spent, or to give up."""
    log, state = drive.log, drive.log.state
    # A child also spends from the limits of the runs above it.
    if log.above and move == "ask" and not state.stopped_by:
        limits = (one.state.spent_limit() for one in drive.payers)
        if spent := next(filter(None, limits), None):
            if not state.replies:  # It has nothing to answer with, so it gets no last request.
                return log.add(out_of(spent))
            move = spent
    if move == "rounds" or move == "tokens" or move == "cost":
        log.add(Noted(move, ANSWER_NOW))
    elif move == "give up" and state.stopped_by:
        log.add(out_of(state.stopped_by))
    elif drive.needs_costs:
        await ask_at_a_price(drive)
    else:
        await ask(drive)
    return None


async def ask_at_a_price(drive: Drive) -> None:
    """As `ask`, for a run that needs each cost at once, and may have a budget to keep."""
    await load_catalogue(model.name for model in drive.setup.models)
    is_metered = any(one.state.is_metered for one in drive.payers)
    before = pricing.set(True), estimating.set(is_metered), headroom.set(None)
    try:
        if await may_spend(drive):
            await ask(drive)
    finally:
        pricing.reset(before[0])
        estimating.reset(before[1])
        headroom.reset(before[2])


async def may_spend(drive: Drive) -> bool:
    """Check the prices and budgets for one request, and end the run if they rule it out."""
    from callsheet.run import money

    left = []
    for payer in (one for one in drive.payers if one.state.is_metered):
        await drive.log.commit()  # This books the run's own last reply.
        try:
            left.append(await money.check(payer.state, payer.log.journal, drive.setup.models))
        except UsageError as error:
            drive.log.add(_unaffordable(error))
            return False
    headroom.set(min(filter(None, left), default=None))
    return True


def _unaffordable(error: UsageError) -> Ended:
    """The step that ends a metered run which may not ask its model. A resume checks again."""
    limit = "budget" if isinstance(error, OverBudget) else "cost"
    return Ended("failed", "limit", str(error), stopped_by=limit)


async def ask(drive: Drive) -> None:
    """Have the model take one turn."""
    log, model = drive.log, drive.setup.model
    assert model, "Only a direct run has no model, and it never asks."
    if log.state.has_late or ((drive.past.turns or drive.past.later) and not drive.asked):
        for note in list(drive.past.updates(log.state)):
            await look_back(drive)
            log.add(note)
    frame = fitted(drive)
    if drive.setup.summarizer:
        before, frame = frame, await with_summary(drive, frame, drive.setup.summarizer)
        if frame is not before and drive.needs_costs and not await may_spend(drive):
            return
    await log.commit()
    sink = drive.say if drive.setup.streamed else None
    drive.asked, drive.clock.excused, began = True, 0.0, time.monotonic()
    # A pooled connection keeps the context that opened it, so that must not lead to a whole run.
    pacing = on_wait.set(drive.excuse if log.above else drive.clock.excuse)
    try:
        with Bill() as bill:
            reply = await drive.unless_halted(spans.around_chat(model), frame.request, sink)
    except OverBudget as error:
        log.add(replace(_unaffordable(error), wasted=bill.wasted))
        return
    except (ModelError, UsageError) as error:
        fault = error if isinstance(error, ModelError) else ModelError(str(error))
        if not drive.framing.mend(drive, frame, fault, bill.wasted):
            log.add(replace(fail(drive, fault), wasted=bill.wasted))
        elif drive.said:
            drive.say(ResetEvent())
        return
    finally:
        on_wait.reset(pacing)
    if reply:
        hear(drive, frame, reply, max(time.monotonic() - began - drive.clock.excused, 0))
    elif drive.clock.stop != "suspend":
        log.add(replace(drive.ending(), wasted=bill.wasted))


async def with_summary(drive: Drive, frame: Frame, summarizer: Model) -> Frame:
    """The request, or if a summary of what it leaves out is due, one that has that summary."""
    from callsheet.run.history import summaries

    if frame.size > drive.framing.room(drive) or not summaries.is_due(drive):
        return frame
    await drive.log.commit()
    await summaries.summarize(drive, summarizer)
    return fitted(drive)


def fitted(drive: Drive) -> Frame:
    """The next request, trimmed until it fits the model or nothing more can be left out."""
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


def fail(drive: Drive, error: ModelError) -> Ended:
    """The step that ends a run whose model failed. The provider's own words are not stored."""
    if error.kind == "output" and drive.state.stopped_by:
        return out_of(drive.state.stopped_by)
    drive.fault = error
    status = f" (status {error.status})" if error.status else ""
    message = f"{FAULTS.get(error.kind, 'The request to the model failed')}{status}."
    return Ended("failed", error.kind, message, error.retryable, retries=error.retries)
