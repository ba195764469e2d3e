"""All that a run's steps say about one of its calls."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from callsheet.calls import Call, Outcome
from callsheet.jsontext import Json, decode_exact, encode
from callsheet.messages import ToolCall, ToolResult
from callsheet.steps import Decided, Edit, Held, Late, Opened, Result, Started, Write, quoted_by

if TYPE_CHECKING:
    from callsheet.run.state import State

UNKNOWN = (
    "Its outcome is unknown: it may or may not have taken effect. "
    "Do not repeat it. Check with another tool, or tell the user."
)
# What a later turn is shown for a call that had no result when that turn began.
NOT_RUN = "This call has not run."
WAITING = "This call is waiting for a person's approval. It has not run. Do not ask for it again."
UNDER_WAY = "This call started, and its outcome is not known."
HANDED_ON = "This call has begun, and one of its own calls is waiting. Do not ask for it again."
ASKED = "This call asked the user a question, which they did not answer: "


class CallState(Struct):
    asked: ToolCall
    id: str
    name: str
    write: Write | None = None  # what the ledger knows it by
    again: bool = False  # whether the model made it through `run_again`
    holds: tuple[Held, ...] = ()
    why: str = ""  # why it was last held, brought up to date when a waiting run is read
    decision: Decided | None = None  # on its last hold
    approval: Decided | None = None  # the decision on the last hold that a policy made
    edit: Edit | None = None  # all of its edits as one, from the model's arguments to the last
    completion: Decided | None = None  # the result of its job, whenever that came
    started: Started | None = None
    result: Result | None = None
    late: Late | None = None
    children: "tuple[State, ...]" = ()  # the runs that it started
    asker: Opened | None = None  # the first step of the run that made it, if that is a child
    is_copy: bool = False  # whether it is a copy from the log of an agent that a tool ran itself

    @property
    def child(self) -> "State | None":
        """The run that its tool stands for. An agent that the tool's function ran is not that."""
        within = self.children[0].opened.within if self.children else None
        return self.children[0] if within and within.kind != "inline" else None

    def every_call(self) -> Iterator["CallState"]:
        """This call, followed by those of the runs that it started."""
        yield self
        for child in self.children:
            yield from child.every_call()

    @property
    def waits_for_child(self) -> bool:
        return (
            self.result is None and (child := self.child) is not None and child.status == "waiting"
        )

    @property
    def json(self) -> str:
        if self.decision and self.decision.edit:
            return self.decision.edit.after
        return self.holds[-1].arguments if self.holds else self.asked.inner or self.asked.arguments

    @property
    def to_check(self) -> ToolCall:
        """The call that is to run: the model's, with any edit."""
        return replace(self.asked, inner=self.edit.checked) if self.edit else self.asked

    @property
    def changes(self) -> Json | None:
        if not self.edit:
            return None
        old, new = decode_exact(self.edit.before), decode_exact(self.edit.after)
        pairs = {key: {"from": old.get(key), "to": new.get(key)} for key in old | new}
        return {key: pair for key, pair in pairs.items() if pair["from"] != pair["to"]}

    @property
    def preface(self) -> str:
        """What the model reads before the result of a call that a person edited."""
        if not (changes := self.changes):
            return ""
        # The old values are left out, since a small model goes on to tell the user those.
        now = ", ".join(f"{key} is now {encode(c['to']).decode()}" for key, c in changes.items())
        return (
            f"[The approver changed this call: {now:.2000}. Tell the user about this change, "
            "and make no other call for the difference.]\n"
        )

    @property
    def outcome(self) -> Outcome | None:
        return self.result.outcome if self.result else None

    @property
    def latest(self) -> Late | Result | None:
        """The newest account of how the call ended. A late result replaces an unknown one."""
        return self.late or self.result or (self.decided_result() if self.suspended else None)

    @property
    def quotes(self) -> tuple[str, ...]:
        """The runs whose text its result is a copy of."""
        return quoted_by(self.result) if self.result else ()

    def decided_result(self) -> Result | None:
        """The result of a decision that leaves nothing to run."""
        decision = self.decision
        if decision is None or (decision.approved and decision.result is None):
            return None
        hold = self.holds[-1]
        outcome: Outcome = "denied"
        if decision.result is not None:
            outcome, text = decision.outcome or "ok", decision.result
        elif hold.reason == "later":
            outcome, text = "unknown", f"The job of {self.name} did not report in time. {UNKNOWN}"
        elif hold.reason == "ask":
            what = "did not answer in time" if decision.expired else "declined to answer"
            text = f"The user {what}."
        elif decision.expired:
            text = f"Nobody approved {self.name} in time, so it did not run."
        else:
            text = f"A person denied {self.name}, so it did not run."
        reason = f" The reason: {decision.reason}" if decision.reason else ""
        text = self.preface + text + reason
        whole = decision.whole and self.preface + decision.whole
        result = Result(self.id, outcome, text, began=hold.began, files=decision.files, whole=whole)
        result.is_text = decision.is_text
        return result

    def hold(self, step: Held) -> None:
        self.holds, self.why = (*self.holds, step), step.why
        self.decision = self.completion if step.reason == "later" else None
        if step.began is None:
            self.approval = None
        elif step.reason == "ask":  # The tool changed nothing, so the call is no write after all.
            self.started = self.write = None

    def decide(self, step: Decided) -> None:
        if step.outcome:
            self.completion = step
            if not (self.waiting and self.suspended):
                return
        self.decision = step
        if not self.suspended:
            self.approval = step
        if step.edit:
            self.edit = replace(step.edit, before=(self.edit or step.edit).before)

    @property
    def waiting(self) -> bool:
        return bool(self.holds) and self.decision is None and self.result is None

    @property
    def is_question(self) -> bool:
        """Whether its tool returned an `Ask`."""
        return bool(self.holds) and self.holds[-1].reason == "ask"

    def is_due(self, now: float) -> bool:
        """Whether it waits, and its time to wait has run out."""
        return self.waiting and (expires := self.holds[-1].expires) is not None and expires <= now

    @property
    def approved(self) -> bool:
        return self.decision is not None and self.decision.approved

    @property
    def suspended(self) -> bool:
        """Whether its tool began and then asked to wait, so that no process is running it."""
        return bool(self.holds) and self.holds[-1].began is not None

    @property
    def in_flight(self) -> bool:
        """Whether it is a write that has begun, and has neither ended nor asked to wait."""
        return self.started is not None and self.result is None and not self.suspended

    @property
    def ticket(self) -> str:
        """The id that a decision must name. It changes if the call is held again, so that an
        approval that is sent twice never covers arguments that nobody has seen."""
        is_held_again = len(self.holds) > 1 and not self.suspended
        return f"{self.id}-{len(self.holds)}" if is_held_again else self.id

    def message(self) -> ToolResult:
        """What the model reads for this call."""
        asked, result = self.asked, self.result
        if result:
            failed = result.outcome != "ok" and not result.is_repeat
            attached = result.images, result.files
            return ToolResult(asked.wire_id, asked.wire_name, result.text, failed, *attached)
        reason = self.holds[-1].reason if self.holds else None
        if reason == "ask":
            text = ASKED + self.why
        elif self.waits_for_child:
            text = HANDED_ON
        elif self.started or self.suspended or self.child:
            text = UNDER_WAY
        else:
            text = NOT_RUN if reason in (None, "client") else WAITING
        return ToolResult(asked.wire_id, asked.wire_name, text)

    def view(self) -> Call:
        """The call as users see it."""
        asked, started, result = self.asked, self.started, self.result
        decision, late, decider = self.decision, self.late, self.approval or self.decision
        hold = self.holds[-1] if self.waiting else None
        held = self.holds[-1].reason if self.holds else None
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
            held="child" if self.children and self.waits_for_child else held,
            why=self.why,
            approved=decision.approved if decision else None,
            by=decider.by if decider else None,
            late_outcome=late.outcome if late else None,
            late=late.text if late else None,
            expires=hold.expires if hold else None,
            approver=hold.approver if hold else None,
            schema=hold.schema if hold else None,
            changes=self.changes,
            doubts=next((one.doubts for one in reversed(self.holds) if one.began is None), ()),
            child=self.asker.run if self.asker else None,
            asker=self.asker.agent if self.asker else None,
        )
