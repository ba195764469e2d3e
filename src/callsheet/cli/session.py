"""A person at a terminal: the answer goes to stdout as it comes, and calls to stderr."""

import getpass
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Coroutine, Iterator
from contextlib import redirect_stdout
from typing import Any, Self, TextIO

from callsheet.agent import Agent
from callsheet.background import wait_for
from callsheet.calls import Call
from callsheet.cli.terminal import FAILED, WAITING, complain, dollars, line, note, print_json, safe
from callsheet.errors import UsageError
from callsheet.events import Event
from callsheet.journal.memory import Memory
from callsheet.jsontext import decode_exact, encode
from callsheet.run import Decisions, Handle, Question, Run, Words, failures

RUN_IT = 'Run it? [y/N, a reason to deny, or {"argument": value} to edit] '

CALLER = "cli"  # the owner of the runs that the command line starts


class Session:
    """Shows runs and asks for decisions. Runs go on in the background loop while a person types."""

    def __init__(self, agent: Agent[Any]) -> None:
        self.agent = agent
        self.run = wait_for
        self.last: Run[Any] | None = None  # the latest run, even if Ctrl-C stopped it

    def __enter__(self) -> Self:
        failures.disabled = True  # `conclude` reports a failure, so the log need not.
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        if kind is not KeyboardInterrupt:
            self.run(self.agent.close())

    def ask(self, question: Question, *, quiet: bool = False, **options: Any) -> Run[Any]:
        return self._follow(self.agent.runner.start(question, events=True, **options), quiet)

    def resume(self, run: Run[Any] | str, decisions: Decisions, *, quiet: bool = False) -> Run[Any]:
        return self._follow(self.agent.runner.resume(run, decisions, events=True), quiet)

    def decide(self, run: Run[Any], *, questions: bool = True) -> Run[Any]:
        """Ask about each waiting call, until the run ends, the input does, or only jobs are left.

        Without `questions`, a tool's question is left too, for a chat to show as the reply.
        """
        while call := next((one for one in run.pending if one.held != "later"), None):
            if call.held == "ask" and not questions:
                break
            is_question = call.held == "ask"
            note(call.why if is_question else f"{call.name}({call.json})\n{call.why}", "asking")
            _drop_typed_ahead()
            note("> " if is_question else RUN_IT, "asking", end="")
            if not (typed := sys.stdin.readline()):
                break
            try:
                run = self.resume(run, _typed_decision(typed.strip(), call))
            except UsageError as error:
                complain(str(error))
        return run

    def _follow(self, begin: Coroutine[Any, Any, Handle], quiet: bool) -> Run[Any]:
        typed, out = self.agent.runner.shape is not None, sys.stdout
        with redirect_stdout(sys.stderr):  # What a tool prints is no part of the answer.
            handle = self.run(begin)
            try:
                run = self.last = self.run(_show(handle, out, quiet, typed))
            except KeyboardInterrupt:
                self.last = self.run(_stop(handle))
                raise
        # A typed answer is known to be valid only now.
        if typed and not quiet and run.status == "done":
            print_json(run.as_dict()["answer"])
        if run.caller in (None, CALLER):  # Only the run's own caller counts as given its answer.
            self.run(self.agent.runner.give(run))
        return run


def _typed_decision(word: str, call: Call) -> Decisions:
    if call.held == "ask":
        return Decisions.of(results={call.id: Words(word)}, by=login())
    if word.lower() in ("y", "yes", "是"):
        return Decisions.of(approve=call.id, by=login())
    if word.startswith("{"):
        return Decisions.of(edit={call.id: read_edit(word)}, by=login())
    reason = "" if word.lower() in ("n", "no", "否") else word
    return Decisions.of(deny={call.id: reason}, by=login())


def read_edit(text: str) -> Any:
    try:
        return decode_exact(text)
    except ValueError as error:
        raise UsageError(f'An edit is JSON like {{"cents": 4000}}. This is not: {error}.') from None


def _drop_typed_ahead() -> None:
    """Drop unread input. A `y` typed before a call was shown is no answer about that call."""
    if sys.stdin.isatty() and sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def _stop(handle: Handle) -> Run[Any]:
    await handle.leave()
    if not handle.task.done():
        note("\nA write is under way. Waiting for it to end; Ctrl-C again gives up.", "asking")
    return await handle.wait()


def conclude(run: Run[Any], args: Namespace) -> int:
    """Say how a run ended, and give the exit code."""
    if as_json := getattr(args, "json", False):
        print_json(run.as_dict())
    if run.error:
        complain(str(run.error))
    elif run.status == "waiting" and not as_json:
        for call in run.pending:
            note(f"Waiting: {call.name}({call.json}) {call.why}", "asking")
        note(_way_on(run, run.pending[0], args))
    elif run.stopped_by and not as_json:
        note(f"The limit on {run.stopped_by} was reached, so the answer may be incomplete.")
    if not as_json and (cost := run.cost):
        note(f"Cost: {dollars(cost)}")
    return {"done": 0, "waiting": WAITING}.get(run.status, FAILED)


def _way_on(run: Run[Any], call: Call, args: Namespace) -> str:
    """What a person can do about a call that waits."""
    if isinstance(run.journal, Memory):
        if call.held == "later":
            return "Its job has begun, but its result can be given only with a --journal."
        return "It did not run. Decide at a terminal, or pass --journal to decide later."
    if call.held == "later":
        words = shlex.join([f"{run.id}:{call.id}", *_same_setup(args)])
        return f"To give its result: callsheet runs complete {words} --result TEXT"
    words = shlex.join([run.id, call.id, *_same_setup(args)])
    if call.held == "ask":
        return f"To answer: callsheet runs answer {words} --text ANSWER"
    return f"To let it run (or say deny): callsheet runs approve {words}"


def _same_setup(args: Namespace) -> Iterator[str]:
    """The flags that a later command needs too. One that may hold a secret is left to fill in."""
    names = ["file", "model", "base_url", "calling", "reasoning", "price", "output", "journal"]
    names += ["code", "guard"]
    flags = [(f"--{name.replace('_', '-')}", getattr(args, name)) for name in names]
    for flag, value in (*flags, *args.sources):
        if value is True:
            yield flag
        elif value:
            yield from (flag, "..." if _may_hold_a_key(flag, value) else value)


def _may_hold_a_key(flag: str, value: str) -> bool:
    if flag == "--header" or re.search("://.*[@?]", value):
        return True
    if flag != "--mcp":
        return False
    from callsheet.tools.mcp.config import single
    from callsheet.tools.remote.credentials import secrets_in

    server = single(value)
    return bool(server and secrets_in({}, server.settings()))


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "cli"


async def _show(handle: Handle, out: TextIO, quiet: bool, typed: bool) -> Run[Any]:
    mid_line = False
    async for event in handle:
        if event.type == "text" and not (quiet or typed):
            print(safe(event.text), end="", file=out, flush=True)
            mid_line = not event.text.endswith("\n")
        elif mid_line and event.type != "reasoning":
            print(file=out, flush=True)
            mid_line = False
        if not quiet:
            _report(event, typed)
    return await handle.wait()


def _report(event: Event, typed: bool) -> None:
    if event.type == "child" and event.event.type != "reset":
        _report(event.event, typed)
    elif event.type == "call":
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
    shown = call.raw if call.json == "{}" else call.json
    if "\\u" in call.json:  # Some providers send Chinese as escapes, which nobody can read.
        shown = encode(call.arguments).decode()
    return f"{call.name}({shown})"
