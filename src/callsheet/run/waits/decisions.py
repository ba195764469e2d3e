"""Turns what a person or a client says about a run's calls into steps."""

import time
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from callsheet.calls import Call, Ids, Reasons, call_id
from callsheet.errors import UsageError
from callsheet.run.call_state import CallState
from callsheet.run.state import State
from callsheet.run.waits.answers import Words, checked_answer
from callsheet.steps import Decided, Edit, Late, Noted, Step
from callsheet.tools.results import files_of, is_text, render_whole

# After these failures, which the model caused, a resume must tell the model to go on.
FINAL = ("limit", "output", "refused")
GO_ON = "[That attempt failed. Go on with the question. The tools can be called again.]"


class Decisions(Struct, frozen=True):
    """What a person or a client says about a run's calls.

    `approve` and `deny` decide waiting calls. `happened` and `not_happened` settle unknown ones.
    They are kept apart so that a late denial is never read as a finding that a write did not
    happen.
    """

    approve: tuple[str, ...]
    deny: Mapping[str, str]
    results: Mapping[str, object]
    happened: Mapping[str, str]
    not_happened: Mapping[str, str]
    by: str | None
    edit: Mapping[str, Mapping[str, object]]
    # The edits that passed their checks, which need the tools. `Runs.resume` fills this in.
    checked: Mapping[str, Edit | None] = {}
    # This function raises if `by` may not decide the call. It sees the call as it is at the moment
    # when the decision is stored.
    authorize: Callable[[Call | None], None] | None = None
    # It is stored with each decision, so that a sender who lost the answer can tell whose stood.
    ref: str | None = None

    @classmethod
    def of(
        cls,
        approve: Ids = (),
        deny: Reasons = (),
        results: Mapping[str, object] | None = None,
        by: str | None = None,
        happened: Reasons = (),
        not_happened: Reasons = (),
        edit: Mapping[str, Mapping[str, object]] | None = None,
    ) -> "Decisions":
        edit = {} if edit is None else edit
        if not isinstance(edit, Mapping) or not all(isinstance(v, Mapping) for v in edit.values()):
            raise UsageError(f"edit= takes {{id: {{argument: value}}}}, not {edit!r:.60}.")
        if not isinstance(results, Mapping | None):
            raise UsageError(f"results= takes {{id: value}}, not {results!r:.60}.")
        if by is not None and not isinstance(by, str):
            raise UsageError(f"by= is the name of who decided, not {by!r:.60}.")
        given = {_id(call): value for call, value in (results or {}).items()}
        edits = {_id(call): changes for call, changes in edit.items()}
        approved = tuple(dict.fromkeys((*_ids(approve), *edits)))  # An edit approves too.
        findings = _reasons(happened), _reasons(not_happened)
        made = cls(approved, _reasons(deny), given, *findings, by, edits)
        if len(set(made.ids)) < len(made.ids):
            raise UsageError("One call was given two decisions. Nothing was changed.")
        return made

    @property
    def ids(self) -> list[str]:
        return [*self.approve, *self.deny, *self.results, *self.happened, *self.not_happened]

    @property
    def only_checks(self) -> bool:
        """Whether all they do is say what became of unknown calls, which needs no driver."""
        return bool(self.ids) and not (self.approve or self.deny or self.results)

    def steps(self, state: State) -> list[Step]:
        """The steps that store these decisions, and those that end each expired wait.

        With no decision, the steps also continue a stopped run. A repeated decision changes
        nothing, but it does retry a run that a passing fault has ended.
        """
        now = time.time()
        expired = _expired(state, now)
        if not self.ids:
            return [*going_on(state), *expired]
        steps = [step for id in self.ids if (step := self._step(state, id, now))]
        if state.status in ("running", "waiting") and not self.only_checks:
            decided = {step.call for step in steps}
            steps += [step for step in expired if step.call not in decided]
        is_retry = state.status == "failed" and not self.only_checks and not is_final(state)
        return [*steps] or (going_on(state) if is_retry else [])

    def open_edits(self, state: State) -> list[tuple[str, CallState]]:
        """The ids in `edit` that name a call which can be edited now, each with that call."""
        calls = ((id, self._find(state, id)) for id in self.edit)
        return [(id, call) for id, call in calls if self._is_open(state, call, id, time.time())]

    def _find(self, state: State, id: str) -> CallState:
        call = state.find(call_id(id))
        if self.authorize:
            self.authorize(call.view() if call else None)
        if call is None:
            waiting = ", ".join(one.id for one in state.pending) or "none"
            raise UsageError(f"Run {state.id} has no call {id!r:.60}. Those that wait: {waiting}.")
        return call

    def _is_open(self, state: State, call: CallState, id: str, now: float) -> bool:
        """Whether the decision still counts. It raises if it doesn't suit the call's wait."""
        if not call.holds:
            hint = " Decide the calls of its child, which are in `pending`." * bool(call.child)
            raise UsageError(f"Call {id} ({call.name}) never waited for a decision.{hint}")
        if call.is_copy and call.asker:
            raise UsageError(
                f"Call {id} ({call.name}) is of an agent that a tool ran. Decide it in that "
                f"agent's run, {call.asker.run}."
            )
        if not call.waiting or id != call.ticket:
            return False
        reason = call.holds[-1].reason
        ends_this_wait = id in self.results or (reason == "ask" and id in self.deny)
        if call.suspended and call.approval and not ends_this_wait:
            # The approval that this decision is about was settled before the tool began.
            return False
        if state.status in ("failed", "cancelled"):
            raise UsageError(f"Run {state.id} is {state.status}. Resume it before deciding.")
        if reason == "client" and id in self.approve:
            raise UsageError(f"Call {id} ({call.name}) is the client's to run. Give its result.")
        if reason == "ask" and id in self.approve:
            raise UsageError(
                f"Call {id} ({call.name}) asks a question. Give its answer as a result."
            )
        if call.suspended and reason != "ask" and id not in self.results:
            raise UsageError(f"Call {id} ({call.name}) has begun, and waits only for its result.")
        # A job's result is taken even after its wait has expired.
        return reason == "later" or not call.is_due(now)

    def _step(self, state: State, id: str, now: float) -> Decided | Late | None:
        call = self._find(state, id)
        if id in self.happened or id in self.not_happened:
            return self._check(call, id)
        if not self._is_open(state, call, id, now):
            return None
        step = Decided(call.id, id not in self.deny, self.by, self.deny.get(id, ""), ref=self.ref)
        if id in self.edit:
            if id not in self.checked:
                raise UsageError(f"The edit of call {id} can't be checked without its tool.")
            step.edit = self.checked[id]
        elif id in self.results:
            reason, value = call.holds[-1].reason, self.results[id]
            step.said = str(value.strip()) if isinstance(value, Words) else None
            value = checked_answer(call.view(), value) if reason == "ask" else value
            step.result, step.whole, _ = render_whole(value, state.opened.limits.result_chars)
            step.files, step.is_text = files_of(value), is_text(value, is_remote=False)
            step.outcome = "ok" if reason == "later" else None
        return step

    def _check(self, call: CallState, id: str) -> Late | None:
        if call.outcome != "unknown":
            raise UsageError(f"The outcome of call {id} ({call.name}) is not unknown.")
        if call.late:
            return None
        if id in self.happened:
            return Late(call.id, "ok", self.happened[id] or "It happened.", self.by, ref=self.ref)
        text = f"It did not happen. {self.not_happened[id]}".strip()
        return Late(call.id, "failed", text, self.by, ref=self.ref)


