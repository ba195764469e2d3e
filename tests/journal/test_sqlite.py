"""What only a file can do to a journal: be something else, be locked, keep what was deleted."""

import asyncio
import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from callsheet import Agent, Limits
from callsheet.errors import JournalError, RunNotFound, UsageError
from callsheet.journal import sqlite, sqlite_traces
from callsheet.journal.stores import open_store
from callsheet.messages import NO_TOOLS
from callsheet.steps import Ended, Held, Opened, Result
from callsheet.testing import Script
from tests.journal.samples import finished, opened, sql, stamped, until


@pytest.fixture
def journal_url(tmp_path):
    return str(tmp_path / "runs.db")


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


async def test_files_are_made_on_first_use_and_for_their_owner_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = open_store("a/日志 ?#%/runs.db")
    assert contents(tmp_path) == {}
    monkeypatch.chdir("/")
    await store.append(finished("a"))
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    files = {f"runs.db{end}": 0o600 for end in ("", "-wal", "-shm", "-lock")}
    assert modes == {"a": 0o700, "日志 ?#%": 0o700, **files}
    await store.close()
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("name,amount\n" * 500),
        lambda path: path.write_text("{}"),
        lambda path: path.write_text("\n"),
        lambda path: path.mkdir(),
        lambda path: sql(str(path), "CREATE TABLE runs (id)"),
    ],
    ids=["text", "short text", "one byte", "folder", "another database"],
)
async def test_what_is_no_journal_is_refused_untouched(tmp_path, store, make):
    make(tmp_path / "runs.db")
    before = contents(tmp_path)
    for use in (store.append(finished("a")), store.runs(), store.lock("a")):
        with pytest.raises(JournalError, match=r"runs\.db is not a callsheet journal"):
            await use
    assert contents(tmp_path) == before


@pytest.mark.parametrize("where", ["", " ", "a\0b", "sqlite:///runs.db", 7])
def test_what_names_no_journal_is_refused(where):
    with pytest.raises(UsageError, match="path of a SQLite file"):
        open_store(where)


async def test_a_link_leads_to_the_same_locks(tmp_path, store):
    assert await store.lock("a")
    (tmp_path / "link.db").symlink_to("runs.db")
    assert not await open_store(tmp_path / "link.db").lock("a")


