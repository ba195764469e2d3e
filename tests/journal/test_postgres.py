"""What only Postgres can do to a journal: restart, drop a connection, go silent."""

import asyncio
import itertools
import re
import socket
import sys
import traceback
from types import SimpleNamespace

import psycopg
import pytest

from callsheet.errors import JournalError, UsageError
from callsheet.events import ProgressEvent, ReasoningEvent, ResetEvent, TextEvent
from callsheet.journal import db_thread, reading, threads
from callsheet.journal.base import Draft
from callsheet.journal.stores import open_store
from callsheet.owner import Owner
from callsheet.steps import Ended
from tests.journal.relay import Relay
from tests.journal.samples import AWKWARD, finished, opened, stamped, until
from tests.postgres import query

LOCKS = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'"


@pytest.fixture
def journal_url(postgres_url):
    return postgres_url


async def test_a_restart_fails_no_later_call_and_loses_no_step_lock_or_news(store, other, postgres):
    heard = []
    await store.append(stamped("a", opened()))
    await store.read("a")
    store.listen("a", heard.append)
    assert await store.lock("a")
    postgres.stop("immediate")
    with pytest.raises(JournalError, match=f"127.0.0.1:{postgres.port}"):
        await other.append(stamped("a", Ended("done"), n=1))
    postgres.start()
    await other.append(stamped("a", Ended("done"), n=1))
    await store.append(finished("b"))
    assert await store.read("a") == finished("a")
    await until(lambda: 2 in heard)
    assert not await other.lock("a")
    await store.unlock("a")
    store.unlisten("a", heard.append)


async def test_a_lock_lost_to_another_process_is_retaken_once_free(store, other, journal_url):
    with Relay(journal_url) as relay:
        distant = open_store(relay.url)
        assert await distant.lock("a")
        relay.cut()
        await until(lambda: other.lock("a"))
        relay.mend()
        await other.unlock("a")
        await until(lambda: query(journal_url, LOCKS))
        assert not await store.lock("a")
        await distant.unlock("a")
        await distant.close()


@pytest.mark.parametrize("moment", [b"BEGIN", b"INSERT INTO callsheet_steps"])
async def test_a_connection_lost_before_the_commit_costs_nothing(journal_url, moment):
    with Relay(journal_url) as relay:
        store = open_store(relay.url)
        await store.ping()
        relay.drop_after(moment)
        await store.append(finished("a"))
        assert relay.drops == 1
        assert await store.read("a") == finished("a")
        await store.close()


async def test_a_connection_lost_in_the_commit_is_an_error(journal_url):
    with Relay(journal_url) as relay:
        store = open_store(relay.url)
        await store.ping()
        relay.drop_after(b"COMMIT")
        with pytest.raises(JournalError, match="may or may not"):
            await store.append(finished("a"))
        await store.append(finished("b"))
        assert await store.read("a") == finished("a")
        await store.close()


async def test_a_silent_server_is_given_up_on(journal_url, monkeypatch):
    with Relay(journal_url) as relay:
        store = open_store(relay.url)
        await store.ping()
        relay.mute()
        with monkeypatch.context() as patch, pytest.raises(JournalError, match="no answer"):
            patch.setattr(db_thread, "PATIENCE", 0.3)
            await store.append(finished("a"))
        await store.append(finished("b"))
        assert [run.id for run in await store.runs()] == ["b"]
        await store.close()


