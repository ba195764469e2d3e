"""The base of `mcp()` and `openapi()`: which tools are taken, their names, and who approves."""

import asyncio
import inspect
import logging
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from callsheet.background import in_background
from callsheet.context import Context
from callsheet.errors import UsageError
from callsheet.jsontext import Json
from callsheet.tools.labels import check_targets, check_vouches
from callsheet.tools.remote.credentials import Credentials, Headers
from callsheet.tools.source import Source
from callsheet.tools.tool import Returns, Tool, is_paths

Approval = Literal["writes", "all", "none"] | bool | Callable[..., bool | Awaitable[bool]]
Targets = Mapping[str, Sequence[str]]  # by tool, as for `include`
Vouches = Mapping[str, Sequence[str] | bool]
Function = Callable[..., Awaitable[Any]]

MAX_TOOLS = 10_000
MAX_RESPONSE_BYTES = 16 * 2**20
# This limit on CPU time catches what counting a schema's values can't, such as costly patterns.
_BUILD_SECONDS = 10
_TOO_LARGE = "The schemas are too large together. Choose some with include=."
_APPROVAL_PARAMETERS = ("ctx", "name", "arguments", "read_only")
log = logging.getLogger("callsheet")


class OutcomeUnknown(Exception):
    """A write was sent, and nothing says whether it was carried out."""


class TooLarge(Exception):
    """The tools are too large together, so no one of them is at fault."""


class Mislabelled(UsageError):
    """A wrong label is the user's own mistake. It fails the first load, and skips no tool."""


@dataclass(slots=True)
class Draft:
    """What a tool is made from."""

    description: str
    parameters: Json
    function: Function
    address: str  # where its calls go, without any credentials
    returns: Callable[[], Returns]  # asked only for a tool that vouches, and in code mode


@dataclass(slots=True)
class Offer:
    """A tool that could be imported. If it can't be, `build` raises UsageError with the reason."""

    name: str
    alias: str  # another name that `include` may use
    build: Callable[[], Draft]
    read_only: bool = False
    idempotent: bool = False


