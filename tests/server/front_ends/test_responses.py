"""What is particular to /v1/responses, as the official `openai` client sees it."""

import openai
import pytest
from openai.types.responses import Response
from pydantic import BaseModel

from tests.provider import Raw, calls, chunks, fails, says
from tests.server.front_ends.clients import FUNCTION, check_response_events, data_of
from tests.server.front_ends.test_example import stalled
from tests.server.front_ends.test_scenarios import REFUND, told_the_model
from tests.server.harness import until
from tests.server.test_chat import SHIP, saying, sdk_for

STORY = "  It is on its way, 明天就到。\n\nSupercalifragilisticexpialidocious-indeed. "


@pytest.fixture
def responses(server, boss):
    with sdk_for(server, boss) as sdk:
        yield sdk.responses


def create(responses, input="Go.", **more):
    response = responses.create(model="desk", input=input, **more)
    return Response.model_validate(response.to_dict())


def kinds(response):
    return [item.type for item in response.output]


def test_each_response_of_a_run_has_its_own_id_output_and_usage(responses, script):
    script(saying("Sending.", calls(SHIP, REFUND)), says("Done."))
    first = create(responses)
    assert kinds(first) == ["message", "mcp_call", "mcp_approval_request"]
    yes = {"type": "mcp_approval_response", "approval_request_id": first.output[2].id}
    second = create(responses, [yes | {"approve": True}], previous_response_id=first.id)
    assert (kinds(second), second.output_text) == (["mcp_call", "message"], "Done.")
    assert second.output[0].approval_request_id == first.output[2].id
    assert (first.usage.total_tokens, second.usage.total_tokens) == (15, 15)
    for response in (first, second):
        assert responses.retrieve(response.id).output == response.output


def test_a_result_needs_no_tools_and_another_result_is_another_turn(server, responses, script):
    script(calls(SHIP, ("where", {})), says("Paris."), says("Rome."))
    first = create(responses, tools=[FUNCTION], instructions="Be brief.")
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id}
    answers = [
        create(responses, [result | {"output": city}], previous_response_id=first.id).output_text
        for city in ("In Paris", "In Paris", "In Rome")
    ]
    assert (answers, server.effects) == (["Paris.", "Paris.", "Rome."], ["ship tea"])
    assert "In Rome" in told_the_model(server)


def test_a_conversation_is_a_thread(server, responses, script, boss):
    script(says("One."), calls(("where", {})), says("Two."))
    create(responses, "First.", conversation="c")
    asked = create(responses, conversation={"id": "c"}, tools=[FUNCTION])
    result = {"type": "function_call_output", "call_id": asked.output[0].call_id, "output": "Here"}
    assert create(responses, [result], conversation="c").output_text == "Two."
    assert "First." in told_the_model(server)
    assert [run["status"] for run in boss.runs(caller=boss.name, thread="c")] == ["done"] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_typed_answer_is_sent_once_it_has_passed(responses, script, stream):
    class City(BaseModel):
        name: str

    script(says('{"name": 5.5, "x": 1}'), says('{"name": "Hull"}'))
    options = {"model": "desk", "input": "Go.", "text_format": City}
    if stream:
        with responses.stream(**options) as events:
            assert events.get_final_response().output_parsed == City(name="Hull")
    else:
        assert responses.parse(**options).output_parsed == City(name="Hull")


def test_a_background_stream_is_picked_up_at_any_event(responses, script, boss, gate):
    script(saying("Sending. ", calls(SHIP)), Raw(stalled(STORY, gate)))
    seen = []
    with responses.create(model="desk", input="Go.", stream=True, background=True) as events:
        for event in events:
            seen.append(event.to_dict())
            if event.type == "response.output_text.delta" and event.delta == " is":
                break
    id = seen[0]["response"]["id"]
    assert responses.retrieve(id).status == "in_progress"
    with responses.retrieve(id, stream=True, starting_after=len(seen) - 1) as events:
        gate.set()
        seen += [event.to_dict() for event in events]
    check_response_events(seen)
    assert "".join(event.get("delta", "") for event in seen) == "Sending." + STORY.strip()
    replay = data_of(boss.get(f"/v1/responses/{id}?stream=true").text)
    assert replay[2:-1] == seen[2:-1]
    with responses.stream(response_id=id, starting_after=len(seen) - 6) as events:
        assert [event.sequence_number for event in events] == list(range(len(seen)))[-5:]


def test_a_background_response_is_polled_and_cancelled(responses, script, gate):
    script(says("Hello."), Raw(stalled(STORY, gate)))
    id = create(responses, background=True).id
    assert until(lambda: responses.retrieve(id).output_text) == "Hello."
    id = create(responses, background=True).id
    for response in (responses.cancel(id), responses.retrieve(id)):
        assert (response.status, response.error) == ("cancelled", None)


def test_a_reply_that_breaks_off_is_not_sent_twice(responses, script):
    script(Raw(iter(list(chunks(says("It is on its way.")))[:2])), says("It is on its way."))
    with responses.stream(model="desk", input="Go.") as events:
        assert events.get_final_response().output_text == "It is on its way."


def test_failures(responses, script, boss):
    script(fails(400), calls(SHIP), fails(400))
    with pytest.raises(openai.APIStatusError):
        responses.create(model="desk", input="Early.", stream=True)
    told = data_of(boss.post("/v1/responses", json={"input": "Late.", "stream": True}).text)
    check_response_events(told)
    assert [event["type"] for event in told[-2:]] == ["error", "response.failed"]
    assert responses.retrieve(told[0]["response"]["id"]).status == "failed"


def test_another_callers_response_is_no_previous_one(server, responses, script, ann):
    script(says("A secret."))
    body = {"input": "And?", "previous_response_id": create(responses).id}
    for caller in (ann, server.caller("approve")):
        assert caller.post("/v1/responses", json=body).status_code == 404
