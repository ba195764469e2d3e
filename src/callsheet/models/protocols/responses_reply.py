"""Reading a Responses reply, whole or streamed."""

from decimal import Decimal
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import asdict

from callsheet.events import Sink
from callsheet.jsontext import Json
from callsheet.messages import Finish, Reply, ToolCall, Usage
from callsheet.models.faults import broken, read_error
from callsheet.models.prices import billed_by_provider
from callsheet.models.protocols import turns
from callsheet.models.protocols.finishes import is_block
from callsheet.models.protocols.reader import Reader


def words_of(message: Json) -> str:
    return "".join([part["text"] for part in message["content"]])


def answer_of(items: list[Json]) -> str:
    """A turn's text. Commentary counts only if there is no other, as before a call."""
    messages = [item for item in items if item["type"] == "message"]
    final = "".join([words_of(item) for item in messages if item.get("phase") != "commentary"])
    return final or "".join(map(words_of, messages))


def _is_hosted_use(item: Json) -> bool:
    """Whether a hosted tool ran. The search tool also opens pages, which is free."""
    if item["type"] == "web_search_call" and isinstance(action := item.get("action"), dict):
        return action.get("type") == "search"
    return bool(item["type"].endswith("_call"))


class _Part(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None
    annotations: list[Json] | None = None


class _Kind(Struct, gc=False):
    type: str


class _Item(Struct, gc=False):
    type: str
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Raw = turns.NULL
    namespace: str | None = None
    caller: Json | None = None  # the hosted program that made a call


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    reason: str | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None
    cost_in_usd_ticks: Any = None  # xAI
    cost: Any = None  # This and the next two are OpenRouter's.
    is_byok: Any = None
    cost_details: Any = None


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[Raw] | None = None
    incomplete_details: _Details | None = None
    usage: _Usage | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    output_index: int = 0
    delta: Any = None
    item: Raw = turns.NULL
    response: Raw = turns.NULL
    arguments: Any = None
    error: Any = None


_decode_kind = Decoder(_Kind).decode
_decode_item = Decoder(_Item).decode
_decode_response = Decoder(_Response).decode
_decode_event = Decoder(_Event).decode
_decode_text = Decoder(str).decode
_LAST = ("response.completed", "response.incomplete", "response.failed")
_THOUGHTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_NO_DETAILS = _Details()


class _Output:
    """An output item: what we read of it, and what goes back."""

    def __init__(self, raw: Raw, done: bool) -> None:
        kind = _decode_kind(raw).type
        known = kind in ("message", "reasoning", "function_call")
        self.item = item = _decode_item(raw) if known else _Item(kind)
        self.done = done and item.status not in ("incomplete", "in_progress")
        self.arguments = turns.text_of(item.arguments)
        # Some servers send an object here, in place of a string.
        if self.arguments.startswith('"'):
            self.arguments = _decode_text(item.arguments)
        self.kept: Json | None = None
        if kind == "message":
            content = [
                {"type": "output_text", "text": part.text, "annotations": part.annotations or []}
                for part in item.content or ()
                if part.text
            ]
            status = "completed" if self.done else "incomplete"
            fields = {"type": kind, "id": item.id, "role": "assistant", "status": status}
            self.kept = turns.present(fields | {"phase": item.phase, "content": content})
        elif kind == "reasoning":  # `status` comes out with it, but is refused going in.
            self.kept = {"summary": []} | turns.present(turns.decode_object(raw) | {"status": None})
        elif not known:
            self.kept = turns.present(turns.decode_object(raw))


class ResponsesReader(Reader):
    """Streams the deltas, but reads the reply from the last event, which repeats every item."""

    def __init__(self, sink: Sink | None) -> None:
        super().__init__(sink)
        self._outputs: dict[int, _Output] = {}
        self._fragments: dict[object, list[str]] = {}  # for a server that repeats no arguments
        self._commentary: set[int] = set()
        self._response = _Response()

    def take_whole(self, body: bytes) -> None:
        self._end(body, "")
        if self._response.output is None:
            raise read_error(None, body)

    def take_event(self, data: bytes) -> None:
        event = _decode_event(data)
        kind, index = event.type, event.output_index
        if isinstance(delta := event.delta, str):
            if kind == "response.output_text.delta":
                if index not in self._commentary:  # held back, in case an answer follows
                    self.say(delta)
            elif kind == "response.function_call_arguments.delta":
                self._pieces(index).append(delta)
            elif kind in _THOUGHTS:
                self.think(delta)
        elif kind in ("response.output_item.added", "response.output_item.done"):
            output = self._outputs[index] = _Output(event.item, kind.endswith("done"))
            if output.item.phase == "commentary":
                self._commentary.add(index)
        elif kind == "response.function_call_arguments.done":
            if event.arguments and isinstance(event.arguments, str):
                self._pieces(index)[:] = [event.arguments]
        elif kind in _LAST:
            self._end(bytes(event.response), kind.removeprefix("response."))
        elif kind == "error" or event.error:
            raise read_error(None, data)

    def _pieces(self, index: int) -> list[str]:
        item = self._outputs[index].item if index in self._outputs else None
        return self._fragments.setdefault(item and (item.id, item.call_id), [])

    def _end(self, body: bytes, status: str) -> None:
        self._response = response = _decode_response(body)
        if status in ("", "completed"):
            status = response.status or "completed"
        if response.error:
            raise read_error(None, body)
        if status not in ("completed", "incomplete"):
            raise broken(f"The provider left the reply unfinished, as {status:.40}.")
        response.status, self.ended = status, True
        if response.output:  # Some gateways leave it empty after sending the items.
            self._outputs = {n: _Output(raw, True) for n, raw in enumerate(response.output)}

    def reply(self) -> Reply | None:
        if not self.ended:
            return None
        calls, thoughts, refusals = [], [], []
        for output in self._outputs.values():
            item = output.item
            if item.type == "function_call":
                raw = output.arguments or "".join(self._fragments.get((item.id, item.call_id), ()))
                marks = {"id": item.id or None, "namespace": item.namespace, "caller": item.caller}
                state = turns.present(marks) or None
                calls.append(ToolCall(item.call_id or "", item.name or "", raw, opaque=state))
                calls[-1].cut = not output.done
            elif item.type == "reasoning":
                thoughts += [part.text for part in item.summary or item.content or () if part.text]
            else:
                refusals += [part.refusal for part in item.content or () if part.refusal]
        kept = [output.kept for output in self._outputs.values()]
        items = [item for item in kept if item]
        text = answer_of(items) or "".join(refusals or self.said)
        finish = self._finish(bool(refusals))
        phases = {i.get("phase") for i in items if i["type"] == "message" and i["content"]}
        if finish == "stop" and not calls and phases == {"commentary"}:
            finish = "paused"  # The model has only said what it is about to do.
        return turns.turn(text, calls, "\n\n".join(thoughts), finish, self.usage(), kept)

    def has_output(self) -> bool:
        return bool(self._outputs or self.said or self.thought)

    def usage(self) -> Usage:
        usage = self._response.usage or _Usage()
        cache = usage.input_tokens_details or _NO_DETAILS
        tokens = Usage(
            usage.input_tokens or 0,
            usage.output_tokens or 0,
            cache.cached_tokens or 0,
            (usage.output_tokens_details or _NO_DETAILS).reasoning_tokens or 0,
            cache.cache_write_tokens or 0,
        )
        items = (output.kept for output in self._outputs.values())
        if used := [item["type"] for item in items if item and _is_hosted_use(item)]:
            from callsheet.models.hosted import fees_of

            return tokens + fees_of(used)
        return tokens

    def cost(self) -> Decimal | None:
        return billed_by_provider(asdict(usage)) if (usage := self._response.usage) else None

    def _finish(self, refused: bool) -> Finish:
        reason = (self._response.incomplete_details or _NO_DETAILS).reason
        if refused or (reason and is_block(reason)):
            return "refused"
        # Some gateways call every response completed, and mark only its last item.
        last = [output.item.status for output in self._outputs.values()][-1:]
        return "cut" if reason or "incomplete" in (self._response.status, *last) else "stop"
