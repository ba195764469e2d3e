"""A history that a client supplies, and how it compares with a stored turn. There is no I/O here.

A history is cut into `Part`s, each a user's message with all that followed it. Clients trim and
join answers, so those are compared without white space. `matching.py` does the searching.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import accumulate
from operator import attrgetter

from msgspec import Struct

from callsheet.digests import answer_key, key_of
from callsheet.jsonrepair import Unreadable, read
from callsheet.jsontext import decode_exact, encode_for_wire
from callsheet.messages import Message, Prompt, Reply, ToolResult
from callsheet.owner import Owner
from callsheet.run.call_state import CallState
from callsheet.run.state import State
from callsheet.steps import Fingerprint, Held, Noted, Opened, Replied, unnested
from callsheet.tools.results import render

_URL, _DIGEST = attrgetter("url"), attrgetter("digest")
_audience_key, _NO_SYSTEM = lru_cache(maxsize=256)(key_of), key_of("")


class Fit(IntEnum):
    """How much of a stored turn a history holds."""

    NONE = 0
    START = 1  # its question, and perhaps the start of its answer
    PAUSE = 2  # all up to where it waited
    WHOLE = 3


class Part(Struct, gc=False):
    start: int  # its place among the messages
    prompt: str | None  # None if the history begins in the middle of a turn
    replies: list[str] = []
    results: list[ToolResult] = []

    @property
    def said(self) -> str:
        return _squeeze("".join(self.replies))

    def ends_with(self, text: str) -> bool:
        return self.said.endswith(_squeeze(text))

    def digest(self, chars: int | None = None, results: int | None = None) -> str:
        """A digest of what followed the prompt, or of the start of that."""
        texts = (result.text.strip() for result in self.results[:results])
        return key_of(self.said[:chars], *texts)


def parts_of(messages: Sequence[Message]) -> list[Part]:
    parts: list[Part] = []
    for place, message in enumerate(messages):
        if isinstance(message, Prompt):
            words = [message.text.strip(), *map(_URL, message.images)]
            words += map(_DIGEST, message.files)
            parts.append(Part(place, "\0".join(words)))
            continue
        if not parts:
            parts.append(Part(place, None))
        if isinstance(message, Reply):
            parts[-1].replies.append(message.text)
        else:
            parts[-1].results.append(message)
    return parts


class Supplied:
    """The messages of a request, and their audience: the agent, caller, end user and chat.

    Only the runs of the same audience can match them.
    """

    def __init__(
        self,
        system: str,
        messages: list[Message],
        *,
        agent: str,
        owner: Owner,
        user: str | None = None,
        chat: str | None = None,
    ) -> None:
        self.system, self.messages, self.parts = system, messages, parts_of(messages)
        self.owner, self.user, self.is_anonymous = owner, user or None, not user and not chat
        self.audience = _audience_key(
            agent, owner.id or "", owner.tenant or "", user or "", chat or ""
        )
        self.conversation = f"chat {self.audience}" if chat else None
        # For each part, a digest of all that came before it.
        self._before = list(accumulate(self.parts[:-1], _chained, initial=self.audience))

    def shares_audience(self, opened: Opened) -> bool:
        """Whether the run has the same agent, caller, end user and chat as these messages.

        A run of version 0.2 has no fingerprint, so only its owner is compared.
        """
        asked = opened.fingerprint
        return asked.audience == self.audience if asked else opened.owner == self.owner

    def question_key(self, at: int) -> str:
        return key_of(self.audience, self.parts[at].prompt or "")

    def history_key(self, at: int) -> str:
        """A digest of the history up to that part's prompt."""
        return key_of(self._before[at], self.parts[at].prompt or "")

    def answer_key(self, at: int) -> str:
        return answer_key(self.question_key(at), "\n".join(self.parts[at].replies))

    def fingerprint(self, turns: int = 0, continues: bool = False) -> Fingerprint:
        last, question = self.parts[-1], self.question_key(-1)
        return Fingerprint(
            audience=self.audience,
            system=key_of(self.system) if self.system else _NO_SYSTEM,
            question=question,
            history=self.history_key(-1) if len(self.parts) > 1 else question,
            rest=last.digest() if last.replies or last.results else "",
            chars=len(last.said) if last.replies else 0,
            results=len(last.results),
            turns=turns,
            continues=continues,
        )


def _chained(before: str, part: Part) -> str:
    return key_of(before, part.prompt or "", part.digest())


