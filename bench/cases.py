"""What callsheet is timed on: each feature at its usual size and ten times that."""

from typing import NamedTuple

from bench import jobs
from bench.jobs import Job
from callsheet import Agent, Limits, Model, tool

LIMITS = Limits(rounds=200, calls=160)  # The rest are the defaults.


class Case(NamedTuple):
    job: Job = Job()
    tools: int = 4
    at_once: int = 1
    turns: int = 1  # questions in one conversation
    calling: str = "native"
    journal: bool = False


FEATURES = {  # name: (what is counted, its usual number, the case for a number)
    "runs": ("run with one call", 1, lambda n: Case()),
    "rounds": ("rounds", 20, lambda n: Case(Job(rounds=n))),
    "react": ("rounds of ReAct", 20, lambda n: Case(Job(rounds=n), calling="react")),
    "journal": ("writes, SQLite", 20, lambda n: Case(Job(rounds=n, tool="write"), journal=True)),
    "calls": ("calls in a reply", 16, lambda n: Case(Job(width=n))),
    "sync": ("sync calls in a reply", 16, lambda n: Case(Job(width=n, tool="read_sync"))),
    "tools": ("tools", 100, lambda n: Case(tools=n)),
    "text": ("KB of text as an argument", 100, lambda n: Case(Job(size=n * 1000))),
    "records": ("KB of records as one", 100, lambda n: Case(Job(size=n * 32, tool="order"))),
    "words": ("words of answer", 500, lambda n: Case(Job(words=n))),
    "typed": ("records in a typed answer", 100, lambda n: Case(Job(words=n, form="typed"))),
    "turns": ("turns", 10, lambda n: Case(turns=n)),
    "thread": ("turns, SQLite", 10, lambda n: Case(turns=n, journal=True)),
    "crowd": ("runs at once", 500, lambda n: Case(Job(wait=200), at_once=n)),
}


class Setup(NamedTuple):
    case: Case
    url: str
    folder: str
    protocol: str = "openai-chat"

    def model(self):
        options = {"base_url": self.url, "api_key": "none", "calling": self.case.calling}
        return Model(f"{self.protocol}:scripted", **options)

    def tools(self):
        reads = [jobs.read, jobs.read_sync, *map(jobs.spare_tool, range(self.case.tools - 4))]
        return [jobs.write, jobs.order, *(tool(read, read_only=True) for read in reads)]

    def agent(self):
        return Agent(
            self.model(),
            self.tools(),
            output=jobs.Report if self.case.job.form == "typed" else None,
            limits=LIMITS,
            journal=f"{self.folder}/runs.db" if self.case.journal else None,
        )
