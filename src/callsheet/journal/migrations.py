"""The tables, as numbered migrations for both databases. A released one is never edited."""

from callsheet.errors import JournalError
from callsheet.journal.base import log
from callsheet.journal.connection import Connection
from callsheet.journal.db_thread import excused

MIGRATIONS = {
    1: """
    CREATE TABLE callsheet_migrations (number INTEGER PRIMARY KEY);
    CREATE TABLE callsheet_declarations (digest TEXT PRIMARY KEY, body {bytes} NOT NULL);
    CREATE TABLE callsheet_runs (
        seq {serial} PRIMARY KEY,
        id {bytes} NOT NULL UNIQUE,
        caller {bytes},
        thread {bytes},
        turn BIGINT NOT NULL,
        parent BIGINT,
        kept BIGINT NOT NULL,
        declarations TEXT NOT NULL,
        steps INTEGER NOT NULL DEFAULT 0,
        status TEXT NOT NULL DEFAULT 'running',
        unknown INTEGER NOT NULL DEFAULT 0,
        notable INTEGER NOT NULL DEFAULT 0,
        updated DOUBLE PRECISION NOT NULL DEFAULT 0,
        tally {bytes}
    );
    CREATE TABLE callsheet_steps (
        run BIGINT NOT NULL,
        n INTEGER NOT NULL,
        body {bytes} NOT NULL,
        PRIMARY KEY (run, n)
    );
    CREATE UNIQUE INDEX callsheet_turns ON callsheet_runs (thread, COALESCE(caller, ''), turn)
        WHERE thread IS NOT NULL;
    CREATE INDEX callsheet_by_declarations ON callsheet_runs (declarations);
    CREATE INDEX callsheet_by_status ON callsheet_runs (status, seq);
    CREATE INDEX callsheet_by_thread ON callsheet_runs (thread, seq) WHERE thread IS NOT NULL;
    CREATE INDEX callsheet_by_unknown ON callsheet_runs (seq) WHERE unknown > 0;
    CREATE INDEX callsheet_by_caller ON callsheet_runs (caller, seq) WHERE caller IS NOT NULL;
    CREATE INDEX callsheet_by_caller_status ON callsheet_runs (caller, status, seq)
        WHERE caller IS NOT NULL;
    CREATE INDEX callsheet_by_caller_thread ON callsheet_runs (caller, thread, seq)
        WHERE caller IS NOT NULL AND thread IS NOT NULL;
    CREATE INDEX callsheet_by_caller_unknown ON callsheet_runs (caller, seq)
        WHERE caller IS NOT NULL AND unknown > 0
    """,
    2: "CREATE INDEX callsheet_by_parent ON callsheet_runs (parent) WHERE parent IS NOT NULL",
    3: """
    ALTER TABLE callsheet_runs ADD COLUMN conversation BIGINT;
    ALTER TABLE callsheet_runs ADD COLUMN asked BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE callsheet_runs ADD COLUMN unheard BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE callsheet_runs ADD COLUMN for_person INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX callsheet_by_person ON callsheet_runs (seq) WHERE for_person = 1;
    CREATE INDEX callsheet_by_caller_person ON callsheet_runs (caller, seq)
        WHERE caller IS NOT NULL AND for_person = 1;
    CREATE INDEX callsheet_by_caller_threaded ON callsheet_runs (caller, seq)
        WHERE caller IS NOT NULL AND thread IS NOT NULL;
    ALTER TABLE callsheet_runs ADD COLUMN tenant {bytes};
    CREATE INDEX callsheet_by_tenant ON callsheet_runs (tenant, seq) WHERE tenant IS NOT NULL;
    CREATE INDEX callsheet_by_tenant_status ON callsheet_runs (tenant, status, seq)
        WHERE tenant IS NOT NULL;
    CREATE INDEX callsheet_by_tenant_thread ON callsheet_runs (tenant, thread, seq)
        WHERE tenant IS NOT NULL AND thread IS NOT NULL;
    CREATE INDEX callsheet_by_tenant_unknown ON callsheet_runs (tenant, seq)
        WHERE tenant IS NOT NULL AND unknown > 0;
    CREATE INDEX callsheet_by_tenant_person ON callsheet_runs (tenant, seq)
        WHERE tenant IS NOT NULL AND for_person = 1;
    CREATE INDEX callsheet_by_conversation ON callsheet_runs (conversation, turn)
        WHERE conversation IS NOT NULL;
    CREATE TABLE callsheet_keys (
        key TEXT NOT NULL,
        run BIGINT NOT NULL,
        PRIMARY KEY (key, run)
    ) {clustered};
    CREATE TABLE callsheet_requests (
        run BIGINT PRIMARY KEY,
        key TEXT NOT NULL,
        server TEXT NOT NULL,
        serial BIGINT NOT NULL,
        delivered DOUBLE PRECISION NOT NULL DEFAULT 0
    ) {clustered};
    CREATE INDEX callsheet_requests_by_key ON callsheet_requests (key, delivered, server, serial);
    CREATE TABLE callsheet_servers (id TEXT PRIMARY KEY, beat DOUBLE PRECISION NOT NULL);
    CREATE TABLE callsheet_spent (id TEXT PRIMARY KEY, until DOUBLE PRECISION NOT NULL) {clustered};
    CREATE INDEX callsheet_spent_by_time ON callsheet_spent (until);
    CREATE TABLE callsheet_files (
        owner {bytes} NOT NULL,
        digest TEXT NOT NULL,
        start BIGINT NOT NULL,
        body {bytes} NOT NULL,
        PRIMARY KEY (owner, digest, start)
    );
    CREATE TABLE callsheet_file_uses (
        run BIGINT NOT NULL,
        owner {bytes} NOT NULL,
        digest TEXT NOT NULL,
        PRIMARY KEY (run, digest)
    ) {clustered};
    CREATE INDEX callsheet_by_file ON callsheet_file_uses (owner, digest);
    CREATE TABLE callsheet_values (
        conversation BIGINT NOT NULL,
        key TEXT NOT NULL,
        rank INTEGER NOT NULL,
        run BIGINT NOT NULL,
        n INTEGER NOT NULL,
        PRIMARY KEY (conversation, key)
    ) {clustered};
    CREATE TABLE callsheet_writes (
        run BIGINT NOT NULL,
        call TEXT NOT NULL,
        digest TEXT NOT NULL,
        conversation BIGINT NOT NULL,
        address TEXT,
        state TEXT NOT NULL,
        begun BIGINT NOT NULL,
        changed BIGINT NOT NULL,
        PRIMARY KEY (run, call, digest)
    ) {clustered};
    ALTER TABLE callsheet_runs ADD COLUMN expires DOUBLE PRECISION;
    CREATE INDEX callsheet_by_expiry ON callsheet_runs (expires, seq) WHERE expires IS NOT NULL;
    CREATE TABLE callsheet_webhook (one INTEGER PRIMARY KEY, until DOUBLE PRECISION NOT NULL);
    CREATE TABLE callsheet_deliveries (
        run BIGINT NOT NULL,
        n INTEGER NOT NULL,
        due DOUBLE PRECISION NOT NULL,
        attempts INTEGER NOT NULL,
        PRIMARY KEY (run, n)
    ) {clustered};
    CREATE TABLE callsheet_untold (
        run BIGINT NOT NULL,
        n INTEGER NOT NULL,
        agent {bytes} NOT NULL,
        due DOUBLE PRECISION NOT NULL,
        attempts INTEGER NOT NULL,
        PRIMARY KEY (run, n)
    ) {clustered};
    CREATE INDEX callsheet_untold_by_agent ON callsheet_untold (agent, due);
    CREATE TABLE callsheet_spending (
        caller {bytes} NOT NULL,
        day TEXT NOT NULL,
        model {bytes} NOT NULL,
        tenant {bytes},
        cost BIGINT NOT NULL,
        requests BIGINT NOT NULL,
        unpriced BIGINT NOT NULL,
        input_tokens BIGINT NOT NULL,
        output_tokens BIGINT NOT NULL,
        PRIMARY KEY (caller, day, model)
    ) {clustered};
    CREATE INDEX callsheet_by_day ON callsheet_spending (day);
    CREATE INDEX callsheet_by_tenant_day ON callsheet_spending (tenant, day)
        WHERE tenant IS NOT NULL;
    CREATE INDEX callsheet_by_due ON callsheet_deliveries (due, run, n);
    CREATE INDEX callsheet_by_digest ON callsheet_writes (conversation, digest, begun);
    CREATE INDEX callsheet_by_change ON callsheet_writes (conversation, changed)
    """,
}


