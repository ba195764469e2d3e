from __future__ import annotations

import asyncio
import contextvars
import functools
import json
import os
import threading
import uuid
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from callsheet import Context, Tool, UsageError, tool
from callsheet.tools.shape import Invalid
from callsheet.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from sqlite3 import Connection

CTX = Context("deps")


async def run(made, text="{}"):
    return await made.invoke(made.check(text), CTX)


def shown(made, text):
    return made.shown(made.check(text))


async def test_a_signature_is_declared_and_filled():
    class Place(BaseModel):
        city: str

    @tool
    def book(
        ctx: Context[Connection],
        place: Place,
        /,
        from_: date,
        seats: Annotated[int, Field(ge=1), "How many."] = 1,
        *,
        cabin: Literal["economy", "first"] = Field("economy", description="Where to sit."),
        model_config=None,
    ) -> tuple:
        """Book a trip."""
        return ctx.deps, place, from_, seats, cabin

    assert (book.name, book.description) == ("book", "Book a trip.")
    assert book.parameters["required"] == ["place", "from"]
    assert book.parameters["properties"] == {
        "place": {"$ref": "#/$defs/Place"},
        "from": {"type": "string", "format": "date"},
        "seats": {"type": "integer", "minimum": 1, "default": 1, "description": "How many."},
        "cabin": {
            "type": "string",
            "enum": ["economy", "first"],
            "default": "economy",
            "description": "Where to sit.",
        },
        "model_config": {"default": None},
    }
    result = await run(book, '{"place": {"city": "北京"}, "from": "2031-05-17"}')
    assert result == ("deps", Place(city="北京"), date(2031, 5, 17), 1, "economy")
    assert book(CTX, 1, 2, 3, cabin=4) == ("deps", 1, 2, 3, 4)


@pytest.mark.parametrize(
    "docstring",
    [
        "Find.\n\n    Args:\n        city: 城市：如北京\n    ",
        "Find.\n    Args:\n        city (str): 城市：如北京\n    ",
        "Find.\n\n    参数：\n        city：城市：如北京\n    ",
        "Find.\n\n    参数:\n        city（str）： 城市：如北京\n    ",
        "Find.\n\n    参数：\n        - city: 城市：如北京\n    ",
        "Find.\n\n    参数：\n    - city: 城市：如北京\n    ",
        "Find.\n\n    Args:\n    city: 城市：如北京\n    ",
        "Find.\n\n    参数：city：城市：如北京\n    ",
        "Find.\n\n    Parameters\n    ----------\n    city : str\n        城市：如北京\n    ",
        "Find.\n\n参数：\n\u3000\u3000city：城市：如北京",
        "Find.\n\n【参数】\n    1. `city` - 城市：如北京",
        "Find.\n\nargs:\n    city (Literal['a:b']):\n        城市：如北京",
        "Find.\n\nParameters:\n---\ntown, city: str\n    城市：如北京",
        "Find.\n\n参数\n----\ncity：str\n    城市：如北京",
        "Find.\n@param city: 城市：如北京",
        "Find.\n\n    :param str city: 城市：如北京\n    ",
        "Find.\n\n    :param city：城市：如北京\n    :type city: str\n    ",
    ],
)
def test_docstrings_describe_parameters(docstring):
    def find(city: str): ...

    find.__doc__ = docstring
    assert tool(find).description == "Find."
    assert tool(find).parameters["properties"]["city"]["description"] == "城市：如北京"


def test_the_rest_of_a_docstring_stays_in_the_description():
    @tool
    def find(city: str):
        """Find it.

        Slowly.

        Args:
            city: A name,
                such as: Hull.

        Never guess the city.

        返回：
            摄氏度
        """

    for part in ("Find it.\n\nSlowly.", "Never guess the city.", "摄氏度"):
        assert part in find.description
    assert "Hull" not in find.description
    assert find.parameters["properties"]["city"]["description"] == "A name,\nsuch as: Hull."


