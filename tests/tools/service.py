"""An HTTP service on loopback that keeps each request exactly as it came."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from tests.provider import Raw

HANG_UP = object()


class Service(ThreadingHTTPServer):
    """Gives `replies` in order (each a `Raw` or HANG_UP), then `answer(request)`."""

    daemon_threads = True

    def __init__(self, answer=lambda request: Raw({"ok": True})):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer, self.replies, self.requests = answer, [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = SimpleNamespace(
            method=self.command, target=self.path, headers=self.headers, body=body
        )
        request.port = self.client_address[1]
        self.server.requests.append(request)
        reply = self.server.replies.pop(0) if self.server.replies else self.server.answer(request)
        if reply is HANG_UP:
            self.close_connection = True
            return
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(data) + reply.drop}
        for name, value in (headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = reply.drop
        with suppress(OSError):
            self.wfile.write(b"" if self.command == "HEAD" else data)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *args):
        pass
