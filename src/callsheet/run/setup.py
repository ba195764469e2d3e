"""What a run needs and its journal does not hold. It never changes while the run is driven."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from callsheet.calls import Call
from callsheet.context import Context
from callsheet.models.model import Model
from callsheet.run.state import State
from callsheet.steps import GuardLevel
from callsheet.tools.shape import Parsed, Shape
from callsheet.tools.tool import Tool
from callsheet.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from callsheet.run.policies.proposal import Policy

Middleware = Callable[[Call, Context[Any], Callable[[], Awaitable[Any]]], Awaitable[Any]]
Invoke = Callable[[Tool, Parsed, Context[Any]], Awaitable[object]]


def invoke(tool: Tool, parsed: Parsed, context: Context[Any]) -> Awaitable[object]:
    return tool.invoke(parsed, context)


class Setup(Struct, frozen=True):
    model: Model | None  # None for a direct run, and for one that is only watched
    toolbox: Toolbox
    policies: tuple["Policy", ...] = ()
    deps: Any = None
    shape: Shape | None = None
    middleware: Sequence[Middleware] = ()
    streamed: bool = False
    invoke: Invoke = invoke  # A replay answers from its recording here.
    on_waiting: Callable[[Any], object] | None = None
    summarizer: Model | None = None
    origin: Toolbox | None = None  # the agent's own toolbox, which shows if it calls itself
    # A replay changes the setup of each child with this function.
    adapt: "Callable[[Setup, State], Setup] | None" = None
    # A replay sets this to offer `recall` even though it has left nothing out itself.
    always_recalls: bool = False
    guard: bool | None = None  # as `Agent` takes it

    @property
    def models(self) -> list[Model]:
        """Every model that the run may pay."""
        return list(_with_fallbacks(self.model, self.summarizer))

    @property
    def guard_level(self) -> GuardLevel:
        if self.guard is None:
            return "untrusted" if self.toolbox.has_untrusted else ""
        return "all" if self.guard else ""


def _with_fallbacks(*models: Model | None) -> Iterator[Model]:
    for model in filter(None, models):
        yield model
        yield from _with_fallbacks(*model.fallback)
