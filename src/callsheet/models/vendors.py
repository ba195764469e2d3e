"""The vendor table: where each vendor is, which protocol it speaks, and how it departs from it."""

import re
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Choice = Literal["none", "required", "named"]


class Vendor(Struct, frozen=True):
    """One row. The defaults describe a server that follows its protocol."""

    name: str
    protocol: str = "openai-chat"
    base_url: str = ""  # empty where every user has an address of their own
    key_variables: tuple[str, ...] = ()  # the first one that is set wins
    url_variable: str = ""
    needs_key: bool = True
    key_header: str = ""  # a header that takes the bare key, in place of bearer auth
    cloud: Literal["", "bedrock", "vertex", "azure"] = ""  # whose hosts and logins it has
    reports_cost: bool = False  # gives its own figure in dollars with every reply
    other_rows: tuple[tuple[str, str], ...] = ()  # a pattern of models, and the row that has them

    choices: tuple[Choice, ...] = ("none", "required", "named")  # the tool_choice that it obeys
    prose_first: bool = False  # lets a model that must call write prose first, as long as it likes
    schema_output: Literal["with tools", "alone", "never"] = "alone"
    json_mode: bool = True
    answer_tool: bool = True  # may be given a tool to answer with, where a schema can't be sent
    strict: bool = True  # takes `strict` on a tool
    dialect: Literal["", "inline", "kimi"] = ""  # "inline" can't follow a $ref, and nor can Kimi
    streams_only: bool = False
    takes_pdf: bool = True
    binds_thinking: bool = False  # refuses its thinking back once anything before it has changed

    # Chat Completions only.
    reasoning: Literal["effort", "nested", "switch", "qwen", "template"] = "effort"
    max_tokens_field: str = "max_tokens"
    stream_usage: bool = True  # takes stream_options
    asks_parallel: bool = False  # makes one call a reply unless it is sent parallel_tool_calls
    tool_stream: str = ""  # the models that are silent during a call unless sent tool_stream
    needs_reasoning: bool = False  # wants reasoning_content on each turn, even if there was none
    refuses_reasoning_content: bool = False
    needs_signature: bool = False  # wants a thought signature on calls, even on another model's
    nine_character_ids: bool = False
    user_after_tool: bool = True  # takes a user message straight after a result


def _hosted(name: str, base_url: str, key: str, **quirks: object) -> Vendor:
    row = Vendor(name, "openai-chat", base_url, (f"{key}_API_KEY",), f"{key}_BASE_URL")
    return replace(row, **quirks)


_OPENAI = _hosted(
    "openai",
    "https://api.openai.com/v1",
    "OPENAI",
    protocol="openai-responses",
    schema_output="with tools",
)
_ANTHROPIC = _hosted(
    "anthropic",
    "https://api.anthropic.com/v1",
    "ANTHROPIC",
    protocol="anthropic",
    schema_output="with tools",
    json_mode=False,
    answer_tool=False,  # Taking that call out of the turn would void its thinking.
    binds_thinking=True,
)
_GEMINI = Vendor(
    "gemini",
    "gemini",
    "https://generativelanguage.googleapis.com/v1beta",
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "GEMINI_BASE_URL",
)
# DeepSeek, Qwen and Kimi refuse a forced call while they think, which many of their models do
# unasked. GLM takes only "auto".
_QWEN = _hosted(
    "qwen",
    "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
    "DASHSCOPE",
    choices=("none",),
    schema_output="never",
    strict=False,
    dialect="inline",
    asks_parallel=True,
    reasoning="qwen",
    takes_pdf=False,
)
_KIMI = _hosted(
    "kimi",
    "https://api.moonshot.ai/v1",
    "MOONSHOT",
    choices=("none",),
    schema_output="never",
    dialect="kimi",
    takes_pdf=False,
    reasoning="switch",
    needs_reasoning=True,
)
_GLM = _hosted(
    "glm",
    "https://api.z.ai/api/paas/v4",
    "ZAI",
    choices=(),
    schema_output="never",
    strict=False,
    dialect="inline",
    tool_stream=r"glm-(4\.[67]|5(\.\d+)?)",
    takes_pdf=False,
    reasoning="switch",
)
_OLLAMA = _hosted(
    "ollama",
    "http://localhost:11434/v1",
    "OLLAMA",
    takes_pdf=False,
    needs_key=False,
    choices=(),
    strict=False,
    dialect="inline",
)
_BEDROCK = {
    "cloud": "bedrock",
    "base_url": "",
    "key_variables": ("AWS_BEARER_TOKEN_BEDROCK",),
    "url_variable": "AWS_BEDROCK_BASE_URL",
}
_BEDROCK_CHAT = replace(
    Vendor("bedrock-chat", max_tokens_field="max_completion_tokens"), **_BEDROCK
)
_VERTEX = {
    "cloud": "vertex",
    "base_url": "",
    "key_variables": (),
    "url_variable": "GOOGLE_VERTEX_BASE_URL",
}

