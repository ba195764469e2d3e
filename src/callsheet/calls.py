"""A call as users see it: what the model asked for, and how far it has come."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from msgspec import Struct, structs

from callsheet.jsontext import Json, decode_exact

Outcome = Literal["ok", "invalid", "failed", "denied", "refused", "skipped", "unknown"]
HoldReason = Literal[
    "approval", "confidence", "unknown", "client", "ask", "later", "guard", "child"
]


class Doubt(Struct, frozen=True):
    """A value that the guard holds a call for, and where it first appeared.

    Attributes:
        value: The value that nobody vouched for.
        argument: The argument that holds it.
        tool: The tool whose result first had it. None if that was a message, or was not found.
        run: The id of the run where it first appeared.
        call: The id of the call where it first appeared.
        passage: The text around it there, which a stranger may have written.
    """

    value: str
    argument: str
    tool: str | None = None
    run: str | None = None
    call: str | None = None
    passage: str = ""


@dataclass(frozen=True)
class Wait:
    """A policy or a tool returns this to make a call wait. Code reads `kind`, and people `why`."""

    kind: HoldReason
    why: str = ""
    ref: str | None = None  # what the call waits about, if one kind can have several causes
    expires: float | None = None  # seconds from now, for a wait that a tool returns
    schema: Json | None = None  # of the answer, for a question
    doubts: tuple[Doubt, ...] = ()

    @property
    def key(self) -> str:
        """The name of this wait's cause. An approval ends only the waits whose keys it lists."""
        return self.ref or self.kind


class Frozen(dict[str, Any]):
    """Arguments that were checked, and so can't be changed."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("A call's arguments are frozen.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Call(Struct, frozen=True):
    """One call of a run. `outcome` and `result` are None until it has ended."""

    id: str
    """callsheet's own id of the call, which decisions name."""
    name: str
    """The tool's name."""
    json: str
    """The checked arguments as text. Once the call is held, the defaults are filled in."""
    raw: str = ""
    """The arguments as the model sent them."""
    repairs: tuple[str, ...] = ()
    """What was mended in `raw`."""
    outcome: Outcome | None = None
    """`ok`, `invalid`, `failed`, `denied`, `refused`, `skipped` or `unknown`."""
    result: str | None = None
    """The exact text that the model saw."""
    began: float | None = None
    """When it began, in Unix time. None if it never ran."""
    seconds: float = 0.0
    """How long it ran."""
    write: bool = False
    """Whether it started as a write."""
    held: HoldReason | None = None
    """What it waits or waited for, such as `approval`, `ask` or `later`."""
    why: str = ""
    """Why it was held, for a person. For a question, its text."""
    approved: bool | None = None
    """What was decided, if anything was."""
    by: str | None = None
    """Who decided."""
    late_outcome: Outcome | None = None
    """What became of an `unknown` call, if that was ever learned."""
    late: str | None = None
    """The result or the finding that goes with `late_outcome`."""
    expires: float | None = None
    """While it waits: when it is given up, in Unix time."""
    approver: str | None = None
    """While it waits: the scope that whoever decides it needs too."""
    schema: Json | None = None
    """While it waits: the JSON Schema of its answer, or of its arguments for an edit."""
    changes: Json | None = None
    """What `by` edited, as `{"cents": {"from": 8000, "to": 4000}}`."""
    doubts: tuple[Doubt, ...] = ()
    """The values that the guard last held it for."""
    child: str | None = None
    """The id of the child run that made the call, if one did."""
    asker: str | None = None
    """The name of that child's agent, or `script`."""

    def __hash__(self) -> int:
        return hash((self.id, self.json))

    @property
    def arguments(self) -> dict[str, Any]:
        """The checked arguments, frozen. A number that a float can't hold is a `Decimal`."""
        return Frozen(decode_exact(self.json))

    @property
    def waiting(self) -> bool:
        """Whether it still waits."""
        return self.held is not None and self.approved is None and self.outcome is None

    def as_dict(self) -> Json:
        """The call as JSON values."""
        fields: Json = structs.asdict(self) | {"doubts": list(map(structs.asdict, self.doubts))}
        return {
            "id": self.id,
            "name": self.name,
            "arguments": decode_exact(fields.pop("json")),
        } | fields

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.as_dict().items())  # so that `dict(call)` works, as `dict(run)` does

    def __repr__(self) -> str:
        state = self.outcome or ("waiting" if self.waiting else "open")
        result = "" if self.result is None else f": {self.result!r:.80}"
        return f"<Call {self.id} {self.name}({self.arguments!s:.200}) {state}{result}>"


def call_id(ticket: str) -> str:
    """The id of the call that a ticket names.

    A ticket is what `pending` shows as a call's id. A call that waits again gets a suffix there, so
    that a decision about its earlier wait can't end the new one.
    """
    return ticket.partition("-")[0]


# How a decision names its calls: alone, or each with a reason.
Ids = str | Call | Iterable[str | Call] | None
Reasons = Mapping[str, str | None] | Ids