def expiries(state: State) -> list[Step]:
    """The steps that end the expired waits. Unlike a resume, they continue no stopped run."""
    return [*_expired(state, time.time())] if state.status in ("running", "waiting") else []


def _expired(state: State, now: float) -> list[Decided]:
    due = (call for call in state.waits() if call.is_due(now))
    return [Decided(call.id, False, expired=True) for call in due]


def is_final(state: State) -> bool:
    return state.status == "failed" and state.ended is not None and state.ended.failure in FINAL


def going_on(state: State, instructions: str | None = None) -> list[Step]:
    """The step that continues a run, if it has failed or was cancelled."""
    if state.status not in ("failed", "cancelled"):
        return []
    return [Noted("resumed", GO_ON if is_final(state) else "", instructions=instructions)]


def _id(call: object) -> str:
    if not isinstance(call, str | Call):
        raise UsageError(f"A decision names a call or its id, not {call!r:.60}.")
    return call.id if isinstance(call, Call) else call


def _ids(ids: Ids) -> tuple[str, ...]:
    if isinstance(ids, Mapping):  # approve={id: False} must not approve.
        raise UsageError("approve= takes a list of ids, and deny= those that must not run.")
    each = ids if isinstance(ids, Iterable) and not isinstance(ids, str | Call) else [ids]
    return () if ids is None else tuple(dict.fromkeys(map(_id, each)))


def _reasons(given: Reasons) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {_id(call): str(reason or "") for call, reason in given.items()}
    return dict.fromkeys(_ids(given), "")
