"""Reads one ReAct turn: thoughts, and then the first action or the answer.

Whatever follows an action was written without its result, so it is never read.
"""

import re
from contextlib import suppress

import msgspec
from msgspec import Struct

from callsheet.messages import Request, ToolCall, ToolResult
from callsheet.models.leaks import values
from callsheet.models.leaks.echoes import Given

FORM = (
    'To use a tool, write a line "Action:" with its name, and a line "Action Input:" with a JSON '
    'object. To answer, write "Final Answer:" and then the answer.'
)
WORDS = (
    r"(?:(?P<thought>Thought|思考|想法)"
    r"|(?P<input>Action[ _]?Input|(?:行[动動]|[动動]作|操作|工具)(?:[输輸]入|[参參][数數]))"
    r"|(?P<action>Action|行[动動]|[动動]作|操作)"
    r"|(?P<observation>Observation|[观觀]察(?:[结結]果)?)"
    r"|(?P<final>Final[ _]?Answer|最[终終后後](?:答案|回答))"
    r"|(?P<answer>Answer|答案|回答))(?: ?\d{1,2})?"
)
# Each of the words holds one of these, which are far quicker to look for.
STEMS = ("thought", "act", "observat", "answer", *"思想动動作工察答")
_COLON = r"(?P<shut>\*\*)? ?[:：](?(shut)|(?(bold)(?P<shut_after>\*\*)?))"
_LABEL = r"[ \t]{0,8}+(?:#{1,4} |- )?(?P<bold>\*\*)?" + WORDS + _COLON
_KEYWORD = re.compile(r"(?:^|(?<=[.!?。！？]))" + _LABEL, re.IGNORECASE | re.MULTILINE)
_KEYWORD_LINE = re.compile("^" + _LABEL, re.IGNORECASE | re.MULTILINE)
_KINDS = ("thought", "input", "action", "observation", "final", "answer")
_NAME = re.compile(r"""\s*+[`*"'\[]*+(?P<name>Final Answer|N/A|[\w./-]++)[`*"'\]]*+[ \t]*+""")
_TO_INPUT = re.compile(r"[\s,，;`]*+(?:" + _LABEL + "|(?:[参參][数數]|[输輸]入|Input)[:：])", re.I)
_TO_VALUE = re.compile(r"\s*+(?:```\w*+\s*+|`)?")
_BLOB = re.compile(r"""\s*+(?:```\w*+\s*+)?(?=\{\s*+["']action["'])""")
_MORE_ARGUMENTS = re.compile(r"""\s*+[]{},"].*""")
_FENCE_LINE = re.compile(r"^[ \t]*+```\w*+[ \t\r]*+$", re.MULTILINE)
# A thought of one clause, in the words that the prompt's examples lead to.
_PLAN = re.compile(
    r"(?:I need to use(?: the)?(?: tool)?|我需要使用) ?`?([\w-]++)"
    r"(?:`?(?: tool)? to (?!.* but )[^.,;]*+|`? tool|`? ?工具(?:来[^，。；]*+)?)?[.。]?",
    re.ASCII,
)
# A small model may go on with the examples, and answer a question of its own.
_QUESTION = re.compile(r"\s*+Question:(.*+)\s*+(?:Thought:|\Z)")
_NOTHING = ("none", "null", "n/a", "无", "無")


class Turn(Struct):
    thought: str = ""
    answer: str = ""
    calls: list[ToolCall] = []
    correction: str | None = None
    final: bool = False  # the answer was marked as one
    open_ended: bool = False  # no fence or bold has to be taken off its end


def read_turn(text: str, request: Request, *, whole: bool) -> Turn:
    """`whole` says that the model ended the text itself."""
    if _BLOB.match(text) and request.output is None:
        return _read_action(text, (0, 0), request, whole) or Turn(answer=text.strip())
    if (asked := _QUESTION.match(text)) and not Given(request).holds(asked[1]):
        return Turn(correction=f"Write no question of your own. {FORM}")
    thoughts, at, indent = [], 0, len(text) - len(text.lstrip())
    in_form = False  # Without a Thought, a line such as "Action: buy milk" may be plain prose.
    is_json = request.output is not None and text.lstrip().startswith(("{", "[", '"'))
    for keyword in () if is_json else _KEYWORD.finditer(text):
        kind = next(filter(keyword.group, _KINDS))
        turn, leads = None, in_form or keyword.start() <= indent
        if kind == "final" or (kind == "answer" and leads):
            turn = _read_answer(text, keyword)
        elif kind == "action":
            turn = _read_action(text, keyword.span(), request, whole)
            surely = in_form or (leads and keyword["action"].isascii())
            if turn and not surely and _is_prose(text, keyword, turn, request):
                break
        elif kind == "observation" and in_form and not _has_result(request):
            turn = Turn(correction=f"No tool has run, so there is no Observation yet. {FORM}")
        if turn or (leads and kind != "answer") or (kind == "thought" and _starts_line(keyword)):
            thoughts.append(_FENCE_LINE.sub("", text[at : keyword.start()]).strip())
            in_form, at = True, keyword.end() if kind == "thought" else keyword.start()
        if turn:
            turn.thought = "\n".join(filter(None, thoughts))
            if turn.final and (name := _only_planned(turn.thought, request)):
                return Turn(turn.thought, correction=f"You have not used {name} yet. {FORM}")
            return turn
    if not in_form:
        return Turn(answer=text.strip())
    thought = "\n".join(filter(None, (*thoughts, text[at:].strip())))
    return Turn(thought, correction=f"Your reply had neither an action nor an answer. {FORM}")


