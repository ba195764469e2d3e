"""Lets an SDK's own retry join the run that its first attempt started.

The official SDKs send no idempotency key, only a count of attempts. So a run's id carries a mark
of the caller and the body, by which any process can find it in the journal.
"""

import hashlib
import os
import time
from collections import OrderedDict

from callsheet.journal.base import Store, Summary
from callsheet.jsontext import encode
from callsheet.steps import Status

HEADER = "x-stainless-retry-count"
SECONDS = 660  # The SDKs give up on an attempt after 600 s, and try again.
SEARCHED = 500  # of the caller's newest runs, in each status
REMEMBERED = 10_000
UNANSWERED: tuple[Status, ...] = ("running", "cancelled", "failed")
ANSWERED: tuple[Status, ...] = ("done", "waiting")

# When a first attempt was last turned away, by mark. An answer from before then is another
# request's. Not knowing this errs toward joining, which never repeats a write.
_refused: OrderedDict[str, float] = OrderedDict()


class Attempt:
    def __init__(self, caller: str, body: bytes, count: str) -> None:
        self._caller, self._first = caller, count == "0"
        self._mark = hashlib.sha256(encode(caller) + body).hexdigest()[:9]

    def refused(self) -> None:
        if self._first:
            _refused[self._mark] = time.time()
            if len(_refused) > REMEMBERED:
                _refused.popitem(last=False)

    async def run_id(self, store: Store) -> str:
        found = [] if self._first else await self._earlier(store)
        if found:
            return max(found, key=lambda run: run.opened).id
        return f"{time.time_ns() // 1_000_000:011x}{self._mark}{os.urandom(3).hex()[:5]}"

    async def _earlier(self, store: Store) -> list[Summary]:
        recent, refused = time.time() - SECONDS, _refused.get(self._mark, 0)
        return [
            run
            for status in (*UNANSWERED, *ANSWERED)
            for run in await store.runs(status=status, caller=self._caller, limit=SEARCHED)
            if run.id[11:20] == self._mark
            and (status == "running" or run.updated > recent)
            and (status in UNANSWERED or run.opened > refused)
        ]