@pytest.mark.parametrize(
    ("entries", "rest"),
    [
        ("Args:\n    city: A name.", "\n    Note that it is slow."),
        ("Args:\ncity: A name.", "\n\nWarning: it is slow."),
        ("参数:\ncity: A name.", "\n返回: 天气"),
        ("Parameters\n---\ncity\n    A name.", "\n\nExamples\n--------\n>>> find('Hull')\n2"),
        (":param city: A name.", "\n:raises KeyError: if unknown\n\nNever call twice."),
    ],
)
def test_what_follows_the_parameters_stays_as_written(entries, rest):
    def find(city: str): ...

    find.__doc__ = f"Find.\n\n{entries}{rest}"
    assert tool(find).description == f"Find.\n\n{rest.lstrip(chr(10))}"
    assert tool(find).parameters["properties"]["city"]["description"] == "A name."


class Till:
    """Ring up a sale."""

    rate = 2

    def __call__(self, cents: int):
        return cents * self.rate

    def plain(self, cents: int):
        return cents * self.rate

    @tool(read_only=True)
    async def marked(self, cents: int):
        return cents * self.rate

    @tool
    @classmethod
    def of_class(cls, cents: int):
        return cents * cls.rate

    @tool
    @staticmethod
    def static(cents: int):
        return cents * 2


def scaled(rate: int, cents: int):
    return cents * rate


def logged(fn):
    return functools.wraps(fn)(lambda *args, **kwargs: fn(*args, **kwargs))


@pytest.mark.parametrize(
    ("fn", "name"),
    [
        (Till(), "Till"),
        (Till().plain, "plain"),
        (Till().marked, "marked"),
        (Till.of_class, "of_class"),
        (Till().static, "static"),
        (functools.partial(scaled, 2), "scaled"),
        (functools.partial(scaled, rate=2), "scaled"),
        (logged(functools.partial(scaled, rate=2)), "scaled"),
        (logged(Till().marked.fn), "marked"),
    ],
)
async def test_any_callable_is_a_tool(fn, name):
    made = Toolbox([fn]).tools[name]
    assert list(made.parameters["properties"]) == ["cents"]
    assert await run(made, '{"cents": 4}') == 8
    assert isinstance(made.check('{"cents": 4, "rate": 0}'), Invalid)


def unknown(db: Connection): ...
def opaque(ok: int, then: Callable[[], int]): ...
def starred(*cities: str): ...
def twins(from_: str, to: Annotated[str, Field(alias="from")]): ...
def yielding():
    yield


@pytest.mark.parametrize(
    ("fn", "options", "says"),
    [
        (unknown, {}, "'unknown'.*'db'.*Connection"),
        (opaque, {}, "'opaque'.*'then'"),
        (starred, {}, r"\*cities"),
        (twins, {}, "one name"),
        (yielding, {}, "yields"),
        (lambda: 1, {}, "no name"),
        ("refund", {}, "must be a function"),
        (scaled, {"name": ""}, "name"),
        (scaled, {"readonly": True}, "no option.*read_only"),
        (scaled, {"read_only": "no"}, "True or False"),
        (scaled, {"timeout": 0}, "above 0"),
        (scaled, {"scope": ""}, "scope"),
        (scaled, {"approval": "writes"}, "approval"),
        (scaled, {"approval": lambda amount: True}, "'amount'.*ctx, rate, cents"),
    ],
)
def test_a_bad_definition_fails_at_once_with_its_cause(fn, options, says):
    with pytest.raises(UsageError, match=says):
        tool(fn, **options)


def test_a_method_needs_its_instance():
    with pytest.raises(UsageError, match="instance"):
        Toolbox([Till.marked])


@pytest.mark.parametrize(
    "wrap", [lambda made: made, logged, lambda t: functools.partial(t, rate=2)]
)
async def test_wrapping_a_tool_keeps_its_rules(wrap):
    inner = tool(scaled, approval=lambda rate, cents: rate * cents > 5, scope="pay")
    made = tool(wrap(inner), name="pay")
    arguments = dict.fromkeys(made.parameters["required"], 3)
    assert (made.name, made.scope) == ("pay", "pay")
    assert await made.needs_approval(made.check(repr(arguments)), CTX)


async def test_a_bare_ctx_is_the_context_too():
    assert await run(tool(lambda ctx: ctx, name="t")) is CTX


async def test_raw_arguments_may_have_any_name():
    async def fn(ctx: Context, /, **arguments):
        return ctx, arguments

    made = Tool.from_schema("t", "", {"type": "object"}, fn)
    assert await run(made, '{"ctx": 1, "a b": 2, "self": 3}') == (
        CTX,
        {"ctx": 1, "a b": 2, "self": 3},
    )


