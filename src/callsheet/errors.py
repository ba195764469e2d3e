"""What callsheet raises, and the one exception that a tool raises on purpose."""

from typing import TYPE_CHECKING, Any, Literal, get_args

if TYPE_CHECKING:
    from callsheet.messages import Spent

FailureKind = Literal["auth", "provider", "context", "refused", "timeout", "limit", "output"]


class CallsheetError(Exception):
    """The base of callsheet's own errors. The message names the cause and what to do next."""


class UsageError(CallsheetError, ValueError):
    """A mistake in how callsheet was set up or called."""


class RunNotFound(UsageError, LookupError):
    """The journal has no such run, or it belongs to another caller."""


class IdTaken(UsageError):
    """The id names a run with another question, caller or output type."""


class KeySpent(UsageError):
    """The run of this `Idempotency-Key` was forgotten, and a retry must not carry it out again."""


class OverBudget(UsageError):
    """The caller's budget for the month is spent, or a model has no price to hold against it."""


class JournalError(CallsheetError):
    """The journal could not be opened, read or written. Nothing unrecorded was started."""


class Suspended(CallsheetError):
    """The agent was closed in mid-run. The run is in the journal, and `resume` continues it."""


class ToolError(Exception):
    """Raised by a tool to say that nothing happened. The model reads the message."""


class Doubtful(ToolError):
    """Another program says that a write failed, but would say the same if it had failed halfway."""


class ModelError(CallsheetError):
    """A model gave no usable reply.

    The message may quote the provider, so it is for the program and its log, not for HTTP callers.
    """

    def __init__(
        self,
        message: str,
        kind: FailureKind = "provider",
        *,
        retryable: bool = False,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        if kind not in (kinds := get_args(FailureKind)):  # The journal could not read another back.
            raise UsageError(f"A ModelError's kind is one of {', '.join(kinds)}, not {kind!r:.60}.")
        super().__init__(message)
        self.kind = kind
        self.retryable = retryable
        self.status = status
        self.retry_after = retry_after
        self.retries: tuple[str, ...] = ()  # the faults before this one, as in `Reply.retries`
        self.wasted: tuple[Spent, ...] = ()  # every attempt at the request that was billed


class RunFailed(CallsheetError):
    """A run ended without an answer.

    Attributes:
        run (Run): The run, which `resume` can continue.
        kind (str): `auth`, `provider`, `context`, `refused`, `timeout`, `limit` or `output`.
        retryable (bool): Whether the cause may pass.
        text (str): What the model last said.
    """

    def __init__(
        self,
        message: str,
        run: Any = None,
        kind: FailureKind = "provider",
        retryable: bool = False,
        text: str = "",
    ) -> None:
        super().__init__(message)
        self.run = run
        self.kind = kind
        self.retryable = retryable
        self.text = text
