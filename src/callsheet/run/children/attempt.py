"""Runs a call whose tool starts a child: it opens the child, or goes on with it, and drives it.

If the child waits or is stopped, the call gets no step and stays open. The loop then comes back to
it, in this process or another, once the child can go on.
"""

import asyncio

from msgspec.structs import replace

from callsheet.errors import CallsheetError, ToolError, UsageError
from callsheet.jsontext import decode_exact
from callsheet.messages import Declarations
from callsheet.run.attempt import Attempt
from callsheet.run.children.child import Child, quoted_in
from callsheet.run.children.driving import ChildDrive, ChildLog, check_depth
from callsheet.run.drive import Drive, logger
from callsheet.run.guard.exposure import hand_down
from callsheet.run.history.past import Past
from callsheet.run.opening import sign
from callsheet.run.policies.proposal import Proposal
from callsheet.run.setup import Setup
from callsheet.steps import Held, Nested, Noted, Result


class ChildAttempt(Attempt):
    def __init__(self, proposal: Proposal) -> None:
        self._child: Child = proposal.tool.child
        self._is_unfinished = False
        # A fault of the journal or of callsheet ends the top-level run, and not only the child.
        self._fault: Exception | None = None
        super().__init__(proposal)

    async def outlast(self) -> None:
        await asyncio.wait([self._task])

    def take(self) -> Result | Held | None:
        if self._fault:
            raise self._fault
        return None if self._is_unfinished else self.step

    def _timeout(self) -> float:
        return self._drive.seconds_left

    def _expire(self) -> None:
        """Do nothing: the child keeps its own deadline, and also that of the run above it."""

    async def _invoke(self) -> object:
        setup = await self._prepare()
        log = ChildLog(self._drive, self._context.key)
        try:
            await self._advance(log, setup)
        except Exception as error:
            self._fault = error
            return None
        self._is_unfinished = log.state.status not in ("done", "failed")
        if self._is_unfinished:
            return None
        if log.state.opened.is_script and (quoted := quoted_in(log)):
            self._drive.recalled[self._call.id] = quoted
        return self._child.result(log.state, setup)

    async def _prepare(self) -> Setup:
        """Give the child's setup, and add the child's first step if it is new."""
        above, id, name = self._drive, self._context.key, self._call.name
        try:
            check_depth(above, name)
        except UsageError as error:
            raise ToolError(f"{name} did not run. {error}") from None
        try:
            setup = await self._child.setup(above.setup, above.caller)
        except CallsheetError as error:
            logger.error(
                "The agent behind %r can't run, in run %r: %s", name, above.state.id, error
            )
            raise ToolError(f"{name} is not available now.") from None
        root = above.log.root
        if id not in root.state.nested:
            arguments = decode_exact(self._proposal.parsed.json)
            opened = await self._child.opening(above, setup, id, self._call.id, arguments)
            opened.guard = setup.guard_level
            hand_down(above, opened)
            sign(opened, above.caller)
            opened.user = above.state.opened.user
            opened.budget = None  # The top-level run's budget counts, and a resume renews that.
            digest = setup.toolbox.declarations(above.caller).digest
            root.add(Nested(replace(opened, declarations=Declarations((), digest))))
        return setup.adapt(setup, root.state.nested[id]) if setup.adapt else setup

    async def _advance(self, log: ChildLog, setup: Setup) -> None:
        if log.state.status == "cancelled":
            log.add(Noted("resumed"))
        if log.state.status != "running":
            return
        await log.commit()
        drive = ChildDrive(log, Past(), setup, self._drive.narrator, None)
        # The child has its own task, so that no cancellation cuts a commit or a write in half.
        task = asyncio.create_task(self._drive_child(drive))
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            if not drive.halted:
                drive.clock.halt("cancel")
            await asyncio.gather(task, return_exceptions=True)
            raise

    async def _drive_child(self, drive: Drive) -> None:
        try:
            await self._child.drive(drive)
        finally:
            drive.close()
