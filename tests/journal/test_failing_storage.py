"""An agent whose journal fails says so, damages nothing, and starts no unrecorded write."""

import resource
import signal

import pytest

from callsheet import Agent, Caller, JournalError
from callsheet.run import dispatch
from callsheet.steps import Started
from callsheet.testing import Script, call
from tests.journal.relay import Relay
from tests.journal.samples import AWKWARD, process, sql
from tests.journal.shop import QUESTION, check, notes, serve, shop


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(dispatch, "PATIENCE", (0,))


async def recovers(journal_url, ledger):
    """What was written is on record, and once the journal works the run goes on to its end."""
    async with shop(journal_url, ledger) as agent:
        if marks := notes(ledger):
            steps = (await agent.get("r")).steps
            started = {f"r:{step.call}" for step in steps if isinstance(step, Started)}
            assert {key for _, _, key in marks} <= started
        check(await serve(agent, "r"), notes(ledger))


async def test_a_disk_that_fills_at_any_point(tmp_path):
    async def fill(journal_url, ledger, room):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        agent = shop(journal_url, ledger)
        with pytest.raises(JournalError, match="has space"):
            await serve(agent, "r")
        if room % 2:  # The same process goes on when there is room again.
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            await serve(agent, "r")

    writes = set()
    for room in range(1000, 640_000, 24_691):
        journal_url, ledger = str(tmp_path / f"{room}.db"), tmp_path / f"{room}.ledger"
        with process(fill, journal_url, ledger, room) as child:
            child.join(30)
            assert child.exitcode == 0, room
        writes.add(len(notes(ledger)))
        await recovers(journal_url, ledger)
        assert sql(journal_url, "PRAGMA integrity_check") == [("ok",)]
    assert {0, 4} < writes  # It filled before the first write, after the last, and in between.


async def test_a_postgres_with_no_room_for_a_started_step(postgres_url, tmp_path):
    async with shop(postgres_url, tmp_path / "ledger") as agent:
        await agent.runs()
        sql(
            postgres_url,
            """CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN RAISE disk_full; END';
            CREATE TRIGGER no_room BEFORE INSERT ON callsheet_steps FOR EACH ROW
            WHEN (position('"started"' IN NEW.body) > 0) EXECUTE FUNCTION refuse()""",
        )
        with pytest.raises(JournalError, match="disk_full"):
            await serve(agent, "r")
        assert notes(tmp_path / "ledger") == []
        sql(postgres_url, "DROP TRIGGER no_room ON callsheet_steps")
        check(await serve(agent, "r"), notes(tmp_path / "ledger"))


async def test_a_connection_lost_while_recording_that_a_write_starts(postgres_url, tmp_path):
    with Relay(postgres_url) as relay:
        relay.drop_after(b'"started"', b"COMMIT")
        async with shop(relay.url, tmp_path / "ledger") as agent:
            with pytest.raises(JournalError, match="connection to the journal was lost"):
                await serve(agent, "r")
    assert notes(tmp_path / "ledger") == []
    await recovers(postgres_url, tmp_path / "ledger")


async def test_a_connection_lost_while_recording_a_writes_result(postgres_url, tmp_path):
    with Relay(postgres_url) as relay:
        relay.drop_after(b'"Done."', b"COMMIT")
        async with shop(relay.url, tmp_path / "ledger") as agent:
            run = await serve(agent, "r")
    assert (relay.drops, run.calls[3].outcome) == (1, "ok")
    check(run, notes(tmp_path / "ledger"))


async def test_postgres_crashes_during_a_write(postgres, postgres_url):
    paid = []

    def pay() -> str:
        paid.append(1)
        postgres.restart("immediate")
        return "Paid."

    async with Agent(Script(call("pay"), "Done"), [pay], journal=postgres_url) as agent:
        run = await agent.run("Pay")
        assert (await agent.get(run.id)).steps == run.steps
    assert (paid, run.calls[0].outcome, run.answer) == ([1], "ok", "Done")


async def test_a_file_that_is_no_journal(tmp_path):
    (tmp_path / "orders.csv").write_text("order,cents\n7,100\n")
    async with shop(tmp_path / "orders.csv", tmp_path / "ledger") as agent:
        with pytest.raises(JournalError, match="not a callsheet journal"):
            await agent.run(QUESTION)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["order,cents\n7,100\n"]


@pytest.mark.parametrize("newer", ["tables", "step"])
async def test_a_newer_format(journal_url, tmp_path, newer):
    async with shop(journal_url, tmp_path / "ledger") as agent:
        run = await agent.run(QUESTION, id="r")
    if newer == "tables":
        sql(journal_url, "INSERT INTO callsheet_migrations VALUES (999)")
    else:
        body = b'{"v":2,"run":"r","n":1,"kind":"replied"}'
        sql(journal_url, "UPDATE callsheet_steps SET body = ? WHERE n = 1", body)

    def everything():
        tables = [sql(journal_url, f"SELECT * FROM callsheet_{name}") for name in ("runs", "steps")]
        return tables, {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    before = everything()
    async with shop(journal_url, tmp_path / "ledger") as agent:
        for attempt in (agent.resume("r", approve=run.pending), agent.run(QUESTION, id="r")):
            with pytest.raises(JournalError, match=r"newer callsheet.*Upgrade"):
                await attempt
    assert everything() == before


async def test_nul_lone_surrogates_and_chinese_survive_a_run(journal_url):
    def echo(text: str) -> str:
        return text + AWKWARD

    model = Script(call("echo", text="北京\0"), AWKWARD, "Again")
    names = {"thread": AWKWARD, "caller": Caller(AWKWARD)}
    async with Agent(model, [echo], journal=journal_url, instructions=AWKWARD) as agent:
        first = await agent.run(AWKWARD, id=AWKWARD, **names)
    async with Agent(model, [echo], journal=journal_url) as agent:
        stored = await agent.get(AWKWARD)
        assert (stored.steps, stored.answer) == (first.steps, AWKWARD)
        assert stored.calls[0].result == "北京\0" + AWKWARD
        await agent.run("And?", **names)
        assert model.requests[-1].messages[0].text == AWKWARD
        assert await agent.forget(caller=AWKWARD) == 2
