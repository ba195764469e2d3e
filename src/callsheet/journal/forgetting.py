"""The SQL that forgets runs.

A forgotten run loses its steps and its names at once. Its row stays as a bare link between the
turns around it, and so do its entries in the ledger, which hold no text. Both go with the last
run of their conversation. The id that an `Idempotency-Key` gave it stays spent for a day, since the
request's sender may not have had the answer, and may send it again.
"""

from collections.abc import Mapping, Sequence

from callsheet.ids import is_keyed
from callsheet.journal import copies, files
from callsheet.journal.codec import decode, decode_name, encode_name
from callsheet.journal.connection import Connection, marks
from callsheet.journal.tally import Tally
from callsheet.journal.writes import CONVERSATION

SPENT_SECONDS = 86_400  # The console's outbox.js stops sending a question again before this.


def forget(
    db: Connection, runs: Mapping[int, bytes], *, spare_waiting: bool, spare_unknown: bool
) -> int:
    """Forget the runs with these numbers and ids, but none that is running by now.

    A number alone is not enough: SQLite gives that of its last row anew once the row is deleted.
    A run that waits can be spared too, and so can one with an unknown call that nobody checked.
    A child that kept its own log in this journal goes with its parent, and is not counted.
    """
    from callsheet.journal import values

    settled = " AND status <> 'waiting'" * spare_waiting + " AND unknown = 0" * spare_unknown
    select = (
        f"SELECT seq, {CONVERSATION}, tally FROM callsheet_runs"
        f" WHERE status NOT IN ('running', 'forgotten'){settled} AND"
    )
    with db.transaction(alone=True):
        sql = f"SELECT seq, id FROM callsheet_runs WHERE seq IN ({marks(list(runs))})"
        same = [seq for seq, id in db.query(sql, *runs) if runs[seq] == id]
        chosen = db.query(f"{select} seq IN ({marks(same)})", *same) if same else []
        ids = [id for *_, tally in chosen for id in decode(tally, Tally).inline]
        children = [row for id in ids for row in db.query(f"{select} id = ?", encode_name(id))]
        rows = sorted({(seq, conversation) for seq, conversation, _ in chosen + children})
        copies.remove(db, dict(rows))
        for conversation in {row[1] for row in rows}:
            values.forget(db, conversation, [row[0] for row in rows])
        files.forget(db, [seq for seq, _ in rows])
        _spend_ids(db, [decode_name(runs[seq]) for seq, *_ in chosen])
        keys = [(key, seq) for seq, _, t in chosen + children for key in decode(t, Tally).keys]
        db.each("DELETE FROM callsheet_keys WHERE key = ? AND run = ?", keys)
        for table in ("steps", "requests", "deliveries", "untold"):
            db.each(f"DELETE FROM callsheet_{table} WHERE run = ?", [(seq,) for seq, _ in rows])
        db.each(  # The new id is not UTF-8, so no run can have it.
            "UPDATE callsheet_runs SET id = ?, status = 'forgotten', caller = NULL, thread = NULL,"
            " tenant = NULL, tally = NULL, declarations = '', steps = 0, unknown = 0,"
            " for_person = 0, expires = NULL WHERE seq = ?",
            [(b"\xff%d" % seq, seq) for seq, _ in rows],
        )
        over = [(one,) for one in {row[1] for row in rows} if not _has_a_run(db, one)]
        db.each("DELETE FROM callsheet_writes WHERE conversation = ?", over)
        db.each("DELETE FROM callsheet_values WHERE conversation = ?", over)
        db.each("DELETE FROM callsheet_runs WHERE conversation = ?", over)
        db.each("DELETE FROM callsheet_runs WHERE seq = ?", over)
        db.query(
            "DELETE FROM callsheet_declarations WHERE NOT EXISTS"
            " (SELECT 1 FROM callsheet_runs WHERE declarations = digest)"
        )
    return len(chosen)


def is_spent(db: Connection, id: str) -> bool:
    return any(
        until > db.now()
        for (until,) in db.query("SELECT until FROM callsheet_spent WHERE id = ?", id)
    )


def _spend_ids(db: Connection, ids: Sequence[str]) -> None:
    """Keep those of `ids` that a key gave, and drop the ids that have been kept long enough."""
    if not ids:
        return
    now = db.now()
    db.query("DELETE FROM callsheet_spent WHERE until <= ?", now)
    db.each(
        "INSERT INTO callsheet_spent VALUES (?, ?) ON CONFLICT DO NOTHING",
        [(id, now + SPENT_SECONDS) for id in ids if is_keyed(id)],
    )


def _has_a_run(db: Connection, conversation: int) -> bool:
    """Whether the conversation has a run that is not forgotten.

    The newest turns are tried first, since old ones are the first to be forgotten.
    """
    kept = "SELECT 1 FROM callsheet_runs WHERE status || '' <> 'forgotten' AND"
    return bool(
        db.query(f"{kept} seq = ?", conversation)
        or db.query(f"{kept} conversation = ? ORDER BY turn DESC LIMIT 1", conversation)
    )
