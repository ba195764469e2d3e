"""A run's steps as one JSON value, which can be replayed anywhere."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from callsheet.errors import JournalError, UsageError
from callsheet.journal.base import Journal
from callsheet.journal.codec import decode
from callsheet.jsontext import encode
from callsheet.messages import Reply, ToolCall
from callsheet.run.log import not_found
from callsheet.run.state import State
from callsheet.steps import VERSION, Replied, Step


class Export(Struct):
    """A run's steps, after those of the earlier turns that it depends on."""

    format: Literal["callsheet-run"]
    v: int
    runs: list[list[Step]]


Recording = Export | Mapping[str, Any] | str | PathLike[str]


async def export(journal: Journal, id: str) -> Export:
    if not (lineage := await journal.lineage(id, whole=True)):
        raise not_found(id)
    return Export("callsheet-run", VERSION, lineage)


def read_export(source: Recording) -> Export:
    if isinstance(source, Export):
        return source
    name = "That" if isinstance(source, Mapping) else str(source)
    try:
        text = (
            encode(source) if isinstance(source, Mapping) else Path(source).read_text("utf-8-sig")
        )
        found: Export = decode(text.encode() if isinstance(text, str) else text, Export)
        if found.v > VERSION:
            raise UsageError(f"{name} was exported by a newer callsheet. Upgrade to read it.")
        for steps in found.runs or [[]]:
            State(steps)
    except UsageError:
        raise
    except (OSError, ValueError, LookupError, JournalError) as error:
        raise UsageError(f"{name} is not a run from `callsheet runs export`: {error}") from None
    return found


def replies_of(steps: list[Step]) -> list[Reply]:
    """The replies as the model gave them, before any check. The calls keep their ids."""
    return [
        replace(step.reply, calls=[_unchecked(call) for call in step.reply.calls])
        for step in steps
        if isinstance(step, Replied)
    ]


def _unchecked(call: ToolCall) -> ToolCall:
    return ToolCall(call.wire_id, call.wire_name, call.raw, call.cut, call.confidence, id=call.id)
