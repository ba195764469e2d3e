"""Stores a new run's first step and starts it, or joins the run that already has its id."""

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, cast

from msgspec.structs import replace

from callsheet.context import Caller, Context
from callsheet.errors import IdTaken, KeySpent, UsageError
from callsheet.ids import is_keyed, random_hex
from callsheet.journal.base import LastCall
from callsheet.journal.memory import Memory
from callsheet.messages import NO_TOOLS, Declaration, Message, Reply
from callsheet.run.drive import Drive, calling
from callsheet.run.history.past import NO_PAST, Past
from callsheet.run.intake import take_in_direct
from callsheet.run.log import Log
from callsheet.run.options import check_options, check_same_run, read_choice
from callsheet.run.process.handle import Handle
from callsheet.run.question import Question, read_question
from callsheet.run.state import State
from callsheet.run.view import Run
from callsheet.steps import Ended, Opened, Step

if TYPE_CHECKING:
    from callsheet.run.conversations.matching import Match
    from callsheet.run.runs import Runs


async def start(
    runs: "Runs",
    question: "Question | Match",
    *,
    after: Run[Any] | str | None = None,
    thread: str | None = None,
    id: str | None = None,
    caller: Caller | None = None,
    output: Any = None,
    deps: Any = None,
    tool_choice: str | None = None,
    client_tools: Sequence[Declaration] = (),
    streamed: bool = False,
    events: bool = False,
    resume: bool = True,
    cancelled: bool = False,
    detached: bool = False,
) -> Handle:
    """Open a run, or join the one with that id. On return its first step is stored.

    Messages continue the conversation that they match, and a run that a tool starts is that
    tool's child, unless it is `detached`.
    `streamed` has the model stream, for watchers. `events` also keeps them for the `Handle`.
    Without `resume`, joining a run that failed or was cancelled leaves it so. With `cancelled`, the
    run is stopped before it begins, without waiting for its thread, or is cancelled if it has
    begun.
    """
    check_options(after, thread, id, caller)
    if runs.model is None:
        raise UsageError('There is no model. Give one, as in Agent("deepseek:deepseek-flash").')
    match = None
    if runs.journal:
        from callsheet.run.conversations.matching import match_question

        may_continue = not detached and after is None and thread is None
        match = await match_question(runs.journal, question, runs.name, caller, may_continue)
        system, messages = match.supplied.system, match.supplied.messages
    else:
        system, messages = read_question(cast(Question, question))  # Only a journal gives a match.
    setup = await runs.setup(output, deps, client_tools, streamed or events, caller)
    needs: list[Literal["deps", "output"]] = []
    if deps is not None and deps is not runs.deps:
        needs.append("deps")
    if setup.shape and setup.shape is not runs.shape and not isinstance(output, dict):
        needs.append("output")
    opened = Opened(
        run=id or new_run_id(),
        question=messages,
        declarations=setup.toolbox.declarations(caller),
        limits=runs.limits,
        output=setup.shape.schema if setup.shape else None,
        own_output=setup.shape is not None and setup.shape is runs.shape,
        tool_choice=read_choice(tool_choice, setup.toolbox, caller),
        client_tools=tuple(client_tools),
        needs=tuple(needs),
        streamed=setup.streamed,
        guard=setup.guard_level,
        thread=thread,
        agent=runs.name,
        at=time.time(),
    )
    sign(opened, caller)
    if match:
        match.apply(opened)
        after = await match.last.continued(runs.store) if match.last else after
    since = 0 if events else None
    join = partial(_join, runs, opened, system, messages, output, deps, since, resume)
    if cancelled:
        join = partial(runs.cancel, opened.run)
    if id is not None and await runs.store.read(id):
        return await join()
    stands_alone = detached or id or thread or after
    above = _adopter(runs, opened) if calling.get() and not stands_alone else None
    if runs.keeps_accounts:
        opened.priced = any(model.may_have_price for model in setup.models)
    if not cancelled and (opened.budget is not None or opened.limits.cost is not None):
        from callsheet.run import money

        await money.check(State([opened]), runs.journal, setup.models)
    if not isinstance(instructions := runs.instructions, str):
        context = Context(setup.deps, caller, opened.run, user=opened.user)
        instructions = await runs.instructions_for(context)
    opened.instructions = _joined(instructions, system)
    placement = None
    if thread is not None or after is not None:
        from callsheet.run.conversations.placement import Placement

        placement = Placement(runs, opened, after)
    while True:
        place = await placement.find(waits=not cancelled) if placement else None
        journal, past = place or (runs.journal or Memory(), NO_PAST)
        if id and is_keyed(id) and await runs.store.is_spent(id):
            raise KeySpent(f"Run {id} was deleted, so its request is not carried out again.")
        log = runs.log_of(journal, State([opened]), 0, above)
        if cancelled:
            log.add(Ended("cancelled"))
        if handle := await runs.open(log, past, setup, since):
            return handle
        if await journal.read(opened.run):
            return await join()


