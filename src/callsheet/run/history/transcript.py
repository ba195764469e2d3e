"""All that was said in a conversation up to a run, to be searched or read page by page."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from callsheet.errors import ToolError
from callsheet.journal.base import Journal
from callsheet.messages import Prompt, Reply, ToolResult, bytes_in
from callsheet.run.history import Entry, entries_of, on_record, question_index
from callsheet.run.history.past import Past, read_past
from callsheet.run.state import State
from callsheet.tools.search import words_of

PASSAGE, OVERLAP = 400, 100  # characters
HITS = 8
MOST_WORDS = 32  # of a query
FRAME = 200  # characters, for the lines around a page


class Found(NamedTuple):
    text: str
    runs: tuple[str, ...] = ()  # those that the text comes from


class Hit(NamedTuple):
    entry: Entry
    offset: int
    text: str
    words: list[str]  # those of the query that it has


class Transcript:
    def __init__(self, entries: Sequence[Entry], recall: str, is_exposed: bool = False) -> None:
        self.entries, self._recall = entries, recall
        self.is_exposed = is_exposed  # whether one of its earlier turns has read untrusted text

    @classmethod
    async def read(cls, journal: Journal, state: State, recall: str = "") -> Self:
        past = Past() if state.is_nested else await read_past(journal, state, whole=True)
        earlier = [entry for turn in past.within_reach for entry in on_record(turn.now)]
        return cls(earlier + entries_of(state), recall, any(one.now.exposed for one in past.turns))

    async def answer(self, query: str, call: str, offset: int, chars: int, size: float) -> Found:
        """What `recall` says, in at most about so many characters and so many bytes."""
        if query.strip():
            entries = [self._named(call)] if call else self._searchable()
            hits = await asyncio.to_thread(search, entries, query)
            return self._listing(hits, chars, size)
        if not call:
            raise ToolError('Give "query" to search, or "call" and "offset" to read.')
        return self._page(self._named(call), max(offset, 0), chars, size)

    def _searchable(self) -> list[Entry]:
        """The entries to search. The question would match its own words, and copies add nothing."""
        question = question_index(self.entries)
        results = (one for one in self.entries[question:] if isinstance(one.message, ToolResult))
        return [entry for entry in (*self.entries[:question], *results) if not entry.is_copy]

    def _named(self, name: str) -> Entry:
        """The entry with this label. A model may also name a call by the id that it gave it."""
        for entry in reversed(self.entries):
            wire_id = entry.message.wire_id if isinstance(entry.message, ToolResult) else None
            if name in (entry.label, wire_id) and (entry.call or not entry.is_copy):
                return entry
        raise ToolError(f'This conversation has no {name!r:.60}. Search it with "query".')

    def _page(self, entry: Entry, offset: int, chars: int, size: float) -> Found:
        text = text_of(entry)
        if offset >= len(text) > 0:
            raise ToolError(f"{entry.label} has only {len(text)} characters.")
        page = start_of(text[offset : offset + max(chars - FRAME, chars // 2, 1)], size)
        end = offset + len(page)
        more = f'To read on, call {self._recall}(call="{entry.label}", offset={end}).'
        notice = f"[Characters {offset} to {end} of {len(text)}. {more if end < len(text) else ''}"
        return Found(f"{page}\n{notice.rstrip()}]", sources([entry]))

    def _listing(self, hits: list[Hit], chars: int, size: float) -> Found:
        if not hits:
            return Found("Nothing earlier in this conversation has those words. Try others.")
        text = f"[The best matches. {self._recall}(call=, offset=) reads more of one.]"
        listed: list[Entry] = []
        for hit in hits:
            where = f'call="{hit.entry.label}", offset={hit.offset}'
            more = f"\n\n[{speaker(hit.entry)}; {where}]\n{hit.text}"
            if listed and (len(text + more) > chars or bytes_in(text + more) > size):
                break
            text += more
            listed.append(hit.entry)
        return Found(text, sources(listed))


def search(entries: Iterable[Entry], query: str) -> list[Hit]:
    """The passages with the most of the query's rarer words, and of equal ones the newest."""
    words = list(dict.fromkeys(map(_stem, words_of(query[:2000])))) or [query.strip().lower()]
    hits = {hit.text: hit for entry in entries for hit in _passages(entry, words[:MOST_WORDS])}
    passages_with = Counter(word for hit in hits.values() for word in hit.words)

    def score(hit: Hit) -> tuple[float, tuple[int, int]]:
        rarities = (math.log(1 + len(hits) / passages_with[word]) for word in hit.words)
        return sum(rarities), hit.entry.at

    best: list[Hit] = []
    for hit in sorted(hits.values(), key=score, reverse=True):
        overlaps = (b.entry is hit.entry and abs(b.offset - hit.offset) < PASSAGE for b in best)
        if not any(overlaps):
            best.append(hit)
        if len(best) == HITS:
            break
    return best


def _passages(entry: Entry, words: list[str]) -> Iterator[Hit]:
    """The passages with any of the words. Each has some more text, to show what follows a match."""
    text = text_of(entry)
    lower = text.lower()
    if words := [word for word in words if word in lower]:
        for offset in range(0, max(len(text) - OVERLAP, 1), PASSAGE - OVERLAP):
            lower = text[offset : offset + PASSAGE].lower()
            if found := [word for word in words if word in lower]:
                yield Hit(entry, offset, text[offset : offset + PASSAGE + OVERLAP], found)


def _stem(word: str) -> str:
    return re.sub(r"(?<=[a-z]{4})(ing|ed|es|s)$", "", word)


def text_of(entry: Entry) -> str:
    """An entry's text: a reply's with its calls, and a result's with any late result."""
    if isinstance(entry.message, Reply):
        calls = (f"{call.name}({call.inner or call.arguments})" for call in entry.message.calls)
        return "\n".join(filter(None, (entry.text, *calls)))
    late = entry.call.late if entry.call else None
    return f"{entry.text}\nLater: {late.text}" if late else entry.text


def speaker(entry: Entry) -> str:
    if isinstance(entry.message, ToolResult):
        return f"result of {entry.message.wire_name}"
    return "user" if isinstance(entry.message, Prompt) else "assistant"


def sources(entries: Iterable[Entry]) -> tuple[str, ...]:
    """The runs whose text these entries hold."""
    runs = (run for one in entries for run in (one.run, *(one.call.quotes if one.call else ())))
    return tuple(dict.fromkeys(runs))


def start_of(text: str, size: float) -> str:
    """The longest start of the text that has at most about that many bytes."""
    while (total := bytes_in(text)) > max(size, 4):
        text = text[: int(len(text) * max(size, 4) / total)]
    return text
