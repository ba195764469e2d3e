"""Plays a script as a child run's model: each batch of its calls becomes one reply.

No snapshot is stored. To go on after a wait or a crash, the script is run again from the top, and
the journal answers the calls that it has already made.
"""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from callsheet.digests import digest_of
from callsheet.errors import ToolError
from callsheet.messages import Reply, ToolCall
from callsheet.run.call_state import CallState
from callsheet.run.children.child import quoted_in
from callsheet.run.dispatch import recover
from callsheet.run.drive import Drive
from callsheet.run.intake import take_in_scripted
from callsheet.run.scripts.sandbox import AWAIT, Asked, Failed, Finished, Progress, Sandbox
from callsheet.run.scripts.signatures import Function
from callsheet.steps import SCRIPT, Ended, Nested, Replied
from callsheet.tools.results import MAX_RESULT_CHARS

DIVERGED = (
    "The script was run again to go on with it, and asked for other calls than before. "
    "It was stopped there, and nothing more ran."
)
# Models put code in a Markdown fence out of habit. Its first newline stays, to keep line numbers.
FENCED = re.compile(r"```\w*\r?(\n.*)```", re.DOTALL)
PRINTED_BEFORE_ERROR = 2000  # characters
# Monty's workers share our process group, so a terminal's Ctrl-C kills them while the run drains.
RESTARTS = 2


class Player:
    def __init__(self, drive: Drive, functions: Mapping[str, Function]) -> None:
        opened = drive.state.opened
        assert opened.within
        code, clock = opened.question[0].text, opened.within.clock or opened.at
        if fenced := FENCED.fullmatch(code.strip()):
            code = fenced[1]
        seconds = drive.limits.tool_seconds
        self._new_sandbox = partial(Sandbox, code, functions, seconds, clock, opened.run)
        self.sandbox = self._new_sandbox()
        self._last: list[str] = []  # the ids of the last batch
        self._is_behind = True  # whether the sandbox has yet to be brought to the last batch
        self._restarts = 0

    async def catch_up(self, drive: Drive) -> None:
        """Bring the script to its last stored batch, before any open call of that batch runs."""
        recover(drive)
        while self._is_behind:
            self._is_behind = False
            await self._replay(drive)

    async def _replay(self, drive: Drive) -> None:
        replies = [step.reply for step in drive.state.steps if isinstance(step, Replied)]
        for reply in (reply for reply in replies if reply.calls):
            if (progress := await self._go_on(drive)) is None:
                return
            stored = [(call.wire_name, call.raw) for call in reply.calls]
            if not isinstance(progress, list) or list(map(_as_sent, progress)) != stored:
                cause = f"\n{progress.message}" if isinstance(progress, Failed) else ""
                _add_output(drive, Ended("failed", "output", DIVERGED + cause))
                return
            self._last = [call.id for call in reply.calls]

    async def play(self, drive: Drive, move: object) -> None:
        """Add the script's next reply, or its failure. No limit on rounds applies to a script."""
        began = time.monotonic()
        match await self._go_on(drive):
            case list(batch):
                made = enumerate(batch, len(drive.log.state.calls))
                calls = [ToolCall("", *_as_sent(one), id=_id(drive, n)) for n, one in made]
                self._last, reply = [call.id for call in calls], Reply(calls=calls, model=SCRIPT)
                drive.log.add(take_in_scripted(drive, reply, time.monotonic() - began))
            case Finished() as finished:
                reply = Reply(self._report(finished), model=SCRIPT)
                _add_output(drive, take_in_scripted(drive, reply, time.monotonic() - began))
            case Failed(message):
                printed = self.sandbox.printed[-PRINTED_BEFORE_ERROR:].rstrip()
                message += f"\nIt had printed:\n{printed}" if printed else ""
                _add_output(drive, Ended("failed", "output", message))
            case None if self._is_behind:
                await self.catch_up(drive)

    async def _go_on(self, drive: Drive) -> Progress | None:
        """None if the run is halted, or if the script must begin again in a new sandbox."""
        calls = drive.log.state.calls
        results = [_value_of(calls[id]) for id in self._last]
        progress = await drive.unless_halted(self.sandbox.go_on, results)
        if isinstance(progress, Failed) and progress.has_crashed and self._restarts < RESTARTS:
            self.sandbox.close()
            self.sandbox, self._last, self._is_behind = self._new_sandbox(), [], True
            self._restarts += 1
            return None
        return progress

    def _report(self, finished: Finished) -> str:
        value, printed = finished.value, self.sandbox.printed.rstrip()
        lines = [f"{value}\n[It printed:]\n{printed}" if value and printed else value or printed]
        if names := ", ".join(dict.fromkeys(finished.unawaited)):
            lines.insert(0, f"[These calls were never awaited, and did not run: {names}. {AWAIT}]")
        elif not lines[0]:
            lines = ["[The script ended with no value and printed nothing. Print what you need.]"]
        if names := ", ".join(finished.unmade):
            lines.insert(0, f"[The script ended without making any call of: {names}.]")
        return "\n".join(lines).rstrip()


def _add_output(drive: Drive, step: Replied | Ended) -> None:
    step.run = drive.state.id
    drive.log.add(Nested(step, quotes=quoted_in(drive.log)))


def _as_sent(asked: Asked) -> tuple[str, str]:
    return asked.function.declaration.name, asked.arguments


def _id(drive: Drive, number: int) -> str:
    """The id of a script's nth call. It never varies, so that a replay finds the recorded call."""
    return digest_of(drive.id, str(number))[:12]


def _value_of(call: CallState) -> object:
    """A call's result as a JSON value, or the error that the script gets in its place."""
    result = call.result
    assert result, "A script goes on only when all of its calls have ended."
    text = (result.whole or result.text).removeprefix(call.preface)
    is_repeat = result.outcome == "skipped" and result.about and result.about.run
    if result.outcome != "ok" and not is_repeat:
        return ToolError(_sendable(text))
    if len(text) >= MAX_RESULT_CHARS:
        return ToolError(
            f"{call.name} ran, but its result is over {MAX_RESULT_CHARS:,} characters."
        )
    if not result.is_text:
        with suppress(ValueError, RecursionError):
            if "\\u" in text:  # An escape may stand for a lone surrogate.
                text = json.dumps(json.loads(text), ensure_ascii=False)
            return json.loads(_sendable(text))
    return _sendable(text)


def _sendable(text: str) -> str:
    """The text with `?` for each lone surrogate, since the sandbox takes only UTF-8."""
    return text if text.isascii() else text.encode(errors="replace").decode()
