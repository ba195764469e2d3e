"""Names that every provider takes, for tools and parameters that have others."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Container
from typing import Any

from callsheet.jsontext import Json
from callsheet.messages import TOOL_NAME
from callsheet.subschemas import GROUPS

PARAMETER_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # Anthropic's rule, the narrowest


def wire_names(
    names: Collection[str], legal: re.Pattern[str] = TOOL_NAME, taken: Container[str] = ()
) -> dict[str, str]:
    """Map each name to a legal one, whatever their order. A legal name maps to itself."""
    plain = {
        name: name if legal.fullmatch(name) else re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_")
        for name in names
    }
    uses = Counter(plain.values())
    for name, wire in plain.items():
        clear = name.isascii() and uses[wire] == 1 and wire not in taken and legal.fullmatch(wire)
        if not clear and not legal.fullmatch(name):
            digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
            stem = wire if re.match("[A-Za-z]", wire) else f"x{wire}"
            wire = f"{stem[:50]}_{digest}"
            while wire in uses or wire in taken:
                wire += "_"
            plain[name] = wire
            uses[wire] = 1
    return plain


def described(name: str, wire: str, description: str) -> str:
    """The description, with the real name before it if that is not ASCII and so was replaced."""
    return description if name == wire or name.isascii() else f"{name}: {description}".strip(": ")


def wire_parameters(schema: Json) -> tuple[Json, dict[str, str]]:
    """Give the schema with legal top-level keys, and the real name of each key that changed."""
    names = wire_names(_keys(schema), PARAMETER_NAME)
    changed = {name: wire for name, wire in names.items() if name != wire}
    if not changed:
        return schema, {}
    return _renamed(schema, changed), {wire: name for name, wire in changed.items()}


def _keys(schema: Any) -> dict[str, None]:
    if not isinstance(schema, dict):
        return {}
    inner = (key for group in GROUPS for branch in schema.get(group, ()) for key in _keys(branch))
    return dict.fromkeys((*schema.get("properties", ()), *inner))


def _renamed(schema: Any, wires: dict[str, str]) -> Any:
    if not isinstance(schema, dict):
        return schema
    result: Json = schema | {
        g: [_renamed(b, wires) for b in schema[g]] for g in GROUPS if g in schema
    }
    if "required" in schema:
        result["required"] = [wires.get(name, name) for name in schema["required"]]
    if "properties" in schema:
        result["properties"] = {}
        for name, inner in schema["properties"].items():
            if name in wires and not name.isascii() and isinstance(inner, dict):
                text = described(name, wires[name], inner.get("description", ""))
                inner = inner | {"description": text}
            result["properties"][wires.get(name, name)] = inner
    return result
