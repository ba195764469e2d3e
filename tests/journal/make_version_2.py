"""Makes version-2.db from real runs: PYTHON tests/journal/make_version_2.py JOURNAL

PYTHON must have callsheet 0.2.0, which was the last release with no ledger.
JOURNAL is a new file, or the URL of an empty Postgres database. Each thread is one case.
"""

import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress

from starlette.testclient import TestClient

from callsheet import Agent, Caller, RunFailed, create_app, tool
from callsheet.background import wait_for
from callsheet.testing import Script, call, fail

PAY, REFUND = call("pay", cents=100), call("refund", cents=100)
MAIL, SHIP = call("mail", to="安"), call("ship", order=7)
made = []


def pay(cents: int, currency: str = "EUR") -> str:
    made.append("pay")
    return "Receipt 1."


@tool(approval=True)
def refund(cents: int, currency: str = "EUR") -> str:
    made.append("refund")
    return "Refunded."


def mail(to: str) -> str:
    made.append("mail")
    raise ConnectionError


def ship(order: int) -> str:
    made.append("ship")
    if sys.argv[2:] == ["killed"]:
        os.kill(os.getpid(), signal.SIGKILL)
    return "Shipped."


TOOLS = [pay, refund, mail, ship]


def turn(journal, thread, number, *replies):
    agent = Agent(Script(*replies), TOOLS, journal=journal)
    with suppress(RunFailed):
        agent.run_sync(f"Question {number}", thread=thread, id=f"{thread} {number}")
    wait_for(agent.close())


def call_over_mcp(journal, name, **arguments):
    """The result that the caller `ann` gets for one call."""
    agent = Agent(tools=TOOLS, journal=journal)
    version = "2026-07-28"
    meta = {"protocolVersion": version, "clientCapabilities": {}}
    meta = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
    params = {"name": name, "arguments": arguments, "_meta": meta}
    headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": version}
    with TestClient(create_app(agent, lambda request: Caller("ann"))) as client:
        return client.post(
            "/mcp",
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
            headers=headers | {"Mcp-Method": "tools/call", "Mcp-Name": name},
        ).json()["result"]


def make(journal):
    cases = {
        "done": [PAY, "Paid."],
        "failed": [PAY, fail(400)],
        "waiting": [[REFUND, PAY]],
        "unknown": [MAIL, "It may have gone out."],
    }
    agent = Agent(journal=journal)
    for case, replies in cases.items():
        turn(journal, case, 0, "Hello.")
        turn(journal, case, 1, *replies)
        gap = f"{case}, then a gap"
        turn(journal, gap, 0, *replies)
        turn(journal, gap, 1, "A secret.")
        turn(journal, gap, 2, *([fail(400)] if case == "failed" else ["Hello."]))
        assert wait_for(agent.forget(f"{gap} 1")) == 1
    wait_for(agent.close())
    killed = subprocess.run([sys.executable, __file__, journal, "killed"])
    assert killed.returncode == -signal.SIGKILL
    call_over_mcp(journal, "pay", cents=100)
    call_over_mcp(journal, "refund", cents=100)
    call_over_mcp(journal, "mail", to="安")


if __name__ == "__main__":
    logging.disable()
    if sys.argv[2:]:
        turn(sys.argv[1], "killed", 0, SHIP)
    else:
        make(sys.argv[1])
