"""Tells a conversation again as Question, Thought, Action and Observation.

A run's history only grows from round to round, so each message is told once and then kept.
"""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise

from msgspec.structs import replace

from callsheet.messages import Declarations, Message, Prompt, Reply, Request, ToolCall, ToolResult
from callsheet.models.react.turn import STEMS, WORDS

# The next text does not mention Action. Told that it may write another, SmolLM2 repeated its call.
_REMINDER = "\n\n(If that answers the question, write your Final Answer.)"
_CHINESE_REMINDER = "\n\n（请根据这个结果，用中文写 Final Answer。）"
_NO_SUCH_TOOL = "If none of the tools fits, give your Final Answer from what you know."
_HAN, _KANA, _WORD = map(re.compile, ("[\u4e00-\u9fff]", "[\u3040-\u30ff]", "[A-Za-z]+"))
_LABEL = re.compile(rf"(?:{WORDS}|Question)\W{{0,3}}[:：]", re.IGNORECASE)
_STEMS = (*STEMS, "quest")
_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
_THOUGHT_CHARS = 400

Turns = list[Prompt | Reply]


class Retelling:
    """The turns that stand for a request's messages.

    With `inline`, a question's actions and observations follow it in the user's own turn, just as
    the examples show them. A small model then stops when it has its result, whereas after a turn
    of its own with an action it tends to try the next tool. Only a model that is held to a grammar
    can be asked in this way, because any other may go on with a question of its own.
    """

    def __init__(self, request: Request, inline: bool) -> None:
        self.turns: Turns = []
        self.chinese = in_chinese(request.messages)
        self._tools, self._inline = request.tools, inline
        self._told: list[Message] = []
        self._calls: deque[ToolCall] = deque()  # those of the last reply whose results are to come
        self._thought = ""

    @classmethod
    def of(cls, request: Request, inline: bool) -> "Retelling":
        """The request's history. It builds on that of the last request with the same `memo`."""
        kept: Retelling | None = request.memo.get("react")
        if kept is None or not kept._leads_to(request, inline):
            kept = request.memo["react"] = cls(request, inline)
        for message in request.messages[len(kept._told) :]:
            kept._tell(message)
            kept._told.append(message)
        return kept

    def _leads_to(self, request: Request, inline: bool) -> bool:
        """Whether the request only adds steps. A new question may change the language."""
        done = len(self._told)
        return (
            (request.tools.digest, inline) == (self._tools.digest, self._inline)
            and list(request.messages[:done]) == self._told
            and not any(_questions(request.messages, done))
        )

    def _tell(self, message: Message) -> None:
        if isinstance(message, Prompt):
            label = "Question: " if _asks_after(self._told[-1] if self._told else None) else ""
            add_turn(self.turns, _prompt(label + inert(message.text), message))
        elif isinstance(message, Reply):
            self._tell_reply(message)
        else:
            self._tell_result(message)

    def _tell_reply(self, reply: Reply) -> None:
        self._calls = deque(reply.calls)
        said = (reply.calls and reply.text) or reply.reasoning
        self._thought = inert(said.strip().rpartition("\n")[2][:_THOUGHT_CHARS])
        if not reply.calls:
            answer = f"\nFinal Answer: {reply.text}" if reply.text else ""
            add_turn(self.turns, Reply(f"Thought: {self._thought or 'I can answer.'}{answer}"))

    def _tell_result(self, result: ToolResult) -> None:
        """Calls that were made together are told one by one, since that is the form to learn."""
        arguments = self._calls.popleft().arguments if self._calls else "{}"
        action = (
            f"Thought: {self._thought or 'I need a tool.'}\n"
            f"Action: {result.wire_name}\nAction Input: {arguments}"
        )
        advice = f"\n\n{_NO_SUCH_TOOL}" if is_made_up(result, self._tools) else ""
        observation = f"Observation: {inert(result.text)}{advice}"
        if self._inline:
            add_turn(self.turns, _prompt(f"{action}\n{observation}", result), gap="\n")
        else:
            reminder = _CHINESE_REMINDER if self.chinese else _REMINDER
            add_turn(self.turns, Reply(action))
            add_turn(self.turns, _prompt(observation + reminder, result))


