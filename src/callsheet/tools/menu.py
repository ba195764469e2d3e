"""The tools that one kind of caller may use: how they are declared, and how a call finds one."""

import copy
from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from callsheet.jsonrepair import Unreadable, read, read_object, write
from callsheet.messages import TOOL_NAME, Declaration, Declarations, ToolCall
from callsheet.tools.checks.wording import clip, quote
from callsheet.tools.names import described, wire_names, wire_parameters
from callsheet.tools.shape import Invalid, Parsed
from callsheet.tools.tool import Tool

_CUT = "The call was cut off before its end, so it did not run. Send it again, shorter if you can."


class Checked(Struct, frozen=True):
    """A call that may run."""

    tool: Tool
    parsed: Parsed


class Entry:
    """A tool under its names on the wire."""

    def __init__(self, tool: Tool, wire: str) -> None:
        self.tool = tool
        parameters, self._real_keys = wire_parameters(tool.parameters)
        description = described(tool.name, wire, tool.description)
        self.declaration = Declaration(wire, description, parameters, tool.strict)

    def check(self, text: str) -> tuple[Parsed | Invalid, str | None]:
        """Check arguments. If their keys had to be renamed, also give them as they came."""
        sent = read_object(text) if self._real_keys else None
        if sent is None:
            return self.tool.check(text), None
        echo, value, repairs = sent
        real = {self._real_keys.get(key, key): item for key, item in value.items()}
        if len(real) < len(value):
            return Invalid("One parameter is given under two names. Send it once."), echo
        parsed = self.tool.check(write(real))
        if isinstance(parsed, Parsed):
            parsed = Parsed(parsed.json, parsed.value, repairs + parsed.repairs)
        return parsed, echo


class Menu:
    """The tools that one set of scopes allows.

    A large catalogue gives `fixed`, the names of a tool that searches and of one that calls. Those
    two are then declared in place of the entries.
    """

    def __init__(self, entries: Sequence[Entry], fixed: tuple[str, str] | None = None) -> None:
        self.tools = [entry.tool for entry in entries]
        self._declared = [entry.declaration for entry in entries]
        self._search_name, self._call_name = fixed or ("", "")
        if fixed:
            from callsheet.tools.search import fixed_tools

            search, call = fixed_tools(self._declared, *fixed)
            entries = [*entries, Entry(search, search.name)]
            self._declared = [entries[-1].declaration, call]
        self.entries: Mapping[str, Entry] = by_both_names(entries)

    @property
    def search_name(self) -> str:
        """The name of the tool that searches, or nothing if the tools are declared one by one."""
        return self._search_name

    @cached_property
    def declarations(self) -> Declarations:
        return Declarations.of(self._declared)

    def extended(self, entries: Sequence[Entry]) -> "Menu":
        """This menu and some more tools, which are declared whatever its size."""
        menu = copy.copy(self)
        vars(menu).pop("declarations", None)
        menu.tools = self.tools + [entry.tool for entry in entries]
        menu._declared = self._declared + [entry.declaration for entry in entries]
        own: Any = self.entries
        menu.entries = ChainMap(by_both_names(entries), own)
        return menu

    def check(self, call: ToolCall) -> Checked | None:
        verdict = self._judge(call)
        if isinstance(verdict, Checked):
            return verdict
        sent = read_object(call.raw)  # The history shows what was sent, if that is an object.
        call.arguments = sent[0] if sent else "{}"
        call.error = verdict.message
        return None

    def _judge(self, call: ToolCall) -> Checked | Invalid:
        name = call.name = self._exact(call.wire_name, call)
        text = call.raw
        entry = self.entries.get(name)
        if entry:
            call.name, call.wire_name = entry.tool.name, entry.declaration.name
        else:
            call.wire_name = name if TOOL_NAME.fullmatch(name) else self._stand_in(name)
        if call.cut:
            return Invalid(call.error or _CUT)
        wrapped = self._is_caller(name)
        if wrapped:
            if isinstance(inner := self._unwrap(call), Invalid):
                return inner
            name, text = inner
            entry = self.entries.get(name)
            call.name = entry.tool.name if entry else name
        if entry is None:
            return Invalid(self.unknown(name))
        parsed, echo = entry.check(text)
        if isinstance(parsed, Invalid):
            return Invalid(f"{entry.declaration.name} did not run. {parsed.message}")
        call.repairs += parsed.repairs
        if wrapped or echo is not None:
            call.inner = parsed.json
        if not wrapped:
            call.arguments = echo or parsed.json
        return Checked(entry.tool, parsed)

    def _is_caller(self, name: str) -> bool:
        return bool(name) and name == self._call_name

    def _exact(self, name: str, call: ToolCall) -> str:
        if name not in self.entries:
            bare = name.strip().removeprefix("functions.")
            if bare != name and (bare in self.entries or self._is_caller(bare)):
                call.repairs += ("functions. prefix" if "." in name else "space around the name",)
                return bare
        return name

    def _stand_in(self, name: str) -> str:
        """A legal name for the history, which must not look like a call of a real tool."""
        return wire_names([name], taken=self.entries)[name]

    def _unwrap(self, call: ToolCall) -> tuple[str, str] | Invalid:
        advice = f'Send {self._call_name} {{"name": string, "arguments": object}}.'
        sent = read_object(call.raw)
        if sent is None:
            try:
                read(call.raw)
            except Unreadable as error:
                advice = f"The JSON is unreadable: {error}. {advice}"
            return Invalid(advice)
        call.arguments, outer, repairs = sent
        if not isinstance(outer.get("name"), str) or outer.keys() - {"name", "arguments"}:
            return Invalid(f'{advice} The tool\'s own parameters go inside "arguments".')
        call.repairs += repairs
        call.inner = "{}"
        text = write(outer.get("arguments"))
        if inner := read_object(text):
            call.inner = inner[0]
        return self._exact(outer["name"], call), text

    def unknown(self, name: str) -> str:
        start = f"There is no tool named {quote(name)}."
        if self._search_name:
            return f"{start} Find one with {self._search_name}."
        names = [declaration.name for declaration in self._declared]
        if not names:
            return f"{start} You have no tools, so answer without one."
        if len(names) > 20:
            from difflib import get_close_matches

            names = get_close_matches(name[:64], names, n=20, cutoff=0)
        return f"{start} Use one of these, if any fits: {clip(', '.join(names), 1400)}."


def by_both_names(entries: Sequence[Entry]) -> dict[str, Entry]:
    return {name: e for e in entries for name in (e.tool.name, e.declaration.name)}
