"""Takes run after run to its end, each in a process that is killed one moment later than the last.

The moments are just before each append to the journal, and just after it. A run's tools record
their effects in a file, which outlives the process.
"""

import asyncio
import itertools
import os
import signal
import sys
from pathlib import Path


def effects(run):
    file = Path(f"{run}.effects")
    return file.read_text().splitlines() if file.exists() else []


def record(ctx, effect):
    with Path(f"{ctx.key.partition(':')[0]}.effects").open("a") as file:
        print(effect, file=file)


def kill_at_each_moment(load, finish, *, step_by_step=False):
    """Print the id of each killed run, and exit with the first process that was not killed.

    With `step_by_step`, it also dies between the steps of one commit.
    """
    load()  # So that no fork has to import anything.
    for moment in itertools.count():
        if not (fork := os.fork()):
            agent = load()
            _doom(agent.runner.store, moment, step_by_step)
            asyncio.run(finish(agent, f"run{moment}"))
            os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])) != -signal.SIGKILL:
            sys.exit(code)
        print(f"run{moment}", flush=True)


def _doom(store, moment, step_by_step):
    append, moments = store.append, itertools.count()

    def maybe_die():
        if next(moments) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    async def deadly(steps, **options):
        for part in [[step] for step in steps] if step_by_step else [steps]:
            maybe_die()
            await append(part, **options)
        maybe_die()

    store.append = deadly
