"""The shapes of the native API. They check its requests, and make its OpenAPI document."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct

from callsheet.calls import Call
from callsheet.journal.base import Summary
from callsheet.journal.records import Thread, ToolStats
from callsheet.jsontext import Json
from callsheet.messages import Declaration, Usage
from callsheet.server.bodies import Name
from callsheet.steps import Status, Step, Within

MediaType = Annotated[str, Meta(extra_json_schema={"pattern": "^[a-z]+/[a-zA-Z0-9.+-]+(;.*)?$"})]
CallIds = Annotated[list[Name], Meta(min_length=1, description="Ids from the run's `pending`.")]


class Delivery(Struct, kw_only=True, forbid_unknown_fields=True):
    stream: Annotated[bool | None, Meta(description="Answer with server-sent events.")] = None
    background: Annotated[bool | None, Meta(description="Go on without the caller.")] = None


class Upload(Struct, forbid_unknown_fields=True):
    name: Name
    data: Annotated[str, Meta(description="Base64.", extra_json_schema={"format": "byte"})]
    media_type: Annotated[MediaType | None, Meta(description="By default the name decides.")] = None


class FileInfo(Struct):
    name: str
    media_type: str
    size: int
    digest: Annotated[str, Meta(description="Its SHA-256, under which it is downloaded.")]


class Ask(Delivery, kw_only=True):
    question: Annotated[str | list[Json], Meta(description="Text, or Chat Completions messages.")]
    files: Annotated[list[Upload] | None, Meta(description="They go with the question.")] = None
    thread: Annotated[Name | None, Meta(description="Your name for the conversation.")] = None
    user: Annotated[Name | None, Meta(description="The end user, if many share the key.")] = None
    schema: Annotated[Json | None, Meta(description="A JSON Schema for the answer.")] = None
    tool_choice: Annotated[Name | None, Meta(description="auto, none, required or a tool.")] = None
    resume: Annotated[bool | None, Meta(description="False: a retry revives no run.")] = None


class Approve(Delivery, kw_only=True):
    calls: CallIds


class Deny(Delivery, kw_only=True):
    calls: CallIds
    reason: Annotated[str | None, Meta(description="The model reads it.")] = None


Findings = Annotated[
    dict[str, str | None] | None, Meta(description="What was found, by unknown call's id.")
]


class Resume(Delivery, kw_only=True):
    approve: list[Name] | None = None
    deny: Annotated[dict[str, str | None] | None, Meta(description="Reasons, by call id.")] = None
    edit: Annotated[
        dict[str, Json] | None, Meta(description="Arguments to change and approve, by call id.")
    ] = None
    results: Annotated[Json | None, Meta(description="Answers or results, by call id.")] = None
    said: Annotated[
        dict[str, str] | None, Meta(description="Answers as a person typed them, by call id.")
    ] = None
    happened: Findings = None
    not_happened: Findings = None
    ref: Annotated[Name | None, Meta(description="Stored in the steps of these decisions.")] = None


class PageQuery(Struct, forbid_unknown_fields=True):
    before: Annotated[Name | None, Meta(description="The `next` of the page before.")] = None
    limit: Annotated[int, Meta(ge=1, le=200)] = 50


class Completion(Struct, kw_only=True, forbid_unknown_fields=True):
    result: Annotated[Any, Meta(description="What the model gets as the call's result.")] = UNSET
    error: Annotated[str | None, Meta(description="The job failed, and had no effect.")] = None
    background: Annotated[bool | None, Meta(description="Answer once it is stored.")] = None


class Receipt(Struct):
    """The job's run. A caller who may read that run gets all of its fields."""

    id: str
    status: Status


class ThreadsQuery(PageQuery):
    user: Annotated[Name | None, Meta(description="The end user whose threads they are.")] = None


class RunsQuery(PageQuery):
    status: Status | None = None
    thread: Name | None = None
    user: Annotated[Name | None, Meta(description="The end user whose `thread` it is.")] = None
    caller: Name | None = None
    tenant: Annotated[Name | None, Meta(description="The default is your own.")] = None
    unknown: Annotated[bool, Meta(description="Only runs with an unchecked unknown call.")] = False
    for_person: Annotated[bool, Meta(description="Only runs that wait for approval.")] = False


class EventsQuery(Struct, forbid_unknown_fields=True):
    since: Annotated[int | None, Meta(description="The same as `Last-Event-ID`.")] = None


class Error(Struct):
    type: str
    message: str
    retryable: bool
    request_id: str
    run_id: str | None


class Failure(Struct):
    """If a run failed, its own fields stand beside `error`."""

    error: Error


class Run(Struct, kw_only=True):
    """It has `answer` if it is done, `pending` and `url` if it waits, and `error` if it failed."""

    id: str
    status: Status
    answer: Any = None
    pending: list[Call] | None = None
    url: str | None = None
    error: Json | None = None
    files: list[FileInfo] | None = None  # those that tools returned
    calls: list[Call]
    usage: Usage
    cost: Annotated[float | None, Meta(description="US dollars, or null if a price is unknown.")]
    stopped_by: str | None


class Child(Struct):
    """A run that a call started, however deep. Its steps are the `nested` ones with its id."""

    id: str
    name: Annotated[str, Meta(description="Its agent's name, or `script`.")]
    within: Within
    status: Status
    calls: list[Call]
    usage: Usage
    copy: Annotated[bool, Meta(description="A tool ran it, so it is decided elsewhere.")]


class RunDetail(Run, kw_only=True):
    question: str
    agent: str
    caller: str | None
    tenant: str | None
    thread: str | None
    parent: str | None
    opened: float
    updated: float
    children: list[Child]
    steps: list[Step]


class Runs(Struct):
    runs: list[Summary]
    next: str | None


class Threads(Struct):
    threads: list[Thread]
    next: str | None


class RunId(Struct):
    run_id: str


class ToolInfo(Struct):
    name: str
    description: str
    parameters: Json
    read_only: bool
    idempotent: bool
    approval: Literal["always", "sometimes", "never"]
    scope: str | None
    stats: ToolStats | None


class Tools(Struct):
    tools: list[ToolInfo]
    declarations: tuple[Declaration, ...]


class Me(Struct):
    id: str
    tenant: str | None
    scopes: list[str]
    rate: float | None
    agent: str
    model: str | None
    keepalive_seconds: float
    body_bytes: int
