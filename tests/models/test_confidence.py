"""A call's confidence is the product over its own tokens."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callsheet.messages import ToolCall
from callsheet.models.confidence import doubt

PAY = '{"to": "Ann"}'


def tagged(name="pay", key="to", value="Ann", opener="<tool_call>", closer='"}}'):
    arguments = f'{{"|{key}|": "|{value}|{closer}'
    return f'{opener}|\n{{"name": "|{name}|", "arguments": {arguments}|\n</tool_call>'


def weigh(script, *raws, minimum=1):
    """`script` is tokens between bars. Each ~ in a token halves its probability."""
    tokens = [
        {"token": token.replace("~", ""), "logprob": token.count("~") * math.log(0.5)}
        for token in script.split("|")
    ]
    calls = [ToolCall("", "pay", raw) for raw in raws]
    doubt(calls, tokens, minimum)
    return [call.confidence and round(call.confidence, 3) for call in calls]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (tagged(), None),
        (tagged(opener="<tool_call>~"), 0.5),
        (tagged(name="pay~"), 0.5),
        (tagged(value="A~|nn~"), 0.25),
        (tagged(closer='"}}~'), 0.5),
        (tagged(key="to~"), None),
        ("I~| will~| pay~| her.~|" + tagged(value="Ann~") + "|Done~", 0.5),
        (f"<think>|pay~|{PAY}~|</think>|" + tagged(value="Ann~"), 0.5),
        (f"Thought:| use~| pay|\n|Action~|: pay\nAction Input: |{PAY}|\nObservation: ok~", 0.5),
        (f"Thought:| I~| need~| to~| use| pay~| now.~|\n|Action: pay\nAction Input: |{PAY}", 0.125),
        (f"Thought:| 我需要~|使用~| pay~|工具。|\n|Action: pay\nAction Input: |{PAY}", 0.25),
        (
            f"Thought:| So~| I need~| repay~| or| pay~|, pay~|\n|Action: pay|\nAction Input: {PAY}",
            0.5,
        ),
        (f"<think>|pay~|</think>|Action~|: pay\nAction Input: |{PAY}", 0.5),
        ("Thought:| I need~| pay~|\n|" + tagged(value="Ann~"), 0.5),  # a native call
        ("Sure~|<tool_call>|<function=pay>|<parameter=|to~|>|Ann~|</function>", 0.5),
        ('Sure~| {"|to|": "|Ann~|"}}', 0.5),  # a stream that left out the name
        ("nothing~| like it~", 0.25),
    ],
)
def test_only_the_choices_that_make_the_call_count(script, expected):
    assert weigh(script, PAY) == [expected]


@pytest.mark.parametrize("second", ["Bob", "张三"], ids=["as written", "with bytes left out"])
def test_each_call_answers_for_itself(second):
    script = "|\n~|".join([tagged(), tagged(value="Bob~"), tagged()])
    assert weigh(script, PAY, f'{{"to": "{second}"}}', PAY) == [None, 0.5, None]


@pytest.mark.parametrize(
    ("written", "rival", "is_layout"),
    [
        (' {"', ' "{', True),
        (' {"', ' "{\\"', True),
        ('":', '":"', True),
        ("}\n", "}", True),
        (' {"', " {}", False),
        ('",', '"}', False),
        (",", '",', False),
        (" [", ' "[', False),
        ("Ann", " Ann", False),
        ("}", None, False),
    ],
)
def test_a_rival_that_differs_only_in_layout_is_no_doubt(written, rival, is_layout):
    listed = [{"token": text, "logprob": math.log(0.4)} for text in (written, rival)]
    call = ToolCall("", "pay", written)
    doubt([call], [listed[0] | {"top_logprobs": listed}], 1)
    assert call.confidence == pytest.approx(0.8 if is_layout else 0.4)


def test_a_call_at_or_over_the_minimum_is_not_marked():
    assert weigh(tagged(value="Ann~"), PAY, minimum=0.49) == [None]
    assert weigh(tagged(value="Ann~"), PAY, minimum=0.51) == [0.5]


@given(
    st.lists(st.sampled_from(["", "~", "pay~", PAY, "</think>", "</tool_call>", '"a":', "<"])),
    st.lists(st.sampled_from(["", "{}", PAY]), max_size=3),
)
def test_any_tokens_give_a_probability(tokens, raws):
    assert all(0 <= (each or 0) < 1 for each in weigh("|".join(tokens), *raws))
