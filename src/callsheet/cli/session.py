"""A person at a terminal: the answer goes to stdout as it comes, and calls to stderr."""

import asyncio
import getpass
import sys
from collections.abc import AsyncIterator
from contextlib import redirect_stdout
from typing import Any, Self, TextIO

from callsheet.agent import Agent
from callsheet.calls import Call
from callsheet.cli.terminal import FAILED, WAITING, complain, line, note, print_json, safe
from callsheet.events import EndEvent, Event
from callsheet.journal.memory import Memory
from callsheet.run.view import Run


class Session:
    """An event loop that rests while a person types, and closes the agent at the end."""

    def __init__(self, agent: Agent[Any]) -> None:
        self.agent = agent
        self._loop = asyncio.Runner()
        self.run = self._loop.run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._loop:
            self.run(self.agent.close())

    def show(self, events: AsyncIterator[Event], *, quiet: bool = False) -> Run[Any]:
        typed, out = self.agent.runner.shape is not None, sys.stdout
        with redirect_stdout(sys.stderr):  # What a tool prints is no part of the answer.
            run = self.run(_show(events, out, quiet, typed))
        if typed and not quiet and run.status == "done":  # Only now is it known to be valid.
            print_json(run.as_dict()["answer"])
        return run

    def decide(self, run: Run[Any]) -> Run[Any]:
        """Ask about each waiting call, until the run ends or the input does."""
        while run.status == "waiting":
            call = run.pending[0]
            note(f"{call.name}({call.json})\n{call.why}", "asking")
            note("Run it? [y/N, or a reason to deny] ", "asking", end="")
            if not (typed := sys.stdin.readline()):
                break
            word = typed.strip()
            decision: dict[str, Any] = {"approve": [call.id]}
            if word.lower() not in ("y", "yes", "是"):
                decision = {"deny": {call.id: "" if word.lower() in ("n", "no", "否") else word}}
            run = self.show(self.agent.resume_stream(run, by=login(), **decision))
        return run


def conclude(run: Run[Any], *, as_json: bool = False) -> int:
    """Say how a run ended, and give the exit code."""
    if as_json:
        print_json(run.as_dict())
    if run.error:
        complain(str(run.error))
    elif run.status == "waiting" and not as_json:
        for call in run.pending:
            note(f"Waiting: {call.name}({call.json}) {call.why}", "asking")
        if isinstance(run.journal, Memory):
            note("It did not run. Decide at a terminal, or pass --journal to decide later.")
        else:
            note(f"Decide with: callsheet runs approve|deny FILE.py {run.id}")
    elif run.stopped_by and not as_json:
        note(f"The limit on {run.stopped_by} was reached, so the answer may be incomplete.")
    return {"done": 0, "waiting": WAITING}.get(run.status, FAILED)


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "cli"


async def _show(events: AsyncIterator[Event], out: TextIO, quiet: bool, typed: bool) -> Run[Any]:
    mid_line = False
    async for event in events:
        if event.type == "text" and not (quiet or typed):
            print(safe(event.text), end="", file=out, flush=True)
            mid_line = not event.text.endswith("\n")
        elif mid_line and event.type != "reasoning":
            print(file=out, flush=True)
            mid_line = False
        if isinstance(event, EndEvent):
            run: Run[Any] = event.run
        elif not quiet:
            _report(event, typed)
    return run


def _report(event: Event, typed: bool) -> None:
    if event.type == "call":
        note(f"→ {line(describe(event.call), 300)}")
    elif event.type == "result":
        call = event.call
        outcome = "" if call.outcome == "ok" else f"{call.outcome}: "
        note(f"← {outcome}{line(call.result or '', 300)}", "bad" if outcome else "good")
    elif event.type == "progress":
        note(f"… {line(event.message, 300)}")
    elif event.type == "reset" and not typed:
        note("(That reply is dropped, and the model is asked again.)")


def describe(call: Call) -> str:
    return f"{call.name}({call.raw if call.json == '{}' else call.json})"
