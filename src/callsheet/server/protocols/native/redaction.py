"""Takes out of a step what a caller is not shown: instructions, and a vendor's opaque state."""

from msgspec.structs import replace

from callsheet.messages import Message, Reply
from callsheet.server.request import Visit
from callsheet.server.rights import operates
from callsheet.steps import Nested, Noted, Opened, Replied, Step


def for_caller(visit: Visit, step: Step) -> Step:
    """The step without its instructions, unless the caller is an admin of the whole service."""
    if isinstance(step, Nested):
        return replace(step, step=for_caller(visit, step.step))
    if isinstance(step, Opened | Noted) and step.instructions and not operates(visit.caller):
        return replace(step, instructions="")
    return step


def without_opaque(step: Step) -> Step:
    if isinstance(step, Nested):
        return replace(step, step=without_opaque(step.step))
    if isinstance(step, Opened):
        return replace(step, question=[_bare(message) for message in step.question])
    return replace(step, reply=_bare(step.reply)) if isinstance(step, Replied) else step


def _bare(message: Message) -> Message:
    if not isinstance(message, Reply):
        return message
    return replace(message, opaque=None, calls=[replace(one, opaque=None) for one in message.calls])
