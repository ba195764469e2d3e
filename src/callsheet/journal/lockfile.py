"""Locks between processes, as single bytes of one empty file. They die with their process.

The system ties these locks to the process: a forked child inherits none, but threads don't exclude
each other, and closing any descriptor of the file drops them all. So a process has one `LockFile`
for each file, which remembers what is held.
"""

import os
import sys
import threading
import time
import weakref
from contextlib import suppress
from os.path import samestat
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    def _set(descriptor: int, byte: int, locked: bool) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)
else:
    import fcntl

    def _set(descriptor: int, byte: int, locked: bool) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, byte)


class LockFile:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.held: dict[int, object] = {}

    @classmethod
    def at(cls, path: str) -> "LockFile":
        with _opening:
            file = _find(path)
            close_unused()
            if not file:
                file = cls(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
                _files[file.descriptor] = weakref.ref(file)
            return file

    def take(self, byte: int) -> bool:
        claim = object()
        if self.held.setdefault(byte, claim) is not claim:
            return False
        try:
            _set(self.descriptor, byte, True)
        except OSError as error:
            del self.held[byte]
            if isinstance(error, BlockingIOError | PermissionError):
                return False
            raise
        return True

    def wait_for(self, byte: int, seconds: float) -> None:
        """Take the byte, or raise after `seconds`. This polls, as a blocking lock has no time
        limit.
        """
        deadline = time.monotonic() + seconds
        while not self.take(byte):
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process has kept it locked for {seconds:g} seconds")
            time.sleep(0.001)

    def release(self, byte: int) -> None:
        _set(self.descriptor, byte, False)
        del self.held[byte]


_files: dict[int, weakref.ref[LockFile]] = {}  # by descriptor
_opening = threading.RLock()


def _find(path: str) -> LockFile | None:
    with suppress(FileNotFoundError):
        status = Path(path).stat()
        return next((f() for at, f in _files.items() if samestat(status, os.fstat(at))), None)
    return None


def close_unused() -> None:
    """Close the lock files that nothing refers to any more.

    A finalizer must not do this, since it could drop the locks of the same file opened anew.
    """
    with _opening:
        for descriptor in [descriptor for descriptor, file in _files.items() if not file()]:
            del _files[descriptor]
            os.close(descriptor)


def _start_child() -> None:
    global _opening
    _opening = threading.RLock()
    for reference in _files.values():
        if file := reference():
            file.held.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_start_child)
