"""What a provider's refusal or usage says about its window."""

import json

import pytest

from callsheet import Agent, Limits, tool
from callsheet.errors import ModelError
from callsheet.messages import Reply, Usage
from callsheet.models.faults import fault
from callsheet.models.window import Count, Overflow, Window, cut_reply, stated_in
from callsheet.testing import Script, call
from tests.models.wires import SIGNATURE, WIRES, Turn, dumps
from tests.provider import Raw, says

# Each vendor's words as its source, its documents or public reports give them, with our numbers.
REFUSALS = {
    "OpenAI": "This model's maximum context length is 8192 tokens. However, your messages resulted"
    " in 9100 tokens. Please reduce the length of the messages.",
    "DeepSeek": "This model's maximum context length is 8192 tokens. However, you requested 9100"
    " tokens (8100 in the messages, 1000 in the completion).",
    "OpenRouter": "This endpoint's maximum context length is 8192 tokens. However, you requested"
    " about 9100 tokens",
    "Anthropic": "prompt is too long: 9100 tokens > 8192 maximum",
    "Anthropic, reply": "input length and `max_tokens` exceed context limit: 9100 + 400 > 8192",
    "Gemini": "The input token count (9100) exceeds the maximum number of tokens allowed (8192).",
    "Kimi": "Invalid request: Your request exceeded model token limit: 8192 (requested: 9100)",
    "Mistral": "Prompt contains 9100 tokens and 0 draft tokens, too large for model with 8192"
    " maximum context length",
    "xAI": "This model's maximum prompt length is 8192 but the request contains 9100 tokens.",
    "SGLang": "The input (9100 tokens) is longer than the model's context length (8192 tokens).",
    "vLLM": "The decoder prompt (length 9100) is longer than the maximum model length of 8192.",
    "llama.cpp": "request (9100 tokens) exceeds the available context size (8192 tokens), try"
    " increasing it",
    "LiteLLM": "9,100 tokens exceed the model's maximum context length of 8,192 tokens",
}


@pytest.mark.parametrize("words", REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_gives_the_window_and_what_was_sent(words):
    error = fault(400, words)
    assert (error.kind, stated_in(error)) == ("context", Overflow(8192, 9100))


@pytest.mark.parametrize(
    ("words", "window"),
    [
        ("Range of input length should be [1, 30720]", 30720),
        ("Your input exceeds the context window of this model.", 0),
        ("prompt too long; exceeded max context length by 4096 tokens", 0),
        ("Prompt exceeds max length", 0),
    ],
    ids=["Qwen", "OpenAI Responses", "Ollama", "GLM"],
)
def test_a_refusal_may_give_less(words, window):
    error = fault(400, words)
    assert (error.kind, stated_in(error)) == ("context", Overflow(window, 0))


@pytest.mark.parametrize(
    ("usage", "window"),
    [
        (Usage(2011, 37), 2048),
        (Usage(31_968, 31), 32_000),
        (Usage(3072, 1024), None),
        (Usage(3001, 77), None),
        (Usage(896, 128), None),
        (Usage(850, 150), None),
    ],
)
def test_only_a_reply_that_fills_a_round_window_was_stopped_by_it(usage, window):
    overflow = cut_reply(Reply(finish="cut", usage=usage))
    assert (overflow and overflow.window) == window


def test_a_reply_that_max_tokens_stopped_says_nothing_of_the_window():
    assert cut_reply(Reply(finish="cut", usage=Usage(691, 333)), max_tokens=333) is None


async def test_a_last_request_with_no_tools_is_not_taken_for_one_that_was_cut():
    page = tool(lambda: "rule " * 100, name="page", description="Reads. " * 900, read_only=True)
    first = Reply(calls=[call("page")], usage=Usage(2300, 5))
    model = Script(first, Reply("Done.", usage=Usage(1900, 5)))
    run = await Agent(model, [page], limits=Limits(rounds=1)).run("Read.")
    assert (run.answer, model.window.tokens) == ("Done.", None)


def test_the_room_follows_the_tokens_that_were_counted_and_spares_the_reply():
    window = Window(32_000, None)
    assert 90_000 < window.room(Count(40_000, 10_000)) < 100_000
    assert 45_000 < window.room(Count(40_000, 20_000)) < 50_000
    assert Window(32_000, 12_000).budget() == 20_000


@pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.protocol)
async def test_a_call_keeps_its_signature_after_a_cut_unless_it_is_bound_to_the_history(
    provider, wire
):
    turns = Turn(calls=[("c1", "page", "{}")], thinks=True), Turn("Done.")
    provider.script(*(Raw(dumps(wire.whole(turn)).encode()) for turn in turns))
    page = tool(lambda: "rule " * 9000, name="page", description="Read a page.")
    await Agent(provider.model(wire.model), [page]).run("Read.")
    sent = json.dumps(provider.requests[-1])
    assert "recall" in sent and (SIGNATURE in sent) == (wire.protocol != "anthropic")


@pytest.mark.parametrize("role", ["user", "system"])
async def test_ask_gives_no_answer_to_a_question_that_ollama_cut(provider, role):
    def counted(tokens):
        return Raw({"choices": [says("Noon.")], "usage": {"prompt_tokens": tokens}})

    provider.script(counted(2050), counted(10_020))
    messages = [
        {"role": role, "content": "high tide " * 5000},
        {"role": "user", "content": "When?"},
    ]
    model = provider.model("ollama:qwen3")
    with pytest.raises(ModelError, match="OLLAMA_CONTEXT_LENGTH") as caught:
        await model.ask(messages)
    assert (caught.value.kind, caught.value.wasted[0].usage) == ("context", Usage(2050))
    assert (await model.ask(messages)).text == "Noon."
