"""Plays a run's recorded replies against today's code, and finds where the two part ways.

No model is called. The checks and approval functions are today's. The tools' results and the
people's decisions are the recorded ones, unless the tools are to run.
"""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from callsheet.agent import Agent
from callsheet.calls import Call, Wait
from callsheet.context import Context
from callsheet.errors import Doubtful, ModelError, ToolError
from callsheet.events import Sink
from callsheet.exports import Recording, export, read_export, replies_of
from callsheet.journal.memory import Memory
from callsheet.journal.memory_book import MemoryBook
from callsheet.jsontext import decode_exact, encode
from callsheet.messages import Reply, Request
from callsheet.models.model import Model
from callsheet.models.own_price import Price
from callsheet.run.call_state import CallState
from callsheet.run.history.past import Past
from callsheet.run.intake import take_in_direct
from callsheet.run.log import Log
from callsheet.run.policies import repeats
from callsheet.run.policies.proposal import Proposal, Refuse
from callsheet.run.process import plans
from callsheet.run.process.handle import Handle
from callsheet.run.setup import Setup
from callsheet.run.state import State
from callsheet.run.view import Run
from callsheet.run.waits.decisions import going_on, is_final
from callsheet.steps import Decided, Ended, Noted, Step
from callsheet.tools.results import Rendered
from callsheet.tools.shape import Parsed
from callsheet.tools.tool import Tool


class Difference(Struct, frozen=True):
    call: str | None  # its id, or None for the run's end
    name: str
    what: Literal["arguments", "check", "approval", "outcome", "result", "end"]
    recorded: str
    now: str

    def __str__(self) -> str:
        where = f"the {self.what} of {self.name} (call {self.call})" if self.call else "the end"
        return (
            f"The first difference is {where}.\n  recorded: {self.recorded}\n  now:      {self.now}"
        )


class Replay(Struct, frozen=True):
    run: Run[Any]  # as today's code made it
    difference: Difference | None


class _Recorded(Model):
    def __init__(self, steps: list[Step], given: int = 0) -> None:
        """`given` is how many of the replies the run has already had."""
        super().__init__("openai-chat:replay", base_url="http://replay.invalid")
        self.price = Price(input=0, output=0)  # Each reply brings the cost that it had.
        self._replies = iter(replies_of(steps)[given:])

    async def complete(self, request: Request, sink: Sink | None = None) -> Reply:
        if reply := next(self._replies, None):
            return reply
        raise ModelError("The recording has no further reply.")


async def replay(
    agent: Agent[Any],
    source: Recording | Run[Any],
    *,
    run_tools: bool = False,
    deps: Any = None,
    output: Any = None,
) -> Replay:
    """Replay a run, an export or its file. Nothing is written to the agent's journal."""
    if isinstance(source, Run):
        source = await export(source.journal, source.id)
    *earlier, steps = read_export(source).runs
    then, runner = State(steps), agent.runner
    ancestors = _as_met(earlier, steps, 0)
    opened = replace(then.opened, limits=runner.limits, agent=runner.name, needs=(), budget=None)
    setup = await agent.replace(model=_Recorded([])).runner.setup_for(opened, output, deps)
    if output is None and "output" not in then.opened.needs and then.opened.output is not None:
        setup = replace(setup, shape=runner.shape or setup.shape)
    # The ledger starts empty, so it knows only the run's own writes.
    policies = list(setup.policies)
    policies.insert(policies.index(repeats.not_a_repeat), partial(_other_turns_writes, then))
    setup = replace(setup, policies=tuple(policies), on_waiting=None)
    setup = _as_recorded(then, run_tools, setup, State([opened]))
    log = Log(Memory(ancestors, MemoryBook()), State([opened]), 0)
    if opened.direct:
        log.add(take_in_direct(setup.toolbox, then.caller, replies_of(steps)[0]))
    await log.commit()
    while True:
        run = await Handle(log, Past.of(opened, ancestors), setup, plans.see_through).wait()
        difference = next(_differences(then, log.state, run_tools), None)
        if difference or not await _decide_again(then, log):
            return Replay(run, difference or _other_end(then, log.state))
        decisions = (old.decision for old, new in _pairs(then, log.state) if new.decision)
        decided = max((decision.at for decision in decisions if decision), default=0)
        for turn, met in zip(ancestors, _as_met(earlier, steps, decided), strict=True):
            turn[:] = met


def _as_recorded(then: State, run_tools: bool, setup: Setup, now: State) -> Setup:
    """The setup of the run, or of one of its children, with the recording in place of the world."""
    opened, state = now.opened, then.nested.get(now.id, then)
    is_recorded = state.id == opened.run
    if is_recorded and opened.within and state.opened.within:  # A script sees the time that it saw.
        opened.within = replace(opened.within, clock=state.opened.within.clock)
    if not run_tools:
        setup = replace(setup, middleware=(), invoke=partial(_recorded_result, then))
    results = (call.result for call in state.calls.values() if call.result and not call.child)
    recalled = any(result.recalled is not None for result in results)
    return replace(
        setup,
        model=setup.model and _Recorded(state.steps if is_recorded else [], now.replies),
        summarizer=None,
        always_recalls=recalled or bool(state.cut or opened.kept < opened.turn),
        adapt=partial(_as_recorded, then, run_tools),
    )


