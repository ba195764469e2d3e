"""Decodes a response or a file by its charset label, as browsers do (encoding.spec.whatwg.org)."""

import webencodings

# The code pages of East Asian Windows, which browsers don't know by these names.
_WINDOWS_NAMES = {"cp932": "shift_jis", "cp936": "gbk", "cp949": "euc-kr", "cp950": "big5"}


def decode(body: bytes, label: str | None) -> str:
    """The bytes as text. A BOM outranks the label, and an unknown label means UTF-8."""
    label = (label or "").lower()
    encoding = webencodings.lookup(_WINDOWS_NAMES.get(label, label)) or webencodings.UTF8
    # The standard reads GBK with GB18030's decoder, and webencodings takes Python's narrower one.
    return str(webencodings.decode(body, "gb18030" if encoding.name == "gbk" else encoding)[0])


def is_text(decoded: str) -> bool:
    """Whether it is text. Binary data or a wrong charset gives NULs or many unknown signs."""
    start = decoded[:1000]
    return "\0" not in start and start.count("\ufffd") <= max(len(start) // 20, 1)
