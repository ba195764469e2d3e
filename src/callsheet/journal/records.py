"""What the store's queries give the service: lines of lists, figures, and work that is due."""

from typing import Literal, NamedTuple

from msgspec import Struct

from callsheet.messages import Cost
from callsheet.steps import Status

PAUSES = (1, 4, 15, 60, 300, 1800, 3600)  # between a delivery's attempts; the last one repeats


class Expiry(NamedTuple):
    """A run that waits for something whose time has run out."""

    at: float
    number: int
    run: str


class Delivery(NamedTuple):
    """Step `n` of a run, of which a webhook or an `on_waiting` function has yet to hear."""

    number: int  # the run's
    n: int
    attempts: int  # including the one that it was taken for
    run: str

    @property
    def pause(self) -> float:
        """The seconds until the next attempt, should this one fail."""
        return PAUSES[min(self.attempts, len(PAUSES)) - 1]


class Alike(NamedTuple):
    """An earlier request with the same key as a new one."""

    run: str
    status: Status
    updated: float  # the time of the run's last step
    delivered: float  # the time when its answer was sent, or 0
    server: str  # the server that marked it, or "" once that has let go
    serial: int
    in_ledger: bool  # whether its model has asked for a write


class Thread(Struct, frozen=True):
    """A thread's line in a list."""

    thread: str
    question: str  # the start of its first turn's prompt
    status: Status  # `running` or `waiting` if any turn is, and otherwise that of its last turn
    updated: float  # of its last turn
    cursor: str


class ToolStats(Struct, frozen=True):
    name: str
    calls: int
    errors: int  # invalid, failed or unknown
    mean_seconds: float | None  # None if no call was timed
    max_seconds: float | None


Grouping = Literal["day", "caller", "model"]


class Spending(Struct, frozen=True):
    """What was spent on one day, by one caller or on one model."""

    name: str | None  # the day as YYYY-MM-DD, the caller's id, or the model
    tenant: str | None  # of a caller
    cost: Cost
    requests: int
    unpriced: int  # the requests whose cost is unknown, and so is not in `cost`
    input_tokens: int
    output_tokens: int
