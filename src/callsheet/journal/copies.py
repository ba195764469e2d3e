"""Removes the copies of a forgotten run's text from other runs.

A skip, a recalled passage, an update, a summary, a script's output and a hold of the guard each
name the runs that they quote. A run whose tool ran an agent holds a copy of that agent's steps.
When the quoted run is forgotten, such a step stays and its text goes. No other step ever changes.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from callsheet.journal import files
from callsheet.journal.codec import decode_step, encode_name, encode_step
from callsheet.journal.connection import Connection, marks, pages
from callsheet.journal.emptying import emptied, outline
from callsheet.journal.writes import find
from callsheet.steps import (
    Nested,
    Noted,
    Opened,
    Ref,
    Replied,
    Result,
    Step,
    Summarized,
    files_in,
    quoted_by,
    unnested,
)

PAGE = 50  # runs whose steps are in memory at once


class Forgotten:
    """The runs that are being forgotten, with their numbers and conversations."""

    def __init__(self, db: Connection, conversations: dict[int, int]) -> None:
        self._db, self.conversations = db, conversations
        firsts = _steps(db, sorted(conversations), only_first=True)
        self.openings = {seq: step for seq, step in firsts if isinstance(step, Opened)}
        self._ids = {opened.run for opened in self.openings.values()}

    @cached_property
    def _calls(self) -> set[str]:
        steps = (unnested(step) for _, step in _steps(self._db, sorted(self.conversations)))
        return {call.id for step in steps if type(step) is Replied for call in step.reply.calls}

    def first_turn(self, conversation: int) -> list[int]:
        """The earliest of these runs' turns in that conversation, if they have any."""
        own = (one for seq, one in self.openings.items() if self.conversations[seq] == conversation)
        return sorted(opened.turn for opened in own)[:1]

    def cleared(self, step: Step) -> Step:
        """The step without its text, if that is a copy. Otherwise the very same step."""
        inner = unnested(step)
        if isinstance(step, Nested) and step.copy and self._ids & _roots_of(inner.run):
            return outline(step)
        # An update of 0.2 names no run, and a skip of a copied call names the run with the copy.
        match inner:
            case Noted(call=str(about)) | Result(outcome="skipped", about=Ref(call=about)):
                if about in self._ids or about in self._calls:
                    return emptied(step)
        return emptied(step) if self._ids.intersection(quoted_by(step)) else step


def remove(db: Connection, conversations: dict[int, int]) -> None:
    """Empty the steps that quote these runs. Call it before the runs are deleted.

    `conversations` has the conversation of each run, by the run's number.
    """
    forgotten = Forgotten(db, conversations)
    for conversation in {*conversations.values(), *_hosts(db, forgotten.openings.values())}:
        rows = db.query(
            "SELECT seq FROM callsheet_runs WHERE (seq = ? OR conversation = ?)"
            " AND status || '' <> 'forgotten'",
            conversation,
            conversation,
        )
        if others := {seq for (seq,) in rows} - conversations.keys():
            inline = _clear(db, forgotten, others, forgotten.first_turn(conversation))
            for child in inline - conversations.keys():
                _clear(db, forgotten, [child], [])


def _clear(
    db: Connection, forgotten: Forgotten, runs: Collection[int], tainted: list[int]
) -> set[int]:
    """Clear the steps of one conversation's runs, and the summaries that cover a `tainted` turn.

    It gives the numbers of the agents that those runs' tools ran, which shared their ledger.
    """
    turns: dict[int, int] = {}
    changed: list[tuple[int, Step]] = []
    summaries: list[tuple[int, Summarized]] = []
    inline: list[str] = []
    losing_files: set[int] = set()
    for seq, step in _steps(db, sorted(runs)):
        if isinstance(step, Opened):
            turns[seq] = step.turn
        elif isinstance(step, Nested) and step.copy and isinstance(step.step, Opened):
            inline.append(step.step.run)
        if (cleared := forgotten.cleared(step)) is not step:
            changed.append((seq, cleared))
            losing_files.update([seq] if files_in(step) else [])
        elif isinstance(step, Summarized):
            summaries.append((seq, step))
    # A summary also holds what the summaries before it held, and the copies in the turns it covers.
    if tainted := [*tainted, *(turns[seq] for seq, _ in changed)]:
        first = min(tainted), 0
        changed += [(seq, emptied(step)) for seq, step in summaries if step.until > first]
    bodies = [(encode_step(step), seq, step.n) for seq, step in changed]
    db.each("UPDATE callsheet_steps SET body = ? WHERE run = ? AND n = ?", bodies)
    for seq in losing_files:
        kept = {file.digest for _, step in _steps(db, [seq]) for file in files_in(step)}
        files.forget(db, [seq], but_for=kept)
    return {found[0] for id in inline if (found := find(db, id))}


def _hosts(db: Connection, openings: Iterable[Opened]) -> Iterator[int]:
    """The conversations of the runs whose tools ran these, and of the runs above those."""
    ids = {id for opened in openings if opened.within for id in _roots_of(opened.within.run)}
    seen: set[str] = set()
    while ids := ids - seen:
        seen.add(id := ids.pop())
        if found := find(db, id):
            yield found[1]
            for _, step in _steps(db, found[:1], only_first=True):
                if isinstance(step, Opened) and step.within:
                    ids |= _roots_of(step.within.run)


def _roots_of(run: str) -> set[str]:
    """The ids that a run may be stored under. A child's id is its root's and its call's."""
    return {run, run.rpartition(":")[0] or run}


def checked(db: Connection, step: Step, body: bytes) -> bytes:
    """The body to store for a summary, or for a step that quotes other runs.

    Its run may have read a turn that is forgotten by now.
    """
    runs = [encode_name(run) for run in quoted_by(step)]
    for page in pages(runs, PAGE):
        count = f"SELECT COUNT(*) FROM callsheet_runs WHERE id IN ({marks(page)})"
        if db.query(count, *page)[0][0] < len(page):
            return encode_step(emptied(step))
    if isinstance(step, Summarized) and step.extends and step.extends[0] != step.run:
        rows = db.query(
            "SELECT body FROM callsheet_steps JOIN callsheet_runs ON run = seq"
            " WHERE id = ? AND n = ?",
            encode_name(step.extends[0]),
            step.extends[1],
        )
        if not rows or not getattr(decode_step(rows[0][0]), "text", ""):
            return encode_step(emptied(step))
    return body


def _steps(
    db: Connection, runs: Sequence[int], *, only_first: bool = False
) -> Iterator[tuple[int, Step]]:
    for page in pages(runs, PAGE):
        sql = f"SELECT run, body FROM callsheet_steps WHERE run IN ({marks(page)})"
        rows = db.query(sql + " AND n = 0" * only_first, *page)
        yield from ((run, decode_step(body)) for run, body in rows)
