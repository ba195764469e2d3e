"""A run as users see it: a reading of its steps at one moment."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any, Generic, cast

import msgspec
from typing_extensions import TypeVar

from callsheet.calls import Call
from callsheet.errors import ModelError, RunFailed, UsageError
from callsheet.files import File
from callsheet.journal.base import Journal
from callsheet.journal.memory import Copy
from callsheet.jsonrepair import read
from callsheet.jsontext import Json, decode_exact
from callsheet.messages import Usage
from callsheet.models import prices
from callsheet.models.protocols import speaker
from callsheet.run.history import messages_of
from callsheet.run.history.past import Past, Turn
from callsheet.run.output import shape_of, stored_answer
from callsheet.run.state import State
from callsheet.steps import Late, Nested, Opened, Result, Status, Step, files_in, unnested
from callsheet.tools.shape import Invalid, Parsed, Shape

T = TypeVar("T", default=str, covariant=True)
DO_NOT_ASK_AGAIN = " A write had started, so don't ask again: resume run {} instead."


class Run(Generic[T]):
    """A run at one moment. `agent.get(run)` gives a fresh one.

    It can be pickled, but the copy goes on only through the journal that holds the run.
    """

    def __init__(
        self,
        journal: Journal,
        state: State,
        past: Past,
        shape: Shape | None = None,
        answer: Parsed | None = None,
        fault: ModelError | None = None,
    ) -> None:
        self.journal = journal
        self.state = state  # for callsheet's own layers, and no stable interface
        self._past = past
        self._shape, self._answer, self._fault = shape, answer, fault

    @property
    def id(self) -> str:
        """The id that it was given, or else one that callsheet made."""
        return self.state.id

    @property
    def status(self) -> Status:
        """`running`, `waiting`, `done`, `failed` or `cancelled`."""
        return self.state.status

    @property
    def opened(self) -> Opened:
        """Its first step, which holds the question and the settings."""
        return self.state.opened

    @property
    def caller(self) -> str | None:
        """The id of the caller that the run belongs to."""
        return self.state.opened.caller

    @property
    def tenant(self) -> str | None:
        """Its caller's tenant."""
        return self.state.opened.tenant

    @property
    def thread(self) -> str | None:
        """The name of its thread."""
        return self.state.opened.thread

    @property
    def answer(self) -> T:
        """The text or typed object. A run that is not done raises, and says what to do."""
        state = self.state
        if state.status == "done" and state.opened.output is None and self._shape is None:
            return cast(T, state.text)
        if error := self.error:
            raise error
        if self.status == "waiting":
            names = ", ".join(call.name for call in self.pending)
            raise UsageError(
                f"Run {self.id} has no answer yet: it waits on {names}. Look at run.pending, "
                "then call agent.resume(run, approve=[id]) or deny={id: reason}, or for a "
                "question results={id: answer}."
            )
        if self.status != "done":
            raise UsageError(f"Run {self.id} is {self.status}. agent.resume(run) continues it.")
        if isinstance(parsed := self._parsed, Invalid):
            raise UsageError(
                f"The answer of run {self.id} does not fit the output type as it is now: "
                f"{parsed.message.rpartition(' Send ')[0] or parsed.message} run.text has its JSON."
            )
        return cast(T, parsed.value if parsed else self.text)

    @property
    def text(self) -> str:
        """What the model last said, whether or not it is an answer."""
        return self.state.text

    @property
    def error(self) -> RunFailed | None:
        """Why it failed, if it did."""
        ended = self.state.ended
        if self.state.status != "failed" or not ended or not ended.failure:
            return None
        message = str(self._fault or ended.message)
        if self.state.has_written:
            message += DO_NOT_ASK_AGAIN.format(self.id)
        return RunFailed(message, self, ended.failure, ended.retryable, self.text)

    @property
    def pending(self) -> list[Call]:
        """The calls that wait, those of its children included."""
        return self.state.pending

    @property
    def calls(self) -> list[Call]:
        """The calls that its model asked for, in order."""
        return [call.view() for call in self.state.calls.values()]

    @property
    def files(self) -> list[File]:
        """The files that this run's tools returned, in order."""
        # An agent that a tool ran for itself keeps its files, unless the tool returned them too.
        steps = (unnested(s) for s in self.state.steps if not (type(s) is Nested and s.copy))
        endings = (step for step in steps if type(step) in (Result, Late))
        return [file for step in endings for file in files_in(step)]

    @property
    def children(self) -> "list[Run[Any]]":
        """The runs that its calls started, in order. Their usage is part of this run's."""
        return [Run(self.journal, child, Past()) for child in self.state.children]

    @property
    def every_call(self) -> list[Call]:
        """Its calls, each followed by those of the children that it started."""
        return [call.view() for call in self.state.every_call()]

    @property
    def messages(self) -> list[Json]:
        """The conversation so far, as Chat Completions messages, without the instructions."""
        messages = self._past.messages + messages_of(self.state)
        wire, target = speaker("openai-chat")
        return wire.render(messages, target)

    @property
    def steps(self) -> list[Step]:
        """Everything that happened, in the journal's format."""
        return list(self.state.steps)

    @property
    def usage(self) -> Usage:
        """The tokens of all its requests, with failed attempts and children."""
        return self.state.usage

    @property
    def usage_by_model(self) -> dict[str, Usage]:
        """`usage`, for each `vendor:name`."""
        totals: dict[str, Usage] = {}
        for spent, _ in self.state.spending():
            totals[spent.model] = totals.get(spent.model, Usage()) + spent.usage
        return totals

    @property
    def cost(self) -> Decimal | None:
        """US dollars for all that `usage` counts, or None if the price of any of it is unknown."""
        return prices.total(self.state.spending())

    @property
    def stopped_by(self) -> str | None:
        """The limit that ended it, if one did.

        It is `rounds`, `tokens`, `cost`, `budget`, `run_seconds` or `max_tokens`.
        """
        ended = self.state.ended
        return ended.stopped_by if ended and self.status != "running" else None

    def as_dict(self) -> Json:
        """The run as JSON values, as the HTTP API, `--json` and `dict(run)` give it.

        It holds none of a provider's error text, so any caller may see it.
        """
        data: Json = {"id": self.id, "status": self.status}
        if self.status == "done":
            data["answer"] = self._answer_as_json()
        elif self.status == "failed" and (ended := self.state.ended):
            error = {"type": ended.failure, "message": ended.message, "retryable": ended.retryable}
            data["error"] = error
        elif self.status == "waiting":
            data["pending"] = [call.as_dict() for call in self.pending]
        if files := self.files:
            data["files"] = [file.as_dict() for file in files]
        return data | {
            "calls": [call.as_dict() for call in self.calls],
            "usage": msgspec.structs.asdict(self.usage),
            "cost": None if (cost := self.cost) is None else float(cost),
            "stopped_by": self.stopped_by,
        }

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """`dict(run)` is `as_dict()`, which is how FastAPI encodes what a route returns."""
        return iter(self.as_dict().items())

    def _answer_as_json(self) -> Any:
        if (parsed := self._parsed) is None:
            return self.text
        return decode_exact(parsed.json if isinstance(parsed, Parsed) else read(self.text)[0])

    @cached_property
    def _parsed(self) -> Parsed | Invalid | None:
        if self._answer or not (shape := self._shape or shape_of(self.state.opened.output)):
            return self._answer
        return stored_answer(self.state, shape)

    def __reduce__(self) -> tuple[Any, ...]:
        lineage = [list(state.steps) for state in self._past.states(self.state)]
        parsed = self._parsed if self.status == "done" else None
        return _copy, (lineage, parsed if isinstance(parsed, Parsed) else None, self._fault)

    def __repr__(self) -> str:
        detail: Any = {"done": self.text, "waiting": self.pending}.get(self.status, self.error)
        shown = "" if detail is None else f": {detail!r:.300}"
        counts = f"calls: {len(self.state.calls)}, tokens: {self.usage.total_tokens}"
        return f"<Run {self.id} {self.status} ({counts}){shown}>"


def turns_before(run: Run[Any]) -> Sequence[Turn]:
    """The earlier turns as the run last read them."""
    return run._past.turns


def as_of(run: Run[T], steps: int) -> Run[T]:
    """The run as it was when it had so many steps."""
    return Run(run.journal, State(run.state.steps[:steps]), run._past, run._shape)


def _copy(lineage: list[list[Step]], answer: Parsed | None, fault: ModelError | None) -> Run[Any]:
    state = State(lineage[-1])
    past = Past.of(state.opened, lineage[:-1])
    return Run(Copy(lineage), state, past, None, answer, fault)
