"""The native API: ask, and list, read, watch, decide, cancel and delete runs."""

from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec import UNSET
from msgspec.structs import asdict, replace
from starlette.responses import Response
from starlette.types import ASGIApp

from callsheet import exports
from callsheet.errors import RunNotFound, UsageError
from callsheet.files import File
from callsheet.journal.base import Summary
from callsheet.journal.records import Thread
from callsheet.jsontext import Json
from callsheet.messages import Message, Prompt
from callsheet.run import (
    Decisions,
    Handle,
    Match,
    Run,
    Runs,
    Supplied,
    Words,
    complete_job,
    is_a_child,
    read_question,
    split_key,
)
from callsheet.server import retries
from callsheet.server.private_children import is_private, readable
from callsheet.server.problems import Problem, forbidden, invalid
from callsheet.server.protocols.native import shapes
from callsheet.server.protocols.native.downloads import download
from callsheet.server.protocols.native.events import frames
from callsheet.server.protocols.native.redaction import for_caller, without_opaque
from callsheet.server.protocols.native.shapes import (
    Approve,
    Ask,
    Delivery,
    Deny,
    EventsQuery,
    Resume,
    RunsQuery,
)
from callsheet.server.protocols.native.spending import SpendingQuery, SpendingReport, read_spending
from callsheet.server.request import Handler, Visit, reply
from callsheet.server.rights import Reach, authorized, commands, reach
from callsheet.server.service import can_drive, check_tools
from callsheet.server.sse import EventStream
from callsheet.steps import files_in, with_files

Line = TypeVar("Line", Summary, Thread)


async def ask(visit: Visit) -> ASGIApp:
    """Run the agent on a question."""
    body = await visit.read(Ask)
    runner = visit.service.runner
    supplied = visit.supplied(runner, *_question(body), body.user)

    async def begin() -> Handle:
        match = await _match(runner, body, supplied)
        start = partial(_start, visit, runner, body, match)
        return await retries.start_or_join(visit, runner.store, match, start, thread=body.thread)

    handle = await visit.admit(begin, tied=not body.background)
    return await _deliver(visit, handle, body)


async def name_run(visit: Visit) -> ASGIApp:
    """Give the id of the run that an Idempotency-Key names, whether or not it has begun."""
    return reply(shapes.RunId(_keyed_id(visit)))


async def withdraw(visit: Visit) -> ASGIApp:
    """Cancel the run that an Idempotency-Key names, even if its request is yet to arrive."""
    body, id = await visit.read(Ask), _keyed_id(visit)
    visit.note["run"] = id
    # This skips the pool and the thread, since the request that it cancels may be waiting there.
    runner = visit.service.runner
    supplied = visit.supplied(runner, *_question(body), body.user)
    match = await _match(runner, body, supplied)
    handle = await _start(visit, runner, replace(body, stream=False), match, id, cancelled=True)
    return reply(visit.describe(await visit.stopped(handle)))


async def approve(visit: Visit) -> ASGIApp:
    """Let waiting calls run, and go on."""
    body = await visit.read(Approve)
    return await _go_on(visit, Decisions.of(body.calls, by=visit.caller.id), body)


async def deny(visit: Visit) -> ASGIApp:
    """Refuse waiting calls, and go on."""
    body = await visit.read(Deny)
    reasons = dict.fromkeys(body.calls, body.reason)
    return await _go_on(visit, Decisions.of(deny=reasons, by=visit.caller.id), body)


async def resume(visit: Visit) -> ASGIApp:
    """Decide any calls at once. With no decision, continue a failed or cancelled run."""
    body = await visit.read(Resume, exact=True)
    findings = body.happened, body.not_happened
    results = {id: Words(text) for id, text in (body.said or {}).items()} | (body.results or {})
    decisions = Decisions.of(
        body.approve, body.deny, results, visit.caller.id, *findings, body.edit
    )
    return await _go_on(visit, replace(decisions, ref=body.ref), body)


