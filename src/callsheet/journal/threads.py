"""The SQL that lists a caller's threads. Its cost grows with their turns, and no others."""

from callsheet.journal.codec import decode, decode_thread, encode_owner, encode_thread
from callsheet.journal.connection import Connection, Row
from callsheet.journal.records import Thread
from callsheet.journal.tally import Tally
from callsheet.owner import Owner


def rows(db: Connection, owner: Owner, user: str | None, below: int, limit: int) -> list[Row]:
    """Each thread's last run, with its first one's tally and the status of any that is not over."""
    mark = encode_thread("", user) or b""  # All of this end user's names begin so.
    turns = (
        f"FROM callsheet_runs AS turn {db.by_index.format('callsheet_by_caller_thread')}"
        " WHERE turn.caller = last.caller AND turn.thread = last.thread"
    )
    return db.query(
        "SELECT seq, thread, status, updated,"
        f" (SELECT turn.tally {turns} ORDER BY turn.seq LIMIT 1),"
        f" (SELECT MIN(turn.status) {turns} AND turn.status || '' IN ('running', 'waiting'))"
        f" FROM callsheet_runs AS last {db.by_index.format('callsheet_by_caller_threaded')}"
        " WHERE caller = ? AND thread IS NOT NULL AND thread > ? AND thread < ? AND seq < ?"
        f" AND seq = (SELECT MAX(turn.seq) {turns}) ORDER BY seq DESC LIMIT ?",
        encode_owner(owner),
        *(mark, mark + b"\xff"),
        below,
        limit,
    )


def line(row: Row) -> Thread:
    seq, name, status, updated, first, not_over = row
    question = decode(first, Tally).question
    return Thread(decode_thread(name), question, not_over or status, updated, str(seq))
