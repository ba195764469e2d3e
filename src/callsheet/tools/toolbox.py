"""All the tools of an agent, and the door through which a model's call reaches one."""

import asyncio
import concurrent.futures
import logging
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from callsheet.context import Caller, Context
from callsheet.errors import UsageError
from callsheet.messages import Declarations, ToolCall
from callsheet.tools.menu import Checked, Entry, Menu, by_both_names
from callsheet.tools.names import wire_names
from callsheet.tools.shape import Invalid
from callsheet.tools.source import Source
from callsheet.tools.tool import Tool

ToolLike = Callable[..., Any] | Tool | Source
SEARCH_ABOVE = 60
_MAX_PERSONAL = 256  # catalogues with one caller's own tools that are kept for their next run
log = logging.getLogger("callsheet")


class _Catalogue:
    """A set of tools that never changes, and a menu for each set of scopes."""

    def __init__(self, tools: dict[str, Tool], search_above: int) -> None:
        self.tools = tools
        self.plus = lru_cache(_MAX_PERSONAL)(self._plus)
        self._search_above = search_above
        self._menus: dict[frozenset[str], Menu] = {}

    @cached_property
    def _scopes(self) -> frozenset[str]:
        return frozenset(tool.scope for tool in self.tools.values() if tool.scope)

    @cached_property
    def has_untrusted(self) -> bool:
        return any(tool.untrusted for tool in self.tools.values())

    @cached_property
    def _entries(self) -> list[Entry]:
        return [Entry(self.tools[name], wire) for name, wire in wire_names(self.tools).items()]

    @cached_property
    def named(self) -> dict[str, Entry]:
        return by_both_names(self._entries)

    @cached_property
    def fixed(self) -> tuple[str, str] | None:
        """The names of the tools that search and call, if any caller could need them."""
        if len(self.tools) <= self._search_above:
            return None
        search, call = "search_tools", "call_tool"
        while search in self.named or call in self.named:
            search, call = search + "_", call + "_"
        return search, call

    @cached_property
    def unfolded(self) -> "Toolbox":
        return Toolbox(self.tools.values(), search_above=len(self.tools))

    def _plus(self, personal: tuple[Tool, ...]) -> "_Catalogue":
        """These tools and one caller's own, which never take the name of another."""
        tools = dict(self.tools)
        for tool in personal:
            if tools.setdefault(tool.name, tool) is not tool:
                log.warning("Skipped a caller's tool %r: Another tool has the name.", tool.name)
        return _Catalogue(tools, self._search_above)

    @cached_property
    def public(self) -> Menu:
        """The menu of a run that has no caller."""
        return self.menu(frozenset())

    def menu(self, held: frozenset[str]) -> Menu:
        scopes = self._scopes if "*" in held else self._scopes & held
        if (menu := self._menus.get(scopes)) is None:
            entries = [e for e in self._entries if e.tool.scope is None or e.tool.scope in scopes]
            fixed = self.fixed if len(entries) > self._search_above else None
            menu = self._menus.setdefault(scopes, Menu(entries, fixed))
        return menu


