"""One set of runs against all four protocols, whole and streamed, over a real socket.

The traffic is made up (see wires.py). Every request is checked against its SDK's request types.
"""

import json
import re

import pytest
from pydantic import BaseModel, Field

from callsheet import Agent, Image, Model, Registry, Usage, tool
from callsheet.run import opening
from tests.models.sdk_types import check_request
from tests.models.wires import CHAT, GEMINI, SIGNATURE, WIRES, Turn, dumps
from tests.provider import Raw, fails, sse

HULL = ("call_a", "tide", '{"port": "Hull"}')
OSLO = ("call_b", "tide", '{"port": "奥斯陆", "days": 2}')
DONE = Turn("High water is at noon.")
PATHS = {"completions": "openai-chat", "responses": "openai-responses", "messages": "anthropic"}
each_wire = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.protocol)


class Forecast(BaseModel):
    port: str = Field(min_length=2)
    metres: float = 1.5


class Harbour:
    """A scripted provider, an agent that talks to it, and what the agent's tools were given."""

    def __init__(self, provider, wire, streamed):
        self.provider, self.wire, self.streamed = provider, wire, streamed
        self.requests, self.ran, self.events = provider.requests, [], []

        def tide(port: str, days: int = 1) -> str:
            """When the tide is high."""
            self.ran.append((port, days))
            return f"noon in {port}"

        self.tide = tide

    def response(self, turn, wire=None):
        wire = wire or self.wire
        if self.streamed:
            return Raw(sse(*map(dumps, wire.events(turn))))
        return Raw(dumps(wire.whole(turn)).encode())

    def script(self, *turns):
        self.provider.script(*(self.response(t) if isinstance(t, Turn) else t for t in turns))

    def agent(self, tools=None, model=None, **options):
        model = model or self.provider.model(self.wire.model, max_tokens=900)
        tools = [self.tide] if tools is None else tools
        return Agent(model, tools, instructions="Be brief.", **options)

    async def run(self, question="When is high water?", agent=None, **options):
        async with agent or self.agent() as agent:
            if not self.streamed:
                return await (await opening.start(agent.runner, question, **options)).wait()
            self.events = [event async for event in agent.stream(question, **options)]
            return self.events[-1].run

    def echoed(self):
        """The calls in the last request, each of which must have its own id and one result."""
        calls, results = self.wire.calls(self.requests[-1]), self.wire.results(self.requests[-1])
        ids = [id for id, _, _ in calls]
        assert ids == [id for id, _ in results] == list(dict.fromkeys(filter(None, ids)))
        return [(name, arguments) for _, name, arguments in calls]


@pytest.fixture(
    params=[(wire, streamed) for wire in WIRES for streamed in (False, True)],
    ids=lambda param: f"{param[0].protocol}-{'streamed' if param[1] else 'whole'}",
)
def harbour(request, provider, monkeypatch):
    monkeypatch.setattr(Model, "backoff", 0)
    yield Harbour(provider, *request.param)
    for path, sent in zip(provider.paths, provider.requests, strict=True):
        assert (sent.get("stream") or path.endswith("alt=sse")) == request.param[1]
        for message in sent.get("messages", ()):  # Compatible vendors add it; OpenAI has none.
            message.pop("reasoning_content", None)
        check_request(PATHS.get(path.rpartition("/")[2], "gemini"), sent)


async def test_an_answer(harbour):
    harbour.script(Turn("涨潮在中午, at noon sharp.", thinks=True))
    run = await harbour.run()
    assert run.answer == "涨潮在中午, at noon sharp."
    if harbour.streamed:
        assert "".join(e.text for e in harbour.events if e.type == "text") == run.answer
        assert any(event.type == "reasoning" for event in harbour.events)
    assert "test-key" in " ".join(harbour.provider.headers[0].values())
    assert "Be brief." in json.dumps(harbour.requests[0])


async def test_one_call(harbour):
    harbour.script(Turn("I will look.", [HULL]), DONE)
    assert (await harbour.run()).answer == DONE.text
    assert harbour.echoed() == [("tide", {"port": "Hull"})]
    assert harbour.wire.results(harbour.requests[1]) == [("call_a", "noon in Hull")]
    assert json.dumps(harbour.requests[1]).count("I will look.") == 1


