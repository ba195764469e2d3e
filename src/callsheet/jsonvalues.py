"""The values within arguments and results, each as text, which is how the guard compares them."""

import json
import re
import string
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any

_SPACE = re.compile(r"\s*")
# A number keeps its digits, so that 13 in a result and "13" in an argument are one value.
_decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def data_in(text: str) -> Any:
    """The JSON value of a text, or a list if there are several. Any other text is one value."""
    found, at = [], 0
    with suppress(ValueError, RecursionError):
        while (space := _SPACE.match(text, at)) and space.end() < len(text):
            value, at = _decoder.raw_decode(text, space.end())
            found.append(value)
        if len(found) == 1 or all(isinstance(one, dict) for one in found):
            return found[0] if len(found) == 1 else found
    return text


def values_in(data: Any, but_keys: Container[str] | None = ()) -> Iterator[str]:
    """Each value and key within what `data_in` gave, as text, unless it is blank.

    The keys in `but_keys` are left out. If that is None, all keys are.
    """
    waiting = [data]
    while waiting:
        match one := waiting.pop():
            case list():
                waiting += reversed(one)
            case dict():
                keys = [] if but_keys is None else [key for key in one if key not in but_keys]
                waiting += [list(one.values()), keys]
            case str() if one.strip(string.whitespace):
                yield one
            case bool() | float():
                yield json.dumps(one)
