"""`runs approve`, `deny` and `resume`: going on with a run that a journal holds."""

import re
from argparse import Namespace
from typing import Any

from callsheet.agent import Agent
from callsheet.cli.loading import journalled, load_agent
from callsheet.cli.session import Session, conclude, describe, login
from callsheet.cli.terminal import line, note, print_json
from callsheet.errors import UsageError
from callsheet.run import Decisions, Run
from callsheet.server.keys import Keys, keys_file


def approve(args: Namespace) -> int:
    return _go_on(args, "approve")


def deny(args: Namespace) -> int:
    return _go_on(args, "deny")


def resume(args: Namespace) -> int:
    return _go_on(args, "resume")


def _go_on(args: Namespace, verb: str) -> int:
    words = list(args.words)
    if len(words) > 1 and re.search(r"\.py(:\w+)?$", words[0]):
        args.file = words.pop(0)
    id, *calls = words
    has_tools = args.file or args.sources
    if verb == "resume" and (calls or not has_tools):
        raise UsageError("Give the run's tools and its id: callsheet runs resume FILE.py RUN.")
    agent = journalled(load_agent(args, needs_model=False) if has_tools else Agent(), args)
    if args.keys or keys_file().exists():
        agent.runner.revoked = Keys(args.keys).revoked
    with Session(agent) as session:
        decisions = Decisions.of()
        if verb != "resume":
            run = session.run(agent.runner.get(id))
            calls = calls or _held_calls(run)
            for call in run.calls:
                if call.id in calls and call.approved is not None:
                    verdict = "approved" if call.approved else "denied"
                    note(f"Call {call.id} was already {verdict}, and that decision stands.")
            approved = calls if verb == "approve" else []
            denied = dict.fromkeys(calls, args.reason) if verb == "deny" else {}
            decisions = Decisions.of(approved, denied, by=args.by or login())
        if has_tools:
            if not agent.runner.model:
                _name_the_missing_model(session.run(agent.runner.get(id)))
            return conclude(session.resume(id, decisions, quiet=args.json), args)
        run = session.run(agent.runner.decide(id, decisions))
    if args.json:
        print_json(run.as_dict())
    elif run.status == "running":
        print(f"Recorded. A server goes on with it, or: callsheet runs resume FILE.py {line(id)}")
    else:
        print(f"Recorded. The run is {run.status}.")
    return 0


def _name_the_missing_model(run: Run[Any]) -> None:
    """It is not picked for the user, since the journal doesn't hold its server's address."""
    if not run.opened.direct:
        used = "".join(f" It used {name}." for name in list(run.usage_by_model)[-1:])
        raise UsageError(
            f"Run {run.id} needs a model to go on: pass --model or set CALLSHEET_MODEL.{used} "
            "Nothing was changed."
        )


def _held_calls(run: Run[Any]) -> list[str]:
    """The one call that is meant when none is named. It is never one that came after a decision,
    since the same command, given twice, would then approve a call that nobody has seen."""
    held = [call for call in run.calls if call.held]
    if len(held) == 1 and all(call.id == held[0].id for call in run.pending):
        return [held[0].id]
    waiting = ", ".join(f"{call.id} is {line(describe(call), 100)}" for call in run.pending)
    if not waiting:
        raise UsageError(f"Run {run.id} is {run.status}, and no call in it waits.")
    raise UsageError(f"This run was held more than once, so name the call: {waiting}.")
