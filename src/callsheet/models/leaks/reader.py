"""Sorts a reply's text into reasoning, calls and the answer, in one pass from marker to marker.

Markup is a call only where the model means it: not while it thinks, quotes, or copies its input.
"""

import re

from msgspec.structs import replace

from callsheet.messages import Reply, Request, ToolCall
from callsheet.models.leaks import formats
from callsheet.models.leaks.echoes import Given, identity
from callsheet.models.leaks.markers import MARKER, OPENING, REASONING, opens_call
from callsheet.models.leaks.quotation import Quotation
from callsheet.models.leaks.values import fields, past

MAX_CALLS = 1024  # Each call is looked for in the whole history, so their number must be bounded.

_THINKING = re.compile(
    r"<think>|<thinking>|\[THINK\]|(?:<\|start\|>assistant)?<\|channel\|>analysis[^<]{0,200}+"
    r"(?:<\|constrain\|>\w*+)?(?:<\|message\|>)?"
)
_ANALYSIS_END = re.compile(r"<\|(?:end|call)\|>|(?=<\|(?:start|channel)\|>)")
_THOUGHT_END = re.compile(r"</think>|\[/THINK\]")
_PAIR_OF_TAGS = re.compile(r"<think>|\[THINK\]")  # as in "<think>...</think> holds reasoning"
# Tags that only go round calls or an answer.
_WRAPPER = re.compile(
    r"</?(?:tool_calls|(?:minimax|seed):tool_call|function_calls)>|</tool_call>"
    rf"|</?{formats.DSML}\w{{0,9}}calls>|</{formats.DSML}(?:invoke|parameter)>"
    r"|<｜tool▁calls▁(?:begin|end)｜>|<\|tool_calls_section_(?:begin|end)\|>"
    r"|<\|(?:open|close)\|>tools<\|sep\|>|<\|(?:end|return)\|>"
    r"|<\|start\|>assistant(?! ?to=)|<\|channel\|>(?:final|commentary)"
    r"(?: ?<\|constrain\|>\w*+)?<\|message\|>"
)
_LEADING_WRAPPER = re.compile(rf"(?:{_WRAPPER.pattern}|<tool_call>)\s*+")
_TRAILING_WRAPPER = re.compile(  # or a closing tag that was cut short
    r"\s*+(?:(?=</|<[^>]{0,24}end|<.close)(?:" + _WRAPPER.pattern + r")|<[^<>\s]*+\Z)"
)
_TALKED_ABOUT = re.compile(r"(?<=\w )|(?<=[(、\u4e00-\u9fff])")
_SENTENCE_GOES_ON = re.compile(r" [a-z(\u4e00-\u9fff]|[.,)。，、]")
_TAG_IN_SENTENCE = re.compile(
    r".[^<>\]\n]{1,80}+[>\]](?: [a-z]++[ .,](?!\{)| ?[\u4e00-\u9fff]|[.,。，、])"
)
_BARE_END = re.compile(r";?(?:<\|eo[mt]_id\|>)?")
_ENCLOSED = re.compile(
    OPENING + r"(.*?)(?:```|</(?i:tools?|function_call|toolcall|tool_use)>)?", re.DOTALL
)
_STRIPPED_HEADER = re.compile(
    r"(?:\A|assistant)(?:commentary (?P<to>to=functions\.[\w.-]+? ?(?:json)?)(?=\{)"
    r"|(?P<channel>final|analysis))"
)
_REMAINS = re.compile(r'</(?:arg_|parameter|function)|"name": ?"([\w-]++)')


