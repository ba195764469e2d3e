"""What callsheet is timed on: each feature at its usual size and ten times that."""

from typing import NamedTuple

from bench import jobs, tools
from bench.jobs import Job
from callsheet import Agent, Caller, Limits, Model, Price, tool

PRICE = Price(input=1, output=0)  # The protocols differ in the output tokens that they report.
WINDOW = 6000  # tokens, which hold about ten turns of a long thread


class Case(NamedTuple):
    job: Job = Job()
    tools: int = 4
    at_once: int = 1
    turns: int = 1  # questions in one conversation
    last: Job | None = None  # a further question, which ends the conversation
    calling: str = "native"
    journal: bool = False
    summarize: bool = False
    cost: float | None = None  # the limit of a run
    budget: float | None = None
    result_chars: int = Limits().result_chars

    def conversation(self):
        return [job.anew() for job in (*[self.job] * self.turns, self.last) if job]

    def warm_up(self):
        """A short conversation, which loads what the case uses."""
        return [self.job._replace(rounds=1, width=1, size=20, words=1, wait=0).anew()]


def long_thread(turns, tool="read", last=None, **options):
    job = Job(words=200, window=WINDOW, tool=tool)
    return Case(job, turns=turns, last=last and job._replace(**last), journal=True, **options)


def stored(rounds, tool, **options):
    return Case(Job(rounds=rounds, tool=tool), journal=True, **options)


def large_result(rows, tool):
    return Case(Job(size=rows, tool=tool), result_chars=1_000_000)


FEATURES = {  # name: (what is counted, its usual number, the case for a number)
    "runs": ("run with one call", 1, lambda n: Case()),
    "rounds": ("rounds", 20, lambda n: Case(Job(rounds=n))),
    "react": ("rounds of ReAct", 20, lambda n: Case(Job(rounds=n), calling="react")),
    "journal": ("writes, SQLite", 20, lambda n: stored(n, "write")),
    "calls": ("calls in a reply", 16, lambda n: Case(Job(width=n))),
    "sync": ("sync calls in a reply", 16, lambda n: Case(Job(width=n, tool="read_sync"))),
    "tools": ("tools", 100, lambda n: Case(tools=n)),
    "client": ("tools of the client's own", 20, lambda n: Case(Job(client_tools=n))),
    "text": ("KB of text as an argument", 100, lambda n: Case(Job(size=n * 1000))),
    "records": ("KB of records as one", 100, lambda n: Case(Job(size=n * 32, tool="order"))),
    "lazy": ("rows from a generator", 500, lambda n: large_result(n, "lazy_rows")),
    "declared": ("rows cut to their return type", 500, lambda n: large_result(n, "typed_rows")),
    "words": ("words of answer", 500, lambda n: Case(Job(words=n))),
    "typed": ("records in a typed answer", 100, lambda n: Case(Job(words=n, form="typed"))),
    "pdf": ("KB of PDF in a question, SQLite", 500, lambda n: Case(Job(pdf=n), journal=True)),
    "turns": ("turns", 10, lambda n: Case(turns=n)),
    "thread": ("turns, SQLite", 10, lambda n: Case(turns=n, journal=True)),
    "history": ("fitted turns, SQLite", 20, long_thread),
    "recall": (
        "fitted turns and a `recall`",
        20,
        lambda n: long_thread(n, last={"tool": "recall", "size": n}),
    ),
    "summarize": (
        "fitted turns with summaries",
        20,
        lambda n: long_thread(n, last={"form": "summed"}, summarize=True),
    ),
    "ledger": ("fitted turns with a write", 20, lambda n: long_thread(n, "write")),
    "guard": ("guarded writes, SQLite", 20, lambda n: stored(n, "send")),
    "approval": ("approvals, SQLite", 2, lambda n: stored(n, "pay")),
    "ask": ("questions to the user, SQLite", 2, lambda n: stored(n, "ask")),
    "later": ("long jobs, SQLite", 2, lambda n: stored(n, "export")),
    "children": ("sub-agents, SQLite", 5, lambda n: stored(n, "helper")),
    "code": ("calls from a script", 20, lambda n: Case(Job(rounds=n, form="script"))),
    "cost": ("rounds under a cost limit", 20, lambda n: Case(Job(rounds=n), cost=1)),
    "budget": ("rounds under a budget, SQLite", 20, lambda n: stored(n, "read", budget=1000)),
    "crowd": ("runs at once", 500, lambda n: Case(Job(wait=200), at_once=n)),
}


class Setup(NamedTuple):
    case: Case
    url: str
    folder: str
    protocol: str = "openai-chat"

    def model(self):
        case = self.case
        return Model(
            f"{self.protocol}:scripted",
            base_url=self.url,
            api_key="none",
            calling=case.calling,
            context_tokens=case.job.window or None,
            price=PRICE if case.cost or case.budget else None,
        )

    def tools(self, model):
        reads = [jobs.read, jobs.read_sync, *map(jobs.spare_tool, range(self.case.tools - 4))]
        usual = [jobs.write, jobs.order, *(tool(read, read_only=True) for read in reads)]
        name = self.case.job.tool
        if name == "helper":
            return [*usual, Agent(model, usual).as_tool(name, "Runs an errand.")]
        return [*usual, tools.BY_NAME[name]] if name in tools.BY_NAME else usual

    def limits(self):
        return Limits(
            rounds=200, calls=160, cost=self.case.cost, result_chars=self.case.result_chars
        )

    def caller(self):
        return Caller("bench", ["*"], budget=self.case.budget)

    def agent(self):
        case, model = self.case, self.model()
        return Agent(
            model,
            self.tools(model),
            output=jobs.Report if case.job.form == "typed" else None,
            limits=self.limits(),
            journal=f"{self.folder}/runs.db" if case.journal else None,
            summarize=case.summarize,
            code=case.job.form == "script",
        )
