"""Any steps under any window give a history that every protocol accepts."""

import asyncio
import itertools
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from callsheet import Agent, Image, Limits, RunFailed, tool
from callsheet.jsontext import encode_for_wire
from callsheet.messages import Prompt, Reply, ToolResult
from callsheet.models.protocols import speaker
from callsheet.testing import call, fail
from tests.run.windowed import NUMBERED, UNNUMBERED, Windowed

PICTURE = Image.from_bytes(b"picture")
sizes = st.sampled_from([1, 1, 40, 400, 3000, 30_000])
texts = st.builds(str.__mul__, st.sampled_from(["a ", "天"]), sizes)
calls = st.builds(
    lambda name, size, picture: call(name, size=size, picture=picture),
    st.sampled_from(["read", "read", "read", "pay", "missing"]),
    sizes,
    st.sampled_from([False, False, False, True]),
)
faults = st.sampled_from([(400, "Content Exists Risk"), (400, "No images."), (401, "Bad key.")])
rounds = st.lists(st.lists(calls, min_size=1, max_size=4), max_size=4)
endings = st.one_of(texts, texts, faults)
turns = st.tuples(texts, st.booleans(), rounds, endings, st.sampled_from(["on", "stop", "supply"]))


def result(size: int, picture: bool):
    return ["r" * size, *[PICTURE] * picture]


TOOLS = [
    tool(result, name="read", read_only=True, repeatable=True),
    tool(result, name="pay", approval=True),
]


def check_messages(messages):
    """Each call has its result straight after it, and no result stands alone."""
    assert isinstance(messages[0], Prompt) and not isinstance(messages[-1], Reply)
    expected = []
    for message in messages:
        if isinstance(message, ToolResult):
            assert message.wire_id == expected.pop(0)
        else:
            assert not expected
            expected = [one.wire_id for one in getattr(message, "calls", ())]
    assert not expected


def chat_turns(body):
    for role, group in itertools.groupby(body["messages"], lambda message: message["role"]):
        group = list(group)
        assert role == "tool" or len(group) == 1
        assert all(one["content"] or one.get("tool_calls") for one in group)
        made = [one["id"] for one in group[0].get("tool_calls", ())]
        yield role, made, [one["tool_call_id"] for one in group if role == "tool"]


def anthropic_turns(body):
    for message in body["messages"]:
        blocks = message["content"]
        assert blocks and all(block.get("text", "-").strip() for block in blocks)
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        assert all(block["type"] == "tool_result" for block in blocks[: len(answered)])
        yield message["role"], [b["id"] for b in blocks if b["type"] == "tool_use"], answered


def gemini_turns(body):
    for content in body["contents"]:
        parts = content["parts"]
        made = [part for part in parts if "functionCall" in part]
        assert parts and (not made or "thoughtSignature" in made[0])
        answered = [part["functionResponse"]["id"] for part in parts if "functionResponse" in part]
        role = "tool" if answered else content["role"]
        yield role, [part["functionCall"]["id"] for part in made], answered


def responses_turns(body):
    def role_of(item):
        return item.get("role") or ("tool" if "output" in item else "assistant")

    for role, items in itertools.groupby(body["input"], role_of):
        ids = [item["call_id"] for item in items if "call_id" in item]
        yield (role, [], ids) if role == "tool" else (role, ids, [])


READERS = {
    "openai-chat": chat_turns,
    "openai-responses": responses_turns,
    "anthropic": anthropic_turns,
    "gemini": gemini_turns,
}


def check_wires(request):
    for protocol, read in READERS.items():
        wire, target = speaker(protocol)
        sent = list(read(json.loads(encode_for_wire(wire.body(request, target, False)))))
        assert sent[0][0] == "user" and not sent[0][2] and not sent[-1][1], protocol
        for (role, made, _), (next_role, _, answered) in itertools.pairwise(sent):
            assert role != next_role and made == answered, protocol
        ids = [id for _, made, _ in sent for id in made]
        assert len(ids) == len(set(ids)), protocol


async def converse(model, agent, turns):
    run = None
    for question, has_picture, rounds, ending, then in turns:
        lines = iter(rounds)
        last = fail(*ending) if isinstance(ending, tuple) else ending
        model.answer = lambda request, lines=lines, last=last: next(lines, last)
        asked, after, before = [question, *[PICTURE] * has_picture], run, len(model.requests)
        if run and then == "supply":
            asked, after = [*run.messages, {"role": "user", "content": question}], None
        try:
            run = await agent.run(asked, after=after)
        except RunFailed as failure:
            run = failure.run
            is_large = len(question) > 100 or has_picture
            assert failure.kind != "context" or is_large, "A short question must fit."
        if then == "stop":
            run = await agent.cancel(run)
        for request in model.requests[before:]:
            assert any(message.text.startswith(question) for message in request.messages)


@settings(max_examples=120)
@given(
    st.lists(turns, min_size=1, max_size=7),
    st.integers(900, 20_000),
    st.sampled_from([NUMBERED, UNNUMBERED]),
    st.sampled_from([300, 5000, 200_000]),
)
def test_every_request_is_well_formed(turns, window, words, history_chars):
    model = Windowed(window, words=words)
    agent = Agent(model, TOOLS, limits=Limits(history_chars=history_chars))
    asyncio.run(converse(model, agent, turns))
    for request in model.requests:
        check_messages(request.messages)
        check_wires(request)
