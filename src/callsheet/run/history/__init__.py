"""Turns steps into the messages that a model reads. This file does no I/O.

Each message of a conversation is an `Entry` with a fixed position. A `Cut` names positions, and
`shown` gives what is left of the entries under it. `fitting.py` chooses the cut, and
`framing.py` makes each request from what is left. `past.py` has the conversation's other turns.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from callsheet.files import File
from callsheet.messages import Message, Prompt, Reply, ToolResult, bytes_in, with_texts
from callsheet.run.call_state import CallState
from callsheet.run.state import State
from callsheet.steps import START, WHOLE, Cut, Noted, Position, Replied
from callsheet.tools.results import MAX_RESULT_CHARS
from callsheet.tools.results import cut as cut_text

IMAGE_SIZE = 4000  # the bytes or characters that an image counts as
PAGE_SIZE = 2000  # the same for a page of a PDF
# The most pages of one PDF that count against `Limits.history_chars`. Under the default limit, the
# next question about a longer document would otherwise find it left out. The window counts all.
COUNTED_PAGES = 40
FRAME_SIZE = 16  # a message's role and delimiters
CALL_SIZE = 80  # a call's id, its name and its markup
STUB_CHARS = 200  # what is left of a result that was shortened
NOTICE_CHARS = 150  # about what the notice of a cut takes
TOLD_CALLS = 20  # the most calls of one turn that a note lists

LEFT_OUT = "[Earlier turns of this conversation were left out.{}]"
ROUNDS_LEFT_OUT = "[Your first calls for this question were left out. They were made.{}]"
NO_IMAGE = "[An image was left out here. You can't see it, so do not guess at it.]"
REFUSED = "[This was left out, since the provider refused it.]"
STOPPED = (
    "[The user stopped this request before it was finished, so it is withdrawn. "
    "I will not go on with it unless they ask again. {}]"
)


class Entry(Struct, frozen=True, gc=False):
    at: Position
    message: Message
    run: str
    prefix: str | None = None  # `Replied.prefix`, if this is a reply of the run's own model
    call: CallState | None = None  # for the result of a call that the run made itself
    is_note: bool = False  # callsheet wrote it, and neither the user nor the model
    asks: bool = False  # It is a question: one exchange ends before it, and the next begins.
    whole: str = ""  # all of the text, if the message has only its start
    most: int = 0  # how much of `whole` is shown, if text files made a result too long
    pages: int = sys.maxsize  # the most that count of each PDF; 1 if the model gets only a note

    @property
    def text(self) -> str:
        """All of its text, with that of its text files."""
        message = self.message
        if self.whole or isinstance(message, Reply) or not message.files:
            return self.whole or message.text
        return with_texts(message).text

    @property
    def label(self) -> str:
        """The name under which `recall` reads it."""
        return self.call.id if self.call else "m{}.{}".format(*self.at)

    @property
    def is_copy(self) -> bool:
        """Whether its text may come from another turn, as that of a skip or an update does."""
        is_told = self.is_note and isinstance(self.message, Prompt)
        return is_told or bool(self.call and self.call.quotes)


def messages_of(state: State) -> list[Message]:
    return [entry.message for entry in entries_of(state)]


def entries_of(state: State) -> list[Entry]:
    """A run's messages, as it sees them itself."""
    turn, run = state.opened.turn, state.opened.run
    entries: list[Entry] = []
    for n, message in enumerate(state.opened.question):
        entries.append(Entry((turn, n), message, run, asks=not n or type(message) is Prompt))
    return entries + entries_from(state, 1, len(entries)) if len(state.steps) > 1 else entries


def entries_from(state: State, first: int, n: int) -> list[Entry]:
    """The messages of a run's steps from `first` on. The steps before it gave `n` messages."""
    turn, run = state.opened.turn, state.opened.run
    entries: list[Entry] = []
    for step in state.steps[first:]:
        if type(step) is Replied:
            entries.append(Entry((turn, n), step.reply, run, step.prefix))
            n += 1
            for asked in step.reply.calls:
                entries.append(_result_entry(state, state.calls[asked.id], (turn, n)))
                n += 1
        elif type(step) is Noted and step.text:
            entries.append(Entry((turn, n), Prompt(step.text), run, is_note=True))
            n += 1
    return entries


