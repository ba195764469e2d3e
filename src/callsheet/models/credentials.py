"""Keys that change: those of a function, and a cloud's tokens, which expire.

Whatever may block runs in a daemon thread, so a token server that hangs holds up neither the event
loop nor the program's exit.
"""

import asyncio
import contextvars
import inspect
import logging
import os
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Protocol, TypeVar

from callsheet.errors import ModelError
from callsheet.models.access import FETCH_SECONDS, Credential

log = logging.getLogger("callsheet")
T = TypeVar("T")
KeyFunction = Callable[[], str | Awaitable[str]]
RENEW_SECONDS = 300  # how long before its end a token is renewed, or at half of a shorter life
SPARE_SECONDS = 20  # A token with less time left could expire on its way.
PAUSE_SECONDS = 5  # the least time between two renewals that no request is waiting for


class Credentials(Protocol):
    async def current(self) -> Credential:
        """The credential for one attempt. A fault is a ModelError."""

    def refused(self, credential: Credential) -> bool:
        """Note that the provider answered 401. The result says whether a new one may help."""


class FromFunction:
    """The user's `api_key` function. It is asked for each attempt, and does its own caching."""

    def __init__(self, function: KeyFunction) -> None:
        self._function = function

    async def current(self) -> Credential:
        function = self._function
        try:
            awaits = inspect.iscoroutinefunction(function)
            key = function() if awaits else await asyncio.wrap_future(_in_thread(function))
            if inspect.isawaitable(key):
                key = await key
        except ModelError:
            raise
        except Exception as error:
            passing = isinstance(error, ConnectionError | TimeoutError)
            message = f"The api_key function raised {type(error).__name__}: {error!s:.300}"
            raise ModelError(message, "auth", retryable=passing) from error
        if not isinstance(key, str) or not key.strip():
            gave = "empty text" if isinstance(key, str) else type(key).__name__
            raise ModelError(f"The api_key function must give the key, but gave {gave}.", "auth")
        return Credential(key.strip())

    def refused(self, credential: Credential) -> bool:
        return False


class Renewing:
    """A cloud's token. One fetch serves all runs that wait for it, on any thread or event loop.

    Near its end the token is renewed in the background, while requests go on using it.
    """

    def __init__(self, fetch: Callable[[], Credential]) -> None:
        self._fetch = fetch
        self._held: Credential | None = None
        self._fetched_at = self._renew_at = 0.0
        self._lock = threading.Lock()
        self._renewal: Future[Credential] | None = None
        self._renewal_began, self._pid = 0.0, os.getpid()

    async def current(self) -> Credential:
        held, now = self._held, time.time()
        if held is None or now > held.expires - SPARE_SECONDS:
            return await asyncio.wrap_future(self._renewed())
        if now > self._renew_at:
            self._renew_at = now + PAUSE_SECONDS
            self._renewed()
        return held

    def refused(self, credential: Credential) -> bool:
        if self._held is credential:
            if time.time() - self._fetched_at < PAUSE_SECONDS:
                return False  # A token this new can't have been revoked, so another would fail too.
            self._held = None
        return True

    def _renewed(self) -> Future[Credential]:
        if self._pid != os.getpid():  # A forked child has its parent's renewal but not the thread.
            self._lock, self._renewal, self._pid = threading.Lock(), None, os.getpid()
        with self._lock:
            is_stuck = time.monotonic() - self._renewal_began > FETCH_SECONDS
            if self._renewal is None or self._renewal.done() or is_stuck:
                self._renewal, self._renewal_began = _in_thread(self._renew), time.monotonic()
            return self._renewal

    def _renew(self) -> Credential:
        try:
            fresh = self._fetch()
        except ModelError as error:
            if self._held:
                log.warning("A model's token could not be renewed: %s", error)
            raise
        now = self._fetched_at = time.time()
        early = min(RENEW_SECONDS, (fresh.expires - now) / 2)
        self._held, self._renew_at = fresh, max(fresh.expires - early, now + PAUSE_SECONDS)
        return fresh


def _in_thread(work: Callable[[], T]) -> Future[T]:
    """Start `work` with the caller's contextvars. A waiter that is cancelled doesn't cancel it."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            is_ordinary = isinstance(error, Exception) and not isinstance(error, StopIteration)
            future.set_exception(error if is_ordinary else RuntimeError(repr(error)))

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), name="callsheet-key", daemon=True).start()
    return future
