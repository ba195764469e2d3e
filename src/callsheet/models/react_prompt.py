"""Writes a request with tools as one without: ReAct's instructions, and its form of the history."""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence

from callsheet.messages import Declarations, Message, Prompt, Reply, Request, ToolCall
from callsheet.models.react_turn import WORDS

# Small models need both examples: without the second they use a tool for every question.
_INSTRUCTIONS = """\
You can use these tools:

{tools}

Reply in one of two forms. To use a tool, write this and stop, and its result will come back as an Observation:

Thought: what you need
Action: the tool's name
Action Input: its arguments, as a JSON object

When you have the result, or when no tool fits the question, write:

Thought: why you can answer
Final Answer: the answer, in the language of the question

Example with a tool:

Question: Is the book Dune in stock?
Thought: I need the tool check_stock.
Action: check_stock
Action Input: {{"title": "Dune"}}
Observation: {{"copies": 4}}
Thought: I have the result.
Final Answer: Yes, 4 copies of Dune are in stock.

Example with no tool:

Question: What is the opposite of tall?
Thought: I know this without a tool.
Final Answer: The opposite of tall is short."""
_LABEL = re.compile(rf"(?:{WORDS}|Question)\W{{0,3}}[:：]", re.IGNORECASE)
_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
_THOUGHT_CHARS = 400


def without_tools(request: Request) -> Request:
    parts = [request.instructions, _instructions(request.tools)]
    if request.output is not None:
        wanted = "one JSON object"
        if request.output:
            wanted = f"JSON that fits this JSON Schema: {_json(request.output)}"
        parts.append(f"The Final Answer must be nothing but {wanted}")
    turns = list(_turns(request.messages))
    # At the end, so that the instructions stay the same from round to round, and stay cached.
    if request.tool_choice == "none" or not request.tools.tools:
        turns.append(Prompt("Use no tool now. Give your Final Answer."))
    elif request.tool_choice != "auto":
        which = "a tool" if request.tool_choice == "required" else f"the tool {request.tool_choice}"
        turns.append(Prompt(f"You must use {which} now."))
    return Request(_alternating(turns), "\n\n".join(filter(None, parts)))


def _instructions(tools: Declarations) -> str:
    if "react" not in tools.memo:
        listed = "\n".join(
            f"{tool.name}: {_inert(tool.description)}\n  Arguments: {_json(tool.parameters)}"
            for tool in tools.tools
        )
        tools.memo["react"] = _INSTRUCTIONS.format(tools=listed or "(none)")
    return str(tools.memo["react"])


def _turns(messages: Sequence[Message]) -> Iterator[Prompt | Reply]:
    """Calls that were made together are told one by one, since that is the form to learn."""
    calls: deque[ToolCall] = deque()
    thought = ""
    for before, message in zip((None, *messages), messages, strict=False):
        if isinstance(message, Prompt):
            asks = before is None or (isinstance(before, Reply) and before.text)
            yield Prompt(("Question: " if asks else "") + _inert(message.text), message.images)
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
            yield Prompt(f"Observation: {_inert(message.text)}", message.images)


def _alternating(turns: list[Prompt | Reply]) -> list[Message]:
    """Many chat templates refuse two turns in a row from one side."""
    joined: list[Message] = []
    for turn in turns:
        if joined and type(last := joined[-1]) is type(turn):
            text, images = f"{joined.pop().text}\n\n{turn.text}", getattr(last, "images", ())
            turn = Prompt(text, images + turn.images) if isinstance(turn, Prompt) else Reply(text)
        joined.append(turn)
    return joined


def _inert(text: str) -> str:
    """Text that holds a keyword goes as a JSON string: on one line, and plainly a quotation."""
    return _json(text) if _LABEL.search(text) else text


def _json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=float)
    return _LINE_BREAK.sub(lambda sign: f"\\u{ord(sign[0]):04x}", text)
