"""The things that a process can set out to do with a run. Each drives it, follows it, or both.

A run's lock spares two processes the race to drive it. The journal's unique append is what stops
the loser, so a worker of a cluster can drive with no lock.
"""

from collections.abc import Awaitable, Callable

from callsheet.run.clock import Stop
from callsheet.run.process.presence import Presence
from callsheet.run.state import State
from callsheet.steps import Decided, Noted, Opened, Step

Plan = Callable[[Presence], Awaitable[None]]
Handover = Callable[[str], None]  # Asks that some other process drive that run. It never raises.


async def drive_new(here: Presence) -> None:
    """Drive a run that this process has just opened, and whose lock it holds."""
    try:
        await here.drive()
    finally:
        await here.log.journal.unlock(here.id)
    if here.log.state.status != "done":
        await see_through(here)


async def see_through(here: Presence) -> None:
    """Stay until the run stops, and drive it whenever nobody else does."""
    while not here.stop:
        await _revive(here)
        if not _is_running(here.log.state):
            return
        if not await _take_over(here, _is_running):
            await here.follower.follow()


async def hand_over(handover: Handover, here: Presence) -> None:
    """Have a worker of the cluster drive the run, and follow it. Leaving cancels it."""
    if _is_running(here.log.state):
        handover(here.id)
    while not here.stop:
        if await _revive(here):
            handover(here.id)
        if not _is_running(here.log.state):
            break
        await here.follower.follow(patient=True, in_cluster=True)
    if here.stop == "left":
        await here.log.amend(lambda state: [Noted("left")] if _is_running(state) else [])


async def watch(here: Presence, in_cluster: bool = False) -> None:
    """Only follow the run, until it stops."""
    while not here.stop and _is_running(here.log.state):
        await here.follower.follow(patient=True, in_cluster=in_cluster)


async def look(here: Presence) -> None:
    """Neither drive the run nor follow it."""


async def outlast(here: Presence) -> None:
    """Follow the run until it stops, and cancel it if it has no driver."""
    while not here.stop and _is_running(here.log.state):
        if not await _take_over(here, _is_running, "left"):
            await here.follower.follow()


async def finish_cancelling(here: Presence, in_cluster: bool = False) -> None:
    """Follow the run while a wish to cancel it stands, and end it here if it has no driver."""
    while not here.stop and _is_cancelling(here.log.state):
        if not await _take_over(here, _is_cancelling, "left"):
            await here.follower.follow(patient=in_cluster, in_cluster=in_cluster)


async def work(here: Presence) -> None:
    """Drive the run just as it was loaded, whoever has its lock.

    It is not read again, since a worker must conflict with any step that it has not weighed.
    """
    if not isinstance(here.log.state.steps[-1], Opened):  # Else it was queued, and had no driver.
        _note_takeover(here)
    await here.catch_up()
    await here.drive(is_ours=False)


async def _take_over(
    here: Presence, is_wanted: Callable[[State], bool], stop: Stop | None = None
) -> bool:
    """Drive the run if its lock is free. False if another process has the lock."""
    journal = here.log.journal
    if not await journal.lock(here.id):
        return False
    try:
        await here.log.refresh()
        if is_wanted(here.log.state):
            _note_takeover(here)
            await here.catch_up()
            await here.drive(stop, is_ours=stop is None)
    finally:
        await journal.unlock(here.id)
    return True


def _note_takeover(here: Presence) -> None:
    """Add a step with which the run's last driver conflicts, should that wake up again."""
    last = here.log.state.steps[-1]
    if not isinstance(last, Decided) and not (isinstance(last, Noted) and last.why == "resumed"):
        here.log.add(Noted("resumed"))


async def _revive(here: Presence) -> bool:
    """Continue a run that was cancelled only because another of its callers went away."""

    def steps(state: State) -> list[Step]:
        return [Noted("resumed")] if state.was_left else []

    if was_left := here.log.state.was_left:
        await here.log.amend(steps)
    return was_left


def _is_running(state: State) -> bool:
    return state.status == "running"


def _is_cancelling(state: State) -> bool:
    return state.status == "running" and state.cancelling is not None
