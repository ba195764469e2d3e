"""A request's body, within the limits on size, time and nesting."""

import asyncio
import codecs
import io
import json
import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import jiter
import msgspec
from msgspec import Meta
from starlette.requests import ClientDisconnect, Request

from callsheet.jsontext import Json, decode_exact, is_deeper
from callsheet.server.problems import Problem, invalid

T = TypeVar("T")
Name = Annotated[str, Meta(min_length=1, max_length=512)]  # of a thread, a user, a call
NESTING = 64
TOO_DEEP = f"The body is nested more than {NESTING} levels deep."
BODY_SECONDS = 60
LARGE = 2**20  # bytes. A body this large most likely carries a file.


async def receive(request: Request, most: int) -> bytes:
    body, size = io.BytesIO(), request.headers.get("content-length", "")
    if not (size.isdecimal() and int(size[:20]) > most):
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for part in request.stream():
                    body.write(part)
                    if body.tell() > most:
                        break
                else:
                    return body.getvalue().removeprefix(codecs.BOM_UTF8) or b"{}"
        except (TimeoutError, ClientDisconnect):
            raise Problem(408, "timeout", "The body never ended.", retryable=True) from None
    raise Problem(413, "too_large", f"The body is larger than {most:,} bytes.")


def parse(body: bytes, exact: bool = False) -> object:
    """The body's JSON value. With `exact`, a number that a float would round is a `Decimal`."""
    try:
        data = _read(body, exact)
    except ValueError as error:
        raise invalid(f"The body is not valid JSON: {error!s:.200}.") from None
    except RecursionError:
        raise invalid(TOO_DEEP) from None
    if body.count(b"[") + body.count(b"{") > NESTING and is_deeper([data], NESTING):
        raise invalid(TOO_DEEP)
    return data


def fitted(what: str, data: object, shape: type[T], strict: bool = True) -> T:
    try:
        return msgspec.convert(data, shape, strict=strict)
    except ValueError as error:
        raise invalid(f"The {what} does not fit: {error!s:.300}.") from None


def _read(body: bytes, exact: bool) -> object:
    """Decode a body. A large one goes to jiter first, and to the standard parser if jiter refuses.

    The standard parser needs the body as text, which takes up to four bytes for each one.
    """
    number = _exact if exact else _finite
    if len(body) > LARGE:
        with suppress(ValueError):
            data = jiter.from_json(
                body, catch_duplicate_keys=True, allow_inf_nan=False, float_mode="lossless-float"
            )
            return _with_numbers(data, number)
    return (_decode_exact if exact else _decode)(body.decode())


def _with_numbers(value: object, number: Callable[[str], object]) -> object:
    if isinstance(value, dict):
        return {key: _with_numbers(item, number) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_numbers(item, number) for item in value]
    return number(str(value)) if isinstance(value, jiter.LosslessFloat) else value


def _object(members: list[tuple[str, Any]]) -> Json:
    if len(data := dict(members)) < len(members):
        [(key, _)] = Counter(key for key, _ in members).most_common(1)
        raise ValueError(f"duplicate key {key!r}")
    return data


def _finite(digits: str) -> float:
    if not math.isfinite(number := float(digits)):
        raise ValueError(f"{digits} is not a finite number")
    return number


def _exact(digits: str) -> object:
    _finite(digits)
    return decode_exact(digits)


# The quicker parsers refuse a lone surrogate. JavaScript sends one when it cuts an emoji in two,
# and a chat with that in its history could never go on.
_decode = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite
).decode
_decode_exact = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=_exact, parse_constant=_finite
).decode
