"""What every protocol's reader does alike: bytes in, whole or event by event, and a `Reply` out."""

from abc import ABC, abstractmethod
from decimal import Decimal

from msgspec import DecodeError

from callsheet.events import Sink
from callsheet.messages import Reply, Usage
from callsheet.models.faults import broken
from callsheet.models.protocols.surrogates import Halves
from callsheet.models.streaming import ReplyStream, nobody

_MALFORMED = (DecodeError, UnicodeDecodeError, RecursionError)
_BACKSLASH, _BRACE = b"\\{"


class Reader(ReplyStream, ABC):
    """Gathers one reply. Any fault, the provider's own or a malformed reply, raises ModelError."""

    ended = False  # set at the end marker, so that a server that then hangs is not waited for
    events = 0  # how many it has taken, each of which stands for about a token if none are reported

    def __init__(self, sink: Sink | None) -> None:
        super().__init__(sink)
        self._halves = Halves()

    @abstractmethod
    def take_whole(self, body: bytes) -> None: ...

    @abstractmethod
    def take_event(self, data: bytes) -> None: ...

    @abstractmethod
    def reply(self) -> Reply | None:
        """None if the turn never finished."""

    @abstractmethod
    def usage(self) -> Usage:
        """The tokens that the provider has reported so far, also for a reply that failed."""

    @abstractmethod
    def has_output(self) -> bool:
        """Whether the model has written anything. A stream's opening events don't show that."""

    def cost(self) -> Decimal | None:
        """The provider's own figure for the reply, if it has given one."""
        return None

    def take_word(self, word: bytes) -> None:
        """An event that is no object. Gateways add these, which say nothing about the turn."""
        if word not in (b"", b"[DONE]", b"ping"):
            raise broken(f"The stream has an event that can't be read: {word[:300]!r}")

    def whole(self, body: bytes) -> Reply:
        try:
            self.take_whole(self._halves.mend(body))
        except _MALFORMED as error:
            raise broken(f"The reply is not readable: {error}") from None
        return self.finish()

    def feed(self, data: bytes) -> None:
        """Take the data of one server-sent event."""
        if self.ended:
            return
        if not (data and data[0] == _BRACE) and not (word := data.strip()).startswith(b"{"):
            self.take_word(word)
            return
        try:
            self.take_event(self._halves.mend(data) if _BACKSLASH in data else data)
        except _MALFORMED as error:
            raise broken(f"The reply is not readable: {error}") from None

    def finish(self) -> Reply:
        if (reply := self.reply()) is None:
            raise broken("The model's reply ended before it was finished.")
        reply.cost = self.cost()
        for call in reply.calls:
            call.cut |= self._halves.may_have_changed(call.raw)
        if self.sink is not nobody:  # A part may have been held back, or had no deltas.
            self.settle(reply.text, reply.reasoning)
        return reply
