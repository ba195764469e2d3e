"""Makes each request of a drive, within the model's window, and a smaller one if that is refused.

Whatever is left out is recorded as a `trimmed` step. Later turns start from that step's cut, but
only if a reply followed it, so a turn that no cut could save takes nothing from the others.
"""

import logging
import math
import zlib
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from callsheet.errors import ModelError
from callsheet.jsontext import Json, encode
from callsheet.messages import Declarations, Reply, Request, Spent, bytes_in
from callsheet.models import window as windows
from callsheet.models.model import Model
from callsheet.models.window import Count, Overflow
from callsheet.run import history
from callsheet.run.history import Entry
from callsheet.run.history.incremental import Shown, Terms
from callsheet.steps import START, WHOLE, Cut, Summarized, Trimmed, TrimReason
from callsheet.tools.extended import free_name

if TYPE_CHECKING:
    from callsheet.run.drive import Drive

log = logging.getLogger("callsheet.history")
# A content filter may answer with one of these, in words that we don't know as a refusal.
REJECTIONS = (("provider", 400), ("provider", 422))
RECALL_SIZE = 500  # bytes of the declaration of `recall`, which the first cut adds to the request


class Head(Struct, gc=False):
    """All of a request that comes ahead of its messages."""

    instructions: str
    output: Json | None
    digest: str
    size: int

    @classmethod
    def of(cls, instructions: str, tools: Declarations, output: Json | None) -> "Head":
        """The last head with these tools is kept, since most requests that follow have it too."""
        head: Head | None = tools.memo.get("head")
        if head and head.instructions == instructions and head.output is output:
            return head
        # Some vendors are given the answer's schema in the instructions.
        text = encode((instructions, output))
        if "size" not in tools.memo:
            tools.memo["size"] = len(encode(tools.tools))
        digest = f"{tools.digest[:12]}.{zlib.crc32(text):x}"
        head = tools.memo["head"] = cls(
            instructions, output, digest, len(text) + tools.memo["size"]
        )
        return head


class Frame(Struct, gc=False):
    """A request, and what it was made of. Its lists are valid until the next frame is made."""

    request: Request
    # A digest of all that comes ahead of the replies. When it changes, their thinking is void.
    prefix: str
    size: int
    entries: list[Entry]  # the messages, before the cut
    shown: list[Entry]
    fixed: int  # the size of all but the messages


