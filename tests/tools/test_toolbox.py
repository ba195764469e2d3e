import asyncio
import copy
import json
import threading
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callsheet import Caller, Context, Tool, UsageError, tool
from callsheet.messages import TOOL_NAME, Declaration, ToolCall
from callsheet.tools.client import WithClientTools, with_client_tools
from callsheet.tools.names import wire_names
from callsheet.tools.shape import Invalid
from callsheet.tools.source import Source
from callsheet.tools.toolbox import Toolbox

CLERK = Caller("ann", ["pay"])


@tool(scope="pay")
def refund(amount: Decimal):
    """Pay money back to a customer."""


def purge(days: int = 0):
    """Delete old drafts."""


def raw(name, description="", **properties):
    return Tool.from_schema(name, description, {"properties": properties}, lambda **sent: sent)


def check(box, name, text="{}", caller=None, **more):
    call = ToolCall("1", name, text, **more)
    checked = box.check(call, caller)
    assert (checked is None) == (call.error is not None)
    assert TOOL_NAME.fullmatch(call.wire_name)
    assert isinstance(json.loads(call.arguments), dict)
    return call, checked


def names(box, caller=None):
    return list(box.declarations(caller).by_name)


def test_a_tool_out_of_scope_is_like_none_at_all():
    box = Toolbox([refund, purge])
    assert names(box) == names(box, Caller("bob", ["read"])) == ["purge"]
    assert names(box, CLERK) == ["refund", "purge"]
    assert box.declarations(CLERK) is box.declarations(Caller("root", ["*"]))
    assert check(box, "refund", '{"amount": 1}') == check(
        Toolbox([purge]), "refund", '{"amount": 1}'
    )


@pytest.mark.parametrize("text", ["", " ", "null", "None"])
def test_no_arguments_pass_unless_the_call_was_cut(text):
    assert check(Toolbox([purge]), "purge", text)[0].repairs == ("no arguments",)
    assert "cut off" in check(Toolbox([purge]), "purge", text, cut=True)[0].error


@pytest.mark.parametrize("name", ["Purge", "purg", "purge_", "tools.purge", "", "清除", "x" * 9999])
def test_a_near_miss_is_never_run_nor_echoed_as_the_real_tool(name):
    call, _ = check(Toolbox([purge]), name)
    assert "no tool named" in call.error and len(call.error) < 300
    assert call.name == name and call.wire_name != "purge"


def test_the_history_gets_valid_json_and_the_real_name():
    box = Toolbox([purge])
    call, _ = check(box, "functions.purge", "{'days': '3'}", repairs=("leaked",))
    assert (call.name, call.wire_name, call.arguments) == ("purge", "purge", '{"days":3}')
    assert call.repairs == ("leaked", "functions. prefix", "Python literal", "integer as text")
    assert check(box, "purge", '{"day": 3}')[0].arguments == '{"day": 3}'
    assert check(box, "purge", '{"days": 3')[0].arguments == "{}"


def test_a_stored_call_is_checked_against_todays_tools():
    box = Toolbox([refund, purge])
    call, checked = check(box, "refund", '{"amount": 0.10}', CLERK)
    before = copy.copy(call)
    assert box.again(call, CLERK) == checked
    assert isinstance(box.again(call, None), Invalid)
    assert isinstance(Toolbox([tool(purge, name="refund")]).again(call, CLERK), Invalid)
    assert call == before
    assert isinstance(box.again(check(box, "purge", "all of them")[0], None), Invalid)


def test_names_that_providers_reject_are_mapped_both_ways():
    real = ["查询订单", "取消订单", "a.b", "a_b", "c.d", "1st", "x" * 70, "x" * 71]
    box = Toolbox(map(raw, real))
    assert [check(box, wire)[0].name for wire in names(box)] == real
    assert names(box)[3:5] == ["a_b", "c_d"]
    assert box.declarations(None).tools[0].description == "查询订单"
    assert check(box, "查询订单")[0].wire_name == box.wire_name("查询订单", None) == names(box)[0]


