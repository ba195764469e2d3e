"""Writes a request with tools as one without: ReAct's instructions, and its form of the history."""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence

from callsheet.messages import Declarations, Message, Prompt, Reply, Request, ToolCall, ToolResult
from callsheet.models.react.turn import STEMS, WORDS

_INSTRUCTIONS = """\
You can use these tools, and no others:

{tools}

To use a tool, write this and stop. Its result will come back as an Observation.

Thought: what you need
Action: the tool's name
Action Input: its arguments, as a JSON object

When you have all the results, or when none of the tools is about the question, write:

Thought: why you can answer
Final Answer: the answer, in the language of the question

Examples:

{examples}"""

# A small model follows the examples more than the rules: how often to use a tool, and which
# language to write. Try a change with `bench/questions.py --set dev`.
_EXAMPLES = """\
Question: What is the opposite of tall?
Thought: This fact never changes, so I need no tool.
Final Answer: The opposite of tall is short.

Question: Is the book Dune in stock?
Thought: I need to use the check_stock tool.
Action: check_stock
Action Input: {"title": "Dune"}
Observation: {"copies": 4}
Thought: I have the result.
Final Answer: Yes, 4 copies of Dune are in stock.

Question: ¿Qué comen los pandas?
Thought: This fact never changes, so I need no tool.
Final Answer: Los pandas comen bambú."""
_CHINESE_EXAMPLES = """\
Question: 熊猫吃什么？
Thought: 这是常识，不需要工具。
Final Answer: 熊猫主要吃竹子。

Question: 《三体》现在还有货吗？
Thought: 我需要使用 check_stock 工具。
Action: check_stock
Action Input: {"title": "三体"}
Observation: {"copies": 7}
Thought: 我已经得到结果。
Final Answer: 《三体》还有 7 本。

Question: 把 2 箱苹果寄到杭州。
Thought: 我需要使用 send_parcel 工具。
Action: send_parcel
Action Input: {"item": "苹果", "boxes": 2, "to": "杭州"}
Observation: {"sent": true}
Thought: 我已经得到结果。
Final Answer: 2 箱苹果已经寄往杭州。

Question: 电话是谁发明的？
Thought: 这是常识，不需要工具。
Final Answer: 电话是贝尔发明的。"""
# The next text does not mention Action. Told that it may write another, SmolLM2 repeated its call.
_REMINDER = "\n\n(If that answers the question, write your Final Answer.)"
_CHINESE_REMINDER = "\n\n（请根据这个结果，用中文写 Final Answer。）"
_ANSWER = "Use no tool now. Give your Final Answer, in the language of the question."
_CHINESE_ANSWER = "现在不要使用工具，请直接用中文回答问题。"
_NO_SUCH_TOOL = "\n\nIf none of the tools fits, give your Final Answer from what you know."
_HAN, _KANA, _WORD = map(re.compile, ("[\u4e00-\u9fff]", "[\u3040-\u30ff]", "[A-Za-z]+"))
_LABEL = re.compile(rf"(?:{WORDS}|Question)\W{{0,3}}[:：]", re.IGNORECASE)
_STEMS = (*STEMS, "quest")
_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
_THOUGHT_CHARS = 400


def without_tools(request: Request) -> Request:
    chinese = _in_chinese(request.messages)
    answering = _must_answer(request)
    parts = [request.instructions, "" if answering else _instructions(request.tools, chinese)]
    if request.output is not None:
        wanted = "one JSON object"
        if request.output:
            wanted = f"JSON that fits this JSON Schema: {_json(request.output)}"
        parts.append(f"The Final Answer must be nothing but {wanted}")
    if answering:
        turns = [*_without_actions(request), Prompt(_CHINESE_ANSWER if chinese else _ANSWER)]
    else:
        reminder = _CHINESE_REMINDER if chinese else _REMINDER
        turns = list(_turns(request.messages, request.tools, reminder))
    # At the end, so that the instructions stay the same from round to round, and stay cached.
    if not answering and request.tool_choice != "auto":
        which = "a tool" if request.tool_choice == "required" else f"the tool {request.tool_choice}"
        turns.append(Prompt(f"You must use {which} now."))
    return Request(_alternating(turns), "\n\n".join(filter(None, parts)))


