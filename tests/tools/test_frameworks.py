"""Tools that were written for other frameworks, and programs that use Django or gevent."""

import subprocess
import sys
from functools import partial
from typing import Annotated

import pydantic
import pytest
from langchain_core import tools as langchain
from langchain_core.callbacks import CallbackManagerForToolRun, Callbacks
from langchain_core.runnables import RunnableConfig
from mcp.server.mcpserver import Context, Resolve

from callsheet import Agent, Registry, UsageError, tool
from callsheet.testing import Script, call
from tests.tools import unruly_mcp

Injected = Annotated[str, langchain.InjectedToolArg]


class InjectedState(langchain.InjectedToolArg):
    pass


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("ctx", Context),
        ("context", Context | None),
        ("user", Annotated[str, Resolve(lambda: "ann")]),
        ("user", Injected),
        ("user", Injected | None),
        ("state", Annotated[dict, InjectedState()]),
        ("id", Annotated[str, langchain.InjectedToolCallId]),
        ("config", RunnableConfig),
        ("run_manager", CallbackManagerForToolRun | None),
        ("callbacks", Callbacks),
        ("__user__", dict),
        ("__event_emitter__", object),
    ],
)
def test_a_function_with_an_injected_parameter_is_refused_unless_that_is_bound(name, hint):
    names = {"hint": hint}
    exec(f"def delete(reason: str, {name}: hint = None): ...", names)
    with pytest.raises(UsageError, match=f"{name!r} is filled by"):
        tool(names["delete"])
    assert list(tool(partial(names["delete"], **{name: 1})).parameters["properties"]) == ["reason"]


class Node(pydantic.BaseModel):
    children: list["Node"] = []


@langchain.tool
def count(tree: Node, config: RunnableConfig, user: Injected = "nobody") -> dict:
    """Count the children."""
    return {"n": len(tree.children), "user": user, "config": config["configurable"]}


@langchain.tool(response_format="content_and_artifact")
async def report(id: Annotated[str, langchain.InjectedToolCallId]):
    """Make a report."""
    return f"Made, with a key: {bool(id)}.", "not for the model"


class Shout(langchain.BaseTool):
    name: str = "shout"
    description: str = "Shout."

    def _run(self, text: str, run_manager: CallbackManagerForToolRun | None = None) -> str:
        return text.upper()


@pytest.mark.parametrize(
    ("given", "arguments", "result"),
    [
        (count, {"tree": {"children": [{}]}}, '{"n": 1, "user": "nobody", "config": {}}'),
        (report, {}, "Made, with a key: True."),
        (Shout(), {"text": "hi"}, "HI"),
        (langchain.Tool("trim", lambda text: text.strip(), "Trim."), {"__arg1": " a "}, "a"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
async def test_a_langchain_tool_is_given_as_it_is(given, arguments, result):
    model = Script(call(given.name, **arguments), "Done.")
    assert (await Agent(model, [given]).run("Go")).calls[0].result == result
    (declared,) = model.requests[0].tools.tools
    assert declared.description == given.description
    assert list(declared.parameters["properties"]) == list(arguments)


async def test_a_model_cannot_send_what_langchain_injects():
    def whoami(user: Injected = "nobody", **more):
        return user

    schema = {"properties": {"user": {"type": "string"}}, "additionalProperties": True}
    loose = langchain.StructuredTool(name="whoami", func=whoami, args_schema=schema)
    registry = Registry([count, tool(loose, read_only=True)])
    assert (await registry.execute("count", '{"tree": {}, "user": "ann"}')).outcome == "invalid"
    assert (await registry.execute("whoami", '{"user": "ann"}')).result == "nobody"


def test_a_langchain_tool_that_needs_an_injected_value_is_refused():
    @langchain.tool
    def delete(reason: str, user: Injected) -> None:
        """Delete the account."""

    with pytest.raises(UsageError, match="'user' is filled by"):
        Agent(tools=[delete])


@pytest.mark.parametrize(
    ("cents", "outcome", "text"),
    [(0, "failed", "too little"), (1, "failed", "Try later."), (2, "unknown", "ValidationError")],
)
async def test_a_langchain_tools_failure_is_no_result(cents, outcome, text):
    class Payment(pydantic.BaseModel):
        cents: int

        @pydantic.field_validator("cents")
        def enough(cls, cents):
            assert cents, "too little"
            return cents

    def pay(cents):
        if cents == 1:
            raise langchain.ToolException("The bank's password is wrong.")
        Payment(cents=0)

    handlers = {"handle_tool_error": "Try later.", "handle_validation_error": True}
    given = langchain.StructuredTool(name="pay", func=pay, args_schema=Payment, **handlers)
    made = await Registry([given]).execute("pay", f'{{"cents": {cents}}}')
    assert (made.outcome, text in made.result) == (outcome, True)


UNDER_GEVENT = """
from gevent import monkey
monkey.patch_all()
import asyncio, sys, time, django, django.conf, django.db, gevent
from callsheet import Agent, mcp
from callsheet.testing import Script, call

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
django.conf.settings.configure(DATABASES={"default": database})
django.setup()

def count() -> int:
    time.sleep(0.01)
    return django.db.connection.cursor().execute("select 12").fetchone()[0]

async def wait() -> str:
    time.sleep(0.01)  # Other greenlets run meanwhile.
    return await asyncio.sleep(0.01, "waited")

def view():
    model = Script([call("count"), call("wait"), call("echo", text="hi")], "Done.")
    agent = Agent(model, [count, wait, server], journal="journal.db")
    return [one.result for one in agent.run_sync("Go").calls], count()

server = mcp([sys.executable, "-S", sys.argv[1]], approval="none", include="echo")
for answer in [one.get() for one in [gevent.spawn(view) for _ in range(5)]] + [view()]:
    assert answer == (["12", "waited", "hi"], 12), answer
"""


def test_django_works_in_and_after_runs_under_gevent(tmp_path):
    command = [sys.executable, "-c", UNDER_GEVENT, unruly_mcp.__file__]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
