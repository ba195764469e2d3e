import json
from typing import get_args

import pytest
from openai.types.responses import ResponseError

from callsheet.models.faults import NoToolSupport, fault
from callsheet.models.protocols.chat import PROTOCOL


@pytest.mark.parametrize(
    ("status", "error", "kind", "retryable"),
    [
        (500, "Oops", "provider", True),
        (529, "Overloaded", "provider", True),
        (408, "", "provider", True),
        (404, "No such model", "provider", False),
        (429, "Too many tokens per minute for this API key", "provider", True),
        (429, {"message": "Pay up", "code": "insufficient_quota"}, "provider", False),
        (429, {"message": "余额不足或无可用资源包", "code": "1113"}, "provider", False),
        (
            429,
            {"message": "See error-code#token-limit", "code": "insufficient_quota"},
            "provider",
            True,
        ),
        (400, "System detected potentially unsafe or sensitive content in input", "refused", False),
        (500, "no user query found in messages", "context", False),
        (402, "Insufficient Balance", "provider", False),
        (401, "No", "auth", False),
        (400, "API key not valid. Please pass a valid API key.", "auth", False),
        (400, "Incorrect API key provided", "auth", False),
        (400, "This model's maximum context length is 8192 tokens", "context", False),
        (400, "prompt is too long: 9 tokens > 8 maximum", "context", False),
        (400, "Range of input length should be [1, 30720]", "context", False),
        (500, "the request exceeds the available context size", "context", False),
        (400, "Content Exists Risk", "refused", False),
        (200, {"message": "Upstream is down", "code": 502}, "provider", True),
        (200, {"message": "Bad", "code": 400}, "provider", False),
        (200, {"message": "Bad", "type": "invalid_request_error"}, "provider", False),
        (200, "Something", "provider", True),
        (498, "Flex tier capacity exceeded", "provider", True),
        (400, "Invalid request: Input token length too long", "context", False),
        (400, {"code": "1261", "message": "No"}, "context", False),
        (429, {"code": "1302", "message": "High concurrency"}, "provider", True),
        (429, {"code": "1310", "message": "Weekly limit exhausted"}, "provider", False),
        (429, {"code": "PostpaidBillOverdue", "message": "No"}, "provider", False),
        (403, {"code": "AllocationQuota.FreeTierOnly", "message": "No"}, "provider", False),
        (429, "Your team has reached its monthly spending limit", "provider", False),
        (400, {"code": "json_validate_failed", "message": "Failed"}, "output", True),
        (400, {"code": "invalid_prompt", "message": "Validation failed"}, "provider", False),
        (404, "No endpoints found matching your data policy", "provider", False),
        (200, {"code": "rate_limit_exceeded", "message": "Too many tokens"}, "provider", True),
        (200, {"code": "credit_balance_exhausted", "message": "No"}, "provider", False),
    ],
)
def test_classes(status, error, kind, retryable):
    found = PROTOCOL.error(status, json.dumps({"error": error}).encode())
    assert (found.kind, found.retryable) == (kind, retryable)


@pytest.mark.parametrize(
    ("status", "message", "no_tools"),
    [
        (400, "library/gemma:2b does not support tools", True),
        (500, "tools param requires --jinja flag", True),
        (400, '"auto" tool choice requires --enable-auto-tool-choice to be set', True),
        (404, "No endpoints found that support tool use.", True),
        (400, "deepseek-reasoner does not support Function Calling", True),
        (400, "`tool calling` is not supported with this model", True),
        (400, "Unsupported parameter: 'tools'", True),
        (400, "Thinking mode does not support this tool_choice", False),
        (400, "This model does not support tool_choice", False),
        (400, "Function tools with reasoning_effort are not supported for this model", False),
        (400, "Function calling is not supported with a JSON response type", False),
        (400, "Parallel tool calls are not supported", False),
    ],
)
def test_a_lack_of_tools_is_recognised(status, message, no_tools):
    assert isinstance(fault(status, message), NoToolSupport) == no_tools


@pytest.mark.parametrize("code", get_args(ResponseError.model_fields["code"].annotation))
def test_each_code_of_a_failed_response(code):
    found = fault(None, "It failed.", code=code)
    passing = ("server_error", "rate_limit_exceeded", "vector_store_timeout")
    assert (found.kind == "refused", found.retryable) == ("policy" in code, code in passing)


def test_a_providers_words_become_one_short_plain_line():
    error = PROTOCOL.error(502, b"<h1>Bad\r\n\x1b[2JGateway</h1>" + b"x" * 50_000)
    assert str(error).startswith("The provider answered 502: Bad [2JGateway x")
    assert len(str(error)) < 2100
