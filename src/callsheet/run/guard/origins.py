"""Finds where a doubted value came from, for the person who must decide about it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from callsheet.calls import Doubt
from callsheet.messages import Reply, ToolResult, with_texts
from callsheet.run.drive import Drive
from callsheet.run.history.past import Past, read_past
from callsheet.run.state import State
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
    for state in (*(turn.now for turn in past.within_reach), drive.state):
        for text, tool, call in _given(state):
            if value and (at := folded(text).find(value)) >= 0:
                passage = text[max(at - AROUND, 0) : at + min(len(value), AROUND) + AROUND]
                return replace(doubt, tool=tool, run=state.id, call=call, passage=passage)
    return doubt


def _given(state: State) -> Iterator[tuple[str, str | None, str | None]]:
    """What a turn's models were given, oldest first: each text, with its tool and its call."""
    for message in state.opened.question:
        if not isinstance(message, Reply):
            tool = message.wire_name if isinstance(message, ToolResult) else None
            yield with_texts(message).text, tool, None
    ended = [(call.result, call) for call in state.every_call() if call.result]
    for result, call in sorted(ended, key=lambda pair: pair[0].at):
        # A result that only quotes another is skipped, and so is an error of callsheet's own, which
        # repeats what the model wrote.
        if not call.quotes and result.outcome in ("ok", "failed", "unknown"):
            whole = replace(call.message(), text=result.whole or result.text)
            yield with_texts(whole).text, call.name, call.id
