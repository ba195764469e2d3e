"""`desk` in code mode, with the same tools once more behind the sub-agent `billing`."""

import json
import sys

from callsheet import Agent, Limits
from tests.server import desk, waiter


def load():
    model, tools = desk.load().runner.model, [desk.look, desk.ship, desk.refund, waiter.which]
    billing = Agent(model, tools, name="billing", instructions=desk.INSTRUCTIONS)
    limits = Limits(tool_seconds=3)
    return Agent(model, [*tools, billing.as_tool()], name="desk", code=True, limits=limits)


agent = load()

if __name__ == "__main__":
    from callsheet.server.serve import serve

    serve(load, **json.loads(sys.argv[1]))
