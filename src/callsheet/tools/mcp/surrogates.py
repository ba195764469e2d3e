"""Replaces half an emoji in a server's messages with U+FFFD, before the SDK parses them.

JavaScript's `slice()` can cut a surrogate pair, and `JSON.stringify` then writes a lone `\\ud83d`.
The SDK refuses the whole message, which would lose a listing, or the result of a finished write.
"""

import codecs
import re
from typing import Any

# The SDK reads a child's output itself, and a codec is the only hook that it offers there.
CODEC = "callsheet_mcp"
MAX_LINE_BYTES = 80 * 2**20  # room for the largest file, as base64
_ESCAPE = re.compile(
    rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<lone>ud[89a-f][0-9a-f]{2}))", re.I
)


class Mender(codecs.IncrementalDecoder):
    """Decodes UTF-8 in whole lines, because a chunk may end within an escape but a line can't."""

    def __init__(self, errors: str = "replace") -> None:
        super().__init__(errors)
        self.pending = bytearray()

    def decode(self, input: Any, final: bool = False) -> str:
        end = len(input) if final else max(input.rfind(b"\n"), input.rfind(b"\r")) + 1
        if not end and not final:
            self.pending += input
            return ""
        lines, self.pending = self.pending + input[:end], bytearray(input[end:])
        mended = _ESCAPE.sub(lambda found: rb"\ufffd" if found["lone"] else found[0], lines)
        return mended.decode(errors="replace")


class _ChildOutput(Mender):
    def decode(self, input: Any, final: bool = False) -> str:
        if len(self.pending) > MAX_LINE_BYTES:  # On this error the SDK ends the session.
            raise ConnectionError(f"A message is over {MAX_LINE_BYTES >> 20} MB.")
        return super().decode(input, final)


def _find_codec(name: str) -> codecs.CodecInfo | None:
    if name != CODEC:
        return None
    utf8 = codecs.lookup("utf-8")
    return codecs.CodecInfo(utf8.encode, utf8.decode, incrementaldecoder=_ChildOutput, name=CODEC)


codecs.register(_find_codec)
