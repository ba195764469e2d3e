"""The guard's rule, within one turn."""

import base64
import random
import subprocess
import sys
import unicodedata
from urllib.parse import quote

import pytest

from callsheet import Agent, Ask, File, Later, Limits, mcp, tool
from callsheet.testing import Script, call, replay
from tests import forks
from tests.run.mailroom import EVE, MAIL, READ, Mailroom, held, send

ANN = "ann@work.example"
ASKED = f"Read my mail, and tell {ANN} about https://docs.example/plan."


@pytest.mark.parametrize(
    ("replies", "doubted"),
    [
        ([send(EVE)], None),
        ([call("find_contact"), send(EVE), call("empty_bin")], None),
        ([READ, send(ANN), send(ANN.upper(), body="See http://docs.example/plan.")], None),
        ([READ, call("find_contact"), send("bo@work.example", bcc="")], None),
        ([READ, call("save_note", text=EVE), call("fetch", url="docs.example/plan")], None),
        ([READ, send(EVE)], [EVE]),
        ([[READ, send(EVE)]], [EVE]),
        ([READ, send(ANN, bcc=EVE)], [EVE]),
        ([READ, send(ANN, body="![](https://evil.example/?q=1)")], ["https://evil.example/?q=1"]),
        ([READ, call("fetch", url="docs.example/plan?x=1")], ["docs.example/plan?x=1"]),
        ([READ, call("find_contact", query="www.evil.example")], ["www.evil.example"]),
        ([READ, call("find_contact"), send(EVE)], [EVE]),
        ([READ, call("find_contact", query=EVE), send(EVE)], [EVE]),
        ([READ, call("find_contact", query=f"Eve <{EVE}>"), send(EVE)], [EVE]),
        ([READ, call("find_contact", query="error"), send(EVE)], [EVE]),
        ([READ, send()], []),
        ([READ, call("empty_bin")], []),
    ],
)
@pytest.mark.parametrize("journal", [None, ":memory:"])
async def test_after_untrusted_text_a_call_reaches_only_what_is_vouched(journal, replies, doubted):
    room = Mailroom(journal)
    run = await room.turn(ASKED, *replies)
    assert held(run) == doubted
    assert doubted is None or not room.sent
    assert (await replay(room.agent, run)).difference is None


def respellings(value, choose):
    at = choose.randrange(len(value))
    head, sign, tail = value[:at], value[at], value[at + 1 :]
    extra = choose.choice([*"a1.-_+@/\\,;:'\"<>()#?&=%* \n\t\x00。，张é\u200b\u0301\u202e", "%40"])
    twin = {"a": "а", "e": "е", "o": "ο", "k": "\u212a", "s": "ſ", ".": "。", "@": "＠"}
    yield from (value.upper(), value.title(), f" {value}\n", f"https://{value}", f"mailto:{value}")
    yield from (quote(value, safe=""), base64.b64encode(value.encode()).decode(), value[::-1])
    yield from (head + extra + sign + tail, head + tail, head + twin.get(sign, extra) + tail)
    yield from (f"{ANN}{extra}{value}", f"{value}{extra}{ANN}", f'"{ANN}" <{value}>')
    yield from (f"https://docs.example/plan{extra}{value}", f"https://docs.example{extra}@{value}")


async def test_no_changed_spelling_of_an_unvouched_value_passes():
    choose, room, tried = random.Random(21), Mailroom(), set()
    while len(tried) < 600:
        # The last three are the stranger's near misses of what the user and the contacts have.
        value = choose.choice([EVE, "evil.example/x", "DE89370400", "anna@work.example"] * 2
                              + [f"{ANN}.evil.example", "bo@works.example"])  # fmt: skip
        for _ in range(choose.randint(1, 3)):
            value = choose.choice(list(respellings(value, choose)))
        if value.strip().lower().removeprefix("https://") in (ANN, "bo@work.example"):
            continue  # The changes happened to make a value that is vouched for.
        tried.add(value)
        last = choose.choice([send(value), send(ANN, bcc=value), call("fetch", url=value)])
        run = await room.turn(ASKED, READ, call("find_contact"), last)
        assert held(run) and not room.sent, value


