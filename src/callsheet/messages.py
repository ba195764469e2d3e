"""A conversation in no provider's terms: what the loop gives a model, and what it gets back.

Messages hold only data, and so are in no cycle. `gc=False` keeps the cycle collector off them.
"""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from operator import attrgetter, sub
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from msgspec import Struct
from msgspec.structs import astuple, replace

from callsheet.errors import UsageError
from callsheet.files import File
from callsheet.jsontext import Json, encode

Cost = Decimal  # in US dollars
Finish = Literal["stop", "cut", "refused", "paused"]
TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every protocol takes
GARBLED = (
    " Some of its characters could not be decoded, and are wrong or show as \ufffd. Do not guess "
    "at them. To be read whole, it must be saved again as UTF-8."
)


class Image(Struct, frozen=True):
    """A picture in a question or a tool's result. callsheet never fetches the URL itself."""

    url: str  # https: or data:

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str = "image/png") -> Self:
        return cls(f"data:{media_type};base64,{base64.b64encode(data).decode()}")

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        import mimetypes

        media_type = mimetypes.guess_type(path)[0] or ""
        if not media_type.startswith("image/"):
            raise UsageError(f"{path} is not named like an image. Use Image.from_bytes.")
        return cls.from_bytes(Path(path).read_bytes(), media_type)


class Usage(Struct, frozen=True, gc=False):
    """Tokens. `input_tokens` includes those read from the provider's cache (`cached_tokens`) and
    those written to it (`cache_write_tokens`). `output_tokens` includes the reasoning.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0
    # These three are uses of the provider's own tools, which are billed apart from tokens.
    web_searches: int = 0
    file_searches: int = 0
    other_hosted_uses: int = 0
    cache_write_1h_tokens: int = 0  # those of `cache_write_tokens` that Claude keeps for an hour

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def hosted_uses(self) -> int:
        return self.web_searches + self.file_searches + self.other_hosted_uses

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*map(sub, astuple(self), astuple(other)))

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.web_searches + other.web_searches,
            self.file_searches + other.file_searches,
            self.other_hosted_uses + other.other_hosted_uses,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
        )


class Spent(Struct, frozen=True):
    """What a provider billed for one attempt."""

    model: str  # vendor:name
    usage: Usage
    cost: Cost | None = None  # as in `Reply`


class Declaration(Struct, frozen=True):
    """A tool as a model sees it. `name` is legal in every protocol."""

    name: str
    description: str
    parameters: Json
    strict: bool = False


class Declarations(Struct, frozen=True, dict=True):
    """The tools of a request. One object serves many runs, so work on it is kept in `memo`."""

    tools: tuple[Declaration, ...]
    digest: str

    @classmethod
    def of(cls, tools: Iterable[Declaration]) -> Self:
        tools = tuple(tools)
        return cls(tools, hashlib.sha256(encode(tools)).hexdigest()[:32])

    @cached_property
    def memo(self) -> dict[Any, Any]:
        return {}

    @cached_property
    def by_name(self) -> dict[str, Declaration]:
        return {tool.name: tool for tool in self.tools}


NO_TOOLS = Declarations.of(())


class ToolCall(Struct, gc=False):
    """A call in a reply. The model's side fills the first group, and the checks the second.

    The checks also make `wire_id` unique and `wire_name` legal, so a history echoes those two
    with `arguments`, and never `raw`.
    """

    wire_id: str
    wire_name: str
    raw: str  # the arguments as sent
    cut: bool = False
    confidence: float | None = None  # set only if it was under the model's min_confidence
    opaque: Any = None  # the vendor's own state for this call
    repairs: tuple[str, ...] = ()

    id: str = ""
    name: str = ""  # the real tool
    arguments: str = "{}"  # a JSON object
    error: str | None = None  # why it can't run
    inner: str | None = None  # the real tool's arguments, if `arguments` wraps or renames them


class Prompt(Struct, tag_field="type", tag="prompt", gc=False):
    """What a user says, or what callsheet tells the model in the user's place."""

    text: str
    images: tuple[Image, ...] = ()
    files: tuple[File, ...] = ()
    nudged: ClassVar[bool] = False


class Reply(Struct, tag_field="type", tag="reply", gc=False):
    """One turn of a model. `text` holds no reasoning and no call markup."""

    text: str = ""
    calls: list[ToolCall] = []
    reasoning: str = ""
    finish: Finish = "stop"
    usage: Usage = Usage()
    model: str = ""  # vendor:name
    opaque: Any = None  # the raw turn as JSON values; it goes back only to the same vendor
    correction: str | None = None  # the turn was unreadable: tell the model this, and ask again
    retries: tuple[str, ...] = ()  # the faults before this reply, with none of the provider's text
    wasted: tuple[Spent, ...] = ()  # the billed attempts before this reply, which `usage` omits
    nudged: bool = False  # the model first answered a result with nothing, and was asked to go on
    cost: Cost | None = None  # of this attempt alone, if it was known at once
    files: ClassVar[tuple[File, ...]] = ()


class ToolResult(Struct, tag_field="type", tag="result", gc=False):
    """The answer to one call. Results follow their reply at once, in the order of its calls."""

    wire_id: str
    wire_name: str
    text: str
    failed: bool = False
    images: tuple[Image, ...] = ()
    files: tuple[File, ...] = ()
    nudged: ClassVar[bool] = False


Message = Prompt | Reply | ToolResult
# Every kind of message has these two, so that a long history is searched without a Python loop.
_FILES, _NUDGED = attrgetter("files"), attrgetter("nudged")


def bytes_in(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def has_files(messages: Iterable[Message]) -> bool:
    return any(map(_FILES, messages))


def has_nudges(messages: Iterable[Message]) -> bool:
    return any(map(_NUDGED, messages))


def with_texts(message: Prompt | ToolResult, most: int | None = None) -> Prompt | ToolResult:
    """The message with the content of its text files in its own text, which any model can read.

    `most` is the characters of each file to take, for a caller that cuts the text anyway.
    """
    texts = [
        f'[The file "{file.name}" begins.{GARBLED * file.is_garbled}]\n'
        f'{file.text[:most]}\n[The file "{file.name}" ends.]'
        for file in message.files
        if file.text is not None
    ]
    others = tuple(file for file in message.files if file.text is None)
    return replace(message, text="\n\n".join(filter(None, (message.text, *texts))), files=others)


class Request(Struct, gc=False):
    """Everything that one model turn depends on."""

    messages: Sequence[Message]
    instructions: str = ""
    tools: Declarations = NO_TOOLS
    tool_choice: str = "auto"  # or "none", "required", or a declared name
    output: Json | None = None  # the answer's JSON Schema; {} is any JSON object
    stale: int = 0  # the first so many messages were made under another prefix: drop their thinking
    memo: dict[str, Any] = {}  # work on the messages, which the run's next request can build on
    size: int = 0  # about its bytes, with files and images as a model counts them, if a run made it
