"""The scripted model: four protocols and ReAct, whole or streamed, in a process of its own.

It answers only if the request holds the receipt of every call so far, in order, and meets the job's
other terms: it fits the window, and has the PDF, the summary or the recalled answer.
"""

import asyncio
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

from aiohttp import web
from msgspec.json import encode

from bench.jobs import QUESTION, RECEIPT, TOKENS, Job

SEARCH = "the tool for this job"
SUMMARY = "The gist is that every job was done."
ERRAND = re.compile(rb"Errand (\d+-\d+)\.")
SCRIPT = """\
receipts = []
for n in range({0.rounds}):
    result = await {0.tool}(key=f"{0.number}-{{n}}", note="n" * {0.size})
    receipts.append(result.split()[0])
receipts"""


def dumps(value):
    return encode(value).decode()


def pieces(text):
    """Words for prose, and some dozens of characters at a time for JSON."""
    return re.findall(r"(?s).[^ ]{0,63}", text)


def next_turn(body):
    """The job, and the reply's text and calls. A call is (id, name, arguments)."""
    if b"Sum up the conversation" in body:
        return Job(), SUMMARY, []
    if b"Job " not in body:
        return Job(), *run_errand(body)
    # What `recall` finds quotes earlier questions, so a job that recalls is not the last one named.
    end = body.find(b" recall text.")
    asked = QUESTION.match(body, body.rindex(b"Job ", 0, end if end > 0 else None))
    job = Job.asked_in(asked)
    check_terms(job, body)
    return job, *(recall if job.tool == "recall" else work_on)(job, body, asked.end())


def refuse(job, why):
    raise web.HTTPBadRequest(text=f"{job.question} {why}")


def check_terms(job, body):
    if job.window and tokens_in(body) > job.window:
        refuse(job, f"was not fitted: it has {len(body)} bytes.")
    if job.pdf and job.encoded_document.encode() not in body:
        refuse(job, "came without its PDF.")
    if job.client_tools and body.count(b'"open_window_') != job.client_tools:
        refuse(job, "came without the client's tools.")
    if job.form == "summed" and SUMMARY.encode() not in body:
        refuse(job, "came without a summary.")
    if job.tool == "typed_rows" and b"undeclared" in body:
        refuse(job, "has a field that the tool's return type doesn't declare.")


def tokens_in(body):
    return len(body) // 4


def run_errand(body):
    """A sub-agent reads what its question names, and answers with the receipt."""
    if receipt := RECEIPT.search(body):
        return receipt[0].decode(), []
    return "", [("call_0", "read", {"key": ERRAND.search(body)[1].decode(), "note": "n" * 20})]


def recall(job, body, start):
    """Look for the answer that was given `size` turns ago, which the request no longer holds."""
    wanted, id = f"Done:{job.number - job.size}", f"call_{job.number}"
    found = body.find(f"{wanted} more".encode())
    if found > start:
        return job.text, []
    if found >= 0 or id.encode() in body:
        refuse(job, f"did not get {wanted} by recalling it.")
    return "", [(id, "recall", {"query": wanted})]


def work_on(job, body, start):
    receipts = RECEIPT.findall(body, start)
    done = len(receipts)
    if receipts != [job.receipt(n).encode() for n in range(done)] or done % job.width:
        refuse(job, f"has the wrong results: {receipts[-3:]}")
    if done == job.rounds * job.width:
        report = {"job": job.number, "lines": job.lines(job.words)}
        return dumps(report) if job.form == "typed" else job.text, []
    if job.form == "script":
        return "", [(f"call_{job.number}", "run_code", {"code": SCRIPT.format(job)})]
    calls = [
        (f"call_{job.number}_{n}", job.tool, job.arguments(n))
        for n in range(done, done + job.width)
    ]
    if b"search_tools" not in body:
        return "", calls
    if SEARCH.encode() not in body:
        return "", [("call_0", "search_tools", {"query": f"{SEARCH}: {job.tool} rows"})]
    return "", [(id, "call_tool", {"name": n, "arguments": a}) for id, n, a in calls]


def as_react(text, calls):
    actions = [f"Action: {name}\nAction Input: {dumps(given)}" for _, name, given in calls]
    return "\n".join(["Thought: I know what to do.", *(actions or [f"Final Answer: {text}"])])


