"""A function-calling runtime. Names load on first use, so what a program skips costs nothing."""

from typing import TYPE_CHECKING

from callsheet.lazy_names import loader

if TYPE_CHECKING:
    from callsheet.agent import Agent
    from callsheet.calls import Call
    from callsheet.context import Caller, Context
    from callsheet.errors import (
        CallsheetError,
        JournalError,
        ModelError,
        OverBudget,
        RunFailed,
        RunNotFound,
        Suspended,
        ToolError,
        UsageError,
    )
    from callsheet.events import Event
    from callsheet.files import File
    from callsheet.limits import Limits
    from callsheet.messages import Image, Reply, Usage
    from callsheet.models.model import Model
    from callsheet.models.own_price import Price
    from callsheet.registry import Registry
    from callsheet.run.view import Run
    from callsheet.server.app import create_app
    from callsheet.tools.mcp import mcp
    from callsheet.tools.openapi import openapi
    from callsheet.tools.tool import Tool, tool
    from callsheet.tools.waits import Ask, Later, ask_user

_HOMES = {
    "Agent": "agent",
    "Ask": "tools.waits",
    "Call": "calls",
    "Caller": "context",
    "CallsheetError": "errors",
    "Context": "context",
    "Event": "events",
    "File": "files",
    "Image": "messages",
    "JournalError": "errors",
    "Later": "tools.waits",
    "Limits": "limits",
    "Model": "models.model",
    "ModelError": "errors",
    "OverBudget": "errors",
    "Price": "models.own_price",
    "Registry": "registry",
    "Reply": "messages",
    "Run": "run.view",
    "RunFailed": "errors",
    "RunNotFound": "errors",
    "Suspended": "errors",
    "Tool": "tools.tool",
    "ToolError": "errors",
    "Usage": "messages",
    "UsageError": "errors",
    "ask_user": "tools.waits",
    "create_app": "server.app",
    "mcp": "tools.mcp",
    "openapi": "tools.openapi",
    "tool": "tools.tool",
}
__all__ = [
    "Agent",
    "Ask",
    "Call",
    "Caller",
    "CallsheetError",
    "Context",
    "Event",
    "File",
    "Image",
    "JournalError",
    "Later",
    "Limits",
    "Model",
    "ModelError",
    "OverBudget",
    "Price",
    "Registry",
    "Reply",
    "Run",
    "RunFailed",
    "RunNotFound",
    "Suspended",
    "Tool",
    "ToolError",
    "Usage",
    "UsageError",
    "ask_user",
    "create_app",
    "mcp",
    "openapi",
    "tool",
]

if not TYPE_CHECKING:  # A type checker should still refuse a misspelt name.
    __getattr__ = loader(__name__, _HOMES)

    def __dir__() -> list[str]:
        return __all__