async def test_a_deadlock_between_appends_is_retried(store, journal_url):
    await store.append(stamped("a", opened()))
    with psycopg.connect(journal_url) as rival:
        rival.execute("SET deadlock_timeout = '30s'; LOCK callsheet_steps")
        append = asyncio.create_task(store.append(stamped("a", Ended("done"), n=1)))
        await until(lambda: query(journal_url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        rival.execute("SELECT 1 FROM callsheet_runs FOR UPDATE")
    await append
    assert await store.read("a") == finished("a")


async def test_drafts_reach_other_processes_once_and_in_order(store, other):
    here, there = [], []
    store.listen("a", here.append)
    other.listen("a", there.append)
    await store.append(stamped("a", opened()))
    await until(lambda: there)
    store.publish("a", Draft(0, 0, TextEvent("not broadcast")))
    store.broadcast = True
    events = [
        *[TextEvent("same")] * 1000,
        TextEvent(AWKWARD * 2000),
        ReasoningEvent("嗯"),
        ResetEvent(),
        ProgressEvent("c", "Half", 0.5),
    ]
    drafts = [Draft(1, position, event) for position, event in enumerate(events)]
    for draft in drafts[:-1]:
        store.publish("a", draft)
    await until(lambda: drafts[-2] in there)
    store.publish("a", drafts[-1])
    await store.append(stamped("a", Ended("done"), n=1))
    await until(lambda: 2 in there)
    assert [news for news in there if news != 1] == [*drafts, 2]
    assert [news for news in here if isinstance(news, Draft)][1:] == drafts
    store.unlisten("a", here.append)
    other.unlisten("a", there.append)


async def test_journals_in_two_schemas_share_nothing(store, journal_url):
    query(journal_url, "CREATE SCHEMA apart; CREATE TABLE runs (of_the_app int)")
    apart = open_store(f"{journal_url}?options=-csearch_path%3Dapart")
    for each in (store, apart):
        await each.append(finished("a"))
        assert await each.lock("a")
    for each in (store, apart):
        await each.unlock("a")
    await apart.close()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hunter2@127.0.0.1:PORT/runs",
        "postgres://127.0.0.1:PORT/runs?password=hunter2",
        "postgres://127.0.0.1:PORT?password=x@hunter2",
        "postgresql://ann:x@hunter2@127.0.0.1:PORT/runs",
        "postgresql://ann:hunter2/x@127.0.0.1:PORT/runs",
        "postgresql://ann:1/hunter2@127.0.0.1:PORT/runs",
        "postgresql://ann:1/x?hunter2@127.0.0.1:PORT/runs",
        "postgresql://ann:hunter2%zz@127.0.0.1:PORT/runs",
        "postgresql+psycopg://ann:hunter2@127.0.0.1:PORT/runs",
        "postgresql:/ann:hunter2@127.0.0.1:PORT/runs",
        "mysql://ann:hunter2@127.0.0.1:PORT/runs",
        "host=127.0.0.1 port=PORT password=hunter2",
    ],
)
async def test_no_password_is_shown(url):
    with socket.socket() as closed, pytest.raises((JournalError, UsageError)) as caught:
        closed.bind(("127.0.0.1", 0))
        store = open_store(url.replace("PORT", str(closed.getsockname()[1])))
        assert "hunter2" not in repr(store)
        await store.ping()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "callsheet.journal.postgres", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match=r"pip install .*\[postgres\]"):
        open_store("postgresql://127.0.0.1/runs")


RARE = [{}, {"status": "waiting"}, {"thread": "chat"}, {"unknown": True}, {"for_person": True}]


async def test_no_list_walks_past_the_other_runs_before_there_are_statistics(store, journal_url):
    await store.ping()
    query(journal_url, "ALTER TABLE callsheet_runs SET (autovacuum_enabled = false)")
    query(
        journal_url,
        "INSERT INTO callsheet_runs (id, caller, tenant, turn, kept, declarations, status)"
        " SELECT int4send(n), 'ann', 'big', 0, 0, '', 'done' FROM generate_series(1, 30000) AS n",
    )

    def plans(db):
        spy = SimpleNamespace(
            by_index=db.by_index,
            query=lambda sql, *values: db.query(f"EXPLAIN ANALYZE {sql}", *values),
        )
        choices = [None, "done", "waiting"], [None, "ann", "bo"], [None, "chat"], [False, True]
        for values in itertools.product(*choices):
            filters = dict(zip(("status", "caller", "thread", "unknown"), values, strict=True))
            yield filters, str(reading.newest(spy, "id", 50, **filters))
        for tenant, rare in itertools.product(("big", "small"), RARE):
            yield (tenant, rare), str(reading.newest(spy, "id", 50, tenant=tenant, **rare))
        for caller in (None, "ann"):
            yield caller, str(reading.newest(spy, "id", 50, caller=caller, for_person=True))
        yield "threads", str(threads.rows(spy, Owner("ann"), None, reading.LAST, 50))

    for filters, plan in await store.reader.do(lambda db: list(plans(db))):
        visited = re.findall(r"(?:actual time=\S+ rows=|Removed by Filter: )(\d+)", plan)
        assert max(map(int, visited)) <= 50, (filters, plan)
