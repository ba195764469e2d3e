"""Checks the options of a run, before anything is stored."""

from callsheet.context import Caller
from callsheet.digests import key_of
from callsheet.errors import IdTaken, UsageError
from callsheet.messages import Message
from callsheet.run.output import same_output
from callsheet.run.question import same_question
from callsheet.run.view import Run
from callsheet.steps import Opened
from callsheet.tools.toolbox import Toolbox

NAME_CHARS = 512


def checked_name(what: str, name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= NAME_CHARS:
        raise UsageError(f"{what} must be text of 1 to {NAME_CHARS} characters, not {name!r:.60}.")
    return name


def check_options(after: object, thread: object, id: object, caller: object) -> None:
    if after is not None and thread is not None:
        raise UsageError("Give after= or thread=, not both.")
    if caller is not None and not isinstance(caller, Caller):
        raise UsageError(f'caller= takes Caller("id", scopes=[...]), not {caller!r:.60}.')
    if thread is not None:
        checked_name("thread=", thread)
    if id is not None:
        checked_name("id=", id)
    if after is not None and not isinstance(after, Run):
        checked_name("after=", after)


def read_choice(choice: str | None, toolbox: Toolbox, caller: Caller | None) -> str:
    if choice is None or choice in ("auto", "none"):
        return choice or "auto"
    names = [tool.name for tool in toolbox.visible(caller)]
    name = getattr(choice, "name", choice)  # A Tool does too.
    if name in names or (name == "required" and names) or toolbox.is_client(str(name)):
        return str(name)
    choices = ", ".join(["auto", "none", *(["required"] if names else []), *names[:20]])
    raise UsageError(f"tool_choice can't be {choice!r:.60}. It may be: {choices}.")


def has_system(opened: Opened, system: str) -> bool:
    """Whether the run was asked with this system text. A run of 0.2 has only its instructions."""
    asked = opened.fingerprint
    return asked.system == key_of(system) if asked else opened.instructions.endswith(system)


def _has_messages(opened: Opened, wanted: Opened, messages: list[Message]) -> bool:
    old, new = opened.fingerprint, wanted.fingerprint
    if old and new:
        return (old.history, old.rest) == (new.history, new.rest)
    return same_question(opened.question, messages)


def check_same_run(opened: Opened, wanted: Opened, system: str, messages: list[Message]) -> None:
    """A known id must come with the request that it was first given with."""
    for what, same in (
        ("caller", opened.owner == wanted.owner),
        ("agent", opened.agent == wanted.agent),
        ("question", _has_messages(opened, wanted, messages)),
        ("system text", has_system(opened, system)),
        ("set of client tools", opened.client_tools == wanted.client_tools),
        ("tool_choice", opened.tool_choice == wanted.tool_choice),
        ("thread", opened.thread == wanted.thread),
        ("output type", same_output(opened.output, wanted.output)),
    ):
        if not same:
            raise IdTaken(
                f"The id {wanted.run!r} was already used with another {what}. "
                "Use a new id, or forget() that run first."
            )
