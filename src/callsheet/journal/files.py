"""The SQL that keeps files. A step holds a file's digest, and its bytes are stored apart.

They are stored once for each owner, so nobody's run rests on another's data. Each run that carries
a file has a row that says so, and the file goes with the last of those rows.
"""

import io
from collections.abc import Container, Sequence
from weakref import WeakValueDictionary

from msgspec.structs import replace

from callsheet.errors import JournalError
from callsheet.files import File
from callsheet.journal.codec import encode_name
from callsheet.journal.connection import Connection, marks
from callsheet.steps import Step, with_files

PART_BYTES = 2**20  # Both databases copy a value several times as they store it.

# The files that this process holds, by digest, so that each reading of a run shares their bytes.
_in_memory: WeakValueDictionary[str, File] = WeakValueDictionary()


def store(db: Connection, carried: Sequence[tuple[int, File]]) -> None:
    """Record that the runs with these numbers carry these files."""
    files: dict[tuple[bytes, str], File] = {}
    for run, file in carried:
        owner = db.query("SELECT caller FROM callsheet_runs WHERE seq = ?", run)[0][0] or b""
        use = "INSERT INTO callsheet_file_uses VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        db.query(use, run, owner, file.digest)
        files[owner, file.digest] = _in_memory[file.digest] = file
    for key in sorted(files):  # Every process takes them in the same order, which avoids deadlocks.
        if db.query("SELECT 1 FROM callsheet_files WHERE owner = ? AND digest = ? LIMIT 1", *key):
            continue
        data = files[key].data
        for start in range(0, len(data), PART_BYTES):
            part = "INSERT INTO callsheet_files VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
            db.query(part, *key, start, data[start : start + PART_BYTES])


def filled(db: Connection, step: Step) -> Step:
    """A stored step with the bytes of its files."""

    def fill(file: File) -> File:
        held = _in_memory.get(file.digest)
        if held and (held.name, held.media_type) == (file.name, file.media_type):
            return held
        file = replace(file, data=held.data if held else _read(db, step.run, file))
        _in_memory[file.digest] = file
        return file

    return with_files(step, fill)


def _read(db: Connection, run: str, file: File) -> bytes:
    data = io.BytesIO(bytes(file.size))  # It has its whole size at once, so it is never copied.
    while (start := data.tell()) < file.size:
        rows = db.query(
            "SELECT body FROM callsheet_file_uses JOIN callsheet_files USING (owner, digest) WHERE"
            " digest = ? AND start = ? AND run = (SELECT seq FROM callsheet_runs WHERE id = ?)",
            *(file.digest, start, encode_name(run)),
        )
        if not (rows and data.write(rows[0][0])):
            raise JournalError(f"Run {run!r} was deleted while it was being read, or lacks a file.")
    return data.getvalue()


def forget(db: Connection, runs: Sequence[int], but_for: Container[str] = ()) -> None:
    """Delete the files that only the runs with these numbers carry, but for some digests."""
    if not runs:
        return
    sql = f"SELECT run, owner, digest FROM callsheet_file_uses WHERE run IN ({marks(runs)})"
    uses = [use for use in db.query(sql, *runs) if use[2] not in but_for]
    db.each("DELETE FROM callsheet_file_uses WHERE run = ? AND owner = ? AND digest = ?", uses)
    db.each(
        "DELETE FROM callsheet_files WHERE owner = ? AND digest = ? AND NOT EXISTS"
        " (SELECT 1 FROM callsheet_file_uses WHERE owner = ? AND digest = ?)",
        [(*key, *key) for key in {(owner, digest) for _, owner, digest in uses}],
    )