async def test_another_programs_lock_stalls_no_loop_and_no_reader(store, journal_url, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY", 0.5)
    await store.append(finished("a"))
    with closing(sqlite3.connect(journal_url)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        append = asyncio.create_task(store.append(finished("b")))
        assert await store.read("a") == finished("a")
        assert not append.done()
        with pytest.raises(JournalError, match="locked"):
            await append
    await store.append(finished("b"))


def lay_out(path, setting):
    """Make an empty database with this pragma, or with bytes reserved at the end of each page."""
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA {setting}; VACUUM")
    if setting == "reserved":  # Python's sqlite3 has no way to ask for that.
        page = bytearray(Path(path).read_bytes())
        page[20], page[105:107] = 8, (len(page) - 8).to_bytes(2)
        Path(path).write_bytes(page)


@pytest.mark.parametrize(
    "setting",
    ["page_size = 512", "page_size = 4096", "page_size = 65536", "auto_vacuum = 1", "reserved"],
)
async def test_forget_leaves_no_trace_in_any_file(
    tmp_path, journal_url, store, other, monkeypatch, setting
):
    monkeypatch.setattr(sqlite_traces, "PART_BYTES", 2**20)  # So that the file has several.
    chance = random.Random(1)
    lay_out(journal_url, setting)

    async def run(n):
        word = f"<{'secret' if n % 3 else 'public'}>"
        await store.append(stamped(f"{n}{word}", opened(word, caller=word, thread=word, turn=n)))
        result = Result("c", "ok", word * chance.choice([1, 30, 100, 1000]))
        await store.append(stamped(f"{n}{word}", result, Ended("done"), n=1))

    await asyncio.gather(*map(run, range(1500)))
    kept = await other.read("3<public>")
    assert await store.forget(caller="<secret>") == 1000
    await other.append(finished("later"))
    assert await store.read("3<public>") == kept
    assert await store.writer.do(lambda db: db.query("PRAGMA integrity_check")) == [("ok",)]
    # Read by another process, since closing a file drops this one's locks on it.
    left = subprocess.check_output(["cat", *tmp_path.iterdir()])
    assert left.count(b"<public>") > 500
    assert left.count(b"<secret>") == 0


async def test_forget_says_when_a_reader_keeps_the_text_in_the_file(store, journal_url):
    await store.append(finished("a"))
    with closing(sqlite3.connect(journal_url)) as reader:
        reader.executescript("BEGIN; SELECT * FROM callsheet_steps")
        with pytest.raises(JournalError, match="forget them again"):
            await store.forget(id="a")
    assert await store.forget(id="a") == 0
    assert Path(f"{journal_url}-wal").stat().st_size == 0


def make_with_small_pages(path):
    """A database with old rows in its gaps, and pages of another size than a journal's."""
    with closing(sqlite3.connect(path)) as db:
        db.executescript("PRAGMA page_size = 512; PRAGMA secure_delete = OFF")
        db.execute("CREATE TABLE notes (text)")
        db.executemany("INSERT INTO notes VALUES (?)", [(f"note {n}",) for n in range(5000)])
        db.executescript("DELETE FROM notes WHERE rowid % 2; PRAGMA journal_mode = WAL")


@pytest.mark.parametrize("by_a_link", [False, True])
async def test_forget_writes_to_no_file_that_has_taken_the_journals_name(tmp_path, by_a_link):
    name, new = tmp_path / "runs.db", tmp_path / "new.db"
    make_with_small_pages(new)
    before = new.read_bytes()
    if by_a_link:
        name.symlink_to("old.db")
    store = open_store(str(name))
    await store.append(finished("<secret>"))
    await store.runs()
    if by_a_link:
        name.unlink()
        name.symlink_to("new.db")
        Path(f"{new}-wal").touch()
        assert await store.forget(id="<secret>") == 1
        assert b"<secret>" not in subprocess.check_output(["cat", tmp_path / "old.db"])
    else:
        new.rename(name)
        with pytest.raises(JournalError, match="moved or replaced"):
            await store.forget(id="<secret>")
    assert subprocess.check_output(["cat", name]) == before
    await store.close()


async def test_forgetting_in_many_journals_keeps_open_only_those_in_use(tmp_path, store):
    await store.forget(id="a")
    for n in range(5):
        await (one := open_store(str(tmp_path / f"{n}.sqlite"))).forget(id="a")
        await one.close()
    kept = {Path(file.path) for file in psutil.Process().open_files()}
    assert kept & set(tmp_path.glob("*.sqlite")) == {tmp_path / "4.sqlite"}
    # The last process to let go of a journal deletes its log, so ours must still hold its lock.
    program = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('VACUUM')"
    subprocess.run([sys.executable, "-c", program + "; db.close()", store.path], check=True)
    assert Path(f"{store.path}-wal").exists()


async def test_stores_that_nobody_closes_do_not_pile_up(journal_url):
    me = psutil.Process()
    threads = me.num_threads()
    for n in range(60):
        await open_store(journal_url).append(finished(str(n)))
    await until(lambda: me.num_threads() <= threads + 16, seconds=5)


def test_a_program_that_never_closes_exits_and_leaves_one_file_to_copy(tmp_path, journal_url):
    program = f"""
import asyncio, sys
from callsheet.journal.stores import open_store
assert "sqlite3" not in sys.modules
store = open_store({journal_url!r})
store.listen("a", print)
asyncio.run(store.lock("a"))
asyncio.run(store.runs())
assert "psycopg" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-Xdev", "-c", program], capture_output=True, timeout=8)
    assert (done.returncode, done.stderr) == (0, b"")
    assert sorted(contents(tmp_path)) == ["runs.db", "runs.db-lock"]


async def test_a_lone_runs_own_commits_still_get_checkpointed(tmp_path):
    async with Agent(Script(*["Done."] * 1000), journal=tmp_path / "lone.db") as agent:
        for _ in range(1000):  # They write over 40 MB to the log.
            await agent.run("Go")
        assert (tmp_path / "lone.db-wal").stat().st_size < 24 * 2**20


async def test_forget_spares_a_new_run_that_got_the_number_of_one_it_had_chosen(store, other):
    await store.append(finished("old", caller="ann"))
    write = store.writer.do

    async def after_another_process(work):
        store.writer.do = write
        assert await other.forget(id="old") == 1
        await other.append(finished("new", caller="bob"))
        return await write(work)

    store.writer.do = after_another_process
    assert await store.forget(caller="ann") == 0
    assert [run.id for run in await store.runs()] == ["new"]


async def test_telling_of_a_forgotten_run_settles_nothing_of_the_one_that_got_its_number(store):
    def waiting(run):
        return finished(run, Held("c", "approval", "", "{}", tells=True), status="waiting")

    await store.want_deliveries()
    await store.append(waiting("old"))
    [wait], [delivery] = await store.untold_of("old"), await store.take_deliveries(1, 60)
    await store.forget(id="old")
    await store.append(waiting("new"))
    await store.settle_untold(wait)
    await store.settle_delivery(delivery)
    left = await store.untold_of("new") + await store.take_deliveries(1, 60)
    assert [one.run for one in left] == ["new", "new"]


@pytest.mark.parametrize("by", ["another connection", "this connection", "a failed commit"])
async def test_a_kept_row_is_not_trusted_after_the_journal_has_changed(tmp_path, by):
    store = open_store(tmp_path / "runs.db")
    other = open_store(tmp_path / "runs.db") if by == "another connection" else store
    await store.append([Opened(run="a", question=[], declarations=NO_TOOLS, limits=Limits())])
    if by == "a failed commit":
        store.announce = lambda db, counts: 1 / 0
        with pytest.raises((JournalError, ZeroDivisionError)):
            await store.append([Ended("done", run="a", n=1)])
        del store.announce
        await store.append([Ended("failed", run="a", n=1)])
        assert [(one.id, one.status) for one in await store.runs()] == [("a", "failed")]
    else:
        await other.append([Ended("done", run="a", n=1)])
        assert await other.forget(id="a") == 1
        for n in (1, 2):
            with pytest.raises(RunNotFound):
                await store.append([Ended("failed", run="a", n=n)])
    await store.close()
    await other.close()
