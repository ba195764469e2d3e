"""Turns what a person chose in a client's UI into decisions on the calls that wait."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from callsheet.calls import Call, call_id
from callsheet.context import Caller
from callsheet.jsontext import Json
from callsheet.run import Decisions, Run
from callsheet.server.problems import invalid
from callsheet.server.rights import authorized, check_decider, commands


class Verdict(NamedTuple):
    """What a person said about a call that waits. A question takes an `answer`, and no approval."""

    approved: bool
    reason: str = ""
    arguments: Json | None = None  # in place of all the call's own
    answer: object = UNSET
    is_withdrawal: bool = False  # The user gave the call up, which its run's owner may always do.


def decisions_of(
    caller: Caller, run: Run[Any], verdicts: Mapping[Call, Verdict], results: Mapping[str, str]
) -> Decisions:
    """The verdicts and the client's results. Each raises 403 if it is not this caller's to give."""
    answers = {call.id: one.answer for call, one in verdicts.items() if _answers(one, call)}
    others = {call: one for call, one in verdicts.items() if call.id not in answers}
    approved = {call: one.arguments for call, one in others.items() if one.approved}
    decisions = Decisions.of(
        approve=[call.id for call in approved],
        edit={call.id: _changes(call, new) for call, new in approved.items() if new is not None},
        deny={call.id: one.reason for call, one in others.items() if not one.approved},
        results={**results, **answers},
        by=caller.id,
    )
    withdrawn = {call_id(call.id) for call, one in others.items() if one.is_withdrawal}

    def authorize(call: Call | None) -> None:
        if not (call and call.id in withdrawn and commands(caller, run)):
            check_decider(caller, run, decisions, call)

    return replace(authorized(caller, run, decisions), authorize=authorize)


def _answers(verdict: Verdict, call: Call) -> bool:
    return call.held == "ask" and verdict.answer is not UNSET


def _changes(call: Call, arguments: Json) -> Json:
    """The edit that gives a call these arguments. One that was removed is set to its default."""
    properties, changes = (call.schema or {}).get("properties", {}), dict(arguments)
    for name in call.arguments.keys() - arguments.keys():
        if not isinstance(schema := properties.get(name), dict) or "default" not in schema:
            raise invalid(
                f"The edit of call {call.id} ({call.name}) is refused, and it still waits: it "
                f"lacks {name!r:.60}. Send every argument."
            )
        changes[name] = schema["default"]
    return changes
