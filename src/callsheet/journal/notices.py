"""News for other processes, cut into payloads for Postgres's NOTIFY, and joined again.

One transaction's payloads arrive together and in order, so a message may span several.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from json import dumps, loads
from typing import Any, get_args

from msgspec.structs import astuple

from callsheet.events import Delta, ProgressEvent
from callsheet.journal.base import Draft

PIECE = 7900  # A payload must stay under 8,000 bytes.
EVENTS = {kind.type: kind for kind in get_args(Delta | ProgressEvent)}

News = tuple[str, int | Draft]


class Wire:
    """Writes and reads payloads: `SENDER INDEX COUNT PIECE`. The pieces make one JSON list."""

    def __init__(self) -> None:
        self._sender = os.urandom(8).hex()
        self._pieces: list[str] = []

    def send(self, news: Sequence[News]) -> list[str]:
        text = dumps([_flat(*one) for one in news], default=str) if news else ""
        pieces = [text[start : start + PIECE] for start in range(0, len(text), PIECE)]
        return [f"{self._sender} {at} {len(pieces)} {piece}" for at, piece in enumerate(pieces)]

    def receive(self, payload: str) -> list[News]:
        """The news that this payload completes. Our own is left out: it was told directly."""
        with suppress(ValueError, LookupError, TypeError):  # from another release or program
            sender, index, count, piece = payload.split(" ", 3)
            if sender == self._sender:
                return []
            del self._pieces[int(index) :]
            self._pieces.append(piece)
            if len(self._pieces) == int(count):
                return [_raised(*one) for one in loads("".join(self._pieces))]
        return []


def _flat(run: str, news: int | Draft) -> list[object]:
    if isinstance(news, int):
        return [run, news]
    return [run, news.replies, [news.position, news.event.type, *astuple(news.event)]]


def _raised(run: str, number: int, draft: list[Any] | None = None) -> News:
    if draft is None:
        return run, number
    position, kind, *fields = draft
    return run, Draft(number, position, EVENTS[kind](*fields))