def _must_answer(request: Request) -> bool:
    """Whether no tool may be used, or the model has twice in a row asked for one it made up."""
    if request.tool_choice == "none" or not request.tools.tools:
        return True
    results = [said for said in request.messages[-3:] if _is_made_up(said, request.tools)]
    return len(results) == 2 and isinstance(request.messages[-2], Reply)


def _is_made_up(said: Message, tools: Declarations) -> bool:
    return isinstance(said, ToolResult) and said.failed and said.wire_name not in tools.by_name


def _without_actions(request: Request) -> Iterator[Prompt | Reply]:
    """A small model that sees an Action writes another, whatever it is told."""
    calls: deque[ToolCall] = deque()
    for said in request.messages:
        if isinstance(said, Prompt):
            yield _prompt(_inert(said.text), said)
        elif isinstance(said, Reply):
            calls = deque(said.calls)
            if said.text and not calls:
                yield Reply(said.text)
        else:
            call = f"{said.wire_name} {calls.popleft().arguments if calls else ''}"
            if not request.tools.tools or not _is_made_up(said, request.tools):
                yield _prompt(f"Result of {call}: {_inert(said.text)}", said)


def _in_chinese(messages: Sequence[Message]) -> bool:
    """Whether the latest question is mostly Chinese, and not just holds a Chinese name."""
    text = next((said.text for said in reversed(_questions(messages))), "")
    return len(_HAN.findall(text)) > len(_WORD.findall(text)) and not _KANA.search(text)


def _questions(messages: Sequence[Message]) -> list[Prompt]:
    """The prompts that open a turn, as against callsheet's own notes and corrections."""
    return [
        message
        for before, message in zip((None, *messages), messages, strict=False)
        if isinstance(message, Prompt)
        and (not before or (isinstance(before, Reply) and before.text))
    ]


def _instructions(tools: Declarations, chinese: bool) -> str:
    if "react" not in tools.memo:
        tools.memo["react"] = "\n".join(
            f"{tool.name}: {_inert(tool.description)}\n  Arguments: {_json(tool.parameters)}"
            for tool in tools.tools
        )
    examples = _CHINESE_EXAMPLES if chinese else _EXAMPLES
    return _INSTRUCTIONS.format(tools=tools.memo["react"], examples=examples)


def _turns(
    messages: Sequence[Message], tools: Declarations, reminder: str
) -> Iterator[Prompt | Reply]:
    """Calls that were made together are told one by one, since that is the form to learn."""
    calls: deque[ToolCall] = deque()
    thought = ""
    questions = set(map(id, _questions(messages)))
    for message in messages:
        if isinstance(message, Prompt):
            label = "Question: " if id(message) in questions else ""
            yield _prompt(label + _inert(message.text), message)
        elif isinstance(message, Reply):
            calls = deque(message.calls)
            said = (calls and message.text) or message.reasoning
            thought = _inert(said.strip().rpartition("\n")[2][:_THOUGHT_CHARS])
            if not calls:
                answer = f"\nFinal Answer: {message.text}" if message.text else ""
                yield Reply(f"Thought: {thought or 'I can answer.'}{answer}")
        else:
            arguments = calls.popleft().arguments if calls else "{}"
            action = f"Action: {message.wire_name}\nAction Input: {arguments}"
            yield Reply(f"Thought: {thought or 'I need a tool.'}\n{action}")
            advice = _NO_SUCH_TOOL if _is_made_up(message, tools) else ""
            yield _prompt(f"Observation: {_inert(message.text)}{advice}{reminder}", message)


def _prompt(text: str, said: Prompt | ToolResult) -> Prompt:
    return Prompt(text, said.images, said.files)


def _alternating(turns: list[Prompt | Reply]) -> list[Message]:
    """Many chat templates refuse two turns in a row from one side."""
    joined: list[Message] = []
    for turn in turns:
        if joined and type(last := joined[-1]) is type(turn):
            text = f"{joined.pop().text}\n\n{turn.text}"
            if isinstance(last, Prompt) and isinstance(turn, Prompt):
                turn = Prompt(text, last.images + turn.images, last.files + turn.files)
            else:
                turn = Reply(text)
        joined.append(turn)
    return joined


def _inert(text: str) -> str:
    """Text that holds a keyword goes as a JSON string: on one line, and plainly a quotation."""
    may_hold = any(map(text.casefold().__contains__, _STEMS))
    return _json(text) if may_hold and _LABEL.search(text) else text


def _json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=float)
    return _LINE_BREAK.sub(lambda sign: f"\\u{ord(sign[0]):04x}", text)
