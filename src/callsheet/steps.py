"""A run is an append-only list of these steps. Everything else is derived from that list.

As JSON they are the journal's format (docs/journal-format.md), so a field is never renamed.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, cast

from msgspec import Struct
from msgspec.structs import replace

from callsheet.calls import Doubt, HoldReason, Outcome
from callsheet.errors import FailureKind
from callsheet.files import File
from callsheet.jsontext import Json
from callsheet.limits import Limits
from callsheet.messages import Declaration, Declarations, Image, Message, Reply, Spent
from callsheet.owner import Owner

VERSION = 1
SCRIPT = "script"  # the `model` of a script's replies, which cost nothing
Status = Literal["running", "waiting", "done", "failed", "cancelled"]


class Ref(Struct, frozen=True):
    """A call of some run. `run` is None if that run has been forgotten."""

    run: str | None
    call: str


# Which results the guard marks as untrusted: none, those of `untrusted` tools, or all.
GuardLevel = Literal["", "untrusted", "all"]
Position = tuple[int, int]  # of a message: its turn's number, and its own within that turn
START: Position = (0, 0)
TrimReason = Literal["window", "history_chars", "images", "refused"]
FORGOTTEN = "a turn that has been deleted"  # words in each text that replaces a forgotten copy


class Cut(Struct, frozen=True):
    """What a model is not shown of a conversation."""

    start: Position = START  # The messages before it are left out.
    stubs: Position = START  # The results before it keep only their first lines.
    capped: Position = START  # The results before it keep only `chars` characters.
    chars: int = 0
    blind: Position = START  # The images before it are notes.
    blind_at: tuple[Position, ...] = ()  # The images of exactly these messages are notes too.


WHOLE = Cut()


class Write(Struct, frozen=True):
    """What the ledger knows a call by. Two calls are the same if `digest` and `address` are."""

    digest: str  # of the tool's name and its arguments as shown
    address: str | None = None  # a digest of its source's address; None matches any address


class Fingerprint(Struct, frozen=True, gc=False, omit_defaults=True):
    """Digests of the messages that a run was asked with, which it may store only the end of."""

    audience: str  # of the agent, the caller, the end user and the chat id
    system: str
    question: str  # of the audience and the last user message
    history: str  # of the audience and every message up to that one
    rest: str = ""  # of the messages after that one, if there were any
    chars: int = 0  # how much text those held, without white space
    results: int = 0  # and how many results
    turns: int = 0  # how many stored turns the messages held
    continues: bool = False  # whether they ended with an answer of ours, as after Continue


class Mark(Struct, frozen=True):
    """Says which server is serving a request that has no `Idempotency-Key`."""

    key: str  # of the request
    server: str
    serial: int


class Within(Struct, frozen=True, omit_defaults=True):
    """The call that started a child run. A model wrote such a run's question, and no user."""

    run: str
    call: str
    kind: Literal["agent", "script", "inline"]  # `inline`: the tool's own function ran the agent
    clock: float | None = None  # the time that a script sees, on the clock of `at`


class Stamp(Struct, tag_field="kind", tag=str.lower, kw_only=True, gc=False):
    """What every step has. All but `v` are set when it is appended."""

    moves: ClassVar[bool] = True  # whether a step of this kind sets a stopped run running again

    v: int = VERSION
    run: str = ""
    n: int = 0
    at: float = 0.0


class Opened(Stamp, kw_only=True):
    """Always step 0."""

    question: list[Message]
    declarations: Declarations
    limits: Limits
    instructions: str = ""
    agent: str = ""
    caller: str | None = None
    scopes: tuple[str, ...] = ()
    output: Json | None = None  # the answer's JSON Schema
    own_output: bool = False  # whether that is the agent's own type, which a deploy may change
    tool_choice: str = "auto"
    client_tools: tuple[Declaration, ...] = ()  # declared too, but run by the caller
    needs: tuple[Literal["deps", "output"], ...] = ()  # what a resume must be given again
    streamed: bool = False
    direct: bool = False  # the calls came from outside, and no model is asked
    parent: str | None = None
    parent_steps: int = 0  # how many of the parent's steps this run saw
    thread: str | None = None
    turn: int = 0  # how many runs came before it in the conversation
    kept: int = 0  # how many of those the model still sees
    unheard: int = 0  # how many of the nearest of those had no answer yet when this one was asked
    conversation: str | None = None  # Runs of one caller with the same name share a ledger.
    tenant: str | None = None
    keyed: bool = False  # as in `Caller`
    fingerprint: Fingerprint | None = None
    mark: Mark | None = None
    reach: int | None = None  # If set, the model may learn only of so many of the nearest turns.
    lookalikes: tuple[str, ...] = ()  # runs of other conversations, which this may really continue
    repeat_of: tuple[str, ...] = ()  # runs that this may repeat, so that their writes are skipped
    retry_of: tuple[str, ...] = ()  # runs that this may retry; if one has written, writes wait
    within: Within | None = None  # set only for a child

    @property
    def owner(self) -> Owner:
        return Owner(self.caller, self.tenant)

    @property
    def is_script(self) -> bool:
        return self.within is not None and self.within.kind == "script"

    budget: float | None = None  # the US dollars that its caller may spend in a calendar month
    priced: bool = False  # whether each cost is worked out at once, for the report of spending
    guard: GuardLevel = ""
    exposed: bool = False  # whether the turn before it had read untrusted text, or came after some
    user: str | None = None  # the end user whom the caller's request named


