"""From Python 3.12 on, a loop may run each new task at once, up to its first wait."""

import asyncio
import gc
import weakref

import pytest

from callsheet import Agent
from callsheet.testing import Script, call


class Deps:
    pass


@pytest.mark.parametrize("replies", [["Done."], [call("look"), "Done."]])
async def test_nothing_holds_on_to_a_run_that_has_ended(replies):
    async def look():
        return "Nothing."

    asyncio.get_running_loop().set_task_factory(getattr(asyncio, "eager_task_factory", None))
    kept = weakref.ref(deps := Deps())
    await Agent(Script(*replies), [look]).run("Look.", deps=deps)
    del deps
    await asyncio.sleep(0)
    gc.collect()
    assert kept() is None