def _result_entry(state: State, call: CallState, at: Position) -> Entry:
    message, whole, most = call.message(), call.result.whole if call.result else "", 0
    if call.result and message.files and state.has_long_files(call.result):
        most = state.opened.limits.result_chars
        kept = max(most, MAX_RESULT_CHARS)
        whole = cut_text(with_texts(replace(message, text=whole or message.text), kept).text, kept)
    return Entry(at, message, state.opened.run, call=call, whole=whole, most=most)


def with_files_cut(state: State) -> list[Message]:
    """A run's messages for a model that has no `recall`, with long text files cut all the same."""
    return [(_shortened(one, WHOLE, "") if one.most else one).message for one in entries_of(state)]


def as_seen_later(state: State) -> list[Entry]:
    """A run's messages, as later turns see them."""
    return _withdrawn(state) if state.status == "cancelled" else harmless(state)


def on_record(state: State) -> list[Entry]:
    """All of a run that may be recalled or summed up. That it was stopped is part of it."""
    stop = _withdrawn(state)[-1:] if state.status == "cancelled" else []
    return harmless(state) + stop


def harmless(state: State) -> list[Entry]:
    """A run's messages, without any part that made its provider refuse or fail the run."""
    entries, ended = entries_of(state), state.ended
    if state.status != "failed" or not ended or ended.retryable or not entries:
        return entries
    # A reply shows that the provider took all that came before it.
    taken = (n + 1 for n, entry in enumerate(entries) if entry.prefix is not None)
    first = max(taken, default=question_index(entries))
    if ended.failure == "refused" and first and _is_refusal(entries[first - 1].message):
        first = question_index(entries)
    return entries[:first] + [_defused(entry, ended.failure) for entry in entries[first:]]


def _is_refusal(message: Message) -> bool:
    return isinstance(message, Reply) and message.finish == "refused"


def _defused(entry: Entry, failure: str | None) -> Entry:
    message = entry.message
    if failure == "refused":
        if isinstance(message, Reply):
            return replace(entry, message=replace(message, text="", reasoning="", opaque=None))
        return replace(entry, message=replace(message, text=REFUSED, images=(), files=()), whole="")
    if isinstance(message, Reply) or failure != "context":
        return entry
    if len(entry.text) > 10 * STUB_CHARS:
        start = replace(message, text=entry.text[:STUB_CHARS], images=(), files=())
        return replace(entry, message=start, whole=entry.text)
    return replace(entry, message=_without_images(message))


def _withdrawn(state: State) -> list[Entry]:
    """The question and any news of other turns, and then a note in the assistant's place."""
    entries, asked = entries_of(state), len(state.opened.question)
    news = {step.text for step in state.steps if isinstance(step, Noted) and step.why == "update"}
    calls = [call for call in state.every_call() if call.latest or call.started]
    done = json.dumps([account_of(call) for call in calls[-TOLD_CALLS:]], ensure_ascii=False)
    note = Reply(STOPPED.format(f"Its calls until then: {done}" if calls else "Nothing was done."))
    return [
        *entries[:asked],
        *(entry for entry in entries[asked:] if entry.is_note and entry.text in news),
        Entry((state.opened.turn, len(entries)), note, state.id, is_note=True),
    ]


def account_of(call: CallState) -> str:
    """A call and its result in one line. A result that quotes another turn is not copied on."""
    latest = call.latest
    outcome = latest.outcome if latest else "unknown" if call.started else "not yet run"
    result = latest.text if latest and not call.quotes else ""
    return f"{call.name}({call.json:.500}): {outcome}. {result:.500}"


def question_index(entries: Sequence[Entry]) -> int:
    """Where the last exchange begins."""
    return next((n for n in reversed(range(len(entries))) if entries[n].asks), 0)


def shown(entries: Sequence[Entry], cut: Cut, recall: str = "", summary: str = "") -> list[Entry]:
    """What the model reads of the entries. `recall` is the name of the tool that reads the rest."""
    kept = list(_from(entries, cut.start, recall, summary)) if cut.start > START else entries
    changed = max(cut.stubs, cut.capped, cut.blind)
    return [
        _shortened(entry, cut, recall)
        if entry.whole or entry.at < changed or entry.at in cut.blind_at
        else entry
        for entry in kept
    ]


