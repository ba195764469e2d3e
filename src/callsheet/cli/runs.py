"""`runs list`, `show`, `export` and `forget`: what a journal holds."""

from argparse import Namespace
from datetime import datetime

from callsheet import exports
from callsheet.agent import Agent
from callsheet.calls import Call
from callsheet.cli.loading import journalled
from callsheet.cli.modules import agent_in
from callsheet.cli.session import Session, describe
from callsheet.cli.terminal import dollars, line, note, print_json, safe
from callsheet.errors import UsageError
from callsheet.messages import Prompt
from callsheet.steps import (
    Decided,
    Edit,
    Ended,
    Held,
    Late,
    Nested,
    Noted,
    Opened,
    Replied,
    Result,
    Step,
    Summarized,
    Trimmed,
)


def list_runs(args: Namespace) -> int:
    with _reading(args) as session:
        names = "tenant", "user", "unknown", "before", "limit"
        filters = {name: getattr(args, name) for name in names}
        page = session.run(session.agent.runs(args.status, args.caller, args.thread, **filters))
    if args.json:
        print_json(page)
        return 0
    rows = [("RUN", "STATUS", "STARTED", "CALLER", "CALLS", "QUESTION")] + [
        (
            line(run.id),
            run.status + ("!" if run.unknown else ""),
            _time(run.opened),
            "/".join(line(name, 20) for name in (run.tenant, run.caller or "-") if name),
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
        run = session.run(session.agent.runner.get(args.run))
    if args.json:
        print_json(run.as_dict() | {"steps": run.steps})
        return 0
    about = [run.status, _time(run.opened.at), f"{run.usage.total_tokens} tokens"]
    about += [] if (cost := run.cost) is None else [dollars(cost)]
    named = {"caller": run.caller, "tenant": run.tenant, "thread": run.thread}
    about += [f"{what} {name}" for what, name in named.items() if name]
    print(line(f"Run {run.id}: {', '.join(about)}"))
    steps, calls = run.steps, {call.id: call for call in run.every_call}
    for step in steps:
        for label, text in _lines(step, calls):
            indented = safe(text).replace("\n", "\n" + " " * 24)
            print(f"{step.at - steps[0].at:8.2f}s  {label:12} {indented}".rstrip())
    return 0


def export(args: Namespace) -> int:
    with _reading(args) as session:
        print_json(session.run(exports.export(session.agent.runner.store, args.run)))
    return 0


def forget(args: Namespace) -> int:
    try:
        before = None if args.before is None else datetime.fromisoformat(args.before)
    except ValueError:
        raise UsageError(f"--before takes a date like 2027-01-31, not {args.before!r}.") from None
    if not (args.run or args.caller or args.tenant or before):
        raise UsageError("Say what to forget: a run's id, --caller, --tenant or --before.")
    with _reading(args) as session:
        if args.run and session.run(session.agent.runner.get(args.run)).status == "running":
            raise UsageError(f"Run {args.run} is still running. Let it end, or resume it first.")
        whose = {"caller": args.caller, "tenant": args.tenant}
        count = session.run(session.agent.forget(args.run, **whose, before=before))
    if args.json:
        print_json({"forgotten": count})
    else:
        print(f"Forgot {count} run{'s' * (count != 1)}.")
    return 0


def _reading(args: Namespace) -> Session:
    return Session(journalled(agent_in(args.file) if args.file else Agent(), args))


def _time(moment: float) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M:%S")


def _lines(step: Step, calls: dict[str, Call]) -> list[tuple[str, str]]:
    match step:
        case Nested():
            return [(f"· {label}", text) for label, text in _lines(step.step, calls)]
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
        case Decided(expired=True):
            return [("expired", step.call)]
        case Decided(result=str(result)):
            return [("given", f"{step.call} by {step.by or 'nobody named'} {line(result, 500)}")]
        case Decided(edit=Edit(before, after)):
            return [("edited", f"{step.call} by {step.by or 'nobody named'} {before} → {after}")]
        case Decided():
            verdict = "approved" if step.approved else "denied"
            return [(verdict, f"{step.call} by {step.by or 'nobody named'} {step.reason}")]
        case Result():
            return [(step.outcome, f"{step.call} ({step.seconds:.2f} s) {line(step.text, 500)}")]
        case Late():
            return [("late", f"{step.call} {step.outcome}: {line(step.text, 500)}")]
        case Noted():
            return [(step.why, step.text)]
        case Trimmed():
            counts = f"{step.turns} turns left out, {step.shortened} messages shortened"
            return [("trimmed", f"{counts}, {step.chars:,} characters ({step.why})")]
        case Summarized():
            return [("summary", line(step.text, 500) if step.until == step.tried else "none")]
        case Ended():
            return [*(("retried", fault) for fault in step.retries), (step.status, step.message)]
    return [("started", step.call)]
