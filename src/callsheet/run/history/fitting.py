"""Chooses what to leave out of a conversation so that it fits a model. `fit` is a pure function.

It shortens old results, then leaves out old turns, then shortens this turn's results. It goes well
below the limit, so the next requests only add to this one, and the provider's cache stays warm.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from callsheet.messages import Reply, ToolResult
from callsheet.run.history import Entry, chars_of, question_index, shown, size_of
from callsheet.steps import Cut, Position

# Shares of the room.
LOW = 0.6  # what earlier turns are trimmed to
HIGH = 0.85  # what the whole request is trimmed to
TOO_LITTLE = 1 / 3  # A turn that fits is not left out if less than this would remain.
SPARED = 0.2  # what earlier turns keep when this turn's results must be shortened anyway


class Room(NamedTuple):
    size: float  # for all the messages, in bytes
    chars: int  # for those of earlier turns, in characters


def fit(entries: Sequence[Entry], cut: Cut, room: Room, recall: str = "recall") -> Cut:
    """A cut under which the entries fit, or else the one that leaves the least.

    It leaves out all that the given cut does. A history that a client supplies has no cut yet, so
    it is fitted exchange by exchange as a thread would have been. The next, longer history of that
    client is then cut at the same place.
    """
    turn = entries[-1].at[0]
    begin = size = chars = 0
    for end, entry in enumerate(entries):
        if entry.asks and entry.at[0] == turn and entry.at > max(cut.start, cut.stubs, (turn, 0)):
            added = entries[begin : end + 1]
            size, chars, begin = size + size_of(added), chars + chars_of(added), end + 1
            if size > room.size or chars > room.chars:
                first = bisect_left(entries, cut.start, key=lambda one: one.at)
                cut = _Fitting(entries[first:begin], room, recall).tighten(cut)
                left = shown(entries[first:begin], cut, recall)
                size, chars = size_of(left), chars_of(left)
    return _Fitting(entries, room, recall).tighten(cut)


def after(entry: Entry) -> Position:
    return entry.at[0], entry.at[1] + 1


class _Fitting:
    def __init__(self, entries: Sequence[Entry], room: Room, recall: str) -> None:
        self._entries, self._recall = entries, recall
        self._size, self._chars = max(room.size, 1), room.chars
        question = question_index(entries)
        self._old, self._own = entries[:question], entries[question:]

    def _shares(self, cut: Cut) -> tuple[float, float]:
        """The shares of the room that the earlier turns take, and that everything takes."""
        entries = shown(self._entries, cut, self._recall)
        old = [entry for entry in entries if entry.run and entry.at < self._own[0].at]
        by_chars = chars_of(old) / self._chars
        old_size, size = size_of(old) / self._size, size_of(entries) / self._size
        return max(by_chars, old_size), max(by_chars, size)

    def _total(self, cut: Cut) -> float:
        return self._shares(cut)[1]

    def tighten(self, cut: Cut) -> Cut:
        if self._total(cut) <= 1:
            return cut
        cut = self._trim_earlier_turns(cut)
        return cut if self._total(cut) <= 1 else self._trim_this_turn(cut)

    def _trim_earlier_turns(self, cut: Cut) -> Cut:
        is_too_large_alone = self._total(replace(cut, start=max(cut.start, self._own[0].at))) > 1
        spared = SPARED if is_too_large_alone else 0

        def is_roomy(cut: Cut) -> bool:
            old, total = self._shares(cut)
            return old <= LOW and (total <= HIGH or old <= spared)

        cut = _first(_stubbing(cut, self._old), is_roomy)
        cuts = _starting(cut, [entry for entry in self._entries if entry.asks])
        chosen = cuts.index(_first(cuts, is_roomy))
        if chosen and self._total(cuts[chosen]) < TOO_LITTLE and self._total(cuts[chosen - 1]) <= 1:
            chosen -= 1
        return cuts[chosen]

    def _trim_this_turn(self, cut: Cut) -> Cut:
        """Shorten this turn's results. The last round's go last, since the model is to work on
        them.
        """
        rounds = [entry for entry in self._own[1:] if isinstance(entry.message, Reply)]
        earlier = [entry for entry in self._own if rounds and entry.at < rounds[-1].at]
        cut = _first(_stubbing(cut, earlier), lambda cut: self._total(cut) <= LOW)
        if self._total(cut) <= 1:
            return cut

        def capped(cut: Cut, chars: int) -> Cut:
            return replace(cut, capped=after(self._own[-1]), chars=chars)

        def leaves_room(cut: Cut) -> bool:
            return self._total(cut) <= HIGH or self._total(capped(cut, 0)) <= LOW

        cut = _first(_starting(cut, [self._own[0], *rounds[1:]]), leaves_room)
        last_round = shown(self._own[len(earlier) :], cut)
        results = [one.text for one in last_round if isinstance(one.message, ToolResult)]
        if self._total(cut) <= 1 or not results:
            return cut
        lengths = range(max(map(len, results)))
        too_long = bisect_left(lengths, True, key=lambda n: self._total(capped(cut, n)) > HIGH)
        cut = capped(cut, max(too_long - 1, 0))
        return cut if self._total(cut) <= 1 else replace(cut, blind=cut.capped)


def _stubbing(cut: Cut, entries: Sequence[Entry]) -> list[Cut]:
    """The cut, and then cuts that shorten more and more of these entries' results."""
    ends = (after(entry) for entry in entries if isinstance(entry.message, ToolResult))
    return [cut, *(replace(cut, stubs=end) for end in ends if end > max(cut.stubs, cut.start))]


def _starting(cut: Cut, entries: Sequence[Entry]) -> list[Cut]:
    """The cut, and then cuts that start at each of these entries."""
    return [cut, *(replace(cut, start=entry.at) for entry in entries if entry.at > cut.start)]


def _first(cuts: Sequence[Cut], is_enough: Callable[[Cut], bool]) -> Cut:
    """The first of ever tighter cuts that is enough, or else the last."""
    return cuts[bisect_left(cuts, True, hi=len(cuts) - 1, key=is_enough)]
