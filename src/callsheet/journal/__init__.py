"""Where steps are kept: in memory, in SQLite or in Postgres."""
