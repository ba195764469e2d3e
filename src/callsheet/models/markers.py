"""The signs that a reply's text may hold more than prose: all that a plain reply pays for."""

import re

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
    *("<function=", "<function_calls>", "</function_calls>"),
    *("<｜tool▁", "<｜DSML｜", "</｜DSML｜", "<|tool_", "<|python_", "<|open|>", "<|close|>"),
    *("<|start|>", "<|channel|>", "<|end|>", "<|return|>"),
)
MARKER = re.compile("|".join(map(re.escape, MARKERS)))

# How a reply begins that may be a call with no tags, and what may yet grow into that beginning.
BARE = re.compile(
    r"""\s*+(?:```\w{0,16}+\s{0,16}+)?
    (?: \[\s{0,16}+[\w.-]{1,80}+\(
      | (?:\[\s{0,16}+)?\{\s{0,16}+["'](?:name|type|id|function|arguments|parameters)["'] )""",
    re.VERBOSE,
)
BARE_PREFIX = re.compile(
    r"""``? | (?:```\w{0,16}+\s{0,16}+)?
    (?: \[\s{0,16}+[\w.-]{0,80}+ | (?:\[\s{0,16}+)?\{\s{0,16}+(?:["']\w{0,10})? )?""",
    re.VERBOSE,
)
