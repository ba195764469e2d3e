"""callsheet beside a bare loop, the `openai` SDK and four frameworks, each in its own process."""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from bench.jobs import Job

SDK = ("openai==3.77.0", "httpx2==2.18.4", "pydantic==2.14.4")
LANGCHAIN = ("langchain-core==1.9.8", "langchain-openai==1.8.11", "langgraph==1.3.6")
FRAMEWORKS = {
    "agno": ("agno==3.1.10", *SDK),
    "langchain": ("langchain==1.7.1", *LANGCHAIN, *SDK),
    "openai-agents": ("openai-agents==0.30.0", *SDK),
    "pydantic-ai": ("pydantic-ai-slim[openai]==2.85.0", *SDK),
}
PINS = {"bare-loop": (), "callsheet": (), "callsheet+journal": (), "openai-sdk": SDK} | FRAMEWORKS
# A contender inherits nothing, so it has no key, proxy or tracing address. These stop the rest.
QUIET = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class Workload(NamedTuple):
    job: Job
    spare_tools: int = 0
    streamed: bool = False
    at_once: int = 1


WORKLOADS = {
    "one-call": Workload(Job()),
    "20-rounds": Workload(Job(rounds=20), spare_tools=18),
    "16-calls": Workload(Job(width=16)),
    "stream": Workload(Job(words=500, tool="write"), streamed=True),
    "500-at-once": Workload(Job(wait=200), at_once=500),
    "start": Workload(Job()),
}


class Cost(NamedTuple):
    run: float  # CPU milliseconds
    process: float
    megabytes: float


def python_for(name):
    """The contender's interpreter. Its environment is made on first use, and kept."""
    if not (pins := PINS[name]):
        return sys.executable
    home = Path(".tools/bench", name).absolute()
    python, stamp = home / "bin/python", home / "pins.txt"
    if not stamp.exists() or stamp.read_text().split() != list(pins):
        print(f"Installing {name} into {home}", file=sys.stderr)
        if uv := shutil.which("uv"):
            bare, install = ["--without-pip"], [uv, "pip", "install", "--python", python]
        else:
            bare, install = [], [python, "-m", "pip", "install"]
        subprocess.run([sys.executable, "-m", "venv", "--clear", *bare, home], check=True)
        subprocess.run([*install, "--quiet", *pins], check=True)
        stamp.write_text("\n".join(pins))
    return python


@contextmanager
def started(name, url):
    """A contender's process, as a function from a workload and some seconds to its `Cost`."""

    def measure(workload, seconds):
        print(json.dumps([*workload, seconds]), file=process.stdin, flush=True)
        for line in process.stdout:
            if line.startswith("cost "):
                held = psutil.Process(process.pid).memory_info().rss / 2**20
                return Cost(*map(float, line.split()[1:]), held)
        raise SystemExit(f"{name} failed. Its error is above.")

    function, _, journal = name.replace("-", "_").partition("+")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as folder:
        command = [python_for(name), "-m", "bench.contenders", function, url]
        command += [Path(folder, "runs.db")] if journal else []
        with subprocess.Popen(command, env=QUIET, **pipes) as process:
            try:
                yield measure
            finally:
                process.kill()


def compare(url, names, workloads, turns):
    """The rows of a table. Contenders take turns, so a busy spell of the machine hits them all."""

    def take_turns(sample, turns):
        samples = [[sample(name) for name in names] for _ in range(turns)]
        return dict(zip(names, map(median, zip(*samples, strict=True)), strict=True))

    def cold(name):
        with started(name, url) as measure:
            return measure(WORKLOADS["start"], 0).process

    def warm(workload):
        take_turns(lambda name: running[name](workload._replace(at_once=1), 0.1).run, 1)
        times = turns if workload.at_once == 1 else 1  # A crowd is 500 samples already.
        return take_turns(lambda name: running[name](workload, 0.15).run, times)

    with ExitStack() as stack:
        running = {name: stack.enter_context(started(name, url)) for name in names}
        warm(WORKLOADS["one-call"])  # Also compiles what a fresh install has not.
        costs = [
            take_turns(cold, turns // 3) if one == "start" else warm(WORKLOADS[one])
            for one in workloads
        ]
        memory = take_turns(lambda name: running[name](WORKLOADS["one-call"], 0).megabytes, 1)
    yield ["CPU ms a run", *workloads, "MB at the end"]
    for name in names:
        yield [name, *(cost[name] for cost in costs), memory[name]]
    if frameworks := FRAMEWORKS.keys() & names:
        for name in (name for name in names if name.startswith("callsheet")):
            shares = [c[name] / min(c[peer] for peer in frameworks) for c in (*costs, memory)]
            yield [f"**{name} ÷ best framework**", *(f"**{share:.2f}**" for share in shares)]
