"""Reading annotations one at a time, so that one that can't be resolved costs only itself."""

import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any, get_args, get_origin

from callsheet.tools.functions import local_names


def hint_of(
    annotation: Any,
    owner: Any,
    may_import: bool = False,
    stand_in: Callable[[str], Any] | None = None,
) -> Any:
    """The type that an annotation of a function or class means. It raises if that is unknown.

    With `may_import`, it makes the imports under `if TYPE_CHECKING:` that the annotation needs.
    `stand_in` gives what takes the place of a name that is not found.
    """
    if annotation is inspect.Parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    module = sys.modules.get(getattr(owner, "__module__", ""))
    names = getattr(owner, "__globals__", getattr(module, "__dict__", {}))
    try:
        return typing.get_type_hints(holder, names, {}, include_extras=True)["it"]
    except NameError:
        known = _locals(owner)
    while True:
        try:
            return typing.get_type_hints(holder, names, known, include_extras=True)["it"]
        except NameError as error:
            if not error.name or error.name in known:
                raise
            if may_import:
                from callsheet.tools.typing_imports import imported_for_typing

                known |= imported_for_typing(names.get("__name__", ""), error.name)
            if error.name not in known:
                if stand_in is None:
                    raise
                known[error.name] = stand_in(error.name)


def _locals(owner: Any) -> dict[str, Any]:
    """The names of the functions and classes that `owner` is being defined in."""
    found: dict[str, Any] = {}
    if instance := getattr(owner, "__self__", None):
        found |= {name: inspect.getattr_static(instance, name) for name in dir(type(instance))}
    if not hasattr(owner, "__qualname__"):  # a type alias
        return {owner.__name__: owner}
    if isinstance(owner, type):
        found[owner.__name__] = owner
    return local_names(owner) | found


def parts_of(hint: Any, aliases: tuple[Any, ...] = ()) -> Iterator[Any]:
    """A hint, and the types and marks that its unions, aliases and `Annotated` stand for."""
    yield hint
    origin = get_origin(hint)
    if origin in (Annotated, typing.Union, types.UnionType):
        for argument in get_args(hint):
            yield from parts_of(argument, aliases)
    elif type(alias := origin or hint).__name__ == "TypeAliasType" and alias not in aliases:
        yield from parts_of(alias.__value__, (*aliases, alias))