_ROWS = (
    _OPENAI,
    _ANTHROPIC,
    _GEMINI,
    _hosted(
        "deepseek",
        "https://api.deepseek.com",
        "DEEPSEEK",
        takes_pdf=False,
        choices=("none",),
        schema_output="never",
        strict=False,  # Only its /beta address enforces that.
        reasoning="switch",
        needs_reasoning=True,
    ),
    _QWEN,
    replace(_QWEN, name="qwen-cn", base_url="https://dashscope.aliyuncs.com/compatible-mode/v1"),
    _KIMI,
    replace(_KIMI, name="kimi-cn", base_url="https://api.moonshot.cn/v1"),
    _GLM,
    replace(
        _GLM,
        name="glm-cn",
        base_url="https://open.bigmodel.cn/api/paas/v4",
        key_variables=("ZHIPUAI_API_KEY", "ZAI_API_KEY"),
        url_variable="ZHIPUAI_BASE_URL",
    ),
    _hosted(
        "mistral",
        "https://api.mistral.ai/v1",
        "MISTRAL",
        stream_usage=False,
        nine_character_ids=True,
        user_after_tool=False,
        refuses_reasoning_content=True,
    ),
    _hosted(
        "groq",
        "https://api.groq.com/openai/v1",
        "GROQ",
        takes_pdf=False,
        refuses_reasoning_content=True,
    ),
    _hosted(
        "openrouter",
        "https://openrouter.ai/api/v1",
        "OPENROUTER",
        reasoning="nested",
        reports_cost=True,
    ),
    _hosted("xai", "https://api.x.ai/v1", "XAI", reports_cost=True),
    # Responses, because OpenAI's newer models refuse tools with reasoning on Chat Completions.
    _hosted(
        "azure",
        "",
        "AZURE_OPENAI",
        protocol="openai-responses",
        cloud="azure",
        key_header="api-key",
        schema_output="with tools",
    ),
    _hosted(
        "azure-chat",
        "",
        "AZURE_OPENAI",
        cloud="azure",
        key_header="api-key",
        schema_output="with tools",
        max_tokens_field="max_completion_tokens",
    ),
    replace(
        _ANTHROPIC,
        name="azure-claude",
        cloud="azure",
        base_url="",
        key_variables=("ANTHROPIC_FOUNDRY_API_KEY",),
        url_variable="ANTHROPIC_FOUNDRY_BASE_URL",
    ),
    replace(
        _BEDROCK_CHAT,
        name="bedrock",
        other_rows=((r"claude", "bedrock-claude"), (r"openai\.gpt-\d", "bedrock-responses")),
    ),
    _BEDROCK_CHAT,
    replace(_ANTHROPIC, name="bedrock-claude", **_BEDROCK),
    replace(_OPENAI, name="bedrock-responses", **_BEDROCK),
    replace(_GEMINI, name="vertex", other_rows=((r"claude", "vertex-claude"),), **_VERTEX),
    replace(_ANTHROPIC, name="vertex-claude", **_VERTEX),
    replace(
        _GEMINI,
        name="gemini-chat",
        protocol="openai-chat",
        base_url=f"{_GEMINI.base_url}/openai",
        url_variable="",
        strict=False,
        needs_signature=True,
    ),
    _OLLAMA,
    replace(
        _OLLAMA,
        name="ollama-cloud",
        base_url="https://ollama.com/v1",
        url_variable="",
        needs_key=True,
        schema_output="never",
    ),
    _hosted(
        "vllm",
        "http://localhost:8000/v1",
        "VLLM",
        takes_pdf=False,
        needs_key=False,
        reasoning="template",
    ),
    # llama.cpp reads a named choice as "auto", and under "none" lets calls out as text.
    _hosted(
        "llamacpp",
        "http://localhost:8080/v1",
        "LLAMACPP",
        takes_pdf=False,
        needs_key=False,
        choices=("required",),
        prose_first=True,
        reasoning="template",
    ),
    _hosted(
        "lmstudio",
        "http://localhost:1234/v1",
        "LMSTUDIO",
        takes_pdf=False,
        needs_key=False,
        choices=("none", "required"),
        json_mode=False,
    ),
    replace(
        _OPENAI, name="openai-chat", protocol="openai-chat", needs_key=False, schema_output="alone"
    ),
    replace(_OPENAI, name="openai-responses", needs_key=False, schema_output="alone"),
    Vendor("local", takes_pdf=False, needs_key=False, choices=("required",), reasoning="template"),
)
VENDORS = {row.name: row for row in _ROWS}


@lru_cache(maxsize=256)
def vendor_of(name: str) -> Vendor | None:
    """The row for `vendor:model`. On a cloud, the model's name decides the protocol."""
    prefix, _, model = name.partition(":")
    vendor = VENDORS.get(prefix)
    for pattern, other in vendor.other_rows if vendor else ():
        if re.search(pattern, model):
            return VENDORS[other]
    return vendor


# The names that OpenTelemetry's GenAI conventions give to providers, where they differ from ours.
# A provider's regions and protocols share one name.
PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "azure-chat": "azure.ai.openai",
    "azure-claude": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "bedrock-chat": "aws.bedrock",
    "bedrock-claude": "aws.bedrock",
    "bedrock-responses": "aws.bedrock",
    "gemini": "gcp.gemini",
    "gemini-chat": "gcp.gemini",
    "glm-cn": "glm",
    "kimi": "moonshot_ai",
    "kimi-cn": "moonshot_ai",
    "mistral": "mistral_ai",
    "ollama-cloud": "ollama",
    "openai-chat": "openai",
    "openai-responses": "openai",
    "qwen-cn": "qwen",
    "vertex": "gcp.vertex_ai",
    "vertex-claude": "gcp.vertex_ai",
    "xai": "x_ai",
}
