"""A malformed or oversized request is an HTTP error, before any event and with no run."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.provider import says

TEXT = {"type": "text", "text": "Hi."}
RUN = "0" * 25
GOOD = {
    "/api/ai-sdk": {
        "id": "c",
        "messages": [
            {"id": "1", "role": "user", "parts": [TEXT]},
            {
                "id": f"msg_{RUN}_0",
                "role": "assistant",
                "parts": [
                    {"type": "tool-a", "toolCallId": "x", "state": "output-available", "output": 1},
                    {"type": "tool-b", "toolCallId": "y", "approval": {"id": f"call_{RUN}_a"}},
                ],
            },
            {"role": "user", "parts": [{"type": "file", "url": "data:text/plain;base64,YQ=="}]},
        ],
        "tools": {"a": {"description": "A.", "parameters": {"type": "object"}}},
    },
    "/api/ag-ui": {
        "threadId": "t",
        "runId": "r",
        "messages": [
            {"id": "1", "role": "user", "content": [TEXT]},
            {
                "role": "assistant",
                "toolCalls": [{"id": "x", "function": {"name": "a", "arguments": ""}}],
            },
            {"role": "tool", "toolCallId": "x", "content": "1"},
        ],
        "resume": [{"interruptId": f"call_{RUN}_a", "status": "resolved", "payload": {}}],
        "forwardedProps": {"user": "li"},
    },
    "/v1/responses": {
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Hi."}]},
            {"type": "item_reference", "id": f"msg_{RUN}_0_1"},
            {"type": "function_call", "call_id": "x", "name": "a", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "x", "output": "1"},
        ],
        "tools": [{"type": "function", "name": "a", "parameters": {"type": "object"}}],
        "text": {"format": {"type": "text"}},
    },
}
FETCHED = {"type": "file", "url": "https://example.com/a.pdf", "mediaType": "application/pdf"}


@pytest.mark.parametrize("path", GOOD)
@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"{", 400),
        (b"[]", 400),
        (b"{}", 400),
        (b"[" * 100 + b"]" * 100, 400),
        (b" " * 300_000, 413),
    ],
    ids=["cut", "list", "empty", "deep", "large"],
)
def test_a_bad_body(ann, path, content, status):
    response = ann.post(path, content=content)
    error = response.json()["error"]
    assert (response.status_code, bool(error["message"]), ann.runs()) == (status, True, [])
    assert ({"code", "param"} <= error.keys()) == path.startswith("/v1")


@pytest.mark.parametrize(
    ("path", "change", "words"),
    [
        ("/api/ai-sdk", {"messages": []}, "no message"),
        ("/api/ai-sdk", {"messages": [{"role": "user", "parts": [FETCHED]}]}, "No id or URL"),
        ("/api/ai-sdk", {"tools": [{"name": "a b"}]}, "must be a name"),
        ("/api/ag-ui", {"threadId": ""}, "threadId"),
        ("/api/ag-ui", {"messages": []}, "no message"),
        ("/v1/responses", {"tools": [{"type": "web_search"}]}, "must be function"),
        ("/v1/responses", {"input": [{"type": "computer_call"}]}, "input[0]"),
        ("/v1/responses", {"previous_response_id": "a", "conversation": "b"}, "not both"),
        ("/v1/responses", {"text": {"format": {"type": "yaml"}}}, "text.format"),
    ],
)
def test_the_error_names_the_cause(ann, path, change, words):
    response = ann.post(path, json=GOOD[path] | change)
    assert (response.status_code, words in response.text, ann.runs()) == (400, True, [])


def with_one_change(value, data):
    if not (value and isinstance(value, dict | list) and data.draw(st.integers(0, 5))):
        return data.draw(st.sampled_from([None, "", "\0é", 1.5, True, [], [[]], {}, {"a": None}]))
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    changed = value.copy()
    changed[key] = with_one_change(value[key], data)
    return changed


@pytest.mark.parametrize("path", GOOD)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_no_odd_value_is_the_servers_fault(server, ann, path, data):
    server.provider.replies[:] = [says("Hello.")]
    response = ann.post(path, json=with_one_change(GOOD[path], data))
    assert response.status_code in (200, 400), response.text
    assert "The server failed" not in response.text
