"""Decodes a response's body by its charset label, as browsers do (encoding.spec.whatwg.org)."""

import codecs

# Servers name an old character set and send its larger successor, so browsers read the latter.
_SUCCESSORS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "big5hkscs",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "iso8859-11": "cp874",
    "tis-620": "cp874",
}
# Labels in use that Python doesn't know.
_LABELS = {
    "gb18030": "x-gbk gb_2312 gb_2312-80 csgb2312",
    "big5hkscs": "cn-big5 x-x-big5",
    "cp932": "x-sjis windows-31j",
    "euc_jp": "x-euc-jp cseucpkdfmtjapanese",
    "cp949": "windows-949 ks_c_5601-1989 ksc_5601 csksc56011987 cseuckr iso-ir-149",
    "cp874": "windows-874 dos-874 iso885911",
    "iso8859-8": "iso-8859-8-i iso-8859-8-e",
    "mac-roman": "x-mac-roman",
    "mac-cyrillic": "x-mac-cyrillic",
    **{f"cp{page}": f"x-cp{page}" for page in range(1250, 1259)},
}
_CODECS = {label: codec for codec, labels in _LABELS.items() for label in labels.split()}


def decode(body: bytes, label: str | None) -> str:
    """UTF-8's BOM outranks the label, and a label that names no character set means UTF-8."""
    label = "utf-8" if body.startswith(codecs.BOM_UTF8) else (label or "utf-8").strip().lower()
    try:
        codec = _CODECS.get(label) or codecs.lookup(label).name
        return body.decode(_SUCCESSORS.get(codec, codec), "replace").removeprefix("\ufeff")
    except (LookupError, ValueError):
        return body.decode(errors="replace")
