"""`runs` and `replay`: reading and deciding what a journal holds."""

import re
from argparse import Namespace
from datetime import datetime
from pathlib import Path
from typing import Any

from callsheet import replay as replays
from callsheet.agent import Agent
from callsheet.calls import Call
from callsheet.cli.loading import agent_in, load_agent
from callsheet.cli.session import Session, conclude, describe, login
from callsheet.cli.terminal import FAILED, line, note, print_json, safe
from callsheet.errors import UsageError
from callsheet.journal.home import JOURNAL
from callsheet.messages import Prompt
from callsheet.run.decisions import Decisions
from callsheet.run.view import Run
from callsheet.steps import Decided, Ended, Held, Late, Noted, Opened, Replied, Result, Step


def list_runs(args: Namespace) -> int:
    with _reading(args) as session:
        filters = {name: getattr(args, name) for name in ("unknown", "before", "limit")}
        page = session.run(session.agent.runs(args.status, args.caller, args.thread, **filters))
    if args.json:
        print_json(page)
        return 0
    rows = [("RUN", "STATUS", "STARTED", "CALLER", "CALLS", "QUESTION")] + [
        (
            line(run.id),
            run.status + ("!" if run.unknown else ""),
            _time(run.opened),
            line(run.caller or "-", 20),
            str(run.calls),
            line(run.question, 60),
        )
        for run in page
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if any(run.unknown for run in page):
        note("! marks a run with a write whose outcome is unknown.")
    if len(page) == args.limit:
        note(f"For the next page: --before {page[-1].cursor}")
    return 0


def show(args: Namespace) -> int:
    with _reading(args) as session:
        run = session.run(session.agent.get(args.run))
    if args.json:
        print_json(run.as_dict() | {"steps": run.steps})
        return 0
    about = [run.status, _time(run.steps[0].at), f"{run.usage.total_tokens} tokens"]
    about += [f"caller {run.caller}"] * bool(run.caller) + [f"thread {run.thread}"] * bool(
        run.thread
    )
    print(line(f"Run {run.id}: {', '.join(about)}"))
    steps, calls = run.steps, {call.id: call for call in run.calls}
    for step in steps:
        for label, text in _lines(step, calls):
            indented = safe(text).replace("\n", "\n" + " " * 21)
            print(f"{step.at - steps[0].at:8.2f}s  {label:10}{indented}".rstrip())
    return 0


def export(args: Namespace) -> int:
    with _reading(args) as session:
        print_json(session.run(replays.export(session.agent.runner.store, args.run)))
    return 0


def forget(args: Namespace) -> int:
    try:
        before = None if args.before is None else datetime.fromisoformat(args.before)
    except ValueError:
        raise UsageError(f"--before takes a date like 2027-01-31, not {args.before!r}.") from None
    if not (args.run or args.caller or before):
        raise UsageError("Say what to forget: a run's id, --caller or --before.")
    with _reading(args) as session:
        if args.run and session.run(session.agent.get(args.run)).status == "running":
            raise UsageError(f"Run {args.run} is still running. Let it end, or resume it first.")
        count = session.run(session.agent.forget(args.run, caller=args.caller, before=before))
    if args.json:
        print_json({"forgotten": count})
    else:
        print(f"Forgot {count} run{'s' * (count != 1)}.")
    return 0


def approve(args: Namespace) -> int:
    return _go_on(args, "approve")


def deny(args: Namespace) -> int:
    return _go_on(args, "deny")


def resume(args: Namespace) -> int:
    return _go_on(args, "resume")


def replay(args: Namespace) -> int:
    if len(args.words) > 2:
        raise UsageError("Give a file and one run: callsheet replay FILE.py RUN.")
    args.file, args.run = [None, *args.words][-2:]
    agent = load_agent(args, needs_model=False)
    from_file = Path(args.run).is_file() or args.run.endswith(".json")
    with Session(agent if from_file else _journalled(agent, args)) as session:
        store = session.agent.runner.journal
        source = (
            args.run if from_file or not store else session.run(replays.export(store, args.run))
        )
        outcome = session.run(replays.replay(agent, source, run_tools=args.run_tools))
    if args.json:
        print_json({"difference": outcome.difference, "run": outcome.run.as_dict()})
    else:
        same = "No difference in the calls, their checks or approvals."
        print(safe(str(outcome.difference or same)))
    return FAILED if outcome.difference else 0


def _go_on(args: Namespace, verb: str) -> int:
    words = list(args.words)
    if len(words) > 1 and re.search(r"\.py(:\w+)?$", words[0]):
        args.file = words.pop(0)
    id, *calls = words
    has_tools = args.file or args.sources
    if verb == "resume" and (calls or not has_tools):
        raise UsageError("Give the run's tools and its id: callsheet runs resume FILE.py RUN.")
    agent = _journalled(load_agent(args, needs_model=False) if has_tools else Agent(), args)
    with Session(agent) as session:
        decisions = Decisions.of()
        if verb != "resume":
            calls = calls or _held_calls(session.run(agent.get(id)))
            approved = calls if verb == "approve" else []
            denied = dict.fromkeys(calls, args.reason) if verb == "deny" else {}
            decisions = Decisions.of(approved, denied, by=args.by or login())
        if has_tools:
            if not agent.runner.model:
                _name_the_missing_model(session.run(agent.get(id)))
            return conclude(session.resume(id, decisions, quiet=args.json), args)
        record = session.run(agent.runner.load(id))
        session.run(record.amend(decisions.steps))
    if args.json:
        print_json(Run(record).as_dict())
    elif record.state.status == "running":
        print(f"Recorded. A server goes on with it, or: callsheet runs resume FILE.py {line(id)}")
    else:
        print(f"Recorded. The run is {record.state.status}.")
    return 0


def _name_the_missing_model(run: Run[Any]) -> None:
    """It is not picked for the user, since the journal doesn't hold its server's address."""
    if isinstance(opened := run.steps[0], Opened) and not opened.direct:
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


def _reading(args: Namespace) -> Session:
    return Session(_journalled(agent_in(args.file) if args.file else Agent(), args))


def _journalled(agent: Agent[Any], args: Namespace) -> Agent[Any]:
    """A command that only reads or decides never makes a journal."""
    if agent.runner.journal and not args.journal:
        return agent
    where = args.journal or str(JOURNAL)
    agent = agent.replace(journal=where)
    if "://" not in where and not Path(where).expanduser().exists():
        raise UsageError(f"There is no journal at {where}. Pass --journal, or --file FILE.py.")
    return agent


def _time(moment: float) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M:%S")


def _lines(step: Step, calls: dict[str, Call]) -> list[tuple[str, str]]:
    match step:
        case Opened():
            return [("question", one.text) for one in step.question[-1:] if isinstance(one, Prompt)]
        case Replied(reply):
            lines = [("retried", fault) for fault in reply.retries]
            lines += [("model", reply.text)] if reply.text else []
            for call in reply.calls:
                lines.append(("call", f"{call.id} {describe(calls[call.id])}"))
                lines += [("repaired", ", ".join(call.repairs))] if call.repairs else []
            return lines
        case Held():
            return [("held", f"{step.call} {step.arguments} {step.why}")]
        case Decided():
            verdict = "approved" if step.approved else "denied"
            return [(verdict, f"{step.call} by {step.by or 'nobody named'} {step.reason}")]
        case Result():
            return [(step.outcome, f"{step.call} ({step.seconds:.2f} s) {line(step.text, 500)}")]
        case Late():
            return [("late", f"{step.call} {step.outcome}: {line(step.text, 500)}")]
        case Noted():
            return [(step.why, step.text)]
        case Ended():
            return [*(("retried", fault) for fault in step.retries), (step.status, step.message)]
    return [("started", step.call)]
