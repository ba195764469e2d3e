"""Keeps the agents that a tool runs for itself from callers who may not read their runs.

A tool may run an agent with other rights, and return only a part of what that agent found. The
outer run holds a copy of the agent's steps, for its ledger and its usage. A caller gets that copy
only if it could read the agent's run anyway.
"""

from callsheet.context import Caller
from callsheet.run import State
from callsheet.server.rights import reach
from callsheet.steps import Decided, Late, Nested, Step


def is_private(caller: Caller, root: State, child: str) -> bool:
    """Whether the child, or a run above it, was run by a tool for an owner out of reach."""
    while state := root.nested.get(child):
        within = state.opened.within
        assert within, "A child's first step names the call that started it."
        if within.kind == "inline" and not reach(caller).covers(state.opened.owner):
            return True
        child = within.run
    return child != root.id


def readable(caller: Caller, steps: list[Step]) -> list[Step]:
    """A run's steps, without those of its private children."""
    if not any(isinstance(step, Nested) for step in steps):
        return steps
    root = State(steps)

    def maker(step: Step) -> str:
        if isinstance(step, Decided | Late):  # These come from outside, and name only the call.
            return root.maker_of(step.call).id
        return step.step.run if isinstance(step, Nested) else root.id

    return [step for step in steps if not is_private(caller, root, maker(step))]
