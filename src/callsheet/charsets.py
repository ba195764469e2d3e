"""Decodes a response or a file by its charset label, as browsers do (encoding.spec.whatwg.org)."""

import webencodings


def decode(body: bytes, label: str | None) -> str:
    """A BOM outranks the label, and a label that names no character set means UTF-8."""
    encoding = webencodings.lookup(label or "") or webencodings.UTF8
    # The standard reads GBK with GB18030's decoder, and webencodings takes Python's narrower one.
    return str(webencodings.decode(body, "gb18030" if encoding.name == "gbk" else encoding)[0])


def is_text(decoded: str) -> bool:
    """Binary data, or text in another charset, decodes to NULs or to many unknown characters."""
    start = decoded[:1000]
    return "\0" not in start and start.count("\ufffd") <= max(len(start) // 20, 1)
