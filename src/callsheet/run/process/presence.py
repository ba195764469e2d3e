"""One process's part in a run: it can drive the run, or follow it while another process does.

`plans.py` says when to do which.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from callsheet.errors import CallsheetError
from callsheet.journal.base import Draft
from callsheet.run import spans
from callsheet.run.clock import Stop
from callsheet.run.drive import Drive
from callsheet.run.history.past import Past, read_past
from callsheet.run.log import Log, Superseded
from callsheet.run.loop import abort, advance
from callsheet.run.setup import Setup
from callsheet.run.state import STOPS
from callsheet.run.tasks import spawn
from callsheet.run.view import Run
from callsheet.steps import Ended, Noted

if TYPE_CHECKING:
    from callsheet.run.process.follower import Follower
    from callsheet.run.watching.narrator import Narrator


class Presence:
    def __init__(self, log: Log, past: Past, setup: Setup, narrator: "Narrator | None") -> None:
        self.log, self.setup, self.narrator = log, setup, narrator
        self.id = log.state.id
        self.stop: Stop | None = None
        self.last_drive: Drive | None = None  # None if it never drove, or was superseded
        self._past = past
        self.loop = asyncio.get_running_loop()
        self._driving = False

    @property
    def run(self) -> Run[Any]:
        log, shape = self.log, self.setup.shape
        if drive := self.last_drive:
            return Run(log.journal, log.state, drive.past, shape, drive.answer, drive.fault)
        return Run(log.journal, log.state, self._past, shape)

    @cached_property
    def follower(self) -> "Follower":
        from callsheet.run.process.follower import Follower

        return Follower(self.log, self.narrator)

    def halt(self, why: Stop) -> None:
        self.stop = self.stop or why
        self.follower.stop()
        if self.last_drive:
            self.last_drive.clock.halt(why)

    async def drive(self, stop: Stop | None = None, *, is_ours: bool = True) -> None:
        """Advance the run until it stops, or until another process supersedes this one.

        With `stop`, only end it. A run that `is_ours` is cancelled if our event loop ends.
        """
        kind = Drive
        if self.log.above:
            from callsheet.run.children.driving import ChildDrive

            kind = ChildDrive
        drive = kind(self.log, self._past, self.setup, self.narrator, self.stop or stop)
        self.last_drive, self._driving, self.log.on_stop = drive, True, drive.clock.halt
        try:
            await spans.around_run(advance, drive)
        except Superseded:
            self.last_drive = None
        except asyncio.CancelledError:
            if is_ours and self.stop != "suspend":
                await abort(drive, Ended("cancelled", retryable=True))
            raise
        except Exception as error:
            if not isinstance(error, CallsheetError):
                message = f"The run met an unexpected {type(error).__name__}."
                await abort(drive, Ended("failed", "provider", message))
            raise
        finally:
            self._driving = self.log.is_lost = False
            self.log.on_stop = None
            drive.close()

    async def catch_up(self) -> None:
        """Get ready to drive a run that was not opened here just now."""
        self._past = await read_past(self.log.journal, self.log.state)
        if self.narrator:
            self.narrator.restart()
        self.loop.call_soon(self._notice, self.log.stored)  # A wish to cancel may have come.

    def hear(self, news: int | Draft) -> None:
        """Take the journal's news: a new count of steps, or a draft. Any thread may call this."""
        if isinstance(news, int):
            if news > self.log.sent:
                self._call_soon(self._notice, self.log.stored)
        elif not self._driving and self.narrator:
            self._call_soon(self._relay, news)

    def _call_soon(self, callback: Callable[[Any], object], argument: object) -> None:
        with suppress(RuntimeError):  # Our event loop has closed.
            self.loop.call_soon_threadsafe(callback, argument)

    def _relay(self, draft: Draft) -> None:
        self.follower.relay(draft)

    def _notice(self, known: int) -> None:
        self.follower.news.set()
        if self._driving and self.last_drive:
            spawn(self._heed(self.last_drive, known))

    async def _heed(self, drive: Drive, known: int) -> None:
        """Halt the drive if a step from number `known` on asks for that."""
        with suppress(CallsheetError):  # The driver's next commit meets the same steps or fault.
            for step in await self.log.journal.read(self.id, known):
                if isinstance(step, Noted) and step.why in STOPS:
                    drive.clock.halt("left" if step.why == "left" else "cancel")
