"""A tool's return annotation, as the fields that it declares at each place of a result.

Nothing is validated here. The one question is which fields a model may be shown.
"""

import inspect
import logging
import types
import typing
from collections.abc import AsyncIterable, Awaitable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typing_extensions
from msgspec import Struct

from callsheet.tools.annotations import hint_of
from callsheet.tools.fields import field_names

_WRAPPERS = (Annotated, typing.Required, typing.NotRequired, typing.Final)
_COLLECTION_MODULES = ("builtins", "collections", "collections.abc")
log = logging.getLogger("callsheet")


class Declared(Struct, eq=False):
    """What may stand at one place. A union fills in several of these attributes."""

    anything: bool = False
    in_record: bool = False  # This place is a field of a declared record, or lies within one.
    classes: tuple[type, ...] = ()  # types that declare no fields, such as `str` or `DataFrame`
    is_secret: bool = False  # One of those classes is like pydantic's `SecretStr`.
    literals: tuple[Any, ...] = ()
    records: list["Record"] = []
    items: "Declared | None" = None  # of a list, tuple, set or iterator
    positions: list["Declared"] = []  # of `tuple[A, B]`
    values: "Declared | None" = None  # of a mapping

    @property
    def takes_plain(self) -> bool:
        """Whether text or a number fits here."""
        return self.anything or bool(self.literals or set(self.classes) - {types.NoneType})

    @property
    def is_unresolved(self) -> bool:
        return any(isinstance(kind, _Unfound) for kind in self.classes)


class Record(Struct, eq=False):
    """A model, dataclass, TypedDict or the like."""

    kind: Any
    fields: dict[str, Declared]
    aliases: dict[str, str]


ANYTHING = Declared(anything=True)


class _Unfound(type):
    """The kind of class that stands in for a type that was not found. Only its name is known.

    So a value fits it if its class has that name, and the fields of any other stay hidden.
    """

    def __instancecheck__(cls, value: Any) -> bool:
        return type(value).__name__ == cls.__name__

    def __getattr__(cls, name: str) -> Any:  # as in `pandas.DataFrame`
        if name.startswith(("_", "model_", "get_secret_value")):  # Others probe classes for these.
            raise AttributeError(name)
        return _stand_in(name)

    def __getitem__(cls, arguments: Any) -> Any:
        return cls


@lru_cache(maxsize=256)
def _stand_in(name: str) -> Any:
    return getattr(typing, name, None) or _Unfound(name, (), {"__module__": "(not found)"})


class ReturnType:
    def __init__(self, tool: str, function: Any, first_of_pair: bool = False) -> None:
        """With `first_of_pair`, the function returns two values, and the result is the first."""
        self._function, self._first_of_pair = function, first_of_pair
        self._declared, self._problem = _resolve(function)
        if self._problem:
            log.warning(
                "Tool %r: its return type can't be resolved (%s). Each call looks again, also in "
                "the imports under `if TYPE_CHECKING`. Until it is found, a dict or an object of "
                "another class is left out, so define or import the type before the tool.",
                tool,
                "; ".join(sorted(self._problem)),
            )

    @property
    def declared(self) -> Declared:
        # The type may be defined further down in the tool's module. Importing it waits until now
        # too, since that could have closed a circle of imports while the module was loading.
        if self._problem:
            declared, missing = _resolve(self._function, may_import=True)
            # The names of the function that the tool was defined in are out of reach by now.
            if not missing or missing < self._problem:
                self._declared, self._problem = declared, missing
        if self._first_of_pair:
            return next(iter(self._declared.positions), ANYTHING)
        return self._declared


@lru_cache(maxsize=256)
def computed_fields(model: Any) -> dict[str, Declared]:
    """Those computed fields of a pydantic class that may hold a record or a lazy value."""
    found = {}
    for name, info in model.__pydantic_computed_fields__.items():
        getter = getattr(info.wrapped_property, "fget", None) or info.wrapped_property.func
        declared, _ = _resolve(getter, may_import=True)
        if declared.anything or declared.records or declared.items or declared.values:
            found[name] = declared
    return found


