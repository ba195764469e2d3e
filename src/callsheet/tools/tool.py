"""A tool: a function, the shape of its arguments, and the rules for running it."""

import copy
import functools
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    NamedTuple,
    Self,
    TypedDict,
    Unpack,
    overload,
)

from typing_extensions import ParamSpec, TypeVar

from callsheet.calls import Wait
from callsheet.context import Context
from callsheet.errors import UsageError
from callsheet.jsontext import Json
from callsheet.subschemas import nodes
from callsheet.tools.checks.schema import load
from callsheet.tools.docstrings import read_docstring
from callsheet.tools.functions import docstring_of, innermost, is_async, is_method, name_of
from callsheet.tools.returns import Declared, ReturnType
from callsheet.tools.shape import Invalid, Parsed, Shape
from callsheet.tools.signature import Signature
from callsheet.tools.threads import call_anywhere

if TYPE_CHECKING:
    from callsheet.tools.reading import Reader

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any, covariant=True)
Q = ParamSpec("Q", default=...)
T = TypeVar("T", default=Any)


class Returns(NamedTuple):
    """The JSON Schemas of what a source's tool may return, and what their references point into."""

    schemas: Sequence[Json]
    root: Json


class Options(TypedDict, total=False):
    read_only: bool  # It changes nothing, so it may run beside other reads, and run again.
    idempotent: bool  # A write that is safe to run again with the same `ctx.key`.
    repeatable: bool  # It is meant to be called again with the same arguments, like a key press.
    approval: bool | Callable[..., Any]  # or a function of `ctx` and any of its parameters
    approver: str | None  # a scope that whoever decides a waiting call needs, beside `approve`
    expires: float | None  # seconds after which a call that waits for approval is denied
    scope: str | None  # what a caller needs to see it
    timeout: float | None  # seconds, in place of Limits.tool_seconds
    strict: bool  # Ask the provider to constrain the arguments.
    isolated: bool  # Run it in a process, which a timeout kills.
    untrusted: bool  # Its results may hold a stranger's words, so the guard applies after one.
    targets: Sequence[str] | None  # the arguments that say whom or what it reaches; [] is nobody
    vouches: Sequence[str] | bool  # the fields of its result that no stranger can set; True is all


