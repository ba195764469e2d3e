"""Cheap tests of whether a reply's text may hold markup. Only then is the parser imported."""

import re
from collections.abc import Collection

# The tag that opens reasoning, and the one that closes it.
REASONING = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "[THINK]": "[/THINK]",
    "<|channel|>analysis<|message|>": "<|end|>",
}

# How every tag begins that can stand outside a call's arguments.
MARKERS = (
    *("<think>", "</think>", "<thinking>", "[THINK]", "[/THINK]", "[TOOL_CALLS]"),
    *("<tool_call", "</tool_call", "<tool_response>", "<invoke name=", "<minimax:tool_call>"),
    *("<seed:tool_call>", "</seed:tool_call>", "<|DSML|", "</|DSML|", "<｜｜DSML", "</｜｜DSML"),
    *("<function=", "<function_calls>", "</function_calls>"),
    *("<｜tool▁", "<｜DSML｜", "</｜DSML｜", "<|tool_", "<|python_", "<|open|>", "<|close|>"),
    *("<|start|>", "<|channel|>", "<|end|>", "<|return|>"),
)
MARKER = re.compile("|".join(map(re.escape, MARKERS)))

# How gpt-oss begins if the prompt held the start of its header, or the server strips its tokens.
HEADLESS = ("to=functions.", "commentary to=")

# What models put round a whole reply of calls, in place of their own tags.
OPENING = r"(?:```\w{0,16}+|<(?i:tools?|function_call|toolcall|tool_use)>)\s{0,16}+"
# How a reply begins that may be a call with no tags, and what may yet grow into that beginning.
BARE = re.compile(
    rf"\s*+(?:{OPENING}(?:{MARKER.pattern})|(?:{OPENING})?"
    r"(?:\[\s{0,16}+[\w.-]{1,80}+\("
    r"""|(?:\[\s{0,16}+)?\{\s{0,16}+["'](?:name|type|id|function|arguments|parameters)["']))"""
)
BARE_PREFIX = re.compile(
    rf"``?|(?:{OPENING})?"
    r"(?:<[^\s>]{0,16}+|\[\s{0,16}+[\w.-]{0,80}+"
    r"""|(?:\[\s{0,16}+)?\{\s{0,16}+(?:["']\w{0,10})?)?"""
)
# What is left of Mistral's, Kimi's, DeepSeek's and Olmo's calls without their special tokens.
NAMED = re.compile(
    r"\s*+(?:functions\.)?(?P<name>[A-Za-z_][\w-]{0,63}+)(?::\d{1,4}+)?(?:\[ARGS\])?"
    r"(?=\{|\([^)])"  # With empty brackets, it is only how a function is named.
)
_NAMED_PREFIX = re.compile(r"(?:functions\.)?([\w-]*+)(?::\d{0,4}+|\[[ARGS\]]{0,5}+|\()?")


def opens_call(text: str, tools: Collection[str]) -> bool:
    """Whether a reply that begins so may be a call, though no marker opens it."""
    if text.lstrip().startswith((*HEADLESS, "analysis")):
        return True
    named = NAMED.match(text)
    return bool(tools) and bool(BARE.match(text) or (named and named["name"] in tools))


def may_open_call(text: str, tools: Collection[str]) -> bool:
    """Whether more text could make `opens_call` true."""
    if not tools:
        return False
    if BARE_PREFIX.fullmatch(text) or "functions.".startswith(text):
        return True
    begun = _NAMED_PREFIX.fullmatch(text)
    return begun is not None and any(name.startswith(begun[1]) for name in tools)
