"""The checks and the dispatcher, for people who keep their own loop."""

import asyncio
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, Self

from msgspec.structs import replace

from callsheet.background import wait_for
from callsheet.calls import Call, Wait
from callsheet.context import Caller, Context
from callsheet.errors import UsageError
from callsheet.jsontext import Json
from callsheet.limits import Limits
from callsheet.messages import Declarations, Message, Prompt, Reply, ToolCall
from callsheet.models.attachments import as_taken
from callsheet.models.foreign import read_response
from callsheet.models.protocols import speaker
from callsheet.run import Runs
from callsheet.run.history import with_files_cut
from callsheet.run.policies import POLICIES, unattended
from callsheet.run.policies.unsettled import Unsettled
from callsheet.run.setup import Middleware
from callsheet.run.state import State
from callsheet.tools.shape import Parsed
from callsheet.tools.tool import Tool
from callsheet.tools.toolbox import Toolbox, ToolLike


class Registry:
    """Each `execute` or `answer` is a small run of the one loop, with no model in it.

    Nobody can approve here, so a call that needs approval is refused. So is a write that repeats
    one in `unknown`.
    """

    def __init__(
        self,
        tools: Iterable[ToolLike] = (),
        *,
        deps: Any = None,
        limits: Limits | None = None,
        middleware: Sequence[Middleware] = (),
    ) -> None:
        self._toolbox = Toolbox(tools)
        # The registry never sees the history, so its own recent messages stand in for it. A call
        # that a model copies from one of those is taken for text.
        self._recent: deque[Message] = deque(maxlen=64)
        # Each call has its timeout. The loop around them is the user's, and so is its deadline.
        limits = replace(limits or Limits(), run_seconds=10**9)
        self._unsettled = Unsettled()
        policies = (*map(unattended, POLICIES), self._unsettled.not_in_doubt)
        self._runs = Runs(
            self._toolbox,
            deps=deps,
            limits=limits,
            middleware=tuple(middleware),
            policies=policies,
            invoke=_without_waiting,
        )

    def add(self, fn: Any) -> Tool:
        """Add a function or a tool. It also works as a decorator."""
        return self._toolbox.add(fn)

    def declarations(
        self, protocol: str = "openai-chat", *, caller: Caller | None = None
    ) -> list[Json]:
        """The value for a request's `tools`."""
        toolbox = self._toolbox
        tools = wait_for(self.declared(caller)) if toolbox.sources else toolbox.declarations(caller)
        wire, target = speaker(protocol)
        return wire.declare(tools, target)

    async def declared(self, caller: Caller | None = None, deps: Any = None) -> Declarations:
        """The tools as `Model.ask` takes them."""
        deps = self._runs.deps if deps is None else deps
        return (await self._toolbox.for_caller(caller, deps)).declarations(caller)

    async def execute(
        self, name: str, arguments_text: str, *, caller: Caller | None = None, deps: Any = None
    ) -> Call:
        """Check and run one call. Its `result` is the text for the model, whatever its outcome."""
        if not isinstance(arguments_text, str | None):
            raise UsageError("execute takes the arguments as the text that the model sent.")
        reply = Reply(calls=[ToolCall("", name, arguments_text or "")])
        return (await self._run(reply, caller, deps)).calls[reply.calls[0].id].view()

    async def answer(
        self, response: Any, *, caller: Caller | None = None, deps: Any = None
    ) -> list[Json]:
        """Run a response's calls. Gives the messages to append: its turn, then every result."""
        tools = await self.declared(caller, deps)
        wire, target, reply = await read_response(response, tools, list(self._recent))
        messages = with_files_cut(await self._run(reply, caller, deps))
        self._recent += messages[1:]
        if reply.correction:
            messages = [*messages, Prompt(reply.correction)]
        return wire.render(as_taken(messages, target.vendor.takes_pdf), target)

    def execute_sync(
        self, name: str, arguments_text: str, *, caller: Caller | None = None, deps: Any = None
    ) -> Call:
        """`execute`, for blocking code."""
        return wait_for(self.execute(name, arguments_text, caller=caller, deps=deps))

    def answer_sync(
        self, response: Any, *, caller: Caller | None = None, deps: Any = None
    ) -> list[Json]:
        """`answer`, for blocking code."""
        return wait_for(self.answer(response, caller=caller, deps=deps))

    @property
    def unknown(self) -> list[Call]:
        """The last hour's writes that may or may not have taken effect, and are not settled."""
        return self._unsettled.calls

    def settle(self, call: Call) -> None:
        """Say that you have checked a write in `unknown`, so that the same one may run again."""
        self._unsettled.settle(call.id)

    async def close(self) -> None:
        """Let go of the connections and servers of its sources."""
        await self._toolbox.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<Registry: {', '.join(self._toolbox.tools) or 'no tools':.300}>"

    async def _run(self, reply: Reply, caller: Caller | None, deps: Any) -> State:
        handle = await self._runs.start_calls(reply, caller=caller, deps=deps)
        try:
            state = (await handle.wait()).state
        except asyncio.CancelledError:
            self._unsettled.note(handle.run.state)
            raise
        if state.writes or state.children:
            self._unsettled.note(state)
        return state


async def _without_waiting(tool: Tool, parsed: Parsed, context: Context[Any]) -> object:
    """Invoke a tool. If it asks to wait, tell the model, since the loop here is not ours."""
    value = await tool.invoke(parsed, context)
    if not isinstance(value, Wait):
        return value
    if value.kind == "ask":
        return f"Ask the user this in your reply, and go on once they have answered: {value.why}"
    return f"{tool.name} has begun, and its result is not known yet. Do not repeat it."
