"""The route to a local model, which takes our zero-width spaces out of what the model copied.

That is the last step. Until a reply has been read for calls, copied markup has to stay plain text.
"""

from msgspec.structs import replace

from callsheet.events import Delta, ResetEvent, Sink
from callsheet.messages import Reply, Request
from callsheet.models.local import Embedded
from callsheet.models.pace import Pace
from callsheet.models.protocols.base import Target
from callsheet.models.route import Route


class LocalRoute(Route):
    def __init__(
        self, target: Target, model: Embedded, calling: str, pace: Pace | None, must_weigh: bool
    ) -> None:
        super().__init__(target, model.send, calling, pace, must_weigh)
        self._model = model

    async def send(self, request: Request, sink: Sink | None) -> Reply:
        reply = await super().send(request, self._restoring(sink) if sink else None)
        restore = self._model.markup.restore
        reply.text, reply.reasoning = restore(reply.text), restore(reply.reasoning)
        for call in reply.calls:
            call.raw = restore(call.raw)
        return reply

    def _restoring(self, sink: Sink) -> Sink:
        last: dict[str, str] = {}  # the latest character of each type of delta

        def passing(delta: Delta) -> None:
            if isinstance(delta, ResetEvent):
                last.clear()
                sink(delta)
                return
            before, last[delta.type] = last.get(delta.type, ""), delta.text[-1:]
            text = self._model.markup.restore(before + delta.text)[len(before) :]
            if text or not delta.text:  # An empty sketch has a meaning, so none is made here.
                sink(replace(delta, text=text))

        return passing
