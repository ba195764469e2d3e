"""The other turns of a conversation.

A run sees each ancestor as it stood when the next turn began, so a history never changes under a
model. What an ancestor has done since reaches the model as an appended note, and so do the turns
that were taken while the run itself stood still.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from callsheet.calls import Call
from callsheet.files import File
from callsheet.journal.base import Journal
from callsheet.messages import Message, Prompt, Reply
from callsheet.run import history
from callsheet.run.history import Entry
from callsheet.run.state import State
from callsheet.steps import (
    START,
    WHOLE,
    Cut,
    Decided,
    Noted,
    Opened,
    Position,
    Replied,
    Step,
    Summarized,
    files_in,
    unnested,
)

LATER_TURNS = 20  # the most that a model is told of


class Turn(Struct, frozen=True, eq=False, dict=True):
    """An earlier turn: as the model has `seen` it, and as it is `now`. Later runs may share it."""

    seen: State
    now: State

    @property
    def number(self) -> int:
        return self.now.opened.turn

    @cached_property
    def entries(self) -> list[Entry]:
        return history.as_seen_later(self.seen)

    @cached_property
    def wire_ids(self) -> set[str]:
        return _wire_ids(entry.message for entry in self.entries)


class Past:
    """The turns before and after a run, and what its model is shown of them."""

    is_whole = False  # whether it was read with the turns that the model no longer sees

    def __init__(self, turns: Sequence[Turn] = (), opened: Opened | None = None) -> None:
        self.turns = list(turns)  # oldest first; before the shown ones there may be gaps
        self.later: Sequence[State] = ()  # the turns that follow the run, oldest first
        self.shown: list[Turn] = []  # those that the model saw when the run opened
        self.floor: Position = START  # where those begin
        self.reach: Position = START  # The model is told nothing from before this.
        self.left_out = 0  # earlier turns that are not shown, forgotten ones among them
        self.cut = WHOLE  # the last cut under which the model gave a reply
        self.summary: Summarized | None = None
        self.last_reply: Replied | None = None
        if opened and opened.turn and not opened.direct:
            self._inherit(opened)

    def _inherit(self, opened: Opened) -> None:
        self.floor, self.reach = (opened.turn - opened.kept, 0), _reach(opened)
        self.shown = [one for one in self.turns if one.number >= self.floor[0]]
        self.left_out = opened.turn - len(self.shown)
        self.cut = _last_cut(self.shown)
        start = max(self.cut.start, self.floor)
        if (start := start if start > self.reach else START) != self.cut.start:
            self.cut = replace(self.cut, start=start)
        self.summary = self.last_summary(self.shown)
        replies = (one.seen.last_reply for one in reversed(self.shown))
        self.last_reply = next(filter(None, replies), None)

    @classmethod
    def of(cls, opened: Opened, ancestors: Sequence[list[Step]]) -> Self:
        return cls(_turns(ancestors, opened), opened)

    @classmethod
    def after(cls, lineage: Sequence[list[Step]], opened: Opened, known: Sequence[Turn]) -> Self:
        """The past of a new run whose parent is the lineage's last run. It sets `opened.kept`.

        `known` are the parent's own earlier turns, if they are at hand.
        """
        parent = lineage[-1][0]
        assert isinstance(parent, Opened)
        opened.kept = parent.kept + 1
        turns = _turns(lineage, opened, known)
        start = _last_cut([one for one in turns if one.number >= opened.turn - opened.kept]).start
        opened.kept = min(opened.kept, opened.turn - max(start, _reach(opened))[0])
        return cls(turns, opened)

    @cached_property
    def entries(self) -> list[Entry]:
        """The messages of the shown turns, before the cut."""
        return [entry for turn in self.shown for entry in turn.entries]

    @cached_property
    def has_cut_text(self) -> bool:
        return any(entry.whole for entry in self.entries)

    @property
    def messages(self) -> list[Message]:
        """The messages of the shown turns, as those turns had them."""
        notice = [Prompt(history.LEFT_OUT.format(""))] if self.floor > self.reach else []
        return [*notice, *(m for turn in self.shown for m in history.messages_of(turn.seen))]

    @property
    def within_reach(self) -> list[Turn]:
        return [one for one in self.turns if one.number >= self.reach[0]]

    def last_summary(self, turns: Sequence[Turn]) -> Summarized | None:
        """The latest summary in these turns that tells of nothing beyond the run's reach."""
        fitting = (one.seen for one in reversed(turns) if _reach(one.now.opened) >= self.reach)
        return next((state.summary for state in fitting if state.summary), None)

    def states(self, state: State) -> list[State]:
        """The run after its ancestors."""
        return [*(one.now for one in self.turns), state]

    def calls(self, state: State, before: str) -> list[Call]:
        """The conversation's calls, with those of children, up to the one with that id.

        Of the calls after it, those of later turns count, and those of children that run beside it.
        """
        calls = [call for one in self.states(state) for call in one.every_call()]
        end = next((i for i, call in enumerate(calls) if call.id == before), len(calls))
        own = state.maker_of(before).calls
        beside = [c for c in calls[end:] if c.asker and c.id not in own and (c.started or c.result)]
        later = (call for one in self.later for call in one.every_call())
        return [call.view() for call in (*calls[:end], *beside, *later)]

    def files(self, state: State) -> list[File]:
        """The files of the run and of the earlier turns that its model may learn of."""
        states = (*(one.now for one in self.within_reach), state)
        steps = (unnested(step) for one in states for step in one.steps)
        # A job's files are in its `decided` step, and then in the result that follows from that.
        return [file for step in steps if type(step) is not Decided for file in files_in(step)]

    def wire_ids(self, state: State) -> set[str]:
        ids = _wire_ids(state.opened.question)
        for call in state.calls.values():
            ids.add(call.asked.wire_id)
        for turn in self.shown:
            ids |= turn.wire_ids
        return ids

    def updates(self, state: State) -> Iterator[Noted]:
        """A note for each later turn, and each held or started call, that is news to the model."""
        told = state.told.union(*(turn.seen.told for turn in self.turns))
        horizon = (self.shown[0].now if self.shown else state).opened.at if self.left_out else 0
        for earlier in (*self.within_reach, Turn(state, state)):
            seen, now = earlier.seen, earlier.now
            if seen is now and not (now.has_late or (now.children and _has_late_child(now))):
                continue  # The turn has not changed since the model saw it.
            if self.shown and now.steps[-1].at < horizon:
                continue  # Its last change is older than the history, so an earlier turn was told.
            for call in now.every_call():
                if not call.holds and not call.started and not call.child:
                    continue
                id, before, latest = call.id, seen.find(call.id), call.latest
                outcome, text = (latest.outcome, latest.text) if latest else (None, None)
                if (
                    outcome is None
                    and now.status == "cancelled"
                    and not (call.started or call.child)
                ):
                    outcome, text = "skipped", "It was cancelled, and did not run."
                elif call.quotes and call.child:
                    text = "The script has ended."
                elif call.quotes:
                    text = "The same call was already made, or waits, in another turn."
                if outcome and outcome != (before and before.outcome) and (id, outcome) not in told:
                    result = json.dumps(text, ensure_ascii=False)
                    news = f"{call.name}({call.json:.500}) ended as {outcome}, with this: {result}"
                    note = f"[Update on an earlier call: {news}]"
                    yield Noted("update", note, id, outcome, about=now.id)
        for turn in self.later[-LATER_TURNS:] if state.opened.reach is None else ():
            text = f"[Meanwhile the conversation went on: {_brief(turn)}]"
            if not any(isinstance(step, Noted) and step.text == text for step in state.steps):
                yield Noted("update", text, turn.id, about=turn.id)