async def complete_call(visit: Visit) -> ASGIApp:
    """Give the result of a job that a tool started, by the tool's `ctx.key`, and go on."""
    caller, service, key = visit.caller, visit.service, visit.request.path_params["key"]
    if not caller.has("complete"):
        raise forbidden("Giving a job's result", "complete")
    body = await visit.read(shapes.Completion, exact=True)
    if body.error is None and body.result is UNSET:
        raise invalid('Send {"result": ...}, or {"error": "..."} if the job failed.')
    result = None if body.result is UNSET else body.result
    run = await _find_job(visit, key)
    runner = service.runner_named(run.opened.agent)
    # A job reports once, so its result is stored even if only another program can go on with it.
    go_on = await can_drive(runner, run)
    handle = await visit.admit(
        lambda: complete_job(runner, key, result, error=body.error, by=caller.id, go_on=go_on),
        tied=False,
    )
    run = handle.run if body.background else await visit.stopped(handle)
    may_read = reach(caller).covers(run.opened.owner)
    shown = visit.describe(run) if may_read else shapes.Receipt(run.id, run.status)
    return reply(shown, 200 if run.status == "done" else 202)


async def list_runs(visit: Visit) -> ASGIApp:
    """List runs, newest first."""
    query, within = visit.query(RunsQuery), reach(visit.caller)
    if within.caller and query.caller not in (None, within.caller):
        raise forbidden("Listing another caller's runs", "admin")
    if any(within) and query.tenant not in (None, within.tenant):
        return reply(shapes.Runs([], None))  # Another tenant looks like one that has no runs.
    query.caller, query.tenant = within.caller or query.caller, within.tenant or query.tenant
    query.user = visit.end_user(query.user) if query.thread else query.user
    found = await visit.service.runner.store.runs(**asdict(replace(query, limit=query.limit + 1)))
    return reply(shapes.Runs(*_page(found, query.limit)))


async def list_threads(visit: Visit) -> ASGIApp:
    """List the caller's own threads, the one with the newest turn first."""
    query, store = visit.query(shapes.ThreadsQuery), visit.service.runner.store
    owner, user = visit.caller.owner, visit.end_user(query.user)
    found = await store.threads(owner, user=user, before=query.before, limit=query.limit + 1)
    return reply(shapes.Threads(*_page(found, query.limit)))


async def read_run(visit: Visit) -> ASGIApp:
    """Read a run with its steps."""
    run = await _find(visit, or_child=True)
    opened = run.opened
    steps = [with_files(step, File.without_data) for step in readable(visit.caller, run.steps)]
    prompts = [one.text for one in opened.question if isinstance(one, Prompt)]
    about = {
        "question": prompts[-1] if prompts else "",
        "agent": opened.agent,
        "caller": opened.caller,
        "tenant": opened.tenant,
        "thread": opened.thread,
        "parent": opened.parent,
        "opened": opened.at,
        "updated": steps[-1].at,
        "children": [] if run.state.is_nested else _descendants(visit, run, run),
        "steps": [without_opaque(for_caller(visit, step)) for step in steps],
    }
    return reply(visit.describe(run) | about)


async def export_run(visit: Visit) -> ASGIApp:
    """Export a run and the earlier turns that it saw, for `callsheet replay`."""
    run = await _find(visit, "Exporting")
    export = await exports.export(visit.service.runner.store, run.id)
    shown = (readable(visit.caller, steps) for steps in export.runs)
    export.runs = [[for_caller(visit, step) for step in steps] for steps in shown]
    return reply(export)


async def download_file(visit: Visit) -> ASGIApp:
    """Download a file of a run's question or results."""
    run, digest = await _find(visit, or_child=True), visit.request.path_params["digest"]
    steps = reversed(readable(visit.caller, run.steps))
    for file in (file for step in steps for file in files_in(step)):
        if file.digest == digest:
            return download(file)
    raise Problem(404, "not_found", f"The run has no file with the digest {digest!r:.80}.")


async def watch_run(visit: Visit) -> ASGIApp:
    """Stream a run's events until it stops. Leaving cancels nothing."""
    since = visit.query(EventsQuery).since
    if last := visit.request.headers.get("last-event-id"):
        if not last.isdecimal() or len(last) > 18:
            raise invalid("Last-Event-ID must be the `id` of one of this run's events.")
        since = int(last)
    handle = await visit.watch((await _find(visit)).id, since or 0)
    return EventStream(visit, frames(visit, handle, since or 0, again=since is not None))