class Tool(Generic[P, R]):
    """Made by `@tool` or `Tool.from_schema`. Calling it calls the function, with no checks."""

    read_only = idempotent = repeatable = strict = isolated = untrusted = False
    targets: Sequence[str] | None = None
    vouches: Sequence[str] | bool = False
    # When the guard may hold its calls. It is "if asked" for a source with `approval="none"`, which
    # takes `Agent(guard=True)`, and "never" for a tool that reaches nobody but the user.
    guarded: Literal["by default", "if asked", "never"] = "by default"
    address = ""  # where a source sends this tool's calls; empty for a function of this program
    result_schemas: Callable[[], Returns] | None = None  # what a source says that it returns
    child: Any = None  # the run layer's `Child`, if a call starts a child run in place of `fn`
    approval: bool | Callable[..., Any] = False
    approver: str | None = None
    expires: float | None = None
    scope: str | None = None
    timeout: float | None = None

    def __init__(
        self,
        fn: Callable[P, R],
        name: str | None = None,
        description: str | None = None,
        parameters: Json | None = None,
        **options: Unpack[Options],
    ) -> None:
        adapted = None
        if _is_from_langchain(fn):
            from callsheet.tools.langchain import Adapted

            adapted = Adapted(fn)
            fn, name = adapted.function, adapted.name if name is None else name
            description = adapted.description if description is None else description
            parameters = adapted.parameters if parameters is None else parameters
        if not callable(fn) and not isinstance(fn, classmethod):
            raise UsageError(f"A tool must be a function, not {fn!r:.80}.")
        inner = _tool_within(fn)
        fn = fn.fn if isinstance(fn, Tool) else fn
        self.fn: Callable[..., Any] = fn
        plain = fn.__func__ if isinstance(fn, classmethod | staticmethod) else fn
        source = innermost(plain)
        functools.update_wrapper(self, plain, updated=())
        if inner:  # Wrapping or renaming a tool drops none of its rules.
            kept: Any = {key: getattr(inner, key) for key in Options.__annotations__}
            options, self.address, self.guarded = kept | options, inner.address, inner.guarded
            self.result_schemas = inner.result_schemas
            self.child = inner.child if fn is inner.fn else None
            name = inner.name if name is None else name
            description = inner.description if description is None else description
            parameters = inner.parameters if inner._raw and parameters is None else parameters
        self.name: str = name_of(plain, source) if name is None else name
        self.unbound = not isinstance(fn, staticmethod) and is_method(plain)
        self._raw: bool = parameters is not None
        self._awaits = is_async(plain)
        try:
            _check_definition(self.name, description, source, options)
            vars(self).update(options)
            self._signature = Signature(plain, skip_self=self.unbound)
            if parameters is None:
                summary, described = read_docstring(docstring_of(plain, source))
                self._shape = self._signature.shape(described, strict=self.strict)
            else:
                summary, self._shape = "", Shape(_object_schema(parameters), strict=self.strict)
                self._signature.must_take(self._shape.keys)
            self.description: str = summary if description is None else description
            self.parameters: Json = self._shape.schema
            self._rule = None
            if callable(self.approval):
                from callsheet.tools.approval import Rule

                own = None if self._raw else self._signature
                self._rule = Rule(self.approval, self._shape, own)
            # The return type may be local to where the inner tool was defined.
            if inner and source is innermost(inner.fn):
                self._returns: ReturnType = inner._returns
            else:
                self._returns = adapted.returns if adapted else ReturnType(self.name, source)
            if self.targets or self.vouches:
                from callsheet.tools.labels import check_targets, check_vouches

                check_targets(self.targets or (), self.parameters)
                if self.vouches:
                    check_vouches(self.vouches, self._returns.declared)
        except UsageError as error:
            raise UsageError(f"Tool {self.name!r:.100}: {error}") from error.__cause__
        self.approval_reads_context = bool(self._rule and self._rule.signature.contexts)
        self.takes_context = bool(self._signature.contexts) or self.isolated

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        parameters: Json,
        fn: Callable[..., T],
        **options: Unpack[Options],
    ) -> "Tool[..., T]":
        """A tool declared by raw JSON Schema. It is run as `fn(**arguments)`."""
        return Tool(fn, name, description, {} if parameters is None else parameters, **options)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.fn(*args, **kwargs)  # type: ignore[no-any-return]

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: None, owner: type) -> Self: ...
        @overload
        def __get__(
            self: "Tool[Concatenate[Any, Q], T]", instance: object, owner: type
        ) -> "Tool[Q, T]": ...
        def __get__(self, instance: Any, owner: type) -> Any: ...

    else:

        def __get__(self, instance, owner=None):
            if not self.unbound or (instance is None and not isinstance(self.fn, classmethod)):
                return self
            bound = copy.copy(self)
            bound.fn = bound.__wrapped__ = self.fn.__get__(instance, owner)
            bound.unbound = False
            return bound

    def __repr__(self) -> str:
        return f"<Tool {self.name}({', '.join(self.parameters.get('properties', ()))})>"

    @functools.cached_property
    def declared_keys(self) -> frozenset[str]:
        """The names that its parameters have, at any depth."""
        found = nodes(self.parameters)
        return frozenset(name for node in found for name in node.get("properties") or ())

    @property
    def result_type(self) -> Declared:
        return self._returns.declared

    @property
    def returns_a_wait(self) -> bool:
        """Whether its return type names `Ask` or `Later`, or it starts a child, which may wait."""
        classes = self._returns.declared.classes
        return bool(self.child) or any(issubclass(kind, Wait) for kind in classes)

    def check(self, text: str) -> Parsed | Invalid:
        """Check the arguments of a call that is known to be whole."""
        if len(text) > 64 or text.strip() not in ("", "null", "None", '""'):
            return self._shape.check(text)
        parsed = self._shape.check("{}")
        if isinstance(parsed, Invalid):
            return parsed
        return Parsed(parsed.json, parsed.value, ("no arguments",))

    def shown(self, parsed: Parsed) -> str:
        """The arguments as an approver sees them. Calls that mean the same give the same text."""
        return self._shape.shown(parsed)

    async def needs_approval(self, parsed: Parsed, ctx: Context[Any]) -> bool | str:
        return await self._rule.ask(parsed, ctx) if self._rule else bool(self.approval)

    async def invoke(self, parsed: Parsed, ctx: Context[Any]) -> object:
        """Run the function and read its result.

        Cancelling abandons its thread, or kills its process.
        """
        args, kwargs = self._signature.bind(parsed.value, ctx)
        if self.isolated:
            from callsheet.tools.isolated.parent import in_process

            return await in_process(self.fn, args, kwargs, self._reader(), ctx)
        if not self._awaits:
            return await call_anywhere(self._reader().call, True, [self.fn, args, kwargs], {})
        value = await call_anywhere(self.fn, True, args, kwargs)
        if type(value) is str:
            return value
        return await call_anywhere(self._reader().read, True, [value], {})

    def _reader(self) -> "Reader":
        from callsheet.tools.reading import Reader

        return Reader(self._returns.declared, is_write=not self.read_only)


