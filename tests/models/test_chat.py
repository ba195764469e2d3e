import json
import re

import pytest
from openai.types.chat import ChatCompletionMessage

from callsheet.errors import UsageError
from callsheet.jsontext import encode
from callsheet.messages import Image, Prompt, Reply, Request, ToolCall, ToolResult
from callsheet.models.protocols.base import Target
from callsheet.models.protocols.chat import PROTOCOL
from callsheet.models.protocols.chat_history import NO_RESULT, read_declarations, read_messages
from callsheet.models.vendors import VENDORS


def rendered(vendor, *messages, stale=0):
    return PROTOCOL.render(messages, Target(VENDORS[vendor]), stale)


def turn(model, wire_id="a"):
    call = ToolCall(wire_id, "f", "{broken", opaque={"extra_content": {"s": 1}}, arguments="{}")
    opaque = {"reasoning_content": "hm", "reasoning_details": [{"signature": "s"}]}
    return Reply(calls=[call], model=model, opaque=opaque), ToolResult(wire_id, "f", "ok")


def test_a_plain_request_has_nothing_that_a_model_could_refuse():
    body = PROTOCOL.body(Request([Prompt("Hi")]), Target(VENDORS["openai-chat"], "m"), False)
    assert json.loads(encode(body)) == {
        "model": "m",
        "messages": [{"role": "user", "content": "Hi"}],
    }


def test_opaque_state_goes_back_only_to_its_vendor():
    own, _ = rendered("glm", *turn("glm:x"))
    assert own["reasoning_content"] == "hm" and own["tool_calls"][0]["extra_content"] == {"s": 1}
    assert own["tool_calls"][0]["function"]["arguments"] == "{}"
    assert not re.search("reasoning|extra_content", str(rendered("glm", *turn("qwen:x"))))
    assert "reasoning_details" not in rendered("openrouter", *turn("openrouter:x"), stale=1)[0]


def test_vendors_get_the_reasoning_fields_that_they_demand():
    assert rendered("deepseek", *turn("qwen:x"))[0]["reasoning_content"] == ""
    assert "reasoning_content" not in rendered("groq", *turn(""))[0]
    assert "skip_thought_signature" in str(rendered("gemini-chat", *turn("qwen:x")))


@pytest.mark.parametrize(("vendor", "legal"), [("mistral", "[a-zA-Z0-9]{9}"), ("xai", ".{1,40}")])
def test_another_vendors_ids_are_made_legal(vendor, legal):
    assistant, result = rendered(vendor, *turn("kimi:x", "functions.f:" + "0" * 40))
    assert assistant["tool_calls"][0]["id"] == result["tool_call_id"]
    assert re.fullmatch(legal, result["tool_call_id"])


@pytest.mark.parametrize(("vendor", "between"), [("xai", []), ("mistral", ["assistant"])])
def test_images_follow_the_last_result(vendor, between):
    reply = Reply(calls=[ToolCall(wire_id, "f", "") for wire_id in "ab"])
    results = [ToolResult(i, "f", "ok", images=(Image(f"https://x.test/{i}"),)) for i in "ab"]
    messages = rendered(vendor, reply, *results)
    assert [m["role"] for m in messages] == ["assistant", "tool", "tool", *between, "user"]
    assert re.findall("x.test/(.)", str(messages[-1])) == ["a", "b"]


def call(wire_id, name="f", arguments="{}"):
    return {"id": wire_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def test_a_clients_history_is_mended():
    calls = [call("a"), call("a", "查询", "{oops"), call("", arguments={"n": 1})]
    system, history = read_messages(
        [
            {"role": "system", "content": "One."},
            {"role": "tool", "tool_call_id": "gone", "content": "orphan"},
            {"role": "assistant", "tool_calls": calls, "reasoning_content": "hm"},
            {"role": "tool", "tool_call_id": "a", "content": "first"},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://x"}}]},
            {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "second"}]},
            {"role": "developer", "content": "Two."},
            ChatCompletionMessage(role="assistant", content="Done."),
        ]
    )
    orphan, reply, *results, picture, last = history
    assert system == "One.\n\nTwo."
    assert isinstance(orphan, Prompt) and "orphan" in orphan.text
    assert [c.arguments for c in reply.calls] == ["{}", "{}", '{"n":1}']
    assert [c.wire_name for c in reply.calls] == ["f", "__", "f"]
    assert [r.wire_id for r in results] == [c.wire_id for c in reply.calls]
    assert len({r.wire_id for r in results} - {""}) == 3
    assert [r.text for r in results] == ["first", "second", NO_RESULT]
    assert (picture, last) == (Prompt("", (Image("https://x"),)), Reply("Done."))
    assert rendered("deepseek", reply)[0]["reasoning_content"] == "hm"


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ({"role": "user"}, "must be a list"),
        ([], "at least one"),
        (["Hi"], r"messages\[0\] must be an object"),
        ([{"role": ["robot"]}], "role must be"),
        ([{"role": "user", "content": 5}], "content must be"),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], r"content\[0\]"),
        ([{"role": "user", "content": [{"image_url": "file:///a.png"}]}], "https: or data:"),
        ([{"role": "assistant", "tool_calls": "f"}], "must be a list"),
        ([{"role": "assistant", "tool_calls": [{"function": {}}]}], "name must be"),
    ],
)
def test_a_malformed_history_names_its_fault(messages, cause):
    with pytest.raises(UsageError, match=cause):
        read_messages(messages)


@pytest.mark.parametrize(
    "tools", [[len], [{"function": {"name": "a b"}}], [{"function": {"name": "a"}}] * 2, "f"]
)
def test_malformed_declarations_are_refused(tools):
    with pytest.raises(UsageError, match="tools"):
        read_declarations(tools)
