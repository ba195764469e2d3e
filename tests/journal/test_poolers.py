"""The journal behind a real PgBouncer."""

import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress

import psycopg
import pytest

from callsheet import Agent
from callsheet.errors import JournalError
from callsheet.testing import Script
from tests.postgres import query
from tests.server.harness import until

SETTINGS = "SELECT name, setting FROM pg_settings"


@pytest.fixture
def pooled(postgres, postgres_url):
    """Starts a pooler with the given settings, and gives its URL."""
    if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
        pytest.skip("PgBouncer is not installed (apt-get install pgbouncer).")

    def start(settings):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (postgres.folder / "users").write_text('"test" ""\n')
        (postgres.folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = users\n{settings}\n"
        )
        command = [program, "--quiet", "pooler.ini"]
        process = subprocess.Popen(command, cwd=postgres.folder, user=postgres.user)
        stack.enter_context(process)
        stack.callback(process.kill)
        url = postgres_url.replace(f":{postgres.port}/", f":{port}/")

        def answers():
            with suppress(psycopg.OperationalError):
                return query(url, "SELECT 1")

        until(answers)
        return url

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    ("settings", "sessions"),
    [
        ("pool_mode = transaction\ndefault_pool_size = 1", 1),
        ("pool_mode = transaction", 4),
        ("pool_mode = transaction\nserver_round_robin = 1", 4),
        ("pool_mode = statement", 0),
    ],
)
async def test_a_pooler_that_shares_sessions_is_refused_and_left_as_it_was(
    pooled, settings, sessions
):
    url = pooled(settings)
    with ExitStack() as busy:
        for _ in range(sessions):
            busy.enter_context(psycopg.connect(url)).execute("SELECT 1")
    before = query(url, SETTINGS)
    async with Agent(Script("Hello."), journal=url) as agent:
        with pytest.raises(JournalError, match="Connect to Postgres directly"):
            await agent.run("Hello.")
    assert query(url, SETTINGS) == before
    assert query(url, "SELECT to_regclass('callsheet_runs')") == [(None,)]


async def test_a_pool_of_three_in_session_mode_works(pooled):
    url = pooled("pool_mode = session\ndefault_pool_size = 3")
    async with Agent(Script("Hello."), journal=url) as agent:
        run = await agent.run("Hello.")
        assert [line.id for line in await agent.runs()] == [run.id]
