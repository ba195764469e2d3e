"""Folds a child's step into the child's state, and into those of the runs above it."""

from collections.abc import Iterator

from msgspec.structs import replace

from callsheet.run.state import State
from callsheet.steps import Decided, Held, Late, Opened, Replied, Result, Started, Step


def fold(root: State, step: Step) -> None:
    """Add a step of one of the root's descendants. It is not among the root's steps yet."""
    if isinstance(step, Opened):
        return _adopt(root, step)
    if isinstance(step, Decided | Late):  # A decision or a late result names only its call.
        step = replace(step, run=root.maker_of(step.call).id)
    state = root.nested[step.run]
    state.add(step)
    if isinstance(step, Replied):
        for call in step.reply.calls:
            state.calls[call.id].asker = state.opened
            state.calls[call.id].is_copy = state.is_copy
    root.claims += isinstance(step, Started | Held)
    has_written = (
        isinstance(step, Result) and step.outcome == "ok" and state.calls[step.call].started
    )
    # Children that run side by side overlap, so only the time since the last step counts.
    seconds = min(getattr(step, "seconds", 0.0), step.at - root.steps[-1].at)
    for ancestor in _ancestors(root, state):
        ancestor.spend(step)
        ancestor.seconds += seconds
        if has_written:
            ancestor.repeats.clear()
        if isinstance(step, Decided) and ancestor is not root and ancestor.status == "waiting":
            ancestor.status = "running"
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


def _ancestors(root: State, state: State) -> Iterator[State]:
    while state is not root and state.opened.within:
        state = root.nested.get(state.opened.within.run, root)
        yield state
