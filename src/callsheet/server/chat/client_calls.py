"""Calls of the client's own tools, which go out as `tool_calls` and come back as results.

Their ids name the run, so the results continue it, with all that our own tools did in it. If the
client changes more than that, a new run starts, and our calls are put back into its history. So
are those of a run that the history links to, as the model must learn what a person decided.
"""

import re
from contextlib import suppress
from typing import Any

from callsheet.calls import Call
from callsheet.context import Caller
from callsheet.errors import RunNotFound, UsageError
from callsheet.jsontext import Json
from callsheet.messages import Message, Reply, ToolResult
from callsheet.models.protocols.chat_history import read_messages
from callsheet.run import NOT_RUN, UNDER_WAY, WAITING, Decisions, Run, Runs, same_question, shape_of
from callsheet.server.chat.request import ChatRequest
from callsheet.server.rights import lost_scope
from callsheet.tools.results import render

ID = re.compile(r"call_([0-9a-z]{25})_([0-9a-z]{9})")  # 40 characters, the most that OpenAI takes
LINK = re.compile(r"/#/runs/([0-9a-z]{25})\b")
RUNS = 20  # the latest in a history whose calls are restored


def outgoing(run: Run[Any]) -> list[Json]:
    """The calls that the client must make now."""
    pending = run.pending
    if any(call.held != "client" for call in pending):
        return []
    return [_tool_call(f"call_{run.id}_{call.id}", call) for call in pending]


async def last_run(runner: Runs, caller: str, messages: list[Json]) -> Run[Any] | None:
    """The run that the history mentions last, if it is the caller's."""
    id = next(filter(None, map(_mentioned, reversed(messages))), None)
    return await _own(runner, caller, id) if id else None


async def continuation(
    runner: Runs, caller: Caller, run: Run[Any], request: ChatRequest
) -> Decisions | None:
    """What continues the run, if the request is its own with only its calls and results added."""
    opened, messages = run.opened, request.messages
    shape = runner.shape if request.output is None else shape_of(request.output)
    wanted = runner.name, request.client_tools, shape.schema if shape else None
    if wanted != (opened.agent, opened.client_tools, opened.output) or lost_scope(caller, run):
        return None
    if request.choice == "none" or request.choice not in (None, "auto", opened.tool_choice):
        return None
    system, _ = read_messages(messages)  # Any error then names a message by its real place.
    first = list(map(_mentioned, messages)).index(run.id)
    results = _results(run, read_messages(messages[first:])[1])
    if results is None or (results and run.status in ("failed", "cancelled")):
        return None
    if not opened.instructions.endswith(system):
        return None
    before = await restored(runner, caller.id, messages[:first])
    with suppress(UsageError):  # Nothing is left of the question.
        if same_question(read_messages(before)[1], opened.question):
            return Decisions.of(results=results, by=caller.id)
    return None


async def restored(runner: Runs, caller: str, messages: list[Json]) -> list[Json]:
    """The history with the calls that we made, which the client never saw."""
    last = {id: place for place, message in enumerate(messages) if (id := _mentioned(message))}
    ids = {last[id]: id for id in sorted(last, key=last.__getitem__)[-RUNS:]}
    whole: list[Json] = []
    for place, message in enumerate(messages):
        run = await _own(runner, caller, ids[place]) if place in ids else None
        calls = run.calls if run else []
        ours = [call for call in calls if (call.began or call.held) and call.held != "client"]
        made = {"role": "assistant", "tool_calls": [_tool_call(call.id, call) for call in ours]}
        if not ours:
            whole.append(message)
        elif message.get("tool_calls"):
            whole += [made, *map(_result, ours), message]
        else:
            whole += [message | made, *map(_result, ours)]
    return whole


def _mentioned(message: Json) -> str | None:
    match message:
        case {"role": "assistant", "tool_calls": [{"id": str(id)}, *_]} if ours := ID.match(id):
            return ours[1]
        case {"role": "assistant", "content": str(text) | [*_, {"text": str(text)}]}:
            return next(reversed(LINK.findall(text)), None)
    return None


async def _own(runner: Runs, caller: str, id: str) -> Run[Any] | None:
    with suppress(RunNotFound):
        if (run := await runner.get(id)).caller == caller:
            return run
    return None


def _results(run: Run[Any], added: list[Message]) -> dict[str, str] | None:
    """The results that are new. None if a message is no call of the run's, or changes a result."""
    calls = {f"call_{run.id}_{call.id}": call for call in run.calls if call.held == "client"}
    results = {}
    for message in added:
        if isinstance(message, Reply) and message.calls:
            continue
        if not isinstance(message, ToolResult) or message.images or message.wire_id not in calls:
            return None
        call = calls[message.wire_id]
        if call.waiting:
            results[call.id] = message.text
        elif call.result not in (None, render(message.text, run.opened.limits.result_chars)[0]):
            return None
    return results


def _result(call: Call) -> Json:
    text = call.result
    if text is None:
        text = UNDER_WAY if call.write else WAITING if call.waiting else NOT_RUN
    return {"role": "tool", "tool_call_id": call.id, "content": call.late or text}


def _tool_call(id: str, call: Call) -> Json:
    return {"id": id, "type": "function", "function": {"name": call.name, "arguments": call.json}}
