import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callsheet.errors import ModelError
from callsheet.jsontext import encode
from callsheet.messages import Usage
from callsheet.models.protocols.chat import PROTOCOL


def piece(index=None, id=None, name=None, arguments=None):
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": index, "id": id, "function": function}]}


def streamed(deltas, finish="tool_calls", events=None):
    reader = PROTOCOL.reader((events if events is not None else []).append)
    for delta in deltas:
        reader.feed(json.dumps({"choices": [{"delta": delta}]}).encode())
    reader.feed(json.dumps({"choices": [{"delta": {}, "finish_reason": finish}]}).encode())
    return reader.finish()


def whole(message, finish="stop", usage=None, **choice):
    choices = [{"message": message, "finish_reason": finish, **choice}]
    return PROTOCOL.read(json.dumps({"choices": choices, "usage": usage}).encode())


A, B = '{"a":1}', '{"a":2}'
ONE, TWO, TWICE = [("f", A)], [("f", A), ("g", B)], [("f", A), ("f", B)]
FRAGMENTS = {
    "no index": ([(None, "x", "f", '{"a"'), (None, None, None, ":1}"), (None, "y", "g", B)], TWO),
    "index always 0": ([(0, "x", "f", A), (0, "y", "f", B)], TWICE),
    "index always 0, no ids": ([(0, "", "f", A), (0, "", "g", B)], TWO),
    "no index, no ids": ([(None, "", "f", A), (None, "", "f", B)], TWICE),
    "no index, one id": ([(None, "x", "f", A), (None, "x", "g", B)], TWO),
    "one id, two indexes": ([(0, "x", "f", A), (1, "x", "f", B)], TWICE),
    "interleaved": ([(1, "x", "f", ""), (2, "y", "g", B), (1, None, None, A)], TWO),
    "interleaved by id": ([(0, "x", "f", ""), (0, "y", "g", B), (0, "x", None, A)], TWO),
    "name and id repeated": ([(0, "x", "f", '{"a"'), (0, "x", "f", ":1}")], ONE),
    "blank name and id": ([(0, "x", "f", '{"a"'), (0, "", "", ":1}"), (1, "", "", "")], ONE),
    "a new id each time": ([(0, "x", "f", ""), (0, "y", "f", '{"a"'), (0, "z", "", ":1}")], ONE),
    "a new index each time": (
        [(0, "x", "f", ""), (1, None, None, '{"a"'), (2, "x", "", ":1}")],
        ONE,
    ),
    "a new index, all repeated": ([(0, "x", "f", ""), (1, "x", "f", A)], ONE),
    "name in pieces": ([(0, "x", "get_", ""), (0, None, "time", A)], [("get_time", A)]),
    "name after arguments": ([(0, "x", None, A), (0, None, "f", None)], ONE),
    "placeholder": ([(0, "x", "f", "{}"), (0, "y", "f", A)], [("f", "{}" + A)]),
    "placeholder, new index": ([(0, "x", "f", "{}"), (1, None, None, A)], [("f", "{}" + A)]),
    "one tool, index always 0, no ids": ([(0, "", "f", A), (0, "", "f", B)], TWICE),
    "the name again at the end": ([(None, "", "f", A), (None, "", "f", "")], ONE),
    "a new id after a brace": (
        [(0, "x", "f", '{"a":"}'), (0, "y", "f", '"}')],
        [("f", '{"a":"}"}')],
    ),
    "a growing name": ([(0, "x", "get_", ""), (0, None, "get_time", A)], [("get_time", A)]),
    "growing arguments": ([(0, "x", "f", A[:n]) for n in (1, 4, 7, 7)], ONE),
    "nested, then cut": ([(0, "x", "f", A[:5]), (0, None, None, A)], [("f", A[:5] + A)]),
    "no arguments, twice": ([(0, "x", "f", ""), (1, "y", "f", "")], [("f", ""), ("f", "")]),
}


@pytest.mark.parametrize(("pieces", "calls"), FRAGMENTS.values(), ids=FRAGMENTS)
def test_fragments_find_their_call(pieces, calls):
    reply = streamed([piece(*p) for p in pieces])
    assert [(call.wire_name, call.raw) for call in reply.calls] == calls


