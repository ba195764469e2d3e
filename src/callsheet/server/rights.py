"""Which runs a caller may see and steer."""

from typing import Any

from callsheet.context import Caller
from callsheet.run import Run


def sees_all(caller: Caller) -> bool:
    return caller.has("admin") or caller.has("approve")


def commands(caller: Caller, run: Run[Any]) -> bool:
    """Whether the caller may continue, cancel, export or delete the run."""
    return run.caller == caller.id or caller.has("admin")


def lost_scope(caller: Caller, run: Run[Any]) -> str | None:
    """A run keeps its first scopes, so an owner who has lost one may not steer it any more."""
    if run.caller != caller.id:
        return None
    return next((scope for scope in run.opened.scopes if not caller.has(scope)), None)
