"""When a user edits a message, what its old wording asked for must not go on or be approved."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from callsheet.errors import RunNotFound
from callsheet.journal.base import Store
from callsheet.run.conversations.matching import Found, Match
from callsheet.run.conversations.supplied import Fit, Supplied, parts_of
from callsheet.run.log import Log
from callsheet.run.state import State
from callsheet.steps import Decided, Ended, Noted, Opened, Result, Step

if TYPE_CHECKING:
    from callsheet.run.runs import Runs

REASON = "The user edited the message that asked for it."


async def withdraw_edited(runs: "Runs", match: Match, named: Sequence[str] = ()) -> None:
    """Cancel the unfinished turns that the history's new question replaces, and deny their calls.

    `named` are the runs that the history mentions, and so still holds. Their question can differ
    from ours with no edit, since some clients add a file's text to a message only while it is new.
    """
    for id in await _replaced(runs.store, match, named):
        with suppress(RunNotFound):
            log = await Log.load(runs.store, id, runs.observers)
            await log.amend(lambda state: _withdrawal(state, match.supplied))
            if log.state.cancelling == "cancel":
                # A write that has started may still end, and the new turn must know its outcome.
                await (await runs.cancel(id)).wait()


async def _replaced(store: Store, match: Match, named: Sequence[str]) -> list[str]:
    last, supplied, parts = match.last, match.supplied, parts_of(match.question)
    parent = last.state.id if last else None
    if not parts or not (parent or (supplied.conversation and len(parts) == 1)):
        return []
    replaced = [last.state.id] if last and _changes_an_answer(last, supplied) else []
    for id in await store.open_beside(supplied.owner, parent, supplied.conversation):
        sibling = await _branch(store, id, parent)
        if sibling and id not in named and sibling.run not in named:
            old = parts_of(sibling.question)
            if old and old[0].prompt != parts[0].prompt:
                replaced.append(id)
    return replaced


def _changes_an_answer(last: Found, supplied: Supplied) -> bool:
    """Whether the new message stands in place of an answer that a tool's question already has."""
    shown = supplied.parts[last.end - 1]
    return last.fit == Fit.START and any(
        call.decision and call.decision.said and shown.ends_with(call.why)
        for call in last.state.every_call()
    )


async def _branch(store: Store, id: str | None, parent: str | None) -> Opened | None:
    """The first step of the run, or of its ancestor, that directly follows `parent`."""
    while id and (steps := await store.read(id)):
        opened = State(steps[:1]).opened
        if opened.parent == parent:
            return opened
        id = opened.parent
    return None


def _withdrawal(state: State, supplied: Supplied) -> list[Step]:
    """The steps that deny an unfinished run's waiting calls and cancel it.

    The run is cancelled even if it waits only for a job. Otherwise its queued writes and its model
    would go on with the old wording.
    """
    calls = [call for call in state.waits() if call.is_question or not call.suspended]
    steps: list[Step] = [Decided(call.id, False, supplied.owner.id, REASON) for call in calls]
    if state.status == "waiting":
        for call in calls:
            text = f"{call.name} was denied, and did not run. {REASON}"
            steps.append(state.addressed(Result(call.id, "denied", text)))
        return [*steps, Ended("cancelled")]
    # With no chat id, a program may be asking several questions after one history at once. A run
    # that has waited is not one of those, since its request has ended.
    has_waited = any(isinstance(step, Ended) and step.status == "waiting" for step in state.steps)
    if state.status == "running" and (supplied.conversation or has_waited):
        return [*steps, Noted("cancel")]  # Only its driver may add results and end it.
    return []
