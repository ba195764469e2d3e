"""In a process of its own, since a tracer provider can be set only once."""

import json
import subprocess
import sys

PROGRAM = """
import json, sys
from callsheet import Agent, tool
from callsheet.testing import Script, call

def pay(card: str) -> None:
    raise KeyError(card)

def run():
    from decimal import Decimal
    from callsheet import Reply
    pays = Reply(calls=[call("pay", card="4111")], cost=Decimal(2))
    replies = pays, Reply("Sorry, 4111", cost=Decimal(1))
    Agent(Script(*replies), [pay], name="shop").run_sync("Use 4111")

run()
assert "opentelemetry" not in sys.modules

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
run()
print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
"""


def test_spans_follow_the_conventions_and_hold_no_content():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True)
    *children, root = spans = json.loads(done.stdout)
    names = ["chat script", "execute_tool pay", "chat script", "invoke_agent shop"]
    assert [span["name"] for span in spans] == names
    assert {span["parent_id"] for span in children} == {root["context"]["span_id"]}
    assert spans[0]["attributes"]["gen_ai.response.finish_reasons"] == ["tool_calls"]
    assert spans[1]["attributes"]["error.type"] == "unknown"
    assert [span["attributes"].get("callsheet.cost.usd") for span in spans] == [2, None, 1, 3]
    assert "4111" not in str(
        [(span["attributes"], span["events"], span["status"]) for span in spans]
    )
