"""Where a conversation's values came from, as the guard needs to know it. There is no I/O here.

Once a conversation holds an untrusted result, its steps leave facts behind: digests of the user's
words, of the values that results vouched for, and of what the model wrote as arguments. A check
looks up only its own values, so it takes no longer in a long conversation. The earlier steps are
gone over once, at that moment, so a conversation with no untrusted result has no facts at all.
"""

import heapq
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from operator import attrgetter
from typing import NamedTuple

from callsheet import spelling
from callsheet.digests import key_of
from callsheet.jsonvalues import data_in, values_in
from callsheet.messages import Prompt
from callsheet.steps import Opened, Replied, Result, Step, unnested

LONGEST_VALUE = 4096  # characters. A longer one leaves no fact, so no result can vouch for it.
MOST_PHRASES = 2000  # from each end of a message. The middle of a longer one is not indexed.
MOST_MESSAGES = 8  # that are read to see whether one value stands in the user's words
# How callsheet's own notes begin. A client may send them back to us as messages of the user.
NOTES = ("[", "That answer is not valid:", "Your tool call was refused,", "You have not used ")


Where = tuple[object, int]  # a step's run and number


class Rank(IntEnum):
    USED = 0  # The model wrote it first, so a result that has it may be a mere echo.
    LISTED = 1  # A result vouched for it.
    GIVEN = 2  # A person wrote or approved it.


class Fact(NamedTuple):
    key: str
    rank: Rank
    step: Step


def replaces(new: Rank, old: Rank) -> bool:
    """Whether a fact takes the place of an earlier one with its key. `values.py` says so in SQL."""
    return new == Rank.GIVEN or (new == Rank.LISTED and old != Rank.USED)


def value_key(value: str) -> str:
    return key_of("value", spelling.plain(value))


def value_keys(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(value_key(one) for one in values if len(one) <= LONGEST_VALUE))


def users_words(step: Step | None) -> list[str]:
    """What the user wrote in a step: a question, or an answer. A file's text is left out."""
    step = step and unnested(step)
    if isinstance(step, Result):
        return [step.whole or step.text] if step.answers else []
    if not isinstance(step, Opened) or step.within:  # A child's question is a model's.
        return []
    texts = [one.text for one in step.question if isinstance(one, Prompt)]
    if len(step.question) == 1 and not (step.fingerprint and step.fingerprint.continues):
        return texts
    return [text for text in texts if not text.lstrip().startswith(NOTES)]


def facts_of(steps: Iterable[Step]) -> Iterator[Fact]:
    for step in steps:
        for text in users_words(step):
            phrases = spelling.phrases_of(text)
            for phrase in {*phrases[:MOST_PHRASES], *phrases[-MOST_PHRASES:]}:
                yield Fact(key_of("phrase", phrase), Rank.GIVEN, step)
        if isinstance(own := unnested(step), Replied):
            arguments = (call.inner or call.arguments for call in own.reply.calls)
            yield from (Fact(key, Rank.USED, step) for key in value_keys(_written(arguments)))
        elif isinstance(own, Result):
            yield from (Fact(key, Rank.GIVEN, step) for key in own.approved)
            yield from (Fact(key, Rank.LISTED, step) for key in own.vouches)


def _written(arguments: Iterable[str]) -> Iterator[str]:
    """Each value, and what a lookup might make of it and give back: an address within it, or the
    value with plain letters and with its spaces trimmed or taken out."""
    for text in arguments:
        for value in values_in(data_in(text)):
            tidy = unicodedata.normalize("NFKC", value)
            yield from dict.fromkeys((value, value.strip(), tidy.strip(), "".join(tidy.split())))
            for form in dict.fromkeys((value, tidy)):
                yield from spelling.addresses_in(form)


def in_order(runs: Iterable[Sequence[Step]]) -> list[Fact]:
    """The facts of several runs. Only the time of day says which run's step came first."""
    return list(facts_of(heapq.merge(*runs, key=attrgetter("at"))))


def keys_for(values: Iterable[str]) -> list[str]:
    """The keys of the facts that `vouched` needs."""
    return list({key for value in values for key in (value_key(value), *_phrase_keys(value))})


def _phrase_keys(value: str) -> list[str]:
    return [key_of("phrase", one) for one in spelling.telling_phrases(value)[:MOST_MESSAGES]]


def vouched(
    values: Iterable[str], found: Mapping[str, Where], read: Callable[[Where], Step | None]
) -> set[str]:
    """Those of the values that are vouched for. `found` has the step of each fact but a `USED`.

    A phrase only leads to the last message that had it. That message decides.
    """
    messages: dict[Where, spelling.Words] = {}

    def stands_in(value: str, where: Where) -> bool:
        if where not in messages:
            messages[where] = spelling.Words(users_words(read(where)))
        return value in messages[where]

    def was_said(value: str) -> bool:
        places = [found.get(key) for key in _phrase_keys(value)]
        return None not in places and any(stands_in(value, one) for one in places if one)

    return {value for value in values if value_key(value) in found or was_said(value)}


class MemoryFacts:
    """The facts of a conversation that has no journal."""

    def __init__(self) -> None:
        self._facts: dict[str, Fact] = {}
        self._posted: dict[str, int] = {}  # by run: how many of its steps have left their facts

    def catch_up(self, runs: Sequence[Sequence[Step]]) -> None:
        new = [steps[self._posted.get(steps[0].run, 0) :] for steps in runs]
        self._posted |= {steps[-1].run: steps[-1].n + 1 for steps in new if steps}
        for fact in in_order(new):
            old = self._facts.get(fact.key)
            if old is None or replaces(fact.rank, old.rank):
                self._facts[fact.key] = fact

    def vouched(self, values: Sequence[str]) -> set[str]:
        facts = [fact for key in keys_for(values) if (fact := self._facts.get(key)) and fact.rank]
        steps: dict[Where, Step] = {(one.step.run, one.step.n): one.step for one in facts}
        found = {fact.key: (fact.step.run, fact.step.n) for fact in facts}
        return vouched(values, found, steps.__getitem__)
