"""Finds a new run's place in its conversation: after a given run, or last in a thread."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from callsheet.errors import UsageError
from callsheet.journal.base import Journal
from callsheet.journal.memory import Memory
from callsheet.run.drive import is_called_from
from callsheet.run.history.past import Past
from callsheet.run.log import not_found
from callsheet.run.state import State
from callsheet.run.view import Run, turns_before
from callsheet.steps import Decided, Opened

if TYPE_CHECKING:
    from callsheet.run.runs import Runs


class Placement:
    """Finds a new run's parent. If another process takes that turn first, call `find` again."""

    def __init__(self, runs: "Runs", opened: Opened, after: Run[Any] | str | None) -> None:
        self._runs, self._opened, self._after = runs, opened, after
        self._answered: int | None = None  # how many turns had stopped when the question came

    async def find(self, waits: bool = True) -> tuple[Journal, Past] | None:
        """Fill in the run's parent and turn, and give its journal and its past, if it has a parent.

        Unless the run `waits` for a running turn of its thread, it branches off from that turn and
        leaves the thread. As the thread's last turn, it would hide the running one from the next.
        """
        runs, opened = self._runs, self._opened
        after = self._after if opened.thread is None else await self._last_turn(waits)
        if after is None:
            return None
        id, source = self._source(after)
        lineage = await source.lineage(id)
        parent = lineage[-1][0] if lineage else None
        if not isinstance(parent, Opened) or opened.tenant not in (None, parent.tenant):
            raise not_found(id)
        if parent.owner != opened.owner:
            raise not_found(id, " for this caller. Pass the caller= that it was started with")
        steps = len(after.steps if isinstance(after, Run) else lineage[-1])
        opened.parent, opened.parent_steps, opened.at = id, steps, time.time()
        opened.turn = parent.turn + 1
        past = Past.after(lineage, opened, turns_before(after) if isinstance(after, Run) else ())
        opened.exposed = past.turns[-1].now.exposed
        has_no_answer = past.turns[-1].now.status != "done"
        waited_for = opened.turn - self._answered if self._answered is not None else 0
        opened.unheard = max(waited_for, int(has_no_answer), opened.unheard)
        if isinstance(source, Memory):
            return source.next_turn(), past
        return runs.journal or Memory(await source.lineage(id, whole=True)), past

    def _source(self, after: Run[Any] | str) -> tuple[str, Journal]:
        if not isinstance(after, Run):
            return after, self._runs.store
        if type(after.journal) is Memory and self._runs.journal:
            raise UsageError(
                f"Run {after.id} was made with no journal, so this agent can't follow it. "
                "Ask with its `messages` and the new question instead."
            )
        return after.id, self._runs.journal or after.journal

    async def _last_turn(self, waits: bool) -> str | None:
        """The thread's latest run, once it has stopped."""
        runs, opened = self._runs, self._opened
        while id := await runs.store.latest(opened.owner, opened.thread or "", opened.user):
            state = State(await runs.store.read(id) or [opened])
            if self._answered is None:
                self._answered = state.opened.turn + (state.status != "running")
            if state.status != "running" or id == opened.run:
                return id
            if not waits:
                opened.thread = None
                return id
            if is_called_from(id):
                raise UsageError(
                    f"A tool of run {id} can't add a turn to its own thread, which takes one turn "
                    "at a time. Leave thread= out, or name another."
                )
            # What a person has approved is carried out, even if nobody has taken it up yet.
            is_decided = isinstance(state.steps[-1], Decided) and not state.opened.needs
            is_ours = state.opened.agent == runs.name
            handle = await (runs.join(id) if is_decided and is_ours else runs.outlast(id))
            await asyncio.shield(handle.task)
        self._answered = 0
        return None
