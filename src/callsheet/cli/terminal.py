"""Writing to a terminal. Text from users, models and tools can't move its cursor or recolour it."""

import io
import json
import logging
import os
import re
import sys
import traceback
from decimal import Decimal
from pathlib import Path

from callsheet.errors import CallsheetError

FAILED, MISTAKE, WAITING = 1, 2, 3  # Exit codes.
COLOURS = {"dim": "2", "good": "32", "bad": "31", "asking": "33"}
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    handler = logging.lastResort
    if handler:
        handler.setFormatter(_SafeFormatter())


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return safe(super().format(record))


def safe(text: str) -> str:
    """The text with its control characters as escapes, which are also right in a JSON string."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def line(text: str, width: int | None = None) -> str:
    one = " ".join(text[: width and width * 4].split())
    return safe(one if width is None or len(one) <= width else one[: width - 1] + "…")


def note(text: str, colour: str = "dim", end: str = "\n") -> None:
    """Say something beside the output, on stderr."""
    text = safe(text)
    if sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
        text = f"\x1b[{COLOURS[colour]}m{text}\x1b[0m"
    print(text, end=end, file=sys.stderr, flush=True)


def complain(message: str) -> None:
    note(f"callsheet: {line(message)}", "bad")


def dollars(amount: Decimal) -> str:
    """The amount to the cent, or under a dollar to three significant digits, as in $0.000123."""
    return f"${amount:.{max(2, 2 - amount.adjusted()) if amount else 2}f}"


def print_json(value: object) -> None:
    from msgspec.json import format

    from callsheet.jsontext import encode

    text = format(encode(value).decode(), indent=2)
    if (sys.stdout.encoding or "").lower() != "utf-8":  # Escapes read the same in any encoding.
        text = re.sub("[^\x00-\x7f]+", lambda found: json.dumps(found[0])[1:-1], text)
    print(safe(text))


def explain(error: BaseException) -> str:
    """Describe an error in one line, with the place in the user's own code where it arose."""
    ours = str(Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((ours, "<", sys.prefix, sys.base_prefix))
    ]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    kind = "" if isinstance(error, CallsheetError) else f"{type(error).__name__}: "
    return f"{kind}{error}{where}"
