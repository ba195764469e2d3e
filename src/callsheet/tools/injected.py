"""Recognises parameters that another framework would fill, such as the signed-in user.

Offered to a model, such a parameter would let it choose the user. The frameworks are known by
name, and never imported.
"""

from collections.abc import Iterable
from typing import Any, get_origin

_WEB = {"Depends", "Security", "Header", "Cookie"}
# By package, the classes that mark such a parameter as its type, default or `Annotated` metadata.
# Their subclasses count too, such as LangGraph's InjectedState and ToolRuntime.
_MARKS = {
    "fastapi": _WEB,
    "litestar": {"DependencyKwarg"},
    "ninja": _WEB,
    "dependency_injector": {"Provide"},
    "mcp": {"Context", "RequestContext", "ServerRequestContext", "Resolve"},
    "fastmcp": {"Context", "Dependency"},
    "docket": {"Dependency"},  # FastMCP's Depends() and CurrentAccessToken() come from these two.
    "uncalled_for": {"Dependency"},
    "langchain_core": {
        "InjectedToolArg",
        "_DirectlyInjectedToolArg",
        "RunnableConfig",
        "BaseRunManager",
        "BaseCallbackManager",
    },
    "langgraph": {"Runtime", "ToolRuntime"},
    "pydantic_ai": {"RunContext"},
    "agents": {"RunContextWrapper"},
    "agno": {"RunContext"},
    "google": {"ReadonlyContext", "ToolContext"},
    "strands": {"ToolContext"},
}


def injector(name: str, marks: Iterable[Any]) -> str | None:
    """What would fill a parameter with this name and these types and marks, if anything."""
    if len(name) > 4 and name[:2] == name[-2:] == "__":  # __user__, __metadata__ and the like
        return "Open WebUI"
    for mark in marks:
        mark = get_origin(mark) or mark
        for kind in (mark if isinstance(mark, type) else type(mark)).__mro__:
            if kind.__name__ in _MARKS.get(kind.__module__.partition(".")[0], ()):
                return f"{kind.__name__}()"
    return None
