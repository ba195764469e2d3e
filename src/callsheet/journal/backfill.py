"""Migration 3's second half: fills the ledger and the new columns for the runs a journal holds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from msgspec.structs import replace

from callsheet.journal.codec import decode, decode_name, decode_owner, decode_step
from callsheet.journal.connection import Connection, Row, marks, pages
from callsheet.journal.memory_book import book_of
from callsheet.journal.tally import Tally
from callsheet.journal.writes import SqlBook, named
from callsheet.jsontext import encode
from callsheet.steps import Step

PAGE = 500
MCP_THREAD = b"mcp:"  # In 0.2, each distinct call over MCP had a thread whose name began so.


def fill_ledger(db: Connection) -> None:
    conversations: dict[int, int] = {}  # by run
    members: dict[int, list[int]] = defaultdict(list)
    with_writes: set[int] = set()
    last_turns: dict[tuple[bytes | None, bytes], int] = {}  # by caller and thread
    for page in _run_rows(db):
        orphans = []
        for seq, parent, caller, thread in page:
            if thread and thread.startswith(MCP_THREAD) and _is_direct(db, seq):
                conversation = named(decode_owner(caller), decode_name(thread))
            else:
                # In 0.2, forgetting cut a thread in two. Join the turns around the gap again.
                if parent and parent not in conversations:
                    parent = last_turns.get((caller, thread))
                    orphans.append((parent, seq))
                if thread is not None:
                    last_turns[caller, thread] = seq
                conversation = conversations.get(parent) or seq
            conversations[seq] = conversation
            members[conversation].append(seq)
        db.each("UPDATE callsheet_runs SET parent = ? WHERE seq = ?", orphans)
        db.each(
            "UPDATE callsheet_runs SET conversation = ? WHERE seq = ?",
            [(conversations[seq], seq) for seq, *_ in page if conversations[seq] != seq],
        )
        with_writes.update(conversations[seq] for seq in _writers(db, page[0][0], page[-1][0]))
    for conversation in with_writes:
        _fill(db, conversation, members[conversation])


def mark_waiting(db: Connection) -> None:
    rows = db.query("SELECT seq, tally FROM callsheet_runs WHERE status = 'waiting'")
    for_person = [(seq,) for seq, tally in rows if not decode(tally, Tally).for_client]
    db.each("UPDATE callsheet_runs SET for_person = 1 WHERE seq = ?", for_person)


def _run_rows(db: Connection) -> Iterator[list[Row]]:
    after = -1
    sql = (
        "SELECT seq, parent, caller, thread FROM callsheet_runs WHERE seq > ? ORDER BY seq LIMIT ?"
    )
    while page := db.query(sql, after, PAGE):
        yield page
        after = page[-1][0]


def _is_direct(db: Connection, run: int) -> bool:
    [(body,)] = db.query("SELECT body FROM callsheet_steps WHERE run = ? AND n = 0", run)
    return bool(getattr(decode_step(body), "direct", False))


def _writers(db: Connection, first: int, last: int) -> set[int]:
    """The runs in this range that held or started a call. A step's JSON begins with its kind."""
    rows = db.query(
        "SELECT run FROM callsheet_steps WHERE run BETWEEN ? AND ?"
        " AND substr(body, 1, 13) IN (?, ?, ?, ?)",
        first,
        last,
        *(b'{"kind":"held', b'{"kind":"star', b'{"kind": "hel', b'{"kind": "sta'),
    )
    return {run for (run,) in rows}


def _fill(db: Connection, conversation: int, runs: Sequence[int]) -> None:
    steps: list[list[Step]] = []
    tallies: dict[int, bytes] = {}
    for page in pages(runs, PAGE):
        rows = db.query(
            "SELECT run, body, tally FROM callsheet_steps JOIN callsheet_runs ON seq = run"
            f" WHERE run IN ({marks(page)}) ORDER BY run, n",
            *page,
        )
        tallies |= {run: tally for run, _, tally in rows}
        steps += [[decode_step(row[1]) for row in own] for _, own in groupby(rows, itemgetter(0))]
    book, numbers = book_of(steps), list(tallies)
    SqlBook(db, conversation).store(
        [
            replace(entry, run=numbers[entry.run])
            for own in book.entries.values()
            for entries in own.values()
            for entry in entries
        ]
    )
    db.each(
        "UPDATE callsheet_runs SET asked = ?, tally = ? WHERE seq = ?",
        [
            (place.asked, encode(replace(decode(tallies[seq], Tally), in_ledger=True)), seq)
            for place, seq in zip(book.places, numbers, strict=True)
        ],
    )
