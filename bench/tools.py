"""The tools that need callsheet's own features. Those that peers get too are in `jobs.py`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypedDict

from bench.jobs import Line, address, read_sync
from callsheet import Ask, Later, tool


@dataclass
class Row:
    sku: str
    count: int
    undeclared: str = "The model must not see this."


class Sent(TypedDict):
    receipt: str
    next: str


@tool(approval=True)
async def pay(key: str, note: str) -> str:
    """Pay for what a key names."""
    return read_sync(key, note)


@tool(read_only=True)
async def ask(key: str, note: str) -> Ask:
    """Ask the user for a key's receipt."""
    return Ask(f"What is the receipt of {key}?")


@tool
async def export(key: str, note: str) -> Later:
    """Start a job that reports a key's receipt."""
    return Later()


@tool(untrusted=True, targets=["to"], vouches=["next"])
async def send(key: str, note: str, to: str) -> Sent:
    """Send a note, and name who gets the next one."""
    return {"receipt": read_sync(key, note), "next": address(sum(map(int, key.split("-"))) + 1)}


def rows(kind, key, count):
    """The receipt is in the last row, so the model sees it only if every row was read."""
    yield from (kind(f"SKU-{n:06}", 1) for n in range(count - 1))
    yield kind(f"receipt-{key}-{count}", 1)


@tool(read_only=True)
async def lazy_rows(key: str, count: int) -> Iterator[Line]:
    """List some rows, one at a time."""
    return rows(Line, key, count)


@tool(read_only=True)
async def typed_rows(key: str, count: int) -> list[Line]:
    """List some rows, whose class has a field more than the return type."""
    return list(rows(Row, key, count))


BY_NAME = {one.name: one for one in (pay, ask, export, send, lazy_rows, typed_rows)}