def _adopter(runs: "Runs", opened: Opened) -> Drive | None:
    """The drive whose tool is opening this run, if the run becomes its child."""
    from callsheet.run.children.inline import adopt

    host = calling.get()
    if not host or runs.handover_for(opened) or not adopt(*host, opened):
        return None
    tree = host[0].top.state
    if not runs.journal and tree.budget is not None and opened.owner == tree.opened.owner:
        opened.budget = None  # It has no journal to keep a budget in, and the tree keeps this one.
    return host[0]


async def start_calls(
    runs: "Runs",
    reply: Reply,
    *,
    caller: Caller | None = None,
    deps: Any = None,
    events: bool = False,
    after: tuple[str, LastCall] | None = None,
) -> Handle:
    """Open a direct run: check and make the calls of a reply that came from outside.

    `after` names a conversation and its last call. If another has followed, this raises `Stale`.
    """
    # `run_code` is for the agent's own model. Nobody outside is told of it, or may call it.
    parts = replace(runs, model=None, shape=None, code=False, summarize=False)
    setup = await parts.setup(deps=deps, caller=caller)
    opened = Opened(
        run=new_run_id(), question=[], declarations=NO_TOOLS, limits=runs.limits, direct=True
    )
    opened.agent, opened.at = runs.name, time.time()
    sign(opened, caller)
    basis = None
    if after:
        opened.conversation, last = after
        opened.turn, basis = last.turn + 1, last.clock
    log = Log(runs.journal or Memory(), State([opened]), 0, runs.observers)
    log.add(take_in_direct(setup.toolbox, caller, reply))
    handle = await runs.open(log, Past(), setup, 0 if events else None, basis)
    assert handle, "A new id is never taken."
    return handle


def sign(opened: Opened, caller: Caller | None) -> None:
    if caller:
        opened.caller, opened.tenant = caller.owner
        opened.scopes, opened.keyed = tuple(sorted(caller.scopes)), caller.keyed
        opened.budget = caller.budget


def _joined(instructions: str, system: str) -> str:
    return f"{instructions}\n\n{system}" if instructions and system else instructions or system


async def _join(
    runs: "Runs",
    wanted: Opened,
    system: str,
    messages: list[Message],
    output: Any,
    deps: Any,
    since: int | None,
    resume: bool,
) -> Handle:
    from callsheet.run.waits.decisions import going_on, is_final

    log, past = await runs.load(wanted.run)
    opened = log.state.opened
    check_same_run(opened, wanted, system, messages)
    if log.state.status in ("done", "waiting"):  # Only going on needs the run's own deps.
        opened = replace(opened, needs=())
    elif "*" not in wanted.scopes and (lost := set(opened.scopes) - set(wanted.scopes)):
        raise IdTaken(f"Run {wanted.run!r} has the scope {min(lost)!r}, and its caller no more.")
    setup = await runs.setup_for(opened, output, deps, wanted.streamed)

    def steps(state: State) -> list[Step]:
        if not resume:
            return []
        if state.status == "failed" and isinstance(runs.instructions, str):
            today = _joined(runs.instructions, system)
            # New instructions may mend what made the run fail, so it is tried under them.
            if runs.instructions and today != state.instructions:
                return going_on(state, today)
        return [] if is_final(state) else going_on(state)

    return await runs.go_on(log, past, setup, steps, since)


def new_run_id() -> str:
    # Ids begin with the time, so that the journal's index grows at its end.
    return f"{time.time_ns() // 1_000_000:011x}{random_hex(14)}"
