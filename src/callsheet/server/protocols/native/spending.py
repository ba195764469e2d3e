"""`GET /api/spending`: what the models were paid, by day, caller and model."""

import time
from datetime import date
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct
from starlette.types import ASGIApp

from callsheet.journal.base import month_of
from callsheet.journal.records import Spending
from callsheet.messages import Cost
from callsheet.server.request import Visit, reply


class SpendingQuery(Struct, forbid_unknown_fields=True):
    since: Annotated[date | None, Meta(description="The default is this month's first.")] = None
    until: Annotated[date, Meta(description="The last day to count, in UTC.")] = date.max


class SpendingReport(Struct):
    """An admin gets its whole tenant's spending, and any other caller its own."""

    since: date
    by_day: list[Spending]
    by_caller: list[Spending]
    by_model: list[Spending]
    budget: Annotated[float | None, Meta(description="The caller's own, for a month.")]
    spent: Annotated[Cost, Meta(description="What the caller itself has spent this month.")]


async def read_spending(visit: Visit) -> ASGIApp:
    """Add up what was spent on models, in US dollars. Deleted runs still count."""
    query = visit.query(SpendingQuery)
    caller, store, month = visit.caller, visit.service.runner.store, month_of(time.time())
    since = query.since or month
    whose = None if caller.has("admin") else caller.id
    totals = partial(
        store.spending, since=since, until=query.until, caller=whose, tenant=caller.tenant
    )
    lists = await totals("day"), await totals("caller"), await totals("model")
    spent = await store.spent(caller.owner, month)
    return reply(SpendingReport(since, *lists, caller.budget, spent))
