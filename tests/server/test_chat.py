"""/v1, as the official `openai` client sees it with its default retries."""

import json
import threading
import time
from contextlib import contextmanager

import openai
import pytest
from pydantic import BaseModel

from tests.provider import Raw, calls, chunks, fails, says
from tests.server.harness import until

ASK = [{"role": "user", "content": "Go."}]
SHIP = ("ship", {"item": "tea"})
WHERE = {
    "type": "function",
    "function": {
        "name": "where",
        "parameters": {"type": "object", "properties": {"who": {"type": "string"}}},
    },
}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@contextmanager
def sdk_for(server, caller):
    http = openai.DefaultHttpxClient(trust_env=False, verify=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=caller.key, http_client=http) as sdk:
        yield sdk


@pytest.fixture
def sdk(server, ann):
    with sdk_for(server, ann) as sdk:
        yield sdk


def chat(sdk, stream=False, messages=ASK, model="desk", **more):
    if not stream:
        return sdk.chat.completions.create(model=model, messages=messages, **more)
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    more |= {"stream": True, "stream_options": {"include_usage": True}}
    for chunk in sdk.chat.completions.create(model=model, messages=messages, **more):
        state.handle_chunk(chunk)
    return state.get_final_completion()


def content(completion):
    return completion.choices[0].message.content


def answered(completion, result="Paris"):
    """The history after the client has run the completion's calls."""
    message = completion.choices[0].message
    results = [
        {"role": "tool", "tool_call_id": c.id, "content": result} for c in message.tool_calls
    ]
    return [*ASK, message.model_dump(include={"role", "content", "tool_calls"}), *results]


def broken(text):
    return Raw(iter(list(chunks(says(text)))[:-2]), drop=True)


def saying(text, choice):
    choice["message"]["content"] = text
    return choice


@both_ways
def test_our_calls_run_here_and_are_never_sent_as_tool_calls(server, sdk, script, stream):
    script(calls(SHIP), says("发货了。"))
    completion = chat(sdk, stream, model="gpt-4o", temperature=0.2)
    choice = completion.choices[0]
    assert (choice.message.role, choice.message.content) == ("assistant", "发货了。")
    assert (choice.finish_reason, choice.message.tool_calls) == ("stop", None)
    assert (completion.usage.prompt_tokens, completion.usage.total_tokens) == (20, 30)
    assert server.effects == ["ship tea"]


def test_the_plain_model_has_no_tools_or_instructions(server, sdk, script):
    assert [model.id for model in sdk.models.list()] == ["desk", "desk-plain"]
    assert sdk.models.retrieve("desk").id == "desk"
    script(says("A title"))
    assert content(chat(sdk, model="desk-plain")) == "A title"
    assert server.provider.requests[0]["messages"] == ASK
    assert "tools" not in server.provider.requests[0]


def test_images_and_tool_choice_reach_the_model(server, sdk, script):
    script(calls(SHIP), says("Sent."))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    choice = {"type": "function", "function": {"name": "ship"}}
    chat(sdk, messages=[{"role": "user", "content": [image]}], tool_choice=choice)
    sent = server.provider.requests[0]
    assert (image in sent["messages"][-1]["content"], sent["tool_choice"]) == (True, choice)


def test_tool_choice_none_runs_nothing(server, sdk, script):
    script(calls(SHIP), says("I can't."))
    assert content(chat(sdk, tool_choice="none")) == "I can't."
    assert not server.effects


def test_response_format_parses(sdk, script):
    class Review(BaseModel):
        score: int

    script(says('{"score": "x"}'), says('```json\n{"score": 7}\n```'))
    parsed = sdk.chat.completions.parse(model="desk", messages=ASK, response_format=Review)
    assert parsed.choices[0].message.parsed == Review(score=7)


@both_ways
def test_only_the_json_that_passed_is_sent(sdk, script, stream):
    script(says("Sure!"), says("[1]"), says('{"a": 1}'))
    assert json.loads(content(chat(sdk, stream, response_format={"type": "json_object"}))) == {
        "a": 1
    }


