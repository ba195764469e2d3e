"""Gives a database the contents of version-2.db, as callsheet 0.2.0 would have left them."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from callsheet.journal.migrations import MIGRATIONS

FIXTURE = Path(__file__).with_name("version-2.db")
TABLES = ["callsheet_migrations", "callsheet_declarations", "callsheet_runs", "callsheet_steps"]


def load(journal_url, source=FIXTURE):
    if not journal_url.startswith("postgresql://"):
        shutil.copyfile(source, journal_url)
        return
    import psycopg

    from callsheet.journal.postgres import PostgresConnection

    file = sqlite3.connect(f"{source.as_uri()}?immutable=1", uri=True)
    with closing(file), psycopg.connect(journal_url) as db:
        for number in (1, 2):
            db.execute(MIGRATIONS[number].format(**PostgresConnection.types))
        for table in TABLES:
            with db.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in file.execute(f"SELECT * FROM {table}"):
                    copy.write_row(row)
        db.execute(
            "SELECT setval(pg_get_serial_sequence('callsheet_runs', 'seq'), MAX(seq))"
            " FROM callsheet_runs"
        )
