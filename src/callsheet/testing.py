"""A model that follows a script, so that a test of a tool flow needs no network."""

import re
from collections import deque
from typing import Any, Self

from msgspec.structs import replace

from callsheet.agent import Agent
from callsheet.background import wait_for
from callsheet.errors import ModelError
from callsheet.events import Sink, TextEvent
from callsheet.exports import Recording, read_export, replies_of
from callsheet.messages import Reply, Request, ToolCall
from callsheet.models.faults import fault
from callsheet.models.model import Model
from callsheet.replay import Replay, replay
from callsheet.run.view import Run
from callsheet.tools.results import render

__all__ = ["Script", "call", "fail", "replay", "replay_sync"]


def replay_sync(agent: Agent[Any], source: Recording | Run[Any], **options: Any) -> Replay:
    """`replay`, for blocking code."""
    return wait_for(replay(agent, source, **options))


def call(name: str, raw: str | None = None, /, **arguments: object) -> ToolCall:
    """A call with these arguments, or with `raw` as their text, however broken."""
    return ToolCall("", name, render(arguments, 2**31)[0] if raw is None else raw)


def fail(status: int, message: str = "The script failed on purpose.") -> ModelError:
    """An HTTP error from the provider. One that may pass is retried, without the wait."""
    return fault(status, message)


class Script(Model):
    """Gives its replies in order, and keeps what it was asked in `requests`.

    A reply is text, `call(...)`, a list of calls, `fail(status)`, an object to answer with as
    JSON, or a function from the request to one of those.
    """

    backoff = 0.0

    def __init__(self, *replies: object, **options: Any) -> None:
        super().__init__("openai-chat:script", base_url="http://script.invalid", **options)
        self.replies = deque(replies)
        self.requests: list[Request] = []

    @classmethod
    def from_export(cls, source: Recording) -> Self:
        """The replies of a run from `callsheet runs export`. Its tools then really run."""
        replies = replies_of(read_export(source).runs[-1])
        return cls(*(replace(one, calls=[replace(c, id="") for c in one.calls]) for one in replies))

    async def send(self, request: Request, sink: Sink | None) -> Reply:
        self.requests.append(request)
        if not self.replies:
            last = request.messages[-1].text
            raise AssertionError(f"The script has no reply {len(self.requests)}, to {last!r:.300}.")
        line = self.replies.popleft()
        reply = _reply(line(request) if callable(line) else line)
        if sink:
            for word in re.findall(r"\s*\S+|\s+", reply.text):
                sink(TextEvent(word))
        # The loop fills calls in, so each use of a line gets its own.
        return replace(reply, calls=[replace(one) for one in reply.calls])


def _reply(line: object) -> Reply:
    match line:
        case ModelError():
            raise line
        case Reply():
            return line
        case ToolCall():
            return Reply(calls=[line])
        case [ToolCall(), *_]:
            return Reply(calls=[one for one in line if isinstance(one, ToolCall)])
    return Reply(render(line, 2**31)[0])