@given(st.lists(st.text("ab._ 查1", max_size=4) | st.text(), unique=True))
def test_wire_names_are_legal_distinct_and_stable(real):
    mapped = wire_names(real)
    assert all(map(TOOL_NAME.fullmatch, mapped.values()))
    assert len(set(mapped.values())) == len(real)
    assert mapped == wire_names(real[::-1])


def test_parameters_that_providers_reject_are_mapped_both_ways():
    box = Toolbox([raw("find", **{"filter[id]": {"type": "integer"}, "城市": {}})])
    first, second = box.declarations(None).tools[0].parameters["properties"]
    text = json.dumps({first: 1, second: "北京"})
    call, checked = check(box, "find", text)
    assert first == "filter_id" and second.isascii()
    assert checked.parsed.value == json.loads(call.inner) == {"filter[id]": 1, "城市": "北京"}
    assert call.arguments == text
    assert box.again(call, None) == checked
    assert "two names" in check(box, "find", '{"filter_id": 1, "filter[id]": 2}')[0].error


def test_a_name_used_twice_is_refused_and_changes_nothing():
    box = Toolbox([purge])
    with pytest.raises(UsageError, match="Two tools are named 'purge'"):
        box.add(raw("purge"))
    assert names(box) == ["purge"]
    box.add(raw("more"))
    assert names(box) == ["purge", "more"]


class Slow(Source):
    def __init__(self, fails=0):
        self.opened, self.closed, self.fails = 0, 0, fails

    async def open(self):
        self.opened += 1
        await asyncio.sleep(0.05)
        if self.opened <= self.fails:
            raise UsageError("down")
        return [raw("remote")]

    async def close(self):
        self.closed += 1


async def test_a_source_is_opened_once_from_many_loops():
    box = Toolbox([purge, source := Slow()])
    assert not box.ready
    threads = [threading.Thread(target=asyncio.run, args=(box.open(),)) for _ in range(3)]
    for thread in threads:
        thread.start()
    await asyncio.gather(box.open(), box.open())
    for thread in threads:
        thread.join()
    await box.close()
    assert (box.ready, names(box), source.opened, source.closed) == (
        True,
        ["purge", "remote"],
        1,
        1,
    )


async def test_opening_outlives_a_failure_and_a_cancelled_opener():
    box = Toolbox([Slow(fails=1)])
    outcomes = await asyncio.gather(box.open(), box.open(), return_exceptions=True)
    assert [str(outcome) for outcome in outcomes] == ["down", "down"]
    first, second = asyncio.create_task(box.open()), asyncio.create_task(box.open())
    await asyncio.sleep(0.01)
    first.cancel()
    await second
    assert names(box) == ["remote"]


def client(name):
    return [Declaration(name, "", {"properties": {"n": {"type": "integer"}}})]


def test_client_tools_are_declared_and_checked_beside_ours():
    base = Toolbox([purge])
    box = WithClientTools(base, client("ui.ask"))
    assert (names(base), names(box)) == (["purge"], ["purge", "ui_ask"])
    assert box.declarations(None) is box.declarations(CLERK)
    assert box.is_client(check(box, "ui_ask", '{"n": 1}')[0].name)
    assert not box.is_client(check(box, "purge")[0].name)
    assert check(box, "ui_ask", '{"n": true}')[0].error
    large = WithClientTools(Toolbox([purge], search_above=0), client("ask"))
    assert names(large) == ["search_tools", "call_tool", "ask"]


def test_a_clients_tools_are_compiled_once_for_the_same_tools_of_ours():
    base = Toolbox([purge, refund])
    box = with_client_tools(base, None, client("ask"))
    assert with_client_tools(base, Caller("bo"), client("ask")) is box
    assert names(with_client_tools(base, None, client("tell"))) == ["purge", "tell"]
    assert names(with_client_tools(Toolbox(), None, client("ask"))) == ["ask"]
    assert with_client_tools(base, CLERK, client("ask")).find("refund", CLERK)
    base.add(raw("ask"))
    assert not with_client_tools(base, None, client("ask")).is_client("ask")


