"""Finds the stored turn that a supplied history continues.

The journal's keys lead from the history's last turn to a few candidates, and `supplied.fit`
compares each with its steps. A candidate that was asked with this very history needs no more.
For another, the earlier turns are compared one by one, since a client may drop the oldest.
"""

from collections.abc import AsyncIterator, Sequence

from msgspec import Struct

from callsheet.calls import Call
from callsheet.context import Caller
from callsheet.journal.base import Candidate, Journal, Store
from callsheet.messages import Message, Prompt, Reply
from callsheet.owner import Owner
from callsheet.run.conversations.supplied import Fit, Interjections, Part, Supplied, fit, parts_of
from callsheet.run.question import Question, read_question
from callsheet.run.state import State
from callsheet.steps import Mark, Opened

# How many of a history's last parts are searched for. The last ones may begin no turn of ours: they
# may answer tools' questions, or another model may have replied to them.
LOOK_BACK = 24
LOOKALIKES = 16  # the most that a run names, and the longest chain of them that is followed
CONTINUE = "[Go on with your last answer from where it stopped. Repeat none of it.]"
_NOBODY = Owner(None)


class Found(Struct, frozen=True):
    """A stored turn that a history holds."""

    candidate: Candidate
    state: State
    fit: Fit
    end: int  # the first of the history's parts that comes after the turn
    turns: int  # how many stored turns the history holds, with this one
    is_exact: bool  # whether the turn was asked with the same messages ahead of its question

    async def continued(self, store: Store) -> str:
        """The turn's id, for the run that follows it. It is recorded as answered if need be.

        A history that holds the answer shows that it arrived, even if its server died before noting
        that.
        """
        if self.fit == Fit.WHOLE and self.candidate.unanswered and self.state.answers_for_writes:
            await store.give(self.state.id)
        return self.state.id


class Match(Struct):
    """Where a supplied history belongs. Given to `Runs.start`, it is the new run's question."""

    supplied: Supplied
    question: list[Message]  # the messages that are new, or all if there is no `last`
    last: Found | None = None  # the turn that it continues
    rivals: Sequence[Found] = ()  # one turn of each conversation, if several match; newest first
    repeat_of: list[str] = []  # This and the rest are as in `Opened`.
    retry_of: list[str] = []
    mark: Mark | None = None
    replaces: str | None = None  # a run that waits for the client's results, which go to this one

    @classmethod
    def of(cls, supplied: Supplied) -> "Match":
        """The match of a history that continues nothing."""
        return cls(supplied, supplied.messages)

    def apply(self, opened: Opened) -> None:
        """Say in a new run's first step what it continues, and which runs it may be repeating."""
        last, supplied = self.last, self.supplied
        turns = last.turns if last else 0
        opened.question = self.question or self._to_continue()
        opened.fingerprint = supplied.fingerprint(turns, continues=not self.question)
        opened.conversation, opened.mark = supplied.conversation, self.mark
        opened.user = supplied.user
        opened.reach = turns if last and supplied.is_anonymous else None
        # Pressing Continue is no new request, so it can't ask for a write again.
        opened.unheard = int(last is not None and (last.fit == Fit.START or not self.question))
        if last or self.rivals or self.repeat_of or self.retry_of:
            self._name_others(opened)

    def _name_others(self, opened: Opened) -> None:
        last = self.last
        unanswered = [one.state.id for one in self.rivals if one.fit == Fit.START]
        if last and (opened.unheard or last.state.status != "done"):
            unanswered = list(last.state.opened.repeat_of)
        opened.repeat_of = (*self.repeat_of, *unanswered)[:LOOKALIKES]
        opened.retry_of = tuple(self.retry_of[:LOOKALIKES])
        states = [one.state for one in ([last] if last else self.rivals)]
        inherited = [id for state in states for id in state.opened.lookalikes]
        ids = [*(one.state.id for one in self.rivals), *inherited, *self.repeat_of]
        opened.lookalikes = tuple(dict.fromkeys(ids))[:LOOKALIKES]

    def _to_continue(self) -> list[Message]:
        """The question for Continue. Only the client has the text of a reply that was cut off."""
        shown = self.supplied.messages[-1]
        is_unstored = self.last and self.last.fit == Fit.START and isinstance(shown, Reply)
        return [Reply(shown.text), Prompt(CONTINUE)] if is_unstored else [Prompt(CONTINUE)]


async def match(
    store: Store, supplied: Supplied, named: Sequence[str] = (), before: int | None = None
) -> Match:
    """Look for the latest turn of ours in the history, or in its first `before` parts.

    `named` are the runs whose ids the history mentions.
    """
    parts = supplied.parts
    if before is None:
        before = len(parts) - (not parts[-1].replies)  # A new question matches nothing.
    async for at in _places(store, supplied, range(before)[-LOOK_BACK:]):
        found = await _search(store, supplied, at, named)
        if len(found) > 1:
            return Match(supplied, supplied.messages, rivals=found)
        if found:
            end = found[0].end
            question = supplied.messages[parts[end].start :] if end < len(parts) else []
            return Match(supplied, question, found[0])
    return Match.of(supplied)


