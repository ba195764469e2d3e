"""`run` and `chat`: asking an agent from the command line."""

import sys
from argparse import Namespace
from contextlib import suppress
from typing import Any

from callsheet.cli.loading import load_agent
from callsheet.cli.saving import save_files
from callsheet.cli.session import CALLER, Session, conclude
from callsheet.cli.terminal import FAILED, note, safe
from callsheet.context import Caller
from callsheet.errors import UsageError
from callsheet.files import File
from callsheet.messages import Image
from callsheet.run import Decisions, Run, answer_in


def run(args: Namespace) -> int:
    has_file = len(args.words) > 1 or not args.sources
    args.file, *words = args.words if has_file else [None, *args.words]
    if len(words) != 1:
        raise UsageError('Give a file and one question, in quotes: callsheet run FILE.py "...".')
    with Session(load_agent(args)) as session:
        text = _read_stdin() if words == ["-"] else str(words[0])
        question: list[str | Image | File] = [text, *map(Image.from_file, args.image)]
        question += map(_attachment, args.attached)
        ended = session.ask(
            question,
            quiet=args.json,
            id=args.id,
            thread=args.thread,
            caller=_caller(args),
            tool_choice=args.tool_choice,
        )
        if sys.stdin and sys.stdin.isatty() and not args.json:
            ended = session.decide(ended)
    save_files(ended.files, args.save)
    return conclude(ended, args)


def chat(args: Namespace) -> int:
    with Session(load_agent(args)) as session:
        if sys.stdin.isatty():
            with suppress(ImportError):
                import readline  # noqa: F401  (gives input() line editing and history)
            note("Ask anything. Ctrl-C stops an answer, and Ctrl-D or `exit` ends the chat.")
        while (question := _next_question()) is not None:
            try:
                last = session.decide(_take_turn(session, question, args), questions=False)
            except KeyboardInterrupt:
                if session.last and session.last.status == "waiting":  # It came at an approval.
                    session.last = session.run(session.agent.cancel(session.last))
                note("\nStopped.")
                continue
            if asked := next((call for call in last.pending if call.held == "ask"), None):
                print(safe(asked.why), flush=True)
            elif conclude(last, args) == FAILED and last.error and last.error.kind == "auth":
                return FAILED
    return 0


def _take_turn(session: Session, message: str, args: Namespace) -> Run[Any]:
    """Answer the last turn's question with the message, or else begin a new turn with it."""
    caller, runner, last = _caller(args), session.agent.runner, session.last
    if args.thread:  # The thread's last turn may be from an earlier `callsheet chat`.
        id = session.run(runner.store.latest(caller.owner, args.thread))
        last = session.run(runner.get(id)) if id else None
    if last and (results := answer_in(message, last.pending)):
        return session.resume(last, Decisions.of(results=results, by=caller.id))
    after = None if args.thread else last
    return session.ask(message, after=after, thread=args.thread, caller=caller)


def _attachment(path: str) -> File:
    file = File.from_file(path)
    if file.is_garbled:  # It is still sent, since a tool may read its bytes.
        note(f"The model can't read all of {file.name}. Save it as UTF-8.")
    return file


def _caller(args: Namespace) -> Caller:
    """The command line's caller. It has every scope, since it could call the functions anyway."""
    return Caller(CALLER, args.scope or ["*"], tenant=args.tenant)


def _read_stdin() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"The question on stdin is not UTF-8 text: {error}") from None


def _next_question() -> str | None:
    while True:
        try:
            question = input("> " if sys.stdin.isatty() else "").strip()
        except EOFError:
            return None
        if question:
            return None if question.lstrip("/") in ("exit", "quit") else question