class Framing:
    """Makes a drive's requests. It doesn't keep the drive, which would be a reference cycle."""

    def __init__(self) -> None:
        self._ceiling = math.inf  # a size that this drive's refusals have shown to be the most
        self._refused = 0  # the size of the last request refused by a model that names no window
        self._shown: Shown | None = None
        self._memo: dict[str, Any] = {}  # the `Request.memo` of all the drive's requests

    def frame(self, drive: "Drive") -> Frame:
        state, past = drive.log.state, drive.past
        shown, terms = self._shown, _terms(drive)
        if not (shown and shown.catch_up(state, past, terms)):
            shown = self._shown = Shown(state, past, terms, _model(drive).takes_pdf)
        tools = drive.toolbox.declarations(drive.caller)
        output = drive.setup.shape.schema if drive.setup.shape else None
        head = Head.of(state.instructions, tools, output)
        prefix = f"{head.digest}.{past.left_out}"
        if terms or shown.forgotten:
            prefix += _changes(drive, shown.forgotten)
        messages, choice, stale = shown.messages[:], _choice(drive), shown.stale(prefix)
        memo, size = self._memo, head.size + shown.size
        request = Request(messages, state.instructions, tools, choice, output, stale, memo, size)
        return Frame(request, prefix, size, shown.whole, shown.entries, head.size)

    def room(self, drive: "Drive") -> float:
        """The size that a request may have."""
        window = _model(drive).window
        room = window.room(_last_count(drive)) if window.tokens else None
        return self._ceiling if room is None else min(room, self._ceiling)

    def overflows(self, drive: "Drive", frame: Frame) -> TrimReason | None:
        if frame.size > self.room(drive):
            return "window"
        most = drive.limits.history_chars
        if frame.size > most and self._shown and self._shown.earlier_chars > most:
            return "history_chars"
        return None

    def trim(
        self, drive: "Drive", frame: Frame, why: TrimReason, wasted: tuple[Spent, ...] = ()
    ) -> bool:
        """Leave out enough for the request to fit. False if nothing more can be left out."""
        from callsheet.run.history.fitting import Room, fit

        cut, name = cut_of(drive), recall_name(drive)
        more = bytes_in(_summary_shown(drive, cut))
        more += 0 if has_left_out(drive) else RECALL_SIZE
        room = Room(self.room(drive) - frame.fixed - more, drive.limits.history_chars)
        tighter = fit(frame.entries, cut, room, name)
        left = history.shown(frame.entries, tighter, name, _summary_shown(drive, tighter))
        saves_nothing = frame.fixed + history.size_of(left) >= frame.size
        if tighter == cut or (saves_nothing and why == "window"):
            return False
        _record(drive, frame, tighter, why, wasted)
        return True

    def mend(
        self, drive: "Drive", frame: Frame, error: ModelError, wasted: tuple[Spent, ...]
    ) -> bool:
        """Leave out what the provider may have refused. False if asking again is of no use."""
        if error.kind == "context":
            # With a fallback, the words may be another model's, so its numbers say nothing of ours.
            is_ours = not _model(drive).fallback
            has_images = any(map(_has_images, frame.shown))
            overflow = windows.stated_in(error) if is_ours else Overflow()
            self._refused = frame.size if is_ours and not (overflow.window or has_images) else 0
            return self.shrink(drive, frame, overflow, wasted)
        cut, question = cut_of(drive), history.question_index(frame.shown)
        begun, earlier = frame.shown[question].at, frame.shown[:question]
        if any(map(_has_images, frame.shown)) and windows.may_be_about_images(error):
            _record(drive, frame, _with_fewer_images(frame, cut), "images", wasted)
            return True
        is_about_content = error.kind == "refused" or (error.kind, error.status) in REJECTIONS
        if is_about_content and _may_hold_the_cause(drive, earlier, error):
            _record(drive, frame, replace(cut, start=max(cut.start, begun)), "refused", wasted)
            return True
        return False

    def shrink(
        self, drive: "Drive", frame: Frame, overflow: Overflow, wasted: tuple[Spent, ...]
    ) -> bool:
        """Learn from a request that was too large, and leave out more."""
        window = _model(drive).window
        window.learn(overflow.window)
        if overflow.sent and window.tokens:
            share = window.budget() / overflow.sent
        else:
            share = 1 if self.room(drive) < frame.size else 2 / 3
        self._ceiling = min(self._ceiling, frame.size * min(share, 0.9))
        return self.trim(drive, frame, "window", wasted)

    def check(self, drive: "Drive", frame: Frame, reply: Reply) -> Overflow | None:
        """Learn from a reply's usage. It may show that the request was too large after all."""
        is_telling = frame.size > windows.SAMPLE or self._refused or reply.finish == "cut"
        if not is_telling or reply.model != (model := _model(drive)).name:
            return None
        last = drive.state.last_reply or drive.past.last_reply
        # The count may fall with nothing cut. A chat template may drop the reasoning of earlier
        # turns, and some vendors get no tools for a forced choice or for a typed answer.
        has_all_tools = frame.request.tool_choice == "auto" and frame.request.output is None
        is_extended = (
            has_all_tools and last and last.prefix == frame.prefix and not last.reply.reasoning
        )
        before = _last_count(drive) if is_extended else Count()
        overflow = windows.cut_prompt(frame.request, frame.size, reply, before)
        if overflow := overflow or windows.cut_reply(reply, model.window.max_tokens):
            return overflow
        model.window.note(Count(frame.size, reply.usage.input_tokens), self._refused)
        self._refused = 0
        return None


def cut_of(drive: "Drive") -> Cut:
    return drive.log.state.cut or drive.past.cut


def summary_of(drive: "Drive") -> Summarized | None:
    return drive.state.summary or drive.past.summary


def has_left_out(drive: "Drive") -> bool:
    """Whether the conversation has any text that the model is not shown."""
    state, past = drive.log.state, drive.past
    cut = state.cut or past.cut
    if cut is not WHOLE and max(cut.start, cut.stubs, cut.capped) > START:
        return True
    return state.has_cut_result or (bool(past.shown) and past.has_cut_text)


def _terms(drive: "Drive") -> Terms | None:
    """None if the model is shown every message as it is."""
    cut = cut_of(drive)
    if cut is WHOLE and not has_left_out(drive):
        return None
    return Terms(cut, recall_name(drive), _summary_shown(drive, cut))


def _changes(drive: "Drive", forgotten: int) -> str:
    """A digest of how what the model is shown differs from what was once said."""
    cut = cut_of(drive)
    if cut == WHOLE and not forgotten:
        return ""
    return f".{zlib.crc32(encode((cut, forgotten, _summary_shown(drive, cut)))):x}"


