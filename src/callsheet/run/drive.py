"""One stretch of driving a run: the parts that the loop works with, from a start to a stop."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from callsheet.calls import Call
from callsheet.context import Context
from callsheet.errors import ModelError
from callsheet.events import Delta, ProgressEvent
from callsheet.journal.base import Draft
from callsheet.run.clock import Clock, Stop
from callsheet.run.history.framing import Framing
from callsheet.run.history.past import Past, read_past
from callsheet.run.log import Log
from callsheet.run.setup import Setup
from callsheet.run.state import State
from callsheet.steps import START, Ended
from callsheet.tools.menu import Checked
from callsheet.tools.shape import Parsed

if TYPE_CHECKING:
    from callsheet.run.watching.narrator import Narrator
    from callsheet.spelling import Words

T = TypeVar("T")
logger = logging.getLogger("callsheet")
# The call whose tool is running, so that an agent which the tool runs can become its child.
calling: "ContextVar[tuple[Drive, str] | None]" = ContextVar("calling", default=None)


class Drive:
    """All that the loop works with: the log, the other turns, the setup and the clock."""

    def __init__(
        self, log: Log, past: Past, setup: Setup, narrator: "Narrator | None", stop: Stop | None
    ) -> None:
        state = log.state
        self.log, self.past, self.setup = log, past, setup
        self.id, self.caller = state.id, state.caller
        self.limits = state.opened.limits
        self.clock = Clock(self.limits.run_seconds - state.seconds, stop)
        self.is_over = False
        # Whether each reply must be priced at once, for this run or for one above it.
        self.needs_costs: bool = state.opened.priced or state.is_metered
        self.toolbox = setup.toolbox  # with those of callsheet's own tools that are on offer now
        self.checked: dict[str, Checked] = {}  # the last reply's calls, so as not to check twice
        self.wire_ids = past.wire_ids(state)
        # Until another run shows up in the conversation, a write needs no reading of the ledger.
        self.is_alone = state.is_alone
        self.borrowed: Sequence[Call] = ()  # the calls of a conversation that looks like this one
        self.framing = Framing()
        self.recalled: dict[str, tuple[str, ...]] = {}  # by call: the runs that `recall` quoted
        self.exposing: tuple[str, ...] = ()  # the calls whose results quote an exposed turn
        self.words: Words | None = None  # the instructions and question, for the guard
        self.asked = False
        self.said: list[Delta] = []  # the pieces of the present reply, for late watchers
        self.answer: Parsed | None = None
        self.fault: ModelError | None = None
        self.narrator = narrator
        self._voice = narrator.voice(state.id) if narrator else None

    @property
    def top(self) -> "Drive":
        """The drive of the top-level run, whose state and past hold all of the conversation."""
        return self

    @property
    def seconds_left(self) -> float:
        return self.clock.seconds_left

    def excuse(self, seconds: float) -> None:
        self.clock.excuse(seconds)

    @property
    def payers(self) -> "tuple[Drive, ...]":
        """The drives whose limits and budgets this one spends from: itself, and those above it."""
        return (self,)

    def close(self) -> None:
        self.is_over = True
        self.clock.close()

    async def outlast_children(self) -> None:
        """Wait until the children of a halted run have stopped. Each finishes a write first."""
        self.clock.wake_followers()
        while self.clock.followers:
            await self.clock.bell.wait()
            self.clock.bell.clear()

    @property
    def state(self) -> State:
        return self.log.state

    @property
    def halted(self) -> bool:
        """Whether nothing new may start."""
        clock = self.clock
        return bool(self.log.state.cancelling or clock.stop) or time.monotonic() >= clock.deadline

    def ending(self) -> Ended:
        """The step that ends a halted run."""
        if stop := self.state.cancelling or self.clock.stop:
            return Ended("cancelled", retryable=stop == "left")
        message = f"The run took longer than its {self.limits.run_seconds:g} s."
        return Ended("failed", "timeout", message, retryable=True, stopped_by="run_seconds")

    def unless_halted(self, work: Callable[..., Awaitable[T]], *args: Any) -> Awaitable[T | None]:
        """Await the work, or give None if the run is halted, or as soon as it is."""
        return self.clock.unless_interrupted(None if self.halted else work(*args))

    async def read_whole_past(self) -> None:
        """Read every other turn of the conversation, as it is now."""
        top = self.top
        top.past = await read_past(top.log.journal, top.state, whole=True)

    def say(self, event: Delta) -> None:
        """Pass a piece of the model's streamed reply to whoever watches the run."""
        journal = self.log.journal
        if journal.is_followed(self.id) and not (state := self.log.state).is_nested:
            journal.publish(self.id, Draft(state.replies, len(self.said), event))
        self.said.append(event)
        if self._voice:
            self._voice.delta(event)

    @property
    def drafts(self) -> list[Draft]:
        return [Draft(self.state.replies, n, event) for n, event in enumerate(self.said)]

    def context(self, call: str, deadline: float) -> Context[Any]:
        top, opened = self.top, self.log.state.opened
        return Context(
            self.setup.deps,
            self.caller,
            opened.run,
            f"{self.log.root.state.opened.run}:{call}",
            deadline,
            lambda: [*top.borrowed, *top.past_for_tools().calls(top.state, before=call)],
            partial(self._report, call),
            lambda: top.past_for_tools().files(top.state),
            opened.user,
        )

    def past_for_tools(self) -> Past:
        """The past with the turns that were left out, which are read only once a tool wants them.

        `ctx.calls` and `ctx.files` are not awaited, so this blocks for that one reading.
        """
        past = self.past
        if past.floor > START and not past.is_whole:
            from callsheet.background import wait_aside

            past.turns = wait_aside(read_past(self.log.journal, self.state, whole=True)).turns
            past.is_whole = True
        return past

    def _report(self, call: str, message: str, done: float | None, total: float | None) -> None:
        draft = Draft(0, 0, ProgressEvent(call, str(message), done, total))

        def send() -> None:
            self.log.journal.publish(self.log.root.state.id, draft)
            if self.narrator:
                self.narrator.draft(draft)

        if call in self.state.open and not self.clock.loop.is_closed():
            self.clock.loop.call_soon_threadsafe(send)


def is_called_from(run: str) -> bool:
    """Whether this code runs within a call of that run, or of one of its children."""
    if not (host := calling.get()):
        return False
    drive, id = host
    call = drive.state.open.get(id)
    if drive.is_over or call is None or call.waiting:  # The tool left a task behind.
        return False
    return any(one.state.id == run for one in drive.payers)
