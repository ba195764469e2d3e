"""What tools return from the libraries that backends use."""

import io
import json
import sqlite3
from typing import Annotated

import httpx2
import numpy
import pandas
import polars
import pydantic
import pytest
import requests
import sqlmodel
from fastapi.responses import JSONResponse
from sqlalchemy import ForeignKey, create_engine, select, text
from sqlalchemy.orm import (
    Mapped,
    MappedAsDataclass,
    Session,
    mapped_column,
    relationship,
)

from callsheet.tools.records import hidden_fields
from callsheet.tools.results import render
from tests.tools.rows import Base


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    item: Mapped[str]


class Card(Base):
    __tablename__ = "cards"
    id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[str]

    def __repr__(self):
        return "Card(****)"


class Token(MappedAsDataclass, Base):
    __tablename__ = "tokens"
    id: Mapped[int] = mapped_column(primary_key=True, repr=False)
    name: Mapped[str]


class Basket(MappedAsDataclass, Base):
    __tablename__ = "baskets"
    id: Mapped[int] = mapped_column(ForeignKey("orders.id"), primary_key=True)
    note: Mapped[str] = mapped_column(deferred=True)
    order: Mapped[Order] = relationship(init=False)


class User(sqlmodel.SQLModel, table=True):
    id: int = sqlmodel.Field(primary_key=True)
    name: str = "龙井"
    password: str = sqlmodel.Field("hunter2", exclude=True)


def read(value):
    return json.loads(render(value, 100_000)[0])


@pytest.fixture
def session():
    engine = create_engine("sqlite://")
    Base.metadata.create_all(engine)
    User.metadata.create_all(engine)
    with Session(engine) as session:
        session.add_all([Order(id=1, item="龙井"), Card(id=1, number="4242"), User(id=1)])
        session.add(Token(1, "龙井"))
        session.commit()
        yield session
    engine.dispose()


def test_rows_have_their_columns_names(session):
    for rows in (session.scalars(select(Order)), session.execute(select(Order.id, Order.item))):
        assert read(rows.all()) == [{"id": 1, "item": "龙井"}]


def test_what_a_row_hides_stays_hidden(session):
    rows = [session.get(kind, 1) for kind in (Card, User, Token)]
    assert read(rows) == ["Card(****)", {"id": 1, "name": "龙井"}, {"name": "龙井"}]


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        (Order, {"id": 1, "item": "(not loaded)"}),
        (User, {"id": 1, "name": "(not loaded)"}),
        (Token, {"name": "(not loaded)"}),
        (Card, "Card (not loaded)"),
    ],
)
def test_an_expired_row_says_so_and_still_hides_what_it_hid(session, caplog, kind, shown):
    row = session.get(kind, 1)
    session.commit()
    assert read([row]) == [shown]
    assert "Refresh it" in caplog.text


@pytest.mark.parametrize(("kind", "column"), [(Order, "item"), (User, "name"), (Token, "name")])
def test_one_expired_column_costs_no_other(session, kind, column):
    row = session.get(kind, 1)
    session.expire(row, ["id"])
    assert read(row)[column] == "龙井"


def test_what_a_row_has_not_loaded_is_not_queried_for(session):
    session.add(Basket(1, "gift"))
    session.commit()
    session.expunge_all()
    basket = session.get(Basket, 1)
    assert read(basket) == {"id": 1, "note": "(not loaded)", "order": "(not loaded)"}
    assert basket.order.id == 1
    session.close()
    assert read(basket) == {"id": 1, "note": "(not loaded)", "order": {"id": 1, "item": "龙井"}}


@pytest.mark.parametrize(
    ("hook", "shown"),
    [
        ({"__repr_args__": lambda self: [("name", self.name)]}, {"name": "ann"}),
        ({"__repr_args__": lambda _: [("pin", "*"), (None, 1)]}, {"pin": "*"}),
        ({"__repr_str__": lambda *_: "pin='*'"}, "Login(pin='*')"),
    ],
)
def test_what_a_models_repr_hooks_hide_stays_hidden(hook, shown):
    fields = {"__annotations__": {"name": str, "pin": str}}
    login = type("Login", (pydantic.BaseModel,), fields | hook)
    outer = pydantic.create_model("Outer", login=(login, ...))(login=login(name="ann", pin="1234"))
    assert read([outer.login, outer]) == [shown, {"login": shown}]


def test_a_name_that_repeats_is_numbered(session):
    join = "select o.id, c.number as id, 3 as 'id (2)' from orders o, cards c"
    both = [{"id": 1, "id (2)": "4242", "id (2) (2)": 3}]
    assert read(session.execute(text(join)).all()) == both
    connection = session.connection().connection.driver_connection
    connection.row_factory = sqlite3.Row
    assert read(connection.execute(join).fetchall()) == both
    assert read(pandas.Series([1, 2, 3], index=list("aba"))) == {"a": 1, "b": 2, "a (2)": 3}
    assert read(pandas.DataFrame([[1, 2]], columns=["a", "a"])) == [{"a": 1, "a (2)": 2}]


