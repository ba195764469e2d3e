"""A declared return type limits the fields that a model is sent."""

import dataclasses
import importlib
import json
from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import UTC
from fractions import Fraction
from ipaddress import ip_address
from types import SimpleNamespace
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, Protocol, TypeVar

import attrs
import msgspec
import numpy
import pandas
import pytest
from langchain_core.tools import StructuredTool
from pydantic import (
    AnyUrl,
    BaseModel,
    Field,
    Json,
    RootModel,
    SecretStr,
    computed_field,
    field_serializer,
)
from sqlalchemy import RowMapping, ScalarResult, create_engine
from sqlalchemy.orm import Mapped, Query, Session, mapped_column
from starlette.responses import JSONResponse
from typing_extensions import TypeAliasType, TypedDict

from callsheet import Image, Registry, tool
from callsheet.tools.reading import LEFT_OUT
from tests.tools.rows import Base, sqlite_rows

T = TypeVar("T")
FOR_TYPE_CHECKERS = """
from __future__ import annotations
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import collections.abc
    from _typeshed import StrPath
    from tests.tools.test_returns import Missing, Public as Shown

def accounts() -> collections.abc.Sequence[Shown]:
    return [{"login": "ann", "hash": "HASH"}]
"""


class Account(Base):
    __tablename__ = "accounts"
    login: Mapped[str] = mapped_column(primary_key=True)
    hash: Mapped[str]


class Public(BaseModel):
    login: str


class Reporting(Public):
    @computed_field
    @property
    def boss(self) -> Public:
        return WHOLE


class Members(list[Public]):
    pass


class ByName(dict[str, T]):
    pass


class Private(Public):
    hash: str


@dataclasses.dataclass
class Data:
    login: str


class Typed(TypedDict):
    login: str
    note: NotRequired[str]


class Named(NamedTuple):
    login: str


class Struct(msgspec.Struct):
    login: str


@attrs.define
class Defined:
    login: str


class Plain:
    login: str


class HasLogin(Protocol):
    login: str


@dataclasses.dataclass(frozen=True)
class Page(Generic[T]):
    rows: list[T]


@dataclasses.dataclass(frozen=True)
class PublicPage(Page[Public]):
    pass


class Team(BaseModel, Generic[T]):
    lead: T


class Tree(TypedDict):
    login: str
    below: "list[Tree]"


class Guest(BaseModel):
    login: Literal["ann"]


class Admin(BaseModel):
    login: Literal["root"]
    hash: str


class Masked(BaseModel):
    name: str = Field(alias="login")
    hash: SecretStr
    card: str
    pin: str = Field(repr=False)

    @field_serializer("card")
    def last_digit(self, card):
        return card[-1]


class Stored(BaseModel):
    settings: Json


class Telling:
    def __repr__(self):
        return "Telling(login='ann', hash='HASH')"


ANN, WHOLE = {"login": "ann"}, {"login": "ann", "hash": "HASH"}
ROW = Account(**WHOLE)
Nested = TypeAliasType("Nested", "Public | list[Nested]")


async def sent(hint, value, awaits=False, **options):
    def give():
        return value

    async def give_later():
        return value

    fn = give_later if awaits else give
    fn.__annotations__["return"] = hint
    made = await Registry([tool(fn, name="give", **options)]).execute("give", "{}")
    assert made.outcome == "ok"
    return json.loads(made.result) if made.result[0] in "[{" else made.result


@pytest.mark.parametrize("hint", [Public, Data, Typed, Named, Struct, Defined, HasLogin])
async def test_every_kind_of_record_limits_every_kind_of_value(hint):
    (row,) = sqlite_rows("select 'ann' as login, 'HASH' as hash")
    for value in (ROW, WHOLE, Private(**WHOLE), SimpleNamespace(**WHOLE), row):
        assert await sent(hint, value) == ANN


