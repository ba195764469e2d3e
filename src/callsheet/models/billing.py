"""Keeps count of the attempts that a provider billed, but whose replies could not be used.

An attempt can be thrown away at any layer between `Model` and the socket. Each layer reports that
to `waste`, which adds it to the `Bill` of the request under way.
"""

from contextvars import ContextVar
from typing import Self

from callsheet.messages import Spent, Usage

_current: ContextVar["Bill | None"] = ContextVar("bill", default=None)


class Bill:
    """The attempts that were wasted inside a `with` block.

    If the block raises, they are also added to the enclosing bill. That is how a run learns what
    a request had cost when it was cancelled, since that gives neither a reply nor a `ModelError`.
    """

    __slots__ = ("_token", "model", "wasted")

    def __init__(self) -> None:
        self.model = ""  # the model that is being asked, as vendor:name
        self.wasted: tuple[Spent, ...] = ()

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, raised: type[BaseException] | None, *details: object) -> None:
        if raised is GeneratorExit:
            return  # A task of a closed loop is being collected, outside its own context.
        _current.reset(self._token)
        if raised and (enclosing := _current.get()):
            enclosing.wasted += self.wasted


def waste(usage: Usage) -> None:
    """Book an unusable attempt to the model that is being asked."""
    if usage.total_tokens and (bill := _current.get()):
        bill.wasted += (Spent(bill.model, usage),)