class Toolbox:
    """A caller who may use more than `search_above` tools gets one to search and one to call."""

    def __init__(self, tools: Iterable[ToolLike] = (), *, search_above: int = SEARCH_ABOVE) -> None:
        if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable):
            raise UsageError(f"tools must be a list, such as [get_weather], not {tools!r:.80}.")
        if type(search_above) is not int or search_above < 0:
            raise UsageError(f"search_above must be a number of tools, not {search_above!r}.")
        given = list(tools)
        self._search_above = search_above
        self.sources = [item for item in given if isinstance(item, Source)]
        self._loaded: list[Sequence[Tool]] = []  # what each source last gave
        self._opening: concurrent.futures.Future[Exception | bool] | None = None
        self._lock = threading.Lock()
        self._catalogue = _Catalogue({}, search_above)
        self._add([_as_tool(item) for item in given if not isinstance(item, Source)])

    def add(self, fn: Callable[..., Any]) -> Tool:
        added = _as_tool(fn)
        self._add([added])
        return added

    def _add(self, added: Iterable[Tool]) -> None:
        with self._lock:
            tools = dict(self._catalogue.tools)
            for tool in added:
                if tool.name in tools:
                    raise UsageError(
                        f"Two tools are named {tool.name!r}. Rename one with tool(fn, name=...), "
                        "or give its source a prefix."
                    )
                tools[tool.name] = tool
            self._catalogue = _Catalogue(tools, self._search_above)

    @property
    def ready(self) -> bool:
        """False while a source has yet to give its tools, or may have other ones by now."""
        if not self.sources:
            return True
        if self._opening or not self._loaded:
            return False
        given = zip(self.sources, self._loaded, strict=True)
        return not any(source.outdates(tools) for source, tools in given)

    async def open(self) -> None:
        """Load the sources if need be. Whoever asks meanwhile, on any loop, shares the outcome."""
        while not self.ready:
            with self._lock:
                theirs = self._opening
                opening = self._opening = theirs or concurrent.futures.Future()
            if theirs is None:
                await self._load(opening)
            outcome = await asyncio.shield(asyncio.wrap_future(opening))
            if isinstance(outcome, Exception):
                raise outcome
            if outcome:
                return

    async def _load(self, opening: "concurrent.futures.Future[Exception | bool]") -> None:
        outcome: Exception | bool = False  # If this task is cancelled, another one takes over.
        try:
            loaded = await _all([source.open() for source in self.sources])
            if not self._loaded:
                self._add(tool for tools in loaded for tool in tools)
            elif loaded != self._loaded:
                self._exchange(loaded)
            self._loaded, outcome = loaded, True
        except Exception as error:
            outcome = error
        finally:
            self._opening = None
            opening.set_result(outcome)

    def _exchange(self, loaded: list[Sequence[Tool]]) -> None:
        """Put the sources' new tools in place of their old ones.

        A name stays with its owner, so a server can neither take over another's tool nor fail
        every later run with a clash.
        """
        with self._lock:
            tools = dict(self._catalogue.tools)
            for source, before, now in zip(self.sources, self._loaded, loaded, strict=True):
                owned = {tool.name for tool in before if tools.get(tool.name) is tool}
                for name in owned - {tool.name for tool in now}:
                    del tools[name]
                for tool in now:
                    if tool.name in tools and tool.name not in owned:
                        log.warning("%r: skipped %r: Another tool has the name.", source, tool.name)
                    else:
                        tools[tool.name] = tool
            self._catalogue = _Catalogue(tools, self._search_above)

    async def for_caller(self, caller: Caller | None, deps: Any = None) -> "Toolbox":
        """Open the sources, and give the tools as they are now, with those of the caller's logins.

        The result does not see the sources' later changes.
        """
        if not self.sources:
            return self
        await self.open()
        frozen = Toolbox(search_above=self._search_above)
        frozen._catalogue = self._catalogue
        if personal := [source for source in self.sources if source.personal]:
            given = await _all([source.open_for(Context(deps, caller)) for source in personal])
            frozen._catalogue = frozen._catalogue.plus(tuple(t for tools in given for t in tools))
        return frozen

    async def close(self) -> None:
        await _all([source.close() for source in self.sources])

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self._catalogue.tools

    @property
    def unfolded(self) -> "Toolbox":
        """The tools loaded so far, with no search in front of them however many they are."""
        return self._catalogue.unfolded

    def _menu(self, caller: Caller | None) -> Menu:
        return self._catalogue.menu(caller.scopes) if caller else self._catalogue.public

    @property
    def has_untrusted(self) -> bool:
        return self._catalogue.has_untrusted

    def find(self, name: str, caller: Caller | None) -> Tool | None:
        """The caller's tool with this name, or with this name on the wire."""
        entry = self._menu(caller).entries.get(name)
        return entry.tool if entry else None

    def visible(self, caller: Caller | None) -> list[Tool]:
        return list(self._menu(caller).tools)

    def declarations(self, caller: Caller | None) -> Declarations:
        return self._menu(caller).declarations

    def wire_name(self, name: str, caller: Caller | None) -> str | None:
        """What a model calls the tool of this name. None if the caller has no such tool."""
        entry = self._menu(caller).entries.get(name)
        return entry.declaration.name if entry else None

    def check(self, call: ToolCall, caller: Caller | None) -> Checked | None:
        """Fill in the checked half of a call. If it may not run, set its `error` and give None."""
        return self._menu(caller).check(call)

    def again(self, call: ToolCall, caller: Caller | None) -> Checked | Invalid:
        """Check a stored call that passed once against today's tools, and leave it as it is."""
        menu = self._menu(caller)
        entry = menu.entries.get(call.name)
        if entry is None or entry.tool.name != call.name:
            return Invalid(menu.unknown(call.name))
        if call.error or call.cut:  # Its `arguments` may be a stand-in.
            return Invalid(call.error or "The call was cut off.")
        parsed = entry.tool.check(call.inner or call.arguments)
        return parsed if isinstance(parsed, Invalid) else Checked(entry.tool, parsed)

    def is_client(self, name: str) -> bool:
        return False


def _as_tool(item: Any) -> Tool:
    if isinstance(item, Source):
        raise UsageError("A source can't be added later. Put it in tools=[...].")
    made = item if isinstance(item, Tool) else Tool(item)
    if made.unbound:
        raise UsageError(f"Tool {made.name!r} is a method. Take it from an instance of its class.")
    return made


async def _all(work: list[Any]) -> list[Any]:
    """Await side by side, and let all finish before the first failure is raised."""
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
