"""The empty journals that a benchmark of storage fills."""

import argparse
import tempfile
from contextlib import ExitStack, contextmanager


@contextmanager
def empty_journals(description):
    """By name: a SQLite file, and a Postgres database if one is given or can be started."""
    from tests.postgres import Postgres, find_programs

    parser = argparse.ArgumentParser(description=description)
    url = "an empty Postgres database; by default a throwaway one is started, if it is installed"
    parser.add_argument("url", nargs="?", help=url)
    url = parser.parse_args().url
    with ExitStack() as stack:
        journals = {"SQLite": f"{stack.enter_context(tempfile.TemporaryDirectory())}/runs.db"}
        if url or find_programs():
            journals["Postgres"] = url or stack.enter_context(Postgres()).new_database()
        yield journals