@pytest.mark.parametrize(
    "more",
    [
        {"messages": []},
        {"n": 2},
        {"tools": [{"type": "function", "function": {"name": "a b"}}]},
        {"tools": [{"type": "web_search"}]},
        {"tool_choice": {"type": "function", "function": {"name": "audit"}}},
        {"response_format": {"type": "xml"}},
    ],
)
def test_a_request_that_cannot_be_met_is_400_even_as_a_stream(server, sdk, more):
    with pytest.raises(openai.BadRequestError):
        chat(sdk, True, **more)
    assert not server.provider.requests


@both_ways
def test_a_mixed_reply_keeps_our_result_and_writes_once(server, ann, sdk, script, stream):
    script(calls(("where", {"who": "Ann"}), SHIP), says("Sent to Paris."))
    first = chat(sdk, stream, tools=[WHERE])
    (call,) = first.choices[0].message.tool_calls
    assert (first.choices[0].finish_reason, call.function.name) == ("tool_calls", "where")
    assert json.loads(call.function.arguments) == {"who": "Ann"}
    second, again = (chat(sdk, stream, answered(first), tools=[WHERE]) for _ in range(2))
    assert content(second) == content(again) == "Sent to Paris."
    assert second.usage.total_tokens == 15
    results = [
        m["content"] for m in server.provider.requests[-1]["messages"] if m["role"] == "tool"
    ]
    assert results == ["Paris", "shipped tea"]
    assert (server.effects, len(ann.runs())) == (["ship tea"], 1)


@pytest.mark.parametrize(
    ("added", "more"),
    [([{"role": "user", "content": "Hurry."}], {"tools": [WHERE]}), ([], {})],
    ids=["a new message", "other tools"],
)
def test_a_client_that_changes_more_still_loses_no_result(server, ann, sdk, script, added, more):
    script(calls(SHIP, ("where", {})), says("Sent."))
    first = chat(sdk, tools=[WHERE])
    assert content(chat(sdk, messages=answered(first) + added, **more)) == "Sent."
    results = [
        m["content"] for m in server.provider.requests[-1]["messages"] if m["role"] == "tool"
    ]
    assert results == ["shipped tea", "Paris"]
    assert server.effects == ["ship tea"]
    until(lambda: not ann.runs(status="waiting"))


def instead_of_the_question(*messages):
    return lambda history: [*messages, *history[1:]]


@pytest.mark.parametrize(
    ("edit", "more", "sent"),
    [
        (instead_of_the_question({"role": "user", "content": "In French."}), {}, "In French."),
        (instead_of_the_question({"role": "system", "content": "Be brief."}, *ASK), {}, "Be brief"),
        (
            lambda history: [*history[:2], {**history[2], "content": "Oslo"}, *history[3:]],
            {},
            "Oslo",
        ),
        (list, {"tool_choice": {"type": "function", "function": {"name": "where"}}}, "tool_choice"),
    ],
    ids=["the question", "the system text", "an earlier result", "tool_choice"],
)
def test_an_edit_ahead_of_the_results_reaches_the_model(server, sdk, script, edit, more, sent):
    script(calls(SHIP, ("where", {})), *(calls(("where", {"who": who})) for who in "AB"))
    history = answered(chat(sdk, tools=[WHERE]))
    history += answered(chat(sdk, False, history, tools=[WHERE]), "Rome")[1:]
    chat(sdk, False, edit(history), tools=[WHERE], **more)
    request = json.dumps(server.provider.requests[-1])
    assert all(text in request for text in (sent, "Rome", "shipped tea"))
    assert server.effects == ["ship tea"]


@both_ways
def test_each_turn_with_client_calls_is_one_run_and_a_replay_repeats_nothing(
    server, ann, sdk, script, stream
):
    history, sent = [{"role": "system", "content": "Be brief."}], []
    for item in ("tea", "cups"):
        script(calls(("where", {})), calls(("ship", {"item": item}), ("where", {})), says("Sent."))
        history = history + ASK
        while (reply := chat(sdk, stream, history, tools=[WHERE])).choices[0].message.tool_calls:
            sent.append(history := history + answered(reply)[1:])
        history = [*history, {"role": "assistant", "content": content(reply)}]
    assert {content(chat(sdk, stream, old, tools=[WHERE])) for old in sent} == {"Sent."}
    assert (server.effects, len(ann.runs())) == (["ship tea", "ship cups"], 2)


