"""A model that writes a given text, for the wrappers that read calls out of text."""

from itertools import pairwise

from callsheet.events import ReasoningEvent, ResetEvent, SketchEvent, TextEvent
from callsheet.messages import Declaration, Declarations, Prompt, Reply, Request


def declared(name, **properties):
    return Declaration(name, f"The tool {name}.", {"type": "object", "properties": properties})


TOOLS = Declarations.of(
    [
        declared("tide", port={"type": "string"}, days={"type": "integer"}),
        declared("search", query={"type": "string"}),
        declared("now"),
    ]
)
ARGS = '{"port": "Hull", "days": 2}'


def asking(*messages, **options):
    messages = [Prompt(m) if isinstance(m, str) else m for m in messages or ["When is high tide?"]]
    return Request(messages, **{"tools": TOOLS, **options})


def finish_now(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("It waited for something.")


def play(wrap, text, request=None, cuts=None, **fields):
    """The reply, and the events if `cuts` says where to split the stream."""

    async def send(request, sink):
        for start, end in pairwise([0, *sorted(cuts), len(text)]) if sink else ():
            sink(TextEvent(text[start:end]))
        return Reply(text, **fields)

    events = []
    sink = None if cuts is None else events.append
    return finish_now(wrap(send)(request or asking(), sink)), events


def read(wrap, text, request=None, **fields):
    """The whole reply, once streams of it have been seen to agree."""
    whole, _ = play(wrap, text, request, **fields)
    for size in (1, 3, len(text) or 1):
        reply, events = play(wrap, text, request, range(0, len(text), size), **fields)
        assert reply == whole
        assert shown(events) == whole.text
    return whole


def shown(events):
    texts = []
    for event in events:
        if isinstance(event, ResetEvent):
            texts.clear()
        elif not isinstance(event, ReasoningEvent | SketchEvent):
            texts.append(event.text)
    return "".join(texts)


def runnable(reply):
    return [(call.wire_name, call.raw) for call in reply.calls if not call.cut]