@overload
def tool(
    fn: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[Options],
) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[Options]
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    fn: Any = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[Options],
) -> Any:
    """Make a function a tool, declared by its signature and docstring.

    Use it as `@tool`, as `@tool(read_only=True)`, or as `tool(fn, ...)` around a function or a tool
    that you already have.
    """
    if fn is None:
        return functools.partial(tool, name=name, description=description, **options)
    return Tool(fn, name, description, **options)


def _is_from_langchain(value: object) -> bool:
    # Unless LangChain has been imported, no value can be a tool of its.
    module = sys.modules.get("langchain_core.tools.base")
    return module is not None and isinstance(value, module.BaseTool)


def _tool_within(fn: Any) -> Tool | None:
    fn = inspect.unwrap(fn, stop=lambda layer: isinstance(layer, Tool))
    if isinstance(fn, functools.partial):
        return _tool_within(fn.func)
    return fn if isinstance(fn, Tool) else None


def _check_definition(name: object, description: object, source: Any, options: Options) -> None:
    if name == "<lambda>":
        raise UsageError('a lambda has no name. Give it one: tool(fn, name="...").')
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise UsageError("its name must be one line of text.")
    if not isinstance(description, str | None):
        raise UsageError("its description must be text.")
    if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
        raise UsageError("it yields. Return one result, and report on the way with ctx.progress.")
    for key, value in options.items():
        if key not in Options.__annotations__:
            raise UsageError(
                f"{key} is no option. There are: {', '.join(Options.__annotations__)}."
            )
        if key in ("timeout", "expires"):
            number: Any = value
            right = value is None or (type(value) in (int, float) and 0 < number < math.inf)
            wanted = "a number of seconds above 0"
        elif key in ("scope", "approver"):
            right, wanted = value is None or (isinstance(value, str) and value != ""), "a name"
        elif key == "targets":
            right, wanted = value is None or is_paths(value), 'a list of arguments, like ["to"]'
        elif key == "vouches":
            right, wanted = isinstance(value, bool) or is_paths(value), "a list of fields, or True"
        elif key == "approval":
            right, wanted = isinstance(value, bool) or callable(value), "True, False or a function"
        else:
            right, wanted = isinstance(value, bool), "True or False"
        if not right:
            raise UsageError(f"{key} must be {wanted}, not {value!r:.80}.")


def is_paths(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(v, str) and v for v in value)


def _object_schema(parameters: object) -> Json:
    if not isinstance(parameters, dict):
        raise UsageError(f"its parameters must be a JSON Schema as a dict, not {parameters!r:.80}.")
    schema = load(parameters)
    if "object" not in (kind := schema.get("type", "object")):
        raise UsageError(f"its parameters must be of type object, not {kind}.")
    return schema | {"type": "object"}
