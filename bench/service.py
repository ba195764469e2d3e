"""The service under load, on loopback, beside Agno behind a thin server.

    python bench/service.py [throughput] [streams] [overload] [soak] [--quick]

A run is one tool call and then the answer, against a scripted model in its own process. callsheet
has its defaults: a key, the SQLite journal, logs and metrics. `throughput` needs uv, to fetch Agno.
"""

import argparse
import asyncio
import json
import os
import socket
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager

HOST = "127.0.0.1"
PEER = ["agno==3.1.10", "openai==3.77.0", "starlette==1.11.2", "uvicorn[standard]==0.58.0"]
ANSWER = "It is 22°C and sunny in Beijing."
MB = 2**20


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"22°C and sunny in {city}"


# The three servers. Each is this file, run with --be.


def be_model(port, options):
    """It calls the tool, then answers from the result, taking `seconds` over the answer."""
    function = {"name": "get_weather", "arguments": '{"city": "Beijing"}'}
    call = {"index": 0, "id": "call_1", "type": "function", "function": function}
    usage = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}

    def body(key, message, finish):
        choice = {"index": 0, key: {"role": "assistant", **message}, "finish_reason": finish}
        head = {"id": "c", "object": "chat.completion", "created": 0, "model": "bench"}
        return json.dumps(head | {"choices": [choice], "usage": usage}).encode()

    def parts(stream, message, finish):
        if not stream:
            return [b"", body("message", message, finish)]
        rest = b"data: %s\n\ndata: [DONE]\n\n" % body("delta", {}, finish)
        return [b"data: %s\n\n" % body("delta", message, None), rest]

    turns = {False: ({"tool_calls": [call]}, "tool_calls"), True: ({"content": ANSWER}, "stop")}
    replies = {(s, late): parts(s, *turns[late]) for s in (False, True) for late in turns}

    async def talk(reader, writer):
        try:
            while True:
                request = (await read_message(reader))[1]
                stream = b'"stream":true' in request.replace(b" ", b"")
                late = b"sunny in Beijing" in request
                first, rest = replies[stream, late]
                kind = b"text/event-stream" if stream else b"application/json"
                head = b"HTTP/1.1 200 OK\r\ncontent-type: %s\r\ncontent-length: %d\r\n\r\n"
                start = head % (kind, len(first + rest)) + first
                if late and options["seconds"]:
                    writer.write(start)
                    start = b""
                    await asyncio.sleep(options["seconds"])
                writer.write(start + rest)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def listen():
        await (await asyncio.start_server(talk, HOST, port, backlog=4096)).serve_forever()

    run(listen())


def be_callsheet(port, options):
    from callsheet import Agent, Model, tool
    from callsheet.server.serve import serve

    model = Model("openai-chat:bench", base_url=options.pop("model"))
    serve(lambda: Agent(model, [tool(get_weather, read_only=True)]), port=port, **options)


def be_agno(port, options):
    import uvicorn
    from agno.agent import Agent
    from agno.models.openai.like import OpenAILike
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse, Response
    from starlette.routing import Route

    model = OpenAILike(id="bench", base_url=options["model"], api_key="x")
    agent = Agent(model=model, tools=[get_weather], telemetry=False)

    async def ask(request):
        if request.headers.get("authorization") != "Bearer bench":
            return Response(status_code=401)
        output = await agent.arun((await request.json())["question"])
        return JSONResponse({"answer": output.content})

    app = Starlette(routes=[Route("/api/agent", ask, methods=["POST"])])
    uvicorn.run(app, host=HOST, port=port, log_level="warning", timeout_keep_alive=75)


@contextmanager
def started(role, **options):
    """The port and the process of one of those servers."""
    import psutil

    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    python = [sys.executable]
    if role == "agno":
        uv = ["uv", "run", "--quiet", "--isolated", "--no-project", "--python", sys.executable]
        python = [*uv, *(f"--with={package}" for package in PEER), "python"]
    command = [*python, __file__, "--be", role, str(port), json.dumps(options)]
    env = {name: value for name, value in os.environ.items() if not name.startswith("CALLSHEET_")}
    env |= {"CALLSHEET_API_KEY": "bench", "AGNO_TELEMETRY": "false", "no_proxy": HOST}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
        server, deadline = process, time.monotonic() + 240
        try:
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    sys.exit(f"{log.read()[-2000:]}\n{role} did not start.")
                time.sleep(0.1)
            server = process.children()[0] if role == "agno" else process
            yield port, server
        finally:
            server.kill()
            process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def serving(role, seconds=0.0, **options):
    with (
        started("model", seconds=seconds) as (port, _),
        started(role, model=f"http://{HOST}:{port}/v1", **options) as served,
    ):
        yield served


# The load. It speaks HTTP by hand, to leave the CPU to the server.


async def read_message(reader):
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    size = head.partition(b"content-length: ")[2].partition(b"\r")[0]
    return head, await reader.readexactly(int(size or 0))


