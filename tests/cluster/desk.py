"""The service's test agent, as the `callsheet` command loads it, and as later deploys have it.

Run as a module, it is `callsheet serve` with the options that the service's tests expect.
"""

import sys

from callsheet import Limits, tool
from callsheet.tools.toolbox import Toolbox
from tests.server import desk

agent = desk.load()
_tools = agent.runner.toolbox.tools


@tool(read_only=True)
def weigh(item: str) -> str:
    """Weigh an item."""
    return "1 kg"


def _deployed(*tools, without):
    kept = [one for name, one in _tools.items() if name != without]
    return agent.replace(toolbox=Toolbox([*kept, *tools]))


newer = _deployed(weigh, without="crash")
no_refunds = _deployed(without="refund")
hasty = agent.replace(limits=Limits(tool_seconds=6))

if __name__ == "__main__":
    from callsheet.cli.cluster import handing_over
    from callsheet.cli.loading import load_agent
    from callsheet.cli.parser import parse
    from callsheet.server.serve import serve
    from tests.server.harness import OPTIONS

    args = parse(sys.argv[1:])
    serve(lambda: load_agent(args), lifespan_extra=handing_over(args), **OPTIONS)
