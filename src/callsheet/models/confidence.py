"""How sure a model was of each call: the probability that it would write that very call.

That is the product over the call's tokens: the choice to call at all, the tool, each value, and
each choice to add an argument or stop. Prose, reasoning and the arguments' names are left out. A
model that hesitates over which name comes first is in no doubt about the call. Nor is one that
hesitates over the layout of its JSON, so tokens that differ only in layout count as one.

Under ReAct the model chooses in its thought, and its action only repeats that choice, with no
doubt at all. So the part of the thought that chooses the tool is counted too.
"""

import math
import re
from bisect import bisect_left, bisect_right
from itertools import accumulate

from callsheet.jsontext import Json
from callsheet.messages import ToolCall

_OPENER = re.compile(r"<(?!/)|\[[A-Z]|\{|Action")  # how the markup before a tool's name begins
_OPENER_CHARS = 40
_ACTION = re.compile(r"Action\W{0,2}[:：]")
_PLAN = re.compile(r"(?<=Thought: )(?:I need\b|我需要)")  # as in ReAct's examples
_KEY = re.compile(r'"([\w.-]+)"\s*:|<parameter=([\w.-]+)>')
# Layout is space, an escape, the quote of a string that follows, and a quote before the arguments.
# Granite often wants to write them all as one string, which llama.cpp's grammar doesn't let it do.
_LAYOUT = re.compile(r'\\n|[\s\\]|(?<=[{[,:\\])"$|"(?=\{)')


def doubt(calls: list[ToolCall], tokens: list[Json], minimum: float) -> None:
    """Set `confidence` on the calls under `minimum`. `tokens` is `logprobs.content`."""
    text = "".join(token["token"] for token in tokens)
    edges = [0, *accumulate(len(token["token"]) for token in tokens)]

    def under(start: int, end: int) -> range:
        return range(bisect_right(edges, start) - 1, bisect_left(edges, end))

    keys = {n for key in _KEY.finditer(text) for n in under(*key.span(key.lastindex or 0))}
    for call, span in zip(calls, _spans(calls, text), strict=True):
        chosen = {
            n for part in (span, *_choice_in_thought(call, text, span[0])) for n in under(*part)
        }
        confidence = math.prod(_probability(tokens[n]) for n in sorted(chosen - keys))
        if confidence < minimum:
            call.confidence = confidence


def _probability(token: Json) -> float:
    """That of the token in any layout, if it is punctuation and the server lists its rivals."""
    forms, rivals = {token["token"]: token["logprob"]}, token.get("top_logprobs")
    bare = _LAYOUT.sub("", token["token"])
    if bare and not any(map(str.isalnum, bare)) and isinstance(rivals, list):
        for rival in rivals:
            match rival:
                case {"token": str(text), "logprob": float(logprob)}:
                    if _LAYOUT.sub("", text) == bare:
                        forms.setdefault(text, logprob)
    return min(sum(math.exp(min(logprob, 0)) for logprob in forms.values()), 1)


def _spans(calls: list[ToolCall], text: str) -> list[tuple[int, int]]:
    """Each call's span in the text. A call that can't be found is given all the text left."""
    spans = []
    thought, closed, _ = text.partition("</think>")
    at = len(thought) if closed else 0
    for call in calls:
        # Servers rewrite other formats as JSON, and leave out tokens that split a character.
        arguments = text.find(call.raw, at) if call.raw else -1
        if arguments >= 0:
            end = arguments + len(call.raw)
            name = text.rfind(call.wire_name, at, arguments)
            start = _opening(text, at, name) if name >= 0 else arguments
        elif named := re.compile(f"(?<![ `]){re.escape(call.wire_name)}").search(text, at):
            closer = text.find("</tool_call>", named.end())
            start, end = _opening(text, at, named.start()), closer if closer >= 0 else len(text)
        else:
            start, end = at, len(text)
        spans.append((start, end))
        if end < len(text):
            at = end
    return spans


def _choice_in_thought(call: ToolCall, text: str, action: int) -> list[tuple[int, int]]:
    """Where the thought before a ReAct action resolves to use a tool, and first names this one.

    The other words are left out, since a thought can be worded in many ways.
    """
    if not _ACTION.match(text, action):
        return []
    start = text.rfind("</think>", 0, action) + 1
    named = re.compile(rf"(?<![\w-]){re.escape(call.wire_name)}(?![\w-])", re.ASCII)
    found = (pattern.search(text, start, action) for pattern in (_PLAN, named))
    return [match.span() for match in found if match]


def _opening(text: str, earliest: int, name: int) -> int:
    opener = _OPENER.search(text, max(earliest, name - _OPENER_CHARS), name)
    return opener.start() if opener else name
