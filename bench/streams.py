"""What a streamed answer costs the server in each protocol, beside the native stream."""

import asyncio
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from statistics import median

from bench.cases import Case, Setup
from bench.interfaces import service
from bench.jobs import Job, cpu_for_each

WORDS = (500, 5000)
TURN_SECONDS = 0.4


def native(question):
    return "/api/agent", {"question": question, "stream": True}


def chat(question):
    messages = [{"role": "user", "content": question}]
    return "/v1/chat/completions", {"messages": messages, "stream": True}


def use_chat(question):
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": question}]}
    return "/api/ai-sdk", {"id": question, "messages": [message]}


def ag_ui(question):
    messages = [{"id": "m", "role": "user", "content": question}]
    return "/api/ag-ui", {"threadId": question, "runId": "r", "messages": messages}


def responses(question):
    return "/v1/responses", {"input": question, "stream": True}


def field_of(type, field):
    return lambda event: event[field] if event["type"] == type else ""


PROTOCOLS = {  # name: (the request for a question, the text of an event)
    "native": (native, field_of("text", "text")),
    "Chat": (chat, lambda event: event["choices"][0]["delta"].get("content", "")),
    "AI SDK": (use_chat, field_of("text-delta", "delta")),
    "AG-UI": (ag_ui, field_of("TEXT_MESSAGE_CONTENT", "delta")),
    "Responses": (responses, field_of("response.output_text.delta", "delta")),
}


async def ask(request, text_of, send, jobs):
    [job] = jobs
    path, body = request(job.question)
    job.check("".join(map(text_of, await send(path, every_event=True, **body))))


async def measure(url, words, turns):
    """The CPU milliseconds of each protocol. They take turns, each with a server of its own."""
    job = Job(words=words)
    async with AsyncExitStack() as stack:
        samplers = []
        for protocol in PROTOCOLS.values():
            setup = Setup(
                Case(job, journal=True), url, stack.enter_context(tempfile.TemporaryDirectory())
            )
            talk, clock = await stack.enter_async_context(service(partial(ask, *protocol), setup))
            await talk([job.anew()])  # Warms it up.
            samplers.append(partial(cpu_for_each, lambda talk=talk: talk([job.anew()]), clock))
        samples = [[await sample(TURN_SECONDS) for sample in samplers] for _ in range(turns)]
    return list(map(median, zip(*samples, strict=True)))


def tabulate(url, turns):
    yield ["CPU ms (÷ native)", *PROTOCOLS]
    for words in WORDS:
        base, *others = asyncio.run(measure(url, words, turns))
        yield [f"{words:,} words", f"{base:.1f}", *(f"{ms:.1f} ({ms / base:.2f})" for ms in others)]
