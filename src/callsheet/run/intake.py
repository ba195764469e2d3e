"""Which tools a model is offered, and how the calls of its reply are checked and given ids."""

from collections.abc import Callable

from callsheet.context import Caller
from callsheet.ids import random_hex
from callsheet.messages import Reply
from callsheet.run import run_again
from callsheet.run.drive import Drive
from callsheet.run.history import recall
from callsheet.run.history.framing import Frame
from callsheet.run.policies.proposal import is_in_ledger, write_of
from callsheet.steps import Replied, Write
from callsheet.tools.extended import Extended
from callsheet.tools.menu import Checked
from callsheet.tools.tool import Tool
from callsheet.tools.toolbox import Toolbox

# callsheet's own tools. Each function gives its tool if the run has a use for it by now.
OFFERS: tuple[Callable[[Drive], Tool | None], ...] = (run_again.offer, recall.offer)


def offer_tools(drive: Drive) -> None:
    own = []
    for offer in OFFERS:
        if tool := offer(drive):
            own.append(tool)
    if own:
        # Declaring tools is slow, so this is made once for all the runs that have the same ones.
        base, key = drive.setup.toolbox, tuple(own)
        memo = base.declarations(drive.caller).memo
        if key not in memo:
            memo[key] = Extended(base, own)
        drive.toolbox = memo[key]


def take_in(drive: Drive, reply: Reply, frame: Frame, seconds: float) -> Replied:
    """The step of a model's reply. Its checked calls are kept in `drive.checked`."""
    drive.checked = checked = _check(drive.toolbox, drive.caller, reply, drive.wire_ids)
    again: list[str] = []
    used: set[str] = set()
    for call in reply.calls if drive.log.state.outdated else ():
        if call.id not in checked or not run_again.is_asked_for(checked[call.id]):
            continue
        if real := run_again.unwrap(drive, call, checked.pop(call.id), used):
            checked[call.id] = real
            again.append(call.id)
    return Replied(reply, frame.prefix, seconds, _writes(checked), tuple(again), frame.size)


def take_in_scripted(drive: Drive, reply: Reply, seconds: float) -> Replied:
    """The step of a script's calls, or of its end."""
    drive.checked = _check(drive.toolbox, drive.caller, reply, drive.wire_ids)
    return Replied(reply, seconds=seconds, writes=_writes(drive.checked))


def take_in_direct(toolbox: Toolbox, caller: Caller | None, reply: Reply) -> Replied:
    """The step of calls that came from outside."""
    return Replied(reply, writes=_writes(_check(toolbox, caller, reply, set())))


def _check(
    toolbox: Toolbox, caller: Caller | None, reply: Reply, wire_ids: set[str]
) -> dict[str, Checked]:
    """Check a reply's calls, and give each our own id and a wire id that is not yet taken."""
    passed = {}
    for call in reply.calls:
        call.id = call.id or random_hex(9)  # Nine of these suit every provider.
        if not call.wire_id or call.wire_id in wire_ids:
            call.wire_id = call.id
        wire_ids.add(call.wire_id)
        if checked := toolbox.check(call, caller):
            passed[call.id] = checked
    return passed


def _writes(checked: dict[str, Checked]) -> dict[str, Write]:
    writes = {}
    for id, one in checked.items():
        if is_in_ledger(one.tool):
            writes[id] = write_of(one.tool, one.tool.shown(one.parsed))
    return writes
