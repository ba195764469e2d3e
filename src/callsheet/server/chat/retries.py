"""Lets a client's own retry join the run that its first attempt started.

Clients send no idempotency key. So a run's id begins with a mark of the caller and the body, by
which any process can find it in the journal. The official SDKs count their attempts. With any other
client, a request is a retry if the same one is unanswered, and started a write or lost its server.
"""

import base64
import hashlib
import time
from collections import OrderedDict

from callsheet.journal.base import Summary
from callsheet.jsontext import encode
from callsheet.run import Runs, State, new_run_id
from callsheet.steps import Ended, Noted

HEADER = "x-stainless-retry-count"
SECONDS = 660  # The SDKs give up on an attempt after 600 s, and try again.
UNCOUNTED_SECONDS = 60  # Vercel's AI SDK tries again after 2 s and after 6.
SEARCHED = 8  # of the newest runs with the mark
REMEMBERED = 10_000
_BEGAN = time.time()

# When a first attempt was last turned away, by mark. An answer from before then is another
# request's. Not knowing this errs toward joining, which never repeats a write.
_refused: OrderedDict[str, float] = OrderedDict()


class Attempt:
    def __init__(self, caller: str, body: bytes, count: str | None) -> None:
        self._caller, self._count = caller, count
        digest = hashlib.sha256(encode(caller) + body).digest()
        self._mark = base64.b32hexencode(digest).decode().lower()[:9]

    def refused(self) -> None:
        if self._count == "0":
            _refused[self._mark] = time.time()
            if len(_refused) > REMEMBERED:
                _refused.popitem(last=False)

    async def run_id(self, runner: Runs) -> str:
        earlier = [] if self._count == "0" else await runner.store.marked(self._mark, SEARCHED)
        for run in earlier:
            if run.caller == self._caller and await self._is_retry_of(run, runner):
                return run.id
        return self._mark + new_run_id()[:16]

    async def _is_retry_of(self, run: Summary, runner: Runs) -> bool:
        age = 0 if run.status == "running" else time.time() - run.updated
        if self._count:
            answered = run.status in ("done", "waiting")
            return age < SECONDS and not (answered and run.opened < _refused.get(self._mark, 0))
        if age > UNCOUNTED_SECONDS or not (run.calls or run.status == "running"):
            return False
        orphan = run.status == "running" and await _may_be_orphan(run, runner)
        if not (steps := await runner.store.read(run.id)):
            return False
        state = State(steps)
        unanswered = state.status == "running" or state.was_left
        return (unanswered and state.has_written) or orphan or _lost_its_server(state)


async def _may_be_orphan(run: Summary, runner: Runs) -> bool:
    """After a restart, a retry and the recovery come together. A cluster's queue has no driver."""
    return run.opened < _BEGAN or (not runner.handover and await runner.store.has_no_driver(run.id))


def _lost_its_server(state: State) -> bool:
    """Whether another process took the run over before it ever stopped."""
    for step in state.steps:
        if isinstance(step, Ended) or (isinstance(step, Noted) and step.why == "resumed"):
            return isinstance(step, Noted)
    return False
