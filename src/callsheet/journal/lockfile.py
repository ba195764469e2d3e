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
    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self.held: dict[int, object] = {}

    @classmethod
    def at(cls, path: str) -> "LockFile":
        with _opening:
            with suppress(FileNotFoundError, KeyError):
                return _files[_identity(path)]
            file = cls(path)
            _files[_identity(file.descriptor)] = file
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
        """Polls, since the system's own waiting has no time limit."""
        deadline = time.monotonic() + seconds
        while not self.take(byte):
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process has kept it locked for {seconds:g} seconds")
            time.sleep(0.001)

    def release(self, byte: int) -> None:
        _set(self.descriptor, byte, False)
        del self.held[byte]


_files: weakref.WeakValueDictionary[tuple[int, int], LockFile] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def _identity(file: str | int) -> tuple[int, int]:
    status = os.stat(file)  # noqa: PTH116 (it may be a descriptor)
    return status.st_dev, status.st_ino


def _start_child() -> None:
    for file in _files.values():
        file.held.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_start_child)