class Replied(Stamp):
    reply: Reply
    prefix: str = ""  # a digest of the instructions, tools and trimming that the reply rests on
    seconds: float = 0.0
    writes: dict[str, Write] = {}  # by call: those that write or may need approval
    again: tuple[str, ...] = ()  # the calls that the model made through `run_again`
    size: int = 0  # of the request, as `models/window.py` measures it


class Held(Stamp):
    """A call waits, because a policy said so or because its tool did."""

    call: str
    reason: HoldReason
    why: str
    arguments: str  # as shown, with the defaults filled in
    write: Write | None = None
    waits: dict[str, str] = {}  # each `Wait` that an approval ends, as its `key` and its `why`
    expires: float | None = None  # when the wait is given up, on the clock of `at`
    approver: str | None = None  # the scope that whoever decides needs too
    schema: Json | None = None  # of a question's answer, or of the arguments for an edit
    began: float | None = None  # when the tool began, if the tool itself asked to wait
    doubts: tuple[Doubt, ...] = ()
    tells: bool = False  # whether the agent has an `on_waiting` function, which must hear of it


class Edit(Struct, frozen=True):
    """What a person made of a call's arguments. Each of the three is JSON text."""

    before: str  # as shown
    after: str  # as shown
    checked: str  # what the tool is given, with no defaults filled in
    write: Write | None = None


class Decided(Stamp):
    """A wait ends. A job's result may also come before its call is held, or after it expired."""

    call: str
    approved: bool
    by: str | None = None
    reason: str = ""
    result: str | None = None  # given in place of running the tool, or as what it waited for
    edit: Edit | None = None
    expired: bool = False  # Nobody decided in time.
    outcome: Outcome | None = None  # set only for a job's result: `ok` or `failed`
    said: str | None = None  # an answer as it was typed, by which a client's history is known
    whole: str = ""  # all of `result`, if that was cut
    files: tuple[File, ...] = ()  # those of `result`
    is_text: bool = False  # as in `Result`
    ref: str | None = None  # the sender's name for the request that decided


class Started(Stamp):
    """A write is about to begin. This step is on disk before it does."""

    call: str
    digest: str  # of the tool's name and its arguments as shown: equal for the same write
    idempotent: bool = False
    address: str | None = None  # as in `Write`


class Result(Stamp):
    call: str
    outcome: Outcome
    text: str  # what the model saw, if it had room
    images: tuple[Image, ...] = ()
    began: float | None = None
    seconds: float = 0.0
    doubted: bool = False  # a write that `failed`, and may have had an effect all the same
    about: Ref | None = None  # the same write, for which this one was skipped or refused
    outdated: bool = False  # whether that write's result may be out of date, as in on, off, on
    whole: str = ""  # all of `text`, if that was cut
    recalled: tuple[str, ...] | None = None  # of `recall` or a script: the runs that it may quote
    files: tuple[File, ...] = ()
    untrusted: bool = False  # It may hold a stranger's words.
    answers: bool = False  # It is the user's answer to a question.
    vouches: tuple[str, ...] = ()  # digests of the values that its tool vouched for
    approved: tuple[str, ...] = ()  # digests of its call's targets, if a person approved that
    is_text: bool = False  # The tool returned text, which a script must not read as JSON.

    @property
    def is_repeat(self) -> bool:
        """Whether the call was skipped because the same write had already been made."""
        return self.outcome == "skipped" and self.about is not None

    @property
    def latency(self) -> float | None:
        """The seconds that the call took. None if it never ran, or if its process died."""
        was_interrupted = self.outcome == "unknown" and not self.seconds
        return None if self.began is None or was_interrupted else self.seconds


class Late(Stamp):
    """What became of an `unknown` call: it ended after all, or a person checked."""

    moves: ClassVar[bool] = False

    call: str
    outcome: Outcome
    text: str
    by: str | None = None
    own: bool = False  # whether the tool itself reported it
    files: tuple[File, ...] = ()
    ref: str | None = None  # as in `Decided`


class Noted(Stamp):
    """Something that the loop must remember. The model reads `text`, if there is any.

    `cancel` and `left` both ask the driver to stop: someone said so, or the caller went away.
    """

    why: Literal[
        "correction", "rounds", "tokens", "cost", "budget", "update", "resumed", "cancel", "left"
    ]
    text: str = ""
    call: str | None = None  # the earlier call, or the later run, that an update is about
    outcome: Outcome | None = None  # and the outcome that it reports
    instructions: str | None = None  # those from here on, if a failed run is tried under new ones
    budget: float | None = None  # for `budget`: the caller's from here on, as in `Opened`
    about: str | None = None  # the run whose text an update quotes
    untrusted: bool = False  # The model has been given untrusted text that no result is marked for.


