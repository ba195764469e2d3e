import collections
import dataclasses
import enum
import itertools
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, RootModel, SecretStr, computed_field

from callsheet import Image
from callsheet.tools.results import render
from tests.tools.rows import sqlite_rows


@dataclasses.dataclass
class Login:
    user: str = "ann"
    password: str = dataclasses.field(default="hunter2", repr=False)


@dataclasses.dataclass
class Card:
    number: str = "hunter2"

    def __repr__(self):
        return "Card(****)"


class Key(BaseModel):
    id: int = 1
    token: str = Field("hunter2", repr=False)


class Account(BaseModel):
    logins: list[Login] = [Login()]
    keys: dict[int, Key] = {1: Key()}
    card: Card = Card()
    secret: SecretStr = SecretStr("hunter2")
    note: str = Field("hunter2", exclude=True)

    @computed_field(repr=False)
    def derived(self) -> str:
        return "hunter2"


class Client:
    def __init__(self):
        self.key = "hunter2"

    def __repr__(self):
        raise RuntimeError("hunter2")


CYCLE = [1]
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('say "北京"', 'say "北京"'),
        (None, "null"),
        ({"城市": "北京", 1: (2, 3)}, '{"城市": "北京", "1": [2, 3]}'),
        ({date(2031, 5, 17): Decimal("19.90")}, '{"2031-05-17": "19.90"}'),
        ([b"text", b"\xff"], '["text", "base64:/w=="]'),
        ({"b", "a"}, '["a", "b"]'),
        ([float("nan"), float("-inf")], '["nan", "-inf"]'),
        (enum.Enum("Colour", {"RED": "red"}).RED, "red"),
        (collections.deque({"a": 1}.keys()), '["a"]'),
        (sqlite_rows("select 1 as id"), '[{"id": 1}]'),
        (CYCLE, '[1, "…"]'),
        ([10**5000], '["<int>"]'),
        ([Client()], '["<Client>"]'),
        (Login(), '{"user": "ann"}'),
        (Card(), "Card(****)"),
        (RootModel[list[Key]]([Key()]), '[{"id": 1}]'),
        (
            Account(),
            '{"logins": [{"user": "ann"}], "keys": {"1": {"id": 1}}, "card": "Card(****)", '
            '"secret": "SecretStr(\'**********\')"}',
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_value_becomes_text(value, text):
    assert render(value, 1000) == (text, ())


def test_images_are_set_apart():
    image = Image.from_bytes(b"png")
    assert render(image, 100)[1] == (image,)
    assert render(["A chart.", image], 100) == ("A chart.", (image,))
    assert render((1, image, 2, image), 100) == ("[1, 2]", (image, image))


def shared(depth):
    value = [date(2031, 5, 17)]
    for _ in range(depth):
        value = [value, value]
    return value


@pytest.mark.parametrize("value", ["x" * 99_999, itertools.count(), shared(45)], ids=range(3))
def test_an_oversized_result_is_cut_with_a_notice(value):
    text, _ = render(value, 500)
    assert len(text) == 500 and "[Cut: " in text


@given(st.text(), st.integers(1, 200))
def test_the_limit_always_holds(text, limit):
    assert len(render(text, limit)[0]) <= limit
