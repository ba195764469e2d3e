"""An agent as a tool of another."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from callsheet.context import Caller, Context
from callsheet.errors import ToolError, UsageError
from callsheet.jsontext import Json, decode_exact
from callsheet.messages import NO_TOOLS, Prompt
from callsheet.run import spans
from callsheet.run.children.child import Child, account
from callsheet.run.drive import Drive
from callsheet.run.loop import advance
from callsheet.run.parts import Parts
from callsheet.run.setup import Setup
from callsheet.run.state import State
from callsheet.steps import Opened, Within
from callsheet.tools.shape import Parsed
from callsheet.tools.tool import Returns, Tool

OPTIONS = ("read_only", "scope", "approval", "approver", "expires")


def as_tool(
    parts: Callable[[], Parts],
    answer: Callable[[str], Awaitable[Any]],
    name: str | None,
    description: str | None,
    options: dict[str, Any],
) -> Tool:
    """Make the tool of `Agent.as_tool`.

    `parts` gives the agent's parts anew for each call, so that an `override` counts. `answer` runs
    the agent when a program calls the tool directly, outside any run.
    """
    agent = parts()
    if not (name := name or agent.name):
        raise UsageError('as_tool needs a name: give as_tool(name="...") or Agent(name="...").')
    if wrong := [key for key in options if key not in OPTIONS]:
        raise UsageError(f"as_tool has no option {wrong[0]!r}. It has: {', '.join(OPTIONS)}.")

    async def ask(question: str) -> Any:
        """
        Args:
            question: The task, with all that is needed for it. The agent sees nothing else.
        """
        return await answer(question)

    toolbox = agent.toolbox
    only_reads = not toolbox.sources and all(one.read_only for one in toolbox.tools.values())
    description = description or f"Give a task to the agent {name}, and get its answer."
    options = {"read_only": only_reads} | options
    tool = Tool(ask, name, description, **options)
    tool.child = _Agent(parts, name)
    # A child marks its own untrusted results. This flag is for the tool's results in a history that
    # a client supplies, which have no marks.
    tool.untrusted = toolbox.has_untrusted or bool(toolbox.sources)
    schema = agent.shape.schema if agent.shape else {"type": "string"}
    tool.result_schemas = lambda: Returns([schema], schema)
    return tool


class _Agent(Child):
    def __init__(self, parts: Callable[[], Parts], name: str) -> None:
        self._parts, self._name = parts, name

    async def setup(self, parent: Setup, caller: Caller | None) -> Setup:
        parts = self._parts()
        if parts.model is None:
            raise UsageError("It has no model.")
        deps = parent.deps if parts.deps is None else None
        setup = await parts.setup(deps=deps, streamed=parent.streamed, caller=caller)
        return replace(
            setup,
            policies=parent.policies,
            invoke=parent.invoke,
            on_waiting=parent.on_waiting,
            adapt=parent.adapt,
        )

    async def opening(
        self, above: Drive, setup: Setup, id: str, call: str, arguments: Json
    ) -> Opened:
        parts, question = self._parts(), arguments["question"]
        if not question.strip():
            raise ToolError("The question is empty. Say what the agent should do.")
        self._refuse_a_cycle(above)
        context = Context(setup.deps, above.caller, id, user=above.state.opened.user)
        return Opened(
            run=id,
            question=[Prompt(question)],
            declarations=NO_TOOLS,
            limits=parts.limits,
            instructions=await parts.instructions_for(context),
            agent=parts.name or self._name,
            output=setup.shape.schema if setup.shape else None,
            own_output=setup.shape is not None,
            streamed=setup.streamed,
            within=Within(above.state.id, call, "agent"),
        )

    def _refuse_a_cycle(self, above: Drive) -> None:
        drives, toolbox = above.payers, self._parts().toolbox
        for depth, drive in enumerate(drives):
            if drive.setup.origin is toolbox:
                names = [one.state.opened.agent or "agent" for one in reversed(drives[: depth + 1])]
                path = " → ".join([*names, self._name])
                raise ToolError(
                    f"{self._name} did not run, since it would be calling itself: {path}. "
                    "Do the task with your other tools, or answer."
                )

    async def drive(self, drive: Drive) -> None:
        await spans.around_run(advance, drive)

    def result(self, state: State, setup: Setup) -> object:
        if state.status == "failed" and state.ended:
            raise ToolError(f"{account(state)}{self._name} failed: {state.ended.message}")
        if setup.shape and isinstance(answer := setup.shape.check(state.text), Parsed):
            return decode_exact(answer.json)
        if limit := state.stopped_by:
            return f"[It was stopped by its limit on {limit}, and may be unfinished.]\n{state.text}"
        return state.text
