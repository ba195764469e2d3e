"""Turns a run's steps into the messages that a model reads. There is no I/O here."""

from collections.abc import Iterator

from callsheet.messages import Message, Prompt
from callsheet.run.state import State
from callsheet.steps import Noted, Replied


def messages_of(state: State) -> list[Message]:
    return [message for message, _ in with_prefixes(state)]


def with_prefixes(state: State) -> Iterator[tuple[Message, str | None]]:
    """Each message, and for a reply of the run's own the prefix that it was made under."""
    for message in state.opened.question:
        yield message, None
    for step in state.steps:
        if isinstance(step, Replied):
            yield step.reply, step.prefix
            for call in step.reply.calls:
                yield state.calls[call.id].message(), None
        elif isinstance(step, Noted) and step.text:
            yield Prompt(step.text), None
