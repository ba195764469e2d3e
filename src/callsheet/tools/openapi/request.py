"""Checked arguments to the parts of an HTTP request, in OpenAPI's parameter styles. No I/O."""

import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import parse_qs, quote, unquote

from callsheet.context import Context
from callsheet.errors import ToolError
from callsheet.files import File
from callsheet.jsontext import Json, encode_for_wire

FORM = "application/x-www-form-urlencoded"
BODY = ("body", "whole")  # the places of what goes into the body
MULTIPART = "multipart/form-data"
VARIABLE = re.compile(r"\{([^{}/]+)\}")
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_LITERAL = "/:@!$&'()*+,;=%"  # what a document's own path may hold unescaped

Escape = Callable[[str], str]


@dataclass(slots=True)
class Slot:
    """Where one argument goes: path, query, header, cookie, body (a field) or whole (the body)."""

    place: str
    name: str
    style: str = "form"
    explode: bool = True
    json: bool = False
    file: bool = False


@dataclass(slots=True)
class Request:
    method: str
    target: str  # the path and query, escaped
    headers: dict[str, str] = field(repr=False)
    body: bytes | None


class Endpoint:
    """`keys` holds the place and name of each credential that the service takes."""

    def __init__(self, method: str, template: str, keys: list[tuple[str, str]]) -> None:
        self.method = method
        self.path, self._query = split(template)
        self.fixed = parse_qs(self._query, keep_blank_values=True)
        self.keys = keys
        self.slots: dict[str, Slot] = {}
        self.media = ""
        self.encoding = ""  # "json", "text", FORM or MULTIPART
        self.needs_body = False
        self.idempotency_header = ""  # its name, if the operation declares one

    def with_files(self, arguments: Json, ctx: Context) -> Json:
        """The arguments with each `file:NAME` replaced, where the service takes a file."""
        return {
            argument: _named_file(value, ctx) if self.slots[argument].file else value
            for argument, value in arguments.items()
        }

    def request(self, arguments: Json, given: Mapping[str, str], paths: Iterable[str]) -> Request:
        """`given` is the user's headers, and `paths` every path that the method has."""
        headers = {"accept": "application/json, */*;q=0.8"}
        pairs: dict[str, list[str]] = {"query": [], "cookie": []}
        values: dict[str, str] = {}
        fields: list[tuple[Slot, Any]] = []
        for argument, value in arguments.items():
            slot = self.slots[argument]
            if slot.json:
                value = encode_for_wire(value).decode()
            if slot.place in BODY:
                fields.append((slot, value))
            elif slot.place == "path":
                values[slot.name] = _segment(slot, value)
            elif value is not None and slot.place == "header":
                headers[slot.name.lower()] = _joined(slot, value, str)
                if not headers[slot.name.lower()].isprintable():
                    raise ToolError(f'"{argument}" is a header, so it must be one line of text.')
            elif value is not None:
                pairs[slot.place] += [f"{n}={v}" for n, v in self._pairs(slot, value, _escape)]
        body = self._body(fields, headers) if fields or self.needs_body else None
        headers |= given
        in_headers = {name.lower() for place, name in self.keys if place == "header"}
        for place, name in self.keys:
            if place in pairs and name.lower() in given.keys() - in_headers:
                headers.pop(name.lower(), None)
                key = given[name.lower()]
                pairs[place].append(f"{name}={key if place == 'cookie' else _escape(key)}")
        if pairs["cookie"]:
            headers["cookie"] = "; ".join(filter(None, [given.get("cookie"), *pairs["cookie"]]))
        query = "&".join(filter(None, [quote(self._query, _LITERAL), *pairs["query"]]))
        target = self._fill(values, paths) + (query and f"?{query}")
        return Request(self.method, target, headers, body)

    def _fill(self, values: dict[str, str], paths: Iterable[str]) -> str:
        parts = enumerate(VARIABLE.split(self.path))
        path = "".join(values[part] if i % 2 else quote(part, _LITERAL) for i, part in parts)
        if not values:
            return path
        # Many servers unescape %2F before they route, so both readings must stay on this endpoint.
        unescaped = unquote(path)
        if any(step.partition(";")[0] in (".", "..") for step in re.split(r"[/\\]", unescaped)):
            raise ToolError('A path value can\'t be or contain the step "." or "..".')
        own = len(VARIABLE.sub("", self.path))
        for other in paths:
            more_exact = len(VARIABLE.sub("", other)) > own
            if more_exact and (_fits(path, other) or _fits(unescaped, other)):
                raise ToolError(f"These values would call another operation, {other}.")
        return path

    def _pairs(self, slot: Slot, value: Any, escape: Escape) -> list[tuple[str, str]]:
        if slot.style == "deepObject":
            return [(escape(name), escape(text)) for name, text in _deep(slot.name, value)]
        if isinstance(value, dict) and slot.explode:
            # The model chooses these names, so they could pass for the request's own.
            taken = {"_method", *self.fixed, *(name for _, name in self.keys)}
            taken |= {s.name for s in self.slots.values() if s.place == slot.place} - {slot.name}
            if clash := taken & value.keys():
                raise ToolError(f'"{slot.name}" can\'t have the key "{clash.pop()}".')
            return [p for n, v in value.items() for p in self._pairs(Slot("", n), _flat(v), escape)]
        if isinstance(value, list) and (slot.explode or not value):
            return [(escape(slot.name), escape(_text(item))) for item in value]
        return [] if value is None else [(escape(slot.name), _joined(slot, value, escape))]

    def _body(self, fields: list[tuple[Slot, Any]], headers: dict[str, str]) -> bytes:
        headers["content-type"] = self.media
        whole = bool(fields) and fields[0][0].place == "whole"
        content = fields[0][1] if whole else {slot.name: value for slot, value in fields}
        if self.encoding == "json":
            return encode_for_wire(content)
        if isinstance(content, File):
            return content.data
        if self.encoding == "text":
            return str(content).encode()
        if whole:
            fields = [(Slot("body", name), value) for name, value in (content or {}).items()]
        if self.encoding == FORM:
            pairs = (pair for slot, value in fields for pair in self._pairs(slot, value, _escape))
            return "&".join(map("=".join, pairs)).encode()
        boundary = secrets.token_hex(16)
        headers["content-type"] = f"{MULTIPART}; boundary={boundary}"
        pieces: list[bytes] = []
        for head, data in (part for slot, value in fields for part in _parts(slot, value)):
            pieces += f"--{boundary}\r\n{head}\r\n\r\n".encode(), data, b"\r\n"
        return b"".join([*pieces, f"--{boundary}--\r\n".encode()])