def without_actions(request: Request) -> Turns:
    """The turns for a model that must answer. A small one that sees an Action writes another."""
    turns: Turns = []
    calls: deque[ToolCall] = deque()
    for said in request.messages:
        if isinstance(said, Prompt):
            add_turn(turns, _prompt(inert(said.text), said))
        elif isinstance(said, Reply):
            calls = deque(said.calls)
            if said.text and not calls:
                add_turn(turns, Reply(said.text))
        else:
            call = f"{said.wire_name} {calls.popleft().arguments if calls else ''}"
            if not request.tools.tools or not is_made_up(said, request.tools):
                add_turn(turns, _prompt(f"Result of {call}: {inert(said.text)}", said))
    return turns


def for_local_model(request: Request) -> tuple[Turns, bool]:
    """The inline turns, and whether the question is in Chinese.

    A small model copies an action that it can see, whatever the error under it says. So a call of a
    made-up tool, or one that has failed twice, is taken out of the history. While it is the latest
    step, its error stands before the question.
    """
    messages, tools = request.messages, request.tools
    hidden = {
        n
        for places in _failures(messages).values()
        if len(places) > 1 or is_made_up(messages[places[0]], tools)
        for result in places
        for n in (result - 1, result)
    }
    shown = [said for n, said in enumerate(messages) if n not in hidden]
    retelling = Retelling.of(replace(request, messages=shown), inline=True)
    turns = list(retelling.turns)
    if len(messages) - 1 in hidden and isinstance(error := messages[-1], ToolResult):
        note = f"{error.wire_name} failed: {inert(error.text)}"
        if is_made_up(error, tools):
            note = f'There is no tool named "{error.wire_name}". {_NO_SUCH_TOOL}'
        turns[-1] = replace(turns[-1], text=f"({note})\n\n{turns[-1].text}")
    return turns, retelling.chinese


def _failures(messages: Sequence[Message]) -> dict[tuple[str, str], list[int]]:
    """Where the errors of the latest question's lone calls stand, by tool and arguments."""
    places: dict[tuple[str, str], list[int]] = {}
    for n, (before, said) in enumerate(pairwise(messages), start=1):
        match before, said:
            case Reply(calls=[call]), ToolResult(failed=True):
                places.setdefault((call.wire_name, call.arguments), []).append(n)
            case _, Prompt() if _asks_after(before):
                places.clear()
    return places


def add_turn(turns: Turns, turn: Prompt | Reply, gap: str = "\n\n") -> None:
    """Add a turn, joined to the last if that is of the same side, as many templates need."""
    if turns and type(last := turns[-1]) is type(turn):
        text = turns.pop().text + gap + turn.text
        if isinstance(last, Prompt) and isinstance(turn, Prompt):
            turn = Prompt(text, last.images + turn.images, last.files + turn.files)
        else:
            turn = Reply(text)
    turns.append(turn)


def is_made_up(said: Message, tools: Declarations) -> bool:
    return isinstance(said, ToolResult) and said.failed and said.wire_name not in tools.by_name


def in_chinese(messages: Sequence[Message]) -> bool:
    """Whether the latest question is mostly Chinese, and not just holds a Chinese name."""
    text = ["", *_questions(messages)][-1]
    return len(_HAN.findall(text)) > len(_WORD.findall(text)) and not _KANA.search(text)


def _questions(messages: Sequence[Message], start: int = 0) -> Iterator[str]:
    for n in range(start, len(messages)):
        if isinstance(messages[n], Prompt) and _asks_after(messages[n - 1] if n else None):
            yield messages[n].text


def _asks_after(before: Message | None) -> bool:
    """Whether a prompt after this message is a question, and not a note or a correction of ours."""
    return before is None or (isinstance(before, Reply) and bool(before.text))


def _prompt(text: str, said: Prompt | ToolResult) -> Prompt:
    return Prompt(text, said.images, said.files)


def inert(text: str) -> str:
    """Text that holds a keyword goes as a JSON string: on one line, and plainly a quotation."""
    may_hold = any(map(text.casefold().__contains__, _STEMS))
    return one_line_json(text) if may_hold and _LABEL.search(text) else text


def one_line_json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=float)
    return _LINE_BREAK.sub(lambda sign: f"\\u{ord(sign[0]):04x}", text)
