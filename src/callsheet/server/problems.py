"""The JSON form of every error, and which HTTP status each kind of error gets.

Clients retry 408, 409, 429 and 5xx on their own. So a failure that a retry could turn into a second
write is 424, which none of them retries.
"""

import logging
import math
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException

from callsheet.errors import (
    IdTaken,
    JournalError,
    KeySpent,
    OverBudget,
    RunNotFound,
    Suspended,
    UsageError,
)
from callsheet.jsontext import Json
from callsheet.run import DO_NOT_ASK_AGAIN, Run

log = logging.getLogger("callsheet.server")

FAILURES = {"timeout": 504, "context": 422, "refused": 422, "limit": 422}  # Any other is 502.
STOPPING = "The server is shutting down."
TYPES = {401: "unauthorized", 403: "forbidden", 404: "not_found", 405: "method_not_allowed"}


class Problem(Exception):
    """An answer other than success. `run` is what is known of the run, and has its `id`."""

    def __init__(
        self,
        status: int,
        type: str,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        run: Json | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.type, self.run = status, type, run or {}
        self.retryable = retryable or retry_after is not None
        self.headers = dict(headers or {})
        if retry_after is not None:
            self.headers["retry-after"] = str(math.ceil(retry_after))
        if not self.retryable:
            self.headers["x-should-retry"] = "false"

    def body(self, request_id: str) -> Json:
        error = {"type": self.type, "message": str(self), "retryable": self.retryable}
        return self.run | {
            "error": error | {"request_id": request_id, "run_id": self.run.get("id")}
        }


def invalid(message: str) -> Problem:
    return Problem(400, "invalid_request", message)


def busy(message: str = "The server is at its capacity. Try again shortly.") -> Problem:
    return Problem(503, "overloaded", message, retry_after=1)


def forbidden(what: str, scope: str) -> Problem:
    return Problem(403, "forbidden", f"{what} needs the scope {scope!r}.")


def of_error(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case HTTPException(status_code=status):
            kind = TYPES.get(status, "invalid_request")
            return Problem(status, kind, str(error.detail), headers=error.headers)
        case RunNotFound():
            return Problem(404, "not_found", str(error))
        case IdTaken():
            message = "That Idempotency-Key was used for a different request. Send a new one."
            return Problem(422, "idempotency_key_reused", message)
        case KeySpent():
            message = (
                "The run of that Idempotency-Key was deleted, and is not carried out again. "
                "Check what it did before you ask with a new key."
            )
            return Problem(410, "deleted", message)
        case OverBudget():
            return Problem(402, "budget", str(error))
        case UsageError():
            return invalid(str(error))
        case Suspended():
            return busy(STOPPING)
        case JournalError():
            log.error("The journal failed: %s", error)
            return Problem(503, "journal", "The journal can't be used just now.", retry_after=5)
    log.error("A request failed.", exc_info=error)
    return Problem(500, "internal", f"The server failed with {type(error).__name__}. See its log.")


def of_run(run: Run[Any]) -> Problem | None:
    """The error response for a run that failed or was cancelled. None for any other run."""
    if run.status == "cancelled":
        return Problem(424, "cancelled", "The run was cancelled.", run=run.as_dict())
    if run.status != "failed":
        return None
    data = run.as_dict()
    kind, message, retryable = (data["error"][key] for key in ("type", "message", "retryable"))
    if wrote := run.state.has_written:
        message += DO_NOT_ASK_AGAIN.format(run.id)
    if run.stopped_by == "budget":
        return Problem(402, "budget", message, run=data)
    if wrote:
        return Problem(424, kind, message, run=data)
    return Problem(FAILURES.get(kind, 502), kind, message, retryable=retryable, run=data)


def interrupted(id: str, error: Exception) -> Problem:
    """The problem of a run that is still open and will go on, so the client must not ask again."""
    if isinstance(error, RunNotFound):
        return of_error(error)
    message = (
        f"Run {id} was interrupted ({type(error).__name__}), and goes on once the server can. "
        f"Don't ask again: follow it at /api/runs/{id}/events."
    )
    return Problem(424, "interrupted", message, run={"id": id, "status": "running"})
