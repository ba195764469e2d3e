"""What a policy is asked about, and what it may answer."""

import time
from collections.abc import Awaitable, Callable, Iterable, Sequence

from msgspec import Struct

from callsheet.calls import HoldReason, Outcome, Wait
from callsheet.digests import digest_of
from callsheet.run.call_state import CallState
from callsheet.run.drive import Drive
from callsheet.steps import Held, Ref, Result, Write
from callsheet.tools.menu import Checked
from callsheet.tools.tool import Tool


class Refuse(Struct, frozen=True):
    """The call ends without running, and the model reads `text`. The rest is as in `Result`."""

    outcome: Outcome
    text: str
    about: Ref | None = None
    outdated: bool = False
    is_text: bool = False

    def result(self, call: CallState) -> Result:
        text = call.preface + self.text
        result = Result(call.id, self.outcome, text, about=self.about, outdated=self.outdated)
        result.is_text = self.is_text
        return result


class Proposal:
    """A call that has passed its checks, and will run unless a policy objects."""

    __slots__ = ("_shown", "basis", "call", "drive", "in_ledger", "parsed", "tool")

    def __init__(self, drive: Drive, call: CallState, checked: Checked) -> None:
        self.drive, self.call = drive, call
        self.tool, self.parsed = checked.tool, checked.parsed
        self.basis: int | None = None  # the ledger's clock, once a policy has read the ledger
        self.in_ledger = is_in_ledger(checked.tool)
        self._shown: str | None = None

    @property
    def shown(self) -> str:
        """The arguments as a person sees them."""
        self._shown = self._shown or self.tool.shown(self.parsed)
        return self._shown

    @property
    def write(self) -> Write:
        return write_of(self.tool, self.shown)

    def is_covered(self, key: str) -> bool:
        """Whether a person approved the call after being told of the wait with this key."""
        return self.call.approved and key in self.call.holds[-1].waits

    def refuse(self, why: str, about: Ref | None = None) -> Refuse:
        return refusal(self.call, why, about)

    def held(self, kind: HoldReason, waits: Sequence[Wait]) -> Held:
        if kind == "client":  # A client gets the arguments as the model gave them.
            return Held(self.call.id, kind, waits[0].why, self.parsed.json)
        tool, whys = self.tool, {wait.key: wait.why for wait in waits}
        return Held(
            self.call.id,
            kind,
            explain(whys.values()),
            self.shown,
            self.write if is_in_ledger(tool) else None,
            whys,
            expires=_deadline(tool.expires),
            approver=tool.approver,
            schema=tool.parameters,
            doubts=tuple(doubt for wait in waits for doubt in wait.doubts),
            tells=self.drive.setup.on_waiting is not None,
        )

    def suspended(self, wait: Wait, began: float) -> Held:
        """The step of a wait that the tool itself returned."""
        return Held(
            self.call.id,
            wait.kind,
            wait.why,
            self.shown,
            waits={wait.key: wait.why},
            expires=_deadline(wait.expires),
            schema=wait.schema,
            began=began,
            tells=self.drive.setup.on_waiting is not None,
        )


Policy = Callable[[Proposal], Awaitable[Refuse | Wait | None]]


def _deadline(seconds: float | None) -> float | None:
    return None if seconds is None else time.time() + seconds


def refusal(call: CallState, why: str, about: Ref | None = None) -> Refuse:
    return Refuse("refused", f"{call.name} was not run: {why}.", about)


def explain(whys: Iterable[str]) -> str:
    return " ".join(filter(None, whys)) or "The tool needs approval."


def is_in_ledger(tool: Tool) -> bool:
    """A read that may need approval is in the ledger too, so that it can't be queued twice.

    A call that starts a child is not, since the child's own calls are.
    """
    return not (tool.read_only or tool.child) or bool(tool.approval)


def write_of(tool: Tool, shown: str) -> Write:
    address = tool.address and digest_of("", tool.address)  # An address may hold a key.
    return Write(digest_of(tool.name, shown), address)
