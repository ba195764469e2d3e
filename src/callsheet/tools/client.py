"""The tools that come with a request, for its client to run."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from callsheet.context import Caller
from callsheet.errors import UsageError
from callsheet.jsontext import encode
from callsheet.messages import Declaration
from callsheet.tools.extended import Extended, taken_names
from callsheet.tools.menu import Menu
from callsheet.tools.tool import Options, Tool
from callsheet.tools.toolbox import Toolbox

MAX_CLIENT_TOOLS = 512
MAX_CLIENT_SECONDS = 1  # of CPU
_KEPT_SETS = 32
_KEPT_BYTES = 200_000  # of one set's declarations
_kept: dict[tuple[Menu, bytes], Toolbox] = {}  # The one that was used last comes last.


def with_client_tools(
    base: Toolbox, caller: Caller | None, declared: Sequence[Declaration]
) -> Toolbox:
    """The toolbox with a client's tools.

    A client sends the same ones with every request, so the last few sets stay compiled.
    """
    text = encode(declared)
    key = base._menu(caller), text
    made = _kept.pop(key, None) or WithClientTools(base, declared)
    if len(text) <= _KEPT_BYTES:
        _kept[key] = made
        for oldest in list(_kept)[:-_KEPT_SETS]:
            _kept.pop(oldest, None)
    return made


class WithClientTools(Extended):
    """An open toolbox, and tools that a client runs itself, which are only declared and checked."""

    def __init__(self, base: Toolbox, declared: Sequence[Declaration]) -> None:
        """A tool with the name of one of ours is dropped: a chat UI's user can't rename it."""
        taken = taken_names(base)
        super().__init__(base, _client_tools([one for one in declared if one.name not in taken]))

    def is_client(self, name: str) -> bool:
        return name in self.tools


def _client_tools(declared: Sequence[Declaration]) -> Iterator[Tool]:
    if len(declared) > MAX_CLIENT_TOOLS:
        raise UsageError(f"A request may bring at most {MAX_CLIENT_TOOLS} tools.")
    # Nothing of ours runs for these tools, so to the ledger and the order of calls they are reads.
    deadline = time.thread_time() + MAX_CLIENT_SECONDS
    for d in declared:
        if time.thread_time() > deadline:
            raise UsageError("The request's tools take too long to compile. Send simpler schemas.")
        options: Options = {"strict": d.strict, "read_only": True, "untrusted": True}
        made = Tool.from_schema(d.name, d.description, d.parameters, _elsewhere, **options)
        made.guarded = "never"  # What a client runs is for that client to allow.
        yield made


def _elsewhere(**arguments: Any) -> NoReturn:
    raise UsageError("This tool is run by the client that declared it.")
