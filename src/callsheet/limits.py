"""The bounds that make every run end."""

from decimal import Decimal

from msgspec import Struct
from msgspec.structs import force_setattr

from callsheet.errors import UsageError

MOST_DOLLARS = 10**8


def as_decimal(amount: float | Decimal) -> Decimal:
    """The amount as it was written: 0.1 is a tenth, and not the float nearest to that."""
    return Decimal(str(amount))


def checked_dollars(what: str, value: object, *, may_be_0: bool = False) -> Decimal:
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        amount = as_decimal(value)
        if amount.is_finite() and (0 < amount <= MOST_DOLLARS or (may_be_0 and amount == 0)):
            return amount
    least = "of 0 or more" if may_be_0 else "above 0"
    wanted = f"a number of US dollars {least}, and at most {MOST_DOLLARS:,}"
    raise UsageError(f"{what} must be {wanted}, not {value!r:.60}.")


class Limits(Struct, frozen=True, kw_only=True):
    """The bounds of one run. Time spent waiting for a person does not count."""

    rounds: int = 20  # replies whose calls run
    run_seconds: float = 300
    tool_seconds: float = 30
    parallel: int = 8  # reads at once
    calls: int = 64  # in one reply
    result_chars: int = 20_000
    history_chars: int = 200_000  # of earlier turns
    tokens: int | None = None  # input and output, over the whole run
    cost: float | None = None  # US dollars, over the whole run; a resume doesn't renew it

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if name == "tokens" and value is None:
                continue
            if name == "cost":
                if value is not None:
                    force_setattr(self, name, float(checked_dollars("Limits: cost", value)))
                continue
            kinds = (int, float) if name.endswith("seconds") else (int,)
            if type(value) not in kinds or not 0 < value < 2**63:
                wanted = "a finite number" if float in kinds else "a whole number"
                raise UsageError(f"Limits: {name} must be {wanted} above 0, not {value!r}.")
