"""What a tool that starts a child run must say about that run."""

from abc import ABC, abstractmethod

from callsheet.context import Caller
from callsheet.jsontext import Json
from callsheet.run.call_state import CallState
from callsheet.run.drive import Drive
from callsheet.run.log import Log
from callsheet.run.setup import Setup
from callsheet.run.state import State
from callsheet.steps import Opened, Within
from callsheet.tools.results import cut

ACCOUNTED = 20  # the most writes that an account names one by one


class Child(ABC):
    """How a tool runs as a child. A `Tool` that has a `child` never calls its own function."""

    @abstractmethod
    async def setup(self, parent: Setup, caller: Caller | None) -> Setup: ...

    @abstractmethod
    async def opening(
        self, above: Drive, setup: Setup, id: str, call: str, arguments: Json
    ) -> Opened:
        """The child's first step. A `ToolError` refuses the call."""

    @abstractmethod
    async def drive(self, drive: Drive) -> None:
        """Advance the child until it stops."""

    @abstractmethod
    def result(self, state: State, setup: Setup) -> object:
        """The call's result, once the child is done or has failed. It may raise `ToolError`."""


async def setup_of(root: State, setup: Setup, state: State) -> Setup | None:
    """The setup of a run in the root's tree, given the root's. None if a tool above it is gone."""
    within: Within | None = state.opened.within
    if state is root or within is None:
        return setup
    parent = root.nested.get(within.run, root)
    above = await setup_of(root, setup, parent)
    name = parent.calls[within.call].name
    tools = above.toolbox.visible(root.caller) if above else []
    child: Child | None = next((tool.child for tool in tools if tool.name == name), None)
    return await child.setup(above, root.caller) if child and above else None


def quoted_in(log: Log) -> tuple[str, ...]:
    """The other runs whose results a script was given, for the writes that it skipped.

    Its output may hold those in any form, and so goes when one of the runs is forgotten.
    """
    runs = {run for call in log.state.calls.values() for run in call.quotes}
    return tuple(sorted(runs - {log.root.state.id}))


def account(state: State) -> str:
    """What a run and its children did that the model above them must not do again."""
    calls = list(state.every_call())
    groups = {
        "Writes made": [one for one in calls if one.started and _outcome(one) == "ok"],
        "Writes that may or may not have taken effect, and must not be repeated": [
            one for one in calls if one.started and _is_in_doubt(one)
        ],
        "Writes skipped, since the same call had already been made": [
            one for one in calls if one.result and one.result.is_repeat
        ],
        "Writes that failed or were not run": [
            one for one in calls if one.write and _was_not_made(one)
        ],
        "Calls that a person denied": [one for one in calls if one.outcome == "denied"],
        "Calls whose arguments a person changed, which stands": [one for one in calls if one.edit],
    }
    return "".join(f"[{what}: {_listed(some)}]\n" for what, some in groups.items() if some)


def _outcome(call: CallState) -> str | None:
    return call.latest.outcome if call.latest else None


def _is_in_doubt(call: CallState) -> bool:
    return _outcome(call) in (None, "unknown") or bool(call.result and call.result.doubted)


def _was_not_made(call: CallState) -> bool:
    is_repeat = call.result is not None and call.result.is_repeat
    has_no_effect = _outcome(call) in ("failed", "refused", "skipped") and not _is_in_doubt(call)
    return has_no_effect and not is_repeat


def _listed(calls: list[CallState]) -> str:
    named = "; ".join(f"{call.name}({cut(call.json, 120)})" for call in calls[:ACCOUNTED])
    return named if len(calls) <= ACCOUNTED else f"{named}; and {len(calls) - ACCOUNTED} more"
