"""What the scripted model is asked to do, and the tools that it calls.

A question spells out its job, so the model keeps no state. Each result carries a receipt that only
the right call could have made, and everything depends on the job's number, so nothing is cached.
"""

import asyncio
import base64
import itertools
import random
import re
import time
from dataclasses import dataclass
from typing import NamedTuple

QUESTION = re.compile(rb"Job ((?:\d+ ){9})(\w+) (\w+)\.")
RECEIPT = re.compile(rb"receipt-\d+-\d+-\d+")
ROW = "one row of a table, 32 letters.\n"
TOKENS = 90  # The model reports this many for a request, unless the job has a window.
KILOBYTE = random.Random(0).randbytes(1000)
_numbers = itertools.count(1)


@dataclass
class Line:
    sku: str
    count: int


@dataclass
class Report:
    job: int
    lines: list[Line]


def read_sync(key: str, note: str) -> str:
    """Read the rows under a key.

    Args:
        key: Which rows to read.
        note: Why they are wanted.
    """
    return f"receipt-{key}-{len(note)}\n{ROW * 8}"


async def read(key: str, note: str) -> str:
    """Read the rows under a key.

    Args:
        key: Which rows to read.
        note: Why they are wanted.
    """
    return read_sync(key, note)


async def write(key: str, note: str) -> str:
    """Store a note under a key."""
    return read_sync(key, note)


async def order(key: str, lines: list[Line]) -> str:
    """Place an order."""
    return read_sync(key, "." * sum(line.count for line in lines))


def address(number):
    return f"user-{number}@work.example"


def spare_tool(number):
    async def spare(name: str, most: int = 10) -> str:
        raise AssertionError("The script never calls this.")

    spare.__name__ = spare.__qualname__ = f"list_table_{number}"
    spare.__doc__ = f"List the rows of table {number} that have a name."
    return spare


class Job(NamedTuple):
    number: int = 0
    rounds: int = 1  # replies with calls, before the one with the answer
    width: int = 1  # calls in each
    size: int = 20  # characters of a call's note, lines of an order or result, or turns to recall
    words: int = 1  # of the answer, or lines of a typed one
    wait: int = 0  # milliseconds that the model takes for a reply
    window: int = 0  # tokens. If it is set, the model refuses a larger request.
    pdf: int = 0  # kilobytes of a PDF that comes with the question
    client_tools: int = 0  # how many tools of its own the client sends with the question
    tool: str = "read"
    form: str = "text"  # or "typed", "script" (which makes the calls), or "summed" (of a summary)

    @classmethod
    def asked_in(cls, match):
        return cls(*map(int, match[1].split()), match[2].decode(), match[3].decode())

    def anew(self):
        return self._replace(number=next(_numbers))

    @property
    def question(self):
        return f"Job {' '.join(map(str, self))}."

    def arguments(self, call):
        key = f"{self.number}-{call}"
        if self.tool == "order":
            return {"key": key, "lines": self.lines(self.size)}
        if self.tool in ("lazy_rows", "typed_rows"):
            return {"key": key, "count": self.size}
        if self.tool == "send":
            return {"key": key, "note": "n" * self.size, "to": address(self.number + call)}
        if self.tool == "helper":
            return {"question": f"Errand {key}."}
        return {"key": key, "note": "n" * self.size}

    def receipt(self, call):
        return f"receipt-{self.number}-{call}-{self.size}"

    @property
    def awaited(self):
        """The receipts of the calls that make the run wait."""
        waits = self.tool in ("pay", "ask", "export")
        return [self.receipt(call) for call in range(self.rounds)] if waits else []

    @property
    def document(self):
        return b"%%PDF-%d\n" % self.number + KILOBYTE * self.pdf

    @property
    def encoded_document(self):
        return base64.b64encode(self.document).decode()

    @property
    def file_part(self):
        """The PDF as a part of a Chat Completions message."""
        data = f"data:application/pdf;base64,{self.encoded_document}"
        return {"type": "file", "file": {"filename": "job.pdf", "file_data": data}}

    @property
    def declarations(self):
        """The client's own tools, as Chat Completions has them."""
        fields = {"path": {"type": "string"}, "lines": {"type": "integer", "minimum": 1}}
        parameters = {"type": "object", "properties": fields, "required": ["path"]}
        names = (f"open_window_{n}" for n in range(self.client_tools))
        return [
            {"type": "function", "function": {"name": n, "parameters": parameters}} for n in names
        ]

    @property
    def message(self):
        text = {"type": "text", "text": self.question}
        return {"role": "user", "content": [text, self.file_part] if self.pdf else self.question}

    @staticmethod
    def lines(count):
        return [{"sku": f"SKU-{n:06}", "count": 1} for n in range(count)]

    @property
    def text(self):
        return f"Done:{self.number}" + " more" * (self.words - 1)

    def check(self, answer):
        right = self.text
        if self.form == "typed":
            right, answer = (self.number, self.words), (answer["job"], len(answer["lines"]))
        if answer != right:
            raise AssertionError(f"{self.question} got the wrong answer: {answer!r:.300}")

    def check_cost(self, dollars):
        """Each round is one request, as is the answer, and a million tokens cost a dollar."""
        if dollars * 10**6 != TOKENS * (self.rounds + 1):
            raise AssertionError(f"{self.question} got the wrong cost: {dollars}")


async def cpu_for_each(work, clock, seconds, at_once=1):
    """Milliseconds of `clock` for one go at the work, which is repeated for `seconds`."""
    until, goes, began = time.monotonic() + seconds, 0, clock()
    while not goes or time.monotonic() < until:
        await (work() if at_once == 1 else asyncio.gather(*[work() for _ in range(at_once)]))
        goes += 1
    return (clock() - began) * 1000 / goes