def chat(text, calls, streamed, tokens):
    head = {"id": "chatcmpl-1", "created": 1, "model": "scripted", "object": "chat.completion"}
    usage = {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}

    def entry(id, name, arguments):
        return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}

    if not streamed:
        made = [entry(id, name, dumps(arguments)) for id, name, arguments in calls]
        message = {"role": "assistant", "content": text or None, "tool_calls": made or None}
        return head | {"choices": [end | {"message": message}], "usage": usage}
    head["object"] += ".chunk"
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces(text))]
    for index, (id, name, arguments) in enumerate(calls):
        parts = [{"function": {"arguments": piece}} for piece in pieces(dumps(arguments))]
        deltas += [{"tool_calls": [{"index": index} | p]} for p in (entry(id, name, ""), *parts)]
    chunks = [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return [*chunks, head | {"choices": [end | {"delta": {}}], "usage": usage}]


def responses(text, calls, streamed, tokens):
    output = [
        {"type": "function_call", "call_id": id, "name": name, "arguments": dumps(arguments)}
        for id, name, arguments in calls
    ] or [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
    whole = {"status": "completed", "output": output, "usage": {"input_tokens": tokens}}
    if not streamed:
        return whole
    kind = "function_call_arguments" if calls else "output_text"
    deltas = [
        {"type": f"response.{kind}.delta", "output_index": index, "delta": piece}
        for index, item in enumerate(output)
        for piece in pieces(item.get("arguments", text))
    ]
    return [*deltas, {"type": "response.completed", "response": whole}]


def anthropic(text, calls, streamed, tokens):
    blocks = [
        {"type": "tool_use", "id": id, "name": name, "input": arguments}
        for id, name, arguments in calls
    ] or [{"type": "text", "text": text}]
    end, usage = {"stop_reason": "tool_use" if calls else "end_turn"}, {"input_tokens": tokens}
    if not streamed:
        return end | {"content": blocks, "usage": usage}
    events = [{"type": "message_start", "message": {"content": [], "usage": usage}}]
    for index, block in enumerate(blocks):
        empty = block | ({"input": {}} if calls else {"text": ""})
        field, whole = ("partial_json", dumps(block["input"])) if calls else ("text", text)
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        for piece in pieces(whole):
            events.append({"type": "content_block_delta", "index": index, "delta": {field: piece}})
        events.append({"type": "content_block_stop", "index": index})
    return [*events, {"type": "message_delta", "delta": end}, {"type": "message_stop"}]


def gemini(text, calls, streamed, tokens):
    def chunk(parts, **end):
        candidate = {"content": {"role": "model", "parts": parts}, **end}
        return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": tokens}}

    parts = [{"functionCall": {"id": id, "name": name, "args": args}} for id, name, args in calls]
    if not streamed:
        return chunk(parts or [{"text": text}], finishReason="STOP")
    return [*(chunk([{"text": p}]) for p in pieces(text)), chunk(parts, finishReason="STOP")]


PROTOCOLS = {"completions": chat, "responses": responses, "messages": anthropic}


class Server:
    received = 0

    async def reply(self, request):
        body = await request.read()
        self.received += len(body)
        job, text, calls = next_turn(body)
        if b"Action Input:" in body:
            text, calls = as_react(text, calls), []
        await asyncio.sleep(job.wait / 1000)
        streamed = "alt" in request.query or re.search(rb'"stream": ?true', body)
        protocol = PROTOCOLS.get(request.url.name, gemini)
        reply = protocol(text, calls, streamed, tokens_in(body) if job.window else TOKENS)
        if not streamed:
            return web.Response(body=encode(reply), content_type="application/json")
        events = [*map(encode, reply), *[b"[DONE]"] * (protocol is chat)]
        stream = b"".join(b"data: %b\n\n" % event for event in events)
        return web.Response(body=stream, content_type="text/event-stream")

    async def count(self, request):
        return web.json_response(self.received)


@contextmanager
def scripted_model(module="bench.model"):
    """Start it, and give its base URL. A GET there tells how many bytes it has been sent."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", module, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            finally:
                process.kill()


if __name__ == "__main__":
    server, app = Server(), web.Application(client_max_size=2**26)
    app.add_routes([web.post("/v1/{path:.+}", server.reply), web.get("/v1", server.count)])
    listener = socket.socket(fileno=int(sys.argv[1]))
    web.run_app(app, sock=listener, backlog=8192, print=None, access_log=None)