class RemoteSource(Source):
    """`skipped` holds the name and the reason of whatever could not be imported."""

    def __init__(
        self,
        label: str,
        include: str | Iterable[str] | None,
        prefix: str | None,
        headers: Headers | None,
        approval: Approval,
        scope: str | None,
        repeatable: bool | str | Iterable[str],
        untrusted: bool,
        targets: Targets | None,
        vouches: Vouches | None,
        idempotent: str | Iterable[str] = (),
    ) -> None:
        if callable(approval):
            if not set(inspect.signature(approval).parameters) <= set(_APPROVAL_PARAMETERS):
                names = ", ".join(_APPROVAL_PARAMETERS)
                raise UsageError(f"{label}: an approval function's parameters are any of {names}.")
        elif approval not in ("writes", "all", "none", True, False):
            wanted = '"writes", "all", "none" or a function'
            raise UsageError(f"{label}: approval must be {wanted}, not {approval!r}.")
        self.skipped: list[tuple[str, str]] = []
        self._label = label
        self._include = None if include is None else _patterns(label, "include", include)
        self._all_repeatable = repeatable is True
        self._repeatable = _patterns(
            label, "repeatable", () if isinstance(repeatable, bool) else repeatable
        )
        self._idempotent = _patterns(label, "idempotent", idempotent)
        if not isinstance(untrusted, bool):
            raise UsageError(f"{label}: untrusted must be True or False, not {untrusted!r:.80}.")
        self._untrusted = untrusted
        self._targets = _by_tool(label, "targets", targets, is_paths)
        self._vouches = _by_tool(
            label, "vouches", vouches, lambda fields: isinstance(fields, bool) or is_paths(fields)
        )
        self._prefix = f"{prefix}_" if prefix and prefix[-1].isalnum() else prefix or ""
        self._credentials = Credentials(headers)
        self._approval = approval
        self._scope = scope
        self._tools: list[Tool] | None = None
        self._opening = asyncio.Lock()

    def __repr__(self) -> str:
        return self._label

    async def open(self) -> Sequence[Tool]:
        if self._tools is not None and not self._may_have_changed():
            return self._tools
        opening = in_background(self._open(await self._credentials.for_listing()))
        # A change must not be lost because the run that noticed it was cancelled.
        return await (opening if self._tools is None else asyncio.shield(opening))

    def outdates(self, tools: Sequence[Tool]) -> bool:
        return tools is not self._tools or self._may_have_changed()

    @abstractmethod
    async def _offers(self, headers: dict[str, str]) -> list[Offer]:
        """Everything that is on offer. It runs on the background loop."""

    def _may_have_changed(self) -> bool:
        return False

    async def _has_changed(self, headers: dict[str, str]) -> bool:
        """Find out whether `_offers` would now give something else."""
        return False

    def _is_incomplete(self) -> bool:
        """Whether more may be on offer later, so that an option may name what is missing."""
        return False

    async def _open(self, headers: dict[str, str]) -> list[Tool]:
        async with self._opening:
            if self._tools is None:
                try:
                    self._tools = await self._import(headers)
                except UsageError as error:
                    await self.close()
                    reasons = "".join(f"\n  {name}: {why}" for name, why in self.skipped[:10])
                    raise UsageError(f"{self}: {error}{reasons}") from None
            elif await self._has_changed(headers):
                try:
                    self._tools = await self._import(headers)
                except UsageError as error:
                    log.warning("%s keeps its earlier tools: %s", self._label, error)
            return self._tools

    async def _import(self, headers: dict[str, str]) -> list[Tool]:
        reported = set(self.skipped if self._tools is not None else ())
        self.skipped = []
        chosen = self._choose(await self._offers(headers))
        tools = await asyncio.to_thread(self._build_all, chosen)
        for name, reason in self.skipped:
            if (name, reason) not in reported:
                log.warning("%s: skipped %r: %s", self._label, name, reason)
        if not tools:
            log.warning("%s gives no tools.", self._label)
        return tools

    def _choose(self, offers: list[Offer]) -> list[Offer]:
        if self._tools is None and self.skipped and not offers:
            raise UsageError("Nothing could be loaded.")
        self._check_patterns("repeatable", self._repeatable, offers)
        self._check_patterns("idempotent", self._idempotent, offers)
        self._check_patterns("targets", list(self._targets), offers)
        self._check_patterns("vouches", list(self._vouches), offers)
        if self._include is not None:
            self._check_patterns("include", self._include, offers)
            offers = [offer for offer in offers if self._matches(offer, self._include)]
        if len(offers) > MAX_TOOLS:
            raise UsageError(f"There are over {MAX_TOOLS:,} tools. Choose some with include=.")
        return offers

    def _check_patterns(self, option: str, patterns: list[str], offers: list[Offer]) -> None:
        """Raise for a pattern that matches no tool.

        It is only noted if a server has yet to answer, or if the tools are being listed again.
        """
        for pattern in patterns:
            if not any(self._matches(offer, [pattern]) for offer in offers):
                some = ", ".join(offer.name for offer in offers[:20]) or "none"
                unmatched = f"{option}={pattern!r} matches no tool. The first are: {some}."
                if self._tools is None and not self._is_incomplete():
                    raise UsageError(unmatched)
                self.skipped.append((pattern, unmatched))

    def _build_all(self, offers: list[Offer]) -> list[Tool]:
        """Make the tools. All are drafted before any is compiled, which is the costly step."""
        deadline = time.thread_time() + _BUILD_SECONDS
        drafts: dict[str, tuple[Offer, Draft]] = {}
        for offer in offers:
            with self._skipping(offer, deadline):
                if self._prefix + offer.name in drafts:
                    raise UsageError("An earlier tool has the same name.")
                drafts[self._prefix + offer.name] = offer, offer.build()
        tools: list[Tool] = []
        for name, (offer, draft) in drafts.items():
            with self._skipping(offer, deadline):
                tool = Tool.from_schema(
                    name,
                    draft.description,
                    draft.parameters,
                    draft.function,
                    read_only=offer.read_only,
                    idempotent=offer.idempotent or self._matches(offer, self._idempotent),
                    repeatable=self._all_repeatable or self._matches(offer, self._repeatable),
                    approval=self._approval_of(name, offer.read_only),
                    scope=self._scope,
                )
                tool.address, tool.untrusted = draft.address, self._untrusted
                tool.result_schemas = draft.returns
                # Whoever labels a source expects the guard, even with approvals turned off.
                if self._approval in ("none", False) and not (self._targets or self._vouches):
                    tool.guarded = "if asked"
                self._label_tool(tool, offer, draft)
                tools.append(tool)
        return tools

    def _label_tool(self, tool: Tool, offer: Offer, draft: Draft) -> None:
        """A tool that several patterns match has the labels of them all."""
        targets, vouches = (
            [paths for pattern, paths in labels.items() if self._matches(offer, [pattern])]
            for labels in (self._targets, self._vouches)
        )
        tool.targets = _together(targets) if targets else None
        tool.vouches = True in vouches or _together(filter(None, vouches)) or False
        try:
            check_targets(tool.targets or (), tool.parameters)
            if tool.vouches:
                check_vouches(tool.vouches, draft.returns())
        except UsageError as error:
            raise Mislabelled(f"Tool {tool.name!r}: {error}") from None

    @contextmanager
    def _skipping(self, offer: Offer, deadline: float) -> Iterator[None]:
        try:
            yield
        except TooLarge:
            raise UsageError(_TOO_LARGE) from None
        except UsageError as error:
            if isinstance(error, Mislabelled) and self._tools is None:
                raise
            self.skipped.append((offer.name, str(error)))
        if time.thread_time() > deadline:
            raise UsageError(_TOO_LARGE)

    def _matches(self, offer: Offer, patterns: list[str]) -> bool:
        names = (offer.name, offer.alias, self._prefix + offer.name)
        return any(name == p or fnmatchcase(name, p) for p in patterns for name in names)

    def _approval_of(self, name: str, read_only: bool) -> bool | Callable[..., Any]:
        rule = self._approval
        if not callable(rule):
            return rule in ("all", True) or (rule == "writes" and not read_only)
        wanted = inspect.signature(rule).parameters

        async def ask(ctx: Context, /, **arguments: Any) -> Any:
            facts = {"ctx": ctx, "name": name, "arguments": arguments, "read_only": read_only}
            answer = rule(**{key: facts[key] for key in wanted})
            return await answer if inspect.isawaitable(answer) else answer

        return ask


def _by_tool(label: str, option: str, given: Any, fits: Callable[[Any], bool]) -> dict[str, Any]:
    given = {} if given is None else given
    if isinstance(given, Mapping) and all(isinstance(k, str) and fits(v) for k, v in given.items()):
        return dict(given)
    wanted = 'lists by tool, like {"send_mail": ["to"]}'
    raise UsageError(f"{label}: {option} takes {wanted}, not {given!r:.80}.")


def _together(lists: Iterable[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(path for paths in lists for path in paths))


def _patterns(label: str, option: str, given: Any) -> list[str]:
    patterns = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise UsageError(f"{label}: {option} takes names of tools, not {given!r:.80}.")
    return patterns