@pytest.mark.parametrize("library", [pandas, polars])
def test_a_table_loses_no_row_or_column(library):
    rows = [{f"c{n}": f"{row} " * 15 for n in range(25)} for row in range(70)]
    assert read(library.DataFrame(rows)) == rows
    assert "[Cut" in render(library.DataFrame({"n": range(10**6)}), 1000)[0]


def test_a_tables_labels_are_kept():
    totals = pandas.DataFrame({"city": ["a", "a"], "n": [1, 2]}).groupby("city").sum()
    assert (read(totals), read(totals["n"])) == ([{"city": "a", "n": 3}], {"a": 3})
    assert read(polars.Series([1, 2])) == [1, 2]
    assert read(pandas.DataFrame({"sales": {2023: 5}})) == [{"index": 2023, "sales": 5}]
    assert read(pandas.Series([1], pandas.period_range("2020-01", periods=1, freq="M"))) == {
        "2020-01": 1
    }


def test_what_is_missing_from_a_table_is_null():
    table = pandas.DataFrame({"n": [1, 2], "s": ["x", None], "t": [pandas.NaT, pandas.NaT]})
    assert read(table) == [{"n": 1, "s": "x", "t": None}, {"n": 2, "s": None, "t": None}]


def test_a_response_gives_its_status_and_body():
    for response in (JSONResponse({"a": 1}, 404), httpx2.Response(404, text='{"a":1}')):
        assert read(response) == {"status": 404, "body": '{"a":1}'}


@pytest.mark.parametrize("charset", ["utf8mb4", None])
def test_a_body_reads_as_its_library_decodes_it(charset):
    text = "订单已经发货，请注意查收。我们会尽快为您处理退款。"
    response = requests.Response()
    response.raw = io.BytesIO(text.encode("utf-8" if charset else "gbk"))
    response.status_code, response.encoding = 200, charset
    assert response.content and read(response)["body"] == text


def test_a_body_that_is_still_arriving_is_not_waited_for():
    streamed = requests.Response()
    streamed.status_code, streamed.raw = 200, io.BytesIO(b"data")
    for response in (streamed, httpx2.Response(200, content=iter([b"data"]))):
        assert read(response) == {"status": 200, "body": "(not loaded)"}


def test_an_object_that_shows_nothing_is_logged(caplog):
    assert render(object(), 100)[0].startswith("<object")
    assert "sees no data" in caplog.text


def test_a_responses_charset_label_means_what_it_does_to_a_browser():
    label = {"Content-Type": "text/plain; charset=gb2312"}
    assert read(httpx2.Response(200, content="喆记".encode("gbk"), headers=label))["body"] == "喆记"


DAY, NOON = "2026-03-02", "2026-03-02T12:00:00"


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (numpy.array([[NOON, "NaT"]], "M8[ns]"), [[NOON, None]]),
        (numpy.array([DAY], "M8[D]"), [DAY]),
        (numpy.datetime64(NOON, "ns"), NOON),
        (numpy.datetime64(f"{NOON}.000000001"), f"{NOON}.000000001"),
        ({numpy.datetime64(NOON, "ns"): 1}, {NOON: 1}),
        (numpy.array([90 * 10**9], "m8[ns]"), ["0:01:30"]),
        (numpy.timedelta64(3, "M"), "3 months"),
        (numpy.array([(NOON, 1)], [("at", "M8[ns]"), ("n", "i4")]), [{"at": NOON, "n": 1}]),
        (pandas.to_datetime([NOON, None]), [NOON, None]),
        (pandas.Series(pandas.to_datetime([NOON])).unique(), [NOON]),
        (pandas.Series([1], pandas.to_datetime([NOON])), {NOON: 1}),
        (pandas.DataFrame({"at": [pandas.Timestamp(NOON, tz="UTC")]}), [{"at": f"{NOON}+00:00"}]),
        ([pandas.NaT, pandas.NA, numpy.float32(1.5), numpy.arange(2)], [None, None, 1.5, [0, 1]]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_dates_and_times_arrive_as_such(value, shown):
    assert read([value]) == [shown]


def test_a_field_is_hidden_once_its_class_has_been_completed():
    class Account(pydantic.BaseModel):
        name: str
        pin: "Pin"

    assert not hidden_fields(Account)
    Pin = Annotated[str, pydantic.Field(repr=False)]
    Account.model_rebuild()
    assert render(Account(name="Ann", pin="1234"), 100)[0] == '{"name": "Ann"}'
