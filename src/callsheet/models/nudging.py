"""Asks a model to go on when it has answered a tool's result with nothing.

Claude does that when it thinks that its turn is over. Anthropic's guide to stop reasons says that
the same request then gets the same empty reply, and that a new user message is the remedy.
"""

from msgspec.structs import replace

from callsheet.messages import Message, Prompt, Reply, Request, ToolResult

NUDGE = Prompt("[Please continue. If the work is done, answer in the language of the question.]")


def ends_in_result(request: Request) -> bool:
    return bool(request.messages) and isinstance(request.messages[-1], ToolResult)


def nudged(request: Request) -> Request:
    return replace(request, messages=[*request.messages, NUDGE])


def with_earlier_nudges(request: Request) -> Request:
    """Put the nudge back before each reply that answered one.

    Anthropic refuses a reply's thinking if the messages before it are not the ones that it saw.
    """
    messages: list[Message] = []
    stale = request.stale
    for n, message in enumerate(request.messages):
        if isinstance(message, Reply) and message.nudged:
            messages.append(NUDGE)
            stale += n < request.stale
        messages.append(message)
    return replace(request, messages=messages, stale=stale)
