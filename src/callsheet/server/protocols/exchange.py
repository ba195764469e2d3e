"""One request from a chat client, whatever its protocol: which run it starts or goes on with.

A protocol is a decoder, which makes an `Inquiry`, and an encoder, which tells the `Exchange`'s run.
Between the two, `begin` does all that does not depend on the wire:

1. Decisions that the request carries are applied to the calls that still wait for them.
2. Results of the client's own tools go on with the run that asked for them.
3. A message that answers a tool's question goes on with the run that asked.
4. Anything else is a new turn of the conversation that the history matches, unless it is a retry.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from callsheet.calls import call_id
from callsheet.errors import RunNotFound
from callsheet.jsontext import Json
from callsheet.messages import Declaration, Message, Prompt
from callsheet.run import (
    Decisions,
    Handle,
    Match,
    Run,
    Runs,
    Supplied,
    answer_in,
    pause_for,
    withdraw_edited,
)
from callsheet.server import retries
from callsheet.server.problems import invalid
from callsheet.server.protocols import background_requests, client_calls, thread_answers
from callsheet.server.protocols.verdicts import Verdict, decisions_of
from callsheet.server.request import Visit
from callsheet.server.rights import lost_scope, owns
from callsheet.server.service import check_tools


@dataclass
class Inquiry:
    """A decoded request. Calls that we made keep the ids of `client_calls.issued_id`."""

    messages: list[Message]
    system: str = ""
    model: str | None = None
    stream: bool = False
    user: str | None = None  # the end user, if the body names one
    chat: str | None = None  # the protocol's own id of the conversation
    after: str | None = None  # a run that the protocol names in place of sending the history
    thread: str | None = None  # a thread that the protocol names, whose last turn is `after`
    asked: Sequence[str] = ()  # the call whose question the client was last shown, with `after`
    named: Sequence[str] = ()  # runs that the history names in ids of the protocol's own
    client_tools: tuple[Declaration, ...] = ()
    tool_choice: str | None = None
    output: Json | None = None
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)  # by issued id, oldest first
    hides_regenerate: bool = False  # whether a Regenerate is sent as a plain repeat of the request
    background: bool = False  # whether the run goes on if the client hangs up

    @cached_property
    def all_named(self) -> list[str]:
        """The runs that the history names, by a call's id, a link or an id of the protocol's."""
        return [*client_calls.named_runs(self.messages), *self.named]


class Exchange(NamedTuple):
    handle: Handle
    model: str  # the name of what answers
    since: int = 0  # how many of the run's steps earlier responses have told


async def begin(visit: Visit, inquiry: Inquiry) -> Exchange:
    """Start or continue the request's run.

    Hanging up cancels the run, unless it is another caller's or is in the background.
    """
    service = visit.service
    is_background = background_requests.is_background(inquiry.system, inquiry.messages)
    # Many clients have a model's name built in, so any other name means the agent.
    is_plain = inquiry.model != service.name and (inquiry.model or "").endswith("-plain")
    name = service.plain_name if is_plain or is_background else service.name
    runner = service.runner_named(name)
    visit.listen()
    if exchange := await _decide(visit, runner, inquiry, name):
        return exchange
    if not inquiry.messages:
        raise invalid("The request has no message, and no decision on a call that waits.")
    supplied = visit.supplied(runner, inquiry.system, inquiry.messages, inquiry.user, inquiry.chat)
    if is_background:
        supplied.conversation = None
        return Exchange(await _start(visit, runner, inquiry, Match.of(supplied)), name)
    is_placed = inquiry.after or inquiry.thread
    match = Match.of(supplied) if is_placed else await runner.match(supplied, inquiry.all_named)
    if exchange := await _answer(visit, runner, inquiry, match, name):
        return exchange
    paused = await client_calls.paused_run(runner, supplied, inquiry.messages)
    if paused and _goes_on_with(visit, runner, inquiry, match, paused):
        results = client_calls.new_results(paused, inquiry.messages)
        decisions = Decisions.of(results=results, by=visit.caller.id)
        since = pause_for(paused, client_calls.last_answered(inquiry.messages))
        return Exchange(await _resume(visit, runner, inquiry, paused, decisions), name, since)
    if paused and not inquiry.after and _is_replaced(paused, match):
        match = await _in_place_of(runner, paused, supplied, inquiry.all_named)
    return Exchange(await _start(visit, runner, inquiry, match), name)


async def _decide(visit: Visit, runner: Runs, inquiry: Inquiry, name: str) -> Exchange | None:
    """Apply the request's verdicts to the run that the client was last asked about.

    Verdicts on older runs change nothing. The response tells that run, even if someone else decided
    first. If a new question follows the verdicts, this gives None, and the question starts a turn.
    """
    asked_about = [ours for id in inquiry.verdicts if (ours := client_calls.read_id(id))]
    if not asked_about:
        return None
    try:
        run = await visit.service.find(visit.caller, asked_about[-1][0])
    except RunNotFound:
        return None
    audience = visit.supplied(runner, "", [], inquiry.user, inquiry.chat)
    if audience.user and owns(visit.caller, run) and not audience.shares_audience(run.opened):
        return None  # The key is shared, and that run is another end user's.
    pending = {client_calls.issued_id(run, call): call for call in run.pending}
    verdicts = {pending[id]: one for id, one in inquiry.verdicts.items() if id in pending}
    last = inquiry.messages[-1] if inquiry.messages else None
    has_moved_on = isinstance(last, Prompt) or inquiry.all_named[-1:] not in ([], [run.id])
    if has_moved_on and not verdicts:
        return None
    results = client_calls.new_results(run, inquiry.messages)
    decisions = decisions_of(visit.caller, run, verdicts, results)
    if not runner.handover:
        await check_tools(runner, run, decisions)
    handle = await _resume(visit, runner, inquiry, run, decisions)
    if not has_moved_on:
        calls = [call_id(ticket) for id, ticket in asked_about if id == run.id]
        return Exchange(handle, name, pause_for(run, calls))
    await visit.stopped(handle)
    return None


async def _answer(
    visit: Visit, runner: Runs, inquiry: Inquiry, match: Match, name: str
) -> Exchange | None:
    """If the last message answers a tool's question and fits its type, go on with that run."""
    message = inquiry.messages[-1]
    # A message with an image or a file is no answer, since an answer could not hold those.
    if not isinstance(message, Prompt) or message != Prompt(message.text):
        return None
    id, shown = _questions_shown(inquiry, match)
    latest = id if inquiry.thread else None  # the last run of the thread that the request names
    if latest and (given := await thread_answers.given_before(visit, runner.store, match, latest)):
        run = await runner.get(given.run)
        handle = await _resume(visit, runner, inquiry, run, Decisions.of())
        return Exchange(handle, name, pause_for(run, [given.call]))
    if not id or not shown or len(match.question) > 1:
        return None
    run = await runner.get(id)
    if not owns(visit.caller, run) or lost_scope(visit.caller, run):
        return None
    if latest and await thread_answers.began_a_turn(visit, runner.store, match, run.state):
        return None
    decided = [call.decision for call in run.state.every_call() if call.id in shown]
    was_said = any(step and step.said == message.text.strip() for step in decided)
    # A matched history leaves no new message if the run already has this answer. Without a
    # history, the same words for the same call are the only sign of a retry.
    is_retry = not match.question if match.last else was_said
    if is_retry and run.status == "cancelled" and not run.state.was_left:
        return None
    results = answer_in(message.text, [call for call in run.pending if call.id in shown])
    if not is_retry and not results:
        return None
    decisions = Decisions.of(results={} if is_retry else results, by=visit.caller.id)
    if latest:
        decisions = replace(decisions, ref=thread_answers.ref_of(visit, match))
    handle = await _resume(visit, runner, inquiry, run, decisions)
    return Exchange(handle, name, pause_for(run, shown[-1:] if is_retry else results))


