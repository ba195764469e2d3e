"""The bounds that make every run end."""

from msgspec import Struct

from callsheet.errors import UsageError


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

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if name == "tokens" and value is None:
                continue
            kinds = (int, float) if name.endswith("seconds") else (int,)
            if type(value) not in kinds or not 0 < value < 2**63:
                wanted = "a finite number" if float in kinds else "a whole number"
                raise UsageError(f"Limits: {name} must be {wanted} above 0, not {value!r}.")
