"""What a long conversation costs, and how much of it is cached: python -m bench.history [JOURNAL]

The model is a stand-in with a window of 32,000 tokens, which it reveals only by refusing. It counts
four bytes as a token. Every third turn calls a tool. Times are this process's CPU.
"""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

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
    print(f"\n{'With a' if journal else 'With no'} journal")
    for n in range(1, 3001):
        question = FACT if n == 1 else f"{'Say' if n % 3 else 'Look up'} {n}: " + "why " * 100
        run, *cost = await turn(question)
        costs.append(cost)
        if n == 300:
            full = model.tokens[model.tokens.index(max(model.tokens)) :]
            print(f"  300 turns: {model.refused} refusal, no failure;", end=" ")
            print(f"at least {min(full) / WINDOW:.0%} of the window in use;", end=" ")
            print(f"{model.repeated / model.sent:.1%} of bytes repeat the request before")
        if n in (300, 3000):
            cpu, read = (sum(column) / 150 for column in zip(*costs[-150:], strict=True))
            found, recall_cpu, _ = await turn("Recall my code.")
            assert FACT in found.calls[0].result
            print(f"  turn {n}, mean of 150: {cpu:.2f} ms, {read:.0f} steps read;", end=" ")
            print(f"a turn with recall: {recall_cpu:.0f} ms")
    reading._whole = whole
    await agent.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for where in (sys.argv[1] if sys.argv[1:] else Path(folder, "runs.db"), None):
            asyncio.run(measure(where))
