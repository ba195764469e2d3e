"""Removes the copies of a forgotten run's text from the other runs of its conversation.

A skip, a recalled passage, an update, a summary and a hold of the guard each name the runs that
they quote. When one of those is forgotten, the step stays and its text goes. No other stored step
is ever changed.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from callsheet.calls import Doubt
from callsheet.journal.codec import decode_step, encode_name, encode_step
from callsheet.journal.connection import Connection, marks, pages
from callsheet.steps import (
    FORGOTTEN,
    START,
    Held,
    Nested,
    Noted,
    Opened,
    Ref,
    Replied,
    Result,
    Step,
    Summarized,
    quoted_by,
)

PAGE = 50  # runs whose steps are in memory at once


def remove(db: Connection, conversation: int, forgotten: set[int]) -> None:
    """Empty the steps that quote the runs with these numbers. Call it before those are deleted."""
    rows = db.query(
        "SELECT seq FROM callsheet_runs WHERE (seq = ? OR conversation = ?)"
        " AND status || '' <> 'forgotten'",
        conversation,
        conversation,
    )
    members = {seq for (seq,) in rows}
    if members <= forgotten:
        return
    runs: dict[str, int] = {}  # with their turns
    calls: set[str] = set()
    for _, step in _steps(db, sorted(members & forgotten)):
        if isinstance(step, Opened):
            runs[step.run] = step.turn
        elif isinstance(step, Replied):
            calls.update(call.id for call in step.reply.calls)
    oldest = min(runs.values())

    def quotes(step: Step) -> bool:
        if isinstance(step, Summarized):  # It holds what the summaries before it held, too.
            return step.until > (oldest, 0)
        if isinstance(step, Noted) and (step.call in calls or step.call in runs):
            return True  # An update from 0.2.0 names only the call or the turn that it is about.
        return any(run in runs for run in quoted_by(step))

    others = _steps(db, sorted(members - forgotten))
    changed = [(encode_step(_emptied(step)), seq, step.n) for seq, step in others if quotes(step)]
    db.each("UPDATE callsheet_steps SET body = ? WHERE run = ? AND n = ?", changed)


def checked(db: Connection, step: Step, body: bytes) -> bytes:
    """The body to store for a new step. Its run may have read a turn that is forgotten by now."""
    if not (quoted := quoted_by(step)) and not isinstance(step, Summarized):
        return body
    runs = [encode_name(run) for run in quoted]
    for page in pages(runs, PAGE):
        count = f"SELECT COUNT(*) FROM callsheet_runs WHERE id IN ({marks(page)})"
        if db.query(count, *page)[0][0] < len(page):
            return encode_step(_emptied(step))
    if isinstance(step, Summarized) and step.extends and step.extends[0] != step.run:
        rows = db.query(
            "SELECT body FROM callsheet_steps JOIN callsheet_runs ON run = seq"
            " WHERE id = ? AND n = ?",
            encode_name(step.extends[0]),
            step.extends[1],
        )
        if not rows or not getattr(decode_step(rows[0][0]), "text", ""):
            return encode_step(_emptied(step))
    return body


def _steps(db: Connection, runs: Sequence[int]) -> Iterator[tuple[int, Step]]:
    for page in pages(runs, PAGE):
        sql = f"SELECT run, body FROM callsheet_steps WHERE run IN ({marks(page)})"
        yield from ((run, decode_step(body)) for run, body in db.query(sql, *page))


def _emptied(step: Step) -> Step:
    match step:
        case Nested():
            return replace(step, step=_emptied(step.step))
        case Summarized():
            return replace(step, text="", until=START, tried=START, quotes=(), extends=None)
        case Held():
            return replace(step, doubts=tuple(Doubt(d.value, d.argument) for d in step.doubts))
        case Noted():
            return replace(step, text=f"[Here was news of {FORGOTTEN}.]", about=None)
        case Result(about=Ref(call=call)):
            text = f"The same call was already made, in {FORGOTTEN}. Nothing was repeated."
            return replace(step, text=text, whole="", about=Ref(None, call))
        case Result():
            text = f"[This quoted {FORGOTTEN}. Call it again for the rest.]"
            return replace(step, text=text, whole="", recalled=())
    return step