def _resolve(function: Any, may_import: bool = False) -> tuple[Declared, set[str]]:
    """What a function declares, and why parts of that could not be read."""
    if not inspect.isroutine(function):
        return ANYTHING, set()
    resolver = _Resolver(may_import)
    try:
        if (annotation := _annotations(function).get("return", Any)) is Any:
            return ANYTHING, set()
        hint = resolver.hint(annotation, function, "")
        return resolver.declared([hint], False), resolver.problems
    except Exception as error:
        return Declared(classes=(_stand_in("?"),)), {str(error)}


class _Resolver:
    def __init__(self, may_import: bool) -> None:
        self.problems: set[str] = set()
        self._may_import = may_import
        self._known: list[tuple[list[Any], Declared]] = []  # A type may contain itself.

    def hint(self, annotation: Any, owner: Any, where: str) -> Any:
        def stand_in(name: str) -> Any:
            self.problems.add(f"{where}name {name!r} is not defined")
            return _stand_in(name)

        return hint_of(annotation, owner, self._may_import, stand_in)

    def declared(self, hints: list[Any], in_record: bool) -> Declared:
        for known, declared in self._known:
            if known == hints and declared.in_record == in_record:
                return declared
        declared = Declared(in_record=in_record)
        self._known.append((hints, declared))
        items: list[Any] = []
        values: list[Any] = []
        options = [option for hint in hints for option in _options(hint)]
        for option in options:
            kind, arguments = get_origin(option) or option, get_args(option)
            if kind is Literal:
                declared.literals += arguments
            elif not isinstance(kind, type) or _takes_anything(kind):
                declared.anything = True
            elif kind.__module__.startswith("callsheet."):  # An Image is no record to fill.
                declared.classes += (kind,)
            elif names := _declared_names(kind):
                declared.records.append(self._record(kind, arguments, names))
            elif not _is_collection(kind):
                declared.classes += (kind,)
                if names := _annotated_names(kind):  # They limit any value of another class.
                    declared.records.append(self._record(kind, arguments, names))
                elif issubclass(kind, Mapping):
                    values.append(Any)
            elif issubclass(kind, Mapping):
                values.append(arguments[1] if len(arguments) == 2 else Any)
            elif kind is tuple and arguments and ... not in arguments:
                items += arguments
                if sum(get_origin(other) in (tuple, list) for other in options) == 1:
                    declared.positions = [self.declared([one], in_record) for one in arguments]
            else:
                items.append(arguments[0] if arguments else Any)
        declared.is_secret = any(hasattr(kind, "get_secret_value") for kind in declared.classes)
        declared.items = self.declared(items, in_record) if items else None
        declared.values = self.declared(values, in_record) if values else None
        return declared

    def _record(self, kind: Any, arguments: tuple[Any, ...], names: list[str]) -> Record:
        variables = _variables(kind, arguments)
        if not getattr(kind, "__pydantic_complete__", True):
            kind.model_rebuild(raise_errors=False)
        infos = getattr(kind, "__pydantic_fields__", {})
        written = {
            name: (annotation, base)
            for base in reversed(kind.__mro__)
            for name, annotation in _annotations(base).items()
        }
        written |= {name: (info.annotation, kind) for name, info in infos.items()}
        fields = {}
        for name in names:
            annotation, owner = written.get(name, (Any, kind))
            where = f"{kind.__name__}.{name}: "
            try:
                hint = _filled(self.hint(annotation, owner, where), variables)
            except Exception as error:
                hint = _stand_in("?")
                self.problems.add(f"{where}{error}")
            fields[name] = self.declared([hint], True)
        aliases = {name: info.validation_alias for name, info in infos.items()}
        return Record(kind, fields, {k: v for k, v in aliases.items() if isinstance(v, str)})