def recall_name(drive: "Drive") -> str:
    return free_name(drive.setup.toolbox, "recall")


def _summary_shown(drive: "Drive", cut: Cut) -> str:
    summary = summary_of(drive)
    return summary.text if summary and not is_crowded(drive, cut) else ""


def is_crowded(drive: "Drive", cut: Cut) -> bool:
    """Whether this turn's own results had to be cut, which leaves no room for a summary."""
    return cut.capped > (drive.state.opened.turn, 0)


def _model(drive: "Drive") -> Model:
    assert drive.setup.model, "Only a direct run has no model, and it never asks."
    return drive.setup.model


def _last_count(drive: "Drive") -> Count:
    last = drive.state.last_reply or drive.past.last_reply
    if last is None or not last.size or last.reply.model != _model(drive).name:
        return Count()
    return Count(last.size, last.reply.usage.input_tokens)


def _choice(drive: "Drive") -> str:
    state = drive.log.state
    choice = "none" if state.stopped_by else state.choice
    if choice in ("auto", "none", "required"):
        return choice
    wire_name = drive.toolbox.wire_name(choice, drive.caller) or ""
    is_declared = wire_name in drive.toolbox.declarations(drive.caller).by_name
    return wire_name if is_declared else "required"


def _has_images(entry: Entry) -> bool:
    return history.has_images(entry.message)


def _with_fewer_images(frame: Frame, cut: Cut) -> Cut:
    """The next cut to try when a provider may have refused an image or a file.

    The newest ones, which it has never taken, are the likeliest cause, so they go first and alone.
    If that doesn't help, an old link may have expired. The newest then return, and those of the
    earlier turns go, or else this turn's older ones. In the end all go.
    """
    turn, n = frame.entries[-1].at
    replies = (one.at for one in frame.entries if isinstance(one.message, Reply))
    last_reply = max(replies, default=(-1, 0))
    with_images = [one.at for one in frame.shown if _has_images(one)]
    old = [at for at in with_images if at < last_reply]
    if not old:
        return replace(cut, blind=(turn, n + 1), blind_at=())
    if newest := with_images[len(old) :]:
        return replace(cut, blind_at=(*cut.blind_at, *newest))
    begun = frame.shown[history.question_index(frame.shown)].at
    blind = begun if old[0] < begun else last_reply
    still_hidden = tuple(at for at in cut.blind_at if blind <= at < last_reply)
    return replace(cut, blind=blind, blind_at=still_hidden)


def _may_hold_the_cause(drive: "Drive", earlier: list[Entry], error: ModelError) -> bool:
    """Whether the provider may be objecting to the earlier turns, and not to this one.

    It may if it refused the last turn too, or if a client's history has a question with no answer.
    """
    if drive.state.replies or not any(entry.run for entry in earlier):
        return False
    ended = drive.past.shown[-1].seen.ended if drive.past.shown else None
    supplied = [entry.asks for entry in earlier if entry.run == drive.state.id]
    has_no_answer = any(map(all, zip(supplied, [*supplied[1:], True], strict=False)))
    return has_no_answer or bool(ended and ended.failure == error.kind and not ended.retryable)


def _record(
    drive: "Drive", frame: Frame, cut: Cut, why: TrimReason, wasted: tuple[Spent, ...]
) -> None:
    shown = {entry.at: entry for entry in history.shown(frame.entries, cut) if entry.run}
    before = [entry for entry in frame.shown if entry.run]
    changed = [one for one in before if one.at in shown and _lost_some(one, shown[one.at])]
    step = Trimmed(
        cut,
        why,
        turns=sum(entry.asks and entry.at not in shown for entry in before),
        shortened=len(changed),
        chars=max(history.chars_of(before) - history.chars_of(shown.values()), 0),
        window=_model(drive).window.tokens,
        wasted=wasted,
    )
    drive.log.add(step)
    counts = {"turns": step.turns, "shortened": step.shortened, "chars": step.chars}
    log.info(
        "Run %r left out %d turns and shortened %d messages, %d characters in all (%s).",
        *(step.run, *counts.values(), why),
        extra={"fields": {"run": step.run, "why": why, "window": step.window, **counts}},
    )


def _lost_some(before: Entry, now: Entry) -> bool:
    return history.chars_of([now]) < history.chars_of([before]) - history.NOTICE_CHARS // 2
