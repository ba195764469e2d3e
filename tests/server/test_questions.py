"""A tool's question in a chat on /v1, through the official SDK."""

import pytest
from openai import OpenAI

from tests.provider import Provider, calls, says
from tests.server.harness import Server

WHICH = "which", {}
QUESTION = "Which order?"


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with Provider() as provider:
        server = Server(tmp_path_factory.mktemp("questions"), provider, "tests.server.waiter")
        try:
            yield server.start()
        finally:
            server.stop()


class Chat:
    def __init__(self, server, caller, stream):
        self.sdk = OpenAI(base_url=f"{server.url}/v1", api_key=caller.key, http_client=caller)
        self.stream, self.messages = stream, []

    def say(self, text):
        self.messages.append({"role": "user", "content": text})
        reply = self.sdk.chat.completions.create(
            model="desk", messages=self.messages, stream=self.stream
        )
        if self.stream:
            said = "".join(chunk.choices[0].delta.content or "" for chunk in reply)
        else:
            said = reply.choices[0].message.content
        self.messages.append({"role": "assistant", "content": said})
        return said


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def chat(request, server, ann):
    return lambda: Chat(server, ann, request.param)


def results(caller):
    return [[call["result"] for call in caller.run(one["id"])["calls"]] for one in caller.runs()]


def test_the_next_message_answers_and_the_conversation_goes_on(chat, script, ann):
    both = calls(WHICH, ("which", {"seconds": 99}))
    both["message"]["content"] = "Let me see."
    script(both, calls(WHICH), says("Found."), says("Seven."), says("Bye."))
    talk = chat()
    said = [talk.say(text) for text in ("Help", "7", " 7 ", "8", "7", "Thanks")]
    assert said == [f"Let me see.\n\n{QUESTION}", QUESTION, QUESTION, "Found.", "Seven.", "Bye."]
    assert results(ann) == [[], [], ["7", "7", "8"]]
    last, middle, first = (one["id"] for one in ann.runs())
    assert (ann.run(last)["parent"], ann.run(middle)["parent"]) == (middle, first)


def test_a_message_that_does_not_fit_begins_a_turn(server, chat, script, ann):
    script(calls(WHICH), calls(WHICH), says("Found."))
    talk = chat()
    assert [talk.say(text) for text in ("Help", "the red one", "7")] == [*[QUESTION] * 2, "Found."]
    assert results(ann) == [["7"], [None]] and "did not answer" in str(server.provider.requests[1])


def test_an_edited_answer_denies_what_the_old_one_led_to(chat, script, ann):
    script(calls(WHICH), calls(("pay", {"amount": 7})), calls(("pay", {"amount": 8})))
    talk = chat()
    talk.say("Help")
    talk.say("7")
    del talk.messages[-2:]
    talk.say("8")
    assert [run["status"] for run in ann.runs()] == ["waiting", "cancelled"]


def test_an_edit_stops_the_writes_that_are_queued_behind_a_job(server, chat, script, ann):
    script(says("Hello."), calls(("export", {}), ("crash", {})), says("Fine."))
    talk = chat()
    talk.say("Hello.")
    talk.say("Export, and then crash.")
    del talk.messages[-2:]
    talk.say("Do nothing.")
    [effect] = server.effects
    job = server.caller("complete").post(f"/api/calls/{effect[7:]}/result", json={"result": 1})
    assert (job.json()["status"], server.effects) == ("cancelled", [effect])


def test_an_answer_that_is_sent_again_repeats_nothing(server, chat, script, ann):
    script(calls(WHICH), calls(("export", {})))
    talk = chat()
    talk.say("Help")
    first = talk.say("7")
    del talk.messages[-2:]
    assert talk.say("7") == first and "will finish later" in first
    assert len(server.effects) == len(ann.runs()) == 1


def test_the_same_chat_a_second_time_answers_its_own_question(chat, script, ann):
    for found in ("First.", "Second."):
        script(calls(WHICH), says(found))
        talk = chat()
        assert [talk.say("Help"), talk.say("7")] == [QUESTION, found]
    assert results(ann) == [["7"], ["7"]]


def test_a_question_that_was_never_shown_is_not_answered(server, chat, script, ann):
    script(calls(("pay", {"amount": 1})), calls(WHICH), says("Noted."))
    talk = chat()
    talk.say("Pay")
    run = ann.run(ann.runs()[0]["id"])
    server.client().post(f"/api/runs/{run['id']}/approve", json={"calls": [run["calls"][0]["id"]]})
    assert talk.say("7") == "Noted." and results(ann) == [[], ["paid", None]]
