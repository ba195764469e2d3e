"""The other turns of a conversation.

A run sees each ancestor as it stood when the next turn began, so a history never changes under a
model. What an ancestor has done since reaches the model as an appended note, and so do the turns
that were taken while the run itself stood still.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from callsheet.calls import Call
from callsheet.files import File
from callsheet.journal.base import Journal
from callsheet.jsontext import Json, encode
from callsheet.messages import Declarations, Message, Prompt, Reply
from callsheet.run.call_state import CallState
from callsheet.run.history import messages_of, with_prefixes
from callsheet.run.state import State
from callsheet.steps import Decided, Noted, Opened, Step, files_in

LEFT_OUT = "[Earlier turns of this conversation were left out.]"
LATER_TURNS = LATER_CALLS = 20  # the most that a model is told of
ROOM = 0.75  # Trimming goes this far below the limit, so that the next turns keep one prefix.


class Turn(NamedTuple):
    seen: State
    now: State

    @property
    def chars(self) -> int:
        messages = messages_of(self.seen)
        replies = (message for message in messages if isinstance(message, Reply))
        arguments = sum(len(call.arguments) for reply in replies for call in reply.calls)
        return arguments + sum(len(message.text) for message in messages)


class Past:
    def __init__(self, turns: Sequence[Turn] = (), kept: int = 0, turn: int = 0) -> None:
        self.turns = list(turns)  # oldest first; before the shown ones there may be gaps
        self.shown = [one for one in turns if one.now.opened.turn >= turn - kept]
        self.later: Sequence[State] = ()  # the turns that follow the run, oldest first
        self.left_out = turn - len(self.shown)
        self.messages: list[Message] = [Prompt(LEFT_OUT)] if self.left_out else []
        for one in self.shown:
            self.messages += messages_of(one.seen)

    @classmethod
    def of(cls, opened: Opened, ancestors: Sequence[list[Step]]) -> Self:
        return cls(
            _turns(ancestors, opened.parent, opened.parent_steps),
            opened.kept,
            opened.turn if not opened.direct else 0,
        )

    @classmethod
    def after(cls, lineage: Sequence[list[Step]], steps: int, most_chars: int) -> Self:
        """The past of a new run that follows the first `steps` steps of the lineage's last run."""
        turns = _turns(lineage, lineage[-1][0].run, steps)
        parent = turns[-1].now.opened
        sizes = [one.chars for one in turns if one.now.opened.turn >= parent.turn - parent.kept]
        kept, total = len(sizes), sum(sizes)
        if total > most_chars:
            while kept and total > most_chars * (ROOM if kept > 1 else 1):
                total -= sizes[-kept]
                kept -= 1
        return cls(turns, kept, parent.turn + 1)

    def states(self, state: State) -> list[State]:
        """The run after its ancestors."""
        return [*(one.now for one in self.turns), state]

    def calls(self, state: State, before: str) -> list[Call]:
        """The conversation's calls, but for the run's own from the one with that id on."""
        calls = [call.view() for one in self.states(state) for call in one.calls.values()]
        end = next((i for i, call in enumerate(calls) if call.id == before), None)
        return calls[:end] + [call.view() for one in self.later for call in one.calls.values()]

    def files(self, state: State) -> list[File]:
        """The files of the run and of the earlier turns that its model may learn of."""
        opened = state.opened
        first = 0 if opened.reach is None else opened.turn - opened.reach
        steps = (s for one in self.states(state) if one.opened.turn >= first for s in one.steps)
        # A job's files are in its `decided` step, and then in the result that follows from that.
        return [file for step in steps if type(step) is not Decided for file in files_in(step)]

    def wire_ids(self, state: State) -> set[str]:
        messages = (*self.messages, *messages_of(state))
        return {call.wire_id for one in messages if isinstance(one, Reply) for call in one.calls}

    def prefix(self, instructions: str, tools: Declarations, output: Json | None) -> str:
        """Changes whenever something ahead of the replies does, which voids their thinking."""
        # Some vendors are given the answer's schema in the instructions.
        return f"{tools.digest[:12]}.{zlib.crc32(encode((instructions, output))):x}.{self.left_out}"

    def stale(self, state: State, prefix: str) -> int:
        """How many messages reach up to the last reply that was made under another prefix."""
        stale, start = 0, int(self.left_out > 0)
        for one in (*(turn.seen for turn in self.shown), state):
            for _, made in with_prefixes(one):
                start += 1
                if made not in (None, prefix):
                    stale = start
        return stale

    def updates(self, state: State) -> Iterator[Noted]:
        """A note for each later turn, and each held or started call, that is news to the model."""
        told = state.told.union(*(turn.seen.told for turn in self.turns))
        horizon = (self.shown[0].now if self.shown else state).opened.at if self.left_out else 0
        for seen, now in (*self.turns, Turn(state, state)):
            if seen is now and not now.has_late:
                continue  # The turn has not changed since the model saw it.
            if self.shown and now.steps[-1].at < horizon:
                continue  # Its last change is older than the history, so an earlier turn was told.
            for id, call in now.calls.items():
                if not call.holds and not call.started:
                    continue
                before, latest = seen.calls.get(id), call.latest
                outcome, text = (latest.outcome, latest.text) if latest else (None, None)
                if outcome is None and now.status == "cancelled" and not call.started:
                    outcome, text = "skipped", "It was cancelled, and did not run."
                if outcome and outcome != (before and before.outcome) and (id, outcome) not in told:
                    result = json.dumps(text, ensure_ascii=False)
                    news = f"{call.name}({call.json:.500}) ended as {outcome}, with this: {result}"
                    yield Noted("update", f"[Update on an earlier call: {news}]", id, outcome)
        for turn in self.later[-LATER_TURNS:]:
            text = f"[Meanwhile the conversation went on: {_brief(turn)}]"
            if not any(isinstance(step, Noted) and step.text == text for step in state.steps):
                yield Noted("update", text, turn.id)


async def read_past(journal: Journal, state: State, *, whole: bool = False) -> Past:
    """The other turns as they are now. With `whole`, also those that the model no longer sees."""
    opened, past = state.opened, Past()
    if opened.parent:
        past = Past.of(opened, (await journal.lineage(state.id, whole=whole))[:-1])
    if state.stood_still or whole:
        past.later = [State(steps) for steps in await journal.later(state.id)]
    return past


def _brief(turn: State) -> str:
    calls = [
        f"{call.name}({call.json:.500}): {call.outcome or 'not yet run'}. {call.result or '':.500}"
        for call in map(CallState.view, turn.calls.values())
    ]
    question = turn.opened.question[-1].text if turn.opened.question else ""
    said = {"user": question[:2000], "calls": calls[-LATER_CALLS:], "you": turn.text[:2000]}
    return json.dumps(said, ensure_ascii=False)


def _turns(lineage: Sequence[list[Step]], last: str | None, last_steps: int) -> list[Turn]:
    states = [State(steps) for steps in lineage]
    pins = {state.opened.parent: state.opened.parent_steps for state in states} | {last: last_steps}
    turns = []
    for now in states:
        pin = pins.get(now.id, len(now.steps))
        turns.append(Turn(now if pin >= len(now.steps) else State(now.steps[:pin]), now))
    return turns