async def match_question(
    store: Store, question: Question | Match, agent: str, caller: Caller | None, may_continue: bool
) -> Match:
    """The match of what `Runs.start` was given."""
    if isinstance(question, Match):
        return question
    system, messages = read_question(question)
    supplied = Supplied(system, messages, agent=agent, owner=caller.owner if caller else _NOBODY)
    has_history = len(messages) > 1 or not isinstance(messages[0], Prompt)
    return await match(store, supplied) if may_continue and has_history else Match.of(supplied)


async def borrowed_calls(journal: Journal, opened: Opened) -> list[Call]:
    """The calls of the run's newest lookalike, which this run may really continue.

    They count among its `ctx.calls`, so that a limit on a conversation's calls can't be split.
    """
    calls: list[Call] = []
    for _ in range(LOOKALIKES):
        lineage = opened.lookalikes and await journal.lineage(opened.lookalikes[0], whole=True)
        if not lineage:
            break
        states = [State(steps) for steps in lineage]
        calls[:0] = [call.view() for state in states for call in state.every_call()]
        opened = states[-1].opened
    return calls


async def _places(store: Store, supplied: Supplied, places: range) -> AsyncIterator[int]:
    """The places of the parts to search for, last first.

    The last part usually matches, and the journal is then asked about no other.
    """
    for at in places[-1:]:
        yield at
    if keys := {at: supplied.question_key(at) for at in reversed(places[:-1])}:
        known = await store.known_keys([*keys.values()])
        for at in (at for at, key in keys.items() if key in known):
            yield at


async def _search(store: Store, supplied: Supplied, at: int, named: Sequence[str]) -> list[Found]:
    """The best turn of each conversation that has the question of that part, newest first."""
    keys = [supplied.answer_key(at), supplied.question_key(at)]
    if at:
        keys.insert(0, supplied.history_key(at))
    found: list[Found] = []
    tried: set[str] = set()
    # The runs that the history names are tried first, and then the keys, most exact first.
    for key in [None, *keys]:
        candidates = await (store.keyed(key) if key else store.named(named[-2:]))
        for candidate in candidates:
            if candidate.run not in tried and (one := await _try(store, supplied, at, candidate)):
                found.append(one)
            tried.add(candidate.run)
        if any(one.fit > Fit.START for one in found):
            found = [one for one in found if one.fit > Fit.START]
            break
    found.sort(key=lambda one: (one.fit, one.is_exact, one.candidate.number))
    best = {one.candidate.conversation: one for one in found}
    return sorted(best.values(), key=lambda one: -one.candidate.number)


async def _try(store: Store, supplied: Supplied, at: int, candidate: Candidate) -> Found | None:
    if not (steps := await store.read(candidate.run)):
        return None
    state, parts = State(steps), supplied.parts
    asked = state.opened.fingerprint
    if not asked or asked.question != supplied.question_key(at):
        return None
    end, interjections = at + 1, Interjections(state)
    while end < len(parts) and interjections.take(parts[end - 1], parts[end]):
        end += 1
    if not (how := fit(state, parts[at:end])):
        return None
    was_answered = state.status in ("done", "waiting") and not candidate.unanswered
    if was_answered and not parts[at].replies and how == Fit.START and not supplied.conversation:
        return None  # The stored turn's asker got its answer, so this history is someone else's.
    turns = await _turns_held(store, supplied, at, state)
    is_exact = asked.history == supplied.history_key(at) and asked.turns == state.opened.turn
    return Found(candidate, state, how, end, turns, is_exact) if turns else None


async def _turns_held(store: Store, supplied: Supplied, at: int, state: State) -> int:
    """How many turns the history holds up to this run, or 0 if one of them differs from ours."""
    parts, turns = supplied.parts, 1
    while True:
        opened, asked = state.opened, state.opened.fingerprint
        if asked and asked.history == supplied.history_key(at):
            return turns + asked.turns
        continues = asked is not None and asked.continues
        if not continues:
            own = parts_of(opened.question)
            if not own or own[-1].prompt != parts[at].prompt:
                return 0
            if not all(map(_is_same, reversed(own[:-1]), reversed(parts[:at]))):
                return 0
            at -= len(own) - 1
            if at <= 0 or (at == 1 and opened.parent and _is_remnant(parts[0])):
                return turns
        if not opened.parent:
            return 0
        if not (steps := await store.read(opened.parent)):
            return turns  # A forgotten turn can't be compared, and is not shown to the model.
        state, turns = State(steps), turns + 1
        if not continues:
            end, at, interjections = at, at - 1, Interjections(state)
            while at and interjections.take(parts[at - 1], parts[at]):
                at -= 1
            if not fit(state, parts[at:end]):
                return 0


def _is_same(ours: Part, theirs: Part) -> bool:
    """Whether the parts agree. Ours may also have results of calls that the client never saw."""
    results = {result.text for result in ours.results}
    return theirs.prompt is None or (
        (theirs.prompt, theirs.said) == (ours.prompt, ours.said)
        and all(result.text in results for result in theirs.results)
    )


def _is_remnant(first: Part) -> bool:
    """Whether a history's first part is only what is left of turns that were cut off.

    That is half a turn, or callsheet's own note that turns were left out.
    """
    is_note = not first.replies and (first.prompt or "").startswith("[")
    return first.prompt is None or is_note
