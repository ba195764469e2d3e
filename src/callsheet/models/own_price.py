"""A price that the user gives, for a model that the catalogue in `prices.py` lacks or has wrong."""

from dataclasses import dataclass
from decimal import Decimal

from callsheet.errors import UsageError
from callsheet.limits import checked_dollars
from callsheet.messages import Usage

Dollars = float | Decimal
CLAUDE_CACHE_WRITE = Decimal("1.25")  # times the price of input
CLAUDE_HOUR_OF_CACHE = Decimal("0.75")  # times the same, added for a write that lasts an hour


@dataclass(frozen=True, slots=True, init=False)
class Price:
    """US dollars for a million tokens. `cached` is for input that is read from the cache.

    `hosted` is the dollars for one use of a tool that the provider runs and charges for.
    """

    input: Decimal
    output: Decimal
    cached: Decimal
    cache_write: Decimal | None
    hosted: Decimal | None

    def __init__(
        self,
        *,
        input: Dollars,
        output: Dollars,
        cached: Dollars | None = None,
        cache_write: Dollars | None = None,
        hosted: Dollars | None = None,
    ) -> None:
        given = {"input": input, "output": output, "cached": input if cached is None else cached}
        for name, optional in (("cache_write", cache_write), ("hosted", hosted)):
            object.__setattr__(self, name, None)
            given |= {} if optional is None else {name: optional}
        for name, value in given.items():
            object.__setattr__(self, name, checked_dollars(f"Price: {name}", value, may_be_0=True))

    def of(self, usage: Usage, is_claude: bool) -> Decimal | None:
        """The cost of the tokens. None if the server reported none, unless they are free."""
        if not usage.total_tokens and (self.input or self.output):
            return None
        write = self.cache_write
        if write is None:
            write = self.input * CLAUDE_CACHE_WRITE if is_claude else self.input
        fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        read = fresh * self.input + usage.cached_tokens * self.cached
        stored = usage.cache_write_tokens * write
        stored += usage.cache_write_1h_tokens * self.input * CLAUDE_HOUR_OF_CACHE
        return (read + stored + usage.output_tokens * self.output) / 10**6


def checked_or_free(price: object) -> Price:
    """The `price=` of a `Model`. Only the embedded model gets here with none, and it is free."""
    if not isinstance(price, Price | None):
        raise UsageError(f"Model: price takes Price(input=..., output=...), not {price!r:.60}.")
    return price or Price(input=0, output=0)
