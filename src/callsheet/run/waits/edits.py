"""A person's changes to a waiting call, put through the checks that a model's arguments meet."""

import time
from collections.abc import Mapping

from msgspec.structs import replace

from callsheet.context import Context
from callsheet.errors import ToolError, UsageError
from callsheet.jsonrepair import Unreadable, read, write
from callsheet.jsontext import Json
from callsheet.run.call_state import CallState
from callsheet.run.history.past import read_past
from callsheet.run.log import Log
from callsheet.run.policies.approval import ask_function
from callsheet.run.policies.proposal import is_in_ledger, write_of
from callsheet.run.setup import Setup
from callsheet.run.waits.answers import as_json
from callsheet.steps import Edit
from callsheet.tools.menu import Checked
from callsheet.tools.shape import Invalid


async def checked_edit(
    log: Log, setup: Setup, call: CallState, changes: Mapping[str, object]
) -> Edit | None:
    """Each key of `changes` replaces that argument. None if they leave the call as it was."""
    try:
        given: Json = read(as_json(changes))[1]
    except Unreadable as error:
        raise _refusal(call, f"{error}.") from None
    before, asked = read(call.json)[1], call.to_check
    # A form sends every field. Those that it left alone stay as the model sent or omitted them.
    changed = {k: v for k, v in given.items() if k not in before or write(v) != write(before[k])}
    merged = read(asked.inner or asked.arguments)[1] | changed
    checked = setup.toolbox.again(replace(asked, inner=write(merged)), log.state.caller)
    if isinstance(checked, Invalid):
        raise _refusal(call, checked.message)
    tool, shown = checked.tool, checked.tool.shown(checked.parsed)
    if shown == call.json:
        return None
    if callable(tool.approval):
        await _ask_approval_function(log, setup, call, checked)
    identity = write_of(tool, shown) if is_in_ledger(tool) else None
    return Edit(call.json, shown, checked.parsed.json, identity)


async def _ask_approval_function(log: Log, setup: Setup, call: CallState, checked: Checked) -> None:
    """Raise if the approval function refuses the edit. The edit itself counts as approval."""
    state, seconds = log.state, log.state.opened.limits.tool_seconds
    past = await read_past(log.journal, state, whole=checked.tool.approval_reads_context)
    context = Context(
        setup.deps,
        state.caller,
        state.id,
        f"{state.id}:{call.id}",
        time.time() + seconds,
        lambda: past.calls(state, before=call.id),
        user=state.opened.user,
    )
    try:
        await ask_function(checked.tool, checked.parsed, context, seconds)
    except ToolError as error:
        raise _refusal(call, f"{str(error).rstrip('.')}.") from None


def _refusal(call: CallState, why: str) -> UsageError:
    return UsageError(
        f"The edit of call {call.id} ({call.name}) is refused, and it still waits: {why}"
    )
