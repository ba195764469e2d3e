"""Folds a child's step into the child's state, and into those of the runs above it."""

from msgspec.structs import replace

from callsheet.run.state import State
from callsheet.steps import Decided, Held, Late, Opened, Replied, Result, Started, Step


def fold(root: State, step: Step) -> None:
    """Add a step of one of the root's descendants. It is not among the root's steps yet."""
    if type(step) is Opened:
        return _adopt(root, step)
    if type(step) is Decided or type(step) is Late:  # Such a step names only its call.
        step = replace(step, run=root.maker_of(step.call).id)
    state, has_written = root.nested[step.run], False
    state.add(step)
    if type(step) is Replied:
        for asked in step.reply.calls:
            call = state.calls[asked.id]
            call.asker, call.is_copy = state.opened, state.is_copy
    elif type(step) is Result:
        has_written = step.outcome == "ok" and state.calls[step.call].started is not None
    elif type(step) is Started or type(step) is Held:
        root.claims += 1
    # Children that run side by side overlap, so only the time since the last step counts.
    seconds = min(getattr(step, "seconds", 0.0), step.at - root.steps[-1].at)
    while state is not root and (within := state.opened.within):
        state = root.nested.get(within.run, root)
        state.spend(step)
        state.seconds += seconds
        if has_written:
            state.repeats.clear()
        if type(step) is Decided and state is not root and state.status == "waiting":
            state.status = "running"
    return None


def _adopt(root: State, opened: Opened) -> None:
    within = opened.within
    assert within, "Only a child's first step is nested."
    parent, child = root.nested.get(within.run, root), State([opened])
    child.is_nested = True
    child.is_copy = parent.is_copy or within.kind == "inline"
    root.nested[opened.run] = child
    parent.children += (child,)
    parent.calls[within.call].children += (child,)