async def cancel_run(visit: Visit) -> ASGIApp:
    """Start nothing new in a run, and wait until it has stopped."""
    run = await _find(visit, "Cancelling")
    handle = await visit.service.runner.cancel(run.id)
    return reply(visit.describe(await visit.stopped(handle)))


async def delete_run(visit: Visit) -> ASGIApp:
    """Delete a run that is not running."""
    run, store = await _find(visit, "Deleting"), visit.service.runner.store
    spare_unknown = not visit.caller.has("admin")
    if not await store.forget(id=run.id, spare_unknown=spare_unknown):
        if spare_unknown and (await _find(visit)).status != "running":
            raise forbidden("Deleting a run with an unknown call that nobody has checked", "admin")
        raise Problem(409, "running", "The run is running. Cancel it first.", run={"id": run.id})
    return Response(status_code=204)


async def list_tools(visit: Visit) -> ASGIApp:
    """List the tools as the model sees them for this caller, with figures from recent runs."""
    runner, caller = visit.service.runner, visit.caller
    toolbox = await runner.toolbox.for_caller(caller, runner.deps)
    stats = {one.name: one for one in await runner.store.tool_stats(**reach(caller)._asdict())}
    tools = [
        shapes.ToolInfo(
            tool.name,
            tool.description,
            tool.parameters,
            tool.read_only,
            tool.idempotent,
            "sometimes" if callable(tool.approval) else "always" if tool.approval else "never",
            tool.scope,
            stats.get(tool.name),
        )
        for tool in toolbox.visible(caller)
    ]
    return reply(shapes.Tools(tools, toolbox.declarations(caller).tools))


async def me(visit: Visit) -> ASGIApp:
    """Say who the caller is, and what serves it."""
    service, caller = visit.service, visit.caller
    model, rate = service.runner.model, service.rate_of(caller)
    name = model.name if model else None
    limits = service.settings.keepalive_seconds, service.settings.body_bytes
    return reply(
        shapes.Me(
            caller.id, caller.tenant, sorted(caller.scopes), rate, service.name, name, *limits
        )
    )


class Operation(NamedTuple):
    method: str
    path: str
    handler: Handler
    takes: type | None = None  # the body of a POST, or the query of a GET
    gives: type | None = None


RUN = "/api/runs/{id:path}"  # A program may give its runs ids with slashes, so this one comes last.
OPERATIONS = [
    Operation("POST", "/api/agent", ask, Ask, shapes.Run),
    Operation("GET", "/api/agent/id", name_run, None, shapes.RunId),
    Operation("POST", "/api/agent/cancel", withdraw, Ask, shapes.Run),
    Operation("GET", "/api/me", me, None, shapes.Me),
    Operation("GET", "/api/tools", list_tools, None, shapes.Tools),
    Operation("GET", "/api/spending", read_spending, SpendingQuery, SpendingReport),
    Operation("GET", "/api/threads", list_threads, shapes.ThreadsQuery, shapes.Threads),
    Operation("GET", "/api/runs", list_runs, RunsQuery, shapes.Runs),
    Operation(
        "POST", "/api/calls/{key:path}/result", complete_call, shapes.Completion, shapes.Receipt
    ),
    Operation("GET", f"{RUN}/events", watch_run, EventsQuery),
    Operation("GET", f"{RUN}/files/{{digest}}", download_file),
    Operation("GET", f"{RUN}/export", export_run, None, exports.Export),
    Operation("POST", f"{RUN}/approve", approve, Approve, shapes.Run),
    Operation("POST", f"{RUN}/deny", deny, Deny, shapes.Run),
    Operation("POST", f"{RUN}/resume", resume, Resume, shapes.Run),
    Operation("POST", f"{RUN}/cancel", cancel_run, None, shapes.Run),
    Operation("GET", RUN, read_run, None, shapes.RunDetail),
    Operation("DELETE", RUN, delete_run),
]


