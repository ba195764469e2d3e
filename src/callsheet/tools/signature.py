"""A function's parameters: which the model fills, which get the context, and how to pass them."""

import functools
import inspect
import json
import keyword
import re
import sys
import types
import typing
from collections.abc import Callable
from inspect import Parameter
from typing import TYPE_CHECKING, Annotated, Any, NotRequired, get_args, get_origin

import typing_extensions

from callsheet.context import Context
from callsheet.errors import UsageError
from callsheet.jsonrepair import Unreadable, read
from callsheet.jsontext import Json
from callsheet.subschemas import nodes
from callsheet.tools.annotations import hint_of, parts_of
from callsheet.tools.checks.plain import plain_builder
from callsheet.tools.functions import innermost
from callsheet.tools.injected import injector
from callsheet.tools.shape import Shape

if TYPE_CHECKING:
    from callsheet.tools.checks.typed import Builder

# From Python 3.14, reading a signature evaluates its annotations. This format keeps an undefined
# name as a forward reference, where the default would raise.
_LAZILY: dict[str, Any] = {"annotation_format": 3} if sys.version_info >= (3, 14) else {}
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# In JSON: text under the name of a credential, a URL with a password, or the start of a key.
_SECRET = (
    r"(?i)((api|access|secret|private|app|licen[cs]e)[-_]?key|token|secret|passw(or)?d|pwd"
    r'|authorization|credentials?|cookie)": "|://[^/@"]*:[^/@"]+@|"(sk-|bearer )'
)


class Signature:
    """`given` are the parameters that arguments fill, and `bound` those that a partial has."""

    def __init__(
        self, fn: Callable[..., Any], *, skip_self: bool = False, context_name: str = ""
    ) -> None:
        try:
            parameters = list(inspect.signature(fn, **_LAZILY).parameters.values())[skip_self:]
        except (TypeError, ValueError) as error:
            raise UsageError(f"its signature can't be read ({error}). Wrap it in a def.") from None
        self._source = innermost(fn)
        self.bound: Json = {}
        while isinstance(fn := inspect.unwrap(fn), functools.partial):
            self.bound, fn = fn.keywords | self.bound, fn.func
        parameters = [p for p in parameters if p.name not in self.bound]
        self.contexts = [
            p.name for p in parameters if p.name == context_name or self._is_context(p)
        ]
        self.given = {p.name: p for p in parameters if p.name not in self.contexts}
        self._positional = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self._named_contexts = [
            n for n in self.contexts if n not in (p.name for p in self._positional)
        ]

    def bind(self, arguments: Json, ctx: Context[Any]) -> tuple[list[Any], Json]:
        # A model's argument must never replace a value that a partial has bound.
        named = arguments | self.bound
        positional = []
        for one in self._positional:
            is_context = one.name in self.contexts
            positional.append(ctx if is_context else named.pop(one.name, one.default))
        for name in self._named_contexts:
            named[name] = ctx
        return positional, named

    def must_take(self, keys: list[str]) -> None:
        """Refuse a raw schema with a key that could never reach the function."""
        takes_any = any(p.kind is p.VAR_KEYWORD for p in self.given.values())
        for key in keys:
            if key in self._named_contexts:
                raise UsageError(f"{key!r} also names its context. Put a / after that parameter.")
            if key in self.bound or (key not in self.given and not takes_any):
                raise UsageError(f"its schema has {key!r}, which its function does not take.")

    def shape(self, described: dict[str, str], *, strict: bool) -> Shape:
        """The shape of the arguments. Its values are dicts, keyed by the Python names."""
        fields = {name: self._field(parameter) for name, parameter in self.given.items()}
        hints = {name: hint for name, (_, hint) in fields.items()}
        builder = plain_builder(hints) or _typed_builder(hints)
        if len({key for key, _ in fields.values()}) < len(fields):
            raise UsageError("two of its parameters are sent under one name. Rename one.")
        for name, (key, hint) in fields.items():
            schema = builder.schema["properties"].get(key, {})
            if description := _note(hint) or described.get(name) or described.get(key):
                schema.setdefault("description", description)
            schema.update(_declared_default(self.given[name].default))
        _drop_secret_defaults(builder.schema)
        return Shape(builder.schema, builder, strict)

    def _field(self, parameter: Parameter) -> tuple[str, Any]:
        """A parameter's key in the JSON, and its annotation in a TypedDict."""
        name, default = parameter.name, parameter.default
        if parameter.kind in VARIADIC:
            raise UsageError(
                f"a model can't fill {parameter}. Name each parameter, or use Tool.from_schema. "
                "A decorator needs functools.wraps."
            )
        try:
            hint = hint_of(parameter.annotation, self._source)
            marks = (default, *parts_of(hint))
        except Exception as error:
            raise UsageError(
                f"the annotation of parameter {name!r} can't be read: {error}. "
                "Define or import it before the tool, outside `if TYPE_CHECKING`. If it is local "
                "to a function, put @tool on the tool there."
            ) from None
        if mark := injector(name, marks):
            raise UsageError(
                f"parameter {name!r} is filled by {mark}, but here the model would choose it. "
                "Wrap the function in one that takes it from ctx.caller or ctx.deps."
            )
        if _is_field(default):
            hint = Annotated[hint, default]
        infos = [info for info in _metadata(hint) if _is_field(info)]
        aliases = [info.validation_alias for info in infos if type(info.validation_alias) is str]
        if not aliases and name.endswith("_") and keyword.iskeyword(name[:-1]):
            from pydantic import Field

            aliases = [name[:-1]]
            hint = Annotated[hint, Field(alias=name[:-1])]
        if default is not Parameter.empty and not _is_field(default):
            hint = NotRequired[hint]
        return aliases[-1] if aliases else name, hint

    def _is_context(self, parameter: Parameter) -> bool:
        if parameter.annotation is Parameter.empty:
            return parameter.name == "ctx" and parameter.kind not in VARIADIC
        try:
            parts = parts_of(hint_of(parameter.annotation, self._source))
            return any((get_origin(part) or part) is Context for part in parts)
        except Exception:
            # Context, or the type of its deps, may be imported under TYPE_CHECKING only.
            text = str(getattr(parameter.annotation, "__forward_arg__", parameter.annotation))
            return bool(re.match(r"['\"]?(callsheet\.(context\.)?)?Context\b", text))