def test_asking_for_a_title_leaves_a_run_waiting_for_its_client(ann, sdk, script):
    script(calls(("where", {})), says("A title"))
    chat(sdk, False, answered(chat(sdk, tools=[WHERE])) + ASK, model="desk-plain")
    assert len(ann.runs(status="waiting")) == 1


def test_what_chat_uis_really_send_is_read(server, ann, script):
    script(says("Hello."))
    nulls = dict.fromkeys(["tools", "tool_choice", "n", "stream", "response_format", "model"])
    half_an_emoji = {"role": "user", "content": [{"type": "text", "text": "Hi\0 \ud83d"}], "id": 1}
    body = json.dumps({"messages": [half_an_emoji], "chat_id": "7", "metadata": {}} | nulls)
    assert ann.post("/v1/chat/completions", content=body).status_code == 200
    assert server.provider.requests[0]["messages"][-1]["content"] == "Hi\0 ?"


def test_a_changed_result_gets_a_new_answer(sdk, script):
    script(calls(("where", {})), says("Paris it is."), says("Rome it is."))
    first = chat(sdk, tools=[WHERE])
    said = [content(chat(sdk, False, answered(first, c), tools=[WHERE])) for c in ("Paris", "Rome")]
    assert said == ["Paris it is.", "Rome it is."]


def test_a_failure_after_the_clients_results_is_retried_in_the_same_run(ann, sdk, script):
    script(calls(("where", {})), fails(500), fails(500), says("Paris."))
    assert content(chat(sdk, False, answered(chat(sdk, tools=[WHERE])), tools=[WHERE])) == "Paris."
    assert len(ann.runs()) == 1


@both_ways
def test_a_waiting_run_says_where_to_approve_it(server, ann, sdk, script, stream):
    script(saying("One moment.", calls(("refund", {"cents": 5}))))
    completion = chat(sdk, stream)
    said, notice = content(completion).split("\n\n")
    assert said == "One moment."
    assert notice.endswith(f"{server.url}/#/runs/{ann.runs()[0]['id']}")
    assert (completion.choices[0].message.tool_calls, server.effects) == (None, [])


def test_the_next_turn_learns_what_a_person_decided(server, ann, sdk, script):
    script(calls(("refund", {"cents": 5})), says("Not yet."), says("Paid."), says("Yes."))
    first = chat(sdk)
    history = [*ASK, {"role": "assistant", "content": content(first)}, *ASK]

    def told():
        chat(sdk, messages=history)
        return json.dumps(server.provider.requests[-1]["messages"])

    assert "waiting for a person" in told()
    run = first.model_extra["callsheet"]
    server.client().post(
        f"/api/runs/{run['id']}/approve", json={"calls": [run["pending"][0]["id"]]}
    )
    assert f"refunded 5 for {ann.name}" in told()


@both_ways
@pytest.mark.parametrize("preamble", [None, "Shipping."])
def test_a_provider_failure_after_a_write_gives_one_write(server, sdk, script, stream, preamble):
    script(*[saying(preamble, calls(SHIP)), fails(500), fails(500)] * 3)
    with pytest.raises(openai.APIError, match="A write had started"):
        chat(sdk, stream)
    assert server.effects == ["ship tea"]


@both_ways
def test_a_retry_after_a_502_continues_the_run(server, ann, sdk, script, stream):
    script(calls(("look", {"item": "tea"})), fails(500), fails(500), says("In stock."))
    assert content(chat(sdk, stream)) == "In stock."
    assert (server.effects, len(ann.runs())) == (["look tea"], 1)


@both_ways
def test_a_retry_after_the_sdks_timeout_joins_the_run(server, ann, sdk, script, stream):
    def open_on_retry(request):
        if request.headers["x-stainless-retry-count"] != "0":
            until(lambda: server.effects)
            server.open("go")

    script(calls(("ship", {"item": "tea", "until": "go"})), says("Sent."))
    sdk._client.event_hooks["request"].append(open_on_retry)
    assert content(chat(sdk.with_options(timeout=0.4), stream)) == "Sent."
    assert (server.effects, len(ann.runs())) == (["ship tea"], 1)


