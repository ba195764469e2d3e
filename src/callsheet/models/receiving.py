"""From a response's body to a reply, within limits of size, depth and time."""

import asyncio
import math
import time
from codecs import BOM_UTF8
from contextlib import suppress
from operator import attrgetter

import aiohttp

from callsheet.alarms import TimeLimit
from callsheet.errors import ModelError
from callsheet.jsontext import is_deeper
from callsheet.messages import Reply
from callsheet.models.billing import broke_off, waste
from callsheet.models.faults import broken
from callsheet.models.protocols.reader import Reader

REPLY_BYTES = 32 * 2**20
STREAM_BYTES = 256 * 2**20  # Each token comes in a few hundred bytes of framing.
DEPTH = 128
LINGER_SECONDS = 0.25  # to wait for the end of a finished stream, so its socket can be reused
_BLANK = b" \t\r\n" + BOM_UTF8
_OPAQUE = attrgetter("opaque")


async def receive(
    content: aiohttp.StreamReader, reader: Reader, limit: TimeLimit, stall: float
) -> Reply:
    """Read a reply. Its first byte says whether it is a stream, since servers mislabel the content
    type and ignore the request's `stream`.

    Each event of a stream moves `limit` to `stall` seconds later. If the reply can't be used, what
    the provider has billed for it is booked as wasted.
    """
    try:
        start = b""
        while not start and (chunk := await content.readany()):
            start = chunk.lstrip(_BLANK)
        if start[:1] == b"{":
            body = start if content.at_eof() else await read_up_to(start, content, REPLY_BYTES)
            if len(body) > REPLY_BYTES:
                raise ModelError(f"The reply is over {REPLY_BYTES >> 20} MB.")
            reply = reader.whole(body)
        elif start[:1] == b"<":
            raise broken("The server sent a web page, not a model's reply. Check the base URL.")
        else:
            reply = await _streamed(start, content, reader, limit, stall)
        # Opaque state is stored and sent back, which very deep nesting would break later.
        if reply.opaque or any(map(_OPAQUE, reply.calls)):
            _check_depth([reply.opaque, *map(_OPAQUE, reply.calls)])
    except (Exception, asyncio.CancelledError) as error:
        waste(reader.usage(), reader.cost())
        if reader.has_output() or isinstance(error, aiohttp.ClientError):
            broke_off(reader.events)
        raise
    return reply


def _check_depth(opaque: list[object]) -> None:
    if is_deeper(opaque, DEPTH):
        raise broken(f"The reply is nested over {DEPTH} levels deep.")


async def read_up_to(start: bytes, content: aiohttp.StreamReader, most: int) -> bytes:
    body = bytearray(start)
    while len(body) <= most and (chunk := await content.readany()):
        body += chunk
    return bytes(body)


async def _streamed(
    chunk: bytes,
    content: aiohttp.StreamReader,
    reader: Reader,
    limit: TimeLimit,
    stall: float,
) -> Reply:
    from callsheet.models.protocols.sse import EventSplitter

    splitter, feed, clock = EventSplitter(), reader.feed, time.monotonic
    renew_at = 0.0
    try:
        while chunk:
            events = splitter.feed(chunk)
            for data in events:
                feed(data)
                reader.events += 1
            if reader.ended:
                if not content.is_eof():
                    limit.renew(math.inf)
                    with suppress(TimeoutError), TimeLimit(LINGER_SECONDS):
                        await content.readany()
                return reader.finish()
            # Keep-alive comments don't renew the timeout. Renewing it for every token would
            # cost CPU, so that happens at most 20 times in each `stall`.
            if events and clock() > renew_at:
                renew_at = clock() + stall / 20
                limit.renew(stall * 1.05)
            if content.total_bytes > STREAM_BYTES:
                raise ModelError(f"The model's stream is over {STREAM_BYTES >> 20} MB.")
            chunk = await content.readany()
    except aiohttp.ClientError:
        return reader.finish()  # It knows whether the reply was whole before the line broke.
    for data in splitter.finish():
        feed(data)
    return reader.finish()
