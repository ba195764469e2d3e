"""The journal as one SQLite file in WAL mode, which the processes of one machine may share."""

import math
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct

from callsheet.errors import JournalError
from callsheet.journal import reading
from callsheet.journal.base import Journal, Listener
from callsheet.journal.codec import lock_number
from callsheet.journal.connection import Connection, Row
from callsheet.journal.db_thread import Chore
from callsheet.journal.home import make_folder
from callsheet.journal.lockfile import LockFile, close_unused
from callsheet.journal.migrations import applied, migrate
from callsheet.journal.sql import SqlStore, Work

BUSY = 10.0  # seconds to wait for another process
POLL = 0.05
TURNS = 256
CHECKPOINT_PAGES = 4000  # 16 MB. With SQLite's own 1,000, checkpoints cost a run 5% more.
GATE = 0  # the byte of the lock file that a writer holds

# Closing a journal's file drops the locks of every connection that this process has to it. So
# whoever closes one outside SQLite holds this, as does a new connection until it has made its log.
opening = threading.Lock()


class Gate:
    """Lets one writer in at a time, checkpoints included.

    SQLite's own lock doesn't cover switching a new file to WAL, and before 3.51.3 a write could
    race with another connection's checkpoint.
    """

    def __init__(self, locks: LockFile) -> None:
        self.locks = locks
        self.patience = BUSY

    def __enter__(self) -> None:
        if not self.locks.take(GATE):
            self.locks.wait_for(GATE, self.patience)

    def __exit__(self, *error: object) -> None:
        self.locks.release(GATE)


class Transaction(Struct):
    """Holds the gate and SQLite's write lock, and commits unless its block raises."""

    db: "SqliteConnection"

    def __enter__(self) -> None:
        self.db.gate.__enter__()
        try:
            self.db.raw.execute("BEGIN IMMEDIATE")
        except BaseException:
            self.db.gate.__exit__(None, None, None)
            raise

    def __exit__(self, *error: Any) -> None:
        db = self.db
        rows, db.kept_rows = db.kept_rows, None  # They are true only if the commit succeeds.
        try:
            db.raw.__exit__(*error)
        finally:
            db.gate.__exit__(*error)
        if error[0] is None:
            db.kept_rows = rows


class SqliteConnection(Connection):
    types: ClassVar = {"serial": "INTEGER", "bytes": "BLOB", "clustered": "WITHOUT ROWID"}
    by_index = "INDEXED BY {}"

    def __init__(self, path: str | Path) -> None:
        self.raw = sqlite3.connect(
            path, timeout=BUSY, isolation_level=None, check_same_thread=False
        )
        self.gate: Gate | nullcontext[None] = nullcontext()
        self.file: tuple[Path, os.stat_result] | None = None  # Its path may later lead to another.
        self.sync: bool | None = None
        self.hurried = False
        self.kept_rows: object = None
        self._version: object = None  # the data version when the kept rows were read
        self._changes = 0  # this connection's count of changed rows when they were kept
        self.seen: int | None = None  # the data version at the last poll

    def query(self, sql: str, *values: Any) -> list[Row]:
        return self.raw.execute(sql, values).fetchall()

    def each(self, sql: str, rows: Sequence[Row]) -> None:
        if rows:
            self.raw.executemany(sql, rows)

    def transaction(self, *, sync: bool = True, alone: bool = False) -> Transaction:
        if sync != self.sync:
            self.raw.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self.sync = sync
        return Transaction(self)

    def keep(self, rows: object) -> None:
        self.kept_rows, self._changes = rows, self.raw.total_changes

    def kept(self) -> Any:
        # The data version moves with other connections' commits, and the total with this one's.
        rows, self.kept_rows, before = self.kept_rows, None, self._version
        self._version = self.raw.execute("PRAGMA data_version").fetchall()
        is_unchanged = self._version == before and self._changes == self.raw.total_changes
        return rows if is_unchanged else None

    def hurry(self, hurried: bool) -> None:
        """In a hurry, a lock that is taken is an error at once, and nothing checkpoints."""
        if hurried != self.hurried:
            seconds = 0 if hurried else BUSY
            if isinstance(self.gate, Gate):
                self.gate.patience = seconds
            self.raw.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
            self.raw.execute(f"PRAGMA wal_autocheckpoint = {0 if hurried else CHECKPOINT_PAGES}")
            self.hurried = hurried

    @contextmanager
    def without_time_limits(self) -> Iterator[None]:
        assert isinstance(self.gate, Gate), "A journal in memory is never upgraded."
        self.gate.patience = math.inf
        try:
            yield
        finally:
            self.gate.patience = BUSY

    def is_held(self, lock: str) -> bool:
        """Try the lock. The transaction keeps out other askers, who would look like holders."""
        if not isinstance(self.gate, Gate):
            return True
        if is_free := self.gate.locks.take(number := lock_number(lock)):
            self.gate.locks.release(number)
        return not is_free

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def close(self) -> None:
        self.raw.close()

    def interrupt(self) -> None:
        self.raw.interrupt()


