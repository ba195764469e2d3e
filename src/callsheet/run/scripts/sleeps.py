"""A script's sleeps and timeouts, which take no real time and yet end in their right order.

Their time is made up, so that a script takes the same course whenever it is run again. It jumps
ahead when the script has nothing but sleeps to wait for.
"""

BATCH_SECONDS = 0.01  # what a batch of calls counts as, so that a sleep ends beside a loop of calls
TICK_SECONDS = 0.001


class Sleeps:
    def __init__(self) -> None:
        self._now = 0.0
        self._ends: dict[int, float] = {}  # by the number of each sleep's future
        self._jumps = 0  # since the last batch of calls

    def add(self, future: int, seconds: float) -> None:
        # A script may wait for a task in a loop of `sleep(0)`. Each such sleep counts as longer
        # than the last, so that the loop soon gets to the end of the task's own sleep.
        self._ends[future] = self._now + max(TICK_SECONDS * (self._jumps + 1), seconds)

    def count_a_batch(self) -> None:
        self._now += BATCH_SECONDS
        self._jumps = 0

    def take(self, pending: set[int], may_skip: bool) -> int | None:
        """End the earliest pending sleep if it is due, or with `may_skip` even if it is not."""
        self._ends = {future: at for future, at in self._ends.items() if future in pending}
        first = min(self._ends, key=self._ends.__getitem__, default=None)
        if first is None or not (may_skip or self._ends[first] <= self._now):
            return None
        if (end := self._ends.pop(first)) > self._now:
            self._now, self._jumps = end, self._jumps + 1
        return first
