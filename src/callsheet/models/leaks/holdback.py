"""Decides, while a reply arrives, how much of it is sure to be prose or reasoning."""

import re

from callsheet.events import Delta, ResetEvent, Sink, SketchEvent, TextEvent
from callsheet.messages import Request
from callsheet.models.leaks.markers import (
    HEADLESS,
    MARKER,
    MARKERS,
    REASONING,
    may_open_call,
    opens_call,
)
from callsheet.models.streaming import ReplyStream

_HEADERS = ("<|start|>assistant", "<|channel|>final<|message|>")  # harmony's way to the answer
_OPENERS = (*REASONING, *_HEADERS)
_WATCHED = (*MARKERS, *_OPENERS, *HEADLESS)
_PREFIXES = frozenset(tag[:size] for tag in _WATCHED for size in range(1, len(tag)))
_LONGEST = max(map(len, _WATCHED))
_LAST_TAG = re.compile(r"[<\[][^<\[]*\Z")


class Holdback(ReplyStream):
    """Passes prose and reasoning on. From the first sign of a call, it holds back all the text."""

    def __init__(self, sink: Sink, request: Request) -> None:
        super().__init__(sink)
        self.tools, self.is_typed = request.tools.by_name, request.output is not None
        self._restart()

    def _restart(self) -> None:
        self.state = "start"  # or "prose", "reasoning", "sketch" or "shut"
        self.held = ""  # what may be the beginning of a marker
        self.blank: list[str] | None = []  # leading space, which is dropped after reasoning
        self.closer = ""
        self.clear = False  # in prose, with nothing held

    def feed(self, event: Delta) -> None:
        if type(event) is TextEvent:
            text = event.text
            if self.clear and "<" not in text and "[" not in text:
                self.said.append(text)
                self.sink(event)
            elif self.state != "shut":
                text, self.held = self.held + text, ""
                while text:
                    text = getattr(self, "_in_" + self.state)(text)
                self.clear = self.state == "prose" and not self.held
        elif type(event) is ResetEvent:
            self._restart()
            self.thought.clear()
            self.take_back()
        else:
            self.sink(event)

    # Each of these takes what it can of the text, and returns what is left for the next state.

    def _in_start(self, text: str) -> str:
        rest = text.lstrip()
        if self.blank is not None:
            self.blank.append(text[: len(text) - len(rest)])
        if rest.startswith(_OPENERS):
            opener = next(filter(rest.startswith, _OPENERS))
            # Models reason once in a reply. Holding back a second stretch keeps the work linear.
            if (self.thought and opener in REASONING) or len(rest) > 65_536:
                self.state = "shut"
                return ""
            self.blank = None
            if opener in REASONING:
                self.state, self.closer = "reasoning", REASONING[opener]
            return rest[len(opener) :]
        if opens_call(rest, self.tools):
            if self.is_typed:  # An answer that begins {"name": looks like a call.
                self.state = "sketch"
                return rest
            self.state = "shut"
        elif not rest or rest in _PREFIXES or may_open_call(rest, self.tools):
            self.held = rest
        elif MARKER.match(rest):
            self.state = "prose"
            return rest
        else:
            self.state = "prose"
            return "".join(self.blank or ()) + rest
        return ""

    def _in_sketch(self, text: str) -> str:
        self.sink(SketchEvent(text))
        return ""

    def _in_reasoning(self, text: str) -> str:
        thought, closed, rest = text.partition(self.closer)
        if closed:
            self.state = "start"
        self.think(thought if closed else self._hold_prefix(thought))
        return rest

    def _in_prose(self, text: str) -> str:
        marker = MARKER.search(text)
        if not marker:
            self.say(self._hold_prefix(text))
            return ""
        before = text[: marker.start()]
        self.state = "shut"
        if marker[0] == "</think>" and self.blank is not None:
            # Some chat templates put <think> in the prompt, so all the text so far was reasoning.
            # After a space or quote, or in a code block, the model is only mentioning the tag.
            thought = "".join(self.said) + before
            if not thought.endswith((" ", "`", '"')) and thought.count("```") % 2 == 0:
                if self.said:
                    self.take_back()
                self.think(thought)
                self.state, self.blank = "start", None
                return text[marker.end() :]
        self.say(before)
        return ""

    def _hold_prefix(self, text: str) -> str:
        tag = _LAST_TAG.search(text, max(0, len(text) - _LONGEST))
        if tag and tag[0] in _PREFIXES:
            self.held = tag[0]
            return text[: tag.start()]
        return text
