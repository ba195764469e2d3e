"""Turn a path or a URL into a journal."""

import os
import re

from callsheet.errors import UsageError
from callsheet.journal.base import Store

CHOICES = "Give the path of a SQLite file, or a postgresql:// URL."


def open_store(where: str | os.PathLike[str]) -> Store:
    """Choose the store. Nothing is opened or created before its first use."""
    if not isinstance(where, str | os.PathLike):
        raise UsageError(f"A journal can't be of type {type(where).__name__}. {CHOICES}")
    text = os.fspath(where)
    if text.startswith(("postgresql://", "postgres://")):
        from callsheet import extras

        extras.require("postgres", "A Postgres journal")
        from callsheet.journal.postgres import PostgresStore

        return PostgresStore(text)
    # Never quoted in full: a mistyped address still holds its password.
    if address := re.match(r"\s*([a-zA-Z][\w+.:-]+:/|(?:host|dbname|user|password)=)", text):
        raise UsageError(f"A journal can't start with {address[0]!r}. {CHOICES}")
    if not text.strip() or "\0" in text:
        raise UsageError(f"{text!r} names no journal. {CHOICES}")
    if text == ":memory:":
        from callsheet.journal.sqlite_memory import SqliteMemoryStore

        return SqliteMemoryStore()
    from callsheet.journal.sqlite import SqliteStore

    return SqliteStore(text)
