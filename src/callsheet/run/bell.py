"""What tasks of one event loop wait on. Thousands of runs may each hold two at once."""

import asyncio

from msgspec import Struct


class Bell(Struct):
    """As `asyncio.Event`, but with no queue and no coroutine for the cycle collector to walk."""

    _loop: asyncio.AbstractEventLoop
    is_set: bool = False
    _waiters: tuple[asyncio.Future[None], ...] = ()

    def wait(self) -> asyncio.Future[None]:
        waiter = self._loop.create_future()
        if self.is_set:
            waiter.set_result(None)
        else:
            self._waiters += (waiter,)
        return waiter

    def set(self) -> None:
        waiters, self._waiters, self.is_set = self._waiters, (), True
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    def clear(self) -> None:
        self.is_set = False
