"""Checks of what a `Model` is given, so that a mistake fails where it was written."""

import math
from collections.abc import Mapping
from typing import Any

from callsheet.errors import UsageError
from callsheet.jsontext import Json, encode
from callsheet.models.vendors import VENDORS, Vendor, vendor_of


def split_name(name: object) -> tuple[str, Vendor, str]:
    """The name without stray spaces, the row that serves it, and the vendor's name for it."""
    if not isinstance(name, str):
        raise UsageError(f'A model is a Model or text like "vendor:name", not {name!r}.')
    vendor, _, model = (part.strip() for part in name.partition(":"))
    tidy = f"{vendor}:{model}" if model else vendor
    if (row := vendor_of(tidy)) is None:
        from difflib import get_close_matches

        close = get_close_matches(vendor.lower(), VENDORS, 1)
        raise UsageError(
            f'{name!r} does not start with a vendor. Write "vendor:name"'
            + (f', perhaps "{close[0]}:{model or vendor}"' if close else "")
            + f". The vendors are {', '.join(VENDORS)}."
        )
    if not model and vendor != "local":
        raise UsageError(f'{name!r} names no model. Write "{vendor}:NAME".')
    return tidy, row, model


def check_number(
    name: str, value: Any, low: float, high: float = math.inf, whole: bool = False
) -> None:
    kinds = (int,) if whole else (int, float)
    if value is not None and not (type(value) in kinds and low <= value <= min(high, 2**63)):
        bounds = f"from {low} to {high}" if high < math.inf else f"of {low} or more"
        raise UsageError(
            f"Model: {name} must be a {'whole ' * whole}number {bounds}, not {value!r}."
        )


def checked_extra(extra: Mapping[str, Any] | None) -> Json:
    try:
        encode(fields := dict(extra or {}))
    except (TypeError, ValueError) as error:
        raise UsageError(f"Model: extra must be a dict of JSON values: {error}") from None
    if taken := fields.keys() & {"messages", "input", "contents", "stream", "n"}:
        raise UsageError(f"Model: extra can't set {min(taken)!r}, which callsheet controls.")
    if not isinstance(fields.get("tools"), list | tuple | None):
        raise UsageError("Model: the tools in extra must be a list, as the vendor declares them.")
    return fields
