"""Runs one checked call through the middleware, and says truthfully what came of it.

For a write, only `ToolError` means that nothing happened. After any other trouble it is `unknown`.
"""

import asyncio
import time
from collections.abc import Awaitable
from functools import cached_property, partial
from typing import Any

from callsheet.calls import Outcome, Wait
from callsheet.context import Context
from callsheet.errors import CallsheetError, Doubtful, ToolError
from callsheet.run import spans
from callsheet.run.call_state import UNKNOWN
from callsheet.run.drive import calling, logger
from callsheet.run.guard.exposure import mark
from callsheet.run.log import Log
from callsheet.run.policies.proposal import Proposal
from callsheet.run.setup import invoke
from callsheet.run.state import State
from callsheet.run.tasks import spawn
from callsheet.steps import Held, Late, Result
from callsheet.tools.results import Structured, files_of, is_text, render_whole

LATE_SECONDS = 3600  # How long a write that timed out may still report.

_UNUSED: Context[Any] = Context(None)  # for a tool that has no parameter for it


class Attempt:
    """One running call. Its task starts at once, and rings the clock's bell when `step` is set."""

    def __init__(self, proposal: Proposal) -> None:
        drive, tool = proposal.drive, proposal.tool
        self.step: Result | Held | None = None  # It is `Held` if the tool asked to wait.
        self._own: Result | Held | None = None  # the tool's own ending, even after a timeout
        self._effect: Outcome | None = None  # what a write's function did, once it has begun
        self._doubted = self._stays_open = False
        self._value: object = None
        self._wait: Wait | None = None
        self._proposal, self._drive, self._tool = proposal, drive, tool
        self._call = drive.log.state.calls[proposal.call.id]
        now = time.monotonic()
        self._began, self._seconds = time.time(), self._timeout()
        work = spans.around_tool(self._run, drive.log.state, self._call, tool)
        # The alarm comes first, since an eager task may end, and clear it, as it is made.
        drive.clock.alarms.set(self._expire, now + self._seconds)
        self._task = drive.clock.loop.create_task(work)

    @cached_property
    def _context(self) -> Context[Any]:
        return self._drive.context(self._call.id, self._began + self._seconds)

    def abandon(self) -> None:
        self._drive.clock.alarms.clear(self._expire)
        self._task.cancel()

    async def outlast(self) -> None:
        """Wait for whatever must still be recorded once the attempt is abandoned."""

    def take(self) -> Result | Held | None:
        """The step to record, once `step` is set. With none, the call stays open."""
        return None if self._stays_open else self.step

    def _timeout(self) -> float:
        return min(self._tool.timeout or self._drive.limits.tool_seconds, self._drive.seconds_left)

    def expect_late(self, stored: bool) -> None:
        """If a write timed out or its result was not stored, record its outcome when it ends."""
        if not stored or self._own is not self.step:
            spawn(self._report_late())

    async def _run(self) -> Result | Held:
        """Run the tool, and give the call's step. If the timeout came first, its step counts."""
        name, limit = self._call.name, self._drive.limits.result_chars
        calling.set((self._drive, self._call.id))
        try:
            value = self._value = await self._proceed(0)
            result = self._ending("ok", *render_whole(value, limit))
            result.files = () if type(value) is str else files_of(value)
            result.is_text = is_text(value, bool(self._tool.address))
        except ToolError as error:
            result = self._ending("failed", *render_whole(str(error) or f"{name} failed.", limit))
        except BaseException as error:  # A tool's SystemExit or CancelledError ends it alone.
            if isinstance(error, KeyboardInterrupt | GeneratorExit):
                raise
            if not isinstance(error, asyncio.CancelledError):
                run = self._context.run_id
                logger.error("Tool %r raised, in run %r.", name, run, exc_info=True)
            result = self._ending("failed", f"{name} raised {type(error).__name__}.")
        # A tool that asked to wait does so, whatever its middleware made of that.
        self._own = self._proposal.suspended(self._wait, self._began) if self._wait else result
        return self._settle(self._own)

    def _proceed(self, depth: int) -> Awaitable[Any]:
        """Call the middleware at this depth, or after the last one the tool itself."""
        if depth < len(self._drive.setup.middleware):
            return self._call_middleware(depth)
        return self._invoke() if self._tool.read_only or self._tool.child else self._write()

    async def _call_middleware(self, depth: int) -> Any:
        middleware = self._drive.setup.middleware[depth]
        return await middleware(self._call.view(), self._context, partial(self._proceed, depth + 1))

    async def _write(self) -> object:
        if self._effect or self.step:
            raise RuntimeError(f"{self._call.name} is a write, so proceed() works only once.")
        self._effect = "unknown"
        try:
            value = await self._invoke()
        except ToolError as error:
            self._effect, self._doubted = "failed", isinstance(error, Doubtful)
            raise
        self._effect = "ok"
        return value

    async def _invoke(self) -> object:
        tool, parsed, invoking = self._tool, self._proposal.parsed, self._drive.setup.invoke
        if invoking is invoke and not tool.takes_context:
            value = await tool.invoke(parsed, _UNUSED)
        else:
            value = await invoking(tool, parsed, self._context)
        if isinstance(value, Wait):
            self._wait, value = value, None
        elif type(value) is Structured and self._drive.log.state.opened.is_script:
            value = value.as_data()
        return value

    def _ending(
        self, outcome: Outcome, text: str, whole: str = "", images: tuple[Any, ...] = ()
    ) -> Result:
        """The call's result. What a write really did outranks what its middleware made of it."""
        if self._effect == "unknown":
            outcome, text, whole = "unknown", f"{text} {UNKNOWN}", ""
        elif self._effect == "ok" and outcome != "ok":
            outcome, text = "ok", f"The call took effect, but its result was withheld: {text}"
            whole = ""
        call, seconds = self._call, time.time() - self._began
        if call.edit:
            text, whole = call.preface + text, whole and call.preface + whole
        result = Result(call.id, outcome, text, images, self._began, seconds, self._doubted)
        result.whole, result.recalled = whole, self._drive.recalled.pop(call.id, None)
        return mark(self._drive, result, self._value)

    def _expire(self) -> None:
        # If the run's deadline cuts a script's read short, a failed result would end the script on
        # resume. So the read stays open, but only in the drive that asked for it, in case it hangs.
        drive, tool = self._drive, self._tool
        if tool.read_only and drive.state.opened.is_script and self._call.id in drive.checked:
            self._stays_open = self._seconds < (tool.timeout or drive.limits.tool_seconds)
        text = f"{self._call.name} timed out after {max(self._seconds, 0):.3g} s."
        self._settle(self._ending("failed", text))
        # Stopping a write halfway helps nobody, unless its process was made to be killed.
        if self._effect != "unknown" or self._tool.isolated:
            self._task.cancel()

    def _settle(self, step: Result | Held) -> Result | Held:
        if self.step is None:
            self.step = step
            self._drive.clock.alarms.clear(self._expire)
            self._drive.clock.bell.set()
        return self.step

    async def _report_late(self) -> None:
        await asyncio.wait([self._task], timeout=LATE_SECONDS)
        result = self._own
        if self._task.cancel() or not isinstance(result, Result):
            return
        if result.outcome == "unknown" or result.doubted:
            return

        def late(state: State) -> list[Late]:
            call = state.maker_of(result.call).calls[result.call]
            is_known = call.late is not None and call.late.outcome == result.outcome
            is_news = call.outcome == "unknown" and not is_known
            news = Late(call.id, result.outcome, result.text, own=True, files=result.files)
            return [news] if is_news else []

        ours = self._drive.log.root
        try:
            log = await Log.load(ours.journal, ours.state.id, ours.observers)
            await log.amend(late)
        except CallsheetError as error:
            key = self._context.key
            logger.error("The late result of call %s was not recorded: %s", key, error)
            return
        if ours.state.status != "running":  # So that the `Run` in the user's hands shows it too.
            for step in log.state.steps[len(ours.state.steps) :]:
                if not isinstance(step, Late):
                    break
                ours.state.add(step)
