"""The local names that a postponed annotation may mean, which Python does not keep for it."""

import inspect
from contextlib import suppress
from typing import Any


def local_names(defined: Any) -> dict[str, Any]:
    """What a function or class closes over, and the names of the bodies still defining it."""
    found: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if defined.__qualname__.startswith(frame.f_code.co_qualname + "."):
            found = dict(frame.f_locals) | found
    with suppress(TypeError, ValueError):  # It is no function, or a cell is still empty.
        found |= inspect.getclosurevars(defined).nonlocals
    return found