def _metadata(hint: Any) -> tuple[Any, ...]:
    hint = get_args(hint)[0] if get_origin(hint) is NotRequired else hint
    return get_args(hint)[1:] if get_origin(hint) is Annotated else ()


def _note(hint: Any) -> str | None:
    """The text in `Annotated[str, "A city."]` or its `Doc`, also if the parameter is optional."""
    if get_origin(hint) in (NotRequired, typing.Union, types.UnionType):
        return next(filter(None, map(_note, get_args(hint))), None)
    notes = (getattr(note, "documentation", note) for note in reversed(_metadata(hint)))
    return next((note for note in notes if isinstance(note, str)), None)


def _is_field(value: object) -> bool:
    fields = sys.modules.get("pydantic.fields")  # If it was never imported, nothing is one.
    return fields is not None and isinstance(value, fields.FieldInfo)


def _typed_builder(hints: dict[str, Any]) -> "Builder":
    from callsheet.tools.checks.typed import Builder

    make: Any = typing_extensions.TypedDict
    try:
        return Builder(make("Arguments", hints))
    except UsageError:
        for name, hint in hints.items():  # Find the one to blame.
            try:
                Builder(make("Arguments", {name: hint}))
            except UsageError as error:
                raise UsageError(f"parameter {name!r}: {error}") from error.__cause__
        raise


def _drop_secret_defaults(schema: Json) -> None:
    """Keep a default such as `api_key=KEY` from the model. The function still gets it."""
    for node in nodes(schema):
        for name, inner in node.get("properties", {}).items():
            default = isinstance(inner, dict) and inner.get("default")
            if default and re.search(_SECRET, json.dumps({name: default})):
                del inner["default"]


def _declared_default(default: Any) -> Json:
    """The `default` keyword for a parameter, if JSON can say it."""
    if default is Parameter.empty or _is_field(default) or hasattr(default, "get_secret_value"):
        return {}
    try:
        if type(default) in (str, int, float, bool, types.NoneType):
            text = json.dumps(default)
        else:
            from pydantic_core import to_json

            text = to_json(default, by_alias=True).decode()
        return {"default": json.loads(read(text)[0])}
    except (ValueError, Unreadable):
        return {}