@given(st.lists(st.lists(st.text(min_size=1), min_size=1), min_size=1, max_size=4), st.randoms())
def test_interleaved_fragments_add_up(calls, random):
    order = [i for i, parts in enumerate(calls) for _ in parts]
    random.shuffle(order)
    parts = [iter(parts) for parts in calls]
    deltas = [piece(i, f"id{i}", "f") for i in range(len(calls))]
    reply = streamed(deltas + [piece(i, arguments=next(parts[i])) for i in order])
    assert [call.raw for call in reply.calls] == ["".join(parts) for parts in calls]


def test_a_name_sent_again_under_a_new_id_is_no_call_with_defaults():
    first, echo = piece(0, "x", "f", A), piece(0, "y", "f", "")
    assert [call.cut for call in streamed([first, echo]).calls] == [False, True]
    assert [call.cut for call in streamed([first, echo, piece(0, arguments=B)]).calls] == [
        False
    ] * 2


def test_a_large_argument_in_small_fragments():
    reply = streamed([piece(0, "x", "f")] + [piece(0, arguments="0123456789")] * 100_000)
    assert reply.calls[0].raw == "0123456789" * 100_000


def test_an_object_for_arguments_keeps_its_exact_text():
    raw = '{"n": 1.10, "n": 123456789012345678901234567890}'
    call = '{"function": {"name": "f", "arguments": ' + raw + "}}"
    body = '{"choices": [{"message": {"tool_calls": [' + call + "]}}]}"
    assert PROTOCOL.read(body.encode()).calls[0].raw == raw


@pytest.mark.parametrize(
    ("reason", "native", "finish", "cut"),
    [
        ("stop", None, "stop", [False, False]),
        ("a_new_reason", None, "stop", [False, False]),
        ("length", None, "cut", [False, True]),
        ("tool_calls", "MAX_TOKENS", "cut", [False, True]),
        ("content_filter", None, "refused", []),
        ("sensitive", None, "refused", []),
    ],
)
def test_finishes(reason, native, finish, cut):
    calls = [{"function": {"name": "f", "arguments": raw}} for raw in (A, B)]
    reply = whole({"tool_calls": calls}, reason, native_finish_reason=native)
    assert (reply.finish, [call.cut for call in reply.calls]) == (finish, cut)


def test_the_limit_can_cut_any_interleaved_call():
    pieces = [piece(0, "x", "f"), piece(1, "y", "f"), piece(2, "z", "f", A), piece(1, arguments=B)]
    assert [call.cut for call in streamed(pieces, "length").calls] == [True, True, True]


@pytest.mark.parametrize("finish", [None, "", "error", "network_error"])
def test_an_unfinished_stream_is_a_passing_fault(finish):
    with pytest.raises(ModelError) as caught:
        streamed([piece(0, "x", "f", A)], finish)
    assert caught.value.retryable


@pytest.mark.parametrize(
    ("raw", "usage", "cut"), [("", None, True), ("", {"total_tokens": 9}, False), (A, None, False)]
)
def test_an_end_marker_alone_does_not_prove_that_there_are_no_arguments(raw, usage, cut):
    reader = PROTOCOL.reader([].append)
    reader.feed(encode({"choices": [{"delta": piece(0, "x", "f", raw)}], "usage": usage}))
    reader.feed(b"2031-05-17 09:30:00.123456")  # sse-starlette's ping
    reader.feed(b"[DONE]")
    assert reader.finish().calls[0].cut == cut


@pytest.mark.parametrize(
    "beside", [{"usage": {"prompt_tokens": "n/a"}}, {"usage": []}, {"error": {"code": 0}}]
)
def test_an_odd_field_does_not_cost_the_reply(beside):
    assert PROTOCOL.read(encode({"choices": [{"message": {"content": "a"}}]} | beside)).text == "a"


