"""Which runs a caller may see and steer."""

from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from callsheet.calls import Call
from callsheet.context import Caller
from callsheet.owner import Owner
from callsheet.run import Decisions, Run
from callsheet.server.problems import forbidden


class Reach(NamedTuple):
    """The runs that exist for a caller, as the filters of the journal's lists and figures."""

    caller: str | None  # None is every caller
    tenant: str | None  # with no `caller`, None is every tenant

    def covers(self, owner: Owner) -> bool:
        if self.caller is not None:
            return owner == Owner(self.caller, self.tenant)
        return self.tenant in (None, owner.tenant)


def reach(caller: Caller) -> Reach:
    """The runs that exist for this caller. Every route keeps to them, whatever its scopes are."""
    oversees = caller.has("admin") or caller.has("approve")
    return Reach(None if oversees else caller.id, caller.tenant)


def operates(caller: Caller) -> bool:
    """Whether the caller is an admin of the whole service, and not of one tenant."""
    return caller.tenant is None and caller.has("admin")


def owns(caller: Caller, run: Run[Any]) -> bool:
    return run.opened.owner == caller.owner


def commands(caller: Caller, run: Run[Any]) -> bool:
    """Whether the caller may continue, cancel, export or delete the run."""
    return owns(caller, run) or (caller.has("admin") and reach(caller).covers(run.opened.owner))


def check_decider(caller: Caller, run: Run[Any], decisions: Decisions, call: Call | None) -> None:
    """Raise 403 unless the caller has the right to make its decision about this call."""
    held = call.held if call and call.id not in decisions.approve else None
    if held in ("client", "ask") or (call and call.held == "client"):
        if not commands(caller, run):
            raise forbidden("Answering for another caller", "admin")
    elif call and held == "later" and call.id in decisions.results:
        if not caller.has("complete"):
            raise forbidden("Giving a job's result", "complete")
    # If there is no such call, the run's owner gets that error later, and not a 403.
    elif call or not commands(caller, run):
        for scope in filter(None, ("approve", call.approver if call else None)):
            if not caller.has(scope):
                raise forbidden("Deciding this call", scope)


def lost_scope(caller: Caller, run: Run[Any]) -> str | None:
    """A scope that the run has and the caller has lost, which bars the caller from steering it."""
    if not owns(caller, run):
        return None
    return next((scope for scope in run.opened.scopes if not caller.has(scope)), None)


def authorized(caller: Caller, run: Run[Any], decisions: Decisions) -> Decisions:
    """The decisions, each of which now raises 403 if it is not this caller's to make."""
    if scope := lost_scope(caller, run):
        raise forbidden("Going on with this run", scope)
    return replace(decisions, authorize=partial(check_decider, caller, run, decisions))
