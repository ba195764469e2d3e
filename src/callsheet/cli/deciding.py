"""`runs approve`, `deny`, `answer`, `complete` and `resume`: going on with a journalled run."""

import re
from argparse import Namespace
from typing import Any

from callsheet.agent import Agent
from callsheet.cli.loading import journalled, load_agent
from callsheet.cli.session import Session, conclude, describe, login, read_edit
from callsheet.cli.terminal import line, note, print_json
from callsheet.errors import UsageError
from callsheet.run import Decisions, Run, Words, complete_job, heed_revocation, split_key
from callsheet.server.keys import Keys, keys_file


def approve(args: Namespace) -> int:
    return _go_on(args, "approve")


def deny(args: Namespace) -> int:
    return _go_on(args, "deny")


def answer(args: Namespace) -> int:
    return _go_on(args, "answer")


def complete(args: Namespace) -> int:
    return _go_on(args, "complete")


def resume(args: Namespace) -> int:
    return _go_on(args, "resume")


def _go_on(args: Namespace, verb: str) -> int:
    words = list(args.words)
    if len(words) > 1 and re.search(r"\.py(:\w+)?$", words[0]):
        args.file = words.pop(0)
    id, *calls = words
    has_tools = args.file or args.sources
    key, id = id, split_key(id)[0] if verb == "complete" else id
    if verb == "approve" and args.edit and not has_tools:
        raise UsageError("An edit is checked by its tool: callsheet runs approve FILE.py RUN.")
    if verb == "resume" and (calls or not has_tools):
        raise UsageError("Give the run's tools and its id: callsheet runs resume FILE.py RUN.")
    agent = journalled(load_agent(args, needs_model=False) if has_tools else Agent(), args)
    if args.keys or keys_file().exists():
        keys = Keys(args.keys)
        agent.runner.budget_of = keys.budget_of
        heed_revocation(agent.runner, keys.revoked)
    with Session(agent) as session:
        decisions = Decisions.of()
        if verb == "complete":
            report = {"error": args.error, "by": args.by or login(), "go_on": False}
            run = session.run(complete_job(agent.runner, key, args.result, **report)).run
            has_tools = has_tools and run.status == "running"
        elif verb != "resume":
            decisions = _decisions(args, verb, session.run(agent.runner.get(id)), calls)
        if has_tools:
            if not agent.runner.model:
                _name_the_missing_model(session.run(agent.runner.get(id)))
            return conclude(session.resume(id, decisions, quiet=args.json), args)
        if verb != "complete":
            run = session.run(agent.runner.decide(id, decisions))
    if args.json:
        print_json(run.as_dict())
    elif run.status == "running":
        print(f"Recorded. A server goes on with it, or: callsheet runs resume FILE.py {line(id)}")
    else:
        print(f"Recorded. The run is {run.status}.")
    return 0


def _decisions(args: Namespace, verb: str, run: Run[Any], calls: list[str]) -> Decisions:
    calls, by = calls or _held_calls(run), args.by or login()
    for call in run.every_call:
        if call.id in calls and call.approved is not None:
            verdict = (
                "denied" if not call.approved else "approved" if verb != "answer" else "answered"
            )
            note(f"Call {call.id} was already {verdict}, and that decision stands.")
    if verb == "deny":
        return Decisions.of(deny=dict.fromkeys(calls, args.reason), by=by)
    if verb == "approve" and args.edit is None:
        return Decisions.of(calls, by=by)
    if len(calls) > 1:
        raise UsageError("An edit or an answer is for one call. Name only that one.")
    if verb == "approve":
        return Decisions.of(edit={calls[0]: read_edit(args.edit)}, by=by)
    asked = [call for call in run.every_call if call.id == calls[0] and call.held == "ask"]
    if not asked:
        raise UsageError(f"Call {calls[0]} of run {run.id} asks no question.")
    return Decisions.of(results={asked[0].id: Words(args.text)}, by=by)


def _name_the_missing_model(run: Run[Any]) -> None:
    """Ask for `--model`. The run's own is not picked, since the journal lacks its address."""
    if not run.opened.direct:
        used = "".join(f" It used {name}." for name in list(run.usage_by_model)[-1:])
        raise UsageError(
            f"Run {run.id} needs a model to go on: pass --model or set CALLSHEET_MODEL.{used} "
            "Nothing was changed."
        )


def _held_calls(run: Run[Any]) -> list[str]:
    """The call that is meant when the command names none.

    A run that was held more than once has no such call. Otherwise the same command, given twice,
    would approve a second call that nobody has seen.
    """
    held = [call for call in run.every_call if call.held not in (None, "child")]
    if len(held) == 1 and all(call.id == held[0].id for call in run.pending):
        return [held[0].id]
    waiting = ", ".join(f"{call.id} is {line(describe(call), 100)}" for call in run.pending)
    if not waiting:
        raise UsageError(f"Run {run.id} is {run.status}, and no call in it waits.")
    raise UsageError(f"This run was held more than once, so name the call: {waiting}.")
