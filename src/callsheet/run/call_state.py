"""All that a run's steps say about one of its calls."""

from msgspec import Struct

from callsheet.calls import Call, Outcome
from callsheet.messages import ToolCall, ToolResult
from callsheet.steps import Decided, Held, Late, Result, Started, Write

# What a later turn is shown for a call that had no result when that turn began.
NOT_RUN = "This call has not run."
WAITING = "This call is waiting for a person's approval. It has not run. Do not ask for it again."
UNDER_WAY = "This call started, and its outcome is not known."


class CallState(Struct):
    asked: ToolCall
    write: Write | None = None  # what the ledger knows it by
    again: bool = False  # whether the model made it through `run_again`
    holds: tuple[Held, ...] = ()
    why: str = ""  # why it was last held, brought up to date when a waiting run is read
    decision: Decided | None = None  # on its last hold
    started: Started | None = None
    result: Result | None = None
    late: Late | None = None

    @property
    def id(self) -> str:
        return self.asked.id

    @property
    def name(self) -> str:
        return self.asked.name

    @property
    def json(self) -> str:
        return self.holds[-1].arguments if self.holds else self.asked.inner or self.asked.arguments

    @property
    def outcome(self) -> Outcome | None:
        return self.result.outcome if self.result else None

    @property
    def latest(self) -> Late | Result | None:
        """The last word on how it ended."""
        return self.late or self.result

    @property
    def waiting(self) -> bool:
        return bool(self.holds) and self.decision is None and self.result is None

    @property
    def approved(self) -> bool:
        return self.decision is not None and self.decision.approved

    @property
    def suspended(self) -> bool:
        """Whether its tool began and then asked to wait, so that no process is running it."""
        return bool(self.started and self.holds and self.holds[-1].n > self.started.n)

    @property
    def in_flight(self) -> bool:
        """Whether it is a write that has begun, and has neither ended nor asked to wait."""
        return self.started is not None and self.result is None and not self.suspended

    @property
    def ticket(self) -> str:
        """The id that a decision must name. It changes if the call is held again, so that an
        approval that is sent twice never covers arguments that nobody has seen."""
        return f"{self.id}-{len(self.holds)}" if len(self.holds) > 1 else self.id

    def message(self) -> ToolResult:
        """What the model reads for this call."""
        asked, result = self.asked, self.result
        if result:
            is_repeat = result.outcome == "skipped" and result.about is not None
            failed = result.outcome != "ok" and not is_repeat
            return ToolResult(asked.wire_id, asked.wire_name, result.text, failed, result.images)
        for_a_person = self.holds and self.holds[-1].reason != "client"
        text = UNDER_WAY if self.started else WAITING if for_a_person else NOT_RUN
        return ToolResult(asked.wire_id, asked.wire_name, text)

    def view(self) -> Call:
        """The call as users see it."""
        asked, started, result = self.asked, self.started, self.result
        decision, late = self.decision, self.late
        return Call(
            id=asked.id,
            name=asked.name,
            json=self.json,
            raw=asked.raw,
            repairs=asked.repairs,
            outcome=result.outcome if result else None,
            result=result.text if result else None,
            began=result.began if result else started.at if started else None,
            seconds=result.seconds if result else 0.0,
            write=started is not None,
            held=self.holds[-1].reason if self.holds else None,
            why=self.why,
            approved=decision.approved if decision else None,
            by=decision.by if decision else None,
            late_outcome=late.outcome if late else None,
            late=late.text if late else None,
        )
