import json

import jsonschema_rs
import pytest

from callsheet.messages import Prompt, Request
from tests.provider import calls, fails, says

SCORE = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}
TOOLS = [{"type": "function", "function": {"name": "f"}}]
ANSWER = '{"score": 7}'


def way(request):
    tools = [tool["function"]["name"] for tool in request.get("tools", ())]
    return request.get("response_format", {}).get("type"), tools


@pytest.mark.parametrize(
    ("vendor", "output", "tools", "choice", "expected"),
    [
        ("vllm", SCORE, None, "auto", ("json_schema", [])),
        ("vllm", SCORE, TOOLS, "auto", (None, ["f", "final_answer"])),
        ("vllm", SCORE, TOOLS, "required", (None, ["f"])),
        ("groq", SCORE, TOOLS, "none", ("json_schema", [])),
        ("azure-chat", SCORE, TOOLS, "auto", ("json_schema", ["f"])),
        ("deepseek", SCORE, None, "auto", ("json_object", [])),
        ("deepseek", {}, None, "auto", ("json_object", [])),
        ("deepseek", {}, TOOLS, "auto", (None, ["f"])),
        ("lmstudio", {}, None, "auto", (None, [])),
    ],
)
async def test_each_vendor_is_asked_in_its_way(provider, vendor, output, tools, choice, expected):
    provider.script(says(ANSWER))
    model = provider.model(f"{vendor}:m")
    assert (await model.ask("Hi", tools=tools, output=output, tool_choice=choice)).text == ANSWER
    (request,) = provider.requests
    assert way(request) == expected
    assert ("score" in json.dumps(request)) == bool(output)
    assert expected[0] != "json_object" or "JSON" in request["messages"][0]["content"]


async def test_the_answer_tool_is_invisible(provider):
    answer = ("final_answer", ANSWER)
    provider.script(calls(answer, ("f", {})), calls(answer), calls(answer, finish="length"))
    model = provider.model()
    early, final, cut = [await model.ask("Hi", tools=TOOLS, output=SCORE) for _ in range(3)]
    assert (early.text, [call.wire_name for call in early.calls]) == ("", ["f"])
    assert (final.text, final.calls, cut.finish) == (ANSWER, [], "cut")


async def test_answers_that_disagree_are_not_chosen_between(provider):
    provider.script(calls(("final_answer", ANSWER), ("final_answer", {"score": 1})))
    assert (await provider.model().ask("Hi", tools=TOOLS, output=SCORE)).correction


async def test_one_answer_spelt_twice_is_one_answer(provider):
    provider.script(calls(("final_answer", ANSWER), ("final_answer", ANSWER.replace(" ", ""))))
    reply = await provider.model().ask("Hi", tools=TOOLS, output=SCORE)
    assert (reply.text, reply.correction) == (ANSWER, None)


async def test_a_users_tool_may_be_named_final_answer(provider):
    provider.script(calls(("final_answer", {})))
    tools = [{"function": {"name": "final_answer"}}]
    assert (await provider.model().ask("Hi", tools=tools, output=SCORE)).calls


async def test_prose_after_the_tools_is_asked_for_again_under_the_schema(provider):
    provider.script(says("I give it a seven."), says(ANSWER))
    reply = await provider.model().ask("Hi", tools=TOOLS, output=SCORE)
    assert (reply.text, reply.usage.total_tokens) == (ANSWER, 15)
    assert [spent.usage.total_tokens for spent in reply.wasted] == [15]
    assert way(provider.requests[1]) == ("json_schema", [])


@pytest.mark.parametrize(
    ("said", "text"),
    [
        ('{"value": [1.10, []]}', "[1.10,[]]"),
        ("{'value': [1,],}", "[1]"),
        (json.dumps('{"value": [1]}'), "[1]"),
        ('```json\n{"value": []}\n```', "[]"),
        ("[2]", "[2]"),
        ('{"value": [], "value": [1]}', '{"value": [], "value": [1]}'),
    ],
)
async def test_other_roots_are_wrapped_and_unwrapped(provider, said, text):
    nested = {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/N"}, {"$ref": "#"}]}}
    nested["$defs"] = {"N": {"type": "number"}}
    provider.script(says(said))
    events = []
    request = Request([Prompt("Hi")], output=nested)
    assert (await provider.model("vllm:m").complete(request, events.append)).text == text
    assert {event.type for event in events} == {"sketch"}
    sent = provider.requests[0]["response_format"]["json_schema"]["schema"]
    assert jsonschema_rs.is_valid(sent, {"value": [1, [2]]})
    assert not jsonschema_rs.is_valid(sent, {"value": [{"value": []}]})


async def test_a_refused_format_steps_down(provider):
    refusal = fails(400, "This response_format type is unavailable now")
    provider.script(refusal, refusal, says(ANSWER), says(ANSWER))
    model = provider.model()
    for _ in range(2):
        await model.ask("Hi", output=SCORE)
    assert [way(r)[0] for r in provider.requests] == ["json_schema", "json_object", None, None]
