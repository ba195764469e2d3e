"""A run's history in a protocol's form, kept between rounds so that each message is encoded once.

A round adds a reply and its results to the messages of the round before. No protocol joins such a
reply to the user's turn ahead of it, so the new messages can be written by themselves. After any
other change, such as a cut or another model, the history is written again from its start.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from msgspec import Raw

from callsheet.jsontext import Json, encode_for_wire
from callsheet.messages import Message, Reply, Request
from callsheet.models.protocols.base import Target


class Written(ABC):
    """Each protocol has a subclass, which holds what its later messages need of the earlier."""

    is_final = True  # False if a later message may change how an earlier one is written

    def __init__(self, target: Target, stale: int) -> None:
        self.target = target
        self.stale = stale
        self.messages: Sequence[Message] = ()
        self.encoded: list[Raw] = []

    @classmethod
    def of(cls, request: Request, target: Target) -> Self:
        """The request's history. It builds on that of the last request with the same `memo`."""
        messages, written = request.messages, request.memo.pop("written", None)
        if not (type(written) is cls and written._leads_to(messages, target, request.stale)):
            written = cls(target, request.stale)
        done = len(written.messages)
        items = written.render(messages[done:], request.stale - done)
        written.encoded += map(Raw, map(encode_for_wire, items))
        written.messages = messages
        if written.is_final and messages and not isinstance(messages[-1], Reply):
            request.memo["written"] = written
        return written

    @abstractmethod
    def render(self, messages: Sequence[Message], stale: int) -> list[Json]:
        """The items for the messages that follow `self.messages`."""

    def _leads_to(self, messages: Sequence[Message], target: Target, stale: int) -> bool:
        done = len(self.messages)
        if (target, stale, messages[:done]) != (self.target, self.stale, self.messages):
            return False
        if len(messages) == done:
            return True
        # An empty reply is left out, and the turns on both sides of it are then joined.
        first = messages[done]
        return isinstance(first, Reply) and bool(first.calls or first.text.strip())
