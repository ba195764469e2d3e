"""Writes what a type's default factories made into an answer's JSON, so that it is made once."""

import dataclasses
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

_MASK = "**********"  # pydantic writes a secret so. It is left to its factory, and never stored.


def with_made_values(given: Any, built: Any) -> Any:
    """The JSON value `given`, with each field that a factory added when `built` was made of it."""
    if isinstance(built, RootModel):
        return with_made_values(given, built.root)
    if isinstance(given, list) and isinstance(built, list | tuple) and len(given) == len(built):
        return list(map(with_made_values, given, built))
    if not isinstance(given, dict):
        return given
    filled = dict(given)
    for key, value, has_factory in _fields(built):
        if key in given:
            filled[key] = with_made_values(given[key], value)
        elif has_factory:
            made = to_jsonable_python(value, round_trip=True, fallback=str)
            if _MASK not in str(made):
                filled[key] = made
    return filled


def _fields(built: Any) -> list[tuple[str, Any, bool]]:
    """Each field's key in JSON, its value, and whether a factory may have made that."""
    if isinstance(built, dict):
        return [(str(to_jsonable_python(key)), value, True) for key, value in built.items()]
    infos = getattr(type(built), "__pydantic_fields__", {})
    if isinstance(built, BaseModel) or infos:
        return [
            (_key(name, info), getattr(built, name, None), info.default_factory is not None)
            for name, info in infos.items()
            if info.init is not False and not info.exclude
        ]
    if dataclasses.is_dataclass(built):
        return [
            (one.name, getattr(built, one.name), one.default_factory is not dataclasses.MISSING)
            for one in dataclasses.fields(built)
            if one.init
        ]
    return []


def _key(name: str, info: Any) -> str:
    aliases = getattr(info.validation_alias, "choices", [info.validation_alias])
    return next((alias for alias in aliases if isinstance(alias, str)), name)
