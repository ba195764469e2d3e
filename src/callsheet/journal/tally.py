"""What a run's steps add up to. It is kept in the run's row, so that a list reads no steps."""

from msgspec import Struct

from callsheet.calls import HoldReason
from callsheet.digests import answer_key
from callsheet.messages import Prompt, Usage
from callsheet.steps import (
    Decided,
    Ended,
    Held,
    Late,
    Nested,
    Opened,
    Replied,
    Result,
    Step,
    Within,
    exposes,
    unnested,
)

QUESTION_CHARS = 200


class Tally(Struct, omit_defaults=True, gc=False):
    question: str = ""
    agent: str = ""
    opened: float = 0.0
    calls: int = 0
    usage: Usage = Usage()
    unchecked: list[str] = []  # the ids of calls whose outcome is still unknown
    for_client: bool = False  # whether every call that it last waited for is a client's own
    in_ledger: bool = False  # whether the ledger may have entries of its calls
    priced: bool = False  # as in `Opened`, so that even an unknown cost is booked
    exposed: bool = False  # whether its steps leave facts for the guard
    keys: tuple[str, ...] = ()  # its rows in `callsheet_keys`; the first is its question's
    inline: tuple[str, ...] = ()  # its children that keep a log of their own, by id

    waits: dict[str, tuple[HoldReason, float | None]] = {}  # by call: the kind, and when it expires
    untold: list[str] = []  # the calls that were held since the run last waited, but a client's
    tells: bool = False  # as in the last of those holds

    @property
    def held(self) -> tuple[HoldReason, ...]:
        return tuple(dict.fromkeys(reason for reason, _ in self.waits.values()))

    @property
    def for_person(self) -> bool:
        """Whether it waits for a person's approval. A run of 0.2 has only `for_client` to go by."""
        return (
            bool(set(self.held) - {"client", "later", "ask"}) if self.waits else not self.for_client
        )

    @property
    def expires(self) -> float | None:
        return min((at for _, at in self.waits.values() if at is not None), default=None)

    def add(self, step: Step) -> bool:
        """Count the step's calls, waits and keys. Gives whether someone should be told of it."""
        if self.waits and isinstance(inner := unnested(step), Decided | Result):
            self.waits.pop(inner.call, None)
        match step:
            case Result():
                if step.outcome == "unknown":
                    self.unchecked.append(step.call)
                    return True
            case Replied():
                self.calls += len(step.reply.calls)
                if self.keys and not step.reply.calls:
                    self._add_key(answer_key(self.keys[0], step.reply.text))
            case Opened():
                for message in step.question:
                    if type(message) is Prompt:
                        self.question = message.text[:QUESTION_CHARS]
                self.agent, self.opened, self.priced = step.agent, step.at, step.priced
                if step.fingerprint:
                    self._add_key(step.fingerprint.question)
                    self._add_key(step.fingerprint.history)
            case Ended():
                if step.status == "waiting" and self.waits:
                    is_news = any(call in self.waits for call in self.untold)
                    self.for_client, self.untold = self.held == ("client",), []
                    return is_news
            case Held():
                self.waits[step.call] = step.reason, step.expires
                if step.reason != "client":
                    self.untold, self.tells = [*self.untold, step.call], step.tells
            case Late() if step.outcome != "unknown" or step.by is not None:
                self.unchecked = [call for call in self.unchecked if call != step.call]
            case Nested(Opened(within=Within(kind="inline")) as child):
                self.inline += (child.run,)
            # A child's waits and unknown calls are the run's, but a copy waits in its own log.
            case Nested(Result() | Late()) | Nested(Held(), copy=False):
                self.exposed = self.exposed or exposes(step.step)
                return self.add(step.step)
        return False

    def _add_key(self, key: str) -> None:
        if key not in self.keys:
            self.keys += (key,)
