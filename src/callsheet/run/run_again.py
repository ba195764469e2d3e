"""The tool `run_again`, which is the one way to repeat a write within a turn.

After on, off, on, the third call is skipped as a repeat, though the user meant it. The skip then
offers this tool. A model that is only stuck sends the same call again, and never gets the write.
"""

from functools import cache

from callsheet.messages import ToolCall
from callsheet.run.call_state import CallState
from callsheet.run.drive import Drive
from callsheet.steps import Late, Result
from callsheet.tools.extended import free_name
from callsheet.tools.menu import Checked
from callsheet.tools.shape import Invalid
from callsheet.tools.tool import Tool

NAME = "run_again"


def is_outdated(drive: Drive, earlier: CallState) -> bool:
    """Whether a write that is new to this turn has succeeded since the earlier call."""
    if drive.state.opened.direct or not earlier.result:  # A direct run has no model to ask.
        return False
    first: dict[str, int] = {}  # by digest: the step at which it first began and then succeeded
    for call in drive.top.state.every_call():
        if call.started and call.outcome == "ok":
            digest, n = call.started.digest, call.started.n
            first[digest] = min(n, first.get(digest, n))
    return any(n > earlier.result.n for n in first.values())


def advice(drive: Drive, tool: str, old: Late | Result) -> str:
    """The text of an outdated skip.

    It ends with the result of the run's latest write, since a small model takes what it read last
    for the present state. It doesn't urge the call: told that this was its next step, a stuck model
    paid twice. The result of a child's write is not quoted, as this model may never have seen it.
    """
    name = free_name(drive.setup.toolbox, NAME)
    notice = (
        f"{tool} was not run again. Its old result may be out of date: {old.text} "
        f'If the user asked for it a second time, call {name} with {{"tool": "{tool}"}}.'
    )
    for call in reversed(drive.state.calls.values()):
        if call.started and call.outcome == "ok" and call.latest and call.started.n > old.n:
            return (
                f"[{notice} Otherwise go on from the latest result, of {call.name}:]\n"
                f"{call.latest.text}\n"
                f"[{tool} was not run after that, so its new result is unknown.]"
            )
    return f"[{notice} Otherwise answer the user.]"


def offer(drive: Drive) -> Tool | None:
    """Once offered, the tool stays for the rest of the run, so the prompt cache stays warm."""
    if not drive.log.state.outdated:
        return None
    return _tool(free_name(drive.setup.toolbox, NAME))


@cache
def _tool(name: str) -> Tool:
    return Tool(_declaration, name, read_only=True)


def _declaration(tool: str) -> None:
    """Make a skipped call once more. Use it only when a result has told you to.

    Args:
        tool: The name of the tool whose call was skipped.
    """
    raise AssertionError("A call of run_again is turned into the call that it names.")


def is_asked_for(checked: Checked) -> bool:
    return checked.tool.fn is _declaration


def unwrap(drive: Drive, call: ToolCall, checked: Checked, used: set[str]) -> Checked | None:
    """Turn a call of `run_again` into the call that it names. If it can't be, set its `error`.

    `used` has the tools that this reply has already run again.
    """
    wanted = checked.parsed.value["tool"]
    offers = [one for one in drive.state.outdated.values() if one and one.name not in used]
    skipped = next((one for one in offers if wanted in (one.name, one.asked.wire_name)), None)
    if skipped is None:
        names = ", ".join(one.name for one in offers) or "none"
        call.error = f"No call of {wanted!r:.80} can be run again. Those that can: {names}."
        return None
    used.add(skipped.name)
    call.name, call.inner = skipped.name, skipped.json
    again = drive.toolbox.again(call, drive.caller)
    if isinstance(again, Invalid):
        call.error = again.message
        return None
    return again