def _from(entries: Sequence[Entry], start: Position, recall: str, summary: str) -> Iterator[Entry]:
    """The entries from `start` on. If that is within an exchange, its question stays as well."""

    def notice(text: str, after: str = "") -> Entry:
        hint = f' To search them, call {recall}(query="...").' if recall else ""
        return Entry(START, Prompt(text.format(hint) + after), "", is_note=True)

    first = next((n for n, entry in enumerate(entries) if entry.at >= start), len(entries))
    is_within = 0 < first < len(entries) and not entries[first].asks
    question = entries[question_index(entries[:first])] if is_within else None
    if summary or question is None or question.at > START:
        yield notice(LEFT_OUT, f"\n[A summary of them: {summary}]" if summary else "")
    if question:
        yield question
        yield replace(notice(ROUNDS_LEFT_OUT), at=question.at)
    yield from entries[first:]


def _shortened(entry: Entry, cut: Cut, recall: str) -> Entry:
    message = entry.message
    if isinstance(message, Reply):
        return entry
    text = entry.text
    chars = len(text)
    if entry.most:
        chars = min(chars, entry.most)
        message = replace(message, text=text, files=_not_text(message.files))
    elif entry.whole:  # The stored text may end in a notice of its own, which gives way to ours.
        chars = own if (own := message.text.rfind("\n[Cut")) >= 0 else len(message.text)
    is_stub = isinstance(message, ToolResult) and entry.at < cut.stubs
    if is_stub or (isinstance(message, ToolResult) and entry.at < cut.capped):
        most = STUB_CHARS if is_stub else cut.chars
        chars = most if chars > most + NOTICE_CHARS else chars
    if chars < len(text):
        hint = f' To read on, call {recall}(call="{entry.label}", offset={chars}).' * bool(recall)
        notice = f"\n[Cut: {len(text) - chars:,} more characters were left out.{hint}]"
        files = message.files if entry.whole and not is_stub else _not_text(message.files)
        message = replace(message, text=text[:chars] + notice, files=files)
    if is_stub or entry.at < cut.blind or entry.at in cut.blind_at:
        message = _without_images(message)
    return entry if message is entry.message else replace(entry, message=message)


def _not_text(files: Iterable[File]) -> tuple[File, ...]:
    return tuple(file for file in files if file.text is None)


def _without_images(message: Prompt | ToolResult) -> Prompt | ToolResult:
    """The message with a note in the place of its images, and of each file that is not text."""
    if not has_images(message):
        return message
    message = with_texts(message)
    lines = [message.text, NO_IMAGE * bool(message.images), *(file.note for file in message.files)]
    return replace(message, text="\n".join(filter(None, lines)), images=(), files=())


def has_images(message: Message) -> bool:
    if isinstance(message, Reply):
        return False
    return bool(message.images) or any(file.text is None for file in message.files)


def size_of(entries: Iterable[Entry]) -> int:
    """About what the entries add to a request, in bytes."""
    return _measured(entries, bytes_in, FRAME_SIZE, CALL_SIZE, sys.maxsize)


def chars_of(entries: Iterable[Entry]) -> int:
    """What the entries count as against `Limits.history_chars`. The notices are free."""
    return _measured([entry for entry in entries if entry.run], len, 0, 0, COUNTED_PAGES)


def _measured(
    entries: Iterable[Entry], length: Callable[[str], int], frame: int, call: int, pages: int
) -> int:
    """Each message adds `frame`, and each call `call`. At most `pages` of a PDF count."""
    total = 0
    for entry in entries:
        message = entry.message
        total += frame + length(message.text)
        if isinstance(message, Reply):
            for asked in message.calls:
                total += call + length(asked.arguments)
        elif message.files or message.images:
            total += IMAGE_SIZE * len(message.images)
            for file in message.files:
                most = min(file.pages, entry.pages, pages)
                total += PAGE_SIZE * most if file.text is None else length(file.text)
    return total