@pytest.mark.parametrize("awaits", [False, True])
@pytest.mark.parametrize(
    ("hint", "value", "shown"),
    [
        (list[Public], [ROW, WHOLE], [ANN, ANN]),
        (Sequence[Public] | None, (ROW,), [ANN]),
        (dict[str, list[Public]], {"a": [ROW]}, {"a": [ANN]}),
        (tuple[Public, int], (ROW, 1), [ANN, 1]),
        (tuple[Public], (ROW, ROW), [ANN, ANN]),
        (Plain, WHOLE, ANN),
        (Annotated[Public | str, "Who."], ROW, ANN),
        (Page[Public], Page([ROW]), {"rows": [ANN]}),
        (PublicPage, {"rows": [WHOLE], "hash": 1}, {"rows": [ANN]}),
        (Team[Public], {"lead": ROW}, {"lead": ANN}),
        (Team[Public], Team[Public].model_construct(lead=ROW), {"lead": ANN}),
        (RootModel[list[Public]], [ROW], [ANN]),
        (Nested, [[ROW]], [[ANN]]),
        (Members, [WHOLE], [ANN]),
        (Members, Members([ROW]), [ANN]),
        (ByName[Public], {"a": WHOLE}, {"a": ANN}),
        (Tree, WHOLE | {"below": [WHOLE]}, ANN | {"below": [ANN]}),
        (Admin | Guest, ROW, ANN),
        (Public | Private, Private(**WHOLE), WHOLE),
        (list[Public], pandas.DataFrame([WHOLE]), [ANN]),
        (Named, ("ann", "HASH"), ANN),
        (
            Masked,
            WHOLE | {"card": "4242", "pin": "1"},
            {"name": "ann", "hash": "**********", "card": "2"},
        ),
        # These don't fit their types.
        (Public, [ROW], [ANN]),
        (list[Public], ROW, ANN),
        (Public, {"login": None, "hash": "HASH"}, {"login": None}),
        (Team[Public], {"hash": "HASH"}, LEFT_OUT),
        (Masked, WHOLE | {"pin": "1"}, {"name": "ann", "hash": "**********"}),
        (Public, {"login": ROW}, {"login": LEFT_OUT}),
        (Public, {"login": WHOLE}, {"login": LEFT_OUT}),
        (list[Public], [("ann", "HASH")], [LEFT_OUT]),
        (list[Public], {"rows": [ROW]}, LEFT_OUT),
        (list[Public], ("ann", "HASH"), LEFT_OUT),
        (list[Public], ["Nobody."], ["Nobody."]),
        (dict[str, Public], WHOLE, ANN),
        (dict[str, list[Public]] | Public, WHOLE, ANN),
        (dict[str, Public], {"error": "Nobody."}, {"error": "Nobody."}),
        (Reporting, WHOLE, ANN | {"boss": ANN}),
        (Team[Reporting], Team[Reporting](lead=Reporting(**ANN)), {"lead": ANN | {"boss": ANN}}),
        (str, ROW, LEFT_OUT),
        *((hint, WHOLE, LEFT_OUT) for hint in (str, int, bool, None, Literal["ok"], Image | str)),
        *((hint, WHOLE, LEFT_OUT) for hint in (list[str], Telling, JSONResponse)),
        (str, Telling(), LEFT_OUT),
        (str, JSONResponse(WHOLE), LEFT_OUT),
        (str, ("ann", "HASH"), LEFT_OUT),
        (str, pandas.Series(WHOLE), LEFT_OUT),
        (str, pandas.DataFrame([WHOLE]), [LEFT_OUT]),
        (str, ["ann", WHOLE], ["ann", LEFT_OUT]),
        (list[str], [WHOLE, Telling(), ("ann", "HASH")], [LEFT_OUT] * 3),
        (dict[str, int], {"count": 1, "last": WHOLE}, {"count": 1, "last": LEFT_OUT}),
        (Public, {"login": Telling()}, {"login": LEFT_OUT}),
        (Public, "Not found.", "Not found."),
        # These have no fields to show.
        (str, 7, "7"),
        (str, ("ann",), ["ann"]),
        (list[str], ("ann", "bob"), ["ann", "bob"]),
        (str, LookupError("No such city."), "LookupError('No such city.')"),
        (list[int], range(3), [0, 1, 2]),
        (str, UTC, "datetime.timezone.utc"),
        (Stored, Stored(settings='{"dark": true}'), {"settings": {"dark": True}}),
        (int, numpy.int64(7), "7"),
        (float, Fraction(1, 3), "Fraction(1, 3)"),
        (str, ip_address("10.0.0.1"), "IPv4Address('10.0.0.1')"),
        (str, AnyUrl("https://a.example/"), "AnyUrl('https://a.example/')"),
        (list[float], numpy.array([1.5]), [1.5]),
        (list[float], pandas.Series([1.5]), {"0": 1.5}),
        # These declare no fields.
        (dict, WHOLE, WHOLE),
        (RowMapping, WHOLE, WHOLE),
        (list[dict], pandas.DataFrame([WHOLE]), [WHOLE]),
        (Public | dict[str, str], WHOLE, WHOLE),
        (list[Any], [ROW], [WHOLE]),
        (Account, ROW, WHOLE),
        (BaseModel, Private(**WHOLE), WHOLE),
        (Team[dict], {"lead": WHOLE}, {"lead": WHOLE}),
        (Team[Any], {"lead": WHOLE}, {"lead": WHOLE}),
        (pandas.DataFrame, pandas.DataFrame([WHOLE]), [WHOLE]),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_what_a_model_is_sent(hint, value, shown, awaits):
    assert await sent(hint, value, awaits) == shown


async def test_the_items_of_a_lazy_result_are_limited():
    async def rows():
        yield ROW

    assert await sent(Iterator[Public], iter([ROW])) == [ANN]
    assert await sent(AsyncIterator[Public], rows()) == [ANN]
    assert await sent(Team[list[Public]], {"lead": rows()}) == {"lead": [ANN]}


async def test_wrapped_isolated_and_langchain_tools_keep_their_type():
    def account() -> Data:
        """The account."""
        return SimpleNamespace(login="ann", hash="HASH")

    def pair() -> tuple[Data, dict]:
        """The account, and an artifact."""
        return WHOLE, WHOLE

    adapted = tool(StructuredTool.from_function(account))
    both = StructuredTool.from_function(
        pair, name="account", response_format="content_and_artifact"
    )
    for given in (both, tool(account, isolated=True), adapted, tool(adapted, read_only=True)):
        assert (await Registry([given]).execute("account", "{}")).result == '{"login": "ann"}'


@pytest.mark.parametrize("value", [Public(login="ann"), Image("data:,"), [Public(login="ann")]])
async def test_middleware_gets_what_fits_and_our_own_objects_untouched(value):
    seen = []

    async def note(call, ctx, proceed):
        seen.append(await proceed())

    def give() -> Public | list[Public]:
        return value

    await Registry([give], middleware=[note]).execute("give", "{}")
    assert seen[0] is value


async def test_a_row_whose_session_has_closed_leaves_the_write_ok():
    engine = create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        session.add(row := Account(**WHOLE))
        session.commit()
    engine.dispose()
    assert await sent(Public, row) == {"login": "(not loaded)"}


async def test_a_type_that_cannot_be_resolved_is_warned_of_and_tried_again(caplog, monkeypatch):
    @tool
    def account() -> "list[Later]":  # noqa: F821
        return [ROW]

    assert "'account': its return type can't be resolved" in caplog.text
    monkeypatch.setitem(globals(), "Later", Public)
    assert (await Registry([account]).execute("account", "{}")).result == '[{"login": "ann"}]'


@pytest.mark.parametrize(
    ("hint", "value", "shown"),
    [
        ("Lost", ROW, LEFT_OUT),
        ("shop.Lost[int] | None", WHOLE, LEFT_OUT),
        ("List[Lost]", [ROW, "Nobody."], [LEFT_OUT, "Nobody."]),
        ("tuple[Lost, Public]", (ROW, ROW), [LEFT_OUT, ANN]),
        ("a list of rows", [ROW], [LEFT_OUT]),
        (TypedDict("Order", {"note": "Lost"}), {"note": "Soon."}, {"note": "Soon."}),  # noqa: F821
        ("pd.DataFrame", pandas.DataFrame([ANN]), [ANN]),
        ("Dict[str, str]", ANN, ANN),
    ],
)
async def test_a_type_that_is_never_found_is_known_only_by_its_name(hint, value, shown):
    assert await sent(hint, value) == shown


async def test_a_type_that_is_imported_only_for_type_checkers_limits_too(tmp_path, monkeypatch):
    (tmp_path / "shop_tools.py").write_text(FOR_TYPE_CHECKERS)
    monkeypatch.syspath_prepend(tmp_path)
    accounts = importlib.import_module("shop_tools").accounts
    assert (await Registry([accounts]).execute("accounts", "{}")).result == '[{"login": "ann"}]'


def test_a_field_that_cannot_be_resolved_is_warned_of(caplog):
    @dataclasses.dataclass
    class Order:
        buyer: "Missing"  # noqa: F821

    @tool(vouches=["buyer.name"])
    def order() -> Order: ...

    assert "Order.buyer" in caplog.text


@pytest.mark.parametrize("hint", [Query, ScalarResult[Account], JSONResponse, Image | str])
async def test_a_librarys_class_is_no_record_to_resolve(hint, caplog):
    assert (await sent(hint, "Nobody."), caplog.text) == ("Nobody.", "")


async def test_with_no_type_an_object_shows_no_more_than_its_repr():
    class Listing:
        def __init__(self):
            self.hash = "HASH"

        def __iter__(self):
            return iter(vars(self).items())

    class Discreet(JSONResponse):
        def __repr__(self):
            return "Discreet()"

    assert "HASH" not in str(await sent(Any, {"user": Listing(), "page": Discreet(WHOLE)}))
