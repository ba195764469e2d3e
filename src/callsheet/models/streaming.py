"""Passes a reply's text and reasoning to a sink while the reply is still arriving."""

from contextvars import ContextVar

from callsheet.events import Delta, ReasoningEvent, ResetEvent, Sink, TextEvent

# While a model may give its typed answer as a call, this is the name of that tool.
answer_tool: ContextVar[str | None] = ContextVar("answer_tool", default=None)


def nobody(delta: Delta) -> None:
    """The sink of a reply that is not streamed."""


class ReplyStream:
    """Remembers what the sink was sent, so that it can be corrected when the reply is whole."""

    def __init__(self, sink: Sink | None) -> None:
        self.sink = sink or nobody
        self.said: list[str] = []
        self.thought: list[str] = []

    def say(self, text: str | None) -> None:
        if text:
            self.said.append(text)
            self.sink(TextEvent(text))

    def think(self, text: str | None) -> None:
        if text:
            self.thought.append(text)
            self.sink(ReasoningEvent(text))

    def take_back(self) -> None:
        self.said.clear()
        self.sink(ResetEvent())

    def settle(self, text: str, thought: str) -> None:
        """Send what the sink still lacks of the final text. If it was sent other text, reset it."""
        said, sent = "".join(self.said), "".join(self.thought)
        if not text.startswith(said):
            self.take_back()
            said = ""
        if thought.startswith(sent):
            self.think(thought[len(sent) :])
        self.say(text[len(said) :])
