"""Which run a request belongs to. docs/openai-clients.md gives the rule.

With an `Idempotency-Key`, the key names the run. Without one, the request is compared with the
earlier ones that are alike: the same caller, end user, chat, route and body.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from callsheet.digests import key_of
from callsheet.errors import IdTaken
from callsheet.journal.base import Store
from callsheet.journal.records import Alike
from callsheet.run import Handle, Match
from callsheet.server.request import Visit
from callsheet.steps import Mark

HEADER = "x-stainless-retry-count"
COUNTED_SECONDS = 660  # The official SDKs give up on an attempt after 600 s, and try again.
UNCOUNTED_SECONDS = 60  # Vercel's AI SDK tries again after 2 s and after 6.
REGENERATE_SECONDS = 600
HANGUP_SECONDS = 0.1  # A retry can overtake the news that its first attempt's client has left.

Start = Callable[[str | None], Awaitable[Handle]]  # opens a run, or joins the one with that id


async def start_or_join(
    visit: Visit,
    store: Store,
    match: Match,
    start: Start,
    *,
    thread: str | None = None,
    may_regenerate: bool = False,
) -> Handle:
    """Join the run of an alike request that got no answer, or start one that knows of the others.

    `may_regenerate` says that a chat UI's Regenerate would look just like this request.
    """
    if id := visit.keyed_id():
        return await start(id)
    is_retry = is_an_sdks_retry(visit)
    window = COUNTED_SECONDS if is_retry else UNCOUNTED_SECONDS
    remembered = COUNTED_SECONDS if is_retry else REGENERATE_SECONDS if may_regenerate else 0
    key = key_of_request(visit, match)
    mark = await visit.mark(store, key)
    for is_last_look in (False, True):
        alike = await store.alike(mark, time.time() - remembered if remembered else None)
        unanswered = [one for one in alike if not one.delivered and _is_recent(one, window)]
        overtaken = await _overtaken(store, match, thread, unanswered)
        unanswered = [one for one in unanswered if one not in overtaken]
        if id := await _take_over(store, mark, unanswered, is_retry):
            try:
                return await start(id)
            except IdTaken:  # The caller has lost a scope since, so that run is out of its reach.
                mark, is_retry = await visit.mark(store, key), True
                break
        if is_last_look or not any(one.in_ledger for one in unanswered):
            break
        await asyncio.sleep(HANGUP_SECONDS)
    # A run that was stopped or failed too long ago to be joined may still have made a write.
    alike = [one for one in alike if one.delivered or _is_recent(one, max(window, remembered))]
    if is_retry:
        match.retry_of += [one.run for one in alike if one.in_ledger or one.status == "running"]
    elif overtaken:
        match.retry_of += [one.run for one in overtaken if one.in_ledger]
    elif may_regenerate:
        match.repeat_of += [one.run for one in alike if one.in_ledger and _is_over(one)]
    match.mark = mark
    return await start(None)


def is_an_sdks_retry(visit: Visit) -> bool:
    count = visit.headers.get(HEADER, "")
    return count.isdecimal() and bool(count.strip("0"))


def key_of_request(visit: Visit, match: Match) -> str:
    """The digest that alike requests share."""
    return key_of(match.supplied.audience, visit.request.scope["path"], visit.digest)


async def _overtaken(
    store: Store, match: Match, thread: str | None, unanswered: list[Alike]
) -> list[Alike]:
    """The stopped requests whose thread has gone on since. The same words may now mean more, as a
    second "yes" does, so those are not joined.
    """
    if not (thread and unanswered):
        return []
    latest = await store.latest(match.supplied.owner, thread, match.supplied.user)
    return [one for one in unanswered if one.run != latest and one.status != "running"]


def _is_recent(one: Alike, seconds: float) -> bool:
    return one.status == "running" or time.time() - one.updated < seconds


def _is_over(request: Alike) -> bool:
    """Whether the request has ended, so that a new one may be its client's Regenerate.

    The run's status counts too, since an answer is marked as delivered only a moment after it was
    sent.
    """
    return bool(request.delivered) or request.status != "running"


async def _take_over(
    store: Store, mark: Mark, unanswered: list[Alike], is_retry: bool
) -> str | None:
    """Take over the run of an unanswered request that no process serves now, and give its id."""
    not_ours = [one for one in unanswered if one.server != mark.server]
    # Whoever asks again after a failure that changed nothing wants a new try, unless it's an SDK.
    joinable = [one for one in not_ours if is_retry or one.status != "failed" or one.in_ledger]
    return await store.take_over(mark, joinable) if joinable else None
