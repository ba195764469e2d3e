"""JSON as bytes. msgspec does the work, but refuses lone surrogates, which any `str` may hold."""

import json
from decimal import Decimal
from typing import Any

import msgspec

Json = dict[str, Any]
_encode = msgspec.json.Encoder(decimal_format="number").encode


def encode(value: object) -> bytes:
    """Encode without loss: a lone surrogate becomes its escape."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(_plain(value)).encode()


def encode_for_wire(value: object) -> bytes:
    """Encode for other programs, which may reject a lone surrogate: it becomes `?`."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(_without_surrogates(_plain(value, exact=True)))


def decode_exact(text: str) -> Any:
    """Decode valid JSON. A number whose digits a float would lose becomes a `Decimal`."""
    return _decode_exact(text)


def is_deeper(values: list[Any], levels: int) -> bool:
    """Whether any of these JSON values has objects and arrays nested more than `levels` deep."""
    for _ in range(levels + 1):
        if not (holders := [value for value in values if type(value) in (dict, list)]):
            return False
        values = [v for one in holders for v in (one.values() if type(one) is dict else one)]
    return True


def _number(digits: str) -> float | Decimal:
    number = float(digits)
    return number if Decimal(repr(number)) == Decimal(digits) else Decimal(digits)


_decode_exact = msgspec.json.Decoder(float_hook=_number).decode


def _plain(value: object, exact: bool = False) -> object:
    """The value in JSON's own types. With `exact` a `Decimal` stays one, and is not made text."""
    return msgspec.to_builtins(
        value,
        builtin_types=[Decimal] if exact else [],
        enc_hook=lambda raw: json.loads(bytes(raw), parse_float=Decimal if exact else float),
    )


def _without_surrogates(value: object) -> object:
    if isinstance(value, dict):
        return {_without_surrogates(key): _without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_surrogates(item) for item in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
