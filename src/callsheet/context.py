"""Who is asking, and what a tool may know about the run that calls it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from callsheet.calls import Call
from callsheet.errors import UsageError
from callsheet.files import File
from callsheet.limits import checked_dollars
from callsheet.owner import Owner

D = TypeVar("D", default=Any)


@dataclass(frozen=True, slots=True, init=False)
class Caller:
    """The person or program that a run belongs to.

    Args:
        id: Its name, which runs, threads and budgets are kept under.
        scopes: What it may use and do. `*` is every scope.
        tenant: The customer that it belongs to. It then reaches no run outside that tenant,
            whatever its scopes are.
        budget: The US dollars that it may spend in a calendar month.
    """

    id: str
    scopes: frozenset[str]
    tenant: str | None
    budget: float | None  # US dollars for a calendar month
    # Whether a key in a keys file names it, so that its runs go on only while that key exists.
    keyed: bool = field(compare=False, repr=False)

    def __init__(
        self,
        id: str,
        scopes: Iterable[str] = (),
        *,
        tenant: str | None = None,
        budget: float | None = None,
        keyed: bool = False,
    ) -> None:
        if not isinstance(id, str) or not id:
            raise UsageError(f"A caller's id must be text that is not empty, not {id!r}.")
        if tenant is not None and (not isinstance(tenant, str) or not tenant):
            raise UsageError(f"A tenant must be text that is not empty, not {tenant!r:.60}.")
        if budget is not None:
            budget = float(checked_dollars("A budget", budget))
        object.__setattr__(self, "id", id)
        object.__setattr__(self, "budget", budget)
        object.__setattr__(self, "tenant", tenant)
        object.__setattr__(self, "keyed", keyed)
        object.__setattr__(self, "scopes", frozenset([scopes] if type(scopes) is str else scopes))

    @property
    def owner(self) -> Owner:
        return Owner(self.id, self.tenant)

    def has(self, scope: str) -> bool:
        """Whether it has this scope, or `*`."""
        return scope in self.scopes or "*" in self.scopes


def _ignore(message: str, done: float | None, total: float | None) -> None:
    """Where progress goes when nobody listens."""


@dataclass(slots=True)
class Context(Generic[D]):
    """A tool parameter that the model never sees. `Context[D]` gives `deps` the type `D`."""

    deps: D = field(repr=False)
    """What the agent or the run was given as `deps=`."""
    caller: Caller | None = None
    """Who the run belongs to."""
    run_id: str = ""
    """The id of the run that makes the call."""
    key: str = ""
    """It is the same for one call across restarts, so it serves as an idempotency key."""
    deadline: float = float("inf")
    """When the call times out, in Unix time."""
    _calls: Callable[[], Sequence[Call]] = field(default=tuple, repr=False)
    _report: Callable[[str, float | None, float | None], None] = field(default=_ignore, repr=False)
    _files: Callable[[], Sequence[File]] = field(default=tuple, repr=False)
    user: str | None = None
    """The end user whom the request named, if several people share the caller's key."""

    @property
    def calls(self) -> Sequence[Call]:
        """The conversation's earlier calls, oldest first."""
        return self._calls()

    @property
    def files(self) -> Sequence[File]:
        """The files of the conversation's questions and results so far, oldest first."""
        return self._files()

    def progress(self, message: str, done: float | None = None, total: float | None = None) -> None:
        """Send a `progress` event to whoever follows the run. Any thread may call it."""
        self._report(message, done, total)
