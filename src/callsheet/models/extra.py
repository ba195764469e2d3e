"""Lays a Model's `extra` over the body of a request."""

from typing import Any

from msgspec import Raw

from callsheet.jsontext import Json, encode_for_wire


def with_extra(body: Json, extra: Json) -> Json:
    """`extra` wins, objects are merged, and None takes a field out.

    Its `tools` and `include` are added to ours. To replace them would take away the agent's own
    tools, and the reasoning that has to go back to the model.
    """
    merged = overlaid(body, extra)
    for name in ("tools", "include"):
        if name in body and isinstance(theirs := extra.get(name), list | tuple):
            merged[name] = _joined(body[name], list(theirs))
    return merged


def _joined(ours: Raw | list[Any], theirs: list[Any]) -> Raw | list[Any]:
    if not isinstance(ours, Raw):
        return ours + [item for item in theirs if item not in ours]
    # Our tools were encoded once for all requests, so the two arrays are joined as bytes.
    return Raw(bytes(ours)[:-1] + b"," + encode_for_wire(theirs)[1:]) if theirs else ours


def overlaid(body: Json, extra: Json) -> Json:
    merged = dict(body)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(body.get(name), dict):
            merged[name] = overlaid(body[name], value)
        else:
            merged[name] = value
    return merged
