"""Arguments of JSON's own types. Most tools have no others, and so need not import pydantic."""

import types
import typing
from typing import Any, ClassVar, Literal, NotRequired, get_args, get_origin

import msgspec

from callsheet.jsontext import Json
from callsheet.subschemas import KINDS
from callsheet.tools.checks.coerce import Path


class PlainBuilder:
    """Makes values from JSON, as `typed.Builder` does. A test checks that the two agree."""

    options: ClassVar[dict[str, Any]] = {}

    def __init__(self, hints: dict[str, Any], properties: Json) -> None:
        required = [name for name, hint in hints.items() if get_origin(hint) is not NotRequired]
        self.schema: Json = {
            "type": "object",
            "properties": properties,
            **({"required": required} if required else {}),
            "additionalProperties": False,
        }
        make: Any = typing.TypedDict
        self._decode = msgspec.json.Decoder(make("Arguments", hints)).decode

    def build(self, text: str) -> tuple[Any, list[tuple[Path, str]]]:
        return self._decode(text), []


def plain_builder(hints: dict[str, Any]) -> PlainBuilder | None:
    properties = {name: _schema(hint) for name, hint in hints.items()}
    return PlainBuilder(hints, properties) if all(properties.values()) else None


def _schema(hint: Any) -> Json | None:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is NotRequired:
        return _schema(arguments[0])
    if isinstance(hint, type) and hint in (str, int, float, bool):
        return {"type": KINDS[hint]}
    if origin is Literal and len(arguments) > 1 and all(type(a) is str for a in arguments):
        return {"type": "string", "enum": list(arguments)}
    if origin is list and arguments and (items := _schema(arguments[0])):
        return {"type": "array", "items": items}
    if origin in (typing.Union, types.UnionType) and arguments[1:] == (types.NoneType,):
        return (inner := _schema(arguments[0])) and {"anyOf": [inner, {"type": "null"}]}
    return None