class SqliteStore(SqlStore[SqliteConnection]):
    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser().absolute()
        super().__init__(str(self.path), Chore(self._poll, lambda: self.listeners, POLL))
        self._held: dict[str, tuple[LockFile, int]] = {}
        self._told: dict[str, int] = {}
        self._appends = 0

    def is_same(self, other: Journal) -> bool:
        return isinstance(other, SqliteStore) and other.path.resolve() == self.path.resolve()

    def connect(self) -> SqliteConnection:
        path = self.path.resolve()  # Every name of the file must lead to the same lock file.
        _create(path)
        # SQLite would take a file of one byte for an empty one, and overwrite it.
        if not path.is_file() or (status := path.stat()).st_size == 1:
            raise self._foreign()
        db = SqliteConnection(path)
        db.file = path, status
        try:
            with opening:
                has_tables = db.query("SELECT 1 FROM sqlite_master LIMIT 1")
            if has_tables and not applied(db, self.name):
                raise self._foreign()
            db.gate = Gate(LockFile.at(f"{path}-lock"))
            if db.query("PRAGMA journal_mode") != [("wal",)]:
                with db.gate:
                    db.query("PRAGMA journal_mode = WAL")
            db.query("PRAGMA secure_delete = ON")
            db.query(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
            migrate(db, self.name)
        except Exception as error:
            db.close()
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise self._foreign() from None
            raise
        return db

    def _foreign(self) -> JournalError:
        return JournalError(
            f"{self.name} is not a callsheet journal, and was left as it is. Give the path of a"
            " journal, or of a new file."
        )

    async def lock(self, run: str) -> bool:
        db = self.writer.connection or await self.writer.do(lambda db: db)
        assert isinstance(db.gate, Gate), "Only a journal in memory has no lock file."
        locks, number = db.gate.locks, lock_number(run)
        try:
            taken = locks.take(number)
        except OSError as error:
            raise self.explain(error) from error
        if taken:
            self._held[run] = locks, number
        return taken

    async def unlock(self, run: str) -> None:
        if held := self._held.pop(run, None):
            locks, number = held
            locks.release(number)

    def commit_at_once(self, work: Work[SqliteConnection], item: object) -> bool:
        """Commit on the calling thread if this is the only run, since waking the writer costs more.

        Whatever may wait for the disk or a lock is left to the writer. So are two appends in every
        `TURNS`: one may checkpoint, and the next then starts the log anew.
        """
        self._appends += 1
        quick = self._appends % TURNS > 1
        is_lone = len(self._held) - len(self.servers) <= 1
        if not quick or not is_lone or not self.writer.busy.acquire(blocking=False):
            return False
        try:
            if (db := self.writer.connection) is None:
                return False
            db.hurry(True)
            [refusal] = work(db, [item])
        except (sqlite3.Error, OSError):  # The writer waits for the lock, or explains the fault.
            return False
        finally:
            self.writer.busy.release()
        if refusal:
            raise refusal
        return True

    def listen(self, run: str, listener: Listener) -> None:
        super().listen(run, listener)
        self.writer.wake()

    def _poll(self, db: SqliteConnection) -> None:
        """Tell the listeners of steps that other processes stored.

        The writer does this, since SQLite's data version moves only when another connection
        commits.
        """
        if self.listeners and (version := db.query("PRAGMA data_version")[0][0]) != db.seen:
            counts = dict(reading.counts(db, list(self.listeners)))
            for run, count in counts.items() - self._told.items():
                self.tell(run, count)
            db.seen, self._told = version, counts

    async def scrub(self) -> None:
        from callsheet.journal.sqlite_traces import scrub

        await scrub(self)

    def before_fork(self) -> None:
        """Disconnect, since a child with an inherited connection thinks it has the locks too."""
        for db_thread in self.db_threads:
            db_thread.disconnect()

    def after_fork(self) -> None:
        super().after_fork()
        self._held = {}

    async def close(self) -> None:
        await super().close()
        close_unused()  # The lock file stays open for as long as a run is locked.


def _create(path: Path) -> None:
    """Make what is missing, for its owner alone. SQLite gives its other files the same mode."""
    make_folder(path.parent)
    with opening, suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
