"""Refuses a pooler that lends one Postgres session to several clients, as PgBouncer can.

The journal's locks, notifications and settings belong to a session. In a shared one they would
protect no run, and would change how other programs' queries behave.
"""

from typing import Any

import psycopg

from callsheet.errors import JournalError

PROBES = 8


def check_own_session(options: dict[str, Any], name: str) -> None:
    """Raise unless a connection keeps one session to itself. Nothing is set or prepared."""
    # Set no name, since a shared session would keep it for its other clients.
    options = options | {"application_name": ""}
    with psycopg.connect(autocommit=True, **options) as ours:
        first = _session(ours)
        if first == ours.info.backend_pid:  # A pooler makes up the number that it greets us with.
            return
        with psycopg.connect(autocommit=True, **options) as other:
            # A pooler in transaction mode lends out our idle session, or gives us another in turn.
            if all(_session(other) != first == _session(ours) for _ in range(PROBES)):
                return
    raise JournalError(
        f"The journal {name} is behind a pooler that shares sessions, such as PgBouncer in"
        " transaction mode. Its locks need a session of their own. Connect to Postgres directly,"
        " or use a pool in session mode. Nothing was changed."
    )


def _session(connection: psycopg.Connection[Any]) -> int:
    [(process,)] = connection.execute("SELECT pg_backend_pid()", prepare=False)
    return int(process)
