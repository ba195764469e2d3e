"""Marks the steps that the guard goes by: those with untrusted text.

A run is *exposed* once its model may have read a stranger's words. That is one mark, which each
turn takes over from the last. So it outlasts the text itself, when a turn is left out, summarized
or forgotten. A run and its children share the mark, since each reads what the others wrote.
"""

from operator import attrgetter

from callsheet.messages import Prompt, ToolResult
from callsheet.run.call_state import CallState
from callsheet.run.drive import Drive
from callsheet.run.history.past import Past, read_past
from callsheet.run.state import State
from callsheet.steps import Noted, Opened, Result
from callsheet.tools.tool import Tool

WITH_TEXT = ("ok", "failed", "unknown", "skipped")  # the outcomes that can hold a tool's own words
_NOW, _IS_EXPOSED = attrgetter("now"), attrgetter("exposed")


def guard_of(drive: Drive) -> bool | None:
    """The strictest `guard` of the drive's agent and of the agents above it."""
    opened, guard = drive.log.state.opened, drive.setup.guard
    if opened.within is None:
        return guard
    above = guard_of(drive.log.above) if drive.log.above else None
    if guard or above or opened.guard == "all":
        return True
    return False if guard is False and above is False else None


def hand_down(above: Drive, opened: Opened) -> None:
    """Put the guard's state in a child's first step, since some children are resumed alone."""
    opened.exposed = above.top.state.exposed
    if guard_of(above):
        opened.guard = "all"


def mark(drive: Drive, result: Result, value: object = None) -> Result:
    """Say in a call's result what the guard must remember. `value` is what its tool returned."""
    state = drive.log.state
    if (call := state.calls.get(result.call)) is None:
        # A child's write was interrupted. Its tool is not at hand, so its agent's level decides.
        result.untrusted = bool(state.maker_of(result.call).opened.guard)
        return result
    result.answers = bool(call.holds) and call.is_question and result.outcome == "ok"
    if (guard := guard_of(drive)) is False or state.opened.direct:
        return result
    checked = drive.checked.get(call.id)
    tool = checked.tool if checked else drive.toolbox.find(call.name, drive.caller)
    # A child's own results say whether it read untrusted text.
    if guard or call.id in drive.exposing or tool is None or (tool.untrusted and not tool.child):
        result.untrusted = _holds_text(call, result)
    if tool and (tool.vouches or tool.targets):
        from callsheet.run.guard.vouching import note_vouched

        note_vouched(tool, call, result, value)
    return result


def _holds_text(call: CallState, result: Result) -> bool:
    """Whether the result may hold words of its tool. The answer to a question is the user's own."""
    is_only_skipped = result.outcome == "skipped" and result.about is None
    return result.outcome in WITH_TEXT and not is_only_skipped and not call.is_question


def _distrusts(drive: Drive, tool: Tool | None) -> bool:
    """Whether the tool's results are untrusted, as are those of any tool that the agent lacks."""
    return guard_of(drive) is True or tool is None or tool.untrusted


async def look_back(drive: Drive) -> None:
    """Mark the run as exposed if its model is about to read untrusted text that has no mark yet.

    Such text can be in a history that came with the question, or in the news of another turn. It
    can also be a result that was stored when the agent had other tools or another `guard`, or by a
    version of callsheet that had no guard.
    """
    state, past, level = drive.log.state, drive.past, drive.setup.guard_level
    if state.exposed or drive.setup.guard is False or state.opened.direct or state.opened.within:
        return
    others = _other_turns(past)
    is_exposed = any(map(_IS_EXPOSED, others)) or _was_sent_results(drive, state)
    if level and not is_exposed:
        is_exposed = any(_shows_a_question(drive, one.seen) for one in past.turns[-1:])
    if level and not is_exposed:
        if any(one.opened.guard != level for one in (state, *(t.now for t in past.turns[-1:]))):
            past = await read_past(drive.log.journal, state, whole=True)
            others = _other_turns(past)
            # A forgotten turn may have read untrusted text, so it counts as if it had.
            is_exposed = len(past.turns) < state.opened.turn
        is_exposed = is_exposed or any(_has_read(drive, one) for one in (*others, state))
    if is_exposed:
        drive.log.add(Noted("update", untrusted=True))


def _shows_a_question(drive: Drive, state: State) -> bool:
    """Whether an untrusted tool's question is still open. The model then reads it as the result."""
    asking = (call.name for call in state.open.values() if call.is_question)
    tools = (drive.toolbox.find(name, drive.caller) for name in asking)
    # The question of `ask_user` is the model's own, and that tool is never guarded.
    return any(_distrusts(drive, tool) for tool in tools if not tool or tool.guarded != "never")


def _other_turns(past: Past) -> list[State]:
    return [*map(_NOW, past.turns), *past.later]


def _was_sent_results(drive: Drive, state: State) -> bool:
    """Whether the history that came with the question may hold untrusted text.

    A client leaves our calls out of its history, so even a plain answer there may rest on one.
    """
    for message in state.opened.question:
        if isinstance(message, ToolResult):
            if _distrusts(drive, drive.toolbox.find(message.wire_name, drive.caller)):
                return True
        elif not isinstance(message, Prompt) and not message.calls and drive.setup.guard_level:
            return True
    return False


def _has_read(drive: Drive, state: State) -> bool:
    if state.exposed or _was_sent_results(drive, state):
        return True
    is_marked = state.opened.guard == drive.setup.guard_level
    for call in state.calls.values():
        if call.result:
            unmarked = None if is_marked else call.result
        else:  # A job can report to a run that was stopped. Later turns hear of it all the same.
            unmarked = call.decided_result() if call.suspended else None
        is_read = unmarked is not None and _holds_text(call, unmarked)
        if is_read and _distrusts(drive, drive.toolbox.find(call.name, drive.caller)):
            return True
    return False
