"""The ids that keys name, and random digits for others, taken from the system's generator in bulk.

Each reading of that generator lets go of the GIL, and a busy server then has to win it back.
"""

import os

MOST_DIGITS = 16
_stock: list[str] = []

if hasattr(os, "register_at_fork"):  # A forked child must not repeat its parent's ids.
    os.register_at_fork(after_in_child=_stock.clear)


def keyed_id(digest: str) -> str:
    """The id of the run that an `Idempotency-Key` names, from a hexadecimal digest of that key."""
    return "k" + digest[:24]


def is_keyed(id: str) -> bool:
    return len(id) == 25 and id[0] == "k" and not id[1:].strip("0123456789abcdef")


def random_hex(digits: int = MOST_DIGITS) -> str:
    """Up to `MOST_DIGITS` random hexadecimal digits. Any thread may call it."""
    while True:
        try:
            return _stock.pop()[:digits]
        except IndexError:
            _stock.extend(os.urandom(2048).hex(" ", MOST_DIGITS // 2).split())