def _pairs(then: State, now: State) -> Iterator[tuple[CallState, CallState]]:
    """Each recorded call, paired with its replay. A child's calls come before their parent's."""
    for call in now.calls.values():
        if call.child:
            yield from _pairs(then, call.child)
        if recorded := then.find(call.id):
            yield recorded, call


def _as_met(earlier: list[list[Step]], steps: list[Step], since: float) -> list[list[Step]]:
    """The earlier turns as they stood when the run next stopped, without what came afterwards."""
    stops = (step.at for step in steps if isinstance(step, Ended) and step.at >= since)
    moment = next(stops, steps[-1].at)
    return [[first, *(step for step in rest if step.at <= moment)] for first, *rest in earlier]


async def _other_turns_writes(then: State, proposal: Proposal) -> Refuse | Wait | None:
    """A policy that takes the recording's word for what the ledger held of other turns."""
    recorded, held = then.find(proposal.call.id), len(proposal.call.holds)
    if recorded is None:  # A script has taken another course.
        return None
    for hold in recorded.holds[held : held + 1]:
        keys = [key for key in hold.waits if key.startswith(repeats.KEY)]
        if keys or hold.reason == "unknown":
            return Wait(hold.reason, hold.why, keys[0] if keys else None)
    result = recorded.result
    if result and result.about and result.about.run != then.id and held == len(recorded.holds):
        return Refuse(result.outcome, result.text, result.about, is_text=result.is_text)
    return None


async def _recorded_result(
    then: State, tool: Tool, parsed: Parsed, context: Context[Any]
) -> object:
    if not (call := then.find(context.key.rpartition(":")[2])):
        raise ToolError("The recording has no such call.")
    if call.suspended:
        hold = call.holds[-1]
        return Wait(hold.reason, hold.why, next(iter(hold.waits), None), schema=hold.schema)
    if (result := call.result) and result.outcome in ("ok", "failed"):
        text = (result.whole or result.text).removeprefix(call.preface)
        if result.outcome == "ok":
            if result.files:
                return [text, *result.files]
            return Rendered(text, result.is_text)
        raise (Doubtful if result.doubted else ToolError)(text)
    # The recorded call was cut off, and this makes a write `unknown` again.
    raise asyncio.CancelledError


async def _decide_again(then: State, log: Log) -> bool:
    """Repeat what people did to keep the recorded run going. False if they did no more."""
    now = log.state
    waiting = [pair for pair in _pairs(then, now) if pair[1].waiting and now.status == "waiting"]
    if decisions := [made for pair in waiting if (made := _decision(*pair))]:
        await log.amend(lambda _: [replace(decision) for decision in decisions])
    elif now.status == "failed" and now.replies < then.replies:
        if not any(isinstance(step, Noted) and step.why == "resumed" for step in then.steps):
            return False
        await log.amend(going_on)
    return log.state.status == "running"


def _decision(recorded: CallState, call: CallState) -> Decided | None:
    """What ended the same kind of wait in the recording. A call's approval is used once."""
    if call.suspended:
        return recorded.decision if recorded.suspended else None
    if recorded.approval is None or len(call.holds) > 1:
        return None
    return replace(recorded.approval, edit=recorded.edit)


def _differences(then: State, now: State, results: bool) -> Iterator[Difference]:
    for recorded, call in _pairs(then, now):
        id, old, new = call.id, recorded.view(), call.view()
        reached = [bool(one.result or one.holds) for one in (recorded, call)]
        if not all(reached):
            continue
        aspects: dict[Any, tuple[str, str]] = {
            "check": (_check(old), _check(new)),
            "approval": (_held(recorded), _held(call)),
            "arguments": (_arguments(recorded), _arguments(call)),
        }
        if old.outcome and new.outcome and (results or old.outcome != new.outcome):
            what = "result" if old.outcome == new.outcome else "outcome"
            aspects[what] = f"{old.outcome}: {old.result}", f"{new.outcome}: {new.result}"
        if (old.outcome == "invalid") == (new.outcome == "invalid"):
            del aspects["check"]  # The wording of an error may change freely.
        for aspect, (before, after) in aspects.items():
            if before != after:
                yield Difference(id, old.name, aspect, before, after)


def _check(call: Call) -> str:
    return f"invalid: {call.result}" if call.outcome == "invalid" else "valid"


def _held(call: CallState) -> str:
    """Why a policy held the call. A wait of the tool's own is part of its result."""
    return next((hold.reason for hold in reversed(call.holds) if hold.began is None), "not held")


def _arguments(call: CallState) -> str:
    return encode(decode_exact(call.edit.before if call.edit else call.json)).decode()


def _other_end(then: State, now: State) -> Difference | None:
    """A run that was cancelled, interrupted or failed by its provider has no end to compare."""
    old, new = (
        f"{state.status} after {state.replies} replies"
        + (f": {state.ended.message}" if state.ended and state.ended.message else "")
        for state in (then, now)
    )
    comparable = then.status in ("done", "waiting") or is_final(then)
    differs = (then.status, then.replies) != (now.status, now.replies)
    return Difference(None, "", "end", old, new) if comparable and differs else None
