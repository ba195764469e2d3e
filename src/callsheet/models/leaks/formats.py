"""The ways in which model families write a call as text, taken from their chat templates.

A format is a row: the head that starts a call, the tags that end it, and between them either
brackets (JSON or Python) or one pair of tags for each argument.
"""

import re
from typing import NamedTuple

from callsheet.messages import Declarations, ToolCall
from callsheet.models.leaks import values
from callsheet.models.leaks.markers import MARKER, NAMED

UNREADABLE = "That tool call could not be read, so it did not run. Send it again, well formed."


class Format(NamedTuple):
    head: re.Pattern[str]  # with the groups `name` and `id`, if the format has them there
    tail: re.Pattern[str]
    argument: re.Pattern[str] | None  # with the groups `key` and, if it says so, `type`
    argument_end: re.Pattern[str]


def _format(head: str, tail: str, argument: str = "", argument_end: str = "") -> Format:
    head = head.replace("NAME", r"(?P<name>[\w.:/-]{1,128}+)")
    opener = re.compile(argument.replace("KEY", r'(?P<key>[^<>"\n]{1,256}+)')) if argument else None
    return Format(re.compile(head), re.compile(tail), opener, re.compile(argument_end))


_JSON = r"\s*+(?:```\w*+\s*+)?(?=[{\[])"
_OBJECT = r"\s*+(?=\{)"
_BRACKETS = r"\s*+(?:```\w*+\s*+)?(?=[{\[]|[\w.-]++\()"
DSML = r"[｜|]{1,2}DSML[｜|]{1,2} ?"  # The bars also come doubled, or in ASCII.
_DSML = f"(?:{DSML})?"
_FUNCTION = r"""(?:<tool_call>\s*+)?<function=["']?NAME["']?>"""
_FUNCTION_END = r"</function>(?:\s*+</tool_call>)?|</tool_call>"
_HARMONY = r"(?:<\|start\|>assistant)?(?:<\|channel\|>commentary)? ?to=NAME"
_FORMATS = (
    # Hermes, Qwen 2.5 and 3, Granite
    _format(r"<(?:tool_calls?|\|tool_call\|)>" + _BRACKETS, r"</tool_calls?>"),
    # Llama 3, then Qwen3-Coder
    _format(_FUNCTION + _JSON, _FUNCTION_END),
    _format(_FUNCTION, _FUNCTION_END, r"<parameter=KEY>(?:\r?\n)?", r"(?:\r?\n)?</parameter>"),
    # GLM
    _format(r"<tool_call>\s*+NAME" + _OBJECT, "</tool_call>"),
    _format(
        r"<tool_call>\s*+NAME(?=\s*+(?:<|\Z))",
        "</tool_call>",
        r"<arg_key>KEY</arg_key>\s*+<arg_value>",
        "</arg_value>",
    ),
    # Llama's built-in tools, Llama 4, Olmo 3
    _format(r"<\|python_(?:tag|start)\|>" + _BRACKETS, r"<\|(?:python_end|eom_id|eot_id)\|>"),
    _format("<function_calls>" + _BRACKETS, "</function_calls>"),
    # Mistral
    _format(r"\[TOOL_CALLS\]" + _JSON, "</s>"),
    _format(r"\[TOOL_CALLS\]\s*+NAME(?:\[CALL_ID\](?P<id>\w++))?(?:\[ARGS\])?" + _OBJECT, "</s>"),
    # DeepSeek V3 and V3.1, then V3.2 and later
    _format(
        "<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?NAME(?:<｜tool▁sep｜>)?" + _JSON,
        "<｜tool▁call▁end｜>",
    ),
    _format(f'<{_DSML}invoke name="NAME">' + _OBJECT, f"</{_DSML}invoke>"),
    _format(
        f'<{_DSML}invoke name="NAME">',
        f"</{_DSML}invoke>",
        f'<{_DSML}parameter name="KEY"(?: string="(?P<type>true|false)")?>',
        f"</{_DSML}parameter>",
    ),
    # Kimi K2, whose id holds the name, then K3
    _format(
        r"<\|tool_call_begin\|>\s*+(?P<id>(?P<name>[\w.-]++)(?::\d++)?)\s*+"
        r"<\|tool_call_argument_begin\|>" + _JSON,
        r"<\|tool_call_end\|>",
    ),
    _format(
        r'<\|open\|>call tool="NAME"(?: index="\d++")?<\|sep\|>',
        r"<\|close\|>call<\|sep\|>",
        r'<\|open\|>argument key="KEY"(?: type="(?P<type>\w++)")?<\|sep\|>',
        r"<\|close\|>argument<\|sep\|>",
    ),
    # gpt-oss
    _format(
        _HARMONY + r"\s*+(?:<\|channel\|>commentary)?\s*+(?:<\|constrain\|>)?\s*+\w*+\s*+"
        r"<\|message\|>" + _JSON,
        r"<\|(?:call|end)\|>",
    ),
)
_SPACE = re.compile(r"\s*+")
_FENCE_END = re.compile(r"(?:\s*+```(?!\w))?")
_NEXT_VALUE = re.compile(r"[\s;,]*+(?=\{|[\w.-]++\(\s*+(?:\)|[\w-]++\s*+=))")
_STRAY = re.compile(r"""\s*+[]},"]""")
_PYTHON_CALL = re.compile(r"([\w.-]+?)(?:\.call)?(\(.*)", re.DOTALL)