def question(stream=False):
    body = json.dumps({"question": "How is the weather in Beijing?", "stream": stream})
    head = f"POST /api/agent HTTP/1.1\r\nhost: {HOST}\r\nauthorization: Bearer bench\r\n"
    return f"{head}content-length: {len(body)}\r\n\r\n{body}".encode()


async def ask(reader, writer, request):
    writer.write(request)
    head, body = await read_message(reader)
    status = int(head[9:12])
    assert status == 503 or json.loads(body).get("answer") == ANSWER, body
    return status


async def load(port, runs, at_once=32):
    """Make so many runs, each connection asking again as soon as it has its answer."""
    left, request = iter(range(runs)), question()

    async def client():
        reader, writer = await asyncio.open_connection(HOST, port)
        for _ in left:
            assert await ask(reader, writer, request) == 200
        writer.close()

    await asyncio.gather(*(client() for _ in range(at_once)))


def cpu(process):
    return sum(process.cpu_times()[:2])


def throughput(scale):
    figures = {"callsheet": [], "agno": []}
    with serving("callsheet") as ours, serving("agno") as theirs:
        for turn in range(6):
            for name, (port, process), runs in (("callsheet", ours, 3000), ("agno", theirs, 600)):
                runs = int(runs * scale)
                began, spent = time.perf_counter(), cpu(process)
                run(load(port, runs))
                if turn:  # The first turn warms up.
                    rate = runs / (time.perf_counter() - began)
                    figures[name].append((rate, (cpu(process) - spent) / runs * 1000))
    medians = {
        k: [statistics.median(one) for one in zip(*v, strict=True)] for k, v in figures.items()
    }
    (rate, ms), (peer_rate, peer_ms) = medians.values()
    print(f"| Runs a second | {rate:,.0f} ({rate / peer_rate:.1f} times) | {peer_rate:,.0f} |")
    print(f"| CPU a run | {ms:.2f} ms | {peer_ms:.2f} ms |")


def streams(scale):
    count = int(2000 * scale)

    async def opened(port):
        reader, writer = await asyncio.open_connection(HOST, port)
        writer.write(question(stream=True))
        await reader.readuntil(b"event: text")
        return reader, writer

    async def measure(port, process):
        connections = await asyncio.gather(*(opened(port) for _ in range(count)))
        memory, sockets = process.memory_info().rss, len(process.net_connections())
        assert sockets > 2 * count, "Some streams had ended, or had no request to the model open."
        for reader, writer in connections:
            await reader.readuntil(b"event: done")
            writer.close()
        name = f"{count:,} streams open in mid-answer, with `--pool {count}`"
        print(f"| {name} | {memory / MB:.0f} MB | |")

    with serving("callsheet", seconds=20, pool=count) as served:
        run(measure(*served))


def overload(scale):
    pool, seconds = 50, 1.0
    rate, duration = 10 * pool / seconds, 15 * scale
    times, idle, request = {200: [], 503: []}, [], question()

    async def arrive(port):
        began = time.perf_counter()
        connection = idle.pop() if idle else await asyncio.open_connection(HOST, port)
        status = await ask(*connection, request)
        times[status].append((time.perf_counter() - began) * 1000)
        idle.append(connection)

    async def measure(port):
        await load(port, 1, 1)
        began = time.perf_counter()
        async with asyncio.TaskGroup() as group:
            for n in range(int(rate * duration)):
                await asyncio.sleep(began + n / rate - time.perf_counter())
                group.create_task(arrive(port))
        for _, writer in idle:
            writer.close()

    with serving("callsheet", seconds=seconds, pool=pool, queue=pool) as (port, _):
        run(measure(port))
    name = f"{rate:.0f} requests a second for {duration:g} s, at a capacity of {rate / 10:.0f}"
    cuts = statistics.quantiles(times[503], n=100)
    refused = f"{len(times[503]):,} got 503 (median {cuts[49]:.1f} ms, p99 {cuts[98]:.0f} ms)"
    print(f"| {name} | {refused}, and all {len(times[200]):,} admitted runs finished | |")


def soak(scale):
    step, sizes = int(10_000 * scale), []
    with serving("callsheet") as (port, process):
        for _ in range(10):
            run(load(port, step))
            sizes.append(f"{process.memory_info().rss / MB:.1f}")
    print(f"| Memory after {step:,} and {10 * step:,} runs | {sizes[0]} and {sizes[-1]} MB | |")


def run(work):
    import uvloop

    return uvloop.run(work)


def main():
    import resource

    benchmarks = {one.__name__: one for one in (throughput, streams, overload, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(benchmarks))
    parser.add_argument("--quick", action="store_true", help="a fifth of the load")
    parser.add_argument("--be", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(benchmarks):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    if args.be:
        role, port, options = args.be
        servers = {"model": be_model, "callsheet": be_callsheet, "agno": be_agno}
        return servers[role](int(port), json.loads(options))
    print("\n| | callsheet | Agno |\n|---|---|---|")
    for name in args.names or benchmarks:
        benchmarks[name](0.2 if args.quick else 1)
    return None


if __name__ == "__main__":
    main()
