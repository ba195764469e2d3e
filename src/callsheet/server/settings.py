"""The options that `create_app` and `serve` share."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from callsheet.errors import UsageError

BODY_BYTES = 10_000_000  # of a request over HTTP by default, and of an MCP message on stdin


class Options(TypedDict, total=False):
    cors: Sequence[str]
    pool: int
    queue: int
    rate: float | None
    body_bytes: int
    keepalive_seconds: float
    drain_seconds: float
    public_url: str | None
    webhook: str | None
    keep_days: float | None


@dataclass(frozen=True, slots=True)
class Settings:
    """The limits count in each process."""

    cors: Sequence[str] = ()  # origins whose pages may call the service
    pool: int = 512  # runs at once
    queue: int = 512  # requests that wait for a place in the pool
    rate: float | None = None  # runs a minute, for a caller whose key names no rate
    body_bytes: int = BODY_BYTES
    keepalive_seconds: float = 10
    drain_seconds: float = 20
    public_url: str | None = None  # where people reach the service, for links
    webhook: str | None = None  # the URL that is told of each wait and each unknown call
    keep_days: float | None = None  # Runs that have been idle for longer are forgotten.

    def __post_init__(self) -> None:
        least = {"pool": 1, "queue": 0, "body_bytes": 1, "drain_seconds": 0}
        optional = {"rate": 0.001, "keep_days": 0.00001}
        for name, bound in (least | optional | {"keepalive_seconds": 0.01}).items():
            value = getattr(self, name)
            fits = isinstance(value, int | float) and bound <= value < math.inf
            if not fits and not (name in optional and value is None):
                raise UsageError(f"{name} must be a number of at least {bound}, not {value!r}.")
        origins = [self.cors] if isinstance(self.cors, str) else self.cors
        object.__setattr__(self, "cors", [origin.rstrip("/") for origin in origins])
        for origin in self.cors:
            if not re.fullmatch(r"\*|[a-z][\w+.-]*://[^/\s]+", origin):
                raise UsageError(f"cors takes origins like https://app.example, not {origin!r}.")
        if self.public_url and not re.fullmatch(r"https?://[^\s?#]+", self.public_url):
            raise UsageError(f"public_url must be like https://host, not {self.public_url!r}.")
        if self.webhook and not re.fullmatch(r"https?://[^\s/?#]+\S*", self.webhook):
            raise UsageError("webhook must be a URL like https://host/path.")  # It may hold a key.
