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

from bench.jobs import RECEIPT
from callsheet import File, Registry, create_app

PDF = "application/pdf"
WAITING = 3  # the exit code of a command whose run waits
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["bench.interfaces", "callsheet.server.protocols.mcp"])


@asynccontextmanager
async def library(way, setup):
    """`way` calls the agent's `run`, `resume` or `complete`, or its sync or streamed form."""
    case = setup.case
    caller = setup.caller() if case.budget else None

    async def go_on(run, receipt):
        [call] = run.pending
        if call.held == "later":
            return await way(agent, "complete", f"{run.id}:{call.id}", receipt)
        return await way(agent, "resume", run.id, **decision(call.id, call.held, receipt))

    async def talk(jobs):
        run = None
        for job in jobs:
            place = {"thread": str(jobs[0].number)} if case.journal else {"after": run}
            question = job.question
            if job.pdf:
                question = [question, File.from_bytes(job.document, PDF, name="job.pdf")]
            run = await way(agent, "run", question, caller=caller, **place)
            for receipt in job.awaited:
                run = await go_on(run, receipt)
            answer = run.answer
            job.check(answer if isinstance(answer, str) else vars(answer))
            if case.cost or case.budget:
                job.check_cost(run.cost)

    async with setup.agent() as agent:
        yield talk, time.process_time


def decision(id, held, receipt):
    return {"approval": {"approve": [id]}, "ask": {"results": {id: receipt}}}[held]


async def run(agent, verb, *args, **options):
    return await getattr(agent, verb)(*args, **options)


async def run_sync(agent, verb, *args, **options):
    return getattr(agent, f"{verb}_sync")(*args, **options)


async def stream(agent, verb, *args, **options):
    async for event in {"run": agent.stream, "resume": agent.resume_stream}[verb](*args, **options):
        last = event
    return last.run


@asynccontextmanager
async def registry(setup):
    model = setup.model()
    tools = Registry(setup.tools(model), limits=setup.limits())

    async def talk(jobs):
        messages = []
        for job in jobs:
            messages.append(job.message)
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
    """A new process for each conversation or job's result, so its start is part of the cost."""
    Path(setup.folder, "desk.py").write_text(
        f"from bench.cases import Case, Job, Setup\nagent = {setup!r}.agent()\n"
    )

    def callsheet(*words, typed=(), status=0):
        done = subprocess.run(
            [sys.executable, "-m", "callsheet", *words],
            input="\n".join(typed),
            capture_output=True,
            text=True,
            env={"PYTHONPATH": str(Path.cwd())},
            cwd=setup.folder,
        )
        if done.returncode != status:
            raise AssertionError(done.stderr[-2000:])
        return done.stdout

    def with_file(job):
        Path(setup.folder, "job.pdf").write_bytes(job.document)
        return callsheet("run", "desk.py", job.question, "--file", "job.pdf").strip()

    def with_long_jobs(job):
        run = json.loads(callsheet("run", "desk.py", job.question, "--json", status=WAITING))
        for receipt in job.awaited:
            key = f"{run['id']}:{run['pending'][0]['id']}"
            words = "runs", "complete", "desk.py", key, "--result", receipt, "--json"
            run = json.loads(callsheet(*words, status=WAITING * (receipt != job.awaited[-1])))
        return run["answer"]

    def chat(jobs):
        thread = ["--thread", str(jobs[0].number)] if setup.case.journal else []
        typed = []
        for job in jobs:
            typed += [job.question, *("y" if job.tool == "pay" else one for one in job.awaited)]
        said = callsheet("chat", "desk.py", *thread, typed=typed)
        if jobs[0].form == "typed":
            return [json.loads(said)]
        return [line for line in said.splitlines() if line and not line.endswith("?")]

    async def talk(jobs):
        alone = with_file if jobs[0].pdf else with_long_jobs if jobs[0].tool == "export" else None
        for job, answer in zip(jobs, map(alone, jobs) if alone else chat(jobs), strict=True):
            job.check(answer)

    yield talk, lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def serve(setup, listener, pipe):
    def tell_the_time():
        while pipe.recv():
            pipe.send(time.process_time())

    threading.Thread(target=tell_the_time, daemon=True).start()
    caller = setup.caller()
    app = create_app(setup.agent(), lambda request: caller, pool=5000)
    options = {"log_level": "warning", "backlog": 8192, "timeout_keep_alive": 300}
    uvicorn.Server(uvicorn.Config(app, **options)).run([listener])


@asynccontextmanager
async def service(client, setup):
    """The server has a process of its own, and what the client spends is not counted."""

    async def request(path, every_event=False, **body):
        async with session.request("POST" if body else "GET", path, json=body or None) as response:
            text = await response.text()
        if response.status not in (200, 202):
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
            yield (lambda jobs: client(request, jobs)), clock
    finally:
        server.kill()
        server.join()


async def go_on(request, run, receipt):
    """End a run's wait through the native API, as a person or a job does for every client."""
    [call] = run["pending"]
    if call["held"] == "later":
        return await request(f"/api/calls/{run['id']}:{call['id']}/result", result=receipt)
    how = decision(call["id"], call["held"], receipt)
    return await request(f"/api/runs/{run['id']}/resume", **how)


async def native(request, jobs):
    thread = {"thread": str(jobs[0].number)} if len(jobs) > 1 else {}
    for job in jobs:
        files = {"files": [{"name": "job.pdf", "data": job.encoded_document}]} if job.pdf else {}
        run = await request("/api/agent", question=job.question, **thread, **files)
        for receipt in job.awaited:
            run = await go_on(request, run, receipt)
        job.check(run["answer"])


async def chat_completions(request, jobs):
    messages = []

    async def say(message):
        messages.append(message)
        tools = {"tools": jobs[0].declarations} if jobs[0].client_tools else {}
        completion = await request("/v1/chat/completions", messages=messages, **tools)
        messages.append(completion["choices"][0]["message"])
        return completion["callsheet"], messages[-1]["content"]

    for job in jobs:
        run, text = await say(job.message)
        for receipt in job.awaited:
            if job.tool == "ask":
                run, text = await say({"role": "user", "content": receipt})
            else:
                run = await go_on(request, run, receipt)
                text = run.get("answer")
        job.check(json.loads(text) if job.form == "typed" else text)


async def mcp(request, jobs):
    """MCP has no model behind it, so the client makes the job's calls."""
    [job] = jobs

    async def call_tool(number):
        params = {"name": job.tool, "arguments": job.arguments(number)}
        reply = await request("/mcp", jsonrpc="2.0", id=1, method="tools/call", params=params)
        return reply["result"]

    for number in range(job.rounds * job.width):
        result, receipt = await call_tool(number), job.receipt(number)
        if job.awaited:  # Once the wait has ended, the same call gives the outcome.
            run = await request(f"/api/runs/{result['_meta']['callsheet/run']}")
            await go_on(request, run, receipt)
            result = await call_tool(number)
        if RECEIPT.findall(result["content"][0]["text"].encode()) != [receipt.encode()]:
            raise AssertionError(f"{job.question} got the wrong result: {result!r:.300}")