async def test_parallel_calls(harbour):
    harbour.script(Turn(calls=[HULL, OSLO]), DONE)
    await harbour.run()
    assert harbour.ran == [("Hull", 1), ("奥斯陆", 2)]
    assert len(harbour.echoed()) == 2


@pytest.mark.parametrize("arguments", ['{"days": 1}', '{"port": "Hull", "port": "Oslo"}', "[1]"])
async def test_bad_arguments_never_run_and_the_model_tries_again(harbour, arguments):
    harbour.script(Turn(calls=[("call_0", "tide", arguments)]), Turn(calls=[HULL]), DONE)
    run = await harbour.run()
    assert [call.outcome for call in run.calls] == ["invalid", "ok"]
    assert harbour.ran == [("Hull", 1)]
    assert all(isinstance(arguments, dict) for _, arguments in harbour.echoed())


async def test_a_cut_call_never_runs_even_if_it_parses(harbour):
    harbour.script(Turn(calls=[HULL, OSLO], finish="cut"), DONE)
    run = await harbour.run()
    assert [call.outcome for call in run.calls] == ["ok", "invalid"]
    assert len(harbour.echoed()) == 2


async def test_a_cut_answer_is_no_answer(harbour):
    harbour.script(Turn("High water is at", finish="cut"))
    assert (await harbour.run()).stopped_by == "max_tokens"


@pytest.mark.parametrize("id", ["same", ""])
async def test_duplicate_and_empty_ids(harbour, id):
    hull, oslo = (id, *HULL[1:]), (id, *OSLO[1:])
    leith = (id, "tide", '{"port": "Leith"}')
    harbour.script(Turn(calls=[hull, oslo], thinks=True), Turn(calls=[leith]), DONE)
    await harbour.run()
    assert len(harbour.ran) == len(harbour.echoed()) == 3


async def test_a_refusal(harbour):
    harbour.script(Turn(finish="refused"))
    assert (await harbour.run()).error.kind == "refused"
    assert len(harbour.requests) == 1


async def test_opaque_state_is_echoed_once(harbour):
    harbour.script(Turn(calls=[HULL, OSLO], thinks=True), DONE)
    await harbour.run()
    assert json.dumps(harbour.requests[1]).count(SIGNATURE) == 1


async def test_images_in_the_question_and_in_a_result(harbour):
    def chart() -> Image:
        return Image.from_bytes(b"result")

    harbour.script(Turn(calls=[("call_a", "chart", "{}")]), DONE)
    question = ["What is this?", Image.from_bytes(b"question!"), Image("https://example.com/a.png")]
    await harbour.run(question, harbour.agent([chart]))
    found = re.findall(r"cXVlc3Rpb24h|example.com/a.png|cmVzdWx0", json.dumps(harbour.requests[1]))
    assert found == ["cXVlc3Rpb24h", "example.com/a.png", "cmVzdWx0"]


async def test_a_typed_answer_is_asked_for_by_schema_and_corrected(harbour):
    harbour.script(Turn('{"port": "H"}'), Turn('{"port": "Hull", "metres": null}'))
    run = await harbour.run(agent=harbour.agent([]), output=Forecast)
    assert run.answer == Forecast(port="Hull")
    assert "minLength" in json.dumps(harbour.wire.schema(harbour.requests[0]))


@pytest.mark.parametrize("output", [Forecast, dict, dict[str, str]])
async def test_a_typed_answer_after_a_call(harbour, output):
    harbour.script(Turn(calls=[HULL]), Turn('{"port": "Hull"}'))
    run = await harbour.run(output=output)
    assert dict(run.answer)["port"] == "Hull"
    assert "json" in json.dumps(harbour.requests[0]).lower() or "final_answer" in str(
        harbour.requests
    )


async def test_a_strict_tool_gets_its_default_for_null(harbour):
    harbour.script(Turn(calls=[("call_a", "tide", '{"port": "Hull", "days": null}')]), DONE)
    await harbour.run(agent=harbour.agent([tool(harbour.tide, strict=True)]))
    assert harbour.ran == [("Hull", 1)]
    assert re.search('"strict": true|VALIDATED', json.dumps(harbour.requests[0]))