@pytest.mark.parametrize("name", ["refund", "a.b", "a_b", "call_tool", "remote"])
async def test_a_client_tool_shadows_nothing(name):
    box = Toolbox([refund, raw("a.b"), Slow()], search_above=1)
    await box.open()
    extended = WithClientTools(box, client(name))
    assert not extended.is_client(name)
    assert extended.declarations(None) == box.declarations(None)


CATALOGUE = [
    refund,
    raw("listPullRequests"),
    raw("cancel_order", "Stop it before shipping."),
    raw("get_w", "查询城市的当前天气"),
    raw("huge", "A giant.", **{f"p{n}": {"description": "x" * 900} for n in range(40)}),
    *(raw(f"filler{n}", "查询 something else") for n in range(60)),
]


async def search(query, caller=CLERK):
    _, checked = check(Toolbox(CATALOGUE), "search_tools", json.dumps({"query": query}), caller)
    assert checked.tool.read_only
    return await checked.tool.invoke(checked.parsed, Context(None))


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("pull request", "listPullRequests"),
        ("cancelling orders", "cancel_order"),
        ("北京今天天气怎么样", "get_w"),
        ('refund" OR * NEAR( \x00', "refund"),
        ("filler41", "filler41"),
        ("giant", "huge"),
    ],
)
async def test_search_gives_the_best_tool_first_with_its_parameters(query, name):
    result = await search(query)
    best = json.loads(result.split("\n")[0])
    assert best["name"] == name and len(result) < 20_000
    real = Toolbox(CATALOGUE).tools[name].parameters
    assert best["parameters"]["properties"].keys() == real["properties"].keys()


async def test_search_sees_only_the_callers_tools():
    assert "refund" not in await search("refund money", None)
    assert "No tool matches" in await search("")


def test_the_calling_tool_is_unwrapped():
    box = Toolbox(CATALOGUE)
    text = '{"name": "refund", "arguments": {"amount": 12345678901234567.89}}'
    call, checked = check(box, "call_tool", text, CLERK)
    assert names(box, CLERK) == ["search_tools", "call_tool"]
    assert (call.wire_name, call.arguments, call.name) == ("call_tool", text, "refund")
    assert checked.tool is refund
    assert checked.parsed.value == {"amount": Decimal("12345678901234567.89")}
    assert box.again(call, CLERK) == checked
    assert "no tool named" in check(box, "call_tool", text)[0].error
    assert check(box, "call_tool", '{"name": "get_w", "arguments": "{}"}')[1]
    assert check(box, "call_tool", '{"name": "get_w"}')[1]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('{"name": "refund", "arguments": {"amount": 1, "amount": 2}}', "given twice"),
        ('{"name": "refund", "arguments": {"amount": true}}', '"amount" must be'),
        ('{"name": "refund", "amount": 1}', "go inside"),
        ('{"name": "call_tool", "arguments": {}}', "no tool named"),
        ('{"name": ["refund"]}', "Send call_tool"),
        ("", "Send call_tool"),
    ],
)
def test_every_check_holds_inside_the_calling_tool(text, says):
    assert says in check(Toolbox(CATALOGUE), "call_tool", text, CLERK)[0].error


def test_a_cut_call_keeps_the_error_that_it_came_with():
    call, _ = check(Toolbox([purge]), "purge", cut=True, error="It could not be read.")
    assert call.error == "It could not be read."


def test_the_unfolded_tools_are_all_declared_and_follow_additions():
    box = Toolbox([purge], search_above=0)
    assert (names(box), names(box.unfolded)) == (["search_tools", "call_tool"], ["purge"])
    assert box.unfolded is box.unfolded
    box.add(refund)
    assert (names(box.unfolded), names(box.unfolded, CLERK)) == (["purge"], ["purge", "refund"])


@pytest.mark.parametrize("text", ['{}{}{"days": 3}', json.dumps('{"days": 3}') * 2])
def test_repairs_combine(text):
    assert check(Toolbox([purge]), "purge", text)[1].parsed.value == {"days": 3}
