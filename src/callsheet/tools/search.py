"""A large catalogue as two fixed tools: one searches, with SQLite's BM25, and one calls."""

import re
import sqlite3
import threading
from collections.abc import Sequence
from typing import Any

from callsheet.jsontext import Json, encode_for_wire
from callsheet.limits import Limits
from callsheet.messages import Declaration
from callsheet.subschemas import GROUPS, children
from callsheet.tools.checks.schema import resolve
from callsheet.tools.checks.wording import clip
from callsheet.tools.tool import Tool

RESULTS = 5
MAX_WORDS = 64  # of a query
_BUDGET = Limits().result_chars - 200
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Chinese, Japanese and Korean
_WORD = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_CAMEL = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_FILLER = re.compile(
    "a|an|and|are|can|do|for|from|how|i|in|is|it|me|my|of|on|or|please|that|the|this|to|what|with"
    "|[的了我请把吗一个]"
)


def words_of(text: str) -> list[str]:
    """Split at spaces, underscores and humps. Chinese gives its characters and their pairs."""
    words: list[str] = []
    for match in _WORD.finditer(text):
        word = match[0]
        if match[1]:
            words += [*word, *(word[i : i + 2] for i in range(len(word) - 1))]
        else:
            humps = _CAMEL.split(word)
            words += [word, *humps] if len(humps) > 1 else humps
    return [word for word in map(str.lower, words) if not _FILLER.fullmatch(word)]


class Index:
    """It is built by the first search, and shared by threads."""

    def __init__(self, tools: Sequence[Declaration]) -> None:
        self._tools = tools
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None

    def __del__(self) -> None:
        if self._db:
            self._db.close()

    def find(self, query: str, count: int = RESULTS) -> list[Declaration]:
        exact = [tool for tool in self._tools if tool.name == query.strip()]
        words = list(dict.fromkeys(words_of(query[:2000])))[:MAX_WORDS]
        if not words:
            return exact
        with self._lock:
            self._db = self._db or self._build()
            rows = self._db.execute(
                "SELECT rowid FROM tools WHERE tools MATCH ?"
                " ORDER BY bm25(tools, 6, 4, 1, 0.5), rowid LIMIT ?",
                (" OR ".join(f'"{word}"' for word in words), count),
            ).fetchall()
        found = [self._tools[row] for (row,) in rows]
        return (exact + [tool for tool in found if tool not in exact])[:count]

    def _build(self) -> sqlite3.Connection:
        db = sqlite3.connect(":memory:", check_same_thread=False)
        db.execute("CREATE VIRTUAL TABLE tools USING fts5(name, gist, rest, keys, tokenize=porter)")
        for row, tool in enumerate(self._tools):
            gist, _, rest = tool.description.partition("\n")
            keys = " ".join(tool.parameters.get("properties", ()))
            texts = (tool.name, gist[:200], gist[200:500] + rest[:300], keys[:300])
            db.execute(
                "INSERT INTO tools (rowid, name, gist, rest, keys) VALUES (?, ?, ?, ?, ?)",
                (row, *(" ".join(words_of(text)) for text in texts)),
            )
        return db


def fixed_tools(
    tools: Sequence[Declaration], search_name: str, call_name: str
) -> tuple[Tool, Declaration]:
    """The tool that searches these tools, and the declaration of the one that calls them."""
    index = Index(tools)

    def search(query: str) -> str:
        if found := index.find(query):
            return _listing(found, search_name)
        examples = ", ".join(tool.name for tool in tools[:: max(len(tools) // 20, 1)])
        return f"No tool matches. Try other words, in the language of these tools: {examples}."

    query = {"type": "string", "description": "Keywords for the action and its object, or a name."}
    searcher = Tool.from_schema(
        search_name,
        f"Find tools among the {len(tools)} that you have, with their parameters. "
        f"Search before you say that you can't do something. Run one with {call_name}.",
        _object({"query": query}),
        search,
        read_only=True,
    )
    searcher.guarded = "never"
    arguments = {"type": "object", "additionalProperties": True, "description": "Its parameters."}
    return searcher, Declaration(
        call_name,
        f"Run a tool that {search_name} has found.",
        _object({"name": {"type": "string"}, "arguments": arguments}),
    )


def _object(properties: Json) -> Json:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _listing(found: list[Declaration], search_name: str) -> str:
    """A line of JSON for each tool. The best match gets most of the room."""
    lines: list[str] = []
    for rank, tool in enumerate(found):
        room = _BUDGET - sum(map(len, lines)) - 700 * (len(found) - rank - 1)
        entry: Json = {"name": tool.name, "description": clip(tool.description, 3000)}
        line = _line(entry | {"parameters": tool.parameters})
        for depth in (4, 3, 2, 1) if rank == 0 else ():
            if len(line) > room:
                shallow = _shallow(tool.parameters, tool.parameters, depth)
                line = _line(entry | {"parameters": shallow, "note": "Deep parts are left out."})
        if len(line) > room:
            note = f"Give {search_name} this name to see its parameters."
            keys = clip(", ".join(tool.parameters.get("properties", ())), room // 2)
            more = {"note": note} if rank else {"parameters": keys}
            line = _line({"name": tool.name, "description": clip(tool.description, 200), **more})
        lines.append(line)
    return "\n".join(lines)


def _line(entry: Json) -> str:
    return encode_for_wire(entry).decode()


def _shallow(root: Json, schema: Any, depth: int) -> Any:
    """A schema too large for one result, with references followed down to a depth."""
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema and isinstance(target := resolve(root, schema["$ref"]), dict):
        return _shallow(root, target | {k: v for k, v in schema.items() if k != "$ref"}, depth)
    kept = {key: schema[key] for key in ("type", "const", "format", "required") if key in schema}
    if "enum" in schema:
        kept["enum"] = schema["enum"][:20]
    if "description" in schema:
        kept["description"] = clip(schema["description"], 40 * depth + 60)
    for group in GROUPS:
        if group in schema:
            kept[group] = [_shallow(root, b, depth) for b in children(schema, {group})]
    if depth and "items" in schema:
        kept["items"] = _shallow(root, schema["items"], depth - 1)
    if depth and "properties" in schema:
        inner = schema["properties"].items()
        kept["properties"] = {key: _shallow(root, value, depth - 1) for key, value in inner}
    return kept