def test_state_in_a_whole_reply_is_kept_as_it_came():
    details = [{"type": "reasoning.text", "text": text} for text in "ab"]
    call = {"function": {"name": "f"}, "thought_signature": "s"}
    reply = whole({"reasoning_details": details, "tool_calls": [call]})
    assert reply.opaque == {"reasoning_details": details}
    assert reply.calls[0].opaque == {"thought_signature": "s"}


def test_a_refusal_is_no_answer():
    reply = streamed([{"refusal": "I can"}, {"refusal": "not."}], "stop")
    assert (reply.finish, reply.text) == ("refused", "I cannot.")


def test_a_character_split_between_chunks_is_joined():
    events = []
    deltas = [{"content": "a\ud83d"}, {"content": "\udce6 \udc00 \\ud83d"}]
    deltas += [piece(0, "x", "f", '{"a":"\ud83d'), piece(0, arguments='\udce6"}')]
    reply = streamed(deltas, events=events)
    assert reply.text == "".join(event.text for event in events) == "a📦 \ufffd \\ud83d"
    assert (reply.calls[0].raw, reply.calls[0].cut) == ('{"a":"📦"}', False)


@pytest.mark.parametrize("parts", [['{"a":"\ud83d', '"}'], ['{"a":"\udce6"}']])
def test_a_call_that_lost_half_a_character_is_not_whole(parts):
    assert streamed([piece(0, "x", "f", part) for part in parts]).calls[0].cut


def test_reasoning_is_kept_under_the_field_that_it_came_in():
    text = {"type": "reasoning.text", "index": 0}
    secret = {"type": "reasoning.encrypted", "index": 0, "data": "x"}
    deltas = [{"reasoning": t, "reasoning_details": [text | {"text": t}]} for t in "ab"]
    deltas.append({"reasoning_details": [text | {"signature": "s"}, secret, secret]})
    details = [text | {"text": "ab", "signature": "s"}, secret, secret]
    assert streamed(deltas).opaque == {"reasoning": "ab", "reasoning_details": details}


def test_usage_includes_reasoning_that_only_the_total_counts():
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 19}
    usage |= {"prompt_cache_hit_tokens": 4, "completion_tokens_details": {"reasoning_tokens": 7}}
    assert whole({"content": "a"}, usage=usage).usage == Usage(10, 9, 4, 7)


@pytest.mark.parametrize("cost", [b'"\xff"', b"9" * 5000], ids=["not UTF-8", "endless"])
def test_a_cost_that_cannot_be_read_spoils_no_reply(cost):
    reader = PROTOCOL.reader(None)
    choice = b'{"message": {"content": "a"}, "finish_reason": "stop"}'
    reply = reader.whole(b'{"choices": [%s], "usage": {"cost": %s}}' % (choice, cost))
    assert (reply.text, reader.cost()) == ("a", None)


FIELDS = "choices delta message content tool_calls function name arguments index id error usage"
FIELDS += " finish_reason reasoning_details text type thinking logprobs code function_call"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(FIELDS.split()), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(st.lists(VALUES | VALUES.map(lambda delta: {"choices": [{"delta": delta}]}), max_size=3))
def test_any_json_gives_a_reply_or_a_model_error(chunks):
    reader = PROTOCOL.reader([].append)
    with suppress(ModelError):
        for chunk in chunks:
            assert isinstance(PROTOCOL.error(500, json.dumps(chunk).encode()), ModelError)
            reader.feed(json.dumps(chunk).encode())
        reader.feed(b"[DONE]")
        assert encode(reader.finish())


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"choices": []}',
        b'{"choices": [{"message": {"content": "\xff"}}]}',
        b'{"choices": [{"message": {"tool_calls": [{"function": {"arguments": {"\xff": 1}}}]}}]}',
        b'{"x":' + b"[" * 100_000,
        b'{"error":' + b"[" * 900 + b"]" * 900 + b"}",
        b'{"object": "error", "message": "Out of memory."}',
    ],
    ids=range(8),
)
def test_an_unreadable_reply_is_a_passing_fault(body):
    with pytest.raises(ModelError) as caught:
        PROTOCOL.read(body)
    assert caught.value.retryable
