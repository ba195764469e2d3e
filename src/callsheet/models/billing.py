"""Keeps count of the attempts that a provider billed, but whose replies could not be used.

An attempt can be thrown away at any layer between `Model` and the socket. Each layer reports that
to `waste`, which adds it to the `Bill` of the request under way.
"""

from collections.abc import Callable
from contextvars import ContextVar
from decimal import Decimal
from typing import Any, Self

from msgspec import Struct

from callsheet.jsontext import encode
from callsheet.messages import Request, Spent, Usage

BYTES_PER_TOKEN = 4  # for a request whose tokens were never reported

_current: ContextVar["Bill | None"] = ContextVar("bill", default=None)
# True within a run that needs each cost at once, even if that takes the catalogue of prices.
pricing: ContextVar[bool] = ContextVar("pricing", default=False)
# True under a limit on cost or a budget, which unknown costs would never reach.
estimating: ContextVar[bool] = ContextVar("estimating", default=False)
# The dollars that were left of the caller's budget when the request under way began.
headroom: ContextVar[Decimal | None] = ContextVar("headroom", default=None)


def _no_price(usage: Usage) -> None:
    """The price of tokens until a model is asked."""


class Bill(Struct, eq=False):
    """The attempts that were wasted inside a `with` block.

    If the block raises, they are also added to the enclosing bill. That is how a run learns what
    a request had cost when it was cancelled, since that gives neither a reply nor a `ModelError`.
    """

    model: str = ""  # the model that is being asked, as vendor:name
    price: Callable[[Usage], Decimal | None] = _no_price  # that model's
    wasted: tuple[Spent, ...] = ()
    # Set if the attempt under way reached the model and never ended: how many events it had sent.
    unbilled_events: int | None = None
    _token: Any = None

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, raised: type[BaseException] | None, *details: object) -> None:
        if raised is GeneratorExit:
            return  # A task of a closed loop is being collected, outside its own context.
        _current.reset(self._token)
        if raised and (enclosing := _current.get()):
            enclosing.wasted += self.wasted


def estimate(request: Request, written: object) -> Usage:
    """About the tokens of a request, and of what the model wrote for it."""
    read = request.instructions, request.tools.tools, [one.text for one in request.messages]
    sizes = max(request.size, len(encode(read))), len(encode(written))
    return Usage(*(size // BYTES_PER_TOKEN + 1 for size in sizes))


def broke_off(events: int) -> None:
    """Note that the model had begun on the attempt under way, which it will therefore bill."""
    if bill := _current.get():
        bill.unbilled_events = max(events, bill.unbilled_events or 0)


def waste(usage: Usage, cost: Decimal | None) -> None:
    """Book an unusable attempt to the model that is being asked. `cost` is the provider's own."""
    if (usage.total_tokens or cost) and (bill := _current.get()):
        if cost is None:
            cost = bill.price(usage)
        bill.wasted += (Spent(bill.model, usage, cost),)
