"""ReAct: tool calls for a model with no tool support, by asking for them in plain text.

The tools go into the instructions, and the history is told again as Thought, Action and
Observation. The loop sees the same replies and events as with any other model.
"""

from msgspec.structs import replace

from callsheet.events import Delta, ResetEvent, Sink, TextEvent
from callsheet.messages import Reply, Request, ToolResult
from callsheet.models.leaks import recovering_leaks
from callsheet.models.protocols.base import Send
from callsheet.models.react.prompt import without_tools
from callsheet.models.react.turn import read_turn
from callsheet.models.streaming import ReplyStream

_LOOKS = 64  # how often a growing reply is parsed, which keeps the work linear


def reacting(send: Send, *, local: bool = False) -> Send:
    """`local` says that `send` leads to the local model, which can be held to a grammar."""

    async def react(request: Request, sink: Sink | None) -> Reply:
        holdback = _AnswerHoldback(sink, request) if sink else None
        reply = await send(without_tools(request, local=local), holdback.feed if holdback else None)
        turn = read_turn(reply.text, request, whole=reply.finish == "stop")
        if holdback:
            holdback.settle(turn.answer, turn.thought)
        calls, correction = turn.calls, turn.correction or reply.correction
        if not calls and not (turn.final and turn.answer):
            calls = reply.calls  # written in the model's native format, in spite of the prompt
        return replace(
            reply,
            text=turn.answer,
            calls=calls,
            reasoning="\n".join(filter(None, (reply.reasoning, turn.thought))),
            finish="stop"
            if reply.finish == "cut" and calls and not calls[-1].cut
            else reply.finish,
            correction=None if calls or (turn.final and turn.answer) else correction,
            opaque=None,
        )

    # Only here are the tools known, which a call with no tags needs in order to be recognised.
    recovering = recovering_leaks(react)

    async def choose(request: Request, sink: Sink | None) -> Reply:
        if request.tools.tools or any(isinstance(said, ToolResult) for said in request.messages):
            return await recovering(request, sink)
        return await send(request, sink)

    return choose


class _AnswerHoldback(ReplyStream):
    """Holds a reply back until its Final Answer begins, and then passes that on."""

    def __init__(self, sink: Sink, request: Request) -> None:
        super().__init__(sink)
        self.request = request
        self._restart()

    def _restart(self) -> None:
        self.held: list[str] = []
        self.looks = 0
        self.due = self.answering = False

    def feed(self, event: Delta) -> None:
        if type(event) is ResetEvent:
            self._restart()
            self.thought.clear()
            self.take_back()
        elif type(event) is not TextEvent:
            self.sink(event)
        elif self.answering:
            self._answer(event.text)
        else:
            self.held.append(event.text)
            if (self.due or ":" in event.text or "：" in event.text) and self.looks < _LOOKS:
                self._look()

    def _look(self) -> None:
        self.looks += 1
        text = "".join(self.held)
        turn = read_turn(text, self.request, whole=False)
        if (turn.final or turn.calls) and not self.thought:
            self.think(turn.thought)
        self.due = turn.final
        if turn.calls:
            self.looks = _LOOKS
        elif turn.final and turn.open_ended and turn.answer.strip("*"):
            self.answering, self.held = True, []
            self._answer(turn.answer + text[len(text.rstrip()) :])

    def _answer(self, text: str) -> None:
        """Space is held until more follows, since an answer does not end in it."""
        if words := text.rstrip():
            self.say("".join(self.held) + words)
            self.held.clear()
        self.held.append(text[len(words) :])
