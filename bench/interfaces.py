"""Each way in to callsheet. It gives `talk`, which puts some jobs as one conversation and checks
the answers, and the clock of the process in which callsheet does the work."""

import json
import multiprocessing
import resource
import socket
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import uvicorn

from bench.cases import LIMITS
from callsheet import Caller, Registry, create_app

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["bench.interfaces", "callsheet.server.protocols.mcp"])


@asynccontextmanager
async def library(ask, setup):
    async def talk(jobs):
        run = None
        for job in jobs:
            place = {"thread": str(jobs[0].number)} if setup.case.journal else {"after": run}
            run = await ask(agent, job.question, **place)
            answer = run.answer
            job.check(answer if isinstance(answer, str) else vars(answer))

    async with setup.agent() as agent:
        yield talk, time.process_time


async def run(agent, question, **place):
    return await agent.run(question, **place)


async def run_sync(agent, question, **place):
    return agent.run_sync(question, **place)


async def stream(agent, question, **place):
    async for event in agent.stream(question, **place):
        last = event
    return last.run


@asynccontextmanager
async def registry(setup):
    model, tools = setup.model(), Registry(setup.tools(), limits=LIMITS)

    async def talk(jobs):
        messages = []
        for job in jobs:
            messages.append({"role": "user", "content": job.question})
            while True:
                reply = await model.ask(messages, tools=tools)
                messages += await tools.answer(reply)
                if not reply.calls:
                    break
            job.check(reply.text)

    yield talk, time.process_time
    await model.close()


@asynccontextmanager
async def cli(setup):
    """A new process for each conversation, so its start is part of the cost."""
    file = Path(setup.folder, "desk.py")
    file.write_text(f"from bench.cases import Case, Job, Setup\nagent = {setup!r}.agent()\n")

    async def talk(jobs):
        command = [sys.executable, "-m", "callsheet", "chat", file]
        command += ["--thread", str(jobs[0].number)] if setup.case.journal else []
        questions = "\n".join(job.question for job in jobs)
        env = {"PYTHONPATH": str(Path.cwd())}
        done = subprocess.run(
            command, input=questions, capture_output=True, text=True, env=env, cwd=setup.folder
        )
        if done.returncode:
            raise AssertionError(done.stderr[-2000:])
        typed = jobs[0].form == "typed"
        answers = [json.loads(done.stdout)] if typed else filter(None, done.stdout.splitlines())
        for job, answer in zip(jobs, answers, strict=True):
            job.check(answer)

    yield talk, lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def serve(setup, listener, pipe):
    def tell_the_time():
        while pipe.recv():
            pipe.send(time.process_time())

    threading.Thread(target=tell_the_time, daemon=True).start()
    app = create_app(setup.agent(), lambda request: Caller("bench", ["*"]), pool=5000)
    options = {"log_level": "warning", "backlog": 8192, "timeout_keep_alive": 300}
    uvicorn.Server(uvicorn.Config(app, **options)).run([listener])


@asynccontextmanager
async def service(client, setup):
    """The server has a process of its own, and what the client spends is not counted."""

    async def post(path, every_event=False, **body):
        async with session.post(path, json=body) as response:
            text = await response.text()
        if response.status != 200:
            raise AssertionError(f"{path} gave {response.status}: {text:.500}")
        if every_event:
            return [json.loads(line[6:]) for line in text.split("\n") if line.startswith("data: {")]
        return json.loads(text.rpartition("data: ")[2].partition("\n")[0])  # MCP answers in SSE.

    def clock():
        ours.send(True)
        return ours.recv()

    ours, theirs = PROCESSES.Pipe()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = PROCESSES.Process(target=serve, args=(setup, listener, theirs), daemon=True)
        server.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        options = {
            "connector": aiohttp.TCPConnector(limit=0),
            "timeout": aiohttp.ClientTimeout(600),
        }
        async with aiohttp.ClientSession(url, **options) as session:
            yield (lambda jobs: client(post, jobs)), clock
    finally:
        server.kill()
        server.join()


async def native(post, jobs):
    thread = {"thread": str(jobs[0].number)} if len(jobs) > 1 else {}
    for job in jobs:
        job.check((await post("/api/agent", question=job.question, **thread))["answer"])


async def chat_completions(post, jobs):
    messages = []
    for job in jobs:
        messages.append({"role": "user", "content": job.question})
        completion = await post("/v1/chat/completions", model="callsheet", messages=messages)
        messages.append(completion["choices"][0]["message"])
        text = messages[-1]["content"]
        job.check(json.loads(text) if job.form == "typed" else text)


async def mcp(post, jobs):
    """MCP has no model behind it, so the client makes the job's calls."""
    [job] = jobs
    for call in range(job.rounds * job.width):
        params = {"name": job.tool, "arguments": job.arguments(call)}
        reply = await post("/mcp", jsonrpc="2.0", id=1, method="tools/call", params=params)
        if not reply["result"]["content"][0]["text"].startswith(job.receipt(call) + "\n"):
            raise AssertionError(f"{job.question} got the wrong result: {reply!r:.300}")
