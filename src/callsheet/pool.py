"""One aiohttp session for each event loop, shared by models and REST tools, and closed with it."""

import asyncio
import atexit
import os
from collections.abc import AsyncGenerator

import aiohttp

from callsheet import alarms

CONNECT_SECONDS = 15

# asyncio allocates 256 KB for every read of a socket. glibc maps and unmaps so large a block each
# time, until it has once seen a larger one freed (M_MMAP_THRESHOLD in mallopt(3)). Freeing one here
# saves those system calls in every program that asks a model, and not only in `serve`.
bytes(2**19)


class _Connector(aiohttp.TCPConnector):
    def __del__(self, _warnings: object = None) -> None:
        """Skip aiohttp's warning. If a loop was never shut down, the system closes its sockets."""


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=_Connector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),  # One caller's cookie must not reach the next.
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
    )


class Pool:
    def __init__(self) -> None:
        self.session = new_session()
        self.alarms = alarms.of_this_loop()  # for the time limits of its requests
        self.busy = 0  # requests under way
        self.life = self._live()

    def __enter__(self) -> aiohttp.ClientSession:
        self.busy += 1
        return self.session

    def __exit__(self, *error: object) -> None:
        self.busy -= 1

    async def _live(self) -> AsyncGenerator[None, None]:
        """Close the session when its event loop ends.

        A loop has no hook for its end, but it does close the generators that it has begun.
        """
        loop = asyncio.get_running_loop()
        _pools[loop] = self
        try:
            yield
        finally:
            if _pools.get(loop) is self:
                del _pools[loop]
                await self.session.close()


_pools: dict[asyncio.AbstractEventLoop, Pool] = {}
_inherited: list[Pool] = []  # Kept and never used, since their sockets are the parent process's.


async def current() -> Pool:
    """This event loop's pool. Use its session in a `with` block, which keeps it open."""
    if pool := _pools.get(asyncio.get_running_loop()):
        return pool
    for loop in list(_pools):
        if loop.is_closed() and (dead := _pools.pop(loop, None)):
            dead.session.detach()
    pool = Pool()
    await anext(pool.life)
    return pool


async def close() -> None:
    """Close this loop's connections, unless a request is using them."""
    if (pool := _pools.get(asyncio.get_running_loop())) and not pool.busy:
        await pool.life.aclose()


@atexit.register
def _abandon() -> None:
    while _pools:
        _, pool = _pools.popitem()
        pool.session.detach()
        _inherited.append(pool)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon)
