"""A tool's approval function, which takes `ctx` and any of the tool's own parameters."""

import copy
from collections.abc import Callable, Hashable
from typing import Any

import jiter

from callsheet.context import Context
from callsheet.errors import UsageError
from callsheet.jsontext import Json
from callsheet.tools.functions import is_async
from callsheet.tools.shape import Parsed, Shape
from callsheet.tools.signature import VARIADIC, Signature
from callsheet.tools.threads import call_anywhere


class Rule:
    def __init__(self, fn: Callable[..., Any], shape: Shape, tool: Signature | None) -> None:
        """`tool` is None for one that is declared by raw JSON Schema."""
        self._fn, self._shape, self._tool = fn, shape, tool
        self.signature = Signature(fn, context_name="ctx")
        known = [*tool.given, *tool.bound] if tool else shape.keys
        for name, parameter in self.signature.given.items():
            if name not in known and parameter.kind not in VARIADIC:
                choices = ", ".join(["ctx", *known])
                raise UsageError(f"its approval function takes {name!r}. It may take: {choices}.")

    async def ask(self, parsed: Parsed, ctx: Context[Any]) -> bool | str:
        """Whether the call needs approval. Text says that it does, and why."""
        wanted, values = self.signature.given, self._values(parsed)
        if not any(p.kind is p.VAR_KEYWORD for p in wanted.values()):
            values = {name: value for name, value in values.items() if name in wanted}
        args, kwargs = self.signature.bind(values, ctx)
        verdict = await call_anywhere(self._fn, is_async(self._fn), args, kwargs)
        return verdict if isinstance(verdict, str) else bool(verdict)

    def _values(self, parsed: Parsed) -> Json:
        """Copies of the arguments and defaults, so that the function can't change the tool's."""
        if self._tool is None:
            absent = {
                name: None
                for name, p in self.signature.given.items()
                if p.default is p.empty and p.kind not in VARIADIC
            }
            return absent | dict(jiter.from_json(self._shape.shown(parsed).encode()))
        # A hashable default is not copied, so that a test like `x is MISSING` still works.
        defaults = {
            name: p.default if isinstance(p.default, Hashable) else copy.deepcopy(p.default)
            for name, p in self._tool.given.items()
            if name not in parsed.value
        }
        return self._tool.bound | defaults | dict(copy.deepcopy(parsed.value))
