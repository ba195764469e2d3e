"""What a stored step becomes when the text that it copied is forgotten (see `copies.py`)."""

from typing import Any

from msgspec.structs import replace

from callsheet.calls import Doubt
from callsheet.messages import Prompt, Reply, ToolCall
from callsheet.steps import (
    FORGOTTEN,
    START,
    Decided,
    Ended,
    Held,
    Late,
    Nested,
    Noted,
    Opened,
    OwnStep,
    Ref,
    Replied,
    Result,
    Step,
    Summarized,
)

GONE = f"[This text came from {FORGOTTEN}.]"
NO_NAME = "forgotten"  # No tool's check of `ctx.calls` will take such a call for one of its own.


def emptied(step: Step) -> Step:
    """The step without what it quoted of another run."""
    if isinstance(step, Nested):
        return replace(step, step=_without_quotes(step.step), quotes=())
    return _without_quotes(step)


def _without_quotes(step: OwnStep) -> OwnStep:
    match step:
        case Summarized():
            return replace(step, text="", until=START, tried=START, quotes=(), extends=None)
        case Held():
            return replace(step, doubts=tuple(Doubt(d.value, d.argument) for d in step.doubts))
        case Noted():
            return replace(step, text=f"[Here was news of {FORGOTTEN}.]", about=None)
        case Result(about=Ref(call=call)):
            text = f"The same call was already made, in {FORGOTTEN}. Nothing was repeated."
            return replace(step, text=text, whole="", about=Ref(None, call))
        case Result():
            return replace(step, text=GONE, whole="", recalled=())
        case Replied():  # A script's output.
            return replace(step, reply=replace(step.reply, text=GONE))
        case Ended():  # A script's error.
            return replace(step, message=GONE)
    return step


def outline(copy: Nested) -> Nested:
    """A copy of a forgotten run's step, with only what the ledger and the usage rest on."""
    return replace(copy, step=_outline(copy.step), quotes=())


def _outline(step: OwnStep) -> OwnStep:
    bare: dict[str, Any] = {}
    match step:
        case Opened():
            bare = {"question": [Prompt(GONE)], "instructions": "", "fingerprint": None}
            bare |= {"caller": None, "user": None, "scopes": ()}
        case Replied(reply=reply):
            calls = [ToolCall(c.id, NO_NAME, "{}", id=c.id, name=NO_NAME) for c in reply.calls]
            billed: dict[str, Any] = {"usage": reply.usage, "wasted": reply.wasted}
            bare = {"reply": Reply(GONE, calls, model=reply.model, cost=reply.cost, **billed)}
        case Held():
            bare = {"why": GONE, "arguments": "{}", "waits": {}, "doubts": (), "schema": None}
        case Decided():
            bare = {"by": None, "reason": "", "said": None, "whole": "", "files": ()}
            bare["result"] = None if step.result is None else GONE
            bare["edit"] = step.edit and replace(step.edit, before="{}", after="{}", checked="{}")
        case Result():
            bare = {"text": GONE, "whole": "", "images": (), "files": ()}
        case Late():
            bare = {"text": GONE, "files": ()}
        case Noted():
            bare = {"text": step.text and GONE, "instructions": None}
        case Summarized():
            return _without_quotes(step)
        case Ended():
            bare = {"message": step.message and GONE, "answer": "", "mended": ""}
    return replace(step, **bare)