def _named_file(value: Any, ctx: Context) -> Any:
    """The file that `file:NAME` names, which must be one of the conversation's own.

    Of two with one name, the later one counts.
    """
    if isinstance(value, list):
        return [_named_file(item, ctx) for item in value]
    if not (isinstance(value, str) and value.startswith("file:") and "\n" not in value):
        return value
    files = {f"file:{file.name}": file for file in ctx.files}
    if value not in files:
        known = ", ".join(list(files)[-20:]) or "none"
        raise ToolError(f"Nothing was sent. There is no {value:.300}. The files here are: {known}.")
    return files[value]


def split(template: str) -> tuple[str, str]:
    """A path and its query. Documents add `?beta=true` or `#2` to list one path twice."""
    path, _, query = template.partition("#")[0].partition("?")
    query = "&".join(pair for pair in query.split("&") if not set(pair) & set("{}"))
    return "/" + path.removeprefix("/").removesuffix("{"), query


def _fits(path: str, template: str) -> bool:
    path, template = path.rstrip("/"), template.rstrip("/")
    same_depth = path.count("/") == template.count("/")
    return same_depth and fnmatchcase(path, VARIABLE.sub("?*", template))


def _escape(text: str) -> str:
    return quote(text, safe="")


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else encode_for_wire(value).decode()


def _flat(value: Any) -> Any:
    return _text(value) if isinstance(value, dict) else value


def _joined(slot: Slot, value: Any, escape: Escape, separator: str = ",") -> str:
    if slot.style in _DELIMITERS:
        separator = escape(_DELIMITERS[slot.style])
    if isinstance(value, dict):
        link = "=" if slot.explode else separator
        return separator.join(escape(k) + link + escape(_text(v)) for k, v in value.items())
    return separator.join(escape(_text(v)) for v in (value if isinstance(value, list) else [value]))


def _segment(slot: Slot, value: Any) -> str:
    if value is None or not _joined(slot, value, str):
        raise ToolError(f'"{slot.name}" is part of the path, so it can\'t be empty.')
    lead = {"label": ".", "matrix": f";{_escape(slot.name)}="}.get(slot.style, "")
    if slot.style == "matrix" and slot.explode and isinstance(value, dict):
        lead = ";"
    return lead + _joined(slot, value, _escape, lead if lead and slot.explode else ",")


def _deep(name: str, value: Any) -> list[tuple[str, str]]:
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [pair for key, item in items for pair in _deep(f"{name}[{key}]", item)]
    return [] if value is None else [(name, _text(value))]


def _quoted(name: str) -> str:
    return re.sub(r'["\\\r\n]', lambda found: _escape(found[0]), name)


def _parts(slot: Slot, value: Any) -> Iterable[tuple[str, bytes]]:
    """The head and the data of each part of a multipart form."""
    name = _quoted(slot.name)
    if isinstance(value, list) and not (slot.explode or slot.file):
        value = _joined(slot, value, str)
    for item in value if isinstance(value, list) else [value]:
        head = f'Content-Disposition: form-data; name="{name}"'
        if isinstance(item, File):
            head += f'; filename="{_quoted(item.name)}"\r\nContent-Type: {item.media_type}'
        elif isinstance(item, dict | list):
            head += "\r\nContent-Type: application/json"
        elif slot.file:
            head += f'; filename="{name}"\r\nContent-Type: application/octet-stream'
        if item is not None:
            yield head, item.data if isinstance(item, File) else _text(item).encode()