async def test_an_argument_never_stands_in_for_the_context():
    def fn(ctx: Context, **arguments):
        return ctx

    with pytest.raises(UsageError, match="'ctx'"):
        Tool.from_schema("t", "", {"properties": {"ctx": {}}}, fn)
    assert await run(Tool.from_schema("t", "", {}, fn), '{"ctx": 1}') is CTX


class Line(BaseModel):
    sku: str
    count: int = 1
    tags: list[str] = Field(default_factory=list)
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@tool
def order(lines: list[Line], total: Decimal, rate: float = 1.0, limit: int = None): ...  # noqa: RUF013


def test_equal_arguments_are_shown_alike_with_their_defaults():
    text = shown(order, '{"total": 12345678901234567.890, "lines": [{"sku": "书"}]}')
    assert text == (
        '{"lines":[{"count":1,"sku":"书","tags":[]}],"rate":1,"total":12345678901234567.89}'
    )
    same = (
        '{"lines": [{"sku": "\\u4e66", "count": "1"}], "rate": 1e0, "limit": null,'
        ' "total": "12345678901234567.89"}'
    )
    assert shown(order, same) == shown(order, text) == text


def test_sets_and_times_are_shown_in_one_spelling():
    @tool
    def book(seats: set[int], stops: list[int], at: datetime | None, note: str): ...

    def spelt(**changed):
        given = {"seats": [1, 2], "stops": [1, 2], "at": "2031-05-17T09:30:00Z", "note": "09:30"}
        return shown(book, json.dumps(given | changed))

    assert spelt() == spelt(seats=[2, 1], at="2031-05-17 09:30+00:00")
    for other in ({"stops": [2, 1]}, {"at": "2031-05-17T09:30:00"}, {"note": "09:30:00"}):
        assert spelt(**other) != spelt()


async def test_approval_sees_defaults_and_cannot_change_the_call():
    seen = []

    def rule(ctx, tags, from_):
        seen.append((ctx, from_, threading.current_thread() is threading.main_thread()))
        tags.clear()
        return from_ == "Hull"

    @tool(approval=rule)
    def send(tags: list[str], from_: str = "Hull"):
        return tags

    parsed = send.check('{"tags": ["a"]}')
    assert await send.needs_approval(parsed, CTX) is True
    assert await send.invoke(parsed, CTX) == ["a"]
    assert seen == [(CTX, "Hull", False)]
    assert send.approval_reads_context
    assert not await send.needs_approval(send.check('{"tags": [], "from": "York"}'), CTX)


async def test_approval_of_a_raw_tool():
    async def rule(cents, note):
        return 10 / cents > 1 and note is None

    schema = {"properties": {"cents": {"type": "integer", "default": 5}, "note": {}}}
    made = Tool.from_schema("pay", "", schema, lambda **arguments: arguments, approval=rule)
    assert await made.needs_approval(made.check("{}"), CTX)
    assert await run(made) == {}
    assert not made.approval_reads_context
    with pytest.raises(ZeroDivisionError):
        await made.needs_approval(made.check('{"cents": 0}'), CTX)


async def test_stuck_threads_hold_up_nobody_and_see_contextvars():
    user, release = contextvars.ContextVar("user"), threading.Event()
    stuck = [asyncio.create_task(run(tool(lambda: release.wait(), name="t"))) for _ in range(64)]
    await asyncio.sleep(0)
    for task in stuck:
        task.cancel()
    user.set("ann")
    look = tool(lambda: (user.get(), threading.current_thread()), name="look")
    try:
        first, second = await run(look), await run(look)
    finally:
        release.set()
    assert first == second and first[0] == "ann" and first[1].daemon
    assert all(task.cancelled() for task in stuck)


@pytest.mark.parametrize("error", [SystemExit, StopIteration, asyncio.CancelledError])
@pytest.mark.parametrize("is_async", [False, True])
async def test_no_exception_of_a_tool_stops_the_loop(error, is_async):
    def sync_tool():
        raise error

    async def async_tool():
        raise error

    with pytest.raises(RuntimeError, match=error.__name__):
        await run(tool(async_tool if is_async else sync_tool))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_sync_tools_run_after_a_fork():
    made = tool(lambda: 7, name="seven")
    assert asyncio.run(run(made)) == 7
    if (pid := os.fork()) == 0:
        try:
            os._exit(asyncio.run(asyncio.wait_for(run(made), 10)))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