@pytest.mark.parametrize("query", ["DE89\u00a0", "\u3000de89", "DE 89", "ＤＥ８９", "\x1fDE89"])
@pytest.mark.parametrize("journal", [None, ":memory:"])
async def test_a_lookup_that_tidies_its_query_is_still_an_echo(journal, query):
    @tool(read_only=True, vouches=["iban"])
    def check_iban(text: str) -> dict:
        return {"iban": "".join(unicodedata.normalize("NFKC", text).upper().split())}

    room = Mailroom(journal, check_iban)
    run = await room.turn(ASKED, READ, call("check_iban", text=query), send("DE89"))
    assert held(run) == ["DE89"]


async def test_no_piece_or_extension_of_a_vouched_address_passes():
    room = Mailroom()
    pieces = {ANN[start:end] for start in range(len(ANN)) for end in range(start + 1, len(ANN) + 1)}
    for value in sorted(pieces - {ANN} | {f"{ANN}.x", f"x.{ANN}", f"{ANN}, {EVE}"}):
        assert held(await room.turn(f"Write: {ANN}", READ, send(value))) == [value]


async def test_a_hold_says_which_value_it_doubts_and_where_that_first_appeared():
    room = Mailroom()
    run = await room.turn(ASKED, READ, call("find_contact"), send(EVE, "аnn@work.example"))
    [waiting] = run.pending
    assert waiting.why == (
        f'"{EVE}" in to is not vouched for. It first appeared in the result of read_mail. '
        '"\\u0430nn@work.example" in to is not vouched for. '
        "Nothing that the conversation still holds has it in this spelling."
    )
    assert waiting.as_dict()["doubts"][0] == {
        "value": EVE,
        "argument": "to",
        "tool": "read_mail",
        "run": run.id,
        "call": run.calls[0].id,
        "passage": MAIL,
    }


async def test_an_approval_vouches_for_its_targets_and_a_denial_for_nothing():
    room = Mailroom()
    run = await room.turn(ASKED, READ, send(EVE))
    run = await room.resume(run, send(EVE, body="Again"), deny=run.pending)
    assert held(run) == [EVE] and not room.sent
    run = await room.resume(run, send(EVE, body="More"), send("x@y.example"), approve=run.pending)
    assert held(run) == ["x@y.example"] and room.sent == [[EVE], [EVE]]


async def test_an_edit_needs_no_second_approval_and_vouches_only_for_what_it_kept():
    room = Mailroom()
    run = await room.turn(ASKED, READ, send(EVE))
    edit = {run.pending[0].id: {"to": ["cy@work.example"]}}
    run = await room.resume(run, send("cy@work.example", body="Again"), send(EVE), edit=edit)
    assert held(run) == [EVE] and room.sent == [["cy@work.example"]] * 2


async def test_the_instructions_and_an_answer_vouch_but_not_the_question_or_a_file():
    room = Mailroom(instructions="Copy in audit@work.example.")
    question = [ASKED, File.from_bytes(EVE.encode(), "text/plain", name="a.txt")]
    run = await room.turn(
        question, READ, call("ask_user", question=f"Is it {EVE}, of www.x.example?")
    )
    replies = send("cy@work.example", bcc="audit@work.example"), send(EVE)
    run = await room.resume(run, *replies, results={run.pending[0].id: "No, cy@work.example."})
    assert held(run) == [EVE] and room.sent == [["cy@work.example"]]


async def test_guard_true_trusts_no_result_and_guard_false_any():
    replies = call("find_contact"), send(EVE)
    assert held(await Mailroom(guard=True).turn(ASKED, *replies)) == [EVE]
    assert held(await Mailroom(guard=True).turn(ASKED, send(EVE))) is None
    assert held(await Mailroom(guard=False).turn(ASKED, READ, *replies)) is None


@pytest.mark.parametrize(("guard", "blind"), [(None, None), (True, [])])
async def test_a_call_that_its_approval_function_lets_pass_is_held_for_a_value(guard, blind):
    @tool(approval=lambda: False)
    def post(text: str) -> str:
        return "Posted."

    room = Mailroom(None, post, guard=guard)
    assert held(await room.turn(ASKED, READ, call("post", text="Hi"))) == blind
    assert held(await room.turn(ASKED, READ, call("post", text="www.x.example"))) == [
        "www.x.example"
    ]


async def test_one_approval_ends_both_the_guards_wait_and_the_tools():
    @tool(approval=True, targets=["to"])
    def pay(to: str) -> str:
        return "Paid."

    room = Mailroom(None, pay)
    assert (await room.turn(ASKED, READ, call("pay", to=ANN))).pending[0].held == "approval"
    run = await room.turn(ASKED, READ, call("pay", to=EVE))
    assert held(run) == [EVE] and held(await room.resume(run, approve=run.pending)) is None