NO_PAST = Past()  # that of a first turn, which nothing changes


async def read_past(journal: Journal, state: State, *, whole: bool = False) -> Past:
    """The other turns as they are now. With `whole`, also those that the model no longer sees."""
    opened, past = state.opened, Past()
    if opened.parent:
        past = Past.of(opened, (await journal.lineage(state.id, whole=whole))[:-1])
        past.is_whole = whole
    if state.stood_still or whole:
        past.later = [State(steps) for steps in await journal.later(state.id)]
    return past


def _wire_ids(messages: Iterable[Message]) -> set[str]:
    return {call.wire_id for one in messages if type(one) is Reply for call in one.calls}


def _has_late_child(state: State) -> bool:
    return any(one.has_late for one in state.tree())


def _reach(opened: Opened) -> Position:
    return START if opened.reach is None else (max(opened.turn - opened.reach, 0), 0)


def _last_cut(turns: Sequence[Turn]) -> Cut:
    return next((one.seen.proven_cut for one in reversed(turns) if one.seen.proven_cut), WHOLE)


def _brief(turn: State) -> str:
    calls = [history.account_of(call) for call in turn.every_call()][-history.TOLD_CALLS :]
    asked = history.harmless(turn)[: len(turn.opened.question)]
    question = asked[-1].message.text if asked else ""
    said = {"user": question[:2000], "calls": calls, "you": turn.text[:2000]}
    return json.dumps(said, ensure_ascii=False)


def _turns(lineage: Sequence[list[Step]], opened: Opened, known: Sequence[Turn] = ()) -> list[Turn]:
    """The lineage's turns. A `known` one that ends in the very same step is not folded again."""
    by_end = {id(one.now.steps[-1]): one for one in known}
    found = [by_end.get(id(steps[-1])) for steps in lineage]
    states = [one.now if one else State(steps) for one, steps in zip(found, lineage, strict=True)]
    openings = [*(state.opened for state in states), opened]
    pins = {one.parent: one.parent_steps for one in openings}
    floor = opened.turn - opened.kept
    horizon = next(one.at for one in openings if one.turn >= floor)
    turns = []
    for one, now in zip(found, states, strict=True):
        pin = pins.get(now.id, len(now.steps))
        if now.id not in pins and now.opened.turn < floor:  # Its next turn is not loaded.
            pin = max(sum(step.at < horizon for step in now.steps), 1)
        if pin < len(now.steps):
            turns.append(Turn(State(now.steps[:pin]), now))
        else:
            turns.append(one if one and one.seen is now else Turn(now, now))
    return turns