def recover(reply: Reply, request: Request) -> tuple[Reply, str]:
    """The reply with its markup read, and the reasoning that was found in it."""
    reading = _Reading(reply.text, request)
    text, thought, calls = "".join(reading.prose), "".join(reading.thoughts), reading.calls
    if not calls and (bare := reading.bare_calls(text)):
        text, calls = "", bare
    if not calls and not reply.calls and reading.lost_opener(text):
        text, calls = "", [formats.unreadable()]
    if reply.finish == "refused":
        calls = []
    elif reply.finish == "cut":
        # Prose after the calls may be reasoning whose closing tag never came.
        doubtful = reading.ends_in_prose and text
        for call in calls if doubtful else [call for call in calls if call.wire_name][-1:]:
            call.cut = True
    if reply.calls:
        known = set(map(identity, reply.calls))
        calls = [call for call in calls if not call.cut and identity(call) not in known]
    correction = reply.correction
    if len(calls) > MAX_CALLS or (calls and all(call.error for call in calls)):
        calls, correction = [], formats.UNREADABLE
    reasoning = "\n".join(filter(None, (reply.reasoning, thought.strip())))
    reply = replace(reply, text=text, reasoning=reasoning, correction=correction)
    reply.calls = reply.calls + calls
    return reply, thought


def _with_headers(text: str) -> str:
    """Give gpt-oss back the tokens that the prompt held, or that the server stripped."""

    def header(stripped: re.Match[str]) -> str:
        channel = stripped["channel"] or f"commentary {stripped['to']}"
        return f"<|start|>assistant<|channel|>{channel}<|message|>"

    start = text.lstrip()
    if start.startswith("to=functions."):
        return f"<|start|>assistant {start}"
    if start.startswith("commentary to=") or (
        start.startswith("analysis") and _STRIPPED_HEADER.search(start, 1)
    ):
        return _STRIPPED_HEADER.sub(header, start)
    return text


