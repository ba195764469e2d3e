"""What a type adds to its schema: validators for an `Ask`, and default factories for an answer."""

import dataclasses
import json
import sys
from datetime import datetime
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    Field,
    RootModel,
    SecretStr,
    field_validator,
)

from callsheet import Agent, Ask, UsageError
from callsheet.run import answer_in
from callsheet.testing import Script, call
from callsheet.tools import answer_types


class Address(BaseModel):
    country: str

    @field_validator("country")
    @classmethod
    def is_served(cls, country):
        if country.upper() != "CN":
            raise ValueError("we don't ship there")
        return country.upper()


@dataclasses.dataclass
class Stay:
    nights: int

    def __post_init__(self):
        if self.nights > 7:
            raise ValueError("too long")


def even(number):
    if number % 2:
        raise ValueError("odd")
    return number


class Dialled(BaseModel):
    number: Annotated[int, AfterValidator(lambda number: even(number) and object())]


async def asked(kind, journal):
    def question() -> Ask:
        return Ask("?", kind)

    run = await Agent(Script(call("question")), [question], journal=journal).run("?")
    return run, Agent(Script("."), [question], journal=journal)


@pytest.mark.parametrize(
    ("kind", "wrong", "right", "result"),
    [
        (Address, {"country": "fr"}, {"country": "cn"}, '{"country": "CN"}'),
        (list[Address] | None, [{"country": "fr"}], [{"country": "cn"}], '[{"country": "CN"}]'),
        (tuple[Stay, ...], [{"nights": 8}], [{"nights": 7}], '[{"nights": 7}]'),
        (AwareDatetime, "2027-01-05 10:00", "2027-01-05T10:00:00Z", "2027-01-05T10:00:00Z"),
        (Annotated[int, AfterValidator(even)], 3, 4, "4"),
        (Dialled, {"number": 3}, {"number": 4}, '{"number": 4}'),  # JSON can't say what it became.
    ],
)
async def test_an_answer_passes_the_validators_of_its_type(tmp_path, kind, wrong, right, result):
    run, agent = await asked(kind, tmp_path / "runs.db")
    if wrong != 3:
        answer_types._asked.clear()  # A type that has a name is found after a restart too.
    with pytest.raises(UsageError, match=r"still waits.*is wrong"):
        await agent.resume(run.id, results={run.pending[0].id: wrong})
    run = await agent.resume(run.id, results={run.pending[0].id: right})
    assert run.calls[0].result == result


async def test_a_process_that_lacks_the_type_takes_no_answer(tmp_path, monkeypatch):
    run, agent = await asked(Address, tmp_path / "runs.db")
    assert answer_in('{"country": "cn"}', run.pending)
    assert not answer_in('{"country": "fr"}', run.pending)
    monkeypatch.delattr(sys.modules[__name__], "Address")
    assert not answer_in('{"country": "cn"}', run.pending)
    with pytest.raises(UsageError, match=r"this process lacks.*Address"):
        await agent.resume(run.id, results={run.pending[0].id: {"country": "cn"}})


async def test_a_schema_names_no_type(tmp_path):
    run, _ = await asked(answer_types.schema_of(Address), tmp_path / "runs.db")
    assert "$comment" not in run.pending[0].schema


@dataclasses.dataclass
class Line:
    cents: int
    id: UUID = dataclasses.field(default_factory=uuid4)


class Stamp(BaseModel):
    at: datetime = Field(default_factory=datetime.now)


class Invoice(BaseModel):
    lines: list[Line]
    by_shop: dict[int, Line] = {}
    number: UUID = Field(default_factory=uuid4, alias="no")
    stamp: Stamp = Field(default_factory=Stamp)
    key: SecretStr = Field(default_factory=lambda: SecretStr("hunter22"))


INVOICE = {"lines": [{"cents": 1}, {"cents": 2}], "by_shop": {"7": {"cents": 3}}}


@pytest.mark.parametrize(
    ("kind", "given"),
    [(Invoice, INVOICE), (list[Invoice], [INVOICE]), (RootModel[Line], {"cents": 1})],
)
async def test_a_default_factory_runs_once_for_a_stored_answer(tmp_path, kind, given):
    def agent(*replies):
        return Agent(Script(*replies), output=kind, journal=tmp_path / "runs.db")

    first = await agent(json.dumps(given)).run("?", id="a")
    assert "hunter22" not in str(first.steps)
    for later in (await agent().run("?", id="a"), await agent().get("a")):
        assert (later.answer, later.as_dict()["answer"]) == (first.answer, given)
