"""What a run doesn't use is not imported."""

import inspect
import subprocess
import sys
import typing

import pytest

import callsheet
import callsheet.run

PLAIN_RUN = '''
import sys
from callsheet import Agent, Model, Reply
from callsheet.messages import ToolCall

def weather(city: str) -> str:
    """Get the weather."""
    return "sunny"

replies = [Reply(calls=[ToolCall("", "weather", '{"city": "Lhasa"}')]), Reply("Sunny.")]

class Scripted(Model):
    async def send(self, request, sink):
        return replies.pop(0)

assert Agent(Scripted("openai-chat:test"), [weather]).run_sync("?").answer == "Sunny."
print(*sys.modules)
'''
UNUSED = {
    *("pydantic", "sqlite3", "psycopg", "starlette", "mcp", "genai_prices", "opentelemetry"),
    *("webencodings", "difflib", "callsheet.run.children", "callsheet.run.scripts"),
    *("callsheet.run.history.fitting", "callsheet.run.history.summaries", "callsheet.models.react"),
    *("callsheet.run.waits", "callsheet.run.watching.narrator", "callsheet.run.conversations"),
    *("callsheet.run.direct", "callsheet.run.money", "callsheet.models.choice"),
    *("callsheet.models.attachments", "callsheet.models.credentials", "callsheet.tools.labels"),
}


def test_a_plain_run_imports_no_feature_that_it_does_not_use():
    imported = subprocess.check_output([sys.executable, "-c", PLAIN_RUN], text=True).split()
    assert not UNUSED.intersection(imported)


@pytest.mark.parametrize("package", [callsheet, callsheet.run])
def test_every_name_that_a_package_offers_loads(package):
    assert [name for name in package._HOMES if getattr(package, name, None) is None] == []
    with pytest.raises(AttributeError, match="no attribute 'Agnet'"):
        package.Agnet  # noqa: B018


def test_the_hints_of_an_agents_methods_can_be_read():
    methods = [one for name, one in vars(callsheet.Agent).items() if not name.startswith("_")]
    assert all(typing.get_type_hints(one) for one in methods if inspect.isfunction(one))
    assert typing.get_type_hints(callsheet.Tool)
