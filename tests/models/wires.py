"""Made-up traffic in all four protocols, written from the official SDKs' types.

A `Wire` turns one neutral `Turn` into a response or a stream, and reads a request back into
neutral terms. Arguments are spliced in as text, so that broken ones reach us as they are.
"""

import json
from dataclasses import dataclass

from tests import provider as chat

SIGNATURE = "c2lnbmF0dXJl"
CACHE = {"cached_tokens": 4, "cache_write_tokens": 1}


@dataclass
class Turn:
    text: str = ""
    calls: tuple = ()  # (id, name, arguments as text)
    finish: str = "stop"  # or "cut" or "refused"
    thinks: bool = False


def dumps(value):
    """JSON in which {"RAW": text} stands for that text."""
    if isinstance(value, dict) and "RAW" in value:
        return value["RAW"]
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)}: {dumps(v)}" for k, v in value.items()) + "}"
    return (
        "[" + ", ".join(map(dumps, value)) + "]" if isinstance(value, list) else json.dumps(value)
    )


def pieces(text, size=10):
    return [text[i : i + size] for i in range(0, len(text), size)]


class ChatWire:
    """Every turn costs 10 tokens in (4 cached) and 5 out (2 of them reasoning)."""

    protocol, model = "openai-chat", "openai-chat:test"
    overloaded = ({"error": {"message": "Overloaded", "type": "server_error"}},)

    def whole(self, turn):
        message = {"role": "assistant", "content": turn.text or None}
        if turn.finish == "refused":
            message["refusal"] = "No."
        message["tool_calls"] = [
            {"index": n, "id": id, "function": {"name": name, "arguments": arguments}}
            for n, (id, name, arguments) in enumerate(turn.calls)
        ]
        if turn.thinks:
            message["reasoning_content"] = SIGNATURE
        usage = chat.USAGE | {"prompt_tokens_details": CACHE}
        usage["completion_tokens_details"] = {"reasoning_tokens": 2}
        finish = {"cut": "length", "refused": "stop"}.get(turn.finish, turn.finish)
        return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}

    def events(self, turn):
        whole = self.whole(turn)
        choice = whole["choices"][0]
        deltas = [{"content": piece} for piece in pieces(turn.text)]
        deltas.append(choice["message"] | {"content": None})
        last = {"choices": [{"delta": {}, "finish_reason": choice["finish_reason"]}]}
        return [*({"choices": [{"delta": delta}]} for delta in deltas), whole | last]

    def calls(self, request):
        made = (call for m in request["messages"] for call in m.get("tool_calls", ()))
        return [
            (c["id"], c["function"]["name"], json.loads(c["function"]["arguments"])) for c in made
        ]

    def results(self, request):
        return [
            (m["tool_call_id"], m["content"]) for m in request["messages"] if m["role"] == "tool"
        ]

    def choice(self, request):
        choice = request.get("tool_choice", "auto")
        return choice if isinstance(choice, str) else choice["function"]["name"]

    def schema(self, request):
        return request["response_format"]["json_schema"]["schema"]


class ResponsesWire:
    protocol, model = "openai-responses", "openai:gpt-5.5"
    overloaded = ({"type": "error", "error": {"code": "server_error", "message": "Overloaded"}},)

    def message(self, text, **fields):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        return item | {"content": content} | fields

    def whole(self, turn):
        output = []
        if turn.thinks:
            summary = [{"type": "summary_text", "text": "Hmm."}]
            state = {"summary": summary, "encrypted_content": SIGNATURE}
            output.append({"type": "reasoning", "id": "rs_1", **state})
        if turn.text:
            output.append(self.message(turn.text))
        for n, (id, name, arguments) in enumerate(turn.calls):
            call = {"call_id": id, "name": name, "arguments": arguments}
            output.append({"type": "function_call", "id": f"fc_{n}", **call})
        if turn.finish == "refused":
            output.append(self.message("", content=[{"type": "refusal", "refusal": "No."}]))
        usage = {"input_tokens": 10, "input_tokens_details": CACHE}
        usage |= {"output_tokens": 5, "output_tokens_details": {"reasoning_tokens": 2}}
        response = {"status": "completed", "output": output, "usage": usage}
        if turn.finish == "cut":
            response |= {"status": "incomplete"}
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        return response

    def events(self, turn):
        return self.events_of(self.whole(turn))

    def events_of(self, response):
        events = []
        for n, item in enumerate(response["output"]):
            start = item | {key: [] for key in ("content", "summary") if key in item}
            start |= {key: "" for key in ("arguments", "encrypted_content") if key in item}
            steps = [("output_item.added", {"item": start})]
            for kind, text in (
                ("output_text", "".join(part.get("text", "") for part in item.get("content", ()))),
                ("reasoning_summary_text", "".join(p["text"] for p in item.get("summary", ()))),
                ("function_call_arguments", item.get("arguments", "")),
            ):
                steps += [(f"{kind}.delta", {"delta": piece}) for piece in pieces(text)]
            steps.append(("output_item.done", {"item": item}))
            events += [{"type": f"response.{k}", "output_index": n, **rest} for k, rest in steps]
        return [*events, {"type": f"response.{response['status']}", "response": response}]

    def calls(self, request):
        made = (item for item in request["input"] if item.get("type") == "function_call")
        return [(call["call_id"], call["name"], json.loads(call["arguments"])) for call in made]

    def results(self, request):
        return [(item["call_id"], item["output"]) for item in request["input"] if "output" in item]

    def choice(self, request):
        choice = request.get("tool_choice", "auto")
        return choice if isinstance(choice, str) else choice["name"]

    def schema(self, request):
        return request["text"]["format"]["schema"]


