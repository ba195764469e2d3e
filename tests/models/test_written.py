"""A request that builds on the last round's has the same bytes as one written from the start."""

import random

import pytest
from msgspec.structs import replace

from callsheet import Agent, Limits, Model, tool
from callsheet.jsontext import encode_for_wire
from callsheet.messages import Image, Prompt, Reply, Request, ToolCall, ToolResult
from callsheet.models.protocols import protocol_named, written
from callsheet.models.protocols.base import Target
from callsheet.models.vendors import VENDORS
from callsheet.run import history

SPEAKERS = ["openai-chat", "mistral", "deepseek", "openai", "anthropic", "gemini"]
TEXTS = ["", " ", "noon", "中午", "\ud800"]
IDS = ["a", "b", "functions.f:0", "x" * 70]
HOSTED = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
    {"type": "thinking", "thinking": "hm", "signature": "s"},
    {"type": "container", "id": "box"},
]


def body(request, target):
    return encode_for_wire(protocol_named(target.vendor.protocol).body(request, target, False))


def more(rng, vendor):
    images = (Image("data:image/png;base64,AAAA"),) * (rng.random() < 0.2)
    if rng.random() < 0.2:
        return [Prompt(rng.choice(TEXTS), images)]
    calls = [ToolCall(id, "f", "{}") for id in rng.sample(IDS, rng.randrange(3))]
    blocks = rng.sample(HOSTED, rng.randrange(3)) if vendor == "anthropic" else None
    model = rng.choice([f"{vendor}:m", f"{vendor}:m", "qwen:m"])
    results = [ToolResult(c.wire_id, "f", rng.choice(TEXTS), False, images) for c in calls]
    return [Reply(rng.choice(TEXTS), calls, model=model, opaque=blocks), *results]


@pytest.mark.parametrize("vendor", SPEAKERS)
def test_a_history_written_round_by_round_equals_one_written_at_once(vendor):
    for seed in range(150):
        rng, memo, messages, stale = random.Random(seed), {}, [], 0
        for _ in range(10):
            messages = messages + more(rng, vendor) * (rng.random() < 0.9 or not messages)
            if rng.random() < 0.1:
                stale = rng.randrange(len(messages) + 1)
            if rng.random() < 0.1:
                messages[0] = replace(messages[0], text="changed")
            target = Target(VENDORS[vendor if rng.random() < 0.9 else rng.choice(SPEAKERS)], "m")
            request = Request(messages, "Be brief.", stale=stale, memo=memo)
            assert body(request, target) == body(replace(request, memo={}), target), seed


@pytest.mark.parametrize("vendor", SPEAKERS)
async def test_a_run_measures_and_encodes_each_message_once(vendor, monkeypatch):
    counts = {"encode_for_wire": 0, "bytes_in": 0}
    for module, name in ((written, "encode_for_wire"), (history, "bytes_in")):

        def counted(*args, name=name, real=getattr(module, name)):  # noqa: B008
            counts[name] += 1
            return real(*args)

        monkeypatch.setattr(module, name, counted)

    @tool(read_only=True)
    def page(n: int) -> str:
        """Read a page."""
        return f"page {n}"

    class Reader(Model):
        async def send(self, request, sink):
            body(request, Target(VENDORS[vendor], "m"))
            n = len(request.messages) // 2
            return Reply(calls=[ToolCall("", "page", f'{{"n": {n}}}')]) if n < 30 else Reply("End.")

    run = await Agent(Reader(f"{vendor}:m"), [page], limits=Limits(rounds=40)).run("Read on.")
    assert run.answer == "End."
    assert counts == {"encode_for_wire": 61, "bytes_in": 61 + 30}  # Calls have arguments too.
