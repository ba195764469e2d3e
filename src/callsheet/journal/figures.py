"""Figures for each tool, from the steps of recent runs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from callsheet.calls import Outcome
from callsheet.journal.codec import decode_step
from callsheet.journal.connection import Connection, marks, pages
from callsheet.journal.reading import newest
from callsheet.journal.records import ToolStats
from callsheet.steps import Late, Nested, Replied, Result, Started, unnested

ERRORS = ("invalid", "failed", "unknown")
PAGE = 50  # runs in memory at a time


@dataclass(slots=True)
class _Call:
    """What became of a call in the end."""

    name: str
    outcome: Outcome | None = None
    began: float | None = None
    seconds: float | None = None

    def add(self, step: Started | Result | Late) -> None:
        if isinstance(step, Started):
            self.began = step.at
        elif isinstance(step, Result):
            self.outcome, self.began = step.outcome, step.began or self.began
            self.seconds = step.latency
        else:
            self.outcome = step.outcome
            if step.own and self.began:  # The stored result has only the time until the timeout.
                self.seconds = max(step.at - self.began, self.seconds or 0)

    @property
    def counts(self) -> bool:
        """Whether the call counts in its tool's figures.

        A call that was denied, refused, skipped or answered by a person says nothing of the tool.
        An invalid one does: the model could not follow the tool's description.
        """
        return self.outcome in ERRORS or (self.outcome == "ok" and self.began is not None)


def tool_stats(
    db: Connection, caller: str | None, tenant: str | None, runs: int
) -> list[ToolStats]:
    recent = [seq for (seq,) in newest(db, "seq", runs, caller=caller, tenant=tenant)]
    by_tool: dict[str, list[_Call]] = defaultdict(list)
    for call in _calls(db, recent):
        if call.counts:
            by_tool[call.name].append(call)
    return [_figures(name, calls) for name, calls in sorted(by_tool.items())]


def _figures(name: str, calls: list[_Call]) -> ToolStats:
    errors = sum(call.outcome in ERRORS for call in calls)
    times = [call.seconds for call in calls if call.seconds is not None]
    mean = fmean(times) if times else None
    return ToolStats(name, len(calls), errors, mean, max(times, default=None))


def _calls(db: Connection, runs: list[int]) -> Iterator[_Call]:
    for page in pages(runs, PAGE):
        calls: dict[tuple[str, str], _Call] = {}
        for (body,) in db.query(
            f"SELECT body FROM callsheet_steps WHERE run IN ({marks(page)}) AND n > 0"
            " ORDER BY run, n",
            *page,
        ):
            stored = decode_step(body)
            run, step = stored.run, unnested(stored)
            if isinstance(stored, Nested) and stored.copy:  # Its tools are another agent's.
                continue
            if isinstance(step, Replied):
                calls |= {(run, call.id): _Call(call.name) for call in step.reply.calls}
            elif isinstance(step, Started | Result | Late) and (run, step.call) in calls:
                calls[run, step.call].add(step)
        yield from calls.values()