def _options(hint: Any) -> Iterator[Any]:
    """The types of which a value has one, without unions, aliases and other wrappers."""
    origin, arguments = get_origin(hint), get_args(hint)
    inner: Iterable[Any]
    if origin in (typing.Union, types.UnionType):
        inner = arguments
    elif origin in _WRAPPERS or origin is typing_extensions.ReadOnly:
        inner = arguments[:1]
    elif isinstance(origin, type) and issubclass(origin, Awaitable):
        inner = arguments[-1:]
    elif type(alias := origin or hint).__name__ == "TypeAliasType":
        variables = dict(zip(alias.__type_params__, arguments, strict=False))
        inner = [_filled(hint_of(alias.__value__, alias), variables)]
    elif isinstance(hint, TypeVar):
        inner = [hint.__bound__] if hint.__bound__ else hint.__constraints__ or [Any]
    elif isinstance(hint, typing.NewType):
        inner = [hint.__supertype__]
    elif getattr(hint, "__pydantic_root_model__", False):
        inner = [hint.model_fields["root"].annotation]
    elif base := _collection_base(origin or hint):
        inner = [_filled(base, dict(zip(base.__parameters__, arguments, strict=False)))]
    else:
        yield types.NoneType if hint is None else hint
        return
    for one in inner:
        yield from _options(one)


def _collection_base(kind: Any) -> Any:
    """The `list[User]` of `class Users(list[User])`, or None."""
    if not isinstance(kind, type) or not issubclass(kind, list | tuple | set | dict):
        return None
    bases = getattr(kind, "__orig_bases__", ())
    return next((base for base in bases if get_origin(base) in (list, tuple, set, dict)), None)


def _takes_anything(kind: type) -> bool:
    """A field of pydantic's `Json` holds whatever its text was parsed into."""
    return kind in (Any, object) or (kind.__module__, kind.__name__) == ("pydantic.types", "Json")


def _is_collection(kind: type) -> bool:
    if kind.__module__ not in _COLLECTION_MODULES or issubclass(kind, str | bytes | bytearray):
        return False
    return issubclass(kind, Iterable | AsyncIterable)


def _declared_names(kind: type) -> list[str]:
    if typing_extensions.is_typeddict(kind):
        return list(_annotations(kind))
    if typing_extensions.is_protocol(kind):
        members = sorted(typing_extensions.get_protocol_members(kind))
        return [name for name in members if not callable(getattr(kind, name, None))]
    # A mapped dataclass is left to records.py, which knows what of it has been loaded.
    is_mapped = hasattr(kind, "__mapper__") and not hasattr(kind, "model_dump")
    return [] if is_mapped else field_names(kind)


def _annotated_names(kind: type) -> list[str]:
    """The attributes of a plain class that only lists them, or of a pydantic 1 model."""
    methods = (n for base in kind.__mro__[:-1] for n, v in vars(base).items() if callable(v))
    is_plain = set(methods) <= {"__init__", "__annotate_func__"}
    if hasattr(kind, "__mapper__") or not (is_plain or hasattr(kind, "__config__")):
        return []
    names = (name for base in reversed(kind.__mro__) for name in _annotations(base))
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


def _annotations(owner: Any) -> dict[str, Any]:
    return typing_extensions.get_annotations(owner, format=typing_extensions.Format.FORWARDREF)


def _variables(kind: Any, arguments: tuple[Any, ...]) -> dict[Any, Any]:
    """What the type variables of a generic class and of its bases stand for."""
    variables = dict(zip(getattr(kind, "__parameters__", ()), arguments, strict=False))
    for base in vars(kind).get("__orig_bases__", ()):
        if isinstance(origin := get_origin(base) or base, type):
            given = tuple(_filled(argument, variables) for argument in get_args(base))
            variables = _variables(origin, given) | variables
    return variables


def _filled(hint: Any, variables: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return variables.get(hint, hint)
    if variables and get_origin(hint) and (open_ones := getattr(hint, "__parameters__", ())):
        return hint[tuple(variables.get(variable, variable) for variable in open_ones)]
    return hint
