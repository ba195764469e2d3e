"""What a protocol is: requests out and replies in, with no I/O."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Raw, Struct

from callsheet.errors import ModelError
from callsheet.events import Sink
from callsheet.jsontext import Json, encode_for_wire
from callsheet.messages import Declarations, Message, Reply, Request
from callsheet.models.extra import overlaid, with_extra
from callsheet.models.faults import read_error
from callsheet.models.protocols.reader import Reader
from callsheet.models.vendors import Vendor, vendor_of

# One attempt at one turn, streamed if there is a sink. It raises ModelError. Leak recovery, ReAct
# and typed answers each wrap a Send, and HTTP or the embedded model is the innermost.
Send = Callable[[Request, Sink | None], Awaitable[Reply]]


class Target(Struct, frozen=True):
    """The model that a request is written for."""

    vendor: Vendor
    name: str = ""
    temperature: float | None = None
    max_tokens: int | None = None
    min_confidence: float | None = None  # if set, ask for token probabilities
    reasoning: tuple[Json, ...] = ()  # the ways to ask for it that the server has not refused

    def wrote(self, reply: Reply) -> bool:
        """Whether the reply's opaque state means something to this vendor."""
        writer = vendor_of(reply.model)
        return writer is not None and writer.name == self.vendor.name

    def with_reasoning(self, body: Json) -> Json:
        return overlaid(body, self.reasoning[0]) if self.reasoning else body


class Protocol(ABC):
    @abstractmethod
    def path(self, target: Target, stream: bool) -> str:
        """What follows the base URL."""

    def headers(self, target: Target, key: str | None) -> dict[str, str]:
        if not key:
            return {}
        name = target.vendor.key_header
        return {name: key} if name else {"Authorization": f"Bearer {key}"}

    @abstractmethod
    def declare(self, tools: Declarations, target: Target) -> list[Json]:
        """The value of the request's `tools`. A tool that can't be declared raises UsageError."""

    @abstractmethod
    def render(self, messages: Sequence[Message], target: Target, stale: int = 0) -> list[Json]:
        """The history in this protocol's form."""

    @abstractmethod
    def body(self, request: Request, target: Target, stream: bool) -> Json:
        """The whole request. Its `tool_choice` and `output` are ones that the vendor accepts."""

    def with_extra(self, body: Json, extra: Json, target: Target) -> Json:
        """The body with the user's own fields laid over it."""
        return with_extra(body, extra)

    @abstractmethod
    def reader(self, sink: Sink | None, target: Target | None = None) -> Reader:
        """With a target that has a `min_confidence`, the calls are weighed against it."""

    def read(self, body: bytes, target: Target | None = None) -> Reply:
        return self.reader(None, target).whole(body)

    def error(self, status: int, body: bytes) -> ModelError:
        return read_error(status, body)

    def declared(self, tools: Declarations, target: Target) -> Raw:
        """`declare`, encoded once for all the requests that have these tools."""
        key = (type(self), target.vendor.dialect, target.vendor.strict)
        if key not in tools.memo:
            tools.memo[key] = Raw(encode_for_wire(self.declare(tools, target)))
        encoded: Raw = tools.memo[key]
        return encoded
