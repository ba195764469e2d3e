"""What a run reports while it goes.

An event that comes from a stored step has `n`: pass it to `watch(since=)` to go on from there.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

from msgspec import Struct

from callsheet.calls import Call


class TextEvent(Struct, frozen=True, gc=False):
    type: ClassVar[Literal["text"]] = "text"
    text: str


class ReasoningEvent(Struct, frozen=True, gc=False):
    type: ClassVar[Literal["reasoning"]] = "reasoning"
    text: str


class ResetEvent(Struct, frozen=True):
    """Drop this round's text: the round is being tried again."""

    type: ClassVar[Literal["reset"]] = "reset"


class SketchEvent(Struct, frozen=True, gc=False):
    """A piece of a typed answer that can't be sent as text yet. Users get it only as `partial`."""

    type: ClassVar[Literal["sketch"]] = "sketch"
    text: str  # If it is empty, the answer begins again.
    is_wrapped: bool = False  # whether the answer is the `value` of the object that is written


class PartialEvent(Struct, frozen=True):
    """The typed answer so far, as JSON values that have not been validated."""

    type: ClassVar[Literal["partial"]] = "partial"
    value: Any


class CallEvent(Struct, frozen=True):
    type: ClassVar[Literal["call"]] = "call"
    call: Call
    n: int


class ProgressEvent(Struct, frozen=True):
    type: ClassVar[Literal["progress"]] = "progress"
    call_id: str
    message: str
    done: float | None = None
    total: float | None = None


class ResultEvent(Struct, frozen=True):
    type: ClassVar[Literal["result"]] = "result"
    call: Call
    n: int


class EndEvent(Struct, frozen=True):
    """The last event. `run` is the `Run`."""

    type: Literal["done", "waiting", "failed", "cancelled"]
    run: Any
    n: int


Delta = TextEvent | ReasoningEvent | ResetEvent | SketchEvent


class ChildEvent(Struct, frozen=True):
    """An event of a child run, however deep. It is wrapped so that its text joins no answer."""

    type: ClassVar[Literal["child"]] = "child"
    child: str  # the run's id
    name: str  # its agent's, or `script`
    event: Delta | CallEvent | ProgressEvent | ResultEvent


Event = Delta | PartialEvent | CallEvent | ProgressEvent | ResultEvent | ChildEvent | EndEvent
Sink = Callable[[Delta], None]
