"""Tells a retry from a new answer, for a client that names a thread and sends no history.

Such a request doesn't say which question it answers, so a repeated "yes" would answer the next one.
Each answer's `decided` step therefore names its request, by `ref_of`.
"""

import time
from collections.abc import Sequence

from callsheet.journal.base import Store
from callsheet.run import Match, State
from callsheet.server import retries
from callsheet.server.request import Visit
from callsheet.steps import Decided, Step


def ref_of(visit: Visit, match: Match) -> str:
    return visit.keyed_id() or retries.key_of_request(visit, match)


async def given_before(visit: Visit, store: Store, match: Match, last: str) -> Decided | None:
    """The answer that this very request has already given. `last` is the thread's latest run."""
    if visit.key:
        answers = [one for steps in await store.lineage(last) for one in _answers_in(steps)]
    else:  # The same words count only as the thread's latest, and with some sign of a retry.
        steps = await store.read(last)
        is_retry = steps and (retries.is_an_sdks_retry(visit) or _was_just_left(State(steps)))
        answers = _answers_in(steps)[-1:] if is_retry else []
    ref = ref_of(visit, match)
    return next((answer for answer in answers if answer.ref == ref), None)


async def began_a_turn(visit: Visit, store: Store, match: Match, last: State) -> bool:
    """Whether the request repeats one that began a turn. It is then no answer to that turn."""
    if id := visit.keyed_id():
        return bool(await store.named([id]))
    mark = last.opened.mark
    if not mark or mark.key != ref_of(visit, match) or _answers_in(last.steps):
        return False
    was_unanswered = any(one.unanswered for one in await store.named([last.id]))
    return was_unanswered or retries.is_an_sdks_retry(visit)


def _answers_in(steps: Sequence[Step]) -> list[Decided]:
    return [step for step in steps if isinstance(step, Decided) and step.said is not None]


def _was_just_left(state: State) -> bool:
    return state.was_left and time.time() - state.steps[-1].at < retries.UNCOUNTED_SECONDS
