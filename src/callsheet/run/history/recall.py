"""The tool `recall`, which searches and pages what the model is not shown of its conversation.

It reads the run's own ancestors, anew for each call. So it can't reach another conversation,
another branch or a turn that has been forgotten.
"""

from contextvars import ContextVar
from functools import cache

from callsheet.context import Context
from callsheet.run.drive import Drive
from callsheet.run.history import framing
from callsheet.tools.tool import Tool

LEAST_PAGE = 600  # bytes
# One tool serves all runs. A call's task inherits this from the task that drives its run.
_offered_to: ContextVar[Drive] = ContextVar("offered_to")


def offer(drive: Drive) -> Tool | None:
    if drive.setup.always_recalls or framing.has_left_out(drive):
        _offered_to.set(drive)
        return _tool(framing.recall_name(drive))
    return None


@cache
def _tool(name: str) -> Tool:
    tool = Tool(_recall, name, read_only=True)
    tool.guarded = "never"
    return tool


async def _recall(ctx: Context, query: str = "", call: str = "", offset: int = 0) -> str:
    """Search or read the parts of this conversation that were cut or left out.

    Args:
        query: Keywords to search for.
        call: What to read, as a notice or a search names it.
        offset: The character to read from.
    """
    from callsheet.run.history.transcript import Transcript

    drive = _offered_to.get()
    room = max(drive.framing.room(drive) / 4, LEAST_PAGE)
    transcript = await Transcript.read(drive.log.journal, drive.state, framing.recall_name(drive))
    found = await transcript.answer(query, call, offset, drive.limits.result_chars, room)
    id, child = ctx.key.rpartition(":")[2], drive.state.id if drive.state.is_nested else None
    drive.recalled[id] = tuple(run for run in found.runs if run != child)
    if transcript.is_exposed:
        drive.exposing += (id,)
    return found.text
