"""A LangChain tool object as a function and a schema. It is imported only for such an object."""

import inspect
import traceback
from collections.abc import Callable
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, InjectedToolCallId, ToolException
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_function
from langchain_core.utils.pydantic import get_fields

from callsheet.context import Context
from callsheet.errors import Doubtful, ToolError, UsageError
from callsheet.jsontext import Json
from callsheet.tools.annotations import hint_of, parts_of
from callsheet.tools.functions import innermost
from callsheet.tools.injected import injector
from callsheet.tools.returns import ReturnType

_FILLED_BY_LANGCHAIN = ("RunnableConfig()", "BaseRunManager()", "BaseCallbackManager()")


class Adapted:
    """`function` takes the context and the model's arguments, and has LangChain run the tool."""

    def __init__(self, original: Any) -> None:
        self._original = original
        self.name: str = original.name
        self.description: str = original.description
        self._awaits, self._body = _body_of(original)
        has_artifact = original.response_format == "content_and_artifact"
        self.returns = ReturnType(self.name, innermost(self._body), first_of_pair=has_artifact)
        self._hidden: set[str] = set()
        self._takes_call_id = False
        for name, hint, required in self._inputs():
            self._hide_if_injected(name, hint, required)
        self.parameters = self._schema()
        # With a handler, LangChain would return a failure as if it were a result.
        unhandled = {"handle_tool_error": False, "handle_validation_error": False}
        self._tool = original.model_copy(update=unhandled)

    def _inputs(self) -> list[tuple[str, Any, bool]]:
        """Each input's name and type, and whether it is required.

        Both the schema and the function are read, since either may mark an input as injected.
        """
        found = []
        if isinstance(model := self._original.args_schema, type):
            fields: dict[str, Any] = get_fields(model)
            for name, hint in get_all_basemodel_annotations(model).items():
                if field := fields.get(name):
                    is_v2 = hasattr(field, "is_required")
                    found.append((name, hint, field.is_required() if is_v2 else field.required))
        for name, parameter in inspect.signature(self._body).parameters.items():
            try:
                hint = hint_of(parameter.annotation, innermost(self._body))
            except Exception:  # LangChain can't read it either, so it marks nothing.
                hint = Any
            found.append((name, hint, parameter.default is parameter.empty))
        return found

    def _hide_if_injected(self, name: str, hint: Any, required: bool) -> None:
        marks = list(parts_of(hint))
        if not (mark := injector(name, marks)):
            return
        self._hidden.add(name)
        if any(m is InjectedToolCallId or isinstance(m, InjectedToolCallId) for m in marks):
            self._takes_call_id = True
        elif required and mark not in _FILLED_BY_LANGCHAIN:
            raise UsageError(
                f"Tool {self.name!r}: parameter {name!r} is filled by {mark}, and "
                "nothing fills it here. Wrap the tool in a function that takes it from ctx.caller "
                "or ctx.deps."
            )

    def _schema(self) -> Json:
        declared = self._original.tool_call_schema
        if isinstance(declared, dict):
            schema = dict(declared)
        elif self._original.args_schema and hasattr(declared, "model_json_schema"):
            schema = dict(declared.model_json_schema())  # The converter below cuts recursion.
        else:
            schema = convert_to_openai_function(self._original)["parameters"]
        schema = {k: v for k, v in schema.items() if k not in ("title", "description")}
        properties = schema.get("properties", {})
        schema["properties"] = {k: v for k, v in properties.items() if k not in self._hidden}
        if "required" in schema:
            schema["required"] = [key for key in schema["required"] if key not in self._hidden]
        return schema

    @property
    def function(self) -> Callable[..., Any]:
        return self._call_async if self._awaits else self._call

    def _call(self, ctx: Context[Any], /, **arguments: Any) -> Any:
        try:
            return self._content(self._tool.run(**self._request(ctx, arguments)))
        except (ToolException, ValueError) as error:
            raise self._explained(error) from error.__cause__

    async def _call_async(self, ctx: Context[Any], /, **arguments: Any) -> Any:
        try:
            return self._content(await self._tool.arun(**self._request(ctx, arguments)))
        except (ToolException, ValueError) as error:
            raise self._explained(error) from error.__cause__

    def _request(self, ctx: Context[Any], arguments: Json) -> Json:
        return {
            # An open schema lets a model send keys that it was never offered.
            "tool_input": {k: v for k, v in arguments.items() if k not in self._hidden},
            "config": ensure_config(),
            "tool_call_id": ctx.key if self._takes_call_id else None,
        }

    def _content(self, output: Any) -> Any:
        return output.content if type(output).__name__ == "ToolMessage" else output

    def _explained(self, error: Exception) -> Exception:
        # Like MCP's isError, this may be raised halfway through a write.
        if isinstance(error, ToolException):
            handler = self._original.handle_tool_error
            text = handler(error) if callable(handler) else handler
            return Doubtful(str(error if isinstance(text, bool | None) else text))
        if _was_raised_by_parsing(error, self._tool):
            return ToolError(f"The arguments were refused: {error}")
        return error


def _body_of(tool: Any) -> tuple[bool, Callable[..., Any]]:
    """Whether the tool is awaited, and the function that its author wrote."""
    if hasattr(tool, "func") and hasattr(tool, "coroutine"):
        return bool(tool.coroutine), tool.coroutine or tool.func
    awaits = type(tool)._arun is not BaseTool._arun
    return awaits, tool._arun if awaits else tool._run


def _was_raised_by_parsing(error: Exception, tool: Any) -> bool:
    """Whether a validator of the schema raised it, so that the tool's body never ran."""
    frames = traceback.walk_tb(error.__traceback__)
    names = (f.f_code.co_name for f, _ in frames if f.f_locals.get("self") is tool)
    return "_parse_input" in names
