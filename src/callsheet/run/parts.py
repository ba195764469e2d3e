"""An agent's parts, and the `Setup` that they give a new run or a stored one."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from callsheet.context import Caller, Context
from callsheet.errors import UsageError
from callsheet.journal.base import Store
from callsheet.limits import Limits
from callsheet.messages import Declaration
from callsheet.models.model import Model
from callsheet.run.output import same_output, shape_of
from callsheet.run.policies import POLICIES
from callsheet.run.policies.proposal import Policy
from callsheet.run.setup import Invoke, Middleware, Setup, invoke
from callsheet.run.state import State
from callsheet.run.view import Run
from callsheet.steps import Opened
from callsheet.tools.functions import is_async
from callsheet.tools.shape import Shape
from callsheet.tools.threads import call_anywhere
from callsheet.tools.toolbox import Toolbox

OnWaiting = Callable[[Run[Any]], object]
Instructions = str | Callable[[Context[Any]], str | Awaitable[str]]


class Parts(Struct, eq=False):
    toolbox: Toolbox
    model: Model | None = None
    instructions: Instructions = ""
    shape: Shape | None = None
    deps: Any = None
    limits: Limits = field(default_factory=Limits)
    journal: Store | None = None
    middleware: Sequence[Middleware] = ()
    name: str = ""
    policies: tuple[Policy, ...] = POLICIES
    invoke: Invoke = invoke
    on_waiting: OnWaiting | None = None
    summarize: bool | Model = False
    guard: bool | None = None
    code: bool = False

    @property
    def store(self) -> Store:
        if self.journal is None:
            raise UsageError('Run ids and threads need a journal: Agent(..., journal="runs.db").')
        return self.journal

    async def setup(
        self,
        output: Any = None,
        deps: Any = None,
        client_tools: Sequence[Declaration] = (),
        streamed: bool = False,
        caller: Caller | None = None,
    ) -> Setup:
        """The setup of a new run. An `output` or `deps` that is not None replaces the agent's."""
        deps = self.deps if deps is None else deps
        # A source's changed list counts from the next run.
        toolbox = await self.toolbox.for_caller(caller, deps)
        if self.code:
            from callsheet.run.scripts.tool import with_code

            toolbox = with_code(toolbox, caller)
        if client_tools:
            from callsheet.tools.client import with_client_tools

            toolbox = with_client_tools(toolbox, caller, client_tools)
        shape = self.shape if output is None else shape_of(output)
        return Setup(
            self.model,
            toolbox,
            self.policies,
            deps,
            shape,
            self.middleware,
            streamed,
            self.invoke,
            self.on_waiting,
            origin=self.toolbox,
            summarizer=self.model if self.summarize is True else self.summarize or None,
            guard=self.guard,
        )

    async def tell_missed(self) -> None:
        """Call `on_waiting` for the waits that a crash or an error kept it from hearing of."""
        if self.on_waiting and self.journal:
            from callsheet.run.waits.on_waiting import tell_missed

            await tell_missed(self.on_waiting, self.journal, self.name)

    async def instructions_for(self, context: Context[Any]) -> str:
        if isinstance(write := self.instructions, str):
            return write
        writing = call_anywhere(write, is_async(write), [context], {})
        return str(await asyncio.wait_for(writing, self.limits.run_seconds) or "")

    async def setup_for(
        self, opened: Opened, output: Any = None, deps: Any = None, streamed: bool | None = None
    ) -> Setup:
        """What a stored run needs to go on. It raises if this agent can't supply that."""
        if opened.agent != self.name and opened.agent:
            raise UsageError(f"Run {opened.run} belongs to the agent named {opened.agent!r}.")
        if self.model is None and not opened.direct:
            raise UsageError(f"Run {opened.run} needs a model to go on, and there is none.")
        given = {"deps": deps, "output": output}
        if missing := [f"{name}=" for name in opened.needs if given[name] is None]:
            raise UsageError(
                f"Run {opened.run} was started with its own {' and '.join(missing)}, which a "
                "journal does not hold. Pass the same to resume(). Nothing was changed."
            )
        streamed = opened.streamed if streamed is None else streamed
        caller = State([opened]).caller
        setup = await self.setup(output, deps, opened.client_tools, streamed, caller)
        shape = self.shape_for(opened) if output is None else setup.shape
        if output is not None and not same_output(shape.schema if shape else None, opened.output):
            raise UsageError(f"Run {opened.run} was started with another output type.")
        return replace(setup, model=None if opened.direct else self.model, shape=shape)

    def setup_to_look_at(self, opened: Opened) -> Setup:
        """Enough to read a run, and to end it."""
        return Setup(None, self.toolbox, shape=self.shape_for(opened))

    def shape_for(self, opened: Opened) -> Shape | None:
        """The agent's own type if the run asked for that, or else the stored schema."""
        if self.shape and (opened.own_output or same_output(self.shape.schema, opened.output)):
            return self.shape
        return shape_of(opened.output)
