"""Mends the halves of UTF-16 surrogate pairs in a model's reply.

A server that counts in UTF-16 can split an emoji between two chunks, or cut one in two. The JSON
decoder would refuse the whole chunk for that.
"""

import re

from msgspec import Struct

_SURROGATE = re.compile(rb"\\u[dD]")
_ESCAPE = (
    rb'(?i)\\ud[89ab]..\\ud[c-f]..|(?P<open>\\ud[89ab]..)(?=")|(?P<low>\\ud[c-f]..)|(?P<lone>\\ud[89ab]..)'
    rb"|\\."
)


class Halves(Struct):
    """Carries a first half over to the chunk with its second. Any other half becomes U+FFFD."""

    _held: list[bytes] = []
    _replaced: bool = False

    def mend(self, data: bytes) -> bytes:
        return re.sub(_ESCAPE, self._whole, data) if _SURROGATE.search(data) else data

    def may_have_changed(self, text: str) -> bool:
        return bool(self._held) or (self._replaced and "\ufffd" in text)

    def _whole(self, escape: re.Match[bytes]) -> bytes:
        if escape.lastgroup is None:
            return escape[0]
        if escape.lastgroup == "open":
            self._held.append(escape[0])
            return b""
        if escape.lastgroup == "low" and self._held:
            return self._held.pop() + escape[0]
        self._replaced = True
        return b"\\ufffd"
