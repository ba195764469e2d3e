"""What one server last listed, and when to ask it again: after a change, or after a failure."""

import asyncio
import math
import threading
import time
from typing import TYPE_CHECKING, Any

from callsheet.errors import UsageError
from callsheet.tools.mcp.config import Server

if TYPE_CHECKING:
    from callsheet.tools.mcp.connection import Connection

FIRST_PAUSE = 0.5  # seconds after a failure; it doubles with each further one
LONGEST_PAUSE = 30
_ASKING_SECONDS = 150  # longer than any attempt takes


class Listing:
    """One server's tools. They stay listed if it goes down, so that a call of one can say why."""

    def __init__(self, label: str, server: Server) -> None:
        self.label, self.server = label, server
        self.tools: list[Any] | None = None  # as the server sent them; None until it has answered
        self.accepted: set[str] = set()  # the names that the SDK will call
        self.secrets: list[str] = []
        self.failure = ""  # why the last attempt failed
        self.is_new = False  # The source has yet to build its tools from this list.
        self.outdated = threading.Event()  # Any session with the server may set it.
        self._asking: asyncio.Task[None] | None = None
        self._expires = math.inf
        self._not_before = 0.0
        self._pause: float = FIRST_PAUSE

    @property
    def is_due(self) -> bool:
        now = time.monotonic()
        return now >= self._not_before and (self.outdated.is_set() or now >= self._expires)

    def ask(self, connection: "Connection") -> asyncio.Task[None]:
        """Start to fetch the list. The task goes on if nobody waits for it."""
        if time.monotonic() >= self._expires:
            self.outdated.set()
        self._not_before = time.monotonic() + _ASKING_SECONDS
        self._asking = asyncio.create_task(self._fetch(connection))
        return self._asking

    def stop(self) -> None:
        """Give up an attempt that is under way, and leave it to the next run."""
        if self._asking and self._asking.cancel():
            self.failure = "The source was closed while it connected."
            self.outdated.set()
            self._not_before = 0

    async def _fetch(self, connection: "Connection") -> None:
        try:
            session = await connection.listed()
        except UsageError as error:
            self.failure = str(error)
            self.outdated.set()
            self._not_before = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, LONGEST_PAUSE)
            return
        self.is_new |= session.tools != self.tools
        self.tools, self.accepted = list(session.tools), set(session.accepted)
        self.secrets, self.failure = connection.secrets, ""
        self._expires = time.monotonic() + session.fresh_seconds
        self._not_before, self._pause = 0, FIRST_PAUSE