class _Reading:
    def __init__(self, text: str, request: Request) -> None:
        text = _with_headers(text)
        self.text, self.request, self.given = text, request, Given(request)
        self.prose: list[str] = []
        self.thoughts: list[str] = []
        self.calls: list[ToolCall] = []
        self.ends_in_prose = self.has_stray_closer = False
        self.quotation = Quotation()
        self.kept = 0  # The text before this place has been sorted.
        self.thought_until = 0
        at = self.first = len(text) - len(text.lstrip())
        while marker := MARKER.search(text, at):
            self.quotation.read(text, at, marker.start())
            at = self._take(marker)
        self._drop(len(text), len(text))

    def _take(self, marker: re.Match[str]) -> int:
        """Deal with one marker, and say where to go on."""
        text, (start, end) = self.text, marker.span()
        if _THOUGHT_END.match(marker[0]):
            quoted = self.quotation.closer and (
                self.quotation.fences or text[end : end + 1] != "\n"
            )
            named = _PAIR_OF_TAGS.search(text, max(self.kept, start - 16), start)
            # Calls before a closing tag may be drafts in the reasoning, so they must not run.
            if self.calls or not (quoted or named or self._mentioned(start, end)):
                return self._was_reasoning(start, end)
            return end
        if self.quotation.closer:
            self.quotation.has_markup = True
            return end
        if opener := _THINKING.match(text, start):
            return self._take_reasoning(opener)
        if marker[0] == "<tool_response>":  # a result that the model made up, and what rests on it
            return self._drop(start, len(text)) if self.calls else end
        if not self.calls and "|" not in marker[0] and _TAG_IN_SENTENCE.match(text, start):
            return end
        tools, inside = self.request.tools, past(_LEADING_WRAPPER, text, start)
        block = formats.read_block(text, start, tools) or formats.read_block(text, inside, tools)
        if not block:
            return self._take_loose_tag(start, end)
        if block.calls[-1].cut and (closers := [*_THOUGHT_END.finditer(text, start, block.end)]):
            return self._was_reasoning(*closers[-1].span())  # a draft that was left unfinished
        end = past(_TRAILING_WRAPPER, text, block.end)
        if self._mentioned(start, end) or self._copied(block.body, block.calls):
            return end
        self.calls += block.calls
        return self._drop(start, end)

    def _take_loose_tag(self, start: int, end: int) -> int:
        text = self.text
        wrapper = _WRAPPER.match(text, start)
        following = MARKER.search(text, wrapper.end() if wrapper else end)
        stop = following.start() if following else len(text)
        if _TALKED_ABOUT.match(text, start) and not self.calls:
            tag_end = wrapper.end() if wrapper else text.find(">", start, stop) + 1 or end
            if text[tag_end:stop].strip():
                return end
        self.has_stray_closer |= text.startswith("</", start)
        if wrapper and (following or self.calls or "call" not in wrapper[0]):
            return self._drop(start, wrapper.end())
        if wrapper and wrapper[0].startswith(("</", "<｜tool▁calls▁end", "<|tool_calls_section_e")):
            return self._drop(start, wrapper.end())
        self.calls.append(formats.unreadable())
        return self._drop(start, stop)

    def _take_reasoning(self, opener: re.Match[str]) -> int:
        text, (start, end) = self.text, opener.span()
        in_line = (
            start > self.first and text[start - 1] == " " and _TAG_IN_SENTENCE.match(text, start)
        )
        if (
            (in_line or _TALKED_ABOUT.match(text, start))
            and "|" not in opener[0]
            and not self.calls
        ):
            # If this does begin reasoning, its closing tag will show that later.
            return end
        closing = REASONING.get(opener[0]) if "|" not in opener[0] else None
        closer = (re.compile(re.escape(closing)) if closing else _ANALYSIS_END).search(text, end)
        stop, after = closer.span() if closer else (len(text), len(text))
        self.thoughts.append(text[end:stop])
        self.thought_until = self._drop(start, after)
        return after

    def _was_reasoning(self, start: int, end: int) -> int:
        """A closing tag came with no opening one, which the prompt must have held."""
        self.thoughts.append(self.text[self.thought_until : start])
        self.prose, self.calls, self.quotation = [], [], Quotation()
        self.kept = self.thought_until = end
        return end

    def _drop(self, start: int, end: int) -> int:
        """Keep the prose up to `start`, and leave out the markup from there to `end`."""
        prose = self.text[self.kept : start]
        self.ends_in_prose = bool(prose.strip())
        if self.ends_in_prose:
            self.prose.append(prose.lstrip() if self.kept and not self.prose else prose)
        self.kept = end
        return end

    def _mentioned(self, start: int, end: int) -> bool:
        """Whether this stands in the middle of a sentence."""
        return bool(
            _TALKED_ABOUT.match(self.text, start) and _SENTENCE_GOES_ON.match(self.text, end)
        )

    def lost_opener(self, text: str) -> bool:
        """Whether the text is what is left of a call, of which only the closing tag came."""
        if not self.has_stray_closer:
            return False
        # A mere mention of a tag must not count: told to call again, a model may repeat a write.
        names = self.request.tools.by_name
        return any(sign[1] is None or sign[1] in names for sign in _REMAINS.finditer(text))

    def bare_calls(self, text: str) -> list[ToolCall]:
        """The calls that are written with no tags, or in a code fence.

        They count only if they are the whole text, and each names a declared tool.
        """
        declared = self.request.tools.by_name
        if not opens_call(text, declared):
            return []
        enclosed = _ENCLOSED.fullmatch(text.strip())
        text = (enclosed[1] if enclosed else text).strip()
        if MARKER.match(text):  # With no prose round it, a code block is no quotation.
            inside = _Reading(text, self.request)
            end, calls = 0 if inside.prose else len(text), inside.calls
        else:
            end, calls = formats.read_bare(text)
        sure = all(self._is_meant(call, text) for call in calls)
        if not sure or not _BARE_END.fullmatch(text, end) or self._copied(text, calls):
            return []
        output = self.request.output
        is_json = text.lstrip("[ \t\r\n").startswith("{")
        if is_json and output is not None and "name" in output.get("properties", ["name"]):
            return []  # It may be the typed answer.
        return calls

    def _is_meant(self, call: ToolCall, text: str) -> bool:
        """Whether the text is an attempt at this call, and not data or code that names the tool."""
        tool = self.request.tools.by_name.get(call.wire_name)
        if tool is None or not call.error:
            return tool is not None and bool(call.raw)
        if beside_name := fields(text).keys() - {"name"}:
            return beside_name <= set(tool.parameters.get("properties", ()))
        return text.startswith("[") and call.raw.endswith(")")  # Its arguments have no names.

    def _copied(self, body: str, calls: list[ToolCall]) -> bool:
        if len(self.calls) > MAX_CALLS:
            return False
        if any(not call.cut and self.given.marks_up(call) for call in calls):
            return True
        return not all(call.error for call in calls) and self.given.holds(body)