@pytest.mark.parametrize("write_has_ended", [False, True])
def test_any_clients_retry_after_a_broken_connection_joins_the_run(
    server, ann, script, write_has_ended
):
    script(calls(("ship", {"item": "tea", "until": "go"})), says("Sent."))
    body, path = {"messages": ASK}, "/v1/chat/completions"
    with server.half_asked(ann, body, path=path):
        until(lambda: server.effects)
    [first] = ann.runs()
    if write_has_ended:
        time.sleep(0.5)  # for the server to notice
        server.open("go")
        ann.await_status(first["id"], "cancelled")
    else:
        threading.Timer(1, server.open, ["go"]).start()
    assert ann.post(path, content=json.dumps(body)).json()["callsheet"]["id"] == first["id"]
    script(calls(SHIP), says("Sent again."))
    assert ann.post(path, content=json.dumps(body)).json()["callsheet"]["id"] != first["id"]
    assert server.effects == ["ship tea"] * 2


@pytest.mark.parametrize("recovered_first", [False, True])
def test_any_clients_retry_after_a_crash_joins_the_run(own_server, provider, recovered_first):
    provider.script(calls(("ship", {"item": "tea", "until": "never"})), says("Not sure."))
    body, path = {"messages": ASK}, "/v1/chat/completions"
    with own_server.start().half_asked(own_server.client(), body, path=path):
        until(lambda: own_server.effects)
        own_server.stop()
    client = own_server.start().client()
    if recovered_first:
        until(lambda: client.runs(status="done"))
    reply = client.post(path, content=json.dumps(body))
    assert reply.status_code == 200, reply.text
    assert reply.json()["callsheet"]["answer"] == "Not sure."
    assert (own_server.effects, len(client.runs())) == (["ship tea"], 1)


def crash_before_any_reply(server, provider, *replies):
    """A client of the restarted server, and the retry of the request that was cut off."""
    asked, died = threading.Event(), threading.Event()
    provider.script(lambda _: asked.set() or (died.wait(20) and says("Lost.")))
    provider.script(*replies)
    body, path = {"messages": ASK}, "/v1/chat/completions"
    with server.start().half_asked(server.client(), body, path=path):
        until(asked.is_set)
        server.stop()
    died.set()
    client = server.start().client()
    return client, lambda: client.post(path, content=json.dumps(body)).json()["callsheet"]


@pytest.mark.parametrize("recovered_first", [False, True])
def test_a_retry_after_a_crash_before_any_reply_joins_the_run(
    own_server, provider, recovered_first
):
    client, retry = crash_before_any_reply(own_server, provider, calls(SHIP), says("Sent."))
    if recovered_first:
        until(lambda: client.runs(status="done"))
    assert retry()["answer"] == "Sent."
    assert (own_server.effects, len(client.runs())) == (["ship tea"], 1)


def test_a_retry_joins_a_recovered_run_that_now_waits(own_server, provider):
    refund = calls(("refund", {"cents": 5}))
    client, retry = crash_before_any_reply(own_server, provider, refund, refund)
    until(lambda: client.runs(status="waiting"))
    assert retry()["status"] == "waiting"
    assert len(client.runs()) == 1


def test_the_retry_of_a_refused_request_never_gets_an_earlier_ones_answer(server, script):
    script(*[calls(SHIP), says("Sent.")] * 2)
    caller = server.caller(rate=1)
    body = {"json": {"messages": ASK}, "url": "/v1/chat/completions"}
    first, retry = ({"x-stainless-retry-count": n} for n in "01")
    assert [caller.post(**body, headers=first).status_code for _ in range(2)] == [200, 429]
    server.lift_rate(caller)
    assert caller.post(**body, headers=retry).json()["callsheet"]["status"] == "waiting"
    assert (server.effects, len(caller.runs())) == (["ship tea"], 2)


def test_a_retried_reply_repeats_no_text(sdk, script):
    script(saying("Looking.", calls(SHIP)), broken("It was sent "), says("It was sent today."))
    assert content(chat(sdk, True)) == "Looking.\n\nIt was sent today."


def test_two_different_attempts_are_never_spliced_into_an_answer(ann, sdk, script):
    script(broken("It costs 4"), says("It costs 52."))
    said = []
    with pytest.raises(openai.APIError, match="broke off") as error:
        for chunk in sdk.chat.completions.create(model="desk", messages=ASK, stream=True):
            said.append(chunk.choices[0].delta.content)
    assert "".join(said) == "It costs 4"
    assert ann.run(error.value.body["run_id"])["answer"] == "It costs 52."