class Interjections:
    """The messages in the user's role that came in the middle of a run, and so began no turn.

    They are callsheet's notes, which `Run.messages` holds, and the answers to tools' questions.
    """

    def __init__(self, state: State) -> None:
        self._notes = {s.text.strip() for s in state.steps if isinstance(s, Noted) and s.text}
        decided = ((call.why, call.decision) for call in state.every_call())
        self._answers = [(why, step.said) for why, step in decided if step and step.said]

    def take(self, before: Part, part: Part) -> bool:
        """Whether the part begins with an interjection.

        Each stored answer matches only once, since a user may say `yes` again to begin a new turn.
        """
        for question, said in self._answers:
            if part.prompt == said and before.ends_with(question):
                self._answers.remove((question, said))
                return True
        return part.prompt in self._notes


def fit(state: State, parts: Sequence[Part]) -> Fit:
    """How well what followed a run's question fits its steps. `parts` begins with that question."""
    replies = [text for part in parts for text in part.replies]
    results = [result for part in parts for result in part.results]
    lines = [line for text in replies for line in text.splitlines()]
    said = _squeeze("".join(line for line in lines if not _links_to(line, state)))
    if (asked := state.opened.fingerprint) and asked.rest:  # The run began in mid-answer.
        if parts[0].digest(asked.chars, asked.results) != asked.rest:
            return Fit.NONE
        said, results = said[asked.chars :], results[asked.results :]
    if not all(_is_ours(state, result) for result in results):
        return Fit.NONE
    words, ends = list(_words(state)), {0}
    is_whole = False
    for forms in words:  # A client may hold every reply, if it streamed, or else only the last one.
        reached = {end + len(form) for end in ends for form in forms if said.startswith(form, end)}
        ends |= reached
        is_whole = len(said) in reached
    if is_whole and state.status == "done":
        return Fit.WHOLE
    if len(said) in ends and (results or any(_links_to(line, state) for line in lines)):
        return Fit.PAUSE
    questions = [call for call in state.every_call() if call.is_question]
    shown = [call for call in questions if len(said) in ends and said.endswith(_squeeze(call.why))]
    if shown:  # If it has been answered since, the history lacks what came of that.
        is_open = parts[-1].replies and any(call.waiting for call in shown)
        return Fit.PAUSE if is_open and state.status == "waiting" else Fit.START
    if not said or (len(said) in ends and state.status != "done"):
        return Fit.START
    if not state.opened.streamed:
        return Fit.NONE
    # A reply whose stream was cut off is not stored. So the client's text can't be compared, and
    # counts as the start of that reply.
    was_cut = state.status in ("running", "failed", "cancelled") or _was_resumed(state)
    rests = [said[end:] for end in ends]
    begins = any(form.startswith(rest) for forms in words for form in forms for rest in rests)
    return Fit.START if was_cut or begins else Fit.NONE


def call_of(state: State, wire_id: str) -> CallState | None:
    """The call that a client knows by this id, which is the model's own or one that we issued."""
    if wire_id.startswith(issued := f"call_{state.id}_"):
        return state.calls.get(wire_id.removeprefix(issued))
    return next((call for call in state.calls.values() if call.asked.wire_id == wire_id), None)


def _is_ours(state: State, result: ToolResult) -> bool:
    if (call := call_of(state, result.wire_id)) is None:
        return False
    if call.result is None or (call.holds and call.holds[-1].reason != "client"):
        return True  # The client may have seen it before it had its result.
    shown = render(result.text, state.opened.limits.result_chars)[0]
    return call.result.text.strip() in (result.text.strip(), shown.strip())


def _words(state: State) -> Iterable[list[str]]:
    """Each text of the run that a client may have been shown, in every form that it may take."""
    for stored in state.steps:
        step = unnested(stored)
        if step is not stored and not isinstance(step, Held):  # Of a child, only waits are shown.
            continue
        if isinstance(step, Held) and step.reason == "ask":  # They may be shown in another order.
            yield [_squeeze(call.why) for call in state.every_call() if call.is_question]
        elif isinstance(step, Held):
            yield [_squeeze(step.why)]
        elif isinstance(step, Replied):
            forms = [step.reply.text]
            if state.opened.output is not None and not step.reply.calls:
                forms += _as_json(step.reply.text)
                if step is state.last_reply and state.ended and state.ended.mended:
                    forms += _as_json(state.ended.mended)
            yield [_squeeze(form) for form in forms]


def _as_json(text: str) -> list[str]:
    try:
        return [encode_for_wire(decode_exact(read(text)[0])).decode()]
    except (Unreadable, ValueError):
        return []


def _links_to(line: str, state: State) -> bool:
    return f"/#/runs/{state.id}" in line


def _was_resumed(state: State) -> bool:
    return any(isinstance(step, Noted) and step.why == "resumed" for step in state.steps)


def _squeeze(text: str) -> str:
    return "".join(text.split())
