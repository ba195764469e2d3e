"""The rules of docs/writes.md as a short model, which shares no code with the ledger.

Time is a counter. The model keeps every write for good, so forgetting a turn changes nothing in it.
"""

import itertools
import math
from dataclasses import dataclass, field


@dataclass(eq=False)
class Turn:
    parent: "Turn | None"
    opened: int
    answered: float = math.inf  # when it was done
    given: list[int] = field(default_factory=list)  # when the owner was given its answer

    def ancestors(self):
        return [self.parent, *self.parent.ancestors()] if self.parent else []


@dataclass(eq=False)
class Write:
    what: object
    turn: Turn
    state: str = "queued"  # or "waits", "done", "doubted", or "void" if it had no effect
    began: int = 0
    skipped_in: list[Turn] = field(default_factory=list)


class Rules:
    def __init__(self):
        self.now = itertools.count(1).__next__
        self.writes = []

    def open(self, parent):
        return Turn(parent, self.now())

    def give(self, turn):
        turn.given.append(self.now())

    def propose(self, turn, what):
        self.writes.append(Write(what, turn))
        return self.writes[-1]

    def verdict(self, write, approved):
        """The row of the table that decides the write, and the earlier write that it is about."""
        turn = write.turn
        same = [one for one in self.writes if one.what == write.what and one is not write]
        for one in [] if approved else same:  # An approved write keeps its place.
            if one.state == "waits" or (one.state == "queued" and one.turn.opened < turn.opened):
                return "pending", one
        made = [one for one in same if one.state in ("done", "doubted")]
        if not made:
            return "first", None
        last = max(made, key=lambda one: one.began)
        if last.state == "doubted":
            return "doubted", last
        if last.turn is not turn and last.began > turn.opened:
            return "meanwhile", last
        return ("heard" if self.heard(turn, last) else "unheard"), last

    def heard(self, turn, write):
        """Whether an ancestor that owns the write, or a later one, has had its answer given."""
        owners = [write.turn, *write.skipped_in]
        if write.turn is turn:
            return False
        return any(
            when > write.began and not set(owners).isdisjoint([told, *told.ancestors()])
            for told in turn.ancestors()
            for when in told.given
            if when < turn.opened or (told is turn.parent and told.answered < turn.opened)
        )
