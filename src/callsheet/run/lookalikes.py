"""The calls that a conversation borrows, since it may really be the sequel of another."""

from callsheet.calls import Call
from callsheet.journal.base import Journal
from callsheet.run.state import State
from callsheet.steps import Opened

LOOKALIKES = 16  # the most that a run names, and the longest chain of them that is followed


async def borrowed_calls(journal: Journal, opened: Opened) -> list[Call]:
    """The `ctx.calls` of the run's newest lookalike, so that a limit on them can't be split."""
    calls: list[Call] = []
    for _ in range(LOOKALIKES):
        lineage = opened.lookalikes and await journal.lineage(opened.lookalikes[0], whole=True)
        if not lineage:
            break
        states = [State(steps) for steps in lineage]
        calls[:0] = [call.view() for state in states for call in state.every_call()]
        opened = states[-1].opened
    return calls
