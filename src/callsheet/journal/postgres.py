"""The journal in Postgres, which many machines may share.

Besides the reader and the writer there is a third connection, the session. It holds the runs'
advisory locks and hears other processes' notifications.
"""

import os
import re
import socket
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from callsheet.errors import JournalError, UsageError
from callsheet.journal import reading
from callsheet.journal.base import Draft, Journal, Listener
from callsheet.journal.codec import lock_number
from callsheet.journal.connection import Connection, Row
from callsheet.journal.db_thread import Chore, DbThread
from callsheet.journal.migrations import migrate
from callsheet.journal.notices import Wire
from callsheet.journal.poolers import check_own_session
from callsheet.journal.sql import SqlStore

TICK = 0.02
REVIEW = 0.5  # seconds between checks that the session holds the locks that it should
GATE = -0x63616C6C73686565  # the advisory lock of `alone`; those of runs are above 0
LEDGERS = 0x63616C6C  # the first of the two keys in the advisory lock of a conversation's ledger

# Defaults that the URL may override. With them a dead peer is noticed in about 20 seconds.
OPTIONS = {
    "application_name": "callsheet",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
SETTINGS = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 3; SET tcp_keepalives_count = 3;
    SET statement_timeout = '20s';
    -- A process that freezes in mid-append must not keep its rows from the one that takes over.
    SET idle_in_transaction_session_timeout = '5s';
    SET default_transaction_isolation = 'read committed';
    -- Every query has an index, but a plan that is kept from when the tables were small has not.
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
    SET enable_bitmapscan = off  -- It would read all of a caller's runs to list the newest few.
"""


class PostgresConnection(Connection):
    types: ClassVar = {
        "serial": "BIGINT GENERATED ALWAYS AS IDENTITY",
        "bytes": "BYTEA",
        "clustered": "",
    }
    for_update = "FOR UPDATE"

    def __init__(self, options: dict[str, Any]) -> None:
        self.raw = psycopg.connect(autocommit=True, **options)
        self.cursor = self.raw.cursor()
        self.journal = 0  # tells apart the journals in different schemas of one database
        self.locked: set[str] = set()
        self.listening = False
        self.reviewed = -REVIEW

    def query(self, sql: str, *values: Any) -> list[Row]:
        self.cursor.execute(sql.replace("?", "%s"), values or None, binary=bool(values))
        return [*self.cursor.fetchall()] if self.cursor.rownumber is not None else []

    def each(self, sql: str, rows: Sequence[Row]) -> None:
        if len(rows) == 1:
            self.query(sql, *rows[0])
        elif rows:
            self.cursor.executemany(sql.replace("?", "%s"), rows)

    @contextmanager
    def transaction(self, *, sync: bool = True, alone: bool = False) -> Iterator[None]:
        """Every commit is synced, since Postgres may crash while a process that it answered lives
        on.
        """
        try:
            self.query(f"BEGIN; SELECT pg_advisory_xact_lock{'' if alone else '_shared'}({GATE})")
            yield
        except BaseException:
            with suppress(psycopg.Error):
                self.raw.rollback()
            raise
        try:
            self.raw.commit()
        except psycopg.OperationalError as error:
            raise JournalError(
                "The connection to the journal was lost during a commit, which may or may not have"
                " been recorded. Resume the run when Postgres is back."
            ) from error

    @contextmanager
    def without_time_limits(self) -> Iterator[None]:
        """Lift the limits, but for one on idling: a frozen process is dropped after ten minutes."""
        self.query("SET statement_timeout = 0; SET idle_in_transaction_session_timeout = '10min'")
        yield  # After an error, the connection is closed.
        self.query(SETTINGS)

    def exclude(self, conversations: Collection[int]) -> None:
        """Lock the ledgers, in one order for every process. A shared key only costs a wait."""
        if keys := sorted({number % 2**31 for number in conversations}):
            self.query(
                f"SELECT pg_advisory_xact_lock({LEDGERS}, key) FROM unnest(?::int[]) key", keys
            )

    def now(self) -> float:
        return float(self.query("SELECT EXTRACT(EPOCH FROM clock_timestamp())::float8")[0][0])

    def is_held(self, lock: str) -> bool:
        """Try the lock as a shared one, so that two who ask at once both see it free."""
        return not self._advise("pg_try_advisory_xact_lock_shared", [lock])[0]

    def has_table(self, name: str) -> bool:
        # Not to_regclass, whose cache may miss a table that another process has just made.
        where = "relname = ? AND nspname = ANY(current_schemas(false))"
        tables = "pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace"
        return bool(self.query(f"SELECT 1 FROM {tables} WHERE {where}", name))

    def lock(self, runs: list[str]) -> None:
        try:
            self.locked.update(compress(runs, self._advise("pg_try_advisory_lock", runs)))
        except psycopg.Error:  # A statement that fails halfway keeps the locks that it took.
            if not self.raw.closed:
                self.unlock(runs)
            raise

    def unlock(self, runs: list[str]) -> None:
        self._advise("pg_advisory_unlock", runs)
        self.locked.difference_update(runs)

    def _advise(self, function: str, runs: list[str]) -> list[bool]:
        if not runs:
            return []
        numbers = [lock_number(run) ^ self.journal for run in runs]
        rows = self.query(f"SELECT {function}(number) FROM unnest(?::bigint[]) number", numbers)
        return [done for (done,) in rows]

    def close(self) -> None:
        self.raw.close()

    def disown(self) -> None:
        """Close a forked child's copy without a goodbye, which would end the parent's session."""
        with suppress(psycopg.Error), Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), self.raw.fileno(), inheritable=False)
        self.raw.close()

    def interrupt(self) -> None:
        with socket.socket(fileno=socket.dup(self.raw.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)

    def worth_repeating(self, error: Exception) -> bool:
        lost = self.raw.closed and isinstance(error, psycopg.Error)
        return lost or isinstance(error, psycopg.errors.DeadlockDetected)


class PostgresStore(SqlStore[PostgresConnection]):
    def __init__(self, url: str) -> None:
        self._options = OPTIONS | _parse(url) | {"client_encoding": "utf8"}
        host, port, database = (self._options.get(key, "") for key in ("host", "port", "dbname"))
        name = f"postgresql://{host}{port and ':'}{port}/{database}"
        super().__init__(name, Chore(self._send_drafts, lambda: self._drafts, TICK))
        attend = Chore(self._attend, lambda: self.listeners or self._granted, TICK)
        self.session = DbThread(self.connect, self.explain, attend)
        self.db_threads.append(self.session)
        self._start()

    def _start(self) -> None:
        self._wire = Wire()
        self._connecting = threading.Lock()
        self._has_own_sessions = False
        self._drafts: deque[tuple[str, Draft]] = deque(maxlen=50_000)
        self._claims: dict[str, object] = {}  # the locks that this process has or asks for
        self._granted: set[str] = set()  # those that it was given; the session's thread keeps it

    def is_same(self, other: Journal) -> bool:
        return isinstance(other, PostgresStore) and other.name == self.name

    def connect(self) -> PostgresConnection:
        if not self._has_own_sessions:
            with self._connecting:  # The check takes two connections, and a pool may have three.
                if not self._has_own_sessions:
                    check_own_session(self._options, self.name)
                    self._has_own_sessions = True
        db = PostgresConnection(self._options)
        try:
            db.query(SETTINGS)
            migrate(db, self.name)
            db.journal = db.query("SELECT 'callsheet_runs'::regclass::oid")[0][0]
        except BaseException:
            db.close()
            raise
        return db

    async def lock(self, run: str) -> bool:
        claim, taken = object(), False
        if self._claims.setdefault(run, claim) is not claim:
            return False
        try:
            taken = await self.session.together(self._match_claims, run)
        finally:
            if not taken:  # If it was granted after all, the session's chore gives it back.
                self._claims.pop(run, None)
        return taken

    async def unlock(self, run: str) -> None:
        if self._claims.pop(run, None):
            with suppress(JournalError):  # A lost session has lost its locks too.
                await self.session.together(self._match_claims, run)

    def _match_claims(self, db: PostgresConnection, runs: list[str]) -> list[bool]:
        """Lock those of the runs that are claimed, and unlock the others."""
        claimed = {run for run in runs if run in self._claims}
        dropped = set(runs) - claimed
        self._granted -= dropped
        db.unlock([*dropped & db.locked])
        db.lock([*claimed - db.locked])
        self._granted |= claimed & db.locked
        return [run in db.locked for run in runs]

    def listen(self, run: str, listener: Listener) -> None:
        super().listen(run, listener)
        self.session.wake()

    def _attend(self, db: PostgresConnection) -> None:
        """Pass on other processes' news. After a lost session, take its locks and listen again."""
        if time.monotonic() > db.reviewed + REVIEW:
            db.reviewed = time.monotonic()
            self._match_claims(db, [*self._granted])
        if not db.listening:
            db.query(f"LISTEN callsheet_{db.journal}")
            for run, count in reading.counts(db, list(self.listeners)):
                self.tell(run, count)
            db.listening = True
        for notice in list(db.raw.notifies(timeout=0)):
            for run, news in self._wire.receive(notice.payload):
                self.tell(run, news)

    def publish(self, run: str, draft: Draft) -> None:
        self.tell(run, draft)
        if self.broadcast:
            self._drafts.append((run, draft))
            self.writer.wake()

    def announce(self, db: PostgresConnection, counts: list[tuple[str, int]]) -> None:
        """Notify other processes. Drafts go first, so that none arrives after its own step."""
        drafts = [self._drafts.popleft() for _ in range(len(self._drafts))]
        if payloads := self._wire.send([*drafts, *counts]):
            db.query(
                f"SELECT pg_notify('callsheet_{db.journal}', piece) FROM unnest(?::text[]) piece",
                payloads,
            )

    def _send_drafts(self, db: PostgresConnection) -> None:
        self.announce(db, [])

    def after_fork(self) -> None:
        """Drop the child's copies of the sockets, which would keep a dead parent's locks alive."""
        for db_thread in self.db_threads:
            if db_thread.connection:
                db_thread.connection.disown()
        super().after_fork()
        self._start()


def _parse(url: str) -> dict[str, Any]:
    """The URL's settings. A fault is never quoted: part of a password may be what is misread."""
    options: dict[str, Any] = {}
    with suppress(psycopg.Error, ValueError):
        options = {"host": "", "port": "", "dbname": ""} | conninfo_to_dict(url)
    if (
        not options
        or re.match(r"\w+://[^/]*\?[^/]*password=[^/]*@", url)  # libpq reads a host after that @
        or "@" in options["host"] + options["dbname"]
        or not re.fullmatch("[0-9,]*", options["port"])
    ):
        raise UsageError(
            "The journal's URL can't be read. Write postgresql://user:password@host:5432/database,"
            " and percent-encode any @ / ? or % in the password."
        )
    return {key: value for key, value in options.items() if value}
