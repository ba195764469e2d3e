"""Knows the requests that chat UIs send on their own account, for a title, tags or follow-ups.

They quote the conversation, so a model with tools might do again what the user asked for.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from callsheet.messages import Message, Prompt


class Wording(NamedTuple):
    """A request is this client's if its system text and its one user message begin so."""

    client: str
    system: str
    message: str


WORDINGS = (
    # A real question about a file begins with "### Task:" too, but then comes its <context>.
    Wording("Open WebUI", r"", r"### Task:\n(?:(?!<context>).){0,4000}?\n<chat_history>\n"),
    Wording("Open WebUI", r"", r"### Task:\nSummarize the conversation history that will be comp"),
    Wording("Open WebUI", r"", r"Your task is to reflect the speaker's likely facial expression "),
    Wording("Open WebUI", r"", r"You have been provided with a set of responses from various mod"),
    Wording("Open WebUI", r"Available Tools: .*\nYour task is to choose and ", r"History:|Query:"),
    Wording("Open WebUI", r"You are Open WebUI's private memory reviewer\.", r""),
    Wording("LibreChat", r"\Z", r"Provide a concise, 5-word-or-less title .{0,120}Conversation:\n"),
    Wording("LibreChat", r"\Z", r"Analyze this conversation and provide:\n1\. The detected lang"),
    Wording("Cherry Studio", r"Summarize the conversation into a title in .{1,60} within 10 ", r""),
    Wording("Cherry Studio", r"总结给出的会话，将其总结为语言为.{1,60}10 ?字内标题", r""),
    Wording("LobeChat", r"You are a professional conversation summarizer\. Generate a conc", r""),
    Wording("LobeChat", r"You're an assistant who's good at extracting key takeaways", r"<chat_h"),
    Wording("LobeChat and Cherry Studio", r"你是一名擅长会话的助理，你需要将用户的会话总结为", r""),
)


def is_background(system: str, messages: Sequence[Message]) -> bool:
    if len(messages) != 1 or not isinstance(messages[0], Prompt):
        return False
    text = messages[0].text.lstrip()
    return any(
        re.match(one.system, system.lstrip(), re.DOTALL) and re.match(one.message, text, re.DOTALL)
        for one in WORDINGS
    )
