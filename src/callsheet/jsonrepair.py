"""From a model's text to one JSON value, with no schema in sight.

Valid JSON is taken as it is. Anything else is respelt token by token, never completed or trimmed,
and must then pass the same strict parser. Fractions are read as `Decimal`, so no digit is lost.
"""

import json
import re
from itertools import dropwhile
from typing import Any

import jiter
import msgspec

MAX_CHARS = 16_000_000
MAX_DEPTH = 200  # jiter's own limit

# These are compiled on first use, since valid JSON needs none of them.
_FENCE = r"(?si)(`{3,8}+)(?:json5?|jsonc|python|js|javascript)?(.*)\1"
_TOKEN = r"""(?sx)\s*+(
        "(?:[^"\\]++|\\.)*+" | '(?:[^'\\]++|\\.)*+' | “(?:[^“”"\\]++|\\.)*+”
        | [-+.\w]++ | .
    )"""
_CONTROL = r"(?s)\\.|[\x00-\x1f]"
_PYTHON_ESCAPE = r'\\x[0-9a-fA-F]{2}|\\U(?:000[0-9a-fA-F]|0010)[0-9a-fA-F]{4}|\\.|"'
_FULL_WIDTH = dict(zip("，：｛｝［］【】", ",:{}[][]", strict=True))
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}

_encode = msgspec.json.Encoder(decimal_format="number").encode
_encode_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


class Unreadable(Exception):
    """The text has no reading, or more than one."""


def write(value: Any, *, sort: bool = False) -> str:
    """The JSON text of a value that `read` gave."""
    return (_encode_sorted if sort else _encode)(value).decode()


def read(text: str) -> tuple[str, Any, tuple[str, ...]]:
    """Give valid JSON text, its value, and the repairs that it took."""
    if len(text) > MAX_CHARS:
        raise Unreadable(f"it is longer than {MAX_CHARS:,} characters")
    try:
        return text, _parse(text), ()
    except Unreadable:
        pass
    repairs: dict[str, None] = {}
    text = text.strip().removeprefix("\ufeff")
    if fenced := re.fullmatch(_FENCE, text):
        text = fenced[2].strip()
        repairs["code fence"] = None
    texts = _respell(text, repairs)
    if not texts:
        raise Unreadable("it is empty")
    text = texts[0] if len(texts) == 1 else _only_object(texts, repairs)
    return text, _parse(text), tuple(repairs) or ("stray white space",)


def read_object(text: str) -> tuple[str, dict[str, Any], tuple[str, ...]] | None:
    """Like `read`, through any double encoding. None if the text is no object."""
    try:
        text, value, repairs = read(text)
        while isinstance(value, str):
            text, value, more = read(value)
            repairs += ("double encoding", *more)
    except Unreadable:
        return None
    return (text, value, repairs) if isinstance(value, dict) else None


def _parse(text: str) -> Any:
    try:
        return jiter.from_json(
            text.encode(), allow_inf_nan=False, catch_duplicate_keys=True, float_mode="decimal"
        )
    except UnicodeEncodeError:
        raise Unreadable("it holds half of a surrogate pair") from None
    except ValueError as error:
        # The position is dropped, since it may be one in the respelt text.
        reason = str(error).rpartition(" at line ")[0]
        if reason.startswith("Detected duplicate key"):
            reason = f"the key {reason.removeprefix('Detected duplicate key '):.80} is given twice"
        elif reason.startswith("Internal error"):
            reason = "number out of range"
        elif reason == "invalid escape":
            reason = r"a string has an invalid escape (write a backslash as \\)"
        raise Unreadable(reason) from None


def _only_object(texts: list[str], repairs: dict[str, None]) -> str:
    if not all(text.startswith(("{", '"{')) for text in texts):
        raise Unreadable("it holds more than one value")
    if texts[0] == "{}" != texts[-1]:
        texts = list(dropwhile("{}".__eq__, texts))
        repairs["empty object first"] = None
    if len(texts) > 1:
        # The objects are compared as text, because in Python 1 == True.
        if len({write(_parse(text), sort=True) for text in set(texts)}) > 1:
            raise Unreadable("it holds several objects that disagree; make one call for each")
        repairs["same object twice"] = None
    return texts[0]


def _respell(text: str, repairs: dict[str, None]) -> list[str]:
    """Give each top-level value of the text in JSON's spelling."""
    values: list[str] = []
    out: list[str] = []
    opened: list[str] = []
    after_value = False
    for match in re.finditer(_TOKEN, text):
        token = match[1]
        if token in _FULL_WIDTH:
            token = _FULL_WIDTH[token]
            repairs["full-width punctuation"] = None
        if token in ("{", "[", "("):
            opened.append(token)
            if len(opened) > MAX_DEPTH:
                raise Unreadable(f"it is nested more than {MAX_DEPTH} deep")
            out.append("{" if token == "{" else "[")
            after_value = False
        elif token in ("}", "]", ")"):
            _close(opened.pop() if opened else "", token, out, repairs)
            after_value = True
        elif token in (",", ":"):
            if not after_value:
                raise Unreadable(f"a value is missing before {token!r}")
            if opened[-1] == "(":
                opened[-1] = "(,"  # Only a comma makes a tuple.
            out.append(token)
            after_value = False
        elif after_value:
            raise Unreadable(
                f"a comma or colon is missing before {token[:20]!r}, "
                "or a quote inside a string is not escaped"
            )
        else:
            out.append(_scalar(token, repairs))
            after_value = True
        if not opened:
            values.append("".join(out))
            out.clear()
            after_value = False
    if opened:
        raise Unreadable("it ends before the JSON is complete")
    return values


def _close(opener: str, closer: str, out: list[str], repairs: dict[str, None]) -> None:
    if opener + closer not in ("{}", "[]", "()", "(,)"):
        raise Unreadable(f"the bracket {closer} closes nothing")
    if opener == "(" and out[-1] != "[":
        raise Unreadable("one value in round brackets may or may not be a list")
    if closer == ")":
        repairs["Python literal"] = None
    if out[-1] == ",":
        out.pop()
        repairs["trailing comma"] = None
    out.append("}" if closer == "}" else "]")


def _scalar(token: str, repairs: dict[str, None]) -> str:
    if token in _PYTHON_WORDS:
        repairs["Python literal"] = None
        return _PYTHON_WORDS[token]
    if token[0] not in "\"'“":
        if token in ("true", "false", "null") or token.removeprefix("-")[:1].isdigit():
            return token
        raise Unreadable(f"{token[:20]!r} is not JSON")
    if len(token) == 1:
        raise Unreadable("a string is never closed")
    body = token[1:-1]
    if token[0] == "'":
        body = re.sub(_PYTHON_ESCAPE, _from_python, body)
        repairs["Python literal"] = None
    elif token[0] == "“":
        repairs["full-width punctuation"] = None
    escaped = re.sub(_CONTROL, lambda m: m[0] if len(m[0]) == 2 else f"\\u{ord(m[0]):04x}", body)
    if escaped != body:
        repairs["raw newline"] = None
    return f'"{escaped}"'


def _from_python(match: re.Match[str]) -> str:
    """Translate an escape that `repr` writes. Others stay, for the strict parser to judge."""
    escape = match[0]
    if escape == r"\/":
        raise Unreadable(r"\/ means one thing in Python and another in JSON")
    if len(escape) > 2:
        return json.dumps(chr(int(escape[2:], 16)))[1:-1]
    return {'"': r"\"", r"\'": "'"}.get(escape, escape)
