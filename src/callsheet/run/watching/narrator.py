"""Turns steps and drafts into events, so that live and stored runs give the same events.

A draft is a piece of a reply that another process is still receiving.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from callsheet.events import (
    CallEvent,
    ChildEvent,
    Delta,
    Event,
    ProgressEvent,
    ResetEvent,
    ResultEvent,
    SketchEvent,
    TextEvent,
)
from callsheet.journal.base import Draft
from callsheet.run.state import State
from callsheet.steps import Nested, Noted, Replied, Result, Step


class Voice:
    """Tells the events of one run."""

    def __init__(self, sink: Callable[[Event], None]) -> None:
        self._sink = sink
        self._said: list[str] = []  # this round's text so far
        self._position = 0  # of the next draft

    def delta(self, event: Delta) -> None:
        if type(event) is TextEvent:
            self._said.append(event.text)
        elif type(event) is ResetEvent:
            self._said.clear()
        self._sink(event)

    def restart(self) -> None:
        """Take back the round's text, as when another process takes the run over and asks again."""
        if self._said:
            self.delta(ResetEvent())

    def tell(self, state: State, step: Step) -> None:
        """Tell a step that has just been added to the state."""
        if isinstance(step, Replied):
            self._replied(state, step)
        elif isinstance(step, Result):
            self._sink(ResultEvent(state.calls[step.call].view(), step.n + 1))
        elif isinstance(step, Noted) and step.why == "correction" and state.text:
            self._sink(ResetEvent())

    def _replied(self, state: State, step: Replied) -> None:
        reply, said = step.reply, "".join(self._said)
        if not reply.text.startswith(said) and reply.text.strip() != said.strip():
            self.restart()
            said = ""
        if reply.text.startswith(said) and (rest := reply.text[len(said) :]):
            self._sink(TextEvent(rest))
        self._said, self._position = [], 0
        for call in reply.calls:
            self._sink(CallEvent(state.calls[call.id].view(), step.n + (call is reply.calls[-1])))


class Narrator(Voice):
    """Tells a stored run, and has a voice for each of its children."""

    def __init__(self, told: Sequence[Step], sink: Callable[[Event], None]) -> None:
        super().__init__(sink)
        self._state = State(list(told))
        self._voices: dict[str, Voice] = {}

    def voice(self, run: str) -> Voice:
        if run == self._state.id:
            return self
        if run not in self._voices:
            child = self._state.nested.get(run)
            name = child.opened.agent if child else ""
            self._voices[run] = Voice(partial(_wrap, self._sink, run, name))
        return self._voices[run]

    def draft(self, draft: Draft) -> None:
        """Pass on a draft, unless an earlier one was missed. The stored reply then fills in."""
        if isinstance(draft.event, ProgressEvent):
            self.voice(self._state.maker_of(draft.event.call_id).id)._sink(draft.event)
        elif draft.replies == self._state.replies and draft.position in (0, self._position):
            if draft.position == 0:
                self.restart()
            self._position = draft.position + 1
            self.delta(draft.event)

    def catch_up(self, steps: Sequence[Step]) -> None:
        """Tell the run's stored steps that have not been told."""
        for step in steps[len(self._state.steps) :]:
            self._state.add(step)
            if isinstance(step, Nested):
                self.voice(step.step.run).tell(self._state.nested[step.step.run], step.step)
            else:
                self.tell(self._state, step)


def _wrap(sink: Callable[[Event], None], child: str, name: str, event: Any) -> None:
    if type(event) is not SketchEvent:
        sink(ChildEvent(child, name, event))
