"""What a long conversation costs, and how much of it is cached.

    python -m bench.history [EMPTY_POSTGRES_URL]

The model is a stand-in with a window of 32,000 tokens, which it reveals only by refusing. It counts
four bytes as a token. Every third turn calls a tool. Times are this process's CPU.
"""

import asyncio
import os
import time

from bench.stores import empty_journals
from bench.tables import print_columns
from callsheet import Agent, Model, tool
from callsheet.journal import reading
from callsheet.jsontext import encode_for_wire
from callsheet.messages import Reply, ToolResult, Usage
from callsheet.models.protocols import speaker
from callsheet.testing import call, fail

WINDOW = 32_000
FACT = "My locker's code is 5521."


@tool(read_only=True)
def look_up(topic: str) -> str:
    """Look a topic up."""
    return f"About {topic}: " + "fact " * 200


class StandIn(Model):
    def __init__(self):
        super().__init__("openai-chat:stand-in", base_url="http://stand-in.invalid")
        self.last, self.sent, self.repeated, self.refused, self.tokens = b"", 0, 0, 0, []
        self.seconds = 0.0  # its own CPU, which is not callsheet's

    async def send(self, request, sink):
        began = time.process_time()
        wire, target = speaker("openai-chat")
        body = wire.body(request, target, False)
        data = encode_for_wire([body.get("tools"), body["messages"]])  # in a prompt's order
        if len(self.tokens) < 400:
            self.sent += len(data)
            self.repeated += len(os.path.commonprefix([self.last, data]))  # noqa: RUF071
        self.last, tokens = data, len(data) // 4
        self.seconds += time.process_time() - began
        if tokens > WINDOW:
            self.refused += 1
            raise fail(400, f"This model's maximum context length is {WINDOW} tokens.")
        self.tokens.append(tokens)
        last, usage = request.messages[-1], Usage(tokens, 100)
        if isinstance(last, ToolResult) or not last.text.startswith(("Look", "Recall")):
            return Reply("because " * 50, usage=usage)
        is_recall = last.text.startswith("Recall")
        asked = call("recall", query="locker code") if is_recall else call("look_up", topic="it")
        return Reply(calls=[asked], usage=usage)


async def measure(journal):
    model, run, costs, rows = StandIn(), None, [], [0]
    agent, whole = Agent(model, [look_up], journal=journal), reading._whole

    def counted(*args):
        rows[0] += 1
        return whole(*args)

    async def turn(question):
        began, before = time.process_time() - model.seconds, rows[0]
        new = await agent.run(question, after=run)
        return new, (time.process_time() - model.seconds - began) * 1000, rows[0] - before

    reading._whole = counted
    figures, turn_costs, steps_read, recall_costs = {}, [], [], []
    for n in range(1, 3001):
        question = FACT if n == 1 else f"{'Say' if n % 3 else 'Look up'} {n}: " + "why " * 100
        run, *cost = await turn(question)
        costs.append(cost)
        if n == 300:
            full = model.tokens[model.tokens.index(max(model.tokens)) :]
            figures = {
                "The first 300 turns": f"{model.refused} refusal, no failure",
                "Least of the window in use, once it has filled": f"{min(full) / WINDOW:.0%}",
                "Bytes that repeat the start of the request before": (
                    f"{model.repeated / model.sent:.0%}"
                ),
            }
        if n in (300, 3000):
            cpu, read = (sum(column) / 150 for column in zip(*costs[-150:], strict=True))
            found, recall_cpu, _ = await turn("Recall my code.")
            assert FACT in found.calls[0].result
            turn_costs.append(f"{cpu:.1f} ms")
            steps_read.append(f"{read:.0f}")
            recall_costs.append(f"{recall_cpu:.0f} ms")
    reading._whole = whole
    await agent.close()
    return figures | {
        "A turn, near turn 300 and near turn 3,000": ", ".join(turn_costs),
        "Steps that it reads from the journal": ", ".join(steps_read) if journal else None,
        "A turn with one `recall`": ", ".join(recall_costs),
    }


if __name__ == "__main__":
    with empty_journals(__doc__) as journals:
        places = journals | {"no journal": None}
        print_columns("", {f"With {k}": asyncio.run(measure(one)) for k, one in places.items()})
