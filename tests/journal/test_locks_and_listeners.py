"""How processes keep out of each other's runs, and hear of each other's steps."""

import asyncio
import os
import signal
import time

import psutil

from callsheet.events import TextEvent
from callsheet.journal.base import Draft
from callsheet.journal.stores import open_store
from callsheet.steps import Ended
from tests.journal.samples import AWKWARD, FORK, finished, opened, process, stamped, until


async def test_a_run_is_locked_once(store, other):
    assert await store.lock(AWKWARD)
    assert not await store.lock(AWKWARD)
    assert not await other.lock(AWKWARD)
    await other.unlock(AWKWARD)
    assert not await other.lock(AWKWARD)
    assert await other.lock("another")
    await store.unlock(AWKWARD)
    assert await other.lock(AWKWARD)
    await other.unlock(AWKWARD)
    await other.unlock("another")


async def test_5000_locks_need_no_descriptors(store, other):
    runs = [str(n) for n in range(5000)]
    await store.ping()
    descriptors = psutil.Process().num_fds()
    assert all(await asyncio.gather(*map(store.lock, runs)))
    assert psutil.Process().num_fds() < descriptors + 5
    assert not any(await asyncio.gather(*map(other.lock, runs)))
    await asyncio.gather(*map(store.unlock, runs))


async def test_a_lock_dies_with_its_process_though_a_child_lives_on(store):
    grandchild = FORK.Value("i", 0)

    async def hold():
        assert await store.lock("a")
        if pid := os.fork():
            grandchild.value = pid
        time.sleep(60)

    try:
        with process(hold) as holder:
            await until(lambda: grandchild.value)
            assert not await store.lock("a")
            holder.kill()
            await until(lambda: store.lock("a"))
    finally:
        if grandchild.value:
            os.kill(grandchild.value, signal.SIGKILL)
    await store.unlock("a")


async def test_a_lock_outlasts_forks_and_the_closing_of_any_store(store, other, journal_url):
    async def rival():
        assert not await store.lock("a")
        await store.unlock("a")
        assert not await open_store(journal_url).lock("a")

    assert await store.lock("a")
    await other.ping()
    await other.close()
    await store.close()
    with process(rival) as child:
        child.join()
        assert child.exitcode == 0
    await store.unlock("a")


async def test_a_store_that_was_closed_while_someone_listened_still_locks(store):
    store.listen("a", print)
    await store.ping()
    await store.close()
    assert await store.lock("a")
    await store.unlock("a")
    store.unlisten("a", print)


async def test_a_cancelled_lock_is_not_kept(store, other):
    attempt = asyncio.create_task(store.lock("a"))
    await asyncio.sleep(0)
    attempt.cancel()
    await store.ping()
    await until(lambda: other.lock("a"))
    await other.unlock("a")


async def test_a_listener_hears_its_own_process_at_once(store, caplog):
    heard = []
    draft = Draft(0, 0, TextEvent("Hi"))
    listeners = [lambda news: 1 / 0, heard.append]
    for listener in listeners:
        store.listen("a", listener)
    await store.append(finished("a"))
    await store.append(finished("b"))
    store.publish("a", draft)
    assert set(heard) == {2, draft}
    assert "ZeroDivisionError" in caplog.text
    for listener in listeners:
        store.unlisten("a", listener)
    assert store.listeners == {}


async def test_a_commit_elsewhere_just_after_listening_is_heard(store, other):
    await other.ping()
    for run in "abc":  # For the first, the listener's store is not even open.
        heard = []
        store.listen(run, heard.append)
        await other.append(stamped(run, opened()))
        await until(lambda heard=heard: 1 in heard)
        with process(other.append, stamped(run, Ended("done"), n=1)):
            await until(lambda heard=heard: 2 in heard)
        store.unlisten(run, heard.append)
