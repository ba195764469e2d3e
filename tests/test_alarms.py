import asyncio
import gc
import math
import time
import weakref

import pytest

from callsheet import alarms
from callsheet.alarms import TimeLimit


async def test_each_alarm_rings_once_at_its_latest_time_unless_it_is_cleared():
    shared, rung, done = alarms.of_this_loop(), [], asyncio.Event()
    rings = {name: (lambda name=name: rung.append(name)) for name in "abcd"}
    now = time.monotonic()
    shared.set(done.set, now + 0.15)
    shared.set(rings["a"], now + 3600)
    shared.set(rings["a"], now + 0.01)
    shared.set(rings["b"], now + 0.005)
    shared.set(rings["b"], now + 3600)
    shared.set(rings["c"], now + 0.002)
    shared.clear(rings["c"])
    shared.set(rings["d"], now + 0.1)
    await done.wait()
    assert sorted(rung) == ["a", "d"]


async def test_an_alarm_that_raises_does_not_silence_the_others():
    shared, done, faults = alarms.of_this_loop(), asyncio.Event(), []
    asyncio.get_running_loop().set_exception_handler(lambda _, about: faults.append(about))
    shared.set(lambda: 1 / 0, 0)
    shared.set(done.set, 0)
    await done.wait()
    assert [type(about["exception"]) for about in faults] == [ZeroDivisionError]


async def test_a_time_limit_raises_and_leaves_its_task_uncancelled():
    with pytest.raises(TimeoutError), TimeLimit(0.01):
        await asyncio.Event().wait()
    assert asyncio.current_task().cancelling() == 0


async def test_a_renewed_time_limit_lets_an_inner_one_expire_alone():
    with TimeLimit(0.001) as outer:
        outer.renew(math.inf)
        with pytest.raises(TimeoutError), TimeLimit(0.02):
            await asyncio.Event().wait()
        await asyncio.sleep(0)


async def test_a_cancellation_that_comes_with_the_time_limit_is_not_swallowed():
    async def work():
        with TimeLimit(0):
            alarms.of_this_loop().set(asyncio.current_task().cancel, 0)
            await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(work())


def test_alarms_keep_no_closed_loop_alive():
    async def work():
        with TimeLimit(60):
            return weakref.ref(asyncio.get_running_loop())

    loop = asyncio.run(work())
    gc.collect()
    assert loop() is None
