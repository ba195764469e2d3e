"""Keeps a `Registry` from repeating a write whose outcome nobody knows.

A registry has no conversation, and so no ledger beyond one reply. It remembers such writes for each
caller instead, and only for a while, since another conversation may come to mean the same write.
"""

import time

from callsheet.calls import Call
from callsheet.owner import Owner
from callsheet.run.call_state import CallState
from callsheet.run.policies.proposal import Proposal, Refuse
from callsheet.run.policies.repeats import NOT_REPEATED
from callsheet.run.state import State
from callsheet.steps import Write

KEPT_SECONDS = 3600


class Unsettled:
    def __init__(self) -> None:
        # The states are those of their runs, so they show a result that comes late.
        self._writes: dict[tuple[Owner, Write], CallState] = {}

    @property
    def calls(self) -> list[Call]:
        self._drop_the_old()
        return [call.view() for call in list(self._writes.values()) if _is_in_doubt(call)]

    def note(self, state: State) -> None:
        """Remember the writes of a run that has ended, or been left, without their outcomes."""
        for call in state.every_call():
            if call.write and call.started and (call.late or _is_in_doubt(call)):
                self._drop_the_old()
                self._writes[state.opened.owner, call.write] = call

    def settle(self, id: str) -> None:
        for key, call in list(self._writes.items()):
            if call.id == id:
                self._writes.pop(key, None)

    async def not_in_doubt(self, proposal: Proposal) -> Refuse | None:
        """The policy. A result that has come since is given to the model, once."""
        if not self._writes or proposal.tool.read_only:
            return None
        key = proposal.drive.state.opened.owner, proposal.write
        if (earlier := self._writes.get(key)) is None or _is_old(earlier):
            return None
        if _is_in_doubt(earlier):
            return proposal.refuse(
                "the same call was made before, and may have taken effect. Tell the user so"
            )
        self._writes.pop(key, None)
        if (result := earlier.latest) and result.outcome == "ok":
            notice = f"[The same call has since taken effect. {NOT_REPEATED} Its result:]"
            return Refuse("skipped", f"{notice}\n{result.text}")
        return None

    def _drop_the_old(self) -> None:
        for key, call in list(self._writes.items()):
            if _is_old(call):
                self._writes.pop(key, None)


def _is_in_doubt(call: CallState) -> bool:
    result = call.result
    return not call.late and (result is None or result.outcome == "unknown" or result.doubted)


def _is_old(call: CallState) -> bool:
    return call.started is None or call.started.at < time.time() - KEPT_SECONDS
