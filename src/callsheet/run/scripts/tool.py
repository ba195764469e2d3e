"""The tool `run_code`, and the toolbox that offers it beside an agent's own tools."""

import json
import time
from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from callsheet.context import Caller
from callsheet.errors import ToolError
from callsheet.jsontext import Json
from callsheet.limits import Limits
from callsheet.messages import NO_TOOLS, Prompt
from callsheet.run import spans
from callsheet.run.children.child import Child, account
from callsheet.run.drive import Drive
from callsheet.run.loop import advance
from callsheet.run.scripts.player import Player
from callsheet.run.scripts.sandbox import CALLS
from callsheet.run.scripts.signatures import Function, functions_of
from callsheet.run.setup import Setup
from callsheet.run.state import State
from callsheet.steps import SCRIPT, Opened, Within
from callsheet.tools.extended import Extended, free_name
from callsheet.tools.menu import Entry, Menu
from callsheet.tools.results import MAX_RESULT_CHARS
from callsheet.tools.tool import Tool
from callsheet.tools.toolbox import Toolbox

NAME = "run_code"
DESCRIPTION = """\
Run Python code to answer any question that needs a sum, a count, a maximum, or the same step for \
several items. You get back only the value of its last line and what it prints.
Each tool is an async function, so `await` it, with keyword arguments. Use asyncio.gather for \
several at once. Results are plain JSON values, and a call that fails raises ToolError. \
There are no files, network or packages, and no variable outlives its script.
"""
# A small model writes no script unless it is told when to, and is shown one beside the argument.
EXAMPLE = "Python code, such as: sum([(await get_item(id=n))['price'] for n in range(1, 4)])"
PARAMETERS = {
    "type": "object",
    "properties": {"code": {"type": "string", "description": EXAMPLE}},
    "required": ["code"],
    "additionalProperties": False,
}


def with_code(toolbox: Toolbox, caller: Caller | None) -> Toolbox:
    """The toolbox with `run_code`. It is made once for all callers who may use the same tools."""
    memo = toolbox.declarations(caller).memo
    if NAME not in memo:
        memo[NAME] = _WithCode(toolbox, caller)
    made: Toolbox = memo[NAME]
    return made


class _WithCode(Extended):
    def __init__(self, base: Toolbox, caller: Caller | None) -> None:
        menu = base._menu(caller)
        functions = functions_of([menu.entries[tool.name] for tool in menu.tools])
        if search := menu.search_name:
            listing = f"{search} gives each tool's signature."
        else:
            listing = "\n".join(function.signature for function in functions.values())
        tool = Tool.from_schema(
            free_name(base, NAME),
            DESCRIPTION + listing,
            PARAMETERS,
            _declaration,
            read_only=all(tool.read_only for tool in menu.tools),
        )
        tool.child, tool.untrusted = _Script(base, functions), base.has_untrusted
        super().__init__(base, [tool])
        if search:
            extended = self._menu(caller)
            entries: Any = extended.entries
            extended.entries = ChainMap({search: _with_signatures(menu, functions)}, entries)


def _declaration(code: str) -> None:
    raise AssertionError("A call of run_code starts a child run.")


def _with_signatures(menu: Menu, functions: Mapping[str, Function]) -> Entry:
    """The tool that searches a catalogue, with each found tool's Python signature added."""
    plain = menu.entries[menu.search_name].tool
    declared = {function.declaration.name: function for function in functions.values()}

    def search(query: str) -> str:
        listing: str = plain.fn(query)
        found = (json.loads(line)["name"] for line in listing.split("\n") if line.startswith("{"))
        return "\n".join([*(declared[name].signature for name in found), listing])

    tool = Tool.from_schema(plain.name, plain.description, plain.parameters, search, read_only=True)
    tool.guarded = plain.guarded
    return Entry(tool, tool.name)


class _Script(Child):
    def __init__(self, toolbox: Toolbox, functions: Mapping[str, Function]) -> None:
        self._toolbox, self._functions = toolbox, functions

    async def setup(self, parent: Setup, caller: Caller | None) -> Setup:
        return replace(parent, model=None, shape=None, toolbox=self._toolbox)

    async def opening(
        self, above: Drive, setup: Setup, id: str, call: str, arguments: Json
    ) -> Opened:
        theirs = above.limits
        limits = Limits(
            rounds=CALLS + 1,
            calls=CALLS,
            run_seconds=theirs.run_seconds,
            tool_seconds=theirs.tool_seconds,
            parallel=theirs.parallel,
            result_chars=MAX_RESULT_CHARS,
        )
        return Opened(
            run=id,
            question=[Prompt(arguments["code"])],
            declarations=NO_TOOLS,
            limits=limits,
            agent=SCRIPT,
            within=Within(above.state.id, call, "script", time.time()),
        )

    async def drive(self, drive: Drive) -> None:
        player = Player(drive, self._functions)
        try:
            await player.catch_up(drive)
            await spans.around_run(partial(advance, take_turn=player.play), drive)
        finally:
            player.sandbox.close()

    def result(self, state: State, setup: Setup) -> object:
        """The script's text. The account of its writes comes first, so that it is never cut."""
        if state.status == "failed" and state.ended:
            raise ToolError(f"{account(state)}The script failed. {state.ended.message}")
        return account(state) + state.text