def _only_planned(thought: str, request: Request) -> str | None:
    """The tool that a thought resolves to use, if none has run: the answer after it is made up."""
    plan = _PLAN.fullmatch(thought.rpartition("\n")[2])
    if not plan or request.tool_choice == "none" or _has_result(request):
        return None
    return plan[1] if plan[1] in request.tools.by_name else None


def _starts_line(keyword: re.Match[str]) -> bool:
    return keyword.start() == 0 or keyword.string[keyword.start() - 1] == "\n"


def _has_result(request: Request) -> bool:
    return any(isinstance(said, ToolResult) for said in request.messages)


def _is_prose(text: str, keyword: re.Match[str], turn: Turn, request: Request) -> bool:
    """Whether an action after plain prose is a part of that prose: a heading, or an example."""
    name = _NAME.match(text, keyword.end())
    if name and not turn.calls and name["name"] not in request.tools.by_name:
        return not _TO_INPUT.match(text, name.end())
    if not _in_fence(text, keyword.start()) or _FENCE_LINE.match(text.lstrip()):
        return False
    after = text[keyword.end() :].partition("\n```")[2].strip()
    return bool(after) and not _KEYWORD.match(after)


def _in_fence(text: str, at: int) -> bool:
    return text.count("```", 0, at) % 2 == 1


def _read_answer(text: str, keyword: re.Match[str]) -> Turn:
    answer = text[keyword.end() :].strip()
    fenced = _in_fence(text, keyword.start())
    bold = keyword["bold"] and not (keyword["shut"] or keyword["shut_after"])
    if fenced and answer.count("```") % 2:
        answer = "".join(answer.rsplit("```", 1)).strip()
    if bold:
        answer = answer.replace("**", "", 1).strip()
    correction = None if answer else f"Your Final Answer was empty. {FORM}"
    return Turn("", answer, [], correction, final=True, open_ended=not (fenced or bold))


def _read_action(text: str, keyword: tuple[int, int], request: Request, whole: bool) -> Turn | None:
    """The turn of the action at that keyword, or None if the action is to do nothing."""
    first, start = keyword
    if blob := _BLOB.match(text, start):  # LangChain's {"action": ..., "action_input": ...}
        end, closed = values.extent(text, blob.end())
        fields = values.fields(text[blob.end() : end])
        if fields.keys() != {"action", "action_input"}:
            return Turn(correction=f"Your action could not be read. {FORM}") if start else None
        name, raw, first = fields["action"].strip("\"'"), fields["action_input"], blob.end()
    elif named := _NAME.match(text, start):
        name, end = named["name"], named.end()
        if name.lower() in _NOTHING and name not in request.tools.by_name:
            return None
        label = _TO_INPUT.match(text, end)
        if label and (label["input"] or not any(map(label.group, _KINDS))):
            end = label.end()
            if name == "Final Answer":
                return Turn(answer=text[end:].strip(), final=True)
        elif not text.startswith(("{", "("), values.past(_TO_VALUE, text, end)):
            tool = request.tools.by_name.get(name)
            if not tool or tool.parameters.get("properties") or text[end : end + 1].strip():
                return Turn(correction=f"Your action had no Action Input. {FORM}")
        raw, end, closed = _read_input(text, values.past(_TO_VALUE, text, end), whole)
    else:
        return Turn(correction=f"Your action named no tool. {FORM}")
    if name == "Final Answer" and closed:
        return Turn(answer=_unquoted(raw), final=True)
    call = _as_call(name, raw, closed, request)
    if closed and Given(request).holds(text[first:end]):
        return Turn(correction=f"That action is copied from text that you were given. {FORM}")
    return Turn(calls=[call])


def _read_input(text: str, start: int, whole: bool) -> tuple[str, int, bool]:
    """The arguments' text, where it ends, and whether it is all there."""
    if text.startswith(("{", "("), start):
        end, closed = values.extent(text, start)
        if closed:
            # What hangs on to the brackets is left in, for the checks to refuse.
            end = values.past(_MORE_ARGUMENTS, text, end)
            return text[start:end], end, True
        whole = False
    line = text.rfind("\n", 0, start) + 1  # An empty input has already led to the next line.
    following = _KEYWORD_LINE.search(text, start if text[line:start].strip() else line)
    end = max(start, following.start()) if following else len(text)
    raw = text[start:end].strip().rstrip("`").strip()
    return raw, end, not raw.startswith(("{", "(")) and (whole or bool(following))


def _as_call(name: str, raw: str, closed: bool, request: Request) -> ToolCall:
    tool = request.tools.by_name.get(name)
    call = ToolCall("", name, raw, cut=not closed)
    if raw.startswith("("):
        inside = raw[1:-1].strip()
        call.raw = inside if inside.startswith("{") else values.from_keywords(raw) or raw
    elif tool and raw.lower() in ("", *_NOTHING):
        call.raw, call.cut = "", call.cut or bool(not raw and tool.parameters.get("properties"))
    elif tool and len(keys := list(tool.parameters.get("properties", ()))) == 1:
        # The classic form gives a tool's only argument bare.
        value = values.from_untyped(raw, values.kinds_of(tool.parameters, keys[0]))
        if raw[0] in "\"'":
            value = values.from_python(raw)
        several = re.search(rf"[\n={{}}｛]|{re.escape(keys[0])}\W?[:：]", raw)
        if not several and (raw[0] not in "\"'" or _unquoted(value) != value):
            call.raw, call.repairs = values.as_object([(keys[0], value)]), ("a bare value",)
    return call


def _unquoted(raw: str) -> str:
    with suppress(ValueError):
        return msgspec.json.decode(raw, type=str)
    return raw