class Trimmed(Stamp):
    """From here on the model is shown less. The counts are of what this step took away."""

    cut: Cut
    why: TrimReason
    turns: int = 0  # left out
    shortened: int = 0  # results, and messages that lost their images
    chars: int = 0
    window: int | None = None  # the model's, in tokens, if it is known
    wasted: tuple[Spent, ...] = ()  # what the request that did not fit was billed for


class Summarized(Stamp):
    """What stands in the place of the turns that were left out. `text` is empty if nothing does."""

    text: str
    until: Position  # It covers the messages before this.
    tried: Position  # This is later than `until` if the summary could not be brought up to date.
    quotes: tuple[str, ...] = ()  # the runs that were read for it
    extends: tuple[str, int] | None = None  # the run and the step of the summary before it
    spent: tuple[Spent, ...] = ()
    seconds: float = 0.0


class Ended(Stamp):
    """The run stopped. Unless it is done, later steps may continue it."""

    status: Literal["waiting", "done", "failed", "cancelled"]
    failure: FailureKind | None = None
    message: str = ""  # never the provider's own words, which can quote a key
    retryable: bool = False  # for a cancelled run: only because its caller went away
    stopped_by: str | None = None
    retries: tuple[str, ...] = ()  # the faults before the one that ended it
    wasted: tuple[Spent, ...] = ()  # what the request that failed was billed for
    answer: str = ""  # a typed answer's JSON, if its type's default factories added to the model's
    mended: str = ""  # a typed answer's JSON as its clients get it, if the model's needed repairs


OwnStep = (
    Opened
    | Replied
    | Held
    | Decided
    | Started
    | Result
    | Late
    | Noted
    | Trimmed
    | Summarized
    | Ended
)


class Nested(Stamp):
    """A step of a child run. Its `run` is the child's id, and its `n` and `at` are this step's."""

    moves: ClassVar[bool] = False

    step: OwnStep
    copy: bool = False  # whether the child is `inline`, or within one that is: it has its own log
    booked: bool = False  # whether that log's journal books its cost, so that this one must not
    quotes: tuple[str, ...] = ()  # for a script's output: the runs whose results it was given


Step = OwnStep | Nested


def unnested(step: Step) -> OwnStep:
    return step.step if type(step) is Nested else step  # type: ignore[return-value]


def status_after(step: Step, before: Status) -> Status:
    if type(step) is Ended:
        return step.status
    if before == "running":
        return before
    if type(step) is Decided:  # A job's result is stored even for a run that was cancelled.
        return "running" if before == "waiting" else before
    return "running" if step.moves else before


def spending(step: Step) -> tuple[Spent, ...]:
    """Every billed attempt that a step records, with the model that made it."""
    if type(step) is Result:
        return ()
    if type(step) is Replied:
        if (reply := step.reply).model == SCRIPT:
            return ()
        return (*reply.wasted, Spent(reply.model, reply.usage, reply.cost))
    if type(step) is Nested:
        return spending(step.step)
    if type(step) is Ended or type(step) is Trimmed:
        return step.wasted
    return step.spent if type(step) is Summarized else ()


def exposes(step: Step) -> bool:
    """Whether the guard applies to the step's run, and to all of its tree, from here on."""
    if type(step) is Result or type(step) is Noted:
        return step.untrusted
    if type(step) is Nested:
        return exposes(step.step)
    return type(step) is Opened and step.exposed


def quoted_by(step: Step) -> tuple[str, ...]:
    """The runs whose text the step holds a copy of. The copy goes if one of them is forgotten."""
    if type(step) is Result:
        if step.outcome == "skipped" and step.about and step.about.run:
            return (step.about.run,)
        return step.recalled or ()
    if type(step) is Nested:
        return step.quotes or quoted_by(step.step)
    if type(step) is Held:
        return tuple({doubt.run for doubt in step.doubts if doubt.run})
    if type(step) is Noted:
        return (step.about,) if step.about else ()
    return step.quotes if type(step) is Summarized else ()


def files_in(step: Step) -> tuple[File, ...]:
    if type(step) is Nested:
        return files_in(step.step)
    if type(step) is Opened:
        return tuple([file for one in step.question for file in one.files])
    return getattr(step, "files", ())


def with_files(step: Step, change: Callable[[File], File]) -> Step:
    """The step with each of its files changed. A step that has none is not copied."""

    def changed(holder: Any) -> Any:
        files = getattr(holder, "files", ())
        return replace(holder, files=tuple(map(change, files))) if files else holder

    if not files_in(step):
        return step
    if isinstance(step, Nested):
        return replace(step, step=with_files(step.step, change))
    if isinstance(step, Opened):
        return replace(step, question=list(map(changed, step.question)))
    return cast(Step, changed(step))
