"""A stored run told again, for a client that was left at one of its pauses. There is no I/O here.

A place in a run is a number of steps. A pause is the place just after the run began to wait.
"""

from collections.abc import Iterable
from typing import Any

from callsheet.calls import call_id
from callsheet.events import CallEvent, ChildEvent, Event, ReasoningEvent, ResetEvent, ResultEvent
from callsheet.run.view import Run
from callsheet.run.watching.narrator import Narrator
from callsheet.steps import Decided, Replied


def pause_for(run: Run[Any], calls: Iterable[str]) -> int:
    """The last pause at which all of these calls still waited, or 0 if the run has had none."""
    steps = run.state.steps
    settled = set(calls) - {call_id(call.id) for call in run.pending}
    decided = {s.call: s.n for s in steps if isinstance(s, Decided) and s.call in settled}
    first = min(decided.values(), default=len(steps))
    return max((pause for pause in run.state.pauses() if pause <= first), default=0)


def stored_events(
    run: Run[Any], since: int, until: int | None = None, *, with_reasoning: bool = False
) -> list[Event]:
    """The events of the steps between two places, without the text that was taken back."""
    steps, events = run.state.steps[:until], list[Event]()

    def keep(event: Event) -> None:
        if not isinstance(event, ResetEvent):
            return events.append(event)
        while events and not isinstance(events[-1], CallEvent | ResultEvent | ChildEvent):
            events.pop()
        return None

    told = steps[: max(since, 1)]
    if len(told) < len(steps):
        narrator = Narrator(told, keep)
        for step in steps[len(told) :]:
            if with_reasoning and isinstance(step, Replied) and step.reply.reasoning:
                events.append(ReasoningEvent(step.reply.reasoning))
            told.append(step)
            narrator.catch_up(told)
    return events
