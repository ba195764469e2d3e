"""A run's workflow: have some worker drive it until it stops. It knows only the run's id.

Temporal replays this code, so a change to what it does must suit workflows that are under way.
"""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

DRIVE = "callsheet.drive"  # the activity, which returns whether the run has stopped
HEARTBEAT = timedelta(seconds=2)
SILENCE = timedelta(seconds=5)  # After this long with no heartbeat, another worker is asked.
RETRIES = RetryPolicy(timedelta(seconds=0.1), maximum_interval=timedelta(seconds=2))


@workflow.defn(name="callsheet.run", sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._wanted = True

    @workflow.run
    async def run(self, id: str) -> None:
        while self._wanted:
            self._wanted = False
            stopped = await workflow.execute_activity(
                DRIVE,
                id,
                start_to_close_timeout=timedelta(days=7),  # The run has a deadline of its own.
                heartbeat_timeout=SILENCE,
                retry_policy=RETRIES,
            )
            self._wanted = self._wanted or not stopped

    @workflow.signal
    def wake(self) -> None:
        """The run has new steps, which a worker that is just leaving it may not have seen."""
        self._wanted = True