def applied(db: Connection, name: str) -> int:
    """The number of the journal's last migration: 0 for none. A newer journal is refused."""
    if not db.has_table("callsheet_migrations"):
        return 0
    number: int = db.query("SELECT MAX(number) FROM callsheet_migrations")[0][0]
    if number > max(MIGRATIONS):
        raise JournalError(
            f"The journal {name} was written by a newer callsheet (format {number}; this one reads"
            f" up to {max(MIGRATIONS)}). Upgrade callsheet. The journal was not changed."
        )
    return number


def migrate(db: Connection, name: str) -> None:
    """Bring the journal's tables up to date.

    An upgrade takes longer as a journal grows, so no time limit applies to it or to a process that
    waits for it. A limit would undo the upgrade at each try, and the journal would never open.
    """
    found = applied(db, name)
    if found == 0:
        _apply(db, name)
    elif found < max(MIGRATIONS):
        log.warning("Upgrading the journal %s. If it is large, this takes a while.", name)
        with excused(), db.without_time_limits():
            _apply(db, name)


def _apply(db: Connection, name: str) -> None:
    with db.transaction(alone=True):
        # Asked again, since another process may have migrated while this one waited.
        found = applied(db, name)
        for number in range(found + 1, max(MIGRATIONS) + 1):
            for statement in MIGRATIONS[number].format(**db.types).split(";"):
                db.query(statement)
            db.query("INSERT INTO callsheet_migrations VALUES (?)", number)
        if 0 < found < 3:
            from callsheet.journal.backfill import fill_ledger, mark_waiting

            fill_ledger(db)
            mark_waiting(db)
