"""Which values of a call the guard doubts, and how it says so to a person."""

import json
from collections.abc import Iterator

from callsheet.calls import Doubt
from callsheet.journal.provenance import users_words
from callsheet.jsonvalues import data_in, values_in
from callsheet.run.drive import Drive
from callsheet.run.guard.origins import traced
from callsheet.spelling import Words, links_in, plain
from callsheet.tools.labels import targets_in
from callsheet.tools.tool import Tool

NAMED = 3  # the most values that a `why` names
SHOWN_CHARS = 200  # of each of those


def reached_by(tool: Tool, arguments: str) -> tuple[dict[str, Doubt], bool]:
    """What a call reaches, and whether any of its tool's `targets` has a value.

    A call reaches the values of its targets, and the links in any argument. They are keyed by their
    plain spelling.
    """
    data = data_in(arguments)
    found = [Doubt(value, argument) for argument, value in targets_in(tool, data)]
    has_target = bool(found)
    for argument, given in data.items():
        texts = values_in([argument, given])
        found += (Doubt(link, argument) for text in texts for link in links_in(text))
    reached: dict[str, Doubt] = {}
    for doubt in found:
        reached.setdefault(plain(doubt.value), doubt)
    return reached, has_target


async def unvouched(drive: Drive, doubts: list[Doubt]) -> list[Doubt]:
    """Those of the values that nobody vouched for, each with where it came from."""
    if not doubts:
        return []
    top = drive.top
    drive.words = words = drive.words or Words(_at_hand(drive))
    if doubts := [one for one in doubts if one.value not in words]:
        await drive.log.commit()
        vouched = await top.log.journal.vouched(top.state.id, [one.value for one in doubts])
        doubts = [one for one in doubts if one.value not in vouched]
    return await traced(top, doubts) if doubts else []


def _at_hand(drive: Drive) -> Iterator[str]:
    """The texts that vouch without a look at the journal: the question and the instructions.

    The instructions of the runs above this one count too. Those of an agent that a tool runs don't,
    since the tool may have put its arguments in them.
    """
    opened = drive.state.opened
    if opened.within is None or opened.within.kind != "inline":
        yield drive.state.instructions
    yield from _at_hand(drive.log.above) if drive.log.above else users_words(opened)


def why(doubts: list[Doubt]) -> str:
    sentences = [_sentence(doubt) for doubt in doubts[:NAMED]]
    more = [f"The same goes for {len(doubts) - NAMED} more."] if len(doubts) > NAMED else []
    return " ".join([*sentences, *more])


def _sentence(doubt: Doubt) -> str:
    if doubt.tool:
        origin = f"It first appeared in the result of {doubt.tool}."
    elif doubt.passage:
        origin = "It first appeared in a message, within other text or a file."
    else:
        origin = "Nothing that the conversation still holds has it in this spelling."
    return f"{_quoted(doubt.value)} in {doubt.argument:.80} is not vouched for. {origin}"


def _quoted(value: str) -> str:
    """The value in quotes. A look-alike or invisible letter is shown as its code."""
    shown = value if len(value) <= SHOWN_CHARS else value[:SHOWN_CHARS] + "..."
    is_mixed = any(sign.isascii() and sign.isalpha() for sign in shown)
    return json.dumps(shown, ensure_ascii=is_mixed or not shown.isprintable())
