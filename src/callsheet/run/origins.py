"""Finds where a doubted value came from, for the person who must decide about it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from callsheet.calls import Doubt
from callsheet.messages import Reply, ToolResult
from callsheet.run.drive import Drive
from callsheet.run.history import Entry, entries_of
from callsheet.run.past import Past, read_past
from callsheet.spelling import folded, plain

AROUND = 160  # characters of the passage on each side of the value
MOST_SOUGHT = 10  # values of one call


async def traced(drive: Drive, doubts: Sequence[Doubt]) -> list[Doubt]:
    """The doubts, each with the first text that the model was given and that holds its value.

    Turns that are left out are read only for a value that the others don't have.
    """
    sought = [_traced(doubt, drive, drive.past) for doubt in doubts[:MOST_SOUGHT]]
    if drive.past.left_out and not all(doubt.passage for doubt in sought):
        past = await read_past(drive.log.journal, drive.state, whole=True)
        sought = [doubt if doubt.passage else _traced(doubt, drive, past) for doubt in sought]
    return [*sought, *doubts[MOST_SOUGHT:]]


def _traced(doubt: Doubt, drive: Drive, past: Past) -> Doubt:
    value = plain(doubt.value)
    for entry in _read(drive, past):
        text = entry.text
        if value and (at := folded(text).find(value)) >= 0:
            passage = text[max(at - AROUND, 0) : at + min(len(value), AROUND) + AROUND]
            call = entry.call.id if entry.call else None
            return replace(doubt, tool=_tool_of(entry), run=entry.run, call=call, passage=passage)
    return doubt


def _read(drive: Drive, past: Past) -> Iterator[Entry]:
    """The questions and results, oldest first. A copy is passed over for its original."""
    for state in (*(turn.now for turn in past.within_reach), drive.state):
        for entry in entries_of(state):
            if not isinstance(entry.message, Reply) and not entry.is_copy and _is_given(entry):
                yield entry


def _is_given(entry: Entry) -> bool:
    """An error of ours, or a denial, only repeats what the model wrote."""
    return entry.call is None or entry.call.outcome in ("ok", "failed", "unknown")


def _tool_of(entry: Entry) -> str | None:
    if entry.call:
        return entry.call.name
    return entry.message.wire_name if isinstance(entry.message, ToolResult) else None
