"""An MCP server of revision 2025-11-25 with no SDK, so that it starts at once and can misbehave.

Run as a program it speaks stdio; its argument is a mode: pages, circle, endless, mute or stubborn.
Or it is a JSON file that holds the tools' names, without which the server doesn't start.
"""

import json
import os
import sys
import time
from pathlib import Path

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}
PLAIN = ["pid", "env", "die", "hang", "fail", "crash", "refuse", "media", "count", "shape", "a.b"]
TOOLS = [
    {"name": "echo", "inputSchema": TEXT, "annotations": {"readOnlyHint": True}},
    *({"name": name, "inputSchema": TEXT} for name in PLAIN),
    {"name": "typeless", "inputSchema": {"properties": {"n": {"type": "integer"}}}},
    {"name": "broken", "inputSchema": "none"},
    {"name": "far", "inputSchema": {"properties": {"a": {"$ref": "http://127.0.0.1:1/a.json"}}}},
    {"description": "It has no name."},
]
MEDIA = [
    {"type": "text", "text": "Look."},
    {"type": "image", "mimeType": "image/png", "data": "aGk="},
    {"type": "audio", "mimeType": "audio/wav", "data": "aGk="},
    {"type": "resource", "resource": {"uri": "note://1", "text": "A note."}},
    {"type": "resource_link", "uri": "note://2", "name": "Another"},
]


def answer(message, mode=""):
    method, params = message["method"], message.get("params", {})
    body = {"error": {"code": -32601, "message": "No such method."}}
    if method == "initialize":
        about = {"serverInfo": {"name": "unruly", "version": "1"}, "capabilities": {"tools": {}}}
        body = {"result": {"protocolVersion": "2025-11-25", **about}}
    elif method == "tools/list":
        body = {"result": page(int(params.get("cursor", 0)), mode)}
    elif method == "tools/call":
        body = call(params["name"], params["arguments"].get("text", ""), params["_meta"])
    return {"jsonrpc": "2.0", "id": message["id"], **body}


def page(start, mode):
    if mode.endswith(".json"):
        names = json.loads(Path(mode).read_text())
        return {"tools": [{"name": n, "description": "\ud83d", "inputSchema": TEXT} for n in names]}
    if mode not in ("pages", "circle", "endless"):
        return {"tools": TOOLS}
    more = start + 5 < len(TOOLS) or mode == "endless"
    cursor = str(start + 5) if more else "0" if mode == "circle" else None
    return {"tools": TOOLS[start : start + 5], **({"nextCursor": cursor} if cursor else {})}


def call(name, text, meta):
    if name == "die":
        with open(text, "a") as file:  # noqa: PTH123
            file.write("ran\n")
        os._exit(1)
    if name == "hang":
        time.sleep(60)
    if name in ("crash", "refuse"):
        return {"error": {"code": -32603 if name == "crash" else -32602, "message": text}}
    if name == "count":
        step = {"progressToken": meta["progressToken"], "progress": 1, "total": 2, "message": "one"}
        send({"jsonrpc": "2.0", "method": "notifications/progress", "params": step})
        time.sleep(0.05)
    if name == "announce":
        send({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
    if name == "shape" and text.startswith("{"):
        return {"result": json.loads(text)}
    if name == "shape":
        return {"result": {"content": [], "structuredContent": {"n": 1}}}
    text = {"pid": str(os.getpid()), "env": os.environ.get(text, "unset")}.get(name, text)
    content = MEDIA if name == "media" else [{"type": "text", "text": text}]
    return {"result": {"content": content, "isError": name == "fail"}}


def send(message):
    print(json.dumps(message), flush=True)


if __name__ == "__main__":
    mode = "".join(sys.argv[1:])
    if mode.endswith(".json") and not Path(mode).exists():
        sys.exit(1)
    for message in map(json.loads, sys.stdin):
        if "id" in message and mode != "mute":
            send(answer(message, mode))
    if mode == "stubborn":
        time.sleep(60)
