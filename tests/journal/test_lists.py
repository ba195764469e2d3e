"""The two lists that people work from: what waits for them, and their threads."""

import shutil
from pathlib import Path

from callsheet.journal.stores import open_store
from callsheet.owner import Owner
from callsheet.steps import Decided, Ended, Held
from tests.journal.samples import finished, opened, stamped


async def waiting_for_a_person(store, **filters):
    return [line.id for line in await store.runs(for_person=True, **filters)]


async def test_for_person_follows_what_a_run_waits_for(store):
    for id, reason in (("ours", "approval"), ("theirs", "client")):
        held = Held("c", reason, "", "{}")
        await store.append(finished(id, held, status="waiting", caller="ann"))
    await store.append(finished("done", caller="ann"))
    assert await waiting_for_a_person(store) == ["ours"]
    assert await waiting_for_a_person(store, caller="ann", status="waiting") == ["ours"]
    assert await waiting_for_a_person(store, caller="bob") == []

    for id, reason in (("ours", "client"), ("theirs", "approval")):
        steps = Decided("c", True), Held("d", reason, "", "{}"), Ended("waiting")
        await store.append(stamped(id, *steps, n=3))
    assert await waiting_for_a_person(store) == ["theirs"]
    await store.forget(id="theirs")
    assert await waiting_for_a_person(store) == []


async def test_a_run_that_waited_before_the_migration_is_listed(tmp_path):
    store = open_store(shutil.copy(Path(__file__).with_name("version-1.db"), tmp_path))
    assert await waiting_for_a_person(store) == ["waiting"]
    await store.close()


async def test_a_thread_has_its_first_question_and_any_turn_that_is_not_over(store):
    turns = [("a", "waiting"), ("b", "done"), ("a", "done"), ("c", "waiting"), ("b", "failed")]
    for n, (thread, status) in enumerate(turns):
        fields = {"text": f"Q{n}", "caller": "ann", "thread": thread, "turn": n}
        await store.append(finished(str(n), status=status, at=n, **fields))
    await store.append(stamped("5", opened(caller="ann", thread="c", turn=5), at=5))
    await store.append(finished("6", caller="bob", thread="a"))
    await store.append(finished("7", caller="ann"))

    first = await store.threads(Owner("ann"), limit=2)
    rest = await store.threads(Owner("ann"), before=first[-1].cursor)
    assert [(one.thread, one.question, one.status, one.updated) for one in first + rest] == [
        ("c", "Q3", "running", 5),
        ("b", "Q1", "failed", 4),
        ("a", "Q0", "waiting", 2),
    ]
