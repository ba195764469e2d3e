"""The next best way to ask, after a server has refused a part of a request.

A refused feature, such as `stream_options`, says something about the server, so it is dropped for
every later request. A refused schema says something about that schema only, so other schemas are
still sent in the best way. Each step removes something and none adds, so the steps come to an end.
"""

import re

from msgspec import Struct
from msgspec.structs import replace

from callsheet.errors import ModelError
from callsheet.messages import Declarations, Request
from callsheet.models.vendors import Vendor

_ABOUT_CHOICE = r"tool[_ ]?choice|forced tool"
_ABOUT_OUTPUT = r"response_?format|output_config|text\.format|json_?object|json mode"
_ABOUT_REASONING = (
    r"thinking[\W_]*(type|adaptive|enabled|disabled|between|level|budget|config)|effort"
    r"|(adaptive|enable|disable|support)[ _]thinking|budget_tokens|reasoning is mandatory"
    r"|(parameter|argument|field|property|name)s?\W+(supplied\W+)?(reasoning|thinking)\b"
    r"|\b(reasoning|thinking)\W+(is |mode )?(not supported|unsupported|cannot be|can't be)"
    r"|budget (of )?\d+ is invalid|unsupported value: .(none|minimal)\b"
)
_ABOUT_TOOLS = r"\bfunction\b|\btools?\b"
_ABOUT_SCHEMAS = rf"{_ABOUT_OUTPUT}|schema|structured output|too complex|grammar|\bstrict\b|regex"


class Loosening(Struct, frozen=True):
    """What was given up so that a server would take one set of tools and one answer type.

    Arguments and answers are checked against their true schemas all the same.
    """

    strict_tools: bool = False
    schema_output: bool = False
    json_output: bool = False  # JSON mode and the answer tool, which leaves asking in words

    def of_vendor(self, vendor: Vendor) -> Vendor:
        if self.schema_output:
            vendor = replace(vendor, schema_output="never")
        return replace(vendor, json_mode=False, answer_tool=False) if self.json_output else vendor

    def of_request(self, request: Request) -> Request:
        if not self.strict_tools:
            return request
        tools = request.tools
        if "not strict" not in tools.memo:
            loose = (replace(tool, strict=False) for tool in tools.tools)
            tools.memo["not strict"] = Declarations.of(loose)
        return replace(request, tools=tools.memo["not strict"])


AS_GIVEN = Loosening()


def looser(so_far: Loosening, vendor: Vendor, request: Request, error: ModelError) -> Loosening:
    """One more step, if the error is about a schema and there is a step left to take."""
    words = _complaint(error)
    if not re.search(_ABOUT_SCHEMAS, words):
        return so_far
    vendor, request = so_far.of_vendor(vendor), so_far.of_request(request)
    strict = any(tool.strict for tool in request.tools.tools)
    blames_output = re.search(_ABOUT_OUTPUT, words)
    if strict and not blames_output and re.search(_ABOUT_TOOLS, words):
        return replace(so_far, strict_tools=True)
    if request.output and vendor.schema_output != "never":
        return replace(so_far, schema_output=True)
    if strict and not blames_output:
        return replace(so_far, strict_tools=True)
    if request.output is not None and (vendor.json_mode or vendor.answer_tool):
        return replace(so_far, json_output=True)
    return so_far


def without_feature(vendor: Vendor, request: Request, error: ModelError) -> Vendor:
    """The vendor's row without the feature that the error names, if it names one."""
    words = _complaint(error)
    if "schema" in words and "invalid" in words:
        return vendor  # The error may quote the schema, whose properties can have any name.
    if request.tool_choice != "auto" and re.search(_ABOUT_CHOICE, words):
        unforced = request.tool_choice != "none" and "none" in vendor.choices
        return replace(vendor, choices=("none",) if unforced else ())
    if re.search(r"non-streaming call|only support stream", words):  # Some of Qwen's models.
        return replace(vendor, streams_only=True)
    if "parallel_tool_calls" in words or "tool_stream" in words:
        return replace(vendor, asks_parallel=False, tool_stream="")
    if "stream_options" in words:
        return replace(vendor, stream_usage=False)
    if "max_completion_tokens" in words and "unsupported" in words:
        return replace(vendor, max_tokens_field="max_completion_tokens")
    return vendor


def refuses_reasoning(error: ModelError) -> bool:
    """Whether the error is about the setting, and not about thinking that was sent back."""
    words = _complaint(error)
    return bool(re.search(_ABOUT_REASONING, words)) and not re.search(
        r"signature|\bblocks?\b", words
    )


def _complaint(error: ModelError) -> str:
    """The error's words if it finds fault with the request, by its status or inside a stream."""
    refused = error.status in (400, 422) or (error.status is None and not error.retryable)
    return str(error).lower() if refused and error.kind == "provider" else ""