@pytest.mark.parametrize("choice", ["required", "tide"])
async def test_tool_choice_binds_the_first_round(harbour, choice):
    harbour.script(Turn(calls=[HULL]), DONE)
    await harbour.run(tool_choice=choice)
    assert [harbour.wire.choice(request) for request in harbour.requests] == [choice, "auto"]


async def test_tool_choice_none(harbour):
    harbour.script(DONE)
    await harbour.run(tool_choice="none")
    assert harbour.wire.choice(harbour.requests[0]) == "none"


async def test_an_error_under_200_or_in_mid_stream_is_retried_and_runs_nothing(harbour):
    wire = harbour.wire
    if harbour.streamed:
        events = wire.events(Turn("I will look.", [OSLO]))
        begun = events[: -2 if wire.protocol == "anthropic" else -1]
        harbour.script(
            Raw(sse(*map(dumps, [*begun, *wire.overloaded]))), Raw(sse(*map(dumps, begun)))
        )
    else:
        harbour.script(
            Raw(*wire.overloaded), Raw(dumps(wire.whole(Turn(calls=[OSLO]))).encode()[:-9])
        )
    harbour.script(Turn(calls=[HULL]), DONE)
    assert (await harbour.run()).answer == DONE.text
    assert harbour.ran == [("Hull", 1)]
    assert [event.type for event in harbour.events].count("reset") == 2 * harbour.streamed


async def test_an_empty_reply_to_a_result_is_nudged_and_the_nudge_stays_in_the_history(harbour):
    harbour.script(Turn(calls=[HULL]), Turn(), Turn(calls=[OSLO], thinks=True), DONE)
    model = harbour.provider.model(harbour.wire.model, retries=0)
    assert (await harbour.run(agent=harbour.agent(model=model))).answer == DONE.text
    sent = [json.dumps(request) for request in harbour.requests]
    assert [request.count("Please continue") for request in sent] == [0, 0, 1, 1]
    assert (
        sent[3].index("noon in Hull") < sent[3].index("Please continue") < sent[3].index("call_b")
    )
    assert harbour.ran == [("Hull", 1), ("奥斯陆", 2)]


async def test_a_model_that_stays_silent_fails_the_run(harbour):
    harbour.script(Turn(calls=[HULL]), Turn(), Turn(), Turn())
    model = harbour.provider.model(harbour.wire.model, retries=1)
    assert (await harbour.run(agent=harbour.agent(model=model))).error.kind == "output"
    assert len(harbour.requests) == 4


HOSTED = {
    "openai-chat": {"type": "custom", "custom": {"name": "web_search"}},
    "openai-responses": {"type": "web_search"},
    "anthropic": {"type": "web_search_20250305", "name": "web_search"},
    "gemini": {"googleSearch": {}},
}


@pytest.mark.parametrize("own", [True, False])
async def test_hosted_tools_stand_beside_the_agents_own(harbour, own):
    hosted = HOSTED[harbour.wire.protocol]
    model = harbour.provider.model(harbour.wire.model, extra={"tools": [hosted]})
    harbour.script(*[Turn(calls=[HULL])] * own, DONE)
    await harbour.run(agent=harbour.agent(None if own else [], model))
    for request in harbour.requests:
        assert request["tools"][own:] == [hosted]
        assert ("tide" in json.dumps(request["tools"])) == own
        flag = request.get("toolConfig", {}).get("includeServerSideToolInvocations", False)
        assert flag == (own and harbour.wire is GEMINI)


async def test_usage(harbour):
    harbour.script(Turn(calls=[HULL]), DONE)
    assert (await harbour.run()).usage == Usage(
        20,
        10,
        cached_tokens=8,
        reasoning_tokens=4,
        cache_write_tokens=2 * (harbour.wire is not GEMINI),
    )


