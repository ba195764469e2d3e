"""A source gives tools that are known only after some I/O, such as an MCP server's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from callsheet.context import Context
    from callsheet.tools.tool import Tool


class Source(ABC):
    """It goes into `tools=[...]` and is opened on first use, from any event loop."""

    personal = False  # whether it has tools that depend on the caller, which `open_for` gives

    @abstractmethod
    async def open(self) -> Sequence["Tool"]:
        """Connect if need be, and give the tools. A source that can't load raises UsageError."""

    async def open_for(self, ctx: "Context[Any]") -> Sequence["Tool"]:
        """The tools that a personal source gives this caller. It is asked as each run is set up."""
        return ()

    def outdates(self, tools: Sequence["Tool"]) -> bool:
        """Whether `open` may now give other tools than these. Every run asks, so it does no I/O."""
        return False

    @abstractmethod
    async def close(self) -> None:
        """Let go of connections and processes. Calling a tool again connects again."""
