"""Turns what a person or a client says about a run's calls into steps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from callsheet.calls import Call
from callsheet.errors import UsageError
from callsheet.run.call_state import CallState
from callsheet.run.state import State
from callsheet.steps import Decided, Late, Noted, Step
from callsheet.tools.results import render

Ids = str | Call | Iterable[str | Call] | None
Reasons = Mapping[str, str | None] | Ids
FINAL = ("limit", "output", "refused")  # Failures that the model caused: it must be told to go on.
GO_ON = "[That attempt failed. Go on with the question. The tools can be called again.]"


@dataclass(frozen=True, slots=True)
class Decisions:
    """Deciding a waiting call and checking an unknown one have words of their own, so that a denial
    that comes too late is never taken for the finding that a write did not happen."""

    approve: tuple[str, ...]
    deny: Mapping[str, str]
    results: Mapping[str, object]
    happened: Mapping[str, str]
    not_happened: Mapping[str, str]
    by: str | None

    @classmethod
    def of(
        cls,
        approve: Ids = (),
        deny: Reasons = (),
        results: Mapping[str, object] | None = None,
        by: str | None = None,
        happened: Reasons = (),
        not_happened: Reasons = (),
    ) -> "Decisions":
        if not isinstance(results, Mapping | None):
            raise UsageError(f"results= takes {{id: value}}, not {results!r:.60}.")
        if by is not None and not isinstance(by, str):
            raise UsageError(f"by= is the name of who decided, not {by!r:.60}.")
        given = {_id(call): value for call, value in (results or {}).items()}
        made = cls(
            _ids(approve), _reasons(deny), given, _reasons(happened), _reasons(not_happened), by
        )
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
        """With no decision, what continues a stopped run.

        Deciding twice decides nothing anew, but does retry a run that a passing fault has ended.
        """
        if not self.ids:
            return going_on(state)
        steps = [step for id in self.ids if (step := self._step(state, id))]
        is_retry = state.status == "failed" and not self.only_checks and not is_final(state)
        return steps or (going_on(state) if is_retry else [])

    def _step(self, state: State, id: str) -> Step | None:
        if (call := state.calls.get(id.partition("-")[0])) is None:
            waiting = ", ".join(one.id for one in state.pending) or "none"
            raise UsageError(f"Run {state.id} has no call {id!r:.60}. Those that wait: {waiting}.")
        if id in self.happened or id in self.not_happened:
            return self._check(call, id)
        if not call.holds:
            raise UsageError(f"Call {id} ({call.name}) never waited for a decision.")
        if not call.waiting or id != call.ticket:
            return None
        if state.status in ("failed", "cancelled"):
            raise UsageError(f"Run {state.id} is {state.status}. Resume it before deciding.")
        if call.holds[-1].reason == "client" and id in self.approve:
            raise UsageError(f"Call {id} ({call.name}) is the client's to run. Give its result.")
        if call.suspended and id not in self.results:
            raise UsageError(f"Call {id} ({call.name}) has begun, and waits only for its result.")
        limit = state.opened.limits.result_chars
        result = render(self.results[id], limit)[0] if id in self.results else None
        return Decided(call.id, id not in self.deny, self.by, self.deny.get(id, ""), result)

    def _check(self, call: CallState, id: str) -> Late | None:
        if call.outcome != "unknown":
            raise UsageError(f"The outcome of call {id} ({call.name}) is not unknown.")
        if call.late:
            return None
        if id in self.happened:
            return Late(call.id, "ok", self.happened[id] or "It happened.", self.by)
        text = f"It did not happen. {self.not_happened[id]}".strip()
        return Late(call.id, "failed", text, self.by)


def is_final(state: State) -> bool:
    return state.status == "failed" and state.ended is not None and state.ended.failure in FINAL


def going_on(state: State, instructions: str | None = None) -> list[Step]:
    """What continues a run, if it has failed or was cancelled."""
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
