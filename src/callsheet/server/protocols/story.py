"""Tells a run to a chat client. What is told is decided here, and how by the protocol's `Encoder`.

- Text can't be taken back, so a round that is tried again goes on from what was sent.
- A typed answer may yet be corrected, so it is sent only once it has passed.
- A client takes an open call for one that it must wait for or run. So a call of ours is shown only
  when its turn has come, and a call of the client's own only when the run waits for nothing else.
- Of a child run, only the calls that wait are shown. Its text is no part of the answer.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from callsheet.calls import Call
from callsheet.events import (
    CallEvent,
    ChildEvent,
    Event,
    ReasoningEvent,
    ResetEvent,
    ResultEvent,
    TextEvent,
)
from callsheet.files import File
from callsheet.jsontext import Json, encode_for_wire
from callsheet.messages import Usage
from callsheet.run import Handle, Run, as_of, stored_events
from callsheet.server import problems
from callsheet.server.problems import Problem
from callsheet.server.protocols import client_calls
from callsheet.server.protocols.exchange import notice
from callsheet.server.protocols.transcript import Transcript
from callsheet.server.request import Visit
from callsheet.server.sse import EventStream, data_frame
from callsheet.steps import Replied

Kind = Literal["text", "reasoning"]
UNFINISHED = "This call has not finished."


class Ending(NamedTuple):
    run: Run[Any]
    report: Json  # the run as the native API gives it
    prompts: list[Call]  # what the client's UI must put to a person. Each `id` is a ticket.
    outgoing: list[Call]  # what the client must run


class Encoder(ABC):
    """Writes frames to `out`. A part is some text or reasoning, and one is open at a time."""

    headers: Sequence[tuple[bytes, bytes]] = ()
    gap = ""  # what stands between the texts of two rounds
    shows_open_calls = True  # Otherwise a call is shown only with its result.
    prompts_for_approvals = True  # Otherwise the text says where to decide.
    prompts_for_answers = False  # Otherwise the text asks, and the next message answers.

    def __init__(self) -> None:
        self.out: list[bytes] = []

    def send(self, type: str, **fields: object) -> None:
        self.out.append(data_frame({"type": type, **fields}))

    def take(self) -> bytes:
        frames = b"".join(self.out)
        self.out.clear()
        return frames

    def begin_round(self) -> None:  # noqa: B027
        """What follows belongs to a new reply of the model."""

    def open_part(self, kind: Kind) -> None:  # noqa: B027
        """Deltas of this kind follow."""

    @abstractmethod
    def delta(self, text: str) -> None: ...

    def close_part(self) -> None:  # noqa: B027
        """The open part is whole."""

    def call(self, call: Call) -> None:  # noqa: B027
        """Show a call of ours, in a form that the client will not run."""

    def result(self, call: Call, files: Sequence[File]) -> None:  # noqa: B027
        """Show how a call that has been shown ended."""

    @abstractmethod
    def end(self, ending: Ending, shown: Mapping[str, bool]) -> None:
        """The run has its answer, or waits. `shown` is as in `Story`."""

    @abstractmethod
    def fail(self, problem: Problem) -> None:
        """End a stream whose run has failed, was cancelled or was interrupted."""


class Story:
    """Tells one response.

    The client already knows the run's first `since` steps. `shown` has the ids of the calls that it
    holds, each with whether it holds the call's result too.
    """

    def __init__(
        self,
        visit: Visit,
        encoder: Encoder,
        run: Run[Any],
        since: int = 0,
        shown: Mapping[str, bool] | None = None,
    ) -> None:
        self._visit, self._encoder, self._since = visit, encoder, since
        self._shown = dict(shown or {})
        self._is_typed = run.opened.output is not None
        self._client_tools = {tool.name for tool in run.opened.client_tools}
        self._transcript = Transcript(encoder.gap)
        self._part: Kind | None = None
        self._is_in_round = False
        self._queue: dict[str, Call] = {}  # our calls that have no result yet, in order

    def stream(self, handle: Handle) -> EventStream:
        """The response that tells what the client has missed, and then follows the handle."""
        return self._response(self._follow(handle))

    def stream_stored(self, run: Run[Any]) -> EventStream:
        async def frames() -> AsyncIterator[bytes]:
            self.retell(run, with_reasoning=False)
            yield self._encoder.take()

        return self._response(frames())

    def retell(self, run: Run[Any], *, with_reasoning: bool) -> None:
        """Tell a run that has stopped. A failure raises its `Problem`."""
        for event in stored_events(run, self._since, with_reasoning=with_reasoning):
            self._tell(event, run)
        self._end(run)

    def _response(self, frames: AsyncIterator[bytes]) -> EventStream:
        return EventStream(self._visit, frames, self._encoder.headers, self._failure)

    async def _follow(self, handle: Handle) -> AsyncIterator[bytes]:
        encoder = self._encoder
        for event in stored_events(handle.run, self._since, handle.since):
            self._tell(event, handle.run)
        if encoder.out:
            yield encoder.take()
        try:
            async for event in handle:
                if type(event) is TextEvent:
                    self._text(event.text)
                else:
                    self._tell(event, handle.run)
                if encoder.out:
                    yield encoder.take()
        except Exception as error:
            raise problems.interrupted(handle.id, error) from None
        self._end(await self._visit.stopped(handle))
        yield encoder.take()

    def _tell(self, event: Event, run: Run[Any]) -> None:
        match event:
            case TextEvent():
                self._text(event.text)
            case ReasoningEvent() if event.text and not self._transcript.retelling:
                self._say("reasoning", event.text)
            case ResetEvent():
                self._transcript.reset()
            case CallEvent(call):
                self._enter_round()
                self._close_part()
                self._transcript.end_round()
                if call.name not in self._client_tools:
                    self._queue[call.id] = call
                    self._show_next()
            case ResultEvent(call):
                self._is_in_round = False
                # The client is not told the result of its own call, which it has just sent.
                if call.held != "client" or not self._since:
                    self._result(call, _files(run, call))
                self._queue.pop(call.id, None)
                self._show_next()
            case ChildEvent(event=ResultEvent(call)) if call.held not in (None, "child"):
                # The client was never asked about a call of an agent that a tool ran for itself.
                if not run.state.maker_of(call.id).is_copy:
                    self._result(call, _files(run, call))

    def _text(self, text: str) -> None:
        if not self._is_typed and (text := self._transcript.add(text)):
            self._say("text", text)

    def _say(self, kind: Kind, text: str) -> None:
        if self._part != kind:
            self._close_part()
            self._enter_round()
            self._encoder.open_part(kind)
            self._part = kind
        self._encoder.delta(text)

    def _paragraph(self, text: str) -> None:
        if text := self._transcript.paragraph(text):
            self._close_part()
            self._say("text", text)

    def _close_part(self) -> None:
        if self._part:
            self._part = None
            self._encoder.close_part()

    def _enter_round(self) -> None:
        if not self._is_in_round:
            self._is_in_round = True
            self._encoder.begin_round()

    def _show(self, call: Call) -> None:
        if call.id not in self._shown:
            self._shown[call.id] = False
            self._encoder.call(call)

    def _show_next(self) -> None:
        if self._queue and self._encoder.shows_open_calls:
            self._show(next(iter(self._queue.values())))

    def _result(self, call: Call, files: Sequence[File]) -> None:
        self._close_part()
        self._show(call)
        if not self._shown[call.id]:
            self._shown[call.id] = True
            self._encoder.result(call, files)

    def _end(self, run: Run[Any]) -> None:
        if problem := problems.of_run(run):
            raise problem
        if self._is_typed:
            self._paragraph(_typed_answer(run))
        elif not self._transcript.stands:
            if not run.state.corrections:
                raise self._broken_off(run)
            self._paragraph(run.text)
        if not (prompts := [call for call in run.pending if self._prompts_for(call)]):
            self._settle_open_calls(run)
            self._paragraph(notice(self._visit, run))
        self._close_part()
        ending = Ending(run, self._visit.describe(run), prompts, client_calls.outgoing(run))
        self._encoder.end(ending, self._shown)

    def _prompts_for(self, call: Call) -> bool:
        if call.held == "ask":
            return self._encoder.prompts_for_answers
        return self._encoder.prompts_for_approvals and call.held not in ("client", "later")

    def _settle_open_calls(self, run: Run[Any]) -> None:
        """End the calls that this message will tell no more of, so that the client doesn't wait."""
        for call in run.every_call if False in self._shown.values() else ():
            if call.id in self._shown and call.held != "client":
                stand_in = call if call.outcome else replace(call, outcome="ok", result=UNFINISHED)
                self._result(stand_in, ())

    def _broken_off(self, run: Run[Any]) -> Problem:
        message = (
            "The model's reply broke off, and its second attempt began differently from the "
            f"text that was sent. The whole answer is at {self._visit.link(run.id)}"
        )
        return Problem(424, "interrupted", message, run=run.as_dict())

    def _failure(self, problem: Problem) -> bytes:
        self._close_part()
        self._encoder.fail(problem)
        return self._encoder.take()


def last_words(visit: Visit, run: Run[Any], since: int) -> str:
    """The text of a response that holds only the run's last reply, and what it waits for."""
    has_reply = any(isinstance(step, Replied) for step in run.state.steps[since:])
    said = _typed_answer(run) if run.opened.output is not None else run.text if has_reply else ""
    return "\n\n".join(filter(None, (said, notice(visit, run))))


def usage_since(run: Run[Any], since: int) -> Usage:
    """The run's usage, less what earlier responses have reported."""
    return run.usage - as_of(run, since).usage if since else run.usage


def _files(run: Run[Any], call: Call) -> Sequence[File]:
    state = run.state.find(call.id)
    return state.result.files if state and state.result else ()


def _typed_answer(run: Run[Any]) -> str:
    return encode_for_wire(run.as_dict()["answer"]).decode() if run.status == "done" else ""