@pytest.mark.parametrize("step", [1, 2, 3])
async def test_fallback_to_another_protocol_in_mid_run_and_back(harbour, step):
    first, provider = harbour.wire, harbour.provider
    second = WIRES[(WIRES.index(first) + step) % 4]
    model = provider.model(first.model, retries=0, fallback=provider.model(second.model))
    harbour.script(
        Turn("I will look.", [("functions.tide:0", *HULL[1:])], thinks=True),
        fails(503),
        harbour.response(Turn(calls=[OSLO]), second),
        DONE,
    )
    run = await harbour.run(agent=harbour.agent(model=model))
    assert run.answer == DONE.text
    assert run.usage_by_model.keys() == {first.model, second.model}
    borrowed = harbour.requests[2]
    assert SIGNATURE not in json.dumps(borrowed)
    assert "I will look." in json.dumps(borrowed)
    [(id, _, arguments)] = second.calls(borrowed)
    assert (arguments, second.results(borrowed)) == ({"port": "Hull"}, [(id, "noon in Hull")])
    assert second is CHAT or re.fullmatch(r"[\w-]+", id)
    assert len(harbour.echoed()) == 2
    assert SIGNATURE in json.dumps(harbour.requests[3])


async def test_a_resume_from_sqlite_keeps_the_opaque_state(harbour, tmp_path):
    def agent():
        return harbour.agent([tool(harbour.tide, approval=True)], journal=tmp_path / "runs.db")

    harbour.script(Turn("I will look.", [HULL], thinks=True), DONE)
    waiting = await harbour.run(agent=agent())
    async with agent() as later:
        run = await later.resume(waiting.id, approve=[waiting.pending[0].id])
    assert run.answer == DONE.text
    assert harbour.echoed() == [("tide", {"port": "Hull"})]
    assert SIGNATURE in json.dumps(harbour.requests[1])


async def test_a_client_history_with_blanks_and_foreign_ids(harbour):
    call = {"id": "a.b:0", "function": {"name": "tide", "arguments": "{broken"}}
    history = [
        {"role": "assistant", "content": " ", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a.b:0", "content": ""},
        {"role": "user", "content": ""},
        {"role": "user", "content": "And now?"},
    ]
    harbour.script(DONE)
    assert (await harbour.run(history)).answer == DONE.text
    assert (harbour.echoed(), harbour.ran) == ([("tide", {})], [])


@each_wire
def test_registry_serves_a_loop_on_the_official_sdk(provider, wire):
    harbour = Harbour(provider, wire, streamed=False)
    harbour.script(Turn("I will look.", [HULL, OSLO], thinks=True), DONE)
    registry = Registry([harbour.tide])
    tools, url = registry.declarations(wire.protocol), provider.url
    history = [{"role": "user", "content": "When?"}]
    if wire.protocol == "gemini":
        from google import genai

        client = genai.Client(api_key="k", vertexai=False, http_options={"base_url": url})
        history = [{"role": "user", "parts": [{"text": "When?"}]}]
        create, given = client.models.generate_content, {"contents": history}
        given["config"] = {"tools": tools}
    elif wire.protocol == "anthropic":
        from anthropic import Anthropic

        client = Anthropic(api_key="k", base_url=url)
        history = [{"role": "user", "content": [{"type": "text", "text": "When?"}]}]
        create = client.messages.create
        given = {"messages": history, "tools": tools, "max_tokens": 9}
    else:
        from openai import OpenAI

        client = OpenAI(api_key="k", base_url=url)
        create = client.chat.completions.create if wire is CHAT else client.responses.create
        given = {"messages" if wire is CHAT else "input": history, "tools": tools}
    with client:
        history += registry.answer_sync(create(model="test", **given))
        create(model="test", **given)
    assert harbour.echoed() == [("tide", {"port": "Hull"}), ("tide", {"port": "奥斯陆", "days": 2})]
    assert SIGNATURE in json.dumps(provider.requests[1])
    assert json.loads(json.dumps(history)) == history


@each_wire
def test_the_sdk_check_refuses_a_wrong_request(wire):
    message = {"role": "user", "content": [{"type": "text", "txet": "Hello"}]}
    key = {"gemini": "contents", "openai-responses": "input"}.get(wire.protocol, "messages")
    fields = {"gemini": {}, "anthropic": {"model": "m", "max_tokens": 1}}
    with pytest.raises((AssertionError, ValueError)):
        check_request(wire.protocol, {key: [message], **fields.get(wire.protocol, {"model": "m"})})
