"""Removes the last traces of deleted rows from a SQLite file and its log.

`secure_delete` overwrites a row where it stands. But when SQLite moves rows between pages, their
old bytes stay in the gap between a page's list of cells and the cells themselves. SQLite's own cure
is `VACUUM`, which holds up every writer while it copies the whole file. Nothing ever reads a gap,
so this module zeroes them in place. The layout is that of https://sqlite.org/fileformat2.html.

A wrong write here would corrupt the journal, so three rules hold. Only the very file that the
connection has locked is written. Its layout is read from its own header, under that lock. And only
gaps change, so a reader or a crash may see any part of the work.
"""

import asyncio
import os
import struct
from functools import partial
from io import FileIO
from os.path import samestat
from pathlib import Path

from callsheet.errors import JournalError
from callsheet.journal.sqlite import BUSY, SqliteConnection, SqliteStore, opening

HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by a b-tree page's first byte, which is its kind
# Any other page begins with a page's number. From this number on, that could look like a kind.
MOST_PAGES = 2**25
READ_BYTES = 2**20
PART_BYTES = 128 * 2**20  # Other writers get their turn after each part of this size.
PAUSE_SECONDS = 0.01  # Another process asks for the lock every millisecond.

_cells_and_start = struct.Struct(">3xHH").unpack_from
_size_reserve_and_root = struct.Struct(">16xH2xB31xI").unpack  # of the file's first 56 bytes
_files: list[FileIO] = []


async def scrub(store: SqliteStore) -> None:
    start = 0
    while await store.writer.do(partial(_scrub_part, start=start)):
        start += PART_BYTES
        await asyncio.sleep(PAUSE_SECONDS)


def _scrub_part(db: SqliteConnection, start: int) -> bool:
    """Scrub the part that begins at this offset, and say whether the file has more."""
    assert db.file, "A journal in memory has no file to scrub."
    path, status = db.file
    file = _opened(path, status)
    with db.gate:
        _empty_log(db, path)
        # No page of the file can change while the log is empty and we hold the write lock.
        with db.raw:
            db.query("BEGIN IMMEDIATE")
            if Path(f"{path}-wal").stat().st_size:
                raise _in_use(path)
            size = os.fstat(file.fileno()).st_size
            if page_bytes := _size_of_plain_pages(file, size):
                _zero_gaps(file, page_bytes, start, min(start + PART_BYTES, size))
        # A cached page would bring its gap back. Other connections drop theirs at a new log.
        db.query("PRAGMA shrink_memory" if page_bytes else "VACUUM")
        _empty_log(db, path)
    return bool(page_bytes) and start + PART_BYTES < size


def _size_of_plain_pages(file: FileIO, size: int) -> int | None:
    """The size of a page, or None if the file's pages can't be changed in place.

    With `auto_vacuum` or very many pages, a page's first byte doesn't tell its kind. And bytes that
    are reserved at a page's end may be a checksum of it.
    """
    file.seek(0)
    stated, reserved, has_auto_vacuum = _size_reserve_and_root(file.read(56))
    page_bytes: int = 65536 if stated == 1 else stated
    return None if reserved or has_auto_vacuum or size >= MOST_PAGES * page_bytes else page_bytes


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


def _zero_gaps(file: FileIO, page_bytes: int, start: int, end: int) -> None:
    has_written = False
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


def _opened(path: Path, status: os.stat_result) -> FileIO:
    """The file with that status. It stays open, since closing it would drop SQLite's locks."""
    with opening:
        for unused in list(filter(_is_unused, _files)):
            _files.remove(unused)
            unused.close()
        if _is_at(status, path):
            if not _kept(status):
                _files.append(FileIO(path, "r+"))
            if file := _kept(status):
                return file
    raise JournalError(
        f"The runs are deleted, but {path} was moved or replaced while it was open, so their text"
        " may be left in it. Restart the program, and forget them again."
    )


def _kept(status: os.stat_result) -> FileIO | None:
    return next((file for file in _files if samestat(os.fstat(file.fileno()), status)), None)


def _is_at(status: os.stat_result, path: Path) -> bool:
    return path.exists() and samestat(status, path.stat())


def _is_unused(file: FileIO) -> bool:
    """Whether the file is deleted or has no connection, the last of which removes its log."""
    path, status = Path(file.name), os.fstat(file.fileno())
    return not status.st_nlink or (_is_at(status, path) and not Path(f"{path}-wal").exists())
