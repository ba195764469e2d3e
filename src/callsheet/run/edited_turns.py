"""When a user edits a message, what its old wording asked for must not stay open to approval."""

from typing import TYPE_CHECKING

from callsheet.journal.base import Store
from callsheet.run.log import Log
from callsheet.run.matching import Match
from callsheet.run.state import State
from callsheet.run.supplied import parts_of
from callsheet.steps import Decided, Ended, Opened, Result, Step

if TYPE_CHECKING:
    from callsheet.run.runs import Runs

REASON = "The user edited the message that asked for it."


async def withdraw_edited(runs: "Runs", match: Match) -> None:
    """Deny the waiting calls of the turns that the history's new question replaces."""
    parent, name = match.last.state.id if match.last else None, match.supplied.conversation
    parts = parts_of(match.question)
    if not parts or not (parent or (name and len(parts) == 1)):
        return
    owner = match.supplied.owner
    for id in await runs.store.waiting_beside(owner, parent, name):
        sibling = await _branch(runs.store, id, parent)
        old = parts_of(sibling.question) if sibling else []
        if old and old[0].prompt != parts[0].prompt:
            log = await Log.load(runs.store, id, runs.observers)
            await log.amend(lambda state: _denial(state, owner.id))


async def _branch(store: Store, id: str | None, parent: str | None) -> Opened | None:
    """The first step of the run, or of its ancestor, that directly follows `parent`."""
    while id and (steps := await store.read(id)):
        opened = State(steps[:1]).opened
        if opened.parent == parent:
            return opened
        id = opened.parent
    return None


def _denial(state: State, by: str | None) -> list[Step]:
    """The run is cancelled too, so that its model doesn't go on with the old wording."""
    steps: list[Step] = []
    for call in state.waits():
        if state.status == "waiting" and not call.started:
            text = f"{call.name} was denied, and did not run. {REASON}"
            result = state.addressed(Result(call.id, "denied", text))
            steps += [Decided(call.id, False, by, REASON), result]
    return [*steps, Ended("cancelled")] if steps else []