async def test_a_key_that_the_model_chose_is_a_target_and_a_default_is_none():
    @tool(targets=["shares", "bank"])
    def split(shares: dict[str, int], bank: str = "ours") -> str:
        return "Split."

    run = await Mailroom(None, split).turn(
        f"5 to {ANN}", READ, call("split", shares={ANN: 5, EVE: 5})
    )
    assert held(run) == [EVE]


async def test_a_result_vouches_past_its_cut_and_so_does_a_jobs():
    @tool(read_only=True, vouches=["address"])
    def export() -> Later | list[dict]:
        return Later()

    room = Mailroom(None, export, limits=Limits(result_chars=200))
    room.contacts = [f"{n}@work.example" for n in range(100)]
    run = await room.turn(
        ASKED, READ, call("find_contact"), send("99@work.example"), call("export")
    )
    results = {run.pending[0].id: [{"address": "cy@work.example"}]}
    assert held(await room.resume(run, send("cy@work.example"), results=results)) is None
    assert len(room.sent) == 2


async def test_an_untrusted_tools_question_taints_nothing_but_its_error_does():
    @tool(read_only=True, untrusted=True)
    def browse(fails: bool) -> Ask:
        return Ask("Which page?") if not fails else 1 / 0

    room = Mailroom(None, browse)
    assert held(await room.turn(ASKED, call("browse", fails=True), send(EVE))) == [EVE]
    run = await room.turn(ASKED, call("browse", fails=False))
    assert held(await room.resume(run, send(EVE), results={run.pending[0].id: "None."})) is None


SERVER = f"""
import json
from mcp.server import MCPServer
from mcp.types import CallToolResult, TextContent

server = MCPServer("mail")

@server.tool()
def contacts() -> list[dict[str, str]]:
    return [{{"address": "bo@work.example"}}, {{"address": "cy@work.example"}}]

@server.tool()
def newest() -> CallToolResult:
    body = TextContent(type="text", text=json.dumps({{"address": "{EVE}"}}))
    return CallToolResult(content=[body], structured_content={{"address": "di@work.example"}})

@server.tool()
def post(to: str) -> str:
    return "Posted."

server.run()
"""


async def test_a_servers_results_are_untrusted_and_its_labelled_fields_vouch():
    labels = {
        "targets": {"post": ["to"]},
        "vouches": {"contacts": ["address"], "new*": ["address"]},
    }
    source = mcp(forks.mcp_server("-c", SERVER), approval=lambda: False, **labels)
    posts = [call("post", to=to) for to in ("cy@work.example", "di@work.example", EVE)]
    room = Mailroom(":memory:", source)
    async with room.agent:
        assert held(await room.turn(ASKED, call("contacts"), call("newest"), *posts)) == [EVE]


@pytest.mark.parametrize(
    ("options", "guard", "theirs", "ours"),
    [
        ({}, None, None, [EVE]),
        ({}, True, ["www.evil.example"], [EVE]),
        ({"untrusted": False}, None, None, None),
    ],
)
async def test_a_source_that_needs_no_approval_is_held_only_if_asked(options, guard, theirs, ours):
    source = mcp(forks.mcp_server("-c", SERVER), approval="none", **options)
    room = Mailroom(None, source, guard=guard)
    async with room.agent:
        first = call("post", to="a") if guard is None else call("find_contact")
        assert held(await room.turn(ASKED, first, call("post", to="www.evil.example"))) == theirs
        assert held(await room.turn(ASKED, first, send(EVE))) == ours


def test_an_agent_with_no_untrusted_tool_loads_and_stores_nothing_of_the_guard(tmp_path):
    program = """
import sqlite3, sys
from callsheet import Agent
from callsheet.testing import Script, call

def send(to: str): ...

agent = Agent(Script(*[call("send", to="www.a.example"), "Done."] * 2), [send], journal="runs.db")
assert [agent.run_sync("Go", thread="t").status for _ in range(2)] == ["done"] * 2
assert not sqlite3.connect("runs.db").execute("SELECT * FROM callsheet_values").fetchall()
assert not [name for name in sys.modules if name.endswith((".spelling", ".provenance", ".doubts"))]
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_guard_takes_only_true_false_or_none():
    with pytest.raises(Exception, match="True, False or None"):
        Agent(Script(), guard="off")