def _questions_shown(inquiry: Inquiry, match: Match) -> tuple[str | None, Sequence[str]]:
    """The run, and the ids of its calls, that asked a question just before the last message."""
    parts = match.supplied.parts
    if not match.last or len(parts) < 2:
        return inquiry.after, inquiry.asked
    calls = match.last.state.every_call()
    shown = [call.id for call in calls if call.is_question and parts[-2].ends_with(call.why)]
    return match.last.state.id, shown


def notice(visit: Visit, run: Run[Any]) -> str:
    """What a chat shows for the calls that wait. A question comes last, and one at a time."""
    link, lines = visit.link(run.id), []
    for call in run.pending:
        if call.held == "later":
            lines.append(f"`{call.name}` has begun, and will finish later. Follow it at {link}")
        elif call.held not in ("client", "ask"):
            waits = "has not run: it waits for a person"
            lines.append(f"`{call.name}` {waits}. Approve or deny it at {link}")
    return "\n\n".join(lines + [call.why for call in run.pending if call.held == "ask"][:1])


def _goes_on_with(
    visit: Visit, runner: Runs, inquiry: Inquiry, match: Match, run: Run[Any]
) -> bool:
    """Whether the request only adds results of the run's calls to what the run was asked with."""
    if inquiry.after:
        is_same = inquiry.after == run.id and not client_calls.contradicts(run, inquiry.messages)
    else:
        is_same = match.last is not None and match.last.state.id == run.id and not match.question
    if not is_same or not client_calls.ends_with_results(inquiry.messages):
        return False
    if run.status in ("failed", "cancelled") and client_calls.new_results(run, inquiry.messages):
        return False
    choice, settings = inquiry.tool_choice, (inquiry.system, inquiry.client_tools, inquiry.output)
    return (
        choice != "none"
        and choice in (None, "auto", run.opened.tool_choice)
        and not lost_scope(visit.caller, run)
        # A client that names the run seldom sends its tools and instructions again.
        and (inquiry.after is not None or runner.was_asked_with(run, *settings))
    )


