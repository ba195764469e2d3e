"""Folds a run's steps into what is true now, and picks the next move. There is no I/O here."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import cache
from typing import Literal, assert_never, cast

from msgspec import Struct
from msgspec.structs import replace

from callsheet.calls import Call
from callsheet.context import Caller
from callsheet.errors import JournalError
from callsheet.limits import as_decimal
from callsheet.messages import Reply, Spent, Usage
from callsheet.run.call_state import CallState
from callsheet.steps import (
    Cut,
    Decided,
    Ended,
    Held,
    Late,
    Nested,
    Noted,
    Opened,
    Replied,
    Result,
    Started,
    Status,
    Step,
    Summarized,
    Trimmed,
    Write,
    exposes,
    spending,
    status_after,
)

Move = Literal["dispatch", "judge", "finish", "give up", "rounds", "tokens", "cost", "ask"]

# Chooses the steps to append to a stored run. It is asked again if the run has moved meanwhile.
StepsFor = Callable[["State"], list[Step]]

STOPS = ("cancel", "left")
NO_USAGE = Usage()


class State(Struct, eq=False, weakref=True):
    """What a run's steps add up to. `State(steps)` folds those, and `add` folds in one more."""

    steps: list[Step]
    opened: Opened = cast(Opened, None)  # It is the first of the steps.
    id: str = ""
    status: Status = "running"
    ended: Ended | None = None
    cancelling: Literal["cancel", "left"] | None = None  # why the driver was asked to stop
    instructions: str = ""
    exposed: bool = False  # whether the model may have read a stranger's words
    stood_still: bool = False  # It has stopped or lost its driver, so other turns may be news.

    usage: Usage = NO_USAGE
    cost: Decimal = Decimal(0)  # of the attempts whose cost was known at once
    budget: float | None = None
    had_last_word: bool = False  # It has paid for the one answer that follows the cost limit.

    # These count against the limits, and begin anew when a failed run is resumed.
    rounds: int = 0
    tokens: int = 0
    corrections: int = 0
    seconds: float = 0.0
    stopped_by: str | None = None

    replies: int = 0
    last_reply: Replied | None = None
    cut: Cut | None = None  # None until the run itself has left something out
    proven_cut: Cut | None = None  # the last cut under which the model gave a reply
    summary: Summarized | None = None
    has_cut_result: bool = False
    text: str = ""  # of the last reply
    reply: Reply | None = None  # the last reply, until the run has moved past it
    choice: str = "auto"  # for the next reply
    bound_by: str = "auto"  # the choice that the last reply was made under

    calls: dict[str, CallState] = {}
    open: dict[str, CallState] = {}  # calls with no result yet, in the model's order
    writes: dict[str, list[CallState]] = {}  # the calls in the ledger, by digest
    outdated: dict[str, CallState | None] = {}  # by tool: the skip that may be run again
    repeats: dict[tuple[str, str], tuple[str, int]] = {}  # a call's result, and how often
    told: frozenset[tuple[str | None, str | None]] = frozenset()  # updates given: (call, outcome)
    has_late: bool = False

    # These are set by `children/folding.py`.
    children: "tuple[State, ...]" = ()
    nested: "dict[str, State]" = {}  # every descendant of a stored run, by id
    claims: int = 0  # how many of its descendants' calls have started or been held
    is_nested: bool = False  # whether it is a child
    is_copy: bool = False  # whether it is a child that has its own log too

    def __post_init__(self) -> None:
        opened, *later = self.steps
        if not isinstance(opened, Opened):
            raise JournalError(f"Run {opened.run} is damaged: it has no `opened` step.")
        self.steps, self.opened, self.id = [opened], opened, opened.run
        self.instructions, self.choice = opened.instructions, opened.tool_choice
        self.budget, self.exposed = opened.budget, opened.exposed
        for step in later:
            self.add(step)

    def __repr__(self) -> str:
        return f"<State {self.id} {self.status}>"

    @property
    def caller(self) -> Caller | None:
        opened = self.opened
        if not opened.caller:
            return None
        id, tenant = opened.caller, opened.tenant
        return Caller(id, opened.scopes, tenant=tenant, budget=self.budget, keyed=opened.keyed)

    @property
    def is_metered(self) -> bool:
        """Whether a limit or a budget needs the cost of each of its requests."""
        return self.budget is not None or self.opened.limits.cost is not None

    @property
    def was_left(self) -> bool:
        """Whether it is cancelled only because its caller went away."""
        return self.status == "cancelled" and bool(self.ended and self.ended.retryable)

    @property
    def has_written(self) -> bool:
        """Whether any write has started, in it or in a child."""
        return any(call.started for call in self.every_call())

    @property
    def is_alone(self) -> bool:
        """Whether its conversation had no other run when it opened."""
        return self.opened.parent is None and self.opened.conversation is None

    @property
    def answers_for_writes(self) -> bool:
        """Whether it matters to the ledger if the owner is given the run as it stands."""
        if self.is_nested:
            return False
        if self.opened.direct:
            return not self.is_alone and self.status not in ("running", "waiting")
        return self.status == "done" and (bool(self.writes or self.children) or not self.is_alone)

    @property
    def pending(self) -> list[Call]:
        if self.status in ("failed", "cancelled"):
            return []
        return [replace(call.view(), id=call.ticket) for call in self.waits()]

    def pauses(self) -> list[int]:
        """How many steps the run had each time that it began to wait."""
        ends = (step for step in self.steps if isinstance(step, Ended))
        return [step.n + 1 for step in ends if step.status == "waiting"]

    def waits(self) -> Iterator[CallState]:
        """The calls that it waits on: its own, and those of the children that it waits for."""
        for call in self.open.values():
            if call.waiting:
                yield call
            elif (child := call.child) and child.status != "failed":
                yield from child.waits()

    def tree(self) -> "Iterator[State]":
        """The run and its descendants."""
        yield self
        for child in self.children:
            yield from child.tree()

    def every_call(self) -> Iterator[CallState]:
        """The run's calls, each followed by those of the runs that it started."""
        for call in self.calls.values():
            yield from call.every_call()

    def maker_of(self, call: str) -> "State":
        """The run of the tree that made the call with this id, or else this one."""
        if call in self.calls:
            return self
        return next((state for state in self.tree() if call in state.calls), self)

    def find(self, call: str) -> CallState | None:
        return self.maker_of(call).calls.get(call)

    def same_writes(self, digest: str) -> list[CallState]:
        """The tree's calls that the ledger knows by this digest."""
        return [call for state in self.tree() for call in state.writes.get(digest, ())]

    def addressed(self, step: Result) -> Step:
        """The step as this run's log takes it, which is nested if the call is a child's."""
        if (maker := self.maker_of(step.call)) is self:
            return step
        return Nested(replace(step, run=maker.id), maker.is_copy)

    def spending(self) -> Iterator[tuple[Spent, float]]:
        """Every billed attempt of the tree, with its time."""
        steps = (step for one in self.tree() for step in one.steps if type(step) is not Nested)
        return ((spent, step.at) for step in steps for spent in spending(step))

    def next_move(self) -> Move:
        limits = self.opened.limits
        if self.open:
            return "dispatch"
        if self.opened.direct:
            return "finish"
        if self.reply and not self.reply.calls and self.reply.finish != "paused":
            return "judge"
        if self.stopped_by:
            return "give up" if self.reply or self.had_last_word else "ask"
        if self.rounds >= limits.rounds:
            return "rounds"
        return self.spent_limit() or "ask"

    def spent_limit(self) -> Literal["tokens", "cost"] | None:
        limits = self.opened.limits
        if limits.cost is not None and self.cost >= as_decimal(limits.cost):
            return "cost"
        return "tokens" if limits.tokens is not None and self.tokens >= limits.tokens else None

    def add(self, step: Step) -> None:
        match step:
            case Result():
                self._result(step)
            case Replied():
                self._replied(step)
            case Nested():
                _folding()(self, step.step)
                self.exposed = self.exposed or exposes(step.step)
            case Ended():
                if step.wasted:
                    self.spend(step)
                self.ended, self.cancelling, self.stood_still = step, None, True
                self.cut = self.proven_cut
                if self.children and step.status in ("failed", "cancelled"):
                    _cancel(self.children)
            case Trimmed():
                self.spend(step)
                self.cut = step.cut
            case Summarized():
                self.spend(step)
                self.summary = step
                self.seconds += step.seconds
            case Started():
                call = self.calls[step.call]
                call.started = step
                self._identify(call, Write(step.digest, step.address))
            case Held():
                call = self.calls[step.call]
                call.hold(step)
                self._identify(call, step.write)
            case Decided() | Late() if step.call not in self.calls:
                _folding()(self, step)
            case Decided():
                call = self.calls[step.call]
                call.decide(step)
                self._identify(call, step.edit.write if step.edit else None)
            case Late():
                self.calls[step.call].late, self.has_late = step, True
            case Noted():
                self._noted(step)
            case Opened():
                raise JournalError(f"Run {step.run} is damaged: it has two `opened` steps.")
            case _:
                assert_never(step)
        self.status = status_after(step, self.status)
        self.steps.append(step)

    def _renew_budget(self) -> None:
        self.rounds = self.tokens = self.corrections = 0
        self.seconds = 0.0
        self.stopped_by: str | None = "cost" if self.had_last_word else None

    def spend(self, step: Step) -> None:
        for spent in spending(step):
            usage = spent.usage
            self.usage = usage if self.usage is NO_USAGE else self.usage + usage
            self.tokens += usage.input_tokens + usage.output_tokens
            if spent.cost:
                self.cost += spent.cost
            if self.stopped_by == "cost" and isinstance(step, Replied | Ended):
                self.had_last_word = True

    def _replied(self, step: Replied) -> None:
        reply = self.reply = step.reply
        self.text = reply.text
        self.bound_by = self.choice
        self.spend(step)
        self.seconds += step.seconds
        self.rounds += bool(reply.calls) or reply.finish == "paused"
        self.replies += 1
        self.last_reply, self.proven_cut = step, self.cut
        for asked in reply.calls:
            self.calls[asked.id] = self.open[asked.id] = CallState(asked, asked.id, asked.name)
        for id, write in step.writes.items():
            self._identify(self.calls[id], write)
        for id in step.again:
            self.calls[id].again = True
            self.outdated[self.calls[id].name] = None

    def _identify(self, call: CallState, write: Write | None) -> None:
        if write and not (call.write and call.write.digest == write.digest):
            self.writes.setdefault(write.digest, []).append(call)
        call.write = write or call.write

    def has_long_files(self, result: Result) -> bool:
        """Whether a result's text files take it past `Limits.result_chars`."""
        chars = sum(len(file.text or "") for file in result.files) if result.files else 0
        return chars > 0 and chars + len(result.text) > self.opened.limits.result_chars

    def _result(self, step: Result) -> None:
        call = self.open.pop(step.call)
        call.result = step
        self.exposed = self.exposed or step.untrusted
        if step.whole or (step.files and self.has_long_files(step)):
            self.has_cut_result = True
        if step.outdated:
            self.outdated[call.name] = call
        if call.children and call.child:  # Its time was counted step by step.
            _cancel([call.child])
        else:  # Parallel calls overlap.
            self.seconds += min(step.seconds, step.at - self.steps[-1].at)
        if self.choice != "none" and step.outcome not in ("invalid", "refused"):
            self.choice = "auto"
        if step.outcome in ("ok", "failed") and not (step.images or step.files):
            key = call.name, call.json
            text, times = self.repeats.get(key, ("", 0))
            if call.started and step.outcome == "ok":
                self.repeats.clear()  # After a write, the same call may give another result.
            self.repeats[key] = step.text, times + 1 if text == step.text else 1

    def _noted(self, step: Noted) -> None:
        self.exposed = self.exposed or step.untrusted
        match step.why:
            case "cancel" | "left":
                self.cancelling = "cancel" if self.cancelling == "cancel" else step.why
            case "update":
                self.told |= {(step.call, step.outcome)}
            case "correction":
                self.corrections += 1
                self.reply = None
            case "budget":
                self.budget = step.budget
            case "rounds" | "tokens" | "cost":
                self.stopped_by, self.reply = step.why, None
            case "resumed":
                self.stood_still = True
                if self.status == "failed":
                    self._renew_budget()
                    for child in self.tree():  # A child's time ran out with that of its parent.
                        child.seconds = 0.0
                    self.reply = None if step.text else self.reply
            case _:
                assert_never(step.why)
        if step.instructions is not None:
            self.instructions = step.instructions


@cache
def _folding() -> Callable[[State, Step], None]:
    """The function that folds in a child's step. A run that has no children never imports it."""
    from callsheet.run.children.folding import fold

    return fold


def _cancel(children: Sequence[State]) -> None:
    """Cancel the children of a run or call that has ended. Resuming that run resumes them."""
    for state in (state for child in children for state in child.tree()):
        if state.status in ("running", "waiting") and not state.is_copy:
            state.status = "cancelled"
