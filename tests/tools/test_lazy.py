"""A lazy result is part of its call."""

import asyncio
import dataclasses
import itertools
import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterable

import django
import pydantic
import pytest
from django.conf import settings
from django.db import connection, models

from callsheet import Agent, Registry, ToolError, tool
from callsheet.testing import Script
from callsheet.tools import reading

anywhere = pytest.mark.parametrize("awaits", [False, True])


async def call_of(make, awaits=False, **options):
    async def make_later():
        return make()

    given = tool(make_later if awaits else make, name="make", **options)
    return await Registry([given]).execute("make", "{}")


async def later(items):
    for item in items:
        yield item


@dataclasses.dataclass(frozen=True)
class Box:
    items: object


class Model(pydantic.BaseModel):
    items: Iterable[int]


@anywhere
@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (lambda: map(abs, [1, -2]), [1, 2]),
        (lambda: later([1, 2]), [1, 2]),
        (lambda: {"a": [iter([1]), (later([2]),)]}, {"a": [[1], [[2]]]}),
        (lambda: later([iter([later([1])])]), [[[1]]]),
        (lambda: Box(later([1])), {"items": [1]}),
        (lambda: Model(items=iter([1])), {"items": [1]}),
        (lambda: itertools.groupby("aab"), [["a", ["a", "a"]], ["b", ["b"]]]),
        (lambda: sqlite3.connect(":memory:").execute("select 1"), [[1]]),
    ],
)
async def test_it_is_read_wherever_it_stands(make, shown, awaits):
    assert json.loads((await call_of(make, awaits)).result) == shown


@anywhere
@pytest.mark.parametrize("wrap", [iter, later, lambda items: {"paid": Box(items)}])
@pytest.mark.parametrize(
    ("error", "paid", "read_only", "outcome"),
    [
        (ConnectionError, 1, False, "unknown"),
        (ConnectionError, 1, True, "failed"),
        (ToolError, 0, False, "failed"),
        (ToolError, 1, False, "unknown"),
    ],
)
async def test_its_error_is_the_calls(wrap, error, paid, read_only, outcome, awaits):
    def pay():
        yield from range(paid)
        raise error("The bank hung up.")

    assert (await call_of(lambda: wrap(pay()), awaits, read_only=read_only)).outcome == outcome


@anywhere
async def test_a_slow_one_times_out_off_the_loop_and_is_then_closed(awaits):
    go_on, closed = threading.Event(), threading.Event()

    def follow():
        try:
            while go_on.wait(10):
                yield time.sleep(0.01)
        finally:
            closed.set()

    made = await call_of(lambda: follow(), awaits, read_only=True, timeout=0.05)
    go_on.set()
    assert "timed out" in made.result
    assert await asyncio.to_thread(closed.wait, 10)


async def test_an_endless_async_write_that_never_awaits_still_times_out():
    stop = []
    made = await call_of(lambda: later(iter(lambda: len(stop), 1)), timeout=0.05)
    stop.append(True)
    assert made.outcome == "unknown"


@pytest.mark.parametrize("wrap", [iter, later, lambda items: iter([items])])
@pytest.mark.parametrize(("read_only", "taken"), [(True, 11), (False, 500)])
async def test_a_read_stops_at_the_bound_and_a_write_at_its_end(
    wrap, read_only, taken, monkeypatch
):
    monkeypatch.setattr(reading.Reader, "_room", 1000)
    seen = []
    items = (seen.append(n) or "x" * 98 for n in range(500))
    made = await call_of(lambda: wrap(items), read_only=read_only)
    assert (made.outcome, len(seen), made.result.count("x")) == ("ok", taken, 980)
    assert made.result.count(reading.CUT) == 1


async def test_an_isolated_tools_is_read_in_its_process():
    def pids():
        async def more():
            yield os.getpid()

        return [(os.getpid() for _ in range(1)), more()]

    (first,), (second,) = json.loads((await call_of(pids, isolated=True)).result)
    assert first == second != os.getpid()
    assert (await call_of(lambda: (1 / n for n in (1, 0)), isolated=True)).outcome == "unknown"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    path = tmp_path_factory.mktemp("django") / "shop.db"
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": path}
    settings.configure(DATABASES={"default": database}, TIME_ZONE=None)
    django.setup()

    class Tea(models.Model):
        name = models.CharField(max_length=20)

        class Meta:
            app_label = "shop"

    class Order(models.Model):
        tea = models.ForeignKey(Tea, models.CASCADE)

        class Meta:
            app_label = "shop"

        def __str__(self):
            return self.tea.name

    with connection.schema_editor() as editor:
        editor.create_model(Tea)
        editor.create_model(Order)
    Order.objects.create(tea=Tea.objects.create(name="oolong"))
    return Tea.objects, Order.objects


@anywhere
async def test_querysets_give_their_rows_and_only_the_columns_that_were_asked_for(shop, awaits):
    teas, orders = shop
    made = await call_of(lambda: [teas.values("name"), teas.all(), orders.all()], awaits)
    tea = "<Tea: Tea object (1)>"
    assert json.loads(made.result) == [[{"name": "oolong"}], [tea], ["<Order: oolong>"]]


async def test_a_declared_type_follows_a_django_relation(shop):
    class Tea(pydantic.BaseModel):
        name: str

    class Order(pydantic.BaseModel):
        tea: Tea

    async def orders() -> list[Order]:
        return shop[1].all()

    assert (await call_of(orders)).result == '[{"tea": {"name": "oolong"}}]'


def test_sync_instructions_may_query_through_django(shop):
    model = Script("Hello.")
    Agent(model, instructions=lambda ctx: f"We sell {shop[0].first().name}.").run_sync("Hello.")
    assert model.requests[0].instructions == "We sell oolong."


@anywhere
@pytest.mark.parametrize("fails", [False, True])
async def test_a_computed_field_is_read_off_the_loop_as_part_of_the_call(awaits, fails):
    class Report(pydantic.BaseModel):
        @pydantic.computed_field
        @property
        def on_the_loop(self) -> Iterable[bool]:
            yield asyncio._get_running_loop() is not None
            if fails:
                raise OSError

    made = await call_of(lambda: Report(), awaits)
    assert made.outcome == "unknown" if fails else made.result == '{"on_the_loop": [false]}'
