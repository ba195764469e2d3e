"""Server-sent events: bytes in, split anywhere, and the data of each whole event out."""

from codecs import BOM_UTF8

from callsheet.errors import ModelError

EVENT_BYTES = 32 * 2**20
_CR, _LF = b"\r\n"


class EventSplitter:
    """Event names and ids are dropped, since every protocol repeats what matters in the data."""

    __slots__ = ("_after_cr", "_data", "_partial")

    def __init__(self) -> None:
        self._partial = bytearray()  # a line whose end has not come
        self._data: bytes | bytearray | None = None  # of the event under way
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr and chunk:
            self._after_cr = False
            chunk = chunk.removeprefix(b"\n")
        if not chunk:
            return []
        if not self._partial and self._data is None and (events := _plain_events(chunk)):
            return events
        lines = chunk.splitlines()  # On bytes this knows only CR and LF, as the standard does.
        self._after_cr = chunk[-1] == _CR
        rest = b"" if chunk[-1] == _LF or self._after_cr else lines.pop()
        partial, data = self._partial, self._data
        if partial and lines:
            lines[0] = bytes(partial) + lines[0]
            partial.clear()
        events = []
        for line in lines:
            if not line:
                if data:
                    events.append(data if type(data) is bytes else bytes(data))
                data = None
            elif data is None and line[:6] == b"data: ":
                data = line[6:]
            else:
                data = _with_line(data, line)
        partial += rest
        self._data = data
        if (rest or data) and len(partial) + len(data or b"") > EVENT_BYTES:
            raise ModelError(f"An event in the model's stream is over {EVENT_BYTES >> 20} MB.")
        return events

    def finish(self) -> list[bytes]:
        """The last event, if the server left out the blank line after it."""
        return self.feed(b"\n\n")


def _plain_events(chunk: bytes) -> list[bytes]:
    """The events of a chunk that holds only whole ones of a single line, as most do. Else none."""
    if chunk[:6] != b"data: " or chunk[-2:] != b"\n\n" or _CR in chunk:
        return []
    events = chunk[6:-2].split(b"\n\ndata: ")
    return events if chunk.count(_LF) == 2 * len(events) and all(events) else []


def _with_line(data: bytes | bytearray | None, line: bytes) -> bytes | bytearray | None:
    name, _, value = line.removeprefix(BOM_UTF8).partition(b":")
    if name == b"error":  # Not in the standard: llama.cpp has reported failures so.
        return b'{"error":%b}' % value
    if name != b"data":
        return data
    value = value.removeprefix(b" ")
    if data is None:
        return value
    grown = data if isinstance(data, bytearray) else bytearray(data)  # Keeps many lines linear.
    grown += b"\n" + value
    return grown
