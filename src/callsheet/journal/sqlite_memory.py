"""`:memory:`, a journal that is private to one object and gone with it."""

from callsheet.journal.migrations import migrate
from callsheet.journal.sql import SqlStore
from callsheet.journal.sqlite import SqliteConnection


class LastingConnection(SqliteConnection):
    def close(self) -> None:
        """The database lives only as long as this connection, so it stays open."""


class SqliteMemoryStore(SqlStore[SqliteConnection]):
    def __init__(self) -> None:
        super().__init__(":memory:", None)
        self.reader, self.db_threads = self.writer, [self.writer]
        self._db: SqliteConnection | None = None
        self._held: dict[str, object] = {}

    def connect(self) -> SqliteConnection:
        self._db = self._db or LastingConnection(":memory:")
        migrate(self._db, self.name)
        return self._db

    async def lock(self, run: str) -> bool:
        claim = object()
        return self._held.setdefault(run, claim) is claim

    async def unlock(self, run: str) -> None:
        self._held.pop(run, None)

    def after_fork(self) -> None:
        super().after_fork()
        self._held = {}
