"""What a model is shown of a conversation, kept between rounds so that each message is derived and
measured once. There is no I/O here.
"""

from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from callsheet.messages import Message
from callsheet.run import history
from callsheet.run.history import Entry
from callsheet.run.history.past import Past
from callsheet.run.state import State
from callsheet.steps import FORGOTTEN, START, Cut


class Terms(NamedTuple):
    """The arguments of `history.shown`, for a conversation that has something left out."""

    cut: Cut
    recall: str
    summary: str


class Shown:
    """The entries of the next request, to which each round adds its own.

    A request is made only when every call has its result, so an entry never changes once it is
    here.
    """

    def __init__(self, state: State, past: Past, terms: Terms | None, takes_pdf: bool) -> None:
        self._source, self._takes_pdf = (state, past, terms), takes_pdf
        self._steps = len(state.steps)  # how many of the state's steps have been taken in
        own = history.entries_of(state)
        self._own = len(own)
        # These are the entries before the cut.
        self.whole = past.entries + own if past.shown else own
        if not takes_pdf:
            self.whole = _with_notes_for_pdfs(self.whole)
        self.entries: list[Entry] = []
        self.messages: list[Message] = []
        self.size = 0
        self.forgotten = 0  # how many entries were copies of a turn that has been forgotten
        self._last_under: dict[str, int] = {}  # by prefix: the entries up to its last reply
        self._show(history.shown(self.whole, *terms) if terms else self.whole)

    def catch_up(self, state: State, past: Past, terms: Terms | None) -> bool:
        """Take in the run's new steps. False if more than that has changed."""
        if (state, past, terms) != self._source or (terms and self.whole[-1].at < terms.cut.start):
            return False
        added = history.entries_from(state, self._steps, self._own)
        if not self._takes_pdf:
            added = _with_notes_for_pdfs(added)
        self._steps = len(state.steps)
        self._own += len(added)
        self.whole += added
        if terms:
            added = history.shown(added, replace(terms.cut, start=START), terms.recall)
        self._show(added)
        return True

    def stale(self, prefix: str) -> int:
        """How many entries there are up to the last reply that was made under another prefix."""
        count = 0
        for other, last in self._last_under.items():
            if other != prefix and last > count:
                count = last
        return count

    @cached_property
    def earlier_chars(self) -> int:
        """What the exchanges before the last count as against `Limits.history_chars`."""
        return history.chars_of(self.entries[: history.question_index(self.entries)])

    def _show(self, entries: list[Entry]) -> None:
        for entry in entries:
            self.messages.append(entry.message)
            if entry.prefix is not None:
                self._last_under[entry.prefix] = len(self.messages)
            elif entry.call or entry.is_note:
                self.forgotten += FORGOTTEN in entry.message.text[:200]
        self.entries += entries
        self.size += history.size_of(entries)


def _with_notes_for_pdfs(entries: list[Entry]) -> list[Entry]:
    """The entries, with each PDF counted as one page, since the model gets only a note for it."""
    return [replace(one, pages=1) if one.message.files else one for one in entries]