class Block(NamedTuple):
    """Calls that stand together. `body` is their text less the outer tags."""

    end: int
    calls: list[ToolCall]
    body: str


def read_block(text: str, start: int, tools: Declarations) -> Block | None:
    """The calls whose markup begins at `start`, if any does."""
    for form in _FORMATS:
        if head := form.head.match(text, start):
            if form.argument:
                return _read_tags(text, head, form, form.argument, tools)
            return _read_brackets(text, head, form)
    return None


def read_values(text: str, start: int) -> tuple[int, list[ToolCall]]:
    """The calls in a row of JSON objects, Python calls or lists of either, and the row's end."""
    calls = []
    while True:
        end, closed = values.extent(text, start)
        value = text[start:end]
        found = [_read_value(item) for item in values.items(value)] if value[0] == "[" else []
        calls += found or [_read_value(value)]
        calls[-1].cut |= not closed
        more = _NEXT_VALUE.match(text, end)
        if not closed or not more:
            return end, calls
        start = more.end()


def read_bare(text: str) -> tuple[int, list[ToolCall]]:
    """The calls that a text with no tags begins with, and their end."""
    at, calls = 0, []
    while (head := NAMED.match(text, at)) and text[head.end()] == "{":
        at, closed = values.extent(text, head.end())
        calls.append(leaked(head["name"], text[head.end() : at], cut=not closed))
    return (at, calls) if calls else read_values(text, 0)


def leaked(name: str, raw: str, *, id: str = "", cut: bool = False) -> ToolCall:
    return ToolCall(id, name.removeprefix("functions."), raw, cut, repairs=("sent as text",))


def unreadable(name: str = "", raw: str = "") -> ToolCall:
    call = leaked(name, raw, cut=True)
    call.error = UNREADABLE
    return call


def _read_brackets(text: str, head: re.Match[str], form: Format) -> Block:
    if name := head.groupdict().get("name"):
        end, closed = values.extent(text, head.end())
        id = head.groupdict().get("id") or ""
        calls = [leaked(name, text[head.end() : end], id=id, cut=not closed)]
        body = text[head.start("name") : end]
    else:
        end, calls = read_values(text, head.end())
        body = text[head.end() : end]
    if "```" in head[0]:
        end = values.past(_FENCE_END, text, end)
    # Servers strip closing tags, so closed brackets are enough. But what stands between them and
    # the tag may be arguments that a misplaced bracket left outside.
    marker = MARKER.search(text, end)
    limit = marker.start() if marker else len(text)
    tail = form.tail.search(text, end, limit) or form.tail.match(text, limit)
    if text[end : tail.start()].strip() if tail else _STRAY.match(text, end):
        calls[-1] = unreadable(calls[-1].wire_name, calls[-1].raw)
        end = limit
    return Block(tail.end() if tail else end, calls, body)


def _read_value(text: str) -> ToolCall:
    if python := _PYTHON_CALL.match(text):
        raw = values.from_keywords(python[2])
        return leaked(python[1], raw) if raw else unreadable(python[1], python[2])
    fields = values.fields(text)
    if "function" in fields and fields.keys() <= {"id", "type", "function"}:
        fields = values.fields(fields["function"]) | {"id": fields.get("id", "")}
    name, id = (fields.pop(key, "").strip("\"'") for key in ("name", "id"))
    if fields.get("type", "").strip("\"'") == "function":
        del fields["type"]
    raw = fields.pop("arguments" if "arguments" in fields else "parameters", "")
    return unreadable(name, raw) if fields or not name else leaked(name, raw, id=id)


def _read_tags(
    text: str, head: re.Match[str], form: Format, argument: re.Pattern[str], tools: Declarations
) -> Block:
    tool = tools.by_name.get(head["name"].removeprefix("functions."))
    members, at, broken = [], head.end(), False
    while opener := argument.match(text, values.past(_SPACE, text, at)):
        closer = form.argument_end.search(text, opener.end())
        if not closer:
            break
        key, value = opener["key"].strip(), text[opener.end() : closer.start()]
        broken |= bool(argument.search(value))  # a closing tag was left out
        if said := opener.groupdict().get("type"):
            kinds = {"string"} if said in ("true", "string") else set()
        else:
            kinds = values.kinds_of(tool.parameters, key) if tool else set()
        members.append((key, values.from_untyped(value, kinds)))
        at = closer.end()
    tail = None if opener else form.tail.search(text, at)
    call = leaked(head["name"], values.as_object(members), cut=not tail)
    if broken or (tail and text[at : tail.start()].strip()):
        call = unreadable(call.wire_name, call.raw)
    return Block(tail.end() if tail else len(text), [call], text[head.start("name") - 1 : at + 1])