class AnthropicWire:
    protocol, model = "anthropic", "anthropic:claude-haiku-4-5"
    overloaded = (
        {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    )

    def whole(self, turn):
        content = []
        if turn.thinks:
            content.append({"type": "thinking", "thinking": "Hmm.", "signature": SIGNATURE})
        if turn.text:
            content.append({"type": "text", "text": turn.text})
        for id, name, arguments in turn.calls:
            content.append(
                {"type": "tool_use", "id": id, "name": name, "input": {"RAW": arguments}}
            )
        usage = {"input_tokens": 5, "cache_creation_input_tokens": 1, "cache_read_input_tokens": 4}
        usage |= {"output_tokens": 5, "output_tokens_details": {"thinking_tokens": 2}}
        reasons = {"stop": "end_turn", "cut": "max_tokens", "refused": "refusal"}
        reason = reasons.get(turn.finish, turn.finish)
        message = {"type": "message", "id": "msg_1", "role": "assistant", "model": "test"}
        return message | {"content": content, "stop_reason": reason, "usage": usage}

    def events(self, turn):
        return self.events_of(self.whole(turn))

    def events_of(self, message):
        first = {
            "content": [],
            "stop_reason": None,
            "usage": message["usage"] | {"output_tokens": 1},
        }
        events = [{"type": "message_start", "message": message | first}, {"type": "ping"}]
        for n, block in enumerate(message["content"]):
            start, deltas = dict(block), []
            for field in ("text", "thinking", "signature"):
                if field in block:
                    start[field] = ""
                    deltas += [{"type": f"{field}_delta", field: p} for p in pieces(block[field])]
            if "input" in block:
                start["input"] = {}
                text = dumps(block["input"])
                deltas += [{"type": "input_json_delta", "partial_json": p} for p in pieces(text)]
            events.append({"type": "content_block_start", "index": n, "content_block": start})
            events += [{"type": "content_block_delta", "index": n, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": n})
        last = {"delta": {"stop_reason": message["stop_reason"]}, "usage": {"output_tokens": 5}}
        return [*events, {"type": "message_delta", **last}, {"type": "message_stop"}]

    def blocks(self, request, kind):
        return [b for m in request["messages"] for b in m["content"] if b["type"] == kind]

    def calls(self, request):
        return [(b["id"], b["name"], b["input"]) for b in self.blocks(request, "tool_use")]

    def results(self, request):
        return [(b["tool_use_id"], b["content"]) for b in self.blocks(request, "tool_result")]

    def choice(self, request):
        choice = request.get("tool_choice", {"type": "auto"})
        return choice.get("name") or choice["type"].replace("any", "required")

    def schema(self, request):
        return request["output_config"]["format"]["schema"]


class GeminiWire:
    protocol, model = "gemini", "gemini:gemini-3-flash"
    overloaded = ({"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}},)

    def whole(self, turn):
        parts = [{"text": piece} for piece in pieces(turn.text)]
        calls = [
            {"functionCall": {"id": id, "name": name, "args": {"RAW": arguments}}}
            for id, name, arguments in turn.calls
        ]
        if turn.thinks:
            calls = calls or [{"text": ""}]
            calls[0]["thoughtSignature"] = SIGNATURE
            parts.insert(0, {"text": "Hmm.", "thought": True})
        usage = {"promptTokenCount": 10, "cachedContentTokenCount": 4}
        usage |= {"candidatesTokenCount": 3, "thoughtsTokenCount": 2}
        reasons = {"stop": "STOP", "cut": "MAX_TOKENS", "refused": "SAFETY"}
        content = {"role": "model", "parts": parts + calls}
        candidate = {"content": content, "finishReason": reasons.get(turn.finish, turn.finish)}
        return {"candidates": [candidate], "usageMetadata": usage}

    def events(self, turn):
        whole = self.whole(turn)
        parts = whole["candidates"][0].pop("content")["parts"]
        return [*({"candidates": [{"content": {"parts": [part]}}]} for part in parts), whole]

    def parts(self, request, kind):
        return [p[kind] for content in request["contents"] for p in content["parts"] if kind in p]

    def calls(self, request):
        return [(c["id"], c["name"], c["args"]) for c in self.parts(request, "functionCall")]

    def results(self, request):
        return [(r["id"], *r["response"].values()) for r in self.parts(request, "functionResponse")]

    def choice(self, request):
        config = request.get("toolConfig", {}).get("functionCallingConfig", {"mode": "AUTO"})
        mode = config["mode"].replace("ANY", "required").lower()
        return config.get("allowedFunctionNames", [mode])[0]

    def schema(self, request):
        return request["generationConfig"]["responseJsonSchema"]


WIRES = CHAT, RESPONSES, ANTHROPIC, GEMINI = (
    ChatWire(),
    ResponsesWire(),
    AnthropicWire(),
    GeminiWire(),
)
