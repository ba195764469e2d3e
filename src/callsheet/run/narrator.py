"""Turns steps and drafts into events, so that a live stream and a replay tell the same story."""

from collections.abc import Callable, Sequence

from callsheet.events import (
    CallEvent,
    Delta,
    Event,
    ProgressEvent,
    ResetEvent,
    ResultEvent,
    TextEvent,
)
from callsheet.journal.base import Draft
from callsheet.run.state import State
from callsheet.steps import Noted, Replied, Result, Step


class Narrator:
    def __init__(self, told: Sequence[Step], sink: Callable[[Event], None]) -> None:
        self._state = State(told)
        self._sink = sink
        self._said: list[str] = []  # this round's text so far
        self._position = 0  # of the next draft

    def delta(self, event: Delta) -> None:
        if type(event) is TextEvent:
            self._said.append(event.text)
        elif type(event) is ResetEvent:
            self._said.clear()
        self._sink(event)

    def draft(self, draft: Draft) -> None:
        """Pass on a draft, unless one before it was missed: the stored reply then fills in."""
        if isinstance(draft.event, ProgressEvent):
            self._sink(draft.event)
        elif draft.replies == self._state.replies and draft.position in (0, self._position):
            if draft.position == 0:
                self.restart()
            self._position = draft.position + 1
            self.delta(draft.event)

    def restart(self) -> None:
        """The round begins again, as when another process takes it over."""
        if self._said:
            self.delta(ResetEvent())

    def catch_up(self, steps: Sequence[Step]) -> None:
        """Tell the run's stored steps that have not been told."""
        for step in steps[len(self._state.steps) :]:
            self._state.add(step)
            if isinstance(step, Replied):
                self._replied(step)
            elif isinstance(step, Result):
                self._sink(ResultEvent(self._state.calls[step.call].view(), step.n + 1))
            elif isinstance(step, Noted) and step.why == "correction" and self._state.text:
                self._sink(ResetEvent())

    def _replied(self, step: Replied) -> None:
        reply, said = step.reply, "".join(self._said)
        if not reply.text.startswith(said) and reply.text.strip() != said.strip():
            self.restart()
            said = ""
        if reply.text.startswith(said) and (rest := reply.text[len(said) :]):
            self._sink(TextEvent(rest))
        self._said, self._position = [], 0
        for call in reply.calls:
            self._sink(
                CallEvent(self._state.calls[call.id].view(), step.n + (call is reply.calls[-1]))
            )