def _is_replaced(run: Run[Any], match: Match) -> bool:
    """Whether the new run takes the place of the one that called the client's tools."""
    if match.last is None:
        return True
    if match.last.state.id != run.id:
        return bool(client_calls.named_runs(match.question))
    has_new_results = bool(client_calls.new_results(run, match.supplied.messages))
    is_continue = not client_calls.ends_with_results(match.supplied.messages)
    return has_new_results or not (match.question or is_continue)


async def _in_place_of(
    runner: Runs, run: Run[Any], supplied: Supplied, named: Sequence[str]
) -> Match:
    """Match the history for a new run that replaces `run`, and is shown the calls that it made."""
    match = await runner.match(supplied, named, client_calls.part_of(supplied, run.id))
    match.question = await client_calls.restored(runner, supplied, match.question)
    if run.state.writes and (match.last is None or run.opened.parent is None):
        match.repeat_of.append(run.id)
    match.replaces = run.id if client_calls.outgoing(run) else None
    return match


async def _resume(
    visit: Visit, runner: Runs, inquiry: Inquiry, run: Run[Any], decisions: Decisions
) -> Handle:
    async def go_on() -> Handle:
        is_retry = run.status == "failed" and owns(visit.caller, run)
        if decisions.ids or is_retry:
            return await runner.resume(run.id, decisions, events=inquiry.stream)
        return await runner.join(run.id, events=inquiry.stream)

    return await visit.admit(go_on, tied=owns(visit.caller, run) and not inquiry.background)


async def _start(visit: Visit, runner: Runs, inquiry: Inquiry, match: Match) -> Handle:
    async def start(id: str | None) -> Handle:
        if match.replaces:
            await (await runner.cancel(match.replaces)).wait()  # Its results go to the new run.
        elif not inquiry.after and not (id and await runner.store.named([id])):
            await withdraw_edited(runner, match, inquiry.all_named)
        return await runner.start(
            match,
            id=id,
            after=None if inquiry.thread else inquiry.after,
            thread=inquiry.thread,
            caller=visit.caller,
            output=inquiry.output,
            tool_choice=inquiry.tool_choice,
            client_tools=inquiry.client_tools,
            streamed=inquiry.background,
            events=inquiry.stream,
        )

    # With a chat id or one match, a Regenerate is a sibling, and the ledger knows of its writes.
    is_placed = match.last is not None or match.supplied.conversation is not None
    may_regenerate = inquiry.hides_regenerate and not is_placed
    return await visit.admit(
        lambda: retries.start_or_join(
            visit, runner.store, match, start, thread=inquiry.thread, may_regenerate=may_regenerate
        ),
        tied=not inquiry.background,
    )
