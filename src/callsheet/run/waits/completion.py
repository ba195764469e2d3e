"""Takes in the result of a job that a tool started before it returned `Later`.

The result may come at any moment: before the tool has returned, while the call waits, after the
call was given up as unknown, or twice. The first one is kept.
"""

from typing import TYPE_CHECKING, Any

from callsheet.calls import Outcome
from callsheet.errors import RunNotFound, UsageError
from callsheet.run.call_state import CallState
from callsheet.run.process.handle import Handle
from callsheet.run.state import State
from callsheet.steps import Decided, Late, Step
from callsheet.tools.results import files_of, is_text, render_whole

if TYPE_CHECKING:
    from callsheet.run.runs import Runs


def split_key(key: str) -> tuple[str, str]:
    """The ids of the run and of the call that a `ctx.key` names."""
    run, _, call = key.rpartition(":") if isinstance(key, str) else ("", "", "")
    if not run or not call:
        raise UsageError(f"A job is named by its tool's ctx.key, not by {key!r:.100}.")
    return run, call


async def complete_job(
    runs: "Runs",
    key: str,
    result: object = None,
    *,
    error: str | None = None,
    by: str | None = None,
    output: Any = None,
    deps: Any = None,
    go_on: bool = True,
) -> Handle:
    """Store the job's result, and go on with the run if it was waiting for that.

    Without `go_on`, that is left to whichever process has the run's tools.
    """
    if error is not None and (result is not None or not isinstance(error, str)):
        raise UsageError("Give a job's result, or error= as text, and not both.")
    run, id = split_key(key)
    log, past = await runs.load(run)
    if not (call := log.state.find(id)) or call.is_copy:
        raise RunNotFound(f"There is no call {key!r:.100}.")
    opened = log.state.opened
    outcome: Outcome = "ok" if error is None else "failed"
    value = result if error is None else error or "The job failed."
    text, whole, _ = render_whole(value, opened.limits.result_chars)

    has_woken = False  # whether the result set a waiting run going, which then has no driver

    def steps(state: State) -> list[Step]:
        nonlocal has_woken
        ending = Decided(id, True, by, result=text, outcome=outcome, whole=whole)
        ending.files, ending.is_text = files_of(value), is_text(value, is_remote=False)
        added = _steps(state.maker_of(id).calls[id], ending)
        has_woken = state.status == "waiting" and ending in added
        return added

    if not (go_on and await _goes_on(runs, log.state, id)):
        await log.amend(steps)
        if not (go_on and has_woken):  # The run may have come to wait just now.
            return runs.look_at(log, past)
    return await runs.go_on(log, past, await runs.setup_for(opened, output, deps), steps, None)


async def _goes_on(runs: "Runs", state: State, id: str) -> bool:
    """Whether `complete` should go on with the run, and so wait until it stops.

    It must not while a tool of the run may be running. That tool may be the one that reports, even
    from another process, and would wait for its own run. The run's driver takes the result up.
    """
    call = state.maker_of(id).calls[id]
    if not call.suspended or call.outcome == "unknown":
        return False
    if state.status != "running":
        return state.status == "waiting"
    calls = (other for run in state.tree() for other in run.open.values())
    is_busy = any(not (other.suspended or other.waiting or other.child) for other in calls)
    return not is_busy or await runs.store.has_no_driver(state.id)


def _steps(call: CallState, ending: Decided) -> list[Step]:
    assert ending.outcome and ending.result is not None
    if call.completion or (call.late and call.late.own):
        return []
    if call.outcome == "unknown":
        late = Late(call.id, ending.outcome, ending.result, ending.by, own=True, files=ending.files)
        return [late]
    is_a_job = call.suspended and call.holds[-1].reason == "later"
    may_be_running = not call.suspended and bool(call.started or call.approved or not call.write)
    if call.result is None and (is_a_job or (may_be_running and not call.waiting)):
        return [ending]
    raise UsageError(f"Call {call.id} ({call.name}) has no job whose result it waits for.")
