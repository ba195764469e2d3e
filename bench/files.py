"""The memory that a 20 MB PDF costs: python bench/files.py [JOURNAL]

Each case runs in a process of its own, which first does the same with a tiny PDF. The figure is how
far its peak resident memory then rises, as a multiple of the PDF's size. It needs Linux.
"""

import asyncio
import base64
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SIZE = 20 * 2**20
REPLY = {"choices": [{"message": {"content": "Read."}, "finish_reason": "stop"}]}


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(REPLY).encode())

    def log_message(self, *args):
        pass


def peak(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def agent_for(url, journal):
    from callsheet import Agent, Limits, Model

    limits = Limits(history_chars=10**7)  # So that later turns send the PDF too.
    return Agent(Model("openai-chat:bench", base_url=url), journal=journal, limits=limits)


async def in_library(case, url, journal, folder):
    from callsheet import File

    async with agent_for(url, journal) as agent:
        for name in ("tiny", "large"):
            before = peak("self")
            if case == "ask":
                await agent.run(["Read it.", File.from_file(f"{folder}/{name}.pdf")], thread=name)
            for _ in range(2):
                await agent.run("And?", thread=name)
    print((peak("self") - before) / SIZE)


def serve(url, journal, listener):
    import uvicorn

    from callsheet import Caller, create_app

    app = create_app(agent_for(url, journal), lambda _: Caller("bench"), body_bytes=2 * SIZE)
    uvicorn.run(app, fd=int(listener), log_level="error")


def over_http(path, url, journal, folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, __file__, "serve", url, journal, str(listener.fileno())]
        server = subprocess.Popen(command, pass_fds=[listener.fileno()])
        address = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
        try:
            for name in ("tiny", "large"):
                data = base64.b64encode(Path(folder, f"{name}.pdf").read_bytes()).decode()
                file = {"filename": "报告.pdf", "file_data": f"data:application/pdf;base64,{data}"}
                body = {"messages": [{"role": "user", "content": [{"type": "file", "file": file}]}]}
                if path == "/api/agent":
                    body = {"question": "读一下。", "files": [{"name": "报告.pdf", "data": data}]}
                before, sent = peak(server.pid), json.dumps(body, ensure_ascii=False).encode()
                opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                opener.open(address, sent).close()
            return (peak(server.pid) - before) / SIZE
        finally:
            server.terminate()
            server.wait()


def main(journal=None):
    provider = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{provider.server_port}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tiny.pdf").write_bytes(b"%PDF-")
        Path(folder, "large.pdf").write_bytes(b"%PDF-" + os.urandom(SIZE - 5))
        given = url, journal or f"{folder}/runs.db", folder
        print("| With a 20 MB PDF | Peak memory, as times its size |\n|---|---|")
        cases = {"ask": "A question and two more turns", "again": "Later turns, in a new process"}
        for case, label in cases.items():
            times = subprocess.check_output([sys.executable, __file__, case, *given])
            print(f"| {label} | {float(times):.1f} |")
        for path in ("/api/agent", "/v1/chat/completions"):
            print(f"| `POST {path}` | {over_http(path, *given):.1f} |")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["ask" | "again", *_] as given:
            asyncio.run(in_library(*given))
        case ["serve", *given]:
            serve(*given)
        case given:
            main(*given)
