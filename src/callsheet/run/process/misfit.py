"""Whether a process may drive a run that was opened with other tools than its own."""

from msgspec import Struct

from callsheet.run.call_state import CallState
from callsheet.run.state import State
from callsheet.tools.toolbox import Toolbox


class Misfit(Struct, frozen=True):
    why: str
    usable: bool = False  # whether this process will do, if none with the same tools turns up
    related: bool = False  # whether it has any tool of the run's

    @property
    def is_harmless(self) -> bool:
        """Whether a server may go on with the run, though its tools are not quite the same."""
        return self.usable and self.related


def misfit(state: State, toolbox: Toolbox) -> Misfit | None:
    """None if the tools are the run's own.

    A run that has not begun needs all that it was promised. One that is under way needs the tools
    of its open calls, or they would be answered as invalid; the rest may have gone in a deploy.
    """
    theirs, ours = state.opened.declarations, toolbox.declarations(state.caller)
    lacking = {
        call.name
        for call in state.open.values()
        if needs_its_tool(call) and not toolbox.wire_name(call.name, state.caller)
    }
    if not lacking and (state.opened.direct or theirs.digest == ours.digest):
        return None
    gone = theirs.by_name.keys() - ours.by_name.keys()
    if not state.replies or gone == theirs.by_name.keys():
        lacking |= gone
    if lacking:
        return Misfit(f"This process lacks the run's tools: {_listed(lacking)}.")
    names = theirs.by_name.keys() | ours.by_name.keys()
    changed = {name for name in names if theirs.by_name.get(name) != ours.by_name.get(name)}
    why = f"This process's tools differ from the run's: {_listed(changed)}."
    return Misfit(why, usable=True, related=gone != theirs.by_name.keys())


def needs_its_tool(call: CallState) -> bool:
    return call.asked.error is None and (call.decision is None or call.approved)


def _listed(names: set[str]) -> str:
    return f"{', '.join(sorted(names)) or 'their order':.300}"
