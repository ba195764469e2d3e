"""A scripted provider on a real loopback socket."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """A response as it is. `body` is bytes, a JSON value, or an iterator of chunks to stream."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    drop: bool = False  # break the connection after the chunks


def says(text, finish="stop"):
    return {"message": {"role": "assistant", "content": text}, "finish_reason": finish}


def calls(*wanted, finish="tool_calls"):
    """A Chat Completions choice from (name, arguments) pairs; arguments are a dict or raw text."""
    made = [
        {
            "id": f"call_{i}",
            "type": "function",
            "function": {"name": name, "arguments": a if isinstance(a, str) else json.dumps(a)},
        }
        for i, (name, a) in enumerate(wanted)
    ]
    message = {"role": "assistant", "content": None, "tool_calls": made}
    return {"message": message, "finish_reason": finish}


def fails(status, message="It broke.", **headers):
    return Raw({"error": {"message": message}}, status, headers)


USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


def sse(*events):
    return (f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n".encode() for e in events)


def chunks(choice):
    text = choice["message"].get("content") or ""
    deltas = [{"content": text[i : i + 4]} for i in range(0, len(text), 4)]
    for i, call in enumerate(choice["message"].get("tool_calls", [])):
        deltas.append({"tool_calls": [{"index": i, **call}]})
    last = {"choices": [{"delta": {}, "finish_reason": choice["finish_reason"]}], "usage": USAGE}
    return sse(*({"choices": [{"delta": delta}]} for delta in deltas), last, "[DONE]")


class Provider(ThreadingHTTPServer):
    """Gives `replies` in order, then `default`.

    A reply is a Chat Completions choice (streamed if asked), a `Raw`, or a function from the
    request's body to one of those. `requests`, `paths` and `headers` record what arrived.
    """

    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies, self.requests, self.paths, self.headers = [], [], [], []
        self.default = fails(400, "The script has no more replies.")
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def script(self, *replies):
        self.replies.extend(replies)

    def model(self, name="openai-chat:test", **options):
        from callsheet import Model

        return Model(name, base_url=self.url, **{"api_key": "test-key", **options})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(request)
            server.paths.append(self.path)
            server.headers.append({name.lower(): value for name, value in self.headers.items()})
            reply = server.replies.pop(0) if server.replies else server.default
        if callable(reply):
            reply = reply(request)
        if not isinstance(reply, Raw):
            whole = {"id": "c", "object": "chat.completion", "created": 0, "model": "test"}
            whole |= {"choices": [{"index": 0, **reply}], "usage": USAGE}
            reply = Raw(chunks(reply) if request.get("stream") else whole)
        self.send(reply)

    def send(self, reply):
        body = reply.body
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
        if isinstance(body, bytes):
            headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        else:
            headers = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        self.send_response(reply.status)
        for name, value in (headers | reply.headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if isinstance(body, bytes):
            self.wfile.write(body)
            return
        for chunk in body:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if reply.drop:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")
