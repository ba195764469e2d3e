"""Reads the forms that a question may take."""

from collections.abc import Mapping, Sequence
from typing import Any

from callsheet.errors import UsageError
from callsheet.files import File
from callsheet.messages import Image, Message, Prompt

Question = str | Sequence[str | Image | File] | Sequence[Mapping[str, Any]]


def read_question(question: Question) -> tuple[str, list[Message]]:
    """The question's own instructions, and its messages."""
    if type(question) is str and question.strip():
        return "", [Prompt(question)]
    parts = [question] if isinstance(question, str | Image | File) else question
    if not isinstance(parts, list | tuple):
        raise UsageError(
            "A question is text, a list of text, images and files, or a list of Chat Completions "
            f"messages, not {type(question).__name__}."
        )
    if not all(isinstance(part, str | Image | File) for part in parts):
        from callsheet.models.protocols.chat_history import read_messages

        instructions, messages = read_messages(parts)
        if not messages:
            raise UsageError("The question has no message from a user.")
        return instructions, messages
    text = "\n".join(part for part in parts if isinstance(part, str))
    images = tuple(part for part in parts if isinstance(part, Image))
    files = tuple(part for part in parts if isinstance(part, File))
    if not (text.strip() or images or files):
        raise UsageError("The question is empty.")
    return "", [Prompt(text, images, files)]


def same_question(one: list[Message], other: list[Message]) -> bool:
    """Call ids are left out of the comparison, since reading a history may make them up."""
    return list(map(_content, one)) == list(map(_content, other))


def _content(message: Message) -> tuple[Any, ...]:
    attached = getattr(message, "images", ()), getattr(message, "files", ())
    return type(message), message.text, attached
