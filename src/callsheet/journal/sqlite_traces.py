"""Removes the last traces of deleted rows from a SQLite file and its log.

`secure_delete` overwrites a row where it stands. But when SQLite moves rows between pages, their
old bytes stay in the gap between a page's list of cells and the cells themselves. SQLite's own cure
is `VACUUM`, which holds up every writer while it copies the whole file. Nothing ever reads a gap,
so this module zeroes them in place. The layout is that of https://sqlite.org/fileformat2.html.
"""

import asyncio
import os
import struct
import threading
from functools import partial
from io import FileIO
from pathlib import Path

from callsheet.errors import JournalError
from callsheet.journal.sqlite import BUSY, SqliteConnection, SqliteStore

HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by a b-tree page's first byte, which is its kind
# Any other page begins with a page's number. From this number on, that could look like a kind.
MOST_PAGES = 2**25
READ_BYTES = 2**20
PART_BYTES = 128 * 2**20  # Other writers get their turn after each part of this size.
PAUSE_SECONDS = 0.01  # Another process asks for the lock every millisecond.

_cells_and_start = struct.Struct(">3xHH").unpack_from
_files: dict[tuple[int, int], FileIO] = {}  # by device and inode
_opening = threading.Lock()


async def scrub(store: SqliteStore) -> None:
    path, start = store.path.resolve(), 0
    while await store.writer.do(partial(_scrub_part, path=path, start=start)):
        start += PART_BYTES
        await asyncio.sleep(PAUSE_SECONDS)


def _scrub_part(db: SqliteConnection, path: Path, start: int) -> bool:
    """Scrub the part that begins at this offset, and say whether the file has more."""
    with db.gate:
        [(pages, page_bytes, has_pointer_maps)] = db.query(
            "SELECT * FROM pragma_page_count, pragma_page_size, pragma_auto_vacuum"
        )
        size: int = pages * page_bytes
        if pages >= MOST_PAGES or has_pointer_maps:  # A page's first byte doesn't tell its kind.
            db.query("VACUUM")
            _empty_log(db, path)
            return False
        _empty_log(db, path)
        # No page of the file can change while the log is empty and we hold the write lock.
        with db.raw:
            db.query("BEGIN IMMEDIATE")
            if Path(f"{path}-wal").stat().st_size:
                raise _in_use(path)
            _zero_gaps(path, page_bytes, start, min(start + PART_BYTES, size))
        # A cached page would bring its gap back. Other connections drop theirs at a new log.
        db.query("PRAGMA shrink_memory")
        _empty_log(db, path)
    return start + PART_BYTES < size


def _empty_log(db: SqliteConnection, path: Path) -> None:
    db.query("PRAGMA busy_timeout = 1000")  # Every writer waits while this does.
    try:
        if db.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise _in_use(path)
    finally:
        db.query(f"PRAGMA busy_timeout = {BUSY * 1000:.0f}")


def _in_use(path: Path) -> JournalError:
    return JournalError(
        f"The runs are deleted, but a program that is using {path} keeps their text in the file."
        " Close it, and forget them again."
    )


def _zero_gaps(path: Path, page_bytes: int, start: int, end: int) -> None:
    file, has_written = _opened(path), False
    for offset in range(start, end, READ_BYTES):
        file.seek(offset)
        pages = file.read(READ_BYTES)
        for page in range(0, len(pages), page_bytes):
            # The first page begins with the file's header, and so is passed over. It has no rows.
            if header := HEADER_BYTES.get(pages[page]):
                cells, first_cell = _cells_and_start(pages, page)
                low, high = page + header + 2 * cells, page + (first_cell or 65536)
                if low < high <= page + page_bytes and not pages.startswith(bytes(high - low), low):
                    file.seek(offset + low)
                    file.write(bytes(high - low))
                    has_written = True
    if has_written:
        os.fsync(file.fileno())


def _opened(path: Path) -> FileIO:
    """The file, which stays open until it is deleted: closing it would drop SQLite's locks."""
    with _opening:
        for key in [key for key, file in _files.items() if not os.fstat(file.fileno()).st_nlink]:
            _files.pop(key).close()
        status = path.stat()
        if (key := (status.st_dev, status.st_ino)) not in _files:
            _files[key] = FileIO(path, "r+")
        return _files[key]
