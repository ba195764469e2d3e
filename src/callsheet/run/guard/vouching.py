"""Records in a call's result the values that its tool vouches for, or that a person approved."""

from collections.abc import Iterable
from itertools import islice

from callsheet.journal.provenance import value_keys
from callsheet.jsonvalues import data_in, values_in
from callsheet.run.call_state import CallState
from callsheet.steps import Result
from callsheet.tools.labels import found_at, targets_in
from callsheet.tools.results import MAX_RESULT_CHARS, Structured
from callsheet.tools.tool import Tool

MOST_VOUCHED = 10_000  # values of one result


def note_vouched(tool: Tool, call: CallState, result: Result, value: object) -> None:
    """`value` is what the tool returned."""
    if tool.vouches and result.outcome == "ok" and not result.answers:
        text = _data_beside(value) or (result.whole or result.text).removeprefix(call.preface)
        result.vouches = value_keys(islice(_vouched_in(tool, text), MOST_VOUCHED))
    # A person who gives a result in the call's place has kept it from running.
    if tool.targets and call.approval and call.approval.approved and call.approval.result is None:
        result.approved = value_keys(value for _, value in targets_in(tool, data_in(call.json)))


def _data_beside(value: object) -> str:
    parts = value if type(value) is list else [value]
    return next((part.data for part in parts[:1] if isinstance(part, Structured)), "")


def _vouched_in(tool: Tool, text: str) -> Iterable[str]:
    data = data_in(text) if len(text) < MAX_RESULT_CHARS else None  # A cut one may end mid-value.
    if isinstance(tool.vouches, bool):
        return values_in(data, but_keys=None)
    return values_in([one for path in tool.vouches for one in found_at(data, path)], but_keys=None)