def _start(
    visit: Visit, runner: Runs, body: Ask, match: Match, id: str | None, cancelled: bool = False
) -> Awaitable[Handle]:
    return runner.start(
        match,
        thread=body.thread,
        id=id,
        caller=visit.caller,
        output=body.schema,
        tool_choice=body.tool_choice,
        streamed=bool(body.background),
        events=bool(body.stream),
        resume=body.resume is not False,
        cancelled=cancelled,
    )


def _question(body: Ask) -> tuple[str, list[Message]]:
    """The question's own instructions and its messages, with the body's files at the end."""
    files = [File.from_base64(one.data, one.media_type, one.name) for one in body.files or ()]
    body.files = None  # Their base64 would stay in memory for as long as the request.
    if isinstance(body.question, str):
        parts: list[str | File] = [body.question, *files]
        return read_question(parts)
    attached: list[Json] = [{"role": "user", "content": files}] if files else []
    return read_question(body.question + attached)


def _descendants(visit: Visit, root: Run[Any], run: Run[Any]) -> list[Json]:
    """The children of a run, and theirs. Only the root lists them, since it has their steps."""
    found: list[Json] = []
    for child in run.children:
        if is_private(visit.caller, root.state, child.id):
            continue
        calls = [call.as_dict() for call in child.calls]
        about = {"id": child.id, "name": child.opened.agent, "within": child.opened.within}
        figures = {"calls": calls, "usage": child.usage, "copy": child.state.is_copy}
        found += [about | {"status": child.status} | figures, *_descendants(visit, root, child)]
    return found


def _page(found: list[Line], limit: int) -> tuple[list[Line], str | None]:
    """A page and the cursor of the next one, from a reading that asked for one line more."""
    return found[:limit], found[limit - 1].cursor if len(found) > limit else None


async def _match(runner: Runs, body: Ask, supplied: Supplied) -> Match:
    """The turn that the request's history continues. A named thread leaves nothing to look for."""
    return Match.of(supplied) if body.thread else await runner.match(supplied)


def _keyed_id(visit: Visit) -> str:
    if id := visit.keyed_id():
        return id
    raise invalid("Send the `Idempotency-Key` header of the request that you mean.")


async def _find(visit: Visit, deed: str = "", *, or_child: bool = False) -> Run[Any]:
    """The run that the path names.

    `deed` names an action other than reading, which only the run's owner or an admin may take.
    """
    run = await visit.service.find(visit.caller, visit.request.path_params["id"])
    visit.note["run"] = run.id
    if run.state.is_nested and not or_child:
        raise is_a_child(run.id)
    if deed and not commands(visit.caller, run):
        raise forbidden(f"{deed} another caller's run", "admin")
    return run


async def _find_job(visit: Visit, key: str) -> Run[Any]:
    """The run of the call with that key. The scope `complete` spans its holder's tenant."""
    with suppress(UsageError):
        id, call = split_key(key)
        run = await visit.service.runner.get(id)
        if run.state.find(call) and Reach(None, visit.caller.tenant).covers(run.opened.owner):
            return run
    raise RunNotFound(f"There is no call {key!r:.100}.")


async def _go_on(visit: Visit, decisions: Decisions, how: Delivery) -> ASGIApp:
    run = await _find(visit, "" if decisions.ids else "Continuing")
    decisions = authorized(visit.caller, run, decisions)
    runner = visit.service.runner_named(run.opened.agent)
    if not runner.handover and not decisions.only_checks:
        await check_tools(runner, run, decisions)
    # The run may be someone else's, so the one who decides never cancels it by leaving.
    handle = await visit.admit(
        lambda: runner.resume(
            run.id, decisions, streamed=bool(how.background), events=bool(how.stream)
        ),
        tied=False,
    )
    if not how.stream and decisions.only_checks:
        return reply(visit.describe(await runner.get(run.id)))
    return await _deliver(visit, handle, how, len(run.steps))


async def _deliver(visit: Visit, handle: Handle, how: Delivery, since: int = 0) -> ASGIApp:
    if how.stream:
        return EventStream(visit, frames(visit, handle, since))
    if how.background and handle.run.status == "running":
        return reply(visit.describe(handle.run), 202)
    run = await visit.outcome(handle)
    return reply(visit.describe(run), 200 if run.status == "done" else 202)
