"""Calls of the client's own tools, which go out as `tool_calls` and come back as results.

Their ids name the run, so the results continue it, with all that our own tools did in it. If the
client changes more than that, a new run starts, and our calls are put back into its history. So
are those of a run that the history links to, as the model must learn what a person decided.
"""

import re
from contextlib import suppress
from typing import Any

from callsheet.calls import Call
from callsheet.errors import RunNotFound
from callsheet.jsontext import Json
from callsheet.messages import Reply, ToolResult
from callsheet.models.chat_history import read_messages
from callsheet.run.decisions import Decisions
from callsheet.run.output import shape_of
from callsheet.run.runner import Runner
from callsheet.run.state import NOT_RUN, UNDER_WAY, WAITING
from callsheet.run.view import Run
from callsheet.server.chat.request import ChatRequest
from callsheet.server.service import opening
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


async def earlier_runs(runner: Runner, caller: str, messages: list[Json]) -> dict[int, Run[Any]]:
    """The caller's runs that the history mentions, by the place of the last mention, in order."""
    places: dict[str, int] = {}
    for place, message in enumerate(messages):
        match message:
            case {"role": "assistant", "tool_calls": [{"id": str(id)}, *_]} if ours := ID.match(id):
                places[ours[1]] = place
            case {"role": "assistant", "content": str(text) | [{"text": str(text)}]}:
                places |= dict.fromkeys(LINK.findall(text)[-1:], place)
    runs = {}
    for id in sorted(places, key=places.__getitem__)[-RUNS:]:
        with suppress(RunNotFound):
            if (run := await runner.get(id)).caller == caller:
                runs[places[id]] = run
    return runs


def continuation(runner: Runner, run: Run[Any], request: ChatRequest) -> Decisions | None:
    """What continues the run, if the request only adds the results of its calls."""
    opened = opening(run)
    shape = runner.shape if request.output is None else shape_of(request.output)
    wanted = runner.name, request.client_tools, shape.schema if shape else None
    if wanted != (opened.agent, opened.client_tools, opened.output) or request.choice == "none":
        return None
    calls = {f"call_{run.id}_{call.id}": call for call in run.calls if call.held == "client"}
    results = {}
    for message in reversed(read_messages(request.messages)[1]):
        if isinstance(message, Reply):
            break
        if not isinstance(message, ToolResult) or message.images or message.wire_id not in calls:
            return None
        call = calls[message.wire_id]
        if call.waiting:
            results[call.id] = message.text
        elif call.result not in (None, render(message.text, opened.limits.result_chars)[0]):
            return None
    if not isinstance(message, Reply) or not message.calls:
        return None
    if results and run.status in ("failed", "cancelled"):
        return None
    return Decisions.of(results=results, by=run.caller)


def restored(messages: list[Json], runs: dict[int, Run[Any]]) -> list[Json]:
    """The history with the calls that we made, which the client never saw."""
    whole: list[Json] = []
    for place, message in enumerate(messages):
        calls = runs[place].calls if place in runs else []
        ours = [call for call in calls if (call.began or call.held) and call.held != "client"]
        made = {"role": "assistant", "tool_calls": [_tool_call(call.id, call) for call in ours]}
        if not ours:
            whole.append(message)
        elif message.get("tool_calls"):
            whole += [made, *map(_result, ours), message]
        else:
            whole += [message | made, *map(_result, ours)]
    return whole


def _result(call: Call) -> Json:
    text = call.result
    if text is None:
        text = UNDER_WAY if call.write else WAITING if call.waiting else NOT_RUN
    return {"role": "tool", "tool_call_id": call.id, "content": call.late or text}


def _tool_call(id: str, call: Call) -> Json:
    return {"id": id, "type": "function", "function": {"name": call.name, "arguments": call.json}}
