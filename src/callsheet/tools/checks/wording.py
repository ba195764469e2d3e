"""What a model is told about a value that was refused: where, what is wrong, and what to send."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from jsonschema_rs import ValidationError

from callsheet.jsonrepair import write
from callsheet.jsontext import Json
from callsheet.subschemas import children, listed_values
from callsheet.tools.checks.coerce import Path
from callsheet.tools.checks.schema import MASK, beside
from callsheet.tools.checks.schema_walk import Place

MAX_FAULTS = 5
MAX_STEPS = 20_000
_FOR_ANY_MEMBER = {
    *("items", "prefixItems", "contains", "unevaluatedItems"),
    *("additionalProperties", "patternProperties", "unevaluatedProperties"),
}
_FORMATS = {
    "date-time": "2031-05-17T09:30:00+08:00",
    "date": "2031-05-17",
    "time": "09:30:00+08:00",
    "duration": "PT1H30M",
}


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def quote(text: str) -> str:
    """A model's text, short and on one line."""
    return json.dumps(clip(text, 80), ensure_ascii=False)


def tell(faults: Iterable[tuple[Path, str]]) -> str:
    found = list(islice(faults, MAX_FAULTS + 1))
    lines = [f"{_where(path)} {clip(what, 400).rstrip('.')}." for path, what in found[:MAX_FAULTS]]
    return " ".join(dict.fromkeys(lines)) + (" There is more." if found[MAX_FAULTS:] else "")


def _where(path: Path) -> str:
    steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step:.80}" for step in path)
    return quote(steps.removeprefix(".")) if path else "The value"


def is_quick_to_explain(root: Json, value: Any) -> bool:
    """Whether the value's errors can be listed quickly.

    Listing errors tries every branch of every union, which is exponential if they recurse.
    """
    todo = [(root, value)]
    for schema, part in todo:
        if isinstance(schema, dict):
            todo += [(inner, part) for inner in beside(root, schema)]
            named = schema.get("properties", {})
            others = list(children(schema, _FOR_ANY_MEMBER))
            if isinstance(part, dict | list):
                for key, item in part.items() if isinstance(part, dict) else enumerate(part):
                    todo += [(s, item) for s in [named.get(key), *others]]
                    if len(todo) > MAX_STEPS:
                        return False
        if len(todo) > MAX_STEPS:
            return False
    return True


def explain(errors: Iterable[ValidationError]) -> Iterator[tuple[Path, str]]:
    for error in errors:
        path, name, details = tuple(error.instance_path), error.kind.name, error.kind.as_dict()
        if name == "required":
            yield (*path, str(details["property"])), "is required"
        elif name == "type":
            yield path, _wrong_type([error])
        elif name == "format" and details["format"] in _FORMATS:
            yield (
                path,
                f"must be a real {details['format']}, like {_FORMATS[str(details['format'])]}",
            )
        elif name in ("anyOf", "oneOfNotValid") and details["context"]:
            yield from _explain_union(path, details["context"])
        else:
            yield path, f"is wrong: {error.message.replace(MASK, _sample(error.instance), 1)}"


def _explain_union(path: Path, branches: Any) -> Iterator[tuple[Path, str]]:
    """Explain the errors of the one branch that the value comes nearest to."""

    def is_type(error: ValidationError) -> bool:
        return error.kind.name == "type" and len(error.instance_path) == len(path)

    def distance(errors: list[ValidationError]) -> tuple[int, int]:
        return sum(error.kind.name == "const" for error in errors), len(errors)

    if near := [errors for errors in branches if not any(map(is_type, errors))]:
        yield from explain(min(near, key=distance))
    else:
        yield (
            path,
            _wrong_type([error for errors in branches for error in errors if is_type(error)]),
        )


def _wrong_type(errors: list[Any]) -> str:
    types = dict.fromkeys(name for error in errors for name in error.kind.types)
    return f"must be {' or '.join(types)}, not {_sample(errors[0].instance)}"


def _sample(value: Any) -> str:
    return clip(write(value), 60)


def sketch(place: Place, depth: int = 2) -> str:
    """A schema in brief, such as `{"code": string, "tags"?: [string]}`."""
    layout = place.whole
    choices = [choice for part in layout.parts for choice in listed_values(part) or ()]
    forms = [_sample(choice) for choice in choices[:8]] + ["…"] * (len(choices) > 8)
    kinds = place.kinds - {"integer"} if "number" in place.kinds else place.kinds
    if not forms and len(kinds) == 6:  # No type is named.
        if not layout.properties:
            return "JSON"
        kinds = frozenset(["object"])
    for kind in sorted(kinds, key=lambda kind: (kind == "null", kind)):
        if kind == "object" and depth and any("properties" in part for part in layout.parts):
            members = (
                f"{quote(key)}{'' if key in layout.required else '?'}: "
                + sketch(place.outline.place(schemas), depth - 1)
                for key, schemas in islice(layout.properties.items(), 40)
            )
            forms.append("{" + ", ".join(members) + "}")
        elif kind == "array" and depth and not any("prefixItems" in p for p in layout.parts):
            forms.append(f"[{sketch(layout.item(0), depth - 1)}]")
        elif not choices:
            forms.append(kind)
    return clip(" | ".join(forms), 600)
