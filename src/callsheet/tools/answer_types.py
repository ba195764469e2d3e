"""Finds the type of an `Ask` again when its answer comes, for what JSON Schema can't check.

The journal keeps only the schema. If the type has validators, the schema's `$comment` holds a
reference to it: its name, or for a type that has none a ticket that only the asking process knows.
A name is only looked up among the modules that are loaded, so a journal never causes an import.
"""

import logging
import operator
import sys
import types
import typing
from collections import OrderedDict
from functools import reduce
from pathlib import Path
from typing import Any

from callsheet.errors import UsageError
from callsheet.ids import random_hex
from callsheet.jsontext import Json, decode_exact, encode
from callsheet.tools.shape import Shape

_MARK = "callsheet:type "
_MOST_KEPT = 10_000
_asked: OrderedDict[str, Any] = OrderedDict()  # by ticket, the latest types that have no name
log = logging.getLogger("callsheet")


def schema_of(kind: Any) -> Json:
    """The schema to store with a question that has this type."""
    shape = Shape.of(kind)
    if not shape.has_validators:  # A schema from a model or a client must not name a type.
        return {key: value for key, value in shape.stored.items() if key != "$comment"}
    reference = _name_of(kind)
    try:
        is_named = _named(reference) == kind
    except LookupError:
        is_named = False
    if not is_named:
        log.warning(
            "Only this process can check the answer to an Ask of %.100r. Put its validators in a "
            "class at the top level of a module.",
            kind,
        )
        reference = random_hex(16)
        _asked[reference] = kind
        if len(_asked) > _MOST_KEPT:
            _asked.popitem(last=False)
    return shape.stored | {"$comment": _MARK + encode(reference).decode()}


def type_of(schema: Json) -> Any:
    """The type whose validators an answer must pass, or None if the schema is all there is."""
    comment = schema.get("$comment")
    if not isinstance(comment, str) or not comment.startswith(_MARK):
        return None
    written = comment.removeprefix(_MARK)
    try:
        reference = decode_exact(written)
        is_ticket = isinstance(reference, str) and ":" not in reference
        return _asked[reference] if is_ticket else _named(reference)
    except (LookupError, ValueError, TypeError):
        raise UsageError(
            f"The answer must pass the validators of a type that this process lacks: {written:.200}"
            ". Answer in the program that asked, or give the command its FILE.py. Or deny the "
            "call, so that the model can ask anew."
        ) from None


def _name_of(kind: Any) -> Any:
    """`module:Class`, or for `list[Class]` and the like a list of the origin and its arguments."""
    origin = typing.get_origin(kind)
    if origin is not None:
        head = "|" if origin in (typing.Union, types.UnionType) else _name_of(origin)
        return [head, *map(_name_of, typing.get_args(kind))]
    if kind is types.NoneType or kind is ...:
        return None if kind is types.NoneType else "..."
    module = getattr(kind, "__module__", "")
    if module == "__main__":  # A command loads the same file under its own name.
        module = _name_of_main()
    return f"{module}:{getattr(kind, '__qualname__', '')}"


def _name_of_main() -> str:
    return Path(getattr(sys.modules["__main__"], "__file__", "__main__")).stem


def _named(name: Any) -> Any:
    if name is None or name == "...":
        return name and ...
    if isinstance(name, list):
        arguments = tuple(map(_named, name[1:]))
        return reduce(operator.or_, arguments) if name[0] == "|" else _named(name[0])[arguments]
    module, _, path = name.partition(":")
    for home in (module, "__main__") if module == _name_of_main() else (module,):
        found: Any = sys.modules.get(home)
        for part in path.split("."):
            found = getattr(found, part, None)
        if isinstance(found, type):
            return found
    raise LookupError(name)
